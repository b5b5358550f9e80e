package auth

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"
)

// credential is what a caller has proved. The zero value is an anonymous caller.
type credential struct {
	identity string
	grants   rights    // of an operator's token, which has no identity
	expires  time.Time // zero for never
}

// authenticate verifies what the caller presents. A token takes precedence over a
// certificate, which may be that of a reverse proxy between the caller and us.
func (g *Guard) authenticate(ctx context.Context, c call) (cred credential, r *refusal) {
	acceptsTokens := g.opts.Tokens != nil || g.readTokens != nil || g.changeTokens != nil
	switch {
	case c.authorization != "" && acceptsTokens:
		cred, r = g.checkToken(ctx, c)
	case c.tls != nil && len(c.tls.VerifiedChains) > 0:
		cred, r = checkCertificate(c.tls.VerifiedChains[0])
	}
	// A certificate or token can expire while its connection or cached review lasts.
	if r == nil && !cred.expires.IsZero() && !time.Now().Before(cred.expires) {
		r = expired(cred.expires)
	}
	if r != nil {
		return credential{}, r
	}
	return cred, nil
}

func expired(at time.Time) *refusal {
	return refuse(reasonExpired, "the credential expired at %s", at.UTC().Format(time.RFC3339))
}

func (g *Guard) checkToken(ctx context.Context, c call) (credential, *refusal) {
	scheme, token, _ := strings.Cut(c.authorization, " ")
	token = strings.TrimSpace(token)
	sum := sha256.Sum256([]byte(token))
	switch {
	case !strings.EqualFold(scheme, "Bearer"):
		return credential{}, refuse(reasonInvalid, `the authorization header must start with "Bearer "`)
	case c.tls == nil && !c.onThisHost && !g.opts.Insecure:
		return credential{}, refuse(reasonInvalid, "a token from another host is accepted only over TLS; use https on the same port")
	case g.changeTokens != nil && g.changeTokens.get()[sum]:
		return credential{grants: mayRead | mayChange}, nil
	case g.readTokens != nil && g.readTokens.get()[sum]:
		return credential{grants: mayRead}, nil
	case g.opts.Tokens == nil:
		return credential{}, refuse(reasonInvalid, "the token is not known")
	}
	return g.opts.Tokens.check(ctx, token)
}

// checkCertificate takes the identity from a chain that TLS has verified: its
// SPIFFE id, or else its first DNS name.
func checkCertificate(chain []*x509.Certificate) (credential, *refusal) {
	cred := credential{expires: chainExpiry(chain)}
	leaf := chain[0]
	for _, uri := range leaf.URIs {
		if uri.Scheme != "spiffe" {
			continue
		}
		if cred.identity != "" {
			return credential{}, refuse(reasonInvalid, "the client certificate has more than one SPIFFE id")
		}
		cred.identity = uri.String()
	}
	// A DNS name with a colon is forged: it could pass for a SPIFFE id or a service account.
	if cred.identity == "" && len(leaf.DNSNames) > 0 && !strings.Contains(leaf.DNSNames[0], ":") {
		cred.identity = strings.ToLower(leaf.DNSNames[0])
	}
	if cred.identity == "" {
		return credential{}, refuse(reasonInvalid, "the client certificate has neither a SPIFFE id nor a DNS name among its subject alternative names")
	}
	return cred, nil
}

func chainExpiry(chain []*x509.Certificate) time.Time {
	expiry := chain[0].NotAfter
	for _, cert := range chain[1:] {
		if cert.NotAfter.Before(expiry) {
			expiry = cert.NotAfter
		}
	}
	return expiry
}

// tokenSet holds digests, so the time of a lookup tells nothing of a token.
type tokenSet map[[sha256.Size]byte]bool

const minTokenLength = 16

func loadTokenSet(path string, log *zap.Logger) (*reloaded[tokenSet], error) {
	if path == "" {
		return nil, nil
	}
	return load([]string{path}, log, func(files [][]byte) (tokenSet, error) {
		set := tokenSet{}
		for i, line := range strings.Split(string(files[0]), "\n") {
			token := strings.TrimSpace(line)
			if token == "" || strings.HasPrefix(token, "#") {
				continue
			}
			if len(token) < minTokenLength {
				return nil, fmt.Errorf("%s:%d: a token needs at least %d characters; make one with openssl rand -hex 32", path, i+1, minTokenLength)
			}
			set[sha256.Sum256([]byte(token))] = true
		}
		// An empty file is valid, so that the last token can be revoked.
		return set, nil
	})
}
