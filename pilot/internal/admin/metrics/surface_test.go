package metrics

import (
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/surface"
)

func TestSurfaceOfMetrics(t *testing.T) {
	families, err := exercised().registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, family := range families {
		if !strings.HasPrefix(family.GetName(), "pilot_") {
			continue
		}
		for _, metric := range family.GetMetric() {
			line := family.GetName() + " " + strings.ToLower(family.GetType().String())
			for _, label := range metric.GetLabel() {
				line += " " + label.GetName()
				if family.GetName() != "pilot_info" {
					line += "=" + label.GetValue()
				}
			}
			lines = append(lines, line)
		}
	}
	surface.Record(t, "metrics", lines)
}
