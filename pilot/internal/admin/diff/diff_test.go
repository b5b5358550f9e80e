package diff

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

func compiled(t *testing.T, content string) *revision.Config {
	t.Helper()
	result := gate.Check(gate.Options{Secrets: revision.SecretPolicy{Open: true}}, []source.Document{{Name: "a.yaml", Data: []byte(content)}})
	if result.Config == nil {
		t.Fatal(result.Problems.Err())
	}
	return result.Config
}

func routes(prefixes ...string) string {
	var items []string
	for _, prefix := range prefixes {
		items = append(items, fmt.Sprintf("{match: {prefix: /%s}, direct_response: {status: 200}}", prefix))
	}
	return `{"@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration, name: r,
 virtual_hosts: [{name: all, domains: ["*"], routes: [` + strings.Join(items, ", ") + `]}]}`
}

func listener(fields string, ports ...int) string {
	var chains []string
	for _, port := range ports {
		chains = append(chains, fmt.Sprintf(`{filter_chain_match: {destination_port: %d}, filters: [{name: echo, typed_config: {
 "@type": type.googleapis.com/envoy.extensions.filters.network.echo.v3.Echo}}]}`, port))
	}
	return `{"@type": type.googleapis.com/envoy.config.listener.v3.Listener, name: l, ` + fields +
		` address: {socket_address: {address: 127.0.0.1, port_value: 1}}, filter_chains: [` + strings.Join(chains, ", ") + `]}`
}

func matched(chain string) string {
	const echo = `filters: [{name: echo, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.echo.v3.Echo}}]`
	return `{"@type": type.googleapis.com/envoy.config.listener.v3.Listener, name: l,
 address: {socket_address: {address: 127.0.0.1, port_value: 1}}, filter_chains: [{name: a, ` + echo + `}, {name: b, ` + echo + `}],
 filter_chain_matcher: {on_no_match: {action: {name: chain, typed_config: {
  "@type": type.googleapis.com/google.protobuf.StringValue, value: ` + chain + `}}}}}`
}

func secret(value string) string {
	return `{"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret, name: s, generic_secret: {secret: {inline_string: ` + value + `}}}`
}

func TestFields(t *testing.T) {
	const route = `{"direct_response":{"status":200},"match":{"prefix":"/%s"}}`
	for name, test := range map[string]struct{ from, to, want string }{
		"one value":         {routes("a", "b"), routes("a", "c"), `virtual_hosts[0].routes[1].match.prefix: "/b" > "/c";`},
		"an inserted item":  {routes("a", "b"), routes("x", "a", "b"), `virtual_hosts[0].routes[0]:  > ` + fmt.Sprintf(route, "x") + ";"},
		"a removed item":    {routes("a", "b", "c"), routes("a", "c"), `virtual_hosts[0].routes[1]: ` + fmt.Sprintf(route, "b") + " > ;"},
		"a new field":       {listener("", 1), listener("stat_prefix: x,", 1), `stat_prefix:  > "x";`},
		"a sensitive value": {secret("old"), secret("new"), `generic_secret.secret.inline_string: "[redacted]" > "[redacted]";`},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := Configs(compiled(t, test.from), compiled(t, test.to), true)
			if err != nil || len(result.Changes) != 1 {
				t.Fatalf("%+v, %v", result, err)
			}
			var got string
			for _, field := range result.Changes[0].Fields {
				got += fmt.Sprintf("%s: %s > %s;", field.Path, field.Old, field.New)
			}
			if got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestDrains(t *testing.T) {
	for name, test := range map[string]struct{ from, to, want string }{
		"an added chain":    {listener("", 1), listener("", 1, 2), ""},
		"a changed chain":   {listener("", 1, 2), listener("", 1, 3), "filter chains"},
		"a changed matcher": {matched("a"), matched("b"), ""},
		"any other field":   {listener("", 1), listener("stat_prefix: x,", 1), "listener"},
		"a removal":         {listener("", 1), "resources: []", "listener"},
		"an added listener": {"resources: []", listener("", 1), ""},
	} {
		result, err := Configs(compiled(t, test.from), compiled(t, test.to), true)
		if err != nil || len(result.Changes) != 1 || result.Changes[0].Drains != test.want {
			t.Errorf("%s: %+v, %v; want it to drain %q", name, result, err, test.want)
		}
	}
}

func TestRevisionsLeaveOutTheLiveLayer(t *testing.T) {
	result, err := Configs(compiled(t, secret("old")), compiled(t, secret("new")), false)
	if err != nil || len(result.Changes) != 0 {
		t.Errorf("%+v, %v", result, err)
	}
}
