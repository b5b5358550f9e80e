package bootstrap

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

const (
	// serverName names the cluster, or the stats, of the connection to the server.
	serverName = "xdspilot"
	secretName = "xdspilot-client"

	// Pings find a server that vanished without closing the connection.
	pingInterval = 30 * time.Second
	pingTimeout  = 10 * time.Second
)

// ErrOneTarget says that the servers cannot be named to the gRPC client that sends a token.
var ErrOneTarget = errors.New("with a token, Envoy takes either one name, which may resolve to several servers, " +
	"or several IP addresses of one family together with the name in their certificates")

// Envoy is a Client with the settings that only Envoy has.
type Envoy struct {
	Client
	Delta bool
	// CA is PEM text that stands for CAFile. It needs a TokenFile.
	CA string
	// ReportTraffic sends the server Envoy's statistics, by which it judges canaries.
	ReportTraffic bool
	// Admin, if set, replaces the address of the admin interface.
	Admin *Address
	// SDSFile is where the text of [Envoy.SDS] is kept. Envoy reads a
	// certificate again after a rotation only if it came by SDS.
	SDSFile string
}

// Bootstrap returns base, pointed at the server, as YAML.
func (e Envoy) Bootstrap(base *bootstrapv3.Bootstrap) ([]byte, error) {
	b := proto.CloneOf(base)
	b.Node = proto.CloneOf(e.Node)
	if e.Admin != nil {
		b.Admin = cmp.Or(b.GetAdmin(), new(bootstrapv3.Admin))
		b.Admin.Address = e.Admin.envoy()
	}

	ads := &corev3.ApiConfigSource{
		ApiType:                   corev3.ApiConfigSource_GRPC,
		TransportApiVersion:       corev3.ApiVersion_V3,
		SetNodeOnFirstMessageOnly: true,
	}
	if e.Delta {
		ads.ApiType = corev3.ApiConfigSource_DELTA_GRPC
	}
	// By default Envoy gives up after 15 s, and reports ready with no listeners.
	source := config.ADS()
	source.InitialFetchTimeout = durationpb.New(0)
	b.DynamicResources = &bootstrapv3.Bootstrap_DynamicResources{AdsConfig: ads, CdsConfig: source, LdsConfig: source}

	var p packer
	if e.TokenFile != "" {
		target, ok := e.oneTarget()
		if !ok {
			return nil, ErrOneTarget
		}
		ads.GrpcServices = []*corev3.GrpcService{e.googleClient(&p, target, serverName, nil)}
	} else {
		ads.GrpcServices = []*corev3.GrpcService{envoyClient()}
		b.StaticResources = cmp.Or(b.GetStaticResources(), new(bootstrapv3.Bootstrap_StaticResources))
		others := slices.DeleteFunc(b.StaticResources.GetClusters(), func(c *clusterv3.Cluster) bool { return c.GetName() == serverName })
		b.StaticResources.Clusters = slices.Insert(others, 0, e.cluster(&p))
	}
	if e.ReportTraffic {
		e.addSink(&p, b)
	}
	text, err := config.Marshal(b)
	return text, errors.Join(p.err, err)
}

// SDS returns the content of SDSFile, which names the client's certificate.
func (e Envoy) SDS() ([]byte, error) {
	var p packer
	secret := &tlsv3.Secret{Name: secretName, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: e.certificate()}}
	text, err := config.Marshal(&discoveryv3.DiscoveryResponse{Resources: []*anypb.Any{p.pack(secret)}})
	return text, errors.Join(p.err, err)
}

func envoyClient() *corev3.GrpcService {
	return &corev3.GrpcService{TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{
		EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: serverName},
	}}
}

func (e Envoy) cluster(p *packer) *clusterv3.Cluster {
	http2 := &httpv3.HttpProtocolOptions{UpstreamProtocolOptions: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{
		ExplicitHttpConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig{
			ProtocolConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{
				Http2ProtocolOptions: &corev3.Http2ProtocolOptions{ConnectionKeepalive: &corev3.KeepaliveSettings{
					Interval: durationpb.New(pingInterval),
					Timeout:  durationpb.New(pingTimeout),
				}},
			},
		},
	}}
	// Each new stream goes to the next endpoint, so one that is down is passed over.
	var endpoints []*endpointv3.LbEndpoint
	for _, server := range e.Servers {
		endpoints = append(endpoints, &endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{
			Endpoint: &endpointv3.Endpoint{Address: server.envoy()},
		}})
	}
	c := &clusterv3.Cluster{
		Name: serverName,
		LoadAssignment: &endpointv3.ClusterLoadAssignment{
			ClusterName: serverName,
			Endpoints:   []*endpointv3.LocalityLbEndpoints{{LbEndpoints: endpoints}},
		},
		TypedExtensionProtocolOptions: map[string]*anypb.Any{string(proto.MessageName(http2)): p.pack(http2)},
	}
	if slices.ContainsFunc(e.Servers, Address.isName) {
		c.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}
		// The default prefers IPv6, and so would take ::1 for localhost.
		c.DnsLookupFamily = clusterv3.Cluster_V4_PREFERRED
	}
	if e.CAFile != "" {
		c.TransportSocket = &corev3.TransportSocket{
			Name:       "envoy.transport_sockets.tls",
			ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: p.pack(e.tls())},
		}
	}
	return c
}

func (e Envoy) tls() *tlsv3.UpstreamTlsContext {
	// Unless it is given a name, Envoy takes any certificate that the CA signed.
	var sans []*tlsv3.SubjectAltNameMatcher
	names := e.serverNames()
	for _, name := range names {
		sans = append(sans, &tlsv3.SubjectAltNameMatcher{
			SanType: sanType(name),
			Matcher: &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: name}},
		})
	}
	common := &tlsv3.CommonTlsContext{
		AlpnProtocols: []string{"h2"},
		TlsParams:     &tlsv3.TlsParameters{TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_3},
		ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: &tlsv3.CertificateValidationContext{
			TrustedCa:                 file(e.CAFile),
			MatchTypedSubjectAltNames: sans,
		}},
	}
	context := &tlsv3.UpstreamTlsContext{CommonTlsContext: common}
	if len(names) == 1 && sanType(names[0]) == tlsv3.SubjectAltNameMatcher_DNS {
		context.Sni = names[0]
	}
	if e.SDSFile != "" {
		common.TlsCertificateSdsSecretConfigs = []*tlsv3.SdsSecretConfig{{Name: secretName, SdsConfig: &corev3.ConfigSource{
			ResourceApiVersion:    corev3.ApiVersion_V3,
			ConfigSourceSpecifier: &corev3.ConfigSource_PathConfigSource{PathConfigSource: &corev3.PathConfigSource{Path: e.SDSFile}},
		}}}
	} else if e.CertFile != "" {
		common.TlsCertificates = []*tlsv3.TlsCertificate{e.certificate()}
	}
	return context
}

func sanType(name string) tlsv3.SubjectAltNameMatcher_SanType {
	switch {
	case isIP(name):
		return tlsv3.SubjectAltNameMatcher_IP_ADDRESS
	case strings.Contains(name, "://"):
		return tlsv3.SubjectAltNameMatcher_URI
	}
	return tlsv3.SubjectAltNameMatcher_DNS
}

func (e Envoy) certificate() *tlsv3.TlsCertificate {
	return &tlsv3.TlsCertificate{CertificateChain: file(e.CertFile), PrivateKey: file(e.KeyFile)}
}

func file(path string) *corev3.DataSource {
	if path == "" {
		return nil
	}
	return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
}

// packer keeps its errors, so that it can be used inside a literal.
type packer struct{ err error }

func (p *packer) pack(m proto.Message) *anypb.Any {
	packed, err := anypb.New(m)
	p.err = errors.Join(p.err, err)
	return packed
}
