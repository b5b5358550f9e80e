package registry

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// A DNS is a CoreDNS that serves the zones "test" and "other", and refuses all else. In "other",
// every name has the address 127.0.0.1.
type DNS struct {
	*harness.Process // the latest run

	Addr   string
	dir    string
	serial uint32
	t      testing.TB
}

// StartDNS runs the server until t ends, with the records of "test".
func StartDNS(t testing.TB, records ...string) *DNS {
	t.Helper()
	d := &DNS{Addr: harness.Addr(t), dir: t.TempDir(), t: t}
	host, port := hostAndPort(d.Addr)
	harness.WriteFile(t, filepath.Join(d.dir, "Corefile"), fmt.Sprintf(`test:%[2]s {
	bind %[1]s
	file test.zone {
		reload 20ms
	}
}
other:%[2]s {
	bind %[1]s
	template IN A {
		answer "{{ .Name }} 60 IN A 127.0.0.1"
	}
}
`, host, port))
	d.write(records)
	d.Restart()
	return d
}

// Restart kills the server if it runs, and starts it again.
func (d *DNS) Restart() {
	d.t.Helper()
	if d.Process != nil {
		d.Kill()
	}
	cmd := exec.Command(tools.Find(d.t, "coredns"), "-quiet")
	cmd.Dir = d.dir
	d.Process = harness.Start(d.t, cmd)
	d.awaitZone()
}

// Set replaces the records, which are lines of a zone file and last for a second unless they say
// otherwise. It returns once they are served, if the server runs.
func (d *DNS) Set(records ...string) {
	d.t.Helper()
	if d.write(records); !d.Exited() {
		d.awaitZone()
	}
}

// SRV returns the record of a name for a port on the host "local", which has the address 127.0.0.1.
func SRV(name string, priority, weight int, addr string) string {
	_, port := hostAndPort(addr)
	return fmt.Sprintf("%s SRV %d %d %s local", name, priority, weight, port)
}

func (d *DNS) write(records []string) {
	d.serial++
	harness.WriteFile(d.t, filepath.Join(d.dir, "test.zone"), fmt.Sprintf(
		"$ORIGIN test.\n$TTL 1\n@ SOA local root %d 60 60 60 1\nlocal 60 A 127.0.0.1\n%s\n", d.serial, strings.Join(records, "\n")))
}

func (d *DNS) awaitZone() {
	d.t.Helper()
	d.Await("the zone to be served", func() error {
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion("test.", dns.TypeSOA), d.Addr)
		if err == nil && (len(reply.Answer) == 0 || reply.Answer[0].(*dns.SOA).Serial != d.serial) {
			err = fmt.Errorf("the answer is %v", reply.Answer)
		}
		return err
	})
}
