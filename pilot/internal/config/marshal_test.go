package config

import (
	"testing"

	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"pgregory.net/rapid"
)

func TestMarshalReadsAsPeopleWrite(t *testing.T) {
	want := short.Replace(`"@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
name: web
virtual_hosts:
- name: all
  domains:
  - "*"
  routes:
  - name: "no"
    match:
      prefix: /
    direct_response:
      status: 200
      body:
        inline_string: |
          one
          two
`)
	got, err := MarshalResource(messageOf(t, resourcesOf(mustRead(t, want))[0]))
	if err != nil || string(got) != want {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestAnyValueReadsBack(t *testing.T) {
	awkward := rapid.OneOf(
		rapid.String(),
		rapid.StringMatching(`[a0-9.:# \n\t'"\\*&<~-]{0,8}`),
		rapid.SampledFrom([]string{"yes", "N", "null", "Null", "true", "1.5", "0x10", "1e3", "<<", "", "5s", "127.0.0.1", "a\n\n", "a \nb\n", "---\n"}))
	value := rapid.OneOf(awkward.AsAny(), rapid.Bool().AsAny(), rapid.Float64Range(-1e30, 1e30).AsAny(), rapid.Int64().AsAny(), rapid.Just[any](nil))
	rapid.Check(t, func(t *rapid.T) {
		layer, err := structpb.NewStruct(rapid.MapOf(awkward, value).Draw(t, "layer"))
		if err != nil {
			t.Fatal(err)
		}
		want := &runtimev3.Runtime{Name: "a", Layer: layer}
		text, err := MarshalResource(want)
		file, problems := Reader{}.Read("printed.yaml", text)
		if err != nil || len(problems) > 0 {
			t.Fatalf("%v %v in\n%s", err, problems, text)
		}
		if got, err := resourcesOf(file)[0].Message(); err != nil || !proto.Equal(got, want) {
			t.Fatalf("got %v from\n%s", got, text)
		}
	})
}
