package certs

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// A listener notes whether each document that is submitted is sound.
type listener struct {
	source.Sink
	heard chan string
}

func (l listener) Submit(batches ...source.Batch) {
	for _, doc := range batches[0].Changed {
		l.heard <- map[bool]string{true: "sound", false: "broken"}[doc.Err == nil]
	}
	for range batches[0].Removed {
		l.heard <- "removed"
	}
}

func TestARenewalIsGivenTimeToFinish(t *testing.T) {
	ca, dir := harness.NewCA(t), t.TempDir()
	first, second := ca.Issue("a.test"), ca.Issue("a.test")
	chain, key := filepath.Join(dir, "a.crt"), filepath.Join(dir, "a.key")
	harness.WriteFile(t, chain, first.CertPEM)
	harness.WriteFile(t, key, first.KeyPEM)
	synctest.Test(t, func(t *testing.T) {
		s, _ := New([]string{dir}, nil)
		l := listener{heard: make(chan string, 10)}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() { _ = s.Run(ctx, l) }()
		expect := func(after time.Duration, want ...string) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			var got []string
			for len(l.heard) > 0 {
				got = append(got, <-l.heard)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("submitted %v, want %v", got, want)
			}
		}
		expect(time.Second, "sound")

		_ = os.Remove(key)
		expect(period)
		harness.WriteFile(t, key, second.KeyPEM)
		expect(period)
		harness.WriteFile(t, chain, second.CertPEM)
		expect(2*period, "sound")

		harness.WriteFile(t, key, first.KeyPEM)
		expect(grace)
		expect(time.Minute, "broken")
		_ = os.Remove(chain)
		expect(grace)
		expect(time.Minute, "removed")
	})
}
