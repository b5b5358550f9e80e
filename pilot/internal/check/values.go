package check

import (
	"fmt"
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/xdspilot/xdspilot/discovery"
)

func (at site) checkTTL(wrapper *discoveryv3.Resource) {
	expiring := []discovery.Type{discovery.Cluster, discovery.Listener, discovery.Runtime}
	if t, ok := discovery.TypeOf(wrapper.GetResource().GetTypeUrl()); ok && wrapper.GetTtl() != nil && !slices.Contains(expiring, t) {
		at.warn("ttl", fmt.Sprintf("Envoy does not expire a resource of type %s safely: it keeps it, or crashes", t),
			"give a TTL only to clusters, listeners and runtime layers")
	}
}

func isIP(s string) bool {
	_, err := netip.ParseAddr(s)
	return err == nil
}

// checkIsIP checks an address that Envoy does not look up in DNS.
func (at site) checkIsIP(socket *corev3.SocketAddress, path, hint string) {
	if isHostName(socket) {
		at.refuse(path+".address", fmt.Sprintf("%q is not an IP address", socket.GetAddress()), hint)
	} else if socket.GetNamedPort() != "" && socket.GetResolverName() == "" {
		at.refuse(path+".named_port", "Envoy cannot look up a port by its name", "give its number as port_value")
	}
}

func isHostName(socket *corev3.SocketAddress) bool {
	return socket.GetAddress() != "" && socket.GetResolverName() == "" && !isIP(socket.GetAddress())
}

func (at site) checkPipe(p *corev3.Pipe) {
	const longest = 107 // what fits in Linux's sockaddr_un
	if len(p.GetPath()) > longest {
		at.errorf("path", "the path of a Unix socket has at most %d bytes, and this one has %d", longest, len(p.GetPath()))
	}
}

// backOff is the range of waits between retries, or between DNS queries.
type backOff interface {
	GetBaseInterval() *durationpb.Duration
	GetMaxInterval() *durationpb.Duration
}

func (at site) checkBackOff(b backOff) {
	if limit := b.GetMaxInterval(); limit != nil && limit.AsDuration().Milliseconds() < b.GetBaseInterval().AsDuration().Milliseconds() {
		at.errorf("max_interval", "max_interval must not be less than base_interval")
	}
}
