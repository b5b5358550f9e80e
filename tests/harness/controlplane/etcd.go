package controlplane

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// Etcd is an etcd of one member, with no Kubernetes on top.
type Etcd struct {
	*harness.Process // the latest run

	Addr      string
	dataDir   string
	arguments []string
}

// StartEtcd runs etcd and returns once it listens. If a certificate is given, it
// serves TLS with that, and takes any further flags.
func StartEtcd(t testing.TB, serving *harness.Cert, flags ...string) *Etcd {
	t.Helper()
	e := &Etcd{Addr: harness.Addr(t), dataDir: filepath.Join(t.TempDir(), "etcd")}
	clientURL, peerURL := "http://"+e.Addr, "http://"+harness.Addr(t)
	if serving != nil {
		clientURL = "https://" + e.Addr
		flags = append(flags, "--cert-file", serving.CertFile, "--key-file", serving.KeyFile)
	}
	e.arguments = append(flags,
		"--data-dir", e.dataDir,
		"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
		"--initial-cluster", "default="+peerURL)
	e.Restart(t)
	return e
}

// RestartEmpty kills etcd, and starts it without its data.
func (e *Etcd) RestartEmpty(t testing.TB) {
	t.Helper()
	e.Kill()
	if err := os.RemoveAll(e.dataDir); err != nil {
		t.Fatal(err)
	}
	e.Restart(t)
}

// Restart kills etcd if it runs, and starts it with its data, until t ends.
func (e *Etcd) Restart(t testing.TB) {
	t.Helper()
	if e.Process != nil {
		e.Kill()
	}
	e.Process = start(t, "etcd", e.arguments...)
	e.AwaitLog("ready to serve client requests")
	e.Await("etcd to listen", func() error {
		conn, err := net.Dial("tcp", e.Addr)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
}
