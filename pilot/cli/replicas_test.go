package cli

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestANameStandsForEachOfItsReplicas(t *testing.T) {
	for name, test := range map[string]struct{ addresses, token, want string }{
		"several":    {"192.0.2.2 192.0.2.1", "", "[192.0.2.1:80 at http://192.0.2.1:80 192.0.2.2:80 at http://192.0.2.2:80]"},
		"dual stack": {"2001:db8::1 ::ffff:192.0.2.1", "", "[192.0.2.1:80 at http://192.0.2.1:80]"},
		"IPv6 only":  {"2001:db8::1", "", "[[2001:db8::1]:80 at http://[2001:db8::1]:80]"},
		"a token, and one address elsewhere": {"127.0.0.1 192.0.2.1", "secret",
			"[127.0.0.1:80 at https://pilot.test:80 192.0.2.1:80 at https://pilot.test:80]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("PILOT_TOKEN", test.token)
			flags := serverFlags{servers: []string{"pilot.test:80", "pilot.test:80"}}
			flags.lookUp = func(context.Context, string, string) (ips []netip.Addr, _ error) {
				for address := range strings.FieldsSeq(test.addresses) {
					ips = append(ips, netip.MustParseAddr(address))
				}
				return ips, nil
			}
			replicas, err := flags.replicas(t.Context())
			var got []string
			for _, r := range replicas {
				got = append(got, r.name+" at "+r.url)
			}
			if err != nil || fmt.Sprint(got) != test.want {
				t.Errorf("got %v, %v; want %s", got, err, test.want)
			}
		})
	}
}
