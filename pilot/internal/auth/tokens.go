package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/xdspilot/xdspilot/pushqueue"
)

const (
	acceptedFor = 30 * time.Second // how long a verdict is reused
	refusedFor  = 5 * time.Second
	maxVerdicts = 50_000
	// maxReviews bounds the reviews in flight, to spare the API server when a
	// whole fleet reconnects.
	maxReviews = 32
	// outagePause is how long after a failed review no other is tried, so that an
	// API server that hangs does not delay every proxy.
	outagePause = 5 * time.Second

	serviceAccountPrefix = "system:serviceaccount:"
)

// signatureAlgorithms are those that Kubernetes signs tokens with.
var signatureAlgorithms = []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}

// TokenOptions configures [Tokens].
type TokenOptions struct {
	// Audience must be among a token's audiences, so that a token that was made
	// for anything else, the API server included, is no good here.
	Audience string
	// Client carries this server's own credentials to the API server at URL.
	Client *http.Client
	URL    string
	// Store keeps the cluster's public signing keys across restarts.
	Store Store
	Log   *zap.Logger
}

// Store is the part of a bucket in the state directory that [Tokens] uses.
type Store interface {
	Get(key string) []byte
	Put(key string, value []byte)
}

// Tokens checks Kubernetes service account tokens.
//
// The API server decides, since only it knows of a token whose Pod or account
// was deleted. While it is down, a good signature is enough.
type Tokens struct {
	audience string
	api      apiServer
	keys     *signingKeys
	log      *zap.Logger
	flights  singleflight.Group
	reviews  *pushqueue.Semaphore

	mu        sync.Mutex
	verdicts  map[string]verdict // by the token's digest
	downUntil time.Time          // zero while the API server answers
}

type verdict struct {
	identity string
	refusal  *refusal
	until    time.Time
}

// NewTokens returns a checker. It can check tokens during an outage only if [Guard.Run] has fetched the
// keys.
func NewTokens(opts TokenOptions) *Tokens {
	api, log := apiServer{opts.Client, strings.TrimSuffix(opts.URL, "/")}, cmp.Or(opts.Log, zap.NewNop())
	return &Tokens{
		audience: opts.Audience,
		api:      api,
		keys:     newSigningKeys(api, opts.Store, log),
		log:      log,
		reviews:  pushqueue.NewSemaphore(maxReviews),
		verdicts: map[string]verdict{},
	}
}

func (t *Tokens) check(ctx context.Context, token string) (credential, *refusal) {
	// Unverified claims are enough to refuse a token. Checking them first keeps junk,
	// and tokens that were meant for other services, away from the API server.
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token, signatureAlgorithms)
	switch {
	case err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil || !strings.HasPrefix(claims.Subject, serviceAccountPrefix):
		return credential{}, refuse(reasonInvalid, "the token is not a Kubernetes service account token")
	case !claims.Audience.Contains(t.audience):
		return credential{}, refuse(reasonInvalid, "the token lacks the audience %q", t.audience)
	case claims.Expiry == nil:
		return credential{}, refuse(reasonInvalid, "the token never expires; use a projected one")
	case !time.Now().Before(claims.Expiry.Time()):
		return credential{}, expired(claims.Expiry.Time())
	}

	sum := sha256.Sum256([]byte(token))
	digest := string(sum[:])
	select {
	case result := <-t.flights.DoChan(digest, func() (any, error) { return t.judge(digest, token, parsed, claims), nil }):
		v := result.Val.(verdict)
		return credential{identity: v.identity, expires: claims.Expiry.Time()}, v.refusal
	case <-ctx.Done():
		return credential{}, refuse(reasonUnavailable, "the caller left while its token was being checked")
	}
}

func (t *Tokens) judge(digest, token string, parsed *jwt.JSONWebToken, claims jwt.Claims) verdict {
	t.mu.Lock()
	last := t.verdicts[digest]
	t.mu.Unlock()
	if time.Now().Before(last.until) {
		return last
	}
	signed := t.keys.verify(parsed)
	if errors.Is(signed, errBadSignature) {
		return verdict{refusal: refuse(reasonInvalid, "the token's signature is wrong")}
	}

	review, err := t.review(token)
	switch {
	case err == nil && review.accepts(claims.Subject, t.audience):
		if signed != nil {
			t.keys.stale.Notify() // the cluster has a key that is new to us
		}
		return t.remember(digest, verdict{identity: claims.Subject}, acceptedFor)
	case err == nil:
		why := cmp.Or(review.Error, "it is not this service account's token for this audience")
		return t.remember(digest, verdict{refusal: refuse(reasonInvalid, "the API server refused the token: %s", why)}, refusedFor)
	case !errors.Is(err, errOutage):
		// This is no outage, but a fault such as a missing right. Accepting signatures
		// instead would hide it, and revoked tokens would work for ever.
		return verdict{refusal: refuse(reasonUnavailable, "the server cannot review tokens: %v", err)}
	case last.refusal != nil:
		return last // an outage does not bring a revoked token back
	case signed != nil:
		return verdict{refusal: refuse(reasonUnavailable, "the API server is down, and no saved key is that of the token")}
	case claims.Validate(jwt.Expected{}) != nil:
		return verdict{refusal: refuse(reasonInvalid, "the token is not valid yet")}
	}
	return verdict{identity: claims.Subject}
}

// review asks the API server, unless it has just been found to be down.
func (t *Tokens) review(token string) (reviewStatus, error) {
	// Many callers may share this review, so it is tied to none of them.
	ctx := context.Background()
	_ = t.reviews.Acquire(ctx) // it fails only with its context
	defer t.reviews.Release()
	t.mu.Lock()
	paused := time.Now().Before(t.downUntil)
	t.mu.Unlock()
	if paused {
		return reviewStatus{}, errOutage
	}

	status, err := t.api.review(ctx, token, t.audience)
	t.mu.Lock()
	defer t.mu.Unlock()
	wasDown := !t.downUntil.IsZero()
	if errors.Is(err, errOutage) {
		t.downUntil = time.Now().Add(outagePause)
		if !wasDown {
			t.log.Warn("cannot review tokens; checking them against the saved signing keys", zap.Error(err))
		}
	} else if wasDown {
		t.downUntil = time.Time{}
		t.log.Info("tokens are reviewed by the API server again")
	}
	return status, err
}

func (t *Tokens) remember(digest string, v verdict, period time.Duration) verdict {
	v.until = time.Now().Add(period)
	t.mu.Lock()
	defer t.mu.Unlock()
	for other := range t.verdicts { // in random order
		if len(t.verdicts) < maxVerdicts {
			break
		}
		delete(t.verdicts, other)
	}
	t.verdicts[digest] = v
	return v
}
