package check

import (
	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Reader reads config files and checks what they hold. The zero Reader is
// ready, and safe for concurrent use.
type Reader struct {
	Limits config.Limits
	// Kubectl adds warnings of the values in an EnvoyConfig that kubectl would change.
	Kubectl bool
	// Memory, if set, spares reading again what has not changed in a large file.
	Memory *config.Memory
}

func (r Reader) reader() config.Reader {
	return config.Reader{Limits: r.Limits, Kubectl: r.Kubectl, Memory: r.Memory, Checker: Rules{}}
}

// Read is [config.Reader.Read] with every rule applied.
func (r Reader) Read(name string, data []byte) (*config.File, config.Problems) {
	return r.reader().Read(name, data)
}

// ReadObject is [config.Reader.ReadObject] with every rule applied.
func (r Reader) ReadObject(name string, data []byte) (*config.File, config.Problems) {
	return r.reader().ReadObject(name, data)
}

// Unserved is [config.Reader.Unserved] with every rule applied.
func (r Reader) Unserved(name string, data []byte) (*bootstrapv3.Bootstrap, config.Problems, error) {
	return r.reader().Unserved(name, data)
}
