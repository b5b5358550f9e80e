package config

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

func TestProblemsShowNoSensitiveValue(t *testing.T) {
	const secret = "hunter2"
	const injector = `"@type": $T.filters.http.aws_request_signing.v3.AwsRequestSigning`
	for name, text := range map[string]string{
		"bad key":              "$Secret\nname: a\ntls_certificate:\n  certificate_chain: {filename: a}\n  private_key: {inline_string: hunter2}",
		"bad base64":           "$Secret\nname: a\ngeneric_secret:\n  secret:\n    inline_bytes: hunter2!",
		"no data source":       "$Secret\nname: a\ngeneric_secret:\n  secret: hunter2",
		"misspelt field":       "$Secret\nname: a\ngeneric_secret:\n  secrt: hunter2",
		"unknown field":        "$Secret\nname: a\ntoken: hunter2",
		"misspelt parent":      "$Secret\nname: a\ngeneric_secrt: {secret: hunter2}",
		"misspelt type":        `{"@type": $T.Secret, name: a, generic_secret: {secret: hunter2}}`,
		"comma in the value":   "$Secret\nname: a\ngeneric_secret:\n  secret: {inline_string: a,hunter2}",
		"star in the value":    "$Secret\nname: a\npassword: *hunter2",
		"syntax error":         "$Secret\nname: a\npassword: \"hunter2\n",
		"line of a key":        "$Secret\nname: a\nkey: |\n  start\nhunter2\n",
		"repeated key":         "$Secret\nname: a\npassword: hunter2\npassword: hunter2",
		"skipped document":     "password: hunter2",
		"fault beside a value": `{$Extension, name: a, typed_config: {` + injector + `, regoin: eu, service_name: s, credential_provider: {inline_credential: {access_key_id: a, secret_access_key: hunter2}}}}`,
		"fault after a value": `{$Extension, name: a, typed_config: {` + injector + ", service_name: s,\n" +
			"credential_provider: {inline_credential: {secret_access_key: \"a\n  hunter2\", access_key_id: \"\"}}}}",
		"value under an anchor": "{!ignore k: &k hunter2, $Extension, naem: a, typed_config: {" + injector + ", service_name: s,\n" +
			"credential_provider: {inline_credential: {access_key_id: a, secret_access_key: *k}}}}",
		"JSON": `{$Secret, "name": "a", "naem": "b", "generic_secret": {"secret": {"inline_string": "hunter2"}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			file, problems := read(text)
			if len(problems) == 0 {
				t.Fatal("the config has no problem to look at")
			}
			for _, r := range resourcesOf(file) {
				problems = append(problems, OriginOf(r).Errorf("", "a later check fails"))
			}
			shown, err := json.Marshal(problems)
			if err != nil || strings.Contains(string(shown), secret) {
				t.Errorf("got %s, %v", shown, err)
			}
		})
	}
}

func TestEverySensitiveFieldHasASecretWord(t *testing.T) {
	sensitive := 0
	protoregistry.GlobalTypes.RangeMessages(func(mt protoreflect.MessageType) bool {
		for _, f := range shapeOf(mt.Descriptor()).fields {
			if !f.sensitive {
				continue
			}
			sensitive++
			if !slices.ContainsFunc(secretWords, func(word string) bool { return strings.Contains(strings.ToLower(string(f.FullName())), word) }) {
				t.Errorf("a syntax error could show the value of %s", f.FullName())
			}
		}
		return true
	})
	if sensitive == 0 {
		t.Error("no field is marked sensitive")
	}
}
