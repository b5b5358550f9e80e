// Package auth decides who is calling, and whether they may.
//
// # Guarantees
//
//   - Every gRPC method but health, and every guarded HTTP route, goes through
//     one decision, [Guard.admit]. A method that this package has never heard of
//     needs the right to read.
//   - An identity comes only from a verified certificate or token. A caller that
//     presents a credential is judged by it, wherever it calls from.
//   - A stream ends when its credential expires.
//   - Reading the server's state and changing it are separate rights, and being
//     a proxy gives neither.
//   - A caller on this host may need no credential, but a web page that makes a
//     browser on this host call is refused.
//   - Certificates, CAs and token files are read again when they change. While a
//     change is half made, the last good content stays in use.
//
// Which identity gets which secret is decided where views are made.
package auth

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

// Options configures a [Guard]. Errors name the flags that these fields mirror.
type Options struct {
	// XDSAddr and HTTPAddr are where the server listens, as for [Listen].
	XDSAddr, HTTPAddr string
	// CertFile and KeyFile turn TLS on. ClientCAFile adds client certificates.
	CertFile, KeyFile, ClientCAFile string
	// Tokens, if not nil, checks Kubernetes service account tokens.
	Tokens *Tokens
	// ReadTokenFile and ChangeTokenFile hold operators' tokens, one on each line.
	ReadTokenFile, ChangeTokenFile string
	// Proxies, Readers and Changers say which identities have each right. A nil
	// Proxies admits all, and a nil Readers or Changers admits none. An identity
	// that may change may also read.
	Proxies, Readers, Changers func(identity string) bool
	// Insecure allows other hosts in without TLS or without authentication.
	// InsecureSecrets lets them have secrets too.
	Insecure, InsecureSecrets bool

	Log *zap.Logger
	// OnRefusal is told of each refused call, with one of a few fixed reasons.
	OnRefusal func(reason string)
}

// Guard admits or refuses callers. It is safe for concurrent use.
type Guard struct {
	opts                     Options
	xdsIsLocal               bool
	tls                      *serverTLS          // nil without TLS
	readTokens, changeTokens *reloaded[tokenSet] // nil without a file
	logLimit                 *rate.Limiter       // callers must not be able to flood the log
}

// New checks that the options leave nothing open by accident, and loads the files.
func New(opts Options) (*Guard, error) {
	opts.Log = cmp.Or(opts.Log, zap.NewNop())
	g := &Guard{opts: opts, logLimit: rate.NewLimiter(1, 20)}
	var err error
	if g.xdsIsLocal, err = isLocalAddr(opts.XDSAddr); err != nil {
		return nil, fmt.Errorf("--xds-addr: %w", err)
	}
	if err := g.checkOptions(); err != nil {
		return nil, err
	}
	if opts.CertFile != "" {
		if g.tls, err = loadTLS(opts); err != nil {
			return nil, err
		}
	}
	if g.readTokens, err = loadTokenSet(opts.ReadTokenFile, opts.Log); err != nil {
		return nil, fmt.Errorf("--read-token-file: %w", err)
	}
	if g.changeTokens, err = loadTokenSet(opts.ChangeTokenFile, opts.Log); err != nil {
		return nil, fmt.Errorf("--change-token-file: %w", err)
	}
	if !g.identifies() && !g.xdsIsLocal {
		opts.Log.Warn("--insecure: anyone who can reach the xDS address gets the config",
			zap.String("address", opts.XDSAddr), zap.Bool("secrets", opts.InsecureSecrets))
	}
	return g, nil
}

// Run keeps the saved signing keys fresh, if tokens are checked, until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	if g.opts.Tokens != nil {
		g.opts.Tokens.keys.follow(ctx)
	}
}

const waysOut = `Choose one:
  mutual TLS:         --tls-cert FILE --tls-key FILE --tls-client-ca FILE
  Kubernetes tokens:  --tls-cert FILE --tls-key FILE --token-audience NAME
  a trusted network:  --insecure (secrets are then withheld)`

func (g *Guard) checkOptions() error {
	o := g.opts
	httpIsLocal, err := isLocalAddr(o.HTTPAddr)
	hasTLS, hasOperatorTokens := o.CertFile != "", o.ReadTokenFile != "" || o.ChangeTokenFile != ""
	switch {
	case err != nil:
		return fmt.Errorf("--http-addr: %w", err)
	case hasTLS != (o.KeyFile != ""):
		return errors.New("--tls-cert and --tls-key go together")
	case o.ClientCAFile != "" && !hasTLS:
		return errors.New("--tls-client-ca needs --tls-cert and --tls-key")
	case !g.identifies() && (o.Proxies != nil || o.Readers != nil || o.Changers != nil):
		return errors.New("--allow-proxy, --allow-read and --allow-change name identities, which need --tls-client-ca or --token-audience")
	case o.InsecureSecrets && g.identifies():
		return errors.New("--insecure-secrets does not apply with client authentication; name who gets secrets with --secrets-to")
	case o.InsecureSecrets && !o.Insecure:
		return errors.New("--insecure-secrets needs --insecure")
	case o.Insecure:
		return nil
	case !g.xdsIsLocal && (!hasTLS || !g.identifies()):
		return fmt.Errorf("--xds-addr %s can be reached from other hosts, so it needs TLS with client authentication. %s", o.XDSAddr, waysOut)
	case !httpIsLocal && (!hasTLS || !g.identifies() && !hasOperatorTokens):
		return fmt.Errorf("--http-addr %s can be reached from other hosts, so it needs TLS with client authentication. %s", o.HTTPAddr, waysOut)
	}
	return nil
}

// identifies reports whether proxies must prove who they are.
func (g *Guard) identifies() bool { return g.opts.ClientCAFile != "" || g.opts.Tokens != nil }

// SecretsOpen reports whether every proxy that is admitted may have every secret.
func (g *Guard) SecretsOpen() bool {
	return !g.identifies() && (g.xdsIsLocal || g.opts.InsecureSecrets)
}

// rights is a set of things that a caller may do.
type rights uint8

const (
	mayDiscover rights = 1 << iota // be served as a proxy
	mayRead
	mayChange
)

// call is what is known of a caller, by either transport.
type call struct {
	target        string // the method or route, for logs
	address       string
	onThisHost    bool
	local         bool // on this host, and not calling on behalf of another
	http          bool
	tls           *tls.ConnectionState // nil in plaintext
	authorization string
}

// admit returns the caller's credential if it has any of the needed rights.
func (g *Guard) admit(ctx context.Context, c call, need rights) (credential, *refusal) {
	cred, r := g.authenticate(ctx, c)
	if r == nil && g.rightsOf(cred, c)&need == 0 {
		r = g.explain(cred, need)
	}
	if r != nil {
		g.report(c, r)
	}
	return cred, r
}

func (g *Guard) rightsOf(cred credential, c call) rights {
	has := cred.grants
	if cred.identity != "" {
		if g.opts.Proxies == nil || g.opts.Proxies(cred.identity) {
			has |= mayDiscover
		}
		if g.opts.Readers != nil && g.opts.Readers(cred.identity) {
			has |= mayRead
		}
		if g.opts.Changers != nil && g.opts.Changers(cred.identity) {
			has |= mayRead | mayChange
		}
		return has
	}
	// With xDS on loopback, every proxy gets every secret. So a remote caller must
	// not be served as a proxy over REST just because the HTTP address is open.
	if !g.identifies() && (c.local || g.opts.Insecure && !g.xdsIsLocal) {
		has |= mayDiscover
	}
	if cred.grants == 0 && c.local && (c.http || !g.identifies()) {
		has |= mayRead | mayChange
	}
	return has
}

func (g *Guard) explain(cred credential, need rights) *refusal {
	action, remedy := "read the server's state", "--allow-read or --read-token-file"
	switch {
	case need&mayDiscover != 0:
		action, remedy = "be served as a proxy", "--allow-proxy"
	case need == mayChange:
		action, remedy = "change the server's state", "--allow-change or --change-token-file"
	}
	switch {
	case cred.identity != "":
		return refuse(reasonForbidden, "%q may not %s; see the server's %s", cred.identity, action, remedy)
	case cred.grants != 0:
		return refuse(reasonForbidden, "this token may not %s; see the server's %s", action, remedy)
	case need&mayDiscover == 0:
		return refuse(reasonMissing, "a token or client certificate is needed to %s; see the server's %s", action, remedy)
	case !g.identifies():
		return refuse(reasonForbidden, "this server serves proxies on its own host only; see its --xds-addr")
	}
	return refuse(reasonMissing, "a client certificate or a service account token is needed; see pilot bootstrap --help")
}

func (g *Guard) report(c call, r *refusal) {
	if g.opts.OnRefusal != nil {
		g.opts.OnRefusal(string(r.reason))
	}
	if g.logLimit.Allow() {
		g.opts.Log.Warn("refused a caller", zap.String("address", c.address), zap.String("target", c.target), zap.String("why", r.message))
	}
}

type identityKey struct{}

// Identity returns the verified identity of the caller that a [Guard] admitted
// with ctx, or "" if it has none.
func Identity(ctx context.Context) string {
	identity, _ := ctx.Value(identityKey{}).(string)
	return identity
}
