package config_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// It is not parallel, since it counts what the whole process allocates.
func TestProblemsOnOneLongLineCostNoMoreThanOnMany(t *testing.T) {
	const clusters = 500
	allocated := func(separator string) uint64 {
		var resources []string
		for i := range clusters {
			resources = append(resources, fmt.Sprintf(`{"@type": "type.googleapis.com/envoy.config.cluster.v3.Cluster", "name": "c%d", "type": "NONE"}`, i))
		}
		text := []byte(`{"resources": [` + strings.Join(resources, separator) + `]}`)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if _, problems := (config.Reader{}).Read("clusters.json", text); len(problems) != clusters {
			t.Fatalf("%d problems", len(problems))
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if many, one := allocated(",\n"), allocated(", "); one > 2*many {
		t.Errorf("one line takes %d bytes, and many take %d", one, many)
	}
}
