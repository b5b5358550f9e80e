package gate_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// testingT is what a rig needs of *testing.T, *testing.B or *rapid.T.
type testingT interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A rig is a gate with one source, and a record of what it published.
type rig struct {
	*gate.Gate
	source.Inlet
	synced  *source.Latch
	t       testingT
	updates []gate.Update
	proxies []revision.Client
}

// docs is one change: the text of each document, by name.
type docs map[string]string

const (
	deleted = "<deleted>"
	broken  = "resources: [{"
)

func newRig(t testingT, adjust ...func(*gate.Options)) *rig {
	r := &rig{t: t, synced: source.NewLatch()}
	opts := gate.Options{
		Sources:  []source.Source{&sourcetest.Idle{Description: source.Description{Kind: "dir"}, Syncer: r.synced}},
		Secrets:  revision.SecretPolicy{Open: true},
		Removals: gate.DefaultRemovalLimit(),
		Proxies:  func() []revision.Client { return r.proxies },
		Publish:  func(u gate.Update) { r.updates = append(r.updates, u) },
	}
	for _, f := range adjust {
		f(&opts)
	}
	r.Gate = gate.New(opts)
	r.Inlet = r.Gate.Inlet("dir")
	return r
}

// started returns a rig that serves the documents.
func started(t testingT, initial docs, adjust ...func(*gate.Options)) *rig {
	t.Helper()
	r := newRig(t, adjust...)
	r.apply(initial)
	if status := r.Status(); !status.Ready {
		t.Fatalf("not ready: %+v", status)
	}
	return r
}

// dir returns the settings of a rig's source.
func dir(o *gate.Options) *source.Description { return &o.Sources[0].(*sourcetest.Idle).Description }

var servicePort = regexp.MustCompile(`^[a-z0-9-]+\.[a-z0-9-]+:\d+$`)

func withServices(o *gate.Options) {
	dir(o).Discovers = func(k discovery.Key) (source.Discoverable, bool) {
		if k.Type == discovery.Secret {
			like := &tlsv3.Secret{Name: k.Name, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: &tlsv3.TlsCertificate{}}}
			return source.Discoverable{Missing: "no Kubernetes Secret has that name", Like: like}, strings.Count(k.Name, "/") == 1
		}
		return source.Discoverable{Missing: "no Kubernetes Service has that name"}, k.Type == discovery.Cluster && servicePort.MatchString(k.Name)
	}
}

func withSecretsTo(identities ...string) func(*gate.Options) {
	return func(o *gate.Options) { o.Secrets = revision.SecretPolicy{To: identities} }
}

func (d docs) batch() source.Batch {
	b := source.Batch{Complete: true}
	for _, name := range slices.Sorted(maps.Keys(d)) {
		if d[name] == deleted {
			b.Removed = append(b.Removed, name)
		} else {
			b.Changed = append(b.Changed, source.Document{Name: name, Data: []byte(d[name])})
		}
	}
	return b
}

// Submit lets the source sync with its first batch.
func (r *rig) Submit(batches ...source.Batch) {
	r.synced.Open()
	r.Inlet.Submit(batches...)
}

func (r *rig) apply(d docs) { r.Submit(d.batch()) }

func (r *rig) generate(set, removed []source.Live) {
	r.SubmitLive(func() source.LiveBatch {
		return source.LiveBatch{Set: set, Removed: removed, Reason: "endpoints: test"}
	})
}

func (r *rig) latest() *revision.Config {
	r.t.Helper()
	if len(r.updates) == 0 {
		r.t.Fatalf("nothing was published: %+v", r.Status())
	}
	return r.updates[len(r.updates)-1].Config
}

func (r *rig) view(c revision.Client) *revision.View { return r.latest().View(r.latest().Key(c)) }

// wantHeld checks which documents are held. Each is given as "name: a part of its problems".
func (r *rig) wantHeld(want ...string) {
	r.t.Helper()
	var got []string
	for _, d := range r.Status().Documents {
		if d.Held {
			got = append(got, fmt.Sprintf("%s: %v", d.Name, d.Problems.Err()))
		}
	}
	if !fit(got, want) {
		r.t.Fatalf("held: %q\nwant: %q", got, want)
	}
}

func fit(got, want []string) bool {
	return slices.EqualFunc(got, want, func(got, want string) bool {
		name, part, _ := strings.Cut(want, ": ")
		return strings.HasPrefix(got, name+": ") && strings.Contains(got, part)
	})
}

// wantServed checks the names of a type that a client gets, given with spaces between them.
func (r *rig) wantServed(c revision.Client, t discovery.Type, want string) {
	r.t.Helper()
	if got := namesIn(r.view(c).Snapshot(), t); got != want {
		r.t.Fatalf("%ss served: %q, want %q", t, got, want)
	}
}

func namesIn(s discovery.Snapshot, t discovery.Type) string {
	var names []string
	for r := range s.All(t) {
		names = append(names, r.Key().Name)
	}
	return strings.Join(names, " ")
}

// fileOf returns the document from which a client gets a resource.
func (r *rig) fileOf(c revision.Client, t discovery.Type, name string) string {
	r.t.Helper()
	resource := r.view(c).Snapshot().Get(discovery.Key{Type: t, Name: name})
	if resource == nil {
		return "nothing"
	}
	if origin := config.OriginOf(resource); origin != nil {
		return origin.File
	}
	return fmt.Sprint(resource.Origin())
}

var anyone = revision.Client{}

func inCluster(cluster string) revision.Client {
	return revision.Client{Node: &corev3.Node{Cluster: cluster}}
}

func proxy(id, cluster string) revision.Client {
	return revision.Client{Node: &corev3.Node{Id: id, Cluster: cluster}}
}

func cluster(name string) string { return conf.File(conf.Cluster(name)) }

func route(name, to string) string { return conf.File(conf.Route(name, conf.To(to))) }

func listener(name string, port int) string {
	return conf.Listener(name, fmt.Sprintf("127.0.0.1:%d", port), conf.HTTP(conf.Inline(conf.Reply("hi"))))
}

func clusters(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = conf.Cluster(fmt.Sprint(prefix, i))
	}
	return all
}

func scoped(name, match string, priority int, resources ...string) string {
	return fmt.Sprintf("apiVersion: xdspilot.dev/v1\nkind: EnvoyConfig\nmetadata: {name: %s}\nspec:\n  match: {%s}\n  priority: %d\n  resources: [%s]\n",
		name, match, priority, strings.Join(resources, ",\n    "))
}

func generatedFrom(t testingT, resources ...string) []source.Live {
	t.Helper()
	file, problems := check.Reader{}.Read("generated", []byte(conf.File(resources...)))
	if err := problems.Err(); err != nil {
		t.Fatalf("%v", err)
	}
	var all []source.Live
	for _, written := range file.Groups[0].Resources {
		data, _ := written.MarshalBinary()
		r, err := discovery.DecodeResource(data, "Kubernetes")
		if err != nil {
			t.Fatalf("%v", err)
		}
		all = append(all, source.Live{Resource: r})
	}
	return all
}

func service(t testingT, name string) []source.Live {
	t.Helper()
	return generatedFrom(t, conf.Cluster(name, "connect_timeout: 7s"), conf.Assignment(name, "10.0.0.1:80"),
		conf.Route(name, conf.To(name)), conf.GRPCListener(name, conf.RDS(name)))
}

// A disk is a state directory that gives each rig a bucket of its own.
type disk struct {
	*state.Dir
	buckets atomic.Int32
}

func newDisk(t *testing.T) *disk {
	t.Helper()
	dir, err := state.Open(t.TempDir(), state.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dir.Close() })
	return &disk{Dir: dir}
}

// restarted returns a rig that starts from saved values, and the bucket that it saves to.
func (d *disk) restarted(t testingT, values map[string][]byte, adjust ...func(*gate.Options)) (*rig, *state.Bucket) {
	t.Helper()
	r, bucket := newRig(t, adjust...), d.Bucket(fmt.Sprint(d.buckets.Add(1)))
	bucket.Write(values)
	if err := r.Restore(bucket); err != nil {
		t.Fatalf("%v", err)
	}
	return r, bucket
}
