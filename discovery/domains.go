package discovery

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
)

// A domainIndex finds the virtual host that serves a host name, among those of a set. It is
// immutable, and shares with the index that it came from each shard that an edit leaves alone.
type domainIndex struct {
	shards  [256][]domainEntry // by the first byte of the hash; each is sorted
	longest int                // no domain with a wildcard is longer
}

type domainEntry struct {
	hash uint64 // of the route configuration's name and the domain
	host string
}

func compareDomainEntries(a, b domainEntry) int {
	return cmp.Or(cmp.Compare(a.hash, b.hash), strings.Compare(a.host, b.host))
}

// domainsOf returns the index of a set of virtual hosts. If an earlier set has its index, that costs
// the size of the difference.
func domainsOf(hosts, earlier *set) *domainIndex {
	if hosts == nil {
		return &domainIndex{}
	}
	if x := hosts.domains.Load(); x != nil {
		return x
	}
	var x domainIndex
	if earlier != nil && earlier.domains.Load() != nil {
		x = *earlier.domains.Load()
	} else {
		earlier = nil
	}
	var out, in domainIndex
	for before, after := range earlier.changes(hosts) {
		out.add(before)
		in.add(after)
	}
	for i := range x.shards {
		if len(out.shards[i])+len(in.shards[i]) > 0 {
			x.shards[i] = splice(x.shards[i], out.shards[i], in.shards[i], compareDomainEntries)
		}
	}
	x.longest = max(x.longest, in.longest)
	hosts.domains.CompareAndSwap(nil, &x)
	return hosts.domains.Load()
}

// add appends the domains of a host, which may be nil, and leaves the shards unsorted.
func (x *domainIndex) add(host *Resource) {
	if host == nil {
		return
	}
	routeConfig, _ := splitHostName(host.key.Name)
	for domain := range bytesFields(host.wire.value(), hostDomains) {
		hash := hashDomainOf(routeConfig, strings.ToLower(string(domain)))
		x.shards[hash>>56] = append(x.shards[hash>>56], domainEntry{hash, host.key.Name})
		if slices.Contains(domain, '*') {
			x.longest = max(x.longest, len(domain))
		}
	}
}

func hashDomainOf(routeConfig, domain string) uint64 {
	return maphash.Comparable(domainSeed, [2]string{routeConfig, domain})
}

// find returns the name of the virtual host that Envoy would pick, or "": an exact domain, then the
// longest suffix, then the longest prefix, then "*".
func (x *domainIndex) find(routeConfig, host string) string {
	host = strings.ToLower(host)
	name := x.exactly(routeConfig, host)
	most := min(len(host), x.longest) - 1 // the star stands for at least one character
	for n := most; n > 0 && name == ""; n-- {
		name = x.exactly(routeConfig, "*"+host[len(host)-n:])
	}
	for n := most; n > 0 && name == ""; n-- {
		name = x.exactly(routeConfig, host[:n]+"*")
	}
	return cmp.Or(name, x.exactly(routeConfig, "*"))
}

func (x *domainIndex) exactly(routeConfig, domain string) string {
	hash := hashDomainOf(routeConfig, domain)
	shard := x.shards[hash>>56]
	if i, _ := slices.BinarySearchFunc(shard, domainEntry{hash: hash}, compareDomainEntries); i < len(shard) && shard[i].hash == hash {
		return shard[i].host
	}
	return ""
}
