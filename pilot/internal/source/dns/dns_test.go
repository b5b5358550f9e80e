package dns_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/dns"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/registry"
)

const web = "srv:///_http._tcp.web.test"

func open(t *testing.T, servers ...string) source.Source {
	t.Helper()
	s, err := dns.New(dns.Options{Servers: servers})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// A zone is a DNS server as the kit drives it.
type zone struct {
	*registry.DNS
	t       *testing.T
	records map[string]string
}

func (z zone) Source() source.Source      { return open(z.t, z.Addr) }
func (z zone) Name(service string) string { return "srv:///" + service + ".test" }
func (z zone) Delete(service string)      { z.set(service, service+" SRV 0 0 0 .") }

func (z zone) Put(service string, port int) {
	z.set(service, registry.SRV(service, 0, 1, harness.Loopback(port)))
}

func (z zone) set(service, record string) {
	z.records[service] = record
	z.Set(slices.Collect(maps.Values(z.records))...)
}

func (z zone) Disconnect() func() {
	z.Kill()
	return z.Restart
}

func TestTheContract(t *testing.T) {
	t.Parallel()
	sourcetest.RunResolver(t, func(t *testing.T) sourcetest.Registry { return zone{registry.StartDNS(t), t, map[string]string{}} })
}

func TestRecordsBecomeEndpoints(t *testing.T) {
	t.Parallel()
	server := registry.StartDNS(t, `
one      A     127.0.0.11
two      A     127.0.0.12
pair     A     127.0.0.22
pair     A     127.0.0.21
dual     A     127.0.0.31
dual     AAAA  ::1
six      AAAA  ::1
alias    CNAME one
weights  SRV 10 60 8080 one
weights  SRV 10 40 8081 two
weights  SRV 30  5 8082 one
zero     SRV 0 0 80 one
zero     SRV 0 1 80 two
zeros    SRV 0 0 80 one
zeros    SRV 0 0 80 two
shared   SRV 0 1 80 pair
shared   SRV 0 1 80 one
families SRV 0 1 80 dual
families SRV 0 1 80 six
indirect SRV 0 1 80 alias
indirect SRV 0 1 81 elsewhere.other.
renamed  CNAME indirect
twice    SRV 0 1 80 one
twice    SRV 1 1 80 alias
twice    SRV 2 1 80 two
dangling SRV 0 1 80 nowhere
dangling SRV 1 1 80 one
dead     SRV 0 1 80 nowhere
foreign  SRV 0 1 80 host.refused.
`)
	for domain, want := range map[string]string{
		"weights.test":  "p0 60: 127.0.0.11:8080 60; p0 40: 127.0.0.12:8081 40; p1 5: 127.0.0.11:8082 5",
		"WEIGHTS.test.": "p0 60: 127.0.0.11:8080 60; p0 40: 127.0.0.12:8081 40; p1 5: 127.0.0.11:8082 5",
		"zero.test":     "p0 1: 127.0.0.11:80 1; p0 100: 127.0.0.12:80 100",
		"zeros.test":    "p0 1: 127.0.0.11:80 1; p0 1: 127.0.0.12:80 1",
		"shared.test":   "p0 100: 127.0.0.11:80 100; p0 100: 127.0.0.21:80 50, 127.0.0.22:80 50",
		"families.test": "p0 1: 127.0.0.31:80 1; p0 1: [::1]:80 1",
		"indirect.test": "p0 1: 127.0.0.11:80 1; p0 1: 127.0.0.1:81 1",
		"renamed.test":  "p0 1: 127.0.0.11:80 1; p0 1: 127.0.0.1:81 1",
		"twice.test":    "p0 1: 127.0.0.11:80 1; p1 1: 127.0.0.12:80 1",
		"dangling.test": "p0 1: 127.0.0.11:80 1",
	} {
		sourcetest.Follow(t, open(t, server.Addr), "srv:///"+domain).Await("srv:///"+domain, want)
	}
	for name, why := range map[string]string{
		"srv:///none.test":    "DNS has no SRV record for none.test.",
		"srv:///one.test":     "DNS has no SRV record for one.test.",
		"srv:///dead.test":    "nowhere.test. has no address",
		"srv:///foreign.test": "for the A records of host.refused.: it answers REFUSED",
		"srv://weights.test":  "three slashes",
		"srv:///a..test":      "three slashes and then a DNS name",
	} {
		sourcetest.Follow(t, open(t, server.Addr), name).AwaitMissing(name, why)
	}
}

func TestATruncatedAnswerIsFetchedWhole(t *testing.T) {
	t.Parallel()
	const targets = 300 // some 12 KB
	var records []string
	for i := range targets {
		records = append(records, fmt.Sprintf("_http._tcp.web SRV 0 1 %d host-%d.other.", 1000+i, i))
	}
	f := sourcetest.Follow(t, open(t, registry.StartDNS(t, records...).Addr), web)
	harness.Until(t, "an answer", func() bool { return f.Endpoints(web) != "" })
	if got := strings.Count(f.Endpoints(web), "127.0.0.1:"); got != targets {
		t.Errorf("the first answer has %d of %d targets", got, targets)
	}
}

func TestANameIsAskedForAgainWhenItsShortestTTLHasRunOut(t *testing.T) {
	t.Parallel()
	zone := func(address string) string {
		return "brief 1 A " + address + "\nlasting 300 A " + address + "\nquick 300 SRV 0 1 80 brief\nslow 300 SRV 0 1 80 lasting"
	}
	server := registry.StartDNS(t, zone("127.0.0.2"))
	f := sourcetest.Follow(t, open(t, server.Addr), "srv:///quick.test", "srv:///slow.test")
	f.Await("srv:///slow.test", "p0 1: 127.0.0.2:80 1")
	for _, address := range []string{"127.0.0.3", "127.0.0.4"} {
		server.Set(zone(address))
		f.Await("srv:///quick.test", "p0 1: "+address+":80 1")
	}
	f.WantHistory("srv:///slow.test", "p0 1: 127.0.0.2:80 1")
}

func TestAFailureKeepsTheLastAnswer(t *testing.T) {
	t.Parallel()
	const answer = "p0 1: 127.0.0.1:80 1"
	record := registry.SRV("_http._tcp.web", 0, 1, "127.0.0.1:80")
	server := registry.StartDNS(t, record)
	// Nothing listens at the first address, as when one server of two is down.
	f := sourcetest.Follow(t, open(t, harness.Addr(t), server.Addr), web)
	f.Await(web, answer)
	for why, records := range map[string]string{
		"no SRV record":      "",
		"has no address":     "_http._tcp.web SRV 0 1 80 nowhere",
		"it answers REFUSED": record + "\n_http._tcp.web SRV 0 1 80 host.refused.",
	} {
		server.Set(records)
		f.AwaitError(why)
		server.Set(record)
		f.AwaitError("")
	}
	f.WantHistory(web, answer)
}

func TestAServerMustBeAnAddress(t *testing.T) {
	for _, server := range []string{"", "dns.test", "127.0.0.1:0", "127.0.0.1:dns"} {
		if _, err := dns.New(dns.Options{Servers: []string{server}}); err == nil || !strings.Contains(err.Error(), "is not IP or IP:PORT") {
			t.Errorf("%q: %v", server, err)
		}
	}
}
