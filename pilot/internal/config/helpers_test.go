package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/xdspilot/xdspilot/discovery"
)

// short writes out the abbreviations that keep test configs readable.
var short = strings.NewReplacer(
	"$Cluster", `"@type": "type.googleapis.com/envoy.config.cluster.v3.Cluster"`,
	"$Assignment", `"@type": "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"`,
	"$Listener", `"@type": "type.googleapis.com/envoy.config.listener.v3.Listener"`,
	"$Routes", `"@type": "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"`,
	"$Secret", `"@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"`,
	"$Extension", `"@type": "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"`,
	"$Runtime", `"@type": "type.googleapis.com/envoy.service.runtime.v3.Runtime"`,
	"$Wrapper", `"@type": "type.googleapis.com/envoy.service.discovery.v3.Resource"`,
	"$TypedStruct", `"@type": "type.googleapis.com/xds.type.v3.TypedStruct"`,
	"$Manager", `"@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"`,
	"$Router", `{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}`,
	"$T", "type.googleapis.com/envoy.extensions",
)

// Rules stands for check.Rules, which this package cannot import. TestMain sets it.
var Rules Checker

func read(text string) (*File, Problems) {
	return Reader{Checker: Rules}.Read("test.yaml", []byte(short.Replace(text)))
}

// mustRead reads a config that has no problem, not even a warning.
func mustRead(t *testing.T, text string) *File {
	t.Helper()
	file, problems := read(text)
	if len(problems) > 0 {
		t.Fatalf("unexpected problems: %v\nin:\n%s", problems, text)
	}
	return file
}

func resourcesOf(file *File) []*discovery.Resource {
	var resources []*discovery.Resource
	for _, group := range file.Groups {
		resources = append(resources, group.Resources...)
	}
	return resources
}

// keysOf returns the keys of a file's resources, joined by spaces.
func keysOf(file *File) string {
	var keys []string
	for _, r := range resourcesOf(file) {
		keys = append(keys, r.Key().String())
	}
	return strings.Join(keys, " ")
}

func messageOf(t *testing.T, r *discovery.Resource) proto.Message {
	t.Helper()
	m, err := r.Message()
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// requireJSON compares a message with what protojson makes of want.
func requireJSON(t *testing.T, got proto.Message, want string) {
	t.Helper()
	expected := got.ProtoReflect().New().Interface()
	if err := protojson.Unmarshal([]byte(short.Replace(want)), expected); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(expected, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// requireProblem checks that there is exactly one problem, whose detail holds
// every part.
func requireProblem(t *testing.T, problems Problems, parts ...string) {
	t.Helper()
	if len(problems) != 1 {
		t.Fatalf("want one problem with %q, got %d: %v", parts, len(problems), problems)
	}
	for _, part := range parts {
		if detail := problems[0].Detail(); !strings.Contains(detail, part) {
			t.Errorf("want %q in:\n%s", part, detail)
		}
	}
}
