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
		" cluster=staging, promote ,10%@locality.zone=a|b+metadata.tier=web": "cluster=staging,promote,10%@locality.zone=a|b+metadata.tier=web,100%",
		"identity=ana@example.org,promote":                                   "identity=ana@example.org,promote,100%", "100%,promote": "must come before a wave",
		"zone=a": "is not id, cluster", "cluster=": "is not KEY=PATTERN", "id=a+id=b": "twice", "id=a,1@id=a": "adds nobody", "x@id=a": "neither",
	} {
		var plan Plan
		if err := plan.Set(text); err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(want, "%")) || err == nil && plan.String() != want {
			t.Errorf("%q gives %q, %v; want %q", text, plan, err, want)
		}
	}
}
