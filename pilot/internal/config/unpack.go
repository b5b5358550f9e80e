package config

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"
)

// Unpack returns the content of an Any, looking through a TypedStruct. It
// returns nil if the Any is empty or its type is unknown.
func Unpack(packed *anypb.Any) proto.Message {
	m, _ := packed.UnmarshalNew()
	ts, ok := m.(typedStruct)
	if !ok {
		return m
	}
	mt, err := protoregistry.GlobalTypes.FindMessageByURL(ts.GetTypeUrl())
	if err != nil {
		return nil
	}
	m = mt.New().Interface()
	text, err := protojson.Marshal(ts.GetValue())
	if err != nil || (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(text, m) != nil {
		return nil
	}
	return m
}

// TypeName returns the name of the type in an Any, looking through a TypedStruct.
func TypeName(packed *anypb.Any) string {
	if packed.MessageName().Name() == "TypedStruct" {
		m, _ := packed.UnmarshalNew()
		if ts, ok := m.(typedStruct); ok {
			return NameInURL(ts.GetTypeUrl())
		}
	}
	return string(packed.MessageName())
}

// NameInURL returns the name of the type that a type URL stands for.
func NameInURL(url string) string { return url[strings.LastIndexByte(url, '/')+1:] }

// DescribeAddress returns HOST:PORT, the path of a pipe, or the name of an internal listener.
func DescribeAddress(a *corev3.Address) string {
	if socket := a.GetSocketAddress(); socket != nil {
		return net.JoinHostPort(socket.GetAddress(), cmp.Or(socket.GetNamedPort(), strconv.Itoa(int(socket.GetPortValue()))))
	}
	return cmp.Or(a.GetPipe().GetPath(), a.GetEnvoyInternalAddress().GetServerListenerName(), "internal")
}
