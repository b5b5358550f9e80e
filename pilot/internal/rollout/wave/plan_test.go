package wave

import (
	"strings"
	"testing"
)

func TestPlan(t *testing.T) {
	for text, want := range map[string]string{
		"1,10%,100%": "1,10%,100%", " 2, 5 ": "2,5,100%", "100%": "100%", "10%,1": "10%,1,100%", "": "",
		"0": "neither", "101%": "neither", "1,,2": "neither", "0.5%": "neither",
		"5,5": "adds nobody", "50%,10%": "adds nobody", "100%,1": "adds nobody",
	} {
		var plan Plan
		if err := plan.Set(text); err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(want, "%")) || err == nil && plan.String() != want {
			t.Errorf("%q gives %q, %v; want %q", text, plan, err, want)
		}
	}
}
