package e2e_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestADeletedRuntimeLayerLosesItsKeys(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		layer := func(name string) string {
			return conf.Typed("service.runtime.v3.Runtime", "name: "+name, "layer: {"+name+".key: 1}")
		}
		server := quickPilot(t, layer("kept"), layer("deleted"))
		layers := "layered_runtime:\n  layers:\n"
		for _, name := range []string{"kept", "deleted", "undefined"} {
			layers += "  - {name: " + name + ", rtds_layer: {name: " + name + ", rtds_config: {ads: {}}}}\n"
		}
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: server.addr, Delta: delta, Extra: layers}.YAML())
		requireCleanUpdates(t, envoy) // it did not wait out the undefined layer
		if runtime := envoy.Admin("/runtime"); !strings.Contains(runtime, "deleted.key") {
			t.Fatalf("the layer did not arrive: %s", runtime)
		}

		server.serve(layer("kept"))
		server.pilot.Run("wait").OK(t)
		if runtime := envoy.Admin("/runtime"); strings.Contains(runtime, "deleted.key") || !strings.Contains(runtime, "kept.key") {
			t.Errorf("after the deletion, the runtime is %s", runtime)
		}
		requireCleanUpdates(t, envoy)
	})
}

func TestADeletedFilterConfigGoesBackToItsDefault(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		const typ = "extensions.filters.http.fault.v3.HTTPFault"
		addr := harness.Addr(t)
		filter := "{name: fault, config_discovery: {config_source: {ads: {}}, default_config: " + conf.Typed(typ) +
			", type_urls: [type.googleapis.com/envoy." + typ + "]}}"
		listener := conf.Listener("web", addr, conf.HTTP(conf.Inline(conf.Reply("served")), filter))
		server := quickPilot(t, listener, extension("fault", conf.Typed(typ, "abort: {http_status: 418, percentage: {numerator: 100}}")))
		bootstrap := harness.Bootstrap{Server: server.addr, Delta: delta}.YAML()
		envoy := harness.StartEnvoy(t, bootstrap)
		if _, err := harness.Fetch(http.MethodGet, "http://"+addr); err == nil {
			t.Fatal("the filter's config did not arrive")
		}

		server.serve(listener)
		harness.AwaitBody(t, "http://"+addr, "served")
		envoy.Stop()
		requireCleanUpdates(t, harness.StartEnvoy(t, bootstrap)) // nor does a new Envoy wait for it
		harness.AwaitBody(t, "http://"+addr, "served")
	})
}
