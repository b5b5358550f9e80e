package translate

import (
	"sync"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/util/cert"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A revocation is a cluster or a key that is referred to without a ReferenceGrant.
//
// The newest revision does not have it. But a proxy can stay on an older one for long, through a
// halt, a freeze or a rollback, so it is also overridden in the live layer by one that is of no use.
type revocation struct {
	gateway ID
	name    string
	isKey   bool
}

func (r revocation) key() string { return r.gateway.String() + " " + r.name }

// String is the origin of the override.
func (revocation) String() string { return "disabled, because no ReferenceGrant allows its use" }

type override struct {
	key string
	source.Live
}

func (o override) equal(other override) bool { return deepEqual(o.Match, other.Match) }

// Throwaway returns a self-signed key pair that nobody trusts.
var Throwaway = sync.OnceValue(func() *Secret {
	certificate, key, err := cert.GenerateSelfSignedCertKey("revoked.invalid", nil, nil)
	return &Secret{Certificate: string(must(certificate, err)), Key: string(key)}
})

func (t *Translator) overrideOf(ctx *krt.Context, r revocation) (override, bool) {
	a, ok := krt.FetchKey(ctx, t.audiences, r.gateway.String())
	var m proto.Message = &clusterv3.Cluster{Name: r.name}
	if r.isKey {
		m = must(Throwaway().named(r.name)) // Envoy ignores the removal of a secret
	}
	resource, err := discovery.NewResource(m, r)
	return override{r.key(), source.Live{Resource: resource, Match: a.match, Override: true}}, ok && err == nil
}

func (t *Translator) collectOverride(e krt.Event[override]) {
	batch := &t.result.Revocations
	batch.Reason = "grants: ReferenceGrants"
	if e.Kind != krt.Added {
		batch.Removed = append(batch.Removed, e.Old.Live)
	}
	if e.Kind != krt.Deleted {
		batch.Set = append(batch.Set, e.New.Live)
	}
}
