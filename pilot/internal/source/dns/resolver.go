package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
)

const (
	// queryTimeout leaves time to ask a second server before an edit that waits is held.
	queryTimeout = 2 * time.Second
	// udpSize is the largest answer that passes most networks in one packet.
	udpSize = 1232
	// parallelQueries bounds those for the targets of one name.
	parallelQueries = 8
)

// A resolver asks recursive servers. The standard library's would not tell the TTLs.
type resolver struct {
	servers []string // nil for the system's
}

// A target is an SRV record, with the addresses of its host.
type target struct {
	*dns.SRV
	addresses []netip.Addr
	ttl       time.Duration // of those
}

// A result is all that one name leads to.
type result struct {
	targets   []target // that have an address and a port
	leftOut   string   // says why one does not, if any
	withdrawn bool
	ttl       time.Duration
}

func (r resolver) lookUp(ctx context.Context, domain string) (result, error) {
	reply, err := r.query(ctx, domain, dns.TypeSRV)
	if err != nil {
		return result{}, err
	}
	found := result{ttl: shortestTTL(reply.Answer)}
	var targets []target
	for _, record := range reply.Answer {
		if srv, ok := record.(*dns.SRV); ok && srv.Target == "." {
			found.withdrawn = true
		} else if ok {
			srv.Target = dns.CanonicalName(srv.Target)
			targets = append(targets, target{SRV: srv})
		}
	}
	found.withdrawn = found.withdrawn && targets == nil

	attached := map[string][]dns.RR{}
	for _, record := range reply.Extra {
		if h := record.Header(); h.Rrtype == dns.TypeA {
			attached[dns.CanonicalName(h.Name)] = append(attached[dns.CanonicalName(h.Name)], record)
		}
	}
	queries, ctx := errgroup.WithContext(ctx)
	queries.SetLimit(parallelQueries)
	for i := range targets {
		queries.Go(func() error { return r.findAddresses(ctx, &targets[i], attached[targets[i].Target]) })
	}
	if err := queries.Wait(); err != nil {
		return result{}, err
	}

	var problems []string
	for _, t := range targets {
		switch {
		case t.addresses == nil:
			problems, found.ttl = append(problems, t.Target+" has no address"), min(found.ttl, missingTTL)
		case t.Port == 0:
			problems = append(problems, t.Target+" has no port")
		default:
			found.targets, found.ttl = append(found.targets, t), min(found.ttl, t.ttl)
		}
	}
	if problems != nil {
		found.leftOut = fmt.Sprintf("%d of %d targets are left out: %s", len(problems), len(targets), slices.Min(problems))
	}
	return found, nil
}

// findAddresses gives t its IPv4 addresses or, if it has none, those of IPv6. With both, a host
// would count twice. The records are those that came with the SRV records.
func (r resolver) findAddresses(ctx context.Context, t *target, records []dns.RR) error {
	t.addresses = addressesIn(records)
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		if t.addresses == nil {
			reply, err := r.query(ctx, t.Target, kind)
			if err != nil {
				return err
			}
			t.addresses, records = addressesIn(reply.Answer), reply.Answer
		}
	}
	t.ttl = shortestTTL(records)
	return nil
}

// addressesIn returns the addresses in records. It ignores their owner names, since an answer may lead
// through aliases.
func addressesIn(records []dns.RR) (addresses []netip.Addr) {
	for _, record := range records {
		var ip net.IP
		switch record := record.(type) {
		case *dns.A:
			ip = record.A
		case *dns.AAAA:
			ip = record.AAAA
		}
		if address, ok := netip.AddrFromSlice(ip); ok {
			addresses = append(addresses, address.Unmap())
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses) // a server may attach them once for each record of a host
}

func shortestTTL(records []dns.RR) time.Duration {
	ttl := maxTTL
	for _, record := range records {
		ttl = min(ttl, time.Duration(record.Header().Ttl)*time.Second)
	}
	return ttl
}

// query returns the first answer that a server gives. That may be that there is no such name.
func (r resolver) query(ctx context.Context, name string, kind uint16) (*dns.Msg, error) {
	servers, err := r.serversNow()
	for _, server := range servers {
		var reply *dns.Msg
		if reply, err = exchange(ctx, server, name, kind); err == nil {
			return reply, nil
		}
		err = fmt.Errorf("asking %s for the %s records of %s: %w", server, dns.TypeToString[kind], name, err)
	}
	return nil, err
}

// serversNow reads the system's file each time, since DHCP may rewrite it.
func (r resolver) serversNow() (servers []string, err error) {
	if r.servers != nil {
		return r.servers, nil
	}
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil || len(config.Servers) == 0 {
		return nil, errors.Join(errors.New("/etc/resolv.conf names no server; give --dns-server"), err)
	}
	for _, server := range config.Servers {
		servers = append(servers, net.JoinHostPort(server, config.Port))
	}
	return servers, nil
}

func exchange(ctx context.Context, server, name string, kind uint16) (*dns.Msg, error) {
	question := new(dns.Msg).SetQuestion(name, kind).SetEdns0(udpSize, false)
	reply, _, err := (&dns.Client{Timeout: queryTimeout}).ExchangeContext(ctx, question, server)
	if reply != nil && reply.Truncated { // it may have been cut within a record, which is an error too
		reply, _, err = (&dns.Client{Net: "tcp", Timeout: queryTimeout}).ExchangeContext(ctx, question, server)
	}
	switch failure, isNetwork := errors.AsType[*net.OpError](err); {
	case isNetwork:
		return nil, failure.Err // without the local port, which differs each time
	case err != nil:
		return nil, err
	case reply.Truncated:
		return nil, errors.New("the answer is too large even for TCP")
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, fmt.Errorf("it answers %s", dns.RcodeToString[reply.Rcode])
	}
	return reply, nil
}
