package auth

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	audience = "xdspilot"
	account  = "system:serviceaccount:edge:envoy"
	// hang is the status of an API server that never answers.
	hang = -1
)

type memoryStore map[string][]byte

func (s memoryStore) Get(key string) []byte        { return s[key] }
func (s memoryStore) Put(key string, value []byte) { s[key] = value }

// fakeCluster issues and reviews tokens, without a network.
type fakeCluster struct {
	t *testing.T

	mu              sync.Mutex
	key             jose.JSONWebKey
	revoked         string
	ignoresAudience bool
	status          int // of every answer, unless zero
	reviews         int
}

func newFakeCluster(t *testing.T) *fakeCluster {
	c := &fakeCluster{t: t}
	c.rotate(rand.Text())
	return c
}

func (c *fakeCluster) rotate(keyID string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(c.t, err)
	c.set(func() { c.key = jose.JSONWebKey{Key: key, KeyID: keyID} })
}

func (c *fakeCluster) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *fakeCluster) token(subject, audience string, life time.Duration) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: c.key}, nil)
	must(c.t, err)
	claims := jwt.Claims{Subject: subject, Audience: jwt.Audience{audience}, Expiry: jwt.NewNumericDate(time.Now().Add(life))}
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	must(c.t, err)
	return token
}

func (c *fakeCluster) checker(store Store) *Tokens {
	return NewTokens(TokenOptions{Audience: audience, Client: &http.Client{Transport: c}, URL: "https://cluster.invalid", Store: store})
}

// running returns a checker that has tried to fetch the keys. It needs a bubble.
func (c *fakeCluster) running(store Store) *Tokens {
	tokens := c.checker(store)
	go tokens.keys.follow(c.t.Context())
	time.Sleep(time.Second)
	synctest.Wait()
	return tokens
}

func (c *fakeCluster) RoundTrip(request *http.Request) (*http.Response, error) {
	time.Sleep(time.Millisecond)
	c.mu.Lock()
	response, status := httptest.NewRecorder(), c.status
	var body any = jose.JSONWebKeySet{Keys: []jose.JSONWebKey{c.key.Public()}}
	if request.Method == http.MethodPost {
		body = map[string]any{"status": c.review(request)}
	}
	c.mu.Unlock()
	if status == hang {
		<-request.Context().Done()
		return nil, request.Context().Err()
	}
	response.WriteHeader(max(status, http.StatusOK))
	err := json.NewEncoder(response).Encode(body)
	return response.Result(), err
}

func (c *fakeCluster) review(request *http.Request) (status reviewStatus) {
	c.reviews++
	var review struct{ Spec struct{ Token string } }
	var claims jwt.Claims
	if err := json.NewDecoder(request.Body).Decode(&review); err != nil {
		c.t.Error(err)
	}
	parsed, err := jwt.ParseSigned(review.Spec.Token, signatureAlgorithms)
	status.Authenticated = err == nil && parsed.Claims(c.key.Public(), &claims) == nil && review.Spec.Token != c.revoked
	if status.User.Username = claims.Subject; !c.ignoresAudience {
		status.Audiences = claims.Audience
	}
	return status
}

// expect checks a token. What it wants is an identity or a reason.
func expect(t *testing.T, step string, tokens *Tokens, token string, want reason) {
	t.Helper()
	cred, r := tokens.check(context.Background(), token)
	got := reason(cred.identity)
	if r != nil {
		got = r.reason
	}
	if got != want {
		t.Errorf("%s: got %s (%v), want %s", step, got, r, want)
	}
}

func TestOneReviewServesManyChecksForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newFakeCluster(t)
		tokens, token := cluster.running(memoryStore{}), cluster.token(account, audience, time.Hour)
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { expect(t, "at once", tokens, token, account) })
		}
		callers.Wait()
		cluster.set(func() { cluster.revoked = token })
		expect(t, "just revoked", tokens, token, account)
		if cluster.reviews != 1 {
			t.Errorf("%d reviews, want 1", cluster.reviews)
		}
		time.Sleep(acceptedFor)
		expect(t, "revoked for a while", tokens, token, reasonInvalid)
		cluster.set(func() { cluster.status = http.StatusServiceUnavailable })
		time.Sleep(time.Minute)
		expect(t, "revoked, in an outage", tokens, token, reasonInvalid)
	})
}

func TestJunkNeverReachesTheAPIServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, impostor := newFakeCluster(t), newFakeCluster(t)
		impostor.rotate(cluster.key.KeyID)
		tokens := cluster.running(memoryStore{})
		expect(t, "no JWT", tokens, "a password", reasonInvalid)
		expect(t, "unsigned", tokens, "eyJhbGciOiJub25lIn0.e30.", reasonInvalid)
		expect(t, "a user", tokens, cluster.token("kubernetes-admin", audience, time.Hour), reasonInvalid)
		expect(t, "another audience", tokens, cluster.token(account, "vault", time.Hour), reasonInvalid)
		expect(t, "expired", tokens, cluster.token(account, audience, -time.Second), reasonExpired)
		expect(t, "another key", tokens, impostor.token(account, audience, time.Hour), reasonInvalid)
		if cluster.reviews != 0 {
			t.Errorf("%d reviews, want none", cluster.reviews)
		}
	})
}

func TestAReviewMustConfirmTheAudience(t *testing.T) {
	cluster := newFakeCluster(t)
	cluster.ignoresAudience = true
	expect(t, "no audience in the answer", cluster.checker(memoryStore{}), cluster.token(account, audience, time.Hour), reasonInvalid)
}

func TestAnOutageLocksNobodyOutAndLetsNobodyIn(t *testing.T) {
	for _, outage := range []int{hang, http.StatusInternalServerError, http.StatusTooManyRequests} {
		synctest.Test(t, func(t *testing.T) {
			cluster, store := newFakeCluster(t), memoryStore{}
			tokens := cluster.running(store)
			fresh := func() string { return cluster.token(account, audience, time.Hour) }
			cluster.rotate("newer")
			expect(t, "a new key", tokens, fresh(), account)
			time.Sleep(2 * keysPause)
			synctest.Wait()

			cluster.set(func() { cluster.status = outage })
			expect(t, "in the outage", tokens, fresh(), account)
			start := time.Now()
			expect(t, "a stranger", tokens, newFakeCluster(t).token(account, audience, time.Hour), reasonUnavailable)
			if waited := time.Since(start); waited > 0 {
				t.Errorf("the second caller waited %v", waited)
			}
			expect(t, "after a restart", cluster.running(store), fresh(), account)
			expect(t, "with no saved keys", cluster.running(memoryStore{}), fresh(), reasonUnavailable)
			moved := NewTokens(TokenOptions{Audience: audience, Client: &http.Client{Transport: cluster}, URL: "https://other.invalid", Store: store})
			expect(t, "with the keys of another cluster", moved, fresh(), reasonUnavailable)

			revoked := fresh()
			cluster.set(func() { cluster.status, cluster.revoked = 0, revoked })
			time.Sleep(outagePause)
			expect(t, "revoked, after the outage", tokens, revoked, reasonInvalid)
		})
	}
}

func TestARefusedReviewIsNoOutageAndNamesItsCause(t *testing.T) {
	for status, want := range map[int]string{http.StatusForbidden: "lacks the right", http.StatusUnauthorized: "own credentials"} {
		synctest.Test(t, func(t *testing.T) {
			cluster := newFakeCluster(t)
			tokens := cluster.running(memoryStore{})
			cluster.set(func() { cluster.status = status })
			_, r := tokens.check(t.Context(), cluster.token(account, audience, time.Hour))
			if r == nil || r.reason != reasonUnavailable || !strings.Contains(r.message, want) {
				t.Errorf("after a %d: got %v, want it to say %q", status, r, want)
			}
		})
	}
}
