package admin

import (
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/load"
)

// A surveyRig is a survey of simulated proxies on real streams.
type surveyRig struct {
	*testing.T
	*survey
	address string
}

func newSurveyRig(t *testing.T) *surveyRig {
	controller := rollout.New(rollout.Options{Changed: func() {}})
	r := &surveyRig{T: t, survey: newSurvey(controller)}
	server := discovery.NewServer(discovery.Config{Select: controller.Select, Observe: func(e discovery.Event) {
		controller.Observe(e)
		r.observe(e)
	}})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	grpcServer := server.GRPCServer()
	go func() { _ = grpcServer.Serve(listener) }()
	t.Cleanup(func() {
		grpcServer.Stop()
		server.Close()
	})
	r.address = listener.Addr().String()
	return r
}

func (r *surveyRig) serve(resources ...string) {
	result := gate.Check(gate.Options{Secrets: revision.SecretPolicy{Open: true}}, []source.Document{{Name: "a.yaml", Data: []byte(conf.File(resources...))}})
	if result.Config == nil {
		r.Fatal(result.Problems)
	}
	name := result.Config.Revision()
	r.controller.Apply(rollout.Order{Today: result.Config, Stable: name, Revisions: []rollout.Revision{{Name: name, Config: result.Config}}, Reason: "test"})
}

func (r *surveyRig) connect(prefix string, opts load.Options) *load.Fleet {
	opts.Server, opts.Node = r.address, func(i int) *corev3.Node { return &corev3.Node{Id: fmt.Sprint(prefix, i)} }
	fleet, err := load.Start(opts)
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(fleet.Close)
	return fleet
}

func (r *surveyRig) finder() *lackFinder {
	return &lackFinder{now: time.Now(), views: map[*revision.View]*viewFacts{}}
}

func (r *surveyRig) streams() []*stream { return problemsFirst(r.list(r.finder(), "")) }

// await waits until the survey has the counts, and agrees with a fresh look at every stream.
func (r *surveyRig) await(want api.Counts) (all *summary) {
	r.Helper()
	harness.Eventually(r, "the survey", func() error {
		if all = r.read(r.finder()); all.counts != want {
			return fmt.Errorf("it counts %+v, want %+v", all.counts, want)
		}
		listed := r.streams()
		for _, p := range r.controller.Proxies() {
			fresh := streamOf(p, r.finder())
			if !slices.ContainsFunc(listed, func(s *stream) bool { return s.summary() == fresh.summary() && reflect.DeepEqual(s.lacks, fresh.lacks) }) {
				return fmt.Errorf("it lacks %+v", fresh.summary())
			}
		}
		return nil
	})
	return all
}

func TestTheSurveyFollowsEveryKindOfChange(t *testing.T) {
	r := newSurveyRig(t)
	good := r.connect("good", load.Options{Proxies: 3})
	r.await(api.Counts{Total: 3, Pending: 3})
	r.serve(conf.Cluster("a"))
	r.await(api.Counts{Total: 3, Synced: 3})

	for _, fleet := range []*load.Fleet{r.connect("refuser", load.Options{Proxies: 2, Refuse: true}), r.connect("silent", load.Options{Proxies: 1, Stall: true})} {
		if err := fleet.WaitSynced(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	r.await(api.Counts{Total: 6, Synced: 6})
	before := time.Now()
	r.serve(conf.Cluster("a"), conf.Cluster("b"))
	// No stream has had a turn yet, and pilot wait must not pass on what the survey knew before.
	if counts := r.read(r.finder()).counts; counts.Synced == 6 {
		t.Errorf("just after an edit, it counts %+v", counts)
	}
	all := r.await(api.Counts{Total: 6, Synced: 3, Refusing: 2, Pending: 1})
	if len(all.nacks) != 1 || !slices.Equal(all.nacks[0].Proxies, []string{"refuser0", "refuser1"}) {
		t.Errorf("the refusals are %+v", all.nacks)
	}
	if pending := r.list(r.finder(), "")[api.Pending]; len(pending) != 1 || pending[0].id() != "silent0" || pending[0].stateAt(before) != api.Synced {
		t.Errorf("only silent0 should be pending, and only with the edit: %+v", pending)
	}

	good.Close()
	r.connect("late", load.Options{Proxies: 1})
	all = r.await(api.Counts{Total: 4, Synced: 1, Refusing: 2, Pending: 1})
	if shares := all.shares(); len(shares) != 1 || shares[0].Proxies != 4 || shares[0].Synced != 1 {
		t.Errorf("the shares are %+v", shares)
	}
	var ids []string
	for _, s := range r.streams() {
		ids = append(ids, s.id())
	}
	if want := []string{"refuser0", "refuser1", "silent0", "late0"}; !slices.Equal(ids, want) {
		t.Errorf("it lists %q, want %q", ids, want)
	}
}

func TestReadingTheSurveyCostsOnlyWhatHasChanged(t *testing.T) {
	const proxies = 100
	r := newSurveyRig(t)
	r.serve(conf.Cluster("a"))
	if err := r.connect("p", load.Options{Proxies: proxies}).WaitSynced(t.Context()); err != nil {
		t.Fatal(err)
	}
	r.await(api.Counts{Total: proxies, Synced: proxies})

	finder := r.finder()
	if allocations := testing.AllocsPerRun(100, func() { r.read(finder) }); allocations > 10 {
		t.Errorf("a read of a quiet fleet makes %.0f allocations", allocations)
	}
	before := r.streams()
	r.connect("newcomer", load.Options{Proxies: 1})
	r.await(api.Counts{Total: proxies + 1, Synced: proxies + 1})
	if !slices.IsSortedFunc(r.streams(), func(a, b *stream) int { return strings.Compare(a.id(), b.id()) }) {
		t.Error("the newcomer is out of order")
	}
	if anew := slices.DeleteFunc(r.streams(), func(s *stream) bool { return slices.Contains(before, s) }); len(anew) > proxies/10 { // a last request of the others may have come meanwhile
		t.Errorf("%d rows were worked out for one new proxy", len(anew))
	}
}

func TestTheSharesOfManyViewsStayFewAndAddUp(t *testing.T) {
	var documents []source.Document
	for i := range 2 * maxViews {
		documents = append(documents, source.Document{Name: fmt.Sprint(i), Data: fmt.Appendf(nil,
			"{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: p%d}, spec: {match: {id: [p%[1]d]}, static_resources: {clusters: [{name: own}]}}}", i)})
	}
	config, places := gate.Check(gate.Options{}, documents).Config, map[place]int{}
	for i := range documents {
		places[place{view: config.Key(revision.Client{Node: &corev3.Node{Id: fmt.Sprint("p", i)}}), revision: "r", canary: i == 0}] = i + 1
	}
	shares := listShares(places)
	// Named are p0, for its canary, and the largest. The rest have from 2 to maxViews+1 proxies.
	if rest := (api.Share{Revision: "r", Proxies: (maxViews+1)*(maxViews+2)/2 - 1}); len(shares) != maxViews+1 || shares[0] != rest {
		t.Errorf("the shares are %+v, want %d and %+v", shares, maxViews, rest)
	}
}
