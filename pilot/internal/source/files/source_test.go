package files_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/files"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestSourceContract(t *testing.T) {
	sourcetest.Run(t, func(t *testing.T) sourcetest.System {
		d := directory{t, filepath.Join(t.TempDir(), "config")}
		d.must(os.Mkdir(d.path, 0o755))
		return d
	})
}

type directory struct {
	t    *testing.T
	path string
}

func (d directory) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d directory) Source() source.Source {
	s, err := files.NewSource([]string{d.path}, files.Options{})
	d.must(err)
	return s
}

func (d directory) Put(cluster string, valid bool) {
	timeout := map[bool]string{true: "1s", false: "soon"}[valid]
	harness.WriteFile(d.t, filepath.Join(d.path, cluster+".yaml"), conf.File(conf.Cluster(cluster, "connect_timeout: "+timeout)))
}

func (d directory) Delete(cluster string) { d.must(os.Remove(filepath.Join(d.path, cluster+".yaml"))) }

func (d directory) Disconnect() func() {
	d.must(os.Rename(d.path, d.path+".away"))
	return func() { d.must(os.Rename(d.path+".away", d.path)) }
}
