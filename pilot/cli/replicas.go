package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	defaultHTTPPort = "15014"
	dialTimeout     = 5 * time.Second
	requestTimeout  = time.Minute
)

// serverFlags are the flags of every command that talks to running servers.
type serverFlags struct {
	servers                                          []string
	caFile, certFile, keyFile, serverName, tokenFile string

	lookUp func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

func addServerFlags(cmd *cobra.Command) *serverFlags {
	f := serverFlags{lookUp: net.DefaultResolver.LookupNetIP}
	flags := cmd.Flags()
	flags.StringSliceVarP(&f.servers, "server", "s", nil,
		"HTTP `ADDRESS` of a server: host[:port], a URL or unix:PATH; repeat it, or give a DNS name, for replicas (default $PILOT_SERVER, or 127.0.0.1:"+defaultHTTPPort+")")
	flags.StringVar(&f.tokenFile, "token-file", "", "`FILE` with a bearer token (default: the token in $PILOT_TOKEN)")
	flags.StringVar(&f.caFile, "tls-ca", "", "connect by TLS, and trust the certificates in this `FILE`")
	flags.StringVar(&f.certFile, "tls-cert", "", "`FILE` with a client certificate")
	flags.StringVar(&f.keyFile, "tls-key", "", "`FILE` with the private key of --tls-cert")
	flags.StringVar(&f.serverName, "tls-server-name", "", "`NAME` to expect in the server's certificate (default: its host)")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return &f
}

// A replica is one server.
type replica struct {
	name   string
	url    string
	token  string
	client *http.Client

	// member is its name in its fleet, which is then asked to pass calls on to it.
	member string
	// unlisted says that no --server led to it.
	unlisted bool
	// failure is set once it has failed to answer, and is the result of every call.
	failure error
}

// anyMember is for a call that any replica of r's fleet can answer.
func (r *replica) anyMember() *replica {
	direct := *r
	direct.member = ""
	return &direct
}

// replicas returns one replica for each address that the servers' names have.
func (f *serverFlags) replicas(ctx context.Context) ([]*replica, error) {
	token, err := f.token()
	if err != nil {
		return nil, err
	}
	tlsConfig, err := clientTLS(f.caFile, f.certFile, f.keyFile)
	if err != nil {
		return nil, err
	}
	servers := f.servers
	if len(servers) == 0 {
		servers = strings.Split(cmp.Or(os.Getenv("PILOT_SERVER"), "127.0.0.1"), ",")
	}
	var replicas []*replica
	add := func(name, network, address, url string, config *tls.Config) {
		if !slices.ContainsFunc(replicas, func(r *replica) bool { return r.name == name }) {
			replicas = append(replicas, &replica{name: name, url: url, token: token, client: clientFor(network, address, config)})
		}
	}
	for _, server := range servers {
		if path, isUnix := strings.CutPrefix(server, "unix:"); isUnix {
			add(server, "unix", strings.TrimPrefix(path, "//"), "http://localhost", nil)
			continue
		}
		target, err := parseServer(server)
		if err != nil {
			return nil, err
		}
		addresses, local, err := f.resolve(ctx, target.Hostname(), cmp.Or(target.Port(), defaultHTTPPort))
		if err != nil {
			return nil, err
		}
		// A token leaves the host in the clear only if http:// asks for that.
		if f.caFile+f.certFile+f.serverName != "" || token != "" && !local {
			target.Scheme = cmp.Or(target.Scheme, "https")
		}
		target.Scheme = cmp.Or(target.Scheme, "http")
		config := tlsConfig.Clone()
		config.ServerName = cmp.Or(f.serverName, target.Hostname())
		for _, address := range addresses {
			host := address
			if target.Scheme == "https" {
				host = target.Host // for a proxy in front that routes by name
			}
			add(address, "tcp", address, target.Scheme+"://"+host+strings.TrimSuffix(target.Path, "/"), config)
		}
	}
	return replicas, nil
}

func parseServer(server string) (*url.URL, error) {
	text := strings.TrimSpace(server)
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	target, err := url.Parse(text)
	if err != nil || target.Hostname() == "" || !slices.Contains([]string{"", "http", "https"}, target.Scheme) {
		return nil, usageError("--server %q is not host[:port], an http or https URL, or unix:PATH", server)
	}
	if target.Scheme != "" && target.Port() == "" {
		target.Host = net.JoinHostPort(target.Hostname(), map[string]string{"http": "80", "https": "443"}[target.Scheme])
	}
	return target, nil
}

// resolve returns a host's addresses in one family, since a dual-stack replica
// has one in each, and whether they are all on this machine.
func (f *serverFlags) resolve(ctx context.Context, host, port string) (addresses []string, local bool, err error) {
	if host == "localhost" {
		return []string{net.JoinHostPort(host, port)}, true, nil
	}
	ips, err := f.lookUp(ctx, "ip", host)
	if err != nil {
		return nil, false, fmt.Errorf("--server: %w", err)
	}
	hasIPv4 := slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() })
	local = true
	for _, ip := range ips {
		if ip = ip.Unmap(); ip.Is4() == hasIPv4 {
			addresses = append(addresses, net.JoinHostPort(ip.String(), port))
			local = local && ip.IsLoopback()
		}
	}
	slices.Sort(addresses)
	return addresses, local, nil
}

func clientFor(network, address string, config *tls.Config) *http.Client {
	dialer := net.Dialer{Timeout: dialTimeout}
	return &http.Client{
		Timeout:       requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: config,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return dialer.DialContext(ctx, network, address)
			},
		},
	}
}

func (f *serverFlags) token() (string, error) {
	if f.tokenFile == "" {
		return strings.TrimSpace(os.Getenv("PILOT_TOKEN")), nil
	}
	return readToken(f.tokenFile)
}

// readToken returns the first token in a file.
func readToken(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", usageError("--token-file: %w", err)
	}
	token, _, _ := strings.Cut(strings.TrimSpace(string(data)), "\n")
	return strings.TrimSpace(token), nil
}

// clientTLS trusts the system's authorities unless caFile is given.
func clientTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, usageError("--tls-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, usageError("--tls-ca: %s holds no certificate", caFile)
		}
	}
	if certFile != "" {
		cert, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, usageError("--tls-cert: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}
