package translate

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

func validHostname(hostname string) bool {
	return validation.IsDNS1123Subdomain(strings.TrimPrefix(hostname, "*.")) == nil
}

// covers reports whether every host that fits narrow also fits wide.
func covers(wide, narrow string) bool {
	suffix, isWildcard := strings.CutPrefix(wide, "*")
	return wide == narrow || isWildcard && strings.HasSuffix(narrow, suffix)
}

// intersect returns the hostname for the hosts that fit both, or "" if there are none.
func intersect(a, b string) string {
	switch {
	case covers(a, b):
		return b
	case covers(b, a):
		return a
	}
	return ""
}

// widenings returns a hostname and all that cover it, the narrowest first: a.b.c, *.b.c, *.c and *.
func widenings(hostname string) []string {
	all := []string{hostname}
	for hostname != anyHost {
		if _, parent, ok := strings.Cut(strings.TrimPrefix(hostname, "*."), "."); ok {
			hostname = "*." + parent
		} else {
			hostname = anyHost
		}
		all = append(all, hostname)
	}
	return all
}
