package config

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
)

func TestEveryExtensionIsLinked(t *testing.T) {
	generated := harness.Run(t, exec.CommandContext(t.Context(), "sh", "extensions/generate.sh")).OK(t)
	if generated != harness.ReadFile(t, "extensions/imports.go") {
		t.Error("extensions/imports.go is out of date; run go generate")
	}
	mustRead(t, `{$Extension, name: contrib, typed_config: {"@type": $T.filters.network.sip_proxy.v3alpha.SipProxy, stat_prefix: s}}`)
}

// privateFilter lists its files in the wrong order, and leaves Envoy's own out.
const privateFilter = `
file {
  name: "acme/filter.proto" package: "acme" syntax: "proto3"
  dependency: ["acme/mode.proto", "google/protobuf/duration.proto", "envoy/config/core/v3/grpc_service.proto"]
  message_type {
    name: "Filter"
    field { name: "wait" number: 1 type: TYPE_MESSAGE type_name: ".google.protobuf.Duration" }
    field { name: "mode" number: 2 type: TYPE_ENUM type_name: ".acme.Mode" }
    field { name: "token" number: 3 type: TYPE_STRING options { [udpa.annotations.sensitive]: true } }
    field { name: "service" number: 4 type: TYPE_MESSAGE type_name: ".envoy.config.core.v3.GrpcService" }
  }
}
file {
  name: "acme/mode.proto" package: "acme" syntax: "proto3"
  enum_type { name: "Mode" value { name: "SLOW" number: 0 } value { name: "FAST" number: 1 } }
}`

func TestDescriptors(t *testing.T) {
	write := func(text string) string {
		var set descriptorpb.FileDescriptorSet
		if err := prototext.Unmarshal([]byte(text), &set); err != nil {
			t.Fatal(err)
		}
		data, err := proto.Marshal(&set)
		path := filepath.Join(t.TempDir(), "set.pb")
		if err != nil || os.WriteFile(path, data, 0o600) != nil {
			t.Fatal("cannot write the descriptor set")
		}
		return path
	}
	if path := write(privateFilter); LoadDescriptors(path, path) != nil || LoadDescriptors(path) != nil {
		t.Fatal(LoadDescriptors(path))
	}

	const head = `{$Extension, name: a, typed_config: {"@type": type.googleapis.com/acme.Filter, `
	r := resourcesOf(mustRead(t, head+"wait: 2m, mode: fast, token: hunter2, service: {envoy_grpc: {cluster_name: auth}}}}"))[0]
	requireJSON(t, discovery.Redact(messageOf(t, r)), `{"name": "a", "typed_config": {"@type": "type.googleapis.com/acme.Filter",
		"wait": "120s", "mode": "FAST", "token": "[redacted]", "service": {"envoy_grpc": {"cluster_name": "auth"}}}}`)
	_, problems := read(head + "token: hunter2, wiat: 1s}}")
	requireProblem(t, problems, `did you mean "wait"`, "[redacted]")

	for path, want := range map[string]string{
		"types_test.go": "not a descriptor set",
		"missing.pb":    "no such file",
		write(`file { name: "a.proto" dependency: "b.proto" }`): "--include_imports",
	} {
		if err := LoadDescriptors(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
