package config

import (
	"math"
	"regexp"
	"slices"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// A release is an Envoy version as one number that sorts as versions do.
type release int64

const (
	minorStep release = 1e6
	majorStep         = minorStep * minorStep
)

// releases is the range from first up to, and without, end.
type releases struct{ first, end release }

// releaseBound matches the likes of "1.36", "1.36.*", "v1.36.2" and ">= 1.37" at
// the start of a text.
var releaseBound = regexp.MustCompile(`^\s*(>=|<=|>|<|=|)\s*v?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6})|\.[*x])?(?:[\s,]+|$)`)

// parseReleases reads one value of match.version: one or more bounds, which must
// all hold. A version without a patch number stands for all of its patches.
func parseReleases(text string) (r releases, ok bool) {
	for r.end = math.MaxInt64; !ok || text != ""; ok = true {
		parts := releaseBound.FindStringSubmatch(text)
		if parts == nil {
			return releases{}, false
		}
		text = text[len(parts[0]):]
		number := func(i int) release {
			n, _ := strconv.Atoi(parts[i]) // 0 for a missing patch number
			return release(n)
		}
		first := number(2)*majorStep + number(3)*minorStep + number(4)
		end := first + 1
		if parts[4] == "" {
			end = first + minorStep
		}
		switch parts[1] {
		case ">=":
			end = r.end
		case ">":
			first, end = end, r.end
		case "<=":
			first = r.first
		case "<":
			first, end = r.first, first
		}
		r = releases{max(r.first, first), min(r.end, end)}
	}
	return r, r.first < r.end
}

// within reports whether one of the values of match.version includes all of r.
func (r releases) within(values []string) bool {
	return slices.ContainsFunc(values, func(value string) bool {
		wide, ok := parseReleases(value)
		return ok && wide.first <= r.first && r.end <= wide.end
	})
}

// releaseFits reports whether a node is an Envoy of one of these releases. gRPC
// clients state their version in another field, and so never fit.
func releaseFits(values []string, node *corev3.Node) bool {
	v := node.GetUserAgentBuildVersion().GetVersion()
	own := release(v.GetMajorNumber())*majorStep + release(v.GetMinorNumber())*minorStep + release(v.GetPatch())
	return len(values) == 0 || v != nil && releases{own, own + 1}.within(values)
}
