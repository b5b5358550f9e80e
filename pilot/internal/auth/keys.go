package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/wake"
	"github.com/xdspilot/xdspilot/pushqueue"
)

const (
	keysBlob = "token-keys"
	// The keys are fetched every keysPeriod. Two fetches are at least keysPause apart.
	keysPeriod = 5 * time.Minute
	keysPause  = time.Second
)

var (
	errUnknownKey   = errors.New("unknown signing key")
	errBadSignature = errors.New("wrong signature")
)

// signingKeys follows the public keys with which a cluster signs tokens.
type signingKeys struct {
	api   apiServer
	store Store
	log   *zap.Logger
	set   atomic.Pointer[jose.JSONWebKeySet]
	stale wake.Signal // asks for a fetch before the period is over
}

// savedKeys names its API server, so that the keys of one cluster are never
// trusted for another.
type savedKeys struct {
	Server string             `json:"server"`
	Set    jose.JSONWebKeySet `json:"set"`
}

func newSigningKeys(api apiServer, store Store, log *zap.Logger) *signingKeys {
	k := &signingKeys{api: api, store: store, log: log, stale: wake.NewSignal()}
	var saved savedKeys
	if json.Unmarshal(store.Get(keysBlob), &saved) != nil || saved.Server != api.url {
		saved = savedKeys{}
	}
	k.set.Store(&saved.Set)
	return k
}

func (k *signingKeys) verify(token *jwt.JSONWebToken) error {
	err := errUnknownKey
	for _, key := range k.set.Load().Key(token.Headers[0].KeyID) {
		if token.Claims(key) == nil {
			return nil
		}
		err = errBadSignature
	}
	return err
}

func (k *signingKeys) follow(ctx context.Context) {
	backoff := pushqueue.Backoff{Base: keysPause, Max: time.Minute}
	for failures := 0; ; {
		wait := keysPeriod
		if err := k.fetch(ctx); err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			if failures == 0 {
				k.log.Warn("cannot fetch the cluster's signing keys, which check tokens while its API server is down", zap.Error(err))
			}
			wait = backoff.Delay(failures)
			failures++
		}
		if !wake.Sleep(ctx, keysPause) || !k.stale.Await(ctx, wait) {
			return
		}
	}
}

func (k *signingKeys) fetch(ctx context.Context) error {
	saved := savedKeys{Server: k.api.url}
	if err := k.api.call(ctx, http.MethodGet, "/openid/v1/jwks", nil, &saved.Set); err != nil {
		return err
	}
	if len(saved.Set.Keys) == 0 {
		return errors.New("the API server lists no keys")
	}
	data, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	k.set.Store(&saved.Set)
	if !bytes.Equal(k.store.Get(keysBlob), data) {
		k.store.Put(keysBlob, data)
	}
	return nil
}
