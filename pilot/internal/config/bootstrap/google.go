package bootstrap

import (
	"maps"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	credentialv3 "github.com/envoyproxy/go-control-plane/envoy/config/grpc_credential/v3"
)

type channelArg = corev3.GrpcService_GoogleGrpc_ChannelArgs_Value

func numberArg(n int64) *channelArg {
	return &channelArg{ValueSpecifier: &corev3.GrpcService_GoogleGrpc_ChannelArgs_Value_IntValue{IntValue: n}}
}

func textArg(s string) *channelArg {
	return &channelArg{ValueSpecifier: &corev3.GrpcService_GoogleGrpc_ChannelArgs_Value_StringValue{StringValue: s}}
}

// googleClient connects by gRPC's C++ library, which Envoy has beside its own client. Only this one
// can read a token anew for each stream, and only it can be told by the server to send nothing.
func (e Envoy) googleClient(p *packer, target, statPrefix string, more map[string]*channelArg) *corev3.GrpcService {
	args := map[string]*channelArg{
		"grpc.keepalive_time_ms":            numberArg(pingInterval.Milliseconds()),
		"grpc.keepalive_timeout_ms":         numberArg(pingTimeout.Milliseconds()),
		"grpc.http2.max_pings_without_data": numberArg(0),
		"grpc.max_receive_message_length":   numberArg(-1),   // not 4 MiB
		"grpc.max_reconnect_backoff_ms":     numberArg(5000), // not two minutes
	}
	maps.Copy(args, more)
	if e.ServerName != "" {
		args["grpc.ssl_target_name_override"] = textArg(e.ServerName)
	}
	client := &corev3.GrpcService_GoogleGrpc{
		TargetUri: target, StatPrefix: statPrefix, ChannelArgs: &corev3.GrpcService_GoogleGrpc_ChannelArgs{Args: args},
	}
	roots := file(e.CAFile)
	if e.CA != "" {
		roots = &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: e.CA}}
	}
	if roots != nil {
		client.ChannelCredentials = &corev3.GrpcService_GoogleGrpc_ChannelCredentials{
			CredentialSpecifier: &corev3.GrpcService_GoogleGrpc_ChannelCredentials_SslCredentials{
				SslCredentials: &corev3.GrpcService_GoogleGrpc_SslCredentials{
					RootCerts: roots, CertChain: file(e.CertFile), PrivateKey: file(e.KeyFile),
				},
			},
		}
	}
	if e.TokenFile != "" {
		const plugin = "envoy.grpc_credentials.file_based_metadata"
		token := &credentialv3.FileBasedMetadataConfig{SecretData: file(e.TokenFile), HeaderKey: "authorization", HeaderPrefix: "Bearer "}
		client.CredentialsFactoryName = plugin
		client.CallCredentials = []*corev3.GrpcService_GoogleGrpc_CallCredentials{{
			CredentialSpecifier: &corev3.GrpcService_GoogleGrpc_CallCredentials_FromPlugin{
				FromPlugin: &corev3.GrpcService_GoogleGrpc_CallCredentials_MetadataCredentialsFromPlugin{
					Name:       plugin,
					ConfigType: &corev3.GrpcService_GoogleGrpc_CallCredentials_MetadataCredentialsFromPlugin_TypedConfig{TypedConfig: p.pack(token)},
				},
			},
		}}
	}
	return &corev3.GrpcService{TargetSpecifier: &corev3.GrpcService_GoogleGrpc_{GoogleGrpc: client}}
}
