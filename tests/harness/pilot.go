package harness

import (
	"net/http"
	"os"
	"os/exec"
	"slices"
	"testing"
)

// RunPilot runs one pilot command to its end.
func RunPilot(t testing.TB, args ...string) Result {
	t.Helper()
	return Run(t, exec.Command(PilotBinary(t), args...))
}

// A Pilot is a "pilot serve". It keeps its addresses and its state directory
// when it is stopped and started again.
type Pilot struct {
	*Process // the latest run

	XDSAddr, HTTPAddr string
	StateHome         string   // XDG_STATE_HOME, below which the default state directory lies
	Args              []string // flags other than the two addresses
	Env               []string // further variables, as NAME=value
	Binary            string   // the one under test by default; see [ReleasedBinary]
	Dir               string   // the working directory; the test's by default

	t testing.TB
}

// NewPilot prepares a server with the given flags, and does not start it.
func NewPilot(t testing.TB, args ...string) *Pilot {
	t.Helper()
	return &Pilot{XDSAddr: Addr(t), HTTPAddr: Addr(t), StateHome: t.TempDir(), Args: args, t: t}
}

// StartPilot starts a server with the given flags and waits until it is ready.
func StartPilot(t testing.TB, args ...string) *Pilot {
	t.Helper()
	p := NewPilot(t, args...)
	p.Start()
	p.AwaitReady()
	return p
}

// Start starts the server, and does not wait for it.
func (p *Pilot) Start() {
	p.t.Helper()
	args := slices.Concat([]string{"serve", "--xds-addr", p.XDSAddr, "--http-addr", p.HTTPAddr}, p.Args)
	cmd := exec.Command(p.binary(), args...)
	cmd.Dir = p.Dir
	cmd.Env = slices.Concat(os.Environ(), []string{"XDG_STATE_HOME=" + p.StateHome}, p.Env)
	p.Process = Start(p.t, cmd)
	if p.Binary == "" { // an earlier release cannot be mended
		p.t.Cleanup(p.reportDataRace)
	}
}

// AwaitReady waits until /ready answers 200.
func (p *Pilot) AwaitReady() {
	p.t.Helper()
	p.Await("pilot to be ready", func() error {
		_, err := Fetch(http.MethodGet, p.URL("/ready"))
		return err
	})
}

// Restart kills the server, starts it again and waits until it is ready.
func (p *Pilot) Restart() {
	p.t.Helper()
	p.Kill()
	p.Start()
	p.AwaitReady()
}

// URL returns the URL of one of the server's HTTP routes.
func (p *Pilot) URL(path string) string { return "http://" + p.HTTPAddr + path }

// Get returns the body of an HTTP route, which must answer 200.
func (p *Pilot) Get(path string) string {
	p.t.Helper()
	return Get(p.t, p.URL(path))
}

// Run runs an operator's command, such as "status", against this server.
func (p *Pilot) Run(args ...string) Result {
	p.t.Helper()
	return Run(p.t, exec.Command(p.binary(), slices.Concat(args, []string{"--server", p.HTTPAddr})...))
}

func (p *Pilot) binary() string {
	if p.Binary != "" {
		return p.Binary
	}
	return PilotBinary(p.t)
}
