package registry

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

var (
	// ownHost fits the names that resolvers and stock hosts files give to the machine itself.
	ownHost = regexp.MustCompile(`(^|\.)localhost[46]?(\.localdomain[46]?)?$|^(ip6|ipv6)-(localhost|loopback)$`)
	// numeric fits the hosts that a resolver may read as an IPv4 address, such as 127.1 or 0x7f000001.
	numeric = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// externalNameProblem says why an ExternalName Service is not served, or is empty.
//
// Whoever may write a Service chooses the name, and must not reach what only the proxy's own host
// can, such as Envoy's admin port. The API server refuses the same addresses in EndpointSlices.
func (r *Registry) externalNameProblem(s *Service) string {
	host := strings.TrimSuffix(strings.ToLower(s.ExternalName), ".")
	address, err := netip.ParseAddr(host)
	switch {
	case s.ExternalName == "":
		return ""
	case r.options.NoExternalNames:
		return "it is not served: --no-external-names turns ExternalName off"
	case ownHost.MatchString(host), err == nil && !address.IsGlobalUnicast():
		return fmt.Sprintf("it is not served: its ExternalName %q leads to the proxy's own host or link", s.ExternalName)
	case err != nil && numeric.MatchString(host):
		return fmt.Sprintf("it is not served: its ExternalName %q is neither a host name nor a plain IP address", s.ExternalName)
	}
	return ""
}
