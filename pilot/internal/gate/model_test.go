package gate_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// drawDocument draws from so few names that documents often need, or clash with, each other.
func drawDocument(t *rapid.T, file string) string {
	name := rapid.SampledFrom([]string{"a", "b", "c", "s.ns:80"})
	small := rapid.IntRange(1, 2)
	var resources []string
	for range rapid.IntRange(0, 3).Draw(t, "resources") {
		switch rapid.IntRange(0, 5).Draw(t, "type") {
		case 0, 1:
			resources = append(resources, conf.Cluster(name.Draw(t, "name"), fmt.Sprintf("connect_timeout: %ds", small.Draw(t, "timeout"))))
		case 2:
			resources = append(resources, conf.Assignment(name.Draw(t, "name"), fmt.Sprint("10.0.0.1:", small.Draw(t, "port"))))
		case 3:
			resources = append(resources, conf.Route(name.Draw(t, "name"), conf.To(name.Draw(t, "to"))))
		case 4:
			resources = append(resources, listener(fmt.Sprint("l", small.Draw(t, "name")), small.Draw(t, "port")))
		case 5:
			resources = append(resources, secret(fmt.Sprint("s", small.Draw(t, "name"))))
		}
	}
	switch shape := rapid.IntRange(0, 9).Draw(t, "shape"); {
	case shape < 4:
		return conf.File(resources...)
	case shape < 8:
		match := rapid.SampledFrom([]string{"cluster: [edge]", "cluster: [edge], id: [p1]", "identity: [team]"}).Draw(t, "match")
		return scoped(fmt.Sprint("n", small.Draw(t, "group"), file), match, small.Draw(t, "priority")-1, resources...)
	case shape == 8:
		return deleted
	}
	return broken
}

func fixSeed(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == seed.DefValue {
		if err := seed.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
}

// TestAnySeriesOfEdits checks, after each random change, that what is served is closed under
// references, equals a build from scratch, and survives saving; and that valid files are all served.
func TestAnySeriesOfEdits(t *testing.T) {
	fixSeed(t)
	clients := []revision.Client{anyone, grpcClient, proxy("p1", "edge"), proxy("p2", "edge"), as("team"), as("ops")}
	settings := []func(*gate.Options){withServices, withSecretsTo("ops"), func(o *gate.Options) { dir(o).AllowEmpty = true }}
	web := service(t, "s.ns:80")

	disk := newDisk(t)
	rapid.Check(t, func(t *rapid.T) {
		r, bucket := disk.restarted(t, nil, settings...)
		r.proxies = clients
		r.apply(nil)
		onDisk, texts := docs{}, map[string]string{}
		views := map[revision.ViewKey]*revision.View{}
		var generated []source.Live
		previous, decoded := (*revision.Config)(nil), (*revision.Config)(nil)

		// fromScratch is lenient about a missing Service, as any first start is.
		fromScratch := func(d docs) *rig {
			fresh := newRig(t, settings...)
			fresh.generate(generated, nil)
			fresh.apply(d)
			return fresh
		}
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			change := docs{}
			for _, file := range rapid.SliceOfN(rapid.SampledFrom([]string{"f", "g", "h", "i"}), 0, 2).Draw(t, "files") {
				text := drawDocument(t, file)
				change[file], onDisk[file], texts[source.Digest([]byte(text))] = text, text, text
			}
			if r.apply(change); len(change) == 0 {
				before := generated
				if generated = web; before != nil {
					generated = nil
				}
				r.generate(generated, before)
			}

			accepted := docs{}
			for _, d := range r.Documents() {
				if d.AcceptedDigest != "" {
					accepted[d.Name] = texts[d.AcceptedDigest]
				}
			}
			fresh, now := fromScratch(accepted), r.latest()
			if fresh.latest().Revision() != now.Revision() {
				t.Fatalf("the revision differs from that of a fresh start")
			}
			var err error
			if decoded, err = revision.Decode(decoded, now.Encode(previous)); err != nil {
				t.Fatal(err)
			}
			previous = now
			for _, c := range clients {
				key := now.Key(c)
				if views[key] == nil {
					views[key] = now.View(key)
				}
				views[key] = views[key].Update(now)
				want := fresh.view(c)
				for how, got := range map[string]*revision.View{"updated": views[key], "new": now.View(key), "decoded": decoded.WithLive(now).View(key)} {
					if !got.Snapshot().Equal(want.Snapshot()) || !slices.Equal(got.Withheld(), want.Withheld()) {
						t.Fatalf("the %s view %s differs from that of a fresh start", how, key)
					}
				}
				if err := checkClosed(want.Snapshot()); err != nil {
					t.Fatalf("view %s: %v", key, err)
				}
			}
			maps.DeleteFunc(onDisk, func(_, text string) bool { return text == deleted })
			if fromScratch(onDisk).Status().Ready {
				wantOnlyHoldsForHistory(t, r)
			}
		}

		r.Close()
		next, _ := disk.restarted(t, bucket.All(), settings...)
		next.generate(generated, nil)
		next.Submit(source.Batch{Err: errors.New("gone")})
		for _, c := range clients {
			if !next.view(c).Snapshot().Equal(r.view(c).Snapshot()) {
				t.Fatalf("a restart changed view %s", r.latest().Key(c))
			}
		}
	})
}

func checkClosed(s discovery.Snapshot) error {
	for _, r := range (discovery.Snapshot{}).Changes(s) {
		for _, k := range r.References() {
			if s.Get(k) == nil {
				return fmt.Errorf("%s names %s, which is not served", r.Key(), k)
			}
		}
	}
	return nil
}

// wantOnlyHoldsForHistory is for files that a first start would accept. Something may be held only
// if a rule is involved that a first start does not have.
func wantOnlyHoldsForHistory(t *rapid.T, r *rig) {
	var problems []error
	for _, d := range r.Status().Documents {
		problems = append(problems, d.Problems.Err())
	}
	if err := errors.Join(problems...); err != nil && !historyRules.MatchString(err.Error()) {
		t.Fatalf("valid files are held: %v", err)
	}
}

var historyRules = regexp.MustCompile(`assignment .* is removed|"s.ns:80" is (not defined|removed)|for the connected proxies`)
