// Package dns makes SRV records a source of endpoints, for the clusters whose EDS service name is
// such as srv:///_http._tcp.example.com.
//
// # Guarantees
//
//   - A name is asked for again when the shortest TTL of its records has run out.
//   - An answer is whole: a truncated one is fetched again by TCP, and if the address of any target
//     cannot be had, the read has failed.
//   - A name that had records and now has none counts as a failure, since a wrong resolver says the
//     same. Only the target "." takes every endpoint away.
package dns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/source/lookup"
)

const (
	// TTLs are kept within these bounds. Consul's DNS, for one, gives a TTL of zero.
	minTTL, maxTTL = time.Second, 5 * time.Minute
	// missingTTL is the time between queries for a name that has no records.
	missingTTL = 5 * time.Second
)

// Options configures the source.
type Options struct {
	// Servers are asked in order. Each is IP or IP:PORT. Without any, those of /etc/resolv.conf are.
	Servers []string
	Log     *zap.Logger
}

// New checks the options. Nothing is asked until a cluster has such a name.
func New(o Options) (*lookup.Source, error) {
	var r resolver
	for _, server := range o.Servers {
		text := strings.TrimSpace(server)
		address, err := netip.ParseAddrPort(text)
		if ip, bare := netip.ParseAddr(text); bare == nil {
			address, err = netip.AddrPortFrom(ip, 53), nil
		}
		if err != nil || address.Port() == 0 {
			return nil, fmt.Errorf("--dns-server: %q is not IP or IP:PORT", server)
		}
		r.servers = append(r.servers, address.String())
	}
	return lookup.New(lookup.System{
		Kind: "dns", Title: "DNS", Owns: IsName, Log: o.Log,
		Follow: func(ctx context.Context, name string) lookup.Read {
			return func(last *lookup.Assignment) (lookup.Answer, error) { return r.read(ctx, name, last) }
		},
	}), nil
}

// IsName reports whether an EDS service name is meant for this source. See also [Domain].
func IsName(name string) bool { return strings.HasPrefix(name, "srv:") }

var nameForm = regexp.MustCompile(`^srv:///((?:[\w-]{1,63}\.)*[\w-]{1,63})\.?$`)

// Domain returns the DNS name in an EDS service name. No search domain is added to it.
func Domain(name string) (string, error) {
	const longest = 253
	parts := nameForm.FindStringSubmatch(name)
	if parts == nil || len(parts[1]) > longest {
		return "", errors.New("the name of SRV records has three slashes and then a DNS name, as in srv:///_http._tcp.example.com")
	}
	return dns.CanonicalName(parts[1]), nil
}

func (r resolver) read(ctx context.Context, name string, last *lookup.Assignment) (lookup.Answer, error) {
	domain, err := Domain(name)
	if err != nil {
		return lookup.Answer{Missing: err.Error(), TTL: maxTTL}, nil
	}
	found, err := r.lookUp(ctx, domain)
	if err != nil {
		return lookup.Answer{}, err
	}
	answer := lookup.Answer{TTL: min(max(found.ttl, minTTL), maxTTL)}
	switch {
	case found.withdrawn:
		answer.Missing = "the SRV record of " + domain + " says that there is no such service"
	case found.targets != nil:
		answer.Assignment, answer.Warning = assignmentOf(name, found.targets), found.leftOut
	case found.leftOut != "":
		answer.Missing, answer.TTL = "DNS has no usable target for "+domain+": "+found.leftOut, missingTTL
	default:
		answer.Missing, answer.TTL = "DNS has no SRV record for "+domain, missingTTL
	}
	if answer.Assignment == nil && last != nil && !found.withdrawn {
		return lookup.Answer{}, errors.New(answer.Missing)
	}
	return answer, nil
}
