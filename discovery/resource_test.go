package discovery

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	xdsv3 "github.com/cncf/xds/go/xds/type/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
)

func listenerWith(config proto.Message) *listenerv3.Listener {
	return &listenerv3.Listener{Name: "l", FilterChains: []*listenerv3.FilterChain{{
		Filters: []*listenerv3.Filter{{ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: must(anypb.New(config))}}},
	}}}
}

func typedStructOf(name, json string) proto.Message {
	ts := &xdsv3.TypedStruct{TypeUrl: urlPrefix + name, Value: &structpb.Struct{}}
	if err := protojson.Unmarshal([]byte(json), ts.GetValue()); err != nil {
		panic(err)
	}
	return ts
}

func TestAMapInsideAnAnyEncodesTheSameEveryTime(t *testing.T) {
	format := map[string]any{}
	for i := range 30 {
		format[fmt.Sprint("key", i)] = i
	}
	build := func() *Resource { return must(NewResource(listenerWith(must(structpb.NewStruct(format))), nil)) }
	first := build()
	for range 100 {
		if again := build(); !again.Equal(first) || !slices.Equal(again.wire.delta, first.wire.delta) {
			t.Fatal("equal input gave other bytes")
		}
	}
}

func TestAResourceSurvivesBeingSaved(t *testing.T) {
	r := fromSpec("cluster/a>endpoint/b;key;ttl=3s")
	back := must(DecodeResource(must(r.MarshalBinary()), "elsewhere"))
	if !back.Equal(r) || back.TTL() != r.TTL() || !back.Sensitive() || !slices.Equal(back.References(), []Key{{Endpoint, "b"}}) {
		t.Errorf("got %+v, want %+v", back, r)
	}
	// Replicas of different releases must agree, or every proxy is sent everything again.
	if got := must(NewResource(&clusterv3.Cluster{Name: "a"}, nil)).Version(); got != "68ef124a69f6b761" {
		t.Errorf("the version is %s", got)
	}
}

func TestNewResourceNamesTheCause(t *testing.T) {
	for want, m := range map[string]proto.Message{
		"is nil":             (*clusterv3.Cluster)(nil),
		"not an xDS":         &corev3.Node{},
		"needs a name":       &clusterv3.Cluster{},
		"under another name": &discoveryv3.Resource{Name: "b", Resource: must(anypb.New(&clusterv3.Cluster{Name: "a"}))},
		"unwrapping":         &discoveryv3.Resource{Name: "b"},
	} {
		if _, err := NewResource(m, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReferences(t *testing.T) {
	const at = "filter_chains[0].filters[0].typed_config."
	for json, want := range map[string]string{
		`{"rds": {"route_config_name": "r", "config_source": {"ads": {}}}}`:                                                                            "route/r " + at + "value.rds.route_config_name",
		`{"rds": {"route_config_name": "r", "config_source": {"api_config_source": {"grpc_services": [{"envoy_grpc": {"cluster_name": "static"}}]}}}}`: "",
		`{"route_config": {"virtual_hosts": [{}, {"request_mirror_policies": [{"cluster": "m"}]}]}}`:                                                   "cluster/m " + at + "value.route_config.virtual_hosts[1].request_mirror_policies[0].cluster",
		`{"http_filters": [{"name": "f", "config_discovery": {"config_source": {"self": {}}, "default_config": {}}}]}`:                                 "extension/f " + at + "value.http_filters[0].name optional",
		`{"http_filters": [{"name": "plain"}]}`: "",
	} {
		var got string
		for _, ref := range References(listenerWith(typedStructOf(hcmPackage+"HttpConnectionManager", json))) {
			if got += ref.Key.String() + " " + ref.Path; ref.Optional {
				got += " optional"
			}
		}
		if got != want {
			t.Errorf("%s\n got %q\nwant %q", json, got, want)
		}
	}
}

func TestSensitiveValuesAreFoundAndRedacted(t *testing.T) {
	const certificate = "envoy.extensions.transport_sockets.tls.v3.TlsCertificate"
	for name, test := range map[string]struct {
		config    proto.Message
		sensitive bool
	}{
		"inline in an Any":        {inlineKey("1"), true},
		"inline in a TypedStruct": {typedStructOf(certificate, `{"private_key": {"inline_string": "KEY"}}`), true},
		"in a private filter":     {typedStructOf("acme.Filter", `{"password": "KEY"}`), true},
		"a file path":             {typedStructOf(certificate, `{"private_key": {"filename": "/KEY"}}`), false},
		"a certificate":           {typedStructOf(certificate, `{"certificate_chain": {"inline_string": "KEY"}}`), false},
	} {
		l := listenerWith(test.config)
		original := proto.Clone(l)
		shown := string(must(proto.Marshal(Redact(l))))
		if got := must(NewResource(l, nil)).Sensitive(); got != test.sensitive || strings.Contains(shown, "KEY") == test.sensitive {
			t.Errorf("%s: sensitive is %t, and it shows as %q", name, got, shown)
		}
		if !proto.Equal(l, original) {
			t.Errorf("%s: the caller's message was changed", name)
		}
	}
}

func TestARefusalDoesNotQuoteSensitiveValues(t *testing.T) {
	sent := snapshotOf("secret/s@hunter2", "secret/t@hunter2b", "secret/u@hunter", "secret/v@1-KEY1-2").sets[Secret]
	for message, want := range map[string]string{
		`inline_string: "KEYhunter2" is bad`:    `inline_string: "[redacted]" is bad`,
		`as base64, S0VZaHVudGVyMg==`:           `as base64, [redacted]`,
		`inline_bytes: "K\105Y" is bad`:         `inline_bytes: "[redacted]" is bad`,
		`inline_string: "K\105Y" is bad`:        `inline_string: "[redacted]" is bad`,
		`cut off at KEYhun...`:                  `cut off at [redacted]`,
		`cut off at KEY1-KEY1-`:                 `cut off at [redacted]`,
		`KEYhunter2b, KEYhunter2 or KEYhunter`:  `[redacted], [redacted] or [redacted]`,
		`a -----BEGIN EC PRIVATE KEY-----\nabc`: `a [redacted]`,
	} {
		if got := (&cache{}).scrub(message, sent); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSnapshotLayers(t *testing.T) {
	base := snapshotOf("cluster/b", "cluster/a", "endpoint/a", "secret/s")
	churned := base.With(fromSpec("endpoint/a@2")).Without(Key{Secret, "s"})
	edited := base.With(fromSpec("cluster/a@2"))
	if churned.Revision() != base.Revision() || edited.Revision() == base.Revision() {
		t.Error("the revision must follow clusters, and not endpoints or secrets")
	}
	if want := snapshotOf("cluster/a@2", "cluster/b", "endpoint/a@2"); !edited.WithLive(churned).Equal(want) {
		t.Error("WithLive did not combine the layers")
	}
	all, sensitive := slices.Collect(base.All(Cluster)), slices.Collect(base.Sensitive())
	if len(all) != 2 || all[0].key.Name != "a" || len(sensitive) != 1 || sensitive[0].key.Type != Secret {
		t.Errorf("All gave %v, and Sensitive %v", all, sensitive)
	}
}

func TestArchiveKeepsRecentSetsWithinItsBudget(t *testing.T) {
	journal := &memoryJournal{}
	a := openArchive(journal)
	var sets []*set
	base := snapshotOf("route/shared").sets[Route]
	for i := range 300 {
		sets = append(sets, base.with(fromSpec(fmt.Sprintf("route/r@%d%s", i, strings.Repeat("x", 100<<10)))))
		a.remember(Route, sets[i], nil, "")
	}
	a.writer.close()
	if size := len(slices.Concat(journal.records...)); size > archiveBudget {
		t.Errorf("the journal holds %d bytes", size)
	}
	if kept, _ := a.set(Route, sets[299].sum.hi, ""); kept.get("r").origin != nil {
		t.Error("the archive keeps an origin alive")
	}
	reopened := openArchive(journal)
	defer reopened.writer.close()
	for i, want := range map[int]bool{0: false, 290: true, 299: true} {
		if got, _ := reopened.set(Route, sets[i].sum.hi, ""); got.equal(sets[i]) != want {
			t.Errorf("set %d restored: %t, want %t", i, !want, want)
		}
	}
}
