package local_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
)

func TestARestartKeepsAllButLeasesAndVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, ctx := t.TempDir(), t.Context()
		open := func() (*local.Store, *state.Dir) {
			dir, err := state.Open(path, state.Options{})
			if err != nil {
				t.Fatal(err)
			}
			return local.New(dir.Bucket("store")), dir
		}
		s, dir := open()
		kept, err1 := s.Put(ctx, "plain/kept", []byte("v"), store.Absent)
		gone, err2 := s.Put(ctx, "plain/gone", nil, store.Absent)
		_, err3 := s.Lease(ctx, store.Leases+"/mine", nil, store.Absent, time.Hour)
		if err := errors.Join(err1, err2, err3, s.Delete(ctx, "plain/gone", gone)); err != nil {
			t.Fatal(err)
		}
		dir.Close()
		if _, err := s.Put(ctx, "plain/late", nil, store.Absent); err == nil {
			t.Error("a write that was not saved succeeded")
		}

		time.Sleep(time.Second)
		s, dir = open()
		defer dir.Close()
		plain, _ := s.List(ctx, "plain")
		leases, _ := s.List(ctx, store.Leases)
		if len(plain) != 1 || string(plain[0].Value) != "v" || plain[0].Version == kept || len(leases) > 0 {
			t.Errorf("found %q and %q", plain, leases)
		}
	})
}
