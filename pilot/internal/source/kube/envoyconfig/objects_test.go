package envoyconfig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// rig is Objects between a cluster and a gate that holds every spec with "bad" in it.
type rig struct {
	source.Inlet
	*testing.T

	objects *Objects

	mu        sync.Mutex
	verdicts  map[string]source.Verdict
	batches   []string
	documents map[string]source.Document
	crd       error // nil while it exists
}

func withRig(t *testing.T, restored []string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, verdicts: map[string]source.Verdict{}, documents: map[string]source.Document{}}
		for _, name := range restored {
			r.verdicts[name] = source.Verdict{}
		}
		r.objects = NewObjects(r)
		go r.objects.Run(t.Context(), func(context.Context) (bool, error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if errors.Is(r.crd, errNoCRD) {
				return false, nil
			}
			return true, r.crd
		})
		test(r)
	})
}

func (r *rig) Verdicts() map[string]source.Verdict { return maps.Clone(r.verdicts) }

func (r *rig) Verdict(name string) (source.Verdict, bool) {
	verdict, ok := r.verdicts[name]
	return verdict, ok
}

func (r *rig) Submit(batches ...source.Batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, b := range batches {
		var words []string
		for _, d := range b.Changed {
			words, r.documents[d.Name] = append(words, "+"+d.Name), d
			digest := source.Digest(d.Data)
			r.verdicts[d.Name] = source.Verdict{Digest: digest, AcceptedDigest: digest, Held: strings.Contains(string(d.Data), "bad")}
		}
		for _, name := range b.Removed {
			words = append(words, "-"+name)
		}
		if b.Doubt != "" {
			words = append(words, "doubted")
		}
		if !b.Complete {
			words = append(words, "partial")
		}
		r.batches = append(r.batches, strings.Join(words, " "))
	}
}

func (r *rig) setCRD(state error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.crd = state
}

func (r *rig) put(name string, object *Object) {
	r.objects.Submit(client.Changes[Object]{Items: map[string]*Object{name: object}})
}

// list submits the whole content of a namespace.
func (r *rig) list(namespace string, names ...string) {
	items := map[string]*Object{}
	for _, name := range names {
		items[name] = object("u", 1, "first")
	}
	r.objects.Submit(client.Changes[Object]{Items: items, Listed: []string{namespace}})
}

// expect lets time pass, and checks the batches since the last call.
func (r *rig) expect(after time.Duration, want ...string) {
	r.Helper()
	time.Sleep(after)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.batches, want) {
		r.Fatalf("the batches are %q, want %q", r.batches, want)
	}
	r.batches = nil
}

func object(uid types.UID, generation int64, text string) *Object {
	return &Object{UID: uid, Generation: generation, Spec: fmt.Sprintf(`{"note":%q}`, text)}
}

const pastQuiet = quietPeriod + probePeriod

func TestDeletionsInQuickTurnAreOneChangeAndEditsGoOn(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.list("n", "n/a", "n/b", "n/c")
		r.put("n/a", nil)
		r.expect(quietPeriod-time.Second, "+n/a +n/b +n/c")
		r.put("n/b", nil)
		r.put("n/c", object("u", 2, "second"))
		r.expect(quietPeriod-time.Second, "+n/c partial")
		r.expect(pastQuiet, "-n/a -n/b")
	})
}

func TestATrickleOfDeletionsDoesNotWaitForEver(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		for i := range int(longestWait/time.Second) + 2 {
			r.put(fmt.Sprint("n/", i), object("u", 1, "first"))
			r.put(fmt.Sprint("n/", i), nil)
			time.Sleep(time.Second)
		}
		synctest.Wait()
		if !slices.ContainsFunc(r.batches, func(b string) bool { return strings.HasPrefix(b, "-n/0 ") }) {
			t.Errorf("the first deletion still waits: %q", r.batches)
		}
	})
}

func TestAnObjectMadeAgainAtOnceIsAnEdit(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.list("n", "n/a")
		r.put("n/a", nil)
		r.put("n/a", object("other", 1, "bad"))
		r.expect(pastQuiet, "+n/a", "+n/a")
		if lastGood := string(r.documents["n/a"].LastGood); !strings.Contains(lastGood, "first") {
			t.Errorf("the last good spec is %q", lastGood)
		}
	})
}

func TestWhatWentWithTheCRDIsDoubted(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.list("n", "n/a", "n/b", "n/c")
		r.setCRD(errNoCRD)
		r.list("n")
		if r.expect(time.Hour, "+n/a +n/b +n/c"); r.objects.Err() == nil {
			t.Error("the missing CRD does not show")
		}
		r.setCRD(nil)
		r.list("n", "n/b", "n/c")
		if r.expect(pastQuiet, "-n/a doubted"); r.objects.Err() != nil {
			t.Error("the CRD still shows as missing")
		}
		r.put("n/b", nil)
		r.expect(pastQuiet, "-n/b")
	})
}

func TestDeletionsWaitOutAnOutage(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.list("n", "n/a")
		r.setCRD(errors.New("connection refused"))
		r.put("n/a", nil)
		r.expect(time.Hour, "+n/a")
		r.setCRD(nil)
		r.expect(pastQuiet, "-n/a")
	})
}

func TestRestoredObjectsGoOnlyWithAListingOfTheirNamespace(t *testing.T) {
	withRig(t, []string{"n/a", "n/b", "closed/a"}, func(r *rig) {
		r.list("n", "n/a")
		r.expect(0, "+n/a partial")
		r.expect(time.Hour, "-n/b partial")
		r.list("closed")
		r.expect(pastQuiet, "-closed/a")
	})
	withRig(t, []string{"n/a"}, func(r *rig) {
		r.list("n", "n/new")
		r.expect(pastQuiet, "+n/new partial", "-n/a doubted")
	})
}

func TestASpecThatOnlyOtherReplicasSawIsServedFirst(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.list("n", "n/a")
		third := object("u", 3, "bad")
		third.Status.LastAccepted = &Accepted{Generation: 2, Spec: object("u", 2, "second").Spec}
		r.put("n/a", third)
		r.expect(0, "+n/a", "+n/a partial", "+n/a")
		if served := r.objects.judged()["n/a"].served; *served != *third.Status.LastAccepted {
			t.Errorf("it serves %+v", served)
		}
	})
}

func TestEmptyPartsOfAMatch(t *testing.T) {
	for _, test := range []struct{ stored, applied, accepted, want string }{
		{stored: `{}`, applied: `{}`},
		{stored: `{"match":{"id":["a"],"version":["1.40"]}}`},
		{stored: `{"match":{"id":"a","cluster":"patched in"}}`, applied: `{"match":{"id":"a","cluster":null,"identity":"patched out"}}`},
		{stored: `{"match":null}`, want: "error spec.match"},
		{stored: `{}`, applied: `{"match":null}`, want: "error spec.match"},
		{stored: `{"match":{"id":"a"}}`, applied: `{"match":{"id":"a","cluster":null}}`, want: "error spec.match.cluster"},
		{stored: `{"match":{"metadata":{"a":"b"}}}`, applied: `{"match":{"metadata":{"a":"b","c":null}}}`, want: "error spec.match.metadata.c"},
		{stored: `{"match":{"id":"a"}}`, applied: `{"match":{"id":"a","cluster":null}}`, accepted: `{"match":{"id":"a","cluster":"b"}}`, want: "error spec.match.cluster"},
		{stored: `{"match":{"id":"a"}}`, applied: `{"match":{"id":"a","cluster":null}}`, accepted: `{"match":{"id":"a"},"priority":1}`, want: "warning spec.match.cluster"},
		{stored: `{"match":{}}`, applied: `{"match":{"cluster":null}}`, want: "warning spec.match"},
		{stored: `{"match":{"version":["1.36",1.4]}}`, want: "error spec.match.version"},
	} {
		o := &Object{Spec: test.stored}
		if test.accepted != "" {
			o.Status.LastAccepted = &Accepted{Spec: test.accepted}
		}
		var got []string
		for _, problem := range matchProblems("n/a", o, `{"spec":`+test.applied+`}`) {
			got = append(got, fmt.Sprint(problem.Severity, " ", problem.Path))
		}
		if strings.Join(got, ", ") != test.want {
			t.Errorf("%+v gives %q", test, got)
		}
	}
}
