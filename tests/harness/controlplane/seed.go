package controlplane

import (
	"bytes"
	"encoding/json"
	"iter"
	"net/http"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// Seed writes objects straight into etcd, which takes seconds for as many as
// would take the API server many minutes to admit. Each comes as its key below
// /registry/ and its JSON, and is then served like any other.
func (c *ControlPlane) Seed(t testing.TB, objects iter.Seq2[string, []byte]) {
	t.Helper()
	const perTransaction = 100
	var puts []any
	commit := func() {
		body, err := json.Marshal(map[string]any{"success": puts})
		must(t, err)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.etcdURL+"/v3/kv/txn", bytes.NewReader(body))
		must(t, err)
		_, err = harness.Do(http.DefaultTransport, request)
		must(t, err)
		puts = nil
	}
	for key, object := range objects {
		puts = append(puts, map[string]any{"requestPut": map[string][]byte{"key": []byte("/registry/" + key), "value": object}})
		if len(puts) == perTransaction {
			commit()
		}
	}
	commit()
}
