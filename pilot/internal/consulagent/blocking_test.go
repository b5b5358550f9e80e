package consulagent

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"
)

func TestACursorKeepsConsulsRulesOnIndexesAndRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const failure = 99
		cursor, start := NewCursor(time.Second), time.Now()
		var asked []uint64
		// An index of zero, two that rise, one that falls, and a failure.
		for _, index := range []uint64{0, 7, 9, 3, 3, failure, 4} {
			_ = cursor.Next(t.Context(), time.Minute, func(q *api.QueryOptions) (*api.QueryMeta, error) {
				if asked = append(asked, q.WaitIndex); index == failure {
					return nil, errors.New("no leader")
				}
				return &api.QueryMeta{LastIndex: index}, nil
			})
		}
		if want := []uint64{0, 1, 7, 9, 0, 3, 0}; !slices.Equal(asked, want) {
			t.Errorf("the queries waited on the indexes %v, want %v", asked, want)
		}
		if took := time.Since(start); took != 5*time.Second {
			t.Errorf("seven queries took %s, want two at once and then one a second", took)
		}
	})
}
