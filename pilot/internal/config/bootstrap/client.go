// Package bootstrap writes the settings with which Envoy and gRPC clients reach
// a server. It reads no file: the paths in a [Client] are the client's own.
package bootstrap

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// Client says who a client is, and how it connects.
type Client struct {
	// Servers has at least one address. A client that loses one tries the others.
	Servers []Address
	Node    *corev3.Node
	// CAFile turns TLS on. Every setting below it needs TLS.
	CAFile string
	// ServerName is expected in the server's certificate, in place of its host.
	ServerName        string
	CertFile, KeyFile string
	// TokenFile holds a bearer token, and is read again for each new stream.
	TokenFile string
}

// serverNames returns the names of which a server's certificate must have one.
func (c Client) serverNames() (names []string) {
	for _, server := range c.Servers {
		if name := cmp.Or(c.ServerName, server.Host, "localhost"); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// oneTarget returns all the servers as one target of gRPC's C++ client, if there is such a target.
func (c Client) oneTarget() (target string, ok bool) {
	if len(c.Servers) == 1 {
		return c.Servers[0].target(), true
	}
	var schemes, targets []string
	for _, server := range c.Servers {
		scheme := "ipv4:"
		if strings.Contains(server.Host, ":") {
			scheme = "ipv6:"
		}
		if !isIP(server.Host) {
			return "", false
		}
		schemes, targets = append(schemes, scheme), append(targets, server.target())
	}
	return schemes[0] + strings.Join(targets, ","), len(slices.Compact(schemes)) == 1 && (c.CAFile == "" || c.ServerName != "")
}

// Address is a host and port, or the path of a Unix socket.
type Address struct {
	Host string
	Port uint32
	Path string
}

// ParseAddress reads "host:port" or "unix:PATH".
func ParseAddress(s string) (Address, error) {
	if path, ok := strings.CutPrefix(s, "unix:"); ok {
		if path = strings.TrimPrefix(path, "//"); path == "" {
			return Address{}, errors.New("unix: needs the path of a socket")
		}
		return Address{Path: path}, nil
	}
	host, port, err := net.SplitHostPort(s)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil || strings.Contains(host, "/") {
		return Address{}, fmt.Errorf("%q is neither host:port nor unix:PATH", s)
	}
	return Address{Host: host, Port: uint32(number)}, nil
}

// Dialable reports whether a is a place to connect to, and not only one to
// listen on.
func (a Address) Dialable() bool {
	ip, _ := netip.ParseAddr(a.Host) // a name is not unspecified
	return a.Path != "" || a.Host != "" && a.Port != 0 && !ip.IsUnspecified()
}

// Bindable reports whether Envoy can listen on a.
func (a Address) Bindable() bool { return a.Path != "" || isIP(a.Host) }

func (a Address) isName() bool { return a.Path == "" && !isIP(a.Host) }

// target returns the address as gRPC writes it.
func (a Address) target() string {
	if a.Path != "" {
		return "unix:" + a.Path
	}
	return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port)))
}

func (a Address) envoy() *corev3.Address {
	if a.Path != "" {
		return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: a.Path}}}
	}
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       a.Host,
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: a.Port},
	}}}
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}
