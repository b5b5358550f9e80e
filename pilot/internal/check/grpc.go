package check

import (
	"fmt"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A reaction is what an implementation of gRPC does with a piece of config.
type reaction string

const (
	accepts          reaction = "accepts"
	ignores          reaction = "ignores"
	skips            reaction = "skips"  // the whole route or group
	widens           reaction = "widens" // it drops a condition, so that more calls or endpoints fit
	fails            reaction = "fails calls"
	refuses          reaction = "refuses"
	refusesByDefault reaction = "refuses by default" // a variable may turn it on
)

func (r reaction) verb() string {
	switch r {
	case widens:
		return "ignores the condition of"
	case fails:
		return "fails the calls that reach"
	default:
		return string(r)
	}
}

// Python stands for gRPC's C core, on which C++, Ruby and PHP run too.
var languages = [...]string{"Go", "Java", "Python", "Node"}

type byLanguage [len(languages)]reaction

func inAll(r reaction) byLanguage { return byLanguage{r, r, r, r} }

// who names the languages that react in one way, or returns "".
func (b byLanguage) who(r reaction) string {
	var names []string
	for i, language := range languages {
		if b[i] == r {
			names = append(names, language)
		}
	}
	switch last := len(names) - 1; len(names) {
	case 0:
		return ""
	case 1:
		return "gRPC for " + names[0]
	case len(languages):
		return "gRPC"
	default:
		return "gRPC for " + strings.Join(names[:last], ", ") + " and " + names[last]
	}
}

type grpcSection struct {
	title string
	rules []grpcRule
}

// A grpcRule is one row of the table of rules. Its texts are Markdown.
type grpcRule struct {
	subject string
	byLanguage
	instead string // the form that works
	find    finder // nil where all accept
}

// severity is an error for what no language can use, and nearly all refuse.
func (r grpcRule) severity() config.Severity {
	others := slices.DeleteFunc(r.byLanguage[:], func(r reaction) bool { return r == refuses })
	if len(others) <= 1 && !slices.Contains(others, accepts) {
		return config.Error
	}
	return config.Warning
}

func (r grpcRule) message() string {
	var clauses []string
	object := r.subject
	for _, reaction := range []reaction{refuses, refusesByDefault, fails, skips, widens, ignores} {
		if who := r.who(reaction); who != "" {
			clauses, object = append(clauses, who+" "+reaction.verb()+" "+object), "that"
		}
	}
	return strings.Join(clauses, "; ")
}

// applyGRPCRules reports all in m that some gRPC does not take as Envoy would.
func (at site) applyGRPCRules(m proto.Message, server bool) {
	plain := func(markdown string) string { return strings.ReplaceAll(markdown, "`", "") }
	walk(m, func(n *node) {
		for _, section := range grpcRules {
			for i := range section.rules {
				if rule := &section.rules[i]; rule.find != nil {
					if path, ok := rule.find(n, server); ok {
						at.Report(rule.severity(), config.JoinPath(n.path(), path), plain(rule.message()), plain(rule.instead))
					}
				}
			}
		}
	})
}

// GRPC says what a gRPC client would refuse or ignore in a route, virtual host,
// cluster or assignment that its listener leads to. Routes must also have a virtual
// host for each of the listeners named. A [Reader] checks the listener itself.
func GRPC(r *discovery.Resource, listeners ...string) config.Problems {
	if !hasType(r, discovery.Route, discovery.VirtualHost, discovery.Cluster, discovery.Endpoint) {
		return nil
	}
	found := &findings{origin: config.OriginOf(r)}
	at, m := found.site(), decode(r)
	at.applyGRPCRules(m, false)
	switch m := m.(type) {
	case *routev3.RouteConfiguration:
		for _, listener := range listeners {
			at.grpcHost(listener, m, "")
		}
	case *clusterv3.Cluster:
		if m.GetType() == clusterv3.Cluster_EDS && strings.HasPrefix(m.GetName(), "xdstp:") && m.GetEdsClusterConfig().GetServiceName() == "" {
			at.refuse("eds_cluster_config", "gRPC needs a service_name in a cluster with an xdstp name", "")
		}
	}
	return found.problems
}

func (at site) checkGRPCListener(l *listenerv3.Listener) {
	api := l.GetApiListener()
	at.applyGRPCRules(l, api == nil)
	if api == nil {
		return
	}
	const path = "api_listener.api_listener"
	if manager := new(hcmv3.HttpConnectionManager); api.GetApiListener().UnmarshalTo(manager) == nil {
		if routes := manager.GetRouteConfig(); routes != nil {
			at.grpcHost(l.GetName(), routes, path+".route_config")
		}
	} else if api.GetApiListener() == nil || api.GetApiListener().GetTypeUrl() != "" {
		at.refuse(path, "gRPC needs an HttpConnectionManager here", "")
	}
}

// grpcHost checks that some virtual host fits the name that clients dial. It only
// warns, since a channel may be given another authority.
func (at site) grpcHost(listener string, c *routev3.RouteConfiguration, path string) {
	if !slices.ContainsFunc(c.GetVirtualHosts(), func(host *routev3.VirtualHost) bool { return servesListener(host.GetDomains(), listener) }) {
		at.warn(config.JoinPath(path, "virtual_hosts"), fmt.Sprintf("no virtual host has the domain %q, so gRPC calls to it fail", dialledName(listener)), "")
	}
}

func dialledName(listener string) string { return listener[strings.LastIndexByte(listener, '/')+1:] }

func servesListener(domains []string, listener string) bool {
	escaped := strings.ReplaceAll(listener, "/", "%2F") // the authority, if the slash is part of the dialled name
	return slices.ContainsFunc(domains, func(domain string) bool {
		return config.Glob(domain, dialledName(listener)) || config.Glob(domain, escaped)
	})
}

// EnvoyWithoutCA says what comes of Envoy using a cluster whose only CA is a certificate provider,
// which Envoy does not read.
func EnvoyWithoutCA(r *discovery.Resource) config.Problems {
	if !hasType(r, discovery.Cluster) {
		return nil
	}
	cluster, _ := decode(r).(*clusterv3.Cluster)
	context, _ := unpack(cluster.GetTransportSocket().GetTypedConfig()).(*tlsv3.UpstreamTlsContext)
	if v := context.GetCommonTlsContext().GetValidationContext(); v.GetCaCertificateProviderInstance() == nil || v.GetTrustedCa() != nil {
		return nil
	}
	const (
		path = "transport_socket.typed_config.common_tls_context.validation_context"
		lead = "an Envoy listener leads to this cluster, and Envoy does not read ca_certificate_provider_instance, so "
		hint = "add a trusted_ca beside it, or use a combined_validation_context with a CA by SDS"
	)
	found := &findings{origin: config.OriginOf(r)}
	if r.Proxyless() {
		found.site().refuse(path, lead+"it cannot be given the cluster", hint)
	} else {
		found.site().warn(path, lead+"it verifies no server", hint)
	}
	return found.problems
}
