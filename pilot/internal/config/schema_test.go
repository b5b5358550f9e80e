package config

import (
	"bytes"
	"regexp"
	"slices"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
)

func TestSchema(t *testing.T) {
	// With every extension, the validator takes most of a minute under -race.
	common := regexp.MustCompile(`\.(http_connection_manager|router|tcp_proxy|cors|tls)\.v3\.`)
	text, err := schemaWith(slices.DeleteFunc(extensionTypes(), func(md protoreflect.MessageDescriptor) bool {
		return !common.MatchString(string(md.FullName()))
	}))
	if err != nil {
		t.Fatal(err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	compiler := jsonschema.NewCompiler()
	if err != nil || compiler.AddResource("schema.json", document) != nil {
		t.Fatal("the schema is not JSON")
	}
	schema := compiler.MustCompile("schema.json")
	check := func(t *testing.T, text []byte) error {
		var value any
		if err := yaml.Unmarshal(text, &value); err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}

	const cors = `{$Extension, name: a, typed_config: {"@type": $T.filters.http.cors.v3.CorsPolicy, `
	for text, valid := range map[string]bool{
		"{$Cluster, name: a, connectTimeout: 500ms, type: strict_dns, circuit_breakers: {thresholds: {max_retries: '3'}}}": true,
		envoyConfigHead + "spec: {match: {cluster: edge}, resources: [{$Cluster, name: a}]}":                               true,
		envoyConfigHead + "spec: {match: {clutser: edge}}":                                                                 false,
		cors + "max_age: 5}}":                           true,
		cors + "max_aeg: 5}}":                           false,
		"{$Cluster, name: a, type: dns}":                false,
		"resources: [{$Cluster, connectTimeout: soon}]": false,
		"static_resources: {clusters: [{naem: a}]}":     false,
	} {
		if err := check(t, []byte(short.Replace(text))); (err == nil) != valid {
			t.Errorf("%s: got %v", text, err)
		}
	}
	t.Run("Envoy's examples", func(t *testing.T) {
		for path, text := range envoyExamples(t) {
			if err := check(t, text); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	})
}
