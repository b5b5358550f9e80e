// Package consulagent connects to a Consul agent, for the source and the store that use one.
package consulagent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
)

// Options says how to reach an agent. The rest comes from the CONSUL_ variables, as for Consul's
// own commands.
type Options struct {
	// Address is HOST:PORT, or a URL whose scheme is http, https or unix.
	Address string
	// Connections bounds those that are open at once.
	Connections int
	// These take the place of the variables for the same files.
	CAFile, CertFile, KeyFile string
}

// A Client is the official one, with a bound on its connections.
type Client struct {
	*api.Client
	// Exposed says that its connections leave this machine without TLS.
	Exposed bool

	transport   *http.Transport
	tokenFile   string
	multiplexed atomic.Bool
}

// New checks the options and their files. It does not connect yet.
func New(o Options) (*Client, error) {
	config := api.DefaultConfig()
	c := &Client{transport: config.Transport, tokenFile: config.TokenFile}
	if err := c.aim(config, o.Address); err != nil {
		return nil, err
	}
	if o.CAFile != "" {
		config.Scheme, config.TLSConfig.CAFile = "https", o.CAFile
	}
	if o.CertFile != "" {
		config.Scheme, config.TLSConfig.CertFile, config.TLSConfig.KeyFile = "https", o.CertFile, o.KeyFile
	}
	c.transport.MaxConnsPerHost, c.transport.MaxIdleConnsPerHost = o.Connections, o.Connections
	// In HTTP/1 a query that times out closes its connection. In HTTP/2 it does not, so pings find a dead
	// one.
	c.transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second}

	var err error
	if config.HttpClient, err = api.NewHttpClient(c.transport, config.TLSConfig); err != nil {
		return nil, fmt.Errorf("the TLS files for Consul: %w", err)
	}
	if files := config.TLSConfig; files.CertFile != "" { // the official client reads them once, but they get renewed
		c.transport.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
			return &pair, err
		}
	}
	host := (&url.URL{Host: config.Address}).Hostname()
	c.Exposed = config.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback()
	config.HttpClient.Transport = roundTripper{c}
	if c.Client, err = api.NewClient(config); err != nil {
		return nil, err
	}
	return c, nil
}

// aim points the client at an address. Its errors never quote an address that may hold a token.
func (c *Client) aim(config *api.Config, address string) error {
	if strings.ContainsAny(address, "@?") {
		return errors.New("the URL takes no user, password or query; set CONSUL_HTTP_TOKEN_FILE, CONSUL_HTTP_TOKEN or CONSUL_HTTP_AUTH")
	}
	text := strings.TrimSpace(address)
	if path, ok := strings.CutPrefix(text, "unix://"); ok && path != "" {
		config.Address, c.transport.Proxy = "localhost", nil
		c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}
		return nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("%q is not HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix://PATH", address)
	}
	if config.Address, config.PathPrefix = u.Host, strings.TrimRight(u.Path, "/"); u.Scheme == "https" {
		config.Scheme = u.Scheme
	}
	return nil
}

// Multiplexed reports whether the agent last answered in HTTP/2, where a blocking query does not
// take a connection to itself.
func (c *Client) Multiplexed() bool { return c.multiplexed.Load() }

// Close releases the connections that are not in use.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

type roundTripper struct{ *Client }

func (c roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	// The official client reads the token's file once, but Vault Agent and the like replace it.
	if c.tokenFile != "" {
		if text, _ := os.ReadFile(c.tokenFile); len(text) > 0 {
			request = request.Clone(request.Context())
			request.Header.Set("X-Consul-Token", strings.TrimSpace(string(text)))
		}
	}
	response, err := c.transport.RoundTrip(request)
	if err == nil {
		c.multiplexed.Store(response.ProtoMajor >= 2)
	}
	return response, err
}

// Denied reports whether Consul refused a request for its token.
func Denied(err error) bool {
	status, ok := errors.AsType[api.StatusError](err)
	return ok && status.Code == http.StatusForbidden
}
