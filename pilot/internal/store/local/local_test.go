package local_test

import (
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
)

func TestTheContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) (a, b store.Store) {
		s := local.New(nil)
		return s, storetest.NewFaulty(s)
	})
}
