package revision

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A patch is kept as a resource of the tier [Patching], so that it is versioned, stored, shared and
// rolled back like any other. Its form is a runtime layer, which is a stored format and never served.

// PackPatches returns the patches of one EnvoyConfig as resources.
func PackPatches(group config.Group) (packed []*discovery.Resource) {
	counts := map[discovery.Key]int{}
	for _, p := range group.Patches {
		counts[p.Target]++
		text := func(s string) *structpb.Value { return structpb.NewStringValue(s) }
		r, _ := discovery.NewResource(&runtimev3.Runtime{ // it has a name, and only text that was read as UTF-8
			Name: fmt.Sprintf("%s %s #%04d", p.Target, group.Name, counts[p.Target]),
			Layer: &structpb.Struct{Fields: map[string]*structpb.Value{
				"type": text(p.Target.Type.URL()), "name": text(p.Target.Name),
				"merge": text(string(p.Merge)), "operations": text(string(p.Operations)),
			}},
		}, p.Origin)
		packed = append(packed, r)
	}
	return packed
}

// UnpackPatch is the inverse of [PackPatches], for one patch.
func UnpackPatch(r *discovery.Resource) config.Patch {
	m, _ := r.Message() // it was encoded from this very type
	fields := m.(*runtimev3.Runtime).GetLayer().GetFields()
	p := config.Patch{Target: discovery.Key{Name: fields["name"].GetStringValue()}, Origin: config.OriginOf(r)}
	p.Target.Type, _ = discovery.TypeOf(fields["type"].GetStringValue())
	if merge := fields["merge"].GetStringValue(); merge != "" {
		p.Merge = []byte(merge)
	} else {
		p.Operations = []byte(fields["operations"].GetStringValue())
	}
	return p
}

// A Step is the application of one patch.
type Step struct {
	Patch Placement
	// Problems has the patch's warnings or, if it was not applied, its errors.
	Problems config.Problems
	// Added is what the patch made the resource refer to.
	Added []discovery.Key
}

// ApplyPatches returns what patches make of a resource. Like definitions they go by precedence, so the
// strongest is applied last. One that fails is left out.
func ApplyPatches(r *discovery.Resource, patches []Placement) (*discovery.Resource, []Step) {
	steps := make([]Step, len(patches))
	for i, p := range slices.SortedFunc(slices.Values(patches), func(a, b Placement) int {
		return cmp.Or(b.Compare(a), strings.Compare(a.Key().Name, b.Key().Name))
	}) {
		step, before := &steps[i], r
		step.Patch = p
		key := recipe{before.Version(), p.Version(), config.OriginOf(before).Address(), config.OriginOf(p.Resource).Address()}
		after := derived.obtain(key, func() (after *discovery.Resource) {
			after, step.Problems = applyPatch(before, p.Resource)
			return after
		})
		if after != nil {
			r, step.Problems = after, derivationOf(after).warnings
			step.Added = slices.DeleteFunc(slices.Clone(after.References()), func(k discovery.Key) bool { return slices.Contains(before.References(), k) })
		}
	}
	return r, steps
}

func applyPatch(target, packed *discovery.Resource) (*discovery.Resource, config.Problems) {
	p := UnpackPatch(packed)
	refuse := func(format string, args ...any) (*discovery.Resource, config.Problems) {
		return nil, config.Problems{p.Origin.Errorf("", "%s %q %s", p.Target.Type, p.Target.Name, fmt.Sprintf(format, args...))}
	}
	namespace := p.Origin.Address().Namespace
	if namespace != "" && target.Sensitive() { // copy, move and test could all read the value
		return refuse("has a sensitive value inline, so a Kubernetes object may not patch it")
	}
	before, _ := target.Message() // it was encoded from this very type
	after, problems := config.Reader{Checker: check.Rules{}}.Patch(before, p)
	if after == nil {
		return nil, problems
	}
	if secret, found := foreignSecret(before, after, namespace); found {
		return refuse("would make a new use of secret %q; this EnvoyConfig can use only Secrets of %q", secret, namespace)
	}
	if proto.Equal(before, after) {
		problems = append(problems, p.Origin.Warnf("", "the patch changes nothing in %s %q", p.Target.Type, p.Target.Name))
	}
	r, err := remake(target, after, &derivation{from: target, written: p.ResultOrigin(), patch: packed, warnings: problems})
	switch {
	case err != nil:
		return refuse("cannot be encoded as patched: %v", err)
	case r.Sensitive() && !target.Sensitive(): // the secret policy would then take the whole resource from some proxies
		return refuse("would have a sensitive value inline, which a patch may not add; give it as a file name or by SDS")
	}
	return r, problems
}

// remake returns r with other content.
func remake(r *discovery.Resource, m proto.Message, origin *derivation) (*discovery.Resource, error) {
	body, err := anypb.New(m)
	if err != nil {
		return nil, err
	}
	wrapper := &discoveryv3.Resource{Name: r.Key().Name, Resource: body}
	if r.TTL() > 0 {
		wrapper.Ttl = durationpb.New(r.TTL())
	}
	return discovery.NewResource(wrapper, origin)
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

// foreignSecret returns a secret of another namespace that after uses in a way that before does not.
// Moving it would be as bad as adding it: a server's certificate could become a client's.
func foreignSecret(before, after proto.Message, namespace string) (name string, found bool) {
	if namespace == "" {
		return "", false
	}
	use := func(ref discovery.Reference) [2]string {
		return [2]string{ref.Key.Name, listIndex.ReplaceAllString(ref.Path, "")}
	}
	had := map[[2]string]bool{}
	for _, ref := range discovery.References(before) {
		had[use(ref)] = true
	}
	for _, ref := range discovery.References(after) {
		if ref.Key.Type == discovery.Secret && !strings.HasPrefix(ref.Key.Name, namespace+"/") && !had[use(ref)] {
			return ref.Key.Name, true
		}
	}
	return "", false
}
