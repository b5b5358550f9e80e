package translate

import (
	"fmt"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// The names of Envoy's filters.
const (
	HTTPConnectionManager = "envoy.filters.network.http_connection_manager"
	RouterFilter          = "envoy.filters.http.router"
)

// NetworkFilter returns a filter with its config.
func NetworkFilter(name string, m proto.Message) *listenerv3.Filter {
	return &listenerv3.Filter{Name: name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: pack(m)}}
}

// HTTPFilter returns a filter with its config.
func HTTPFilter(name string, m proto.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: pack(m)}}
}

func listenerFilter(name string, m proto.Message) *listenerv3.ListenerFilter {
	return &listenerv3.ListenerFilter{Name: name, ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: pack(m)}}
}

func tlsSocket(context proto.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{Name: "envoy.transport_sockets.tls", ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: pack(context)}}
}

func bySDS(name string) *tlsv3.SdsSecretConfig {
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: config.ADS()}
}

// trust has peers checked by the CAs in a secret, and by further rules.
func trust(common *tlsv3.CommonTlsContext, secret string, rules *tlsv3.CertificateValidationContext) {
	common.ValidationContextType = &tlsv3.CommonTlsContext_CombinedValidationContext{
		CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
			DefaultValidationContext: rules, ValidationContextSdsSecretConfig: bySDS(secret),
		},
	}
}

// pack fails only for text that is not UTF-8, which an object that was decoded from JSON cannot have.
func pack(m proto.Message) *anypb.Any { return must(anypb.New(m)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("translate: %v", err))
	}
	return value
}
