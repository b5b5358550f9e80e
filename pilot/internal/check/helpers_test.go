package check

import (
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// short writes out the abbreviations that keep test configs readable.
var short = strings.NewReplacer(
	"$Cluster", `"@type": $A.config.cluster.v3.Cluster`,
	"$Assignment", `"@type": $A.config.endpoint.v3.ClusterLoadAssignment`,
	"$Listener", `"@type": $A.config.listener.v3.Listener`,
	"$Routes", `"@type": $A.config.route.v3.RouteConfiguration`,
	"$Host", `"@type": $A.config.route.v3.VirtualHost`,
	"$Scope", `"@type": $A.config.route.v3.ScopedRouteConfiguration`,
	"$Extension", `"@type": $A.config.core.v3.TypedExtensionConfig`,
	"$Secret", `"@type": $T.transport_sockets.tls.v3.Secret`,
	"$Manager", `"@type": $T.filters.network.http_connection_manager.v3.HttpConnectionManager`,
	"$Router", `{name: router, typed_config: {"@type": $T.filters.http.router.v3.Router}}`,
)

var prefixes = strings.NewReplacer("$A", "type.googleapis.com/envoy", "$T", "type.googleapis.com/envoy.extensions")

func read(text string) (*config.File, config.Problems) {
	return Reader{}.Read("test.yaml", []byte(prefixes.Replace(short.Replace(text))))
}

// resource reads one resource that has no problem, not even a warning.
func resource(t *testing.T, text string) *discovery.Resource {
	t.Helper()
	file, problems := read(text)
	if len(problems) > 0 {
		t.Fatalf("unexpected problems: %v\nin:\n%s", problems, text)
	}
	return file.Groups[0].Resources[0]
}

// requireProblem checks that there is exactly one problem, whose detail holds
// every part. With only an empty part, it checks that there is none.
func requireProblem(t *testing.T, problems config.Problems, parts ...string) {
	t.Helper()
	if len(parts) == 1 && parts[0] == "" {
		if len(problems) > 0 {
			t.Errorf("want no problem, got %v", problems)
		}
		return
	}
	if len(problems) != 1 {
		t.Fatalf("want one problem with %q, got %d: %v", parts, len(problems), problems)
	}
	for _, part := range parts {
		if detail := problems[0].Detail(); !strings.Contains(detail, part) {
			t.Errorf("want %q in:\n%s", part, detail)
		}
	}
}
