package admin

import (
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
)

func TestTheNoticeOfExpiryFitsTheCertificatesLife(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Now()
	for _, test := range []struct {
		life, left time.Duration
		want       bool
	}{
		{day, 12 * time.Hour, false}, // short-lived, and about to be renewed as usual
		{day, 4 * time.Hour, true},
		{90 * day, 29 * day, false},
		{90 * day, 13 * day, true},
		{3650 * day, 300 * day, false},
		{90 * day, -time.Second, false}, // it has expired
	} {
		c := certificate{Validity: check.Validity{NotBefore: now.Add(test.left - test.life), NotAfter: now.Add(test.left)}}
		if got := c.expiring(now); got != test.want {
			t.Errorf("%s left of %s: expiring is %t", test.left, test.life, got)
		}
	}
}
