package discovery

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
)

// TestScenarios runs testdata/*.txt in both framings. The README there gives the format.
func TestScenarios(t *testing.T) {
	for _, path := range must(filepath.Glob("testdata/*.txt")) {
		for _, text := range strings.Split("\n"+string(must(os.ReadFile(path))), "\n=== ")[1:] {
			title, script, _ := strings.Cut(text, "\n")
			t.Run(strings.TrimSuffix(filepath.Base(path), ".txt")+"/"+title, func(t *testing.T) {
				bothFramings(t, func(t *testing.T, f framing) { newScenario(t, f).run(script) })
			})
		}
	}
}

// standInSuffix matches the hash in a temporary name, which scenarios leave out.
var standInSuffix = regexp.MustCompile(`~[0-9a-f]{16}$`)

type scenario struct {
	*testing.T
	*rig
	peer       testPeer
	labels     map[string]string // by encoded resource
	aliases    map[string]string // the temporary names sent so far, by their short form
	unanswered [numTypes][]update
	expected   []string
}

func newScenario(t *testing.T, f framing) *scenario {
	s := &scenario{T: t, rig: newRig(f), labels: map[string]string{}}
	t.Cleanup(s.close)
	s.peer = testPeer{framing: f, emit: s.receive}
	return s
}

func (s *scenario) run(script string) {
	mine, other := "sotw:", "delta:"
	if s.framing == delta {
		mine, other = other, mine
	}
	last := "the start"
	for line := range strings.Lines(script) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(strings.TrimPrefix(strings.TrimSpace(line), mine))
		switch {
		case len(words) == 0 || words[0] == other:
		case words[0] == "<":
			s.expected = append(s.expected, strings.Join(words[1:], " "))
		default:
			s.compare(last)
			last = strings.Join(words, " ")
			s.do(words[0], words[1:])
		}
	}
	s.compare(last)
}

func (s *scenario) compare(after string) {
	var got []string
	for _, u := range s.updates {
		got = append(got, s.show(u))
		s.unanswered[u.typ] = append(s.unanswered[u.typ], u)
	}
	if !slices.Equal(got, s.expected) {
		s.Fatalf("after %q\n got: %q\nwant: %q", after, got, s.expected)
	}
	s.updates, s.expected = nil, nil
}

func (s *scenario) do(command string, args []string) {
	switch command {
	case "put":
		s.edit(args)
	case "watch":
		names := args[1:]
		for i, name := range names {
			names[i] = cmp.Or(s.aliases[name], name)
		}
		s.peer.watch(typeNamed(args[0]), names...)
	case "again":
		s.peer.request(typeNamed(args[0]), &discoveryv3.DeltaDiscoveryRequest{ResourceNamesSubscribe: args[1:]})
	case "ack":
		for _, name := range args {
			s.peer.ack(s.oldest(typeNamed(name)))
		}
	case "nack":
		s.peer.reply(s.oldest(typeNamed(args[0])), cmp.Or(strings.Join(args[1:], " "), "no"))
	case "skip":
		s.peer.take(s.oldest(typeNamed(args[0])))
	case "settle":
		s.settle()
	case "wait":
		s.wait(must(time.ParseDuration(args[0])))
	case "reconnect", "restart", "replica", "failover":
		s.reconnect(command)
	case "open":
		s.peer.open(typeNamed(args[0]))
	case "client":
		s.language = map[string]language{"c-core": cCore, "java": java}[args[0]]
		s.grpc, s.aggregated, s.identity = args[0] == "grpc" || s.language != otherLanguage, args[0] != "per-type", strings.Join(args[1:], "")
		s.ip = netip.MustParseAddr("10.0.0.7")
		s.ttls, s.past = !s.grpc, nil
		s.connect()
	case "status":
		if got, want := showStatus(s.status()), strings.Join(args, " "); got != want {
			s.Fatalf("status is %q, want %q", got, want)
		}
	case "missing":
		var got []string
		for _, t := range s.status().Types {
			for _, name := range t.Missing {
				got = append(got, Key{t.Type, name}.String())
			}
		}
		if !slices.Equal(got, args) {
			s.Fatalf("missing are %q, want %q", got, args)
		}
	default:
		s.Fatalf("unknown command %q", command)
	}
}

func (s *scenario) edit(specs []string) {
	view := s.view
	for _, text := range specs {
		if key, drop := strings.CutPrefix(text, "-"); drop {
			view = view.Without(parseKey(key))
			continue
		}
		r := fromSpec(text)
		s.labels[r.key.Type.URL()+string(r.wire.value())] = r.origin.(string)
		view = view.With(r)
	}
	s.serve(view)
}

func (s *scenario) oldest(t Type) update {
	if len(s.unanswered[t]) == 0 {
		s.Fatalf("there is no %s response to answer", t)
	}
	u := s.unanswered[t][0]
	s.unanswered[t] = s.unanswered[t][1:]
	return u
}

// settle starts an Envoy that takes all that is served.
func (s *scenario) settle() {
	for _, t := range []Type{Cluster, Endpoint, Secret, Listener, Extension, Route} {
		var names []string
		for r := range s.view.All(t) {
			names = append(names, r.key.Name)
		}
		switch {
		case t.fullState():
			s.peer.watch(t)
		case names != nil:
			s.peer.watch(t, names...)
		}
		for len(s.updates) > 0 {
			u := s.updates[0]
			s.updates = s.updates[1:]
			s.peer.ack(u)
		}
	}
	if !s.status().Synced() {
		s.Fatalf("settled as %s", showStatus(s.status()))
	}
}

func (s *scenario) reconnect(how string) {
	if how == "replica" || how == "failover" {
		s.journal = &memoryJournal{}
	}
	if how != "failover" {
		s.past = nil
	}
	if how != "reconnect" {
		s.restart()
	}
	s.connect()
	s.unanswered = [numTypes][]update{}
}

func (s *scenario) show(u update) string {
	var words []string
	for _, r := range u.resources {
		word, known := s.labels[r.GetResource().GetTypeUrl()+string(r.GetResource().GetValue())]
		switch {
		case r.GetResource() == nil:
			word = "(" + r.GetName() + ")"
		case !known: // made by the server
			word = standInSuffix.ReplaceAllString(r.GetName(), "~")
			for _, ref := range must(NewResource(r, nil)).refs {
				short := standInSuffix.ReplaceAllString(ref.Name, "~")
				word, s.aliases = word+">"+short, put(s.aliases, short, ref.Name)
			}
		}
		for _, alias := range r.GetAliases() {
			word += "=" + alias
		}
		if r.GetTtl() != nil {
			word += ";ttl=" + r.GetTtl().AsDuration().String()
		}
		words = append(words, word)
	}
	slices.Sort(words)
	for _, name := range slices.Sorted(slices.Values(u.removed)) {
		words = append(words, "-"+standInSuffix.ReplaceAllString(name, "~"))
	}
	return strings.Join(append([]string{u.typ.String()}, words...), " ")
}

func showStatus(status Status) string {
	if status.Synced() {
		return "synced"
	}
	var words []string
	for _, t := range status.Types {
		switch {
		case t.Refusal != nil:
			var keys []Key
			for _, r := range t.Refusal.Resources {
				keys = append(keys, r.key)
			}
			words = append(words, fmt.Sprintf("refusing%v", keys))
		case t.WaitingOn != nil:
			words = append(words, fmt.Sprintf("%s-waits-on%v", t.Type, t.WaitingOn))
		case t.Pending:
			words = append(words, t.Type.String()+"-pending")
		}
	}
	if status.Stuck {
		words = append(words, "stuck")
	}
	return strings.Join(words, " ")
}
