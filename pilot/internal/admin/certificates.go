package admin

import (
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/diff"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// A certificate counts as expiring in the last fifth of its life, by when
// automatic renewal has normally replaced it, but at most this long before its end.
const maxNotice = 14 * 24 * time.Hour

// A certificate is an inline chain or CA bundle, and the resource that has it.
type certificate struct {
	check.Validity
	resource *discovery.Resource
}

func (c certificate) expired(now time.Time) bool { return now.After(c.NotAfter) }

func (c certificate) expiring(now time.Time) bool {
	return !c.expired(now) && c.NotAfter.Sub(now) < min(c.NotAfter.Sub(c.NotBefore)/5, maxNotice)
}

func (c certificate) shown(now time.Time) api.Certificate {
	return api.Certificate{
		Ref: diff.RefOf(c.resource), Subject: rollout.Printable(c.Subject), CA: c.CA, NotAfter: c.NotAfter,
		Expiring: c.expiring(now), Expired: c.expired(now),
	}
}

// A certificateIndex decodes each resource in service only once.
type certificateIndex struct {
	mu        sync.Mutex
	config    *revision.Config
	all       []certificate
	byVersion map[string][]check.Validity
}

// in returns the certificates of a config, the first to expire first.
func (x *certificateIndex) in(config *revision.Config) []certificate {
	x.mu.Lock()
	defer x.mu.Unlock()
	if config == x.config {
		return x.all
	}
	known := x.byVersion
	x.config, x.all, x.byVersion = config, nil, map[string][]check.Validity{}
	for entry := range config.All() {
		r := entry.Resource
		if t := r.Key().Type; t != discovery.Secret && t != discovery.Listener && t != discovery.Cluster {
			continue
		}
		version := r.Version()
		validities, decoded := known[version]
		if !decoded {
			validities = check.Validities(r)
		}
		x.byVersion[version] = validities
		for _, v := range validities {
			x.all = append(x.all, certificate{v, r})
		}
	}
	slices.SortStableFunc(x.all, func(a, b certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return x.all
}

func (s *Server) certificatesInService() []certificate {
	served, err := s.opts.Fleet.Config("")
	if err != nil {
		return nil // nothing is served yet
	}
	return s.certificates.in(served)
}

func (s *Server) listCertificates(r *http.Request) (api.CertificateList, error) {
	page, err := pageOf(r)
	matched := slices.DeleteFunc(slices.Clone(s.certificatesInService()), func(c certificate) bool {
		return !page.finds(c.Subject, c.resource.Key().Name)
	})
	list, now := api.CertificateList{Matched: len(matched), Certificates: []api.Certificate{}}, time.Now()
	for _, c := range cut(matched, page) {
		list.Certificates = append(list.Certificates, c.shown(now))
	}
	return list, err
}

// summarizeCertificates counts them, and warns of those that have expired or soon will.
func summarizeCertificates(all []certificate, now time.Time) (summary api.Certificates, warnings []api.Problem) {
	for _, c := range all {
		if summary.Total++; len(summary.Next) < maxListed {
			summary.Next = append(summary.Next, c.shown(now))
		}
		switch {
		case c.expired(now):
			summary.Expired++
		case c.expiring(now):
			summary.Expiring++
		default:
			continue
		}
		if len(warnings) < maxListed {
			warnings = append(warnings, warning("%s: %s", diff.RefOf(c.resource).Describe(), c.expiry(now)))
		}
	}
	return summary, warnings
}

func (c certificate) expiry(now time.Time) string {
	what, verb := "its certificate", "expires"
	if c.CA {
		what = "its CA"
	}
	if c.expired(now) {
		verb = "expired"
	}
	return what + " \"" + rollout.Printable(c.Subject) + "\" " + verb + " at " + c.NotAfter.UTC().Format(time.RFC3339)
}
