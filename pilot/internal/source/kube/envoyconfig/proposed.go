package envoyconfig

import (
	"encoding/json"
	"reflect"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// Proposed returns the document that an object would be once it is stored in place of old, which
// is empty for a new object. It reports whether the spec is new: neither the stored one, nor the
// last that was accepted.
func Proposed(e, old *EnvoyConfig) (d source.Document, isNew bool) {
	object, last := strip(e), old.Status.LastAccepted
	if sameJSON(e.Spec, old.Spec) || last != nil && sameJSON(e.Spec, []byte(last.Spec)) {
		return d, false
	}
	d = document(client.Key(e), object.Spec)
	d.Problems = object.Problems
	return d, true
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}
