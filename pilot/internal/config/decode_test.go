package config

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func TestSpellings(t *testing.T) {
	for name, c := range map[string]struct{ fields, want string }{
		"camelCase":             {"connectTimeout: 1s", `"connect_timeout": "1s"`},
		"enum in lower case":    {"type: strict_dns", `"type": "STRICT_DNS"`},
		"enum by number":        {`lb_policy: "1"`, `"lb_policy": "LEAST_REQUEST"`},
		"milliseconds":          {"connect_timeout: 500ms", `"connect_timeout": "0.5s"`},
		"minutes":               {"connect_timeout: 1h60m", `"connect_timeout": "7200s"`},
		"fraction":              {"connect_timeout: 0.5s", `"connect_timeout": "0.5s"`},
		"centuries":             {"connect_timeout: 10000000000s", `"connect_timeout": "10000000000s"`},
		"duration by fields":    {"connect_timeout: {seconds: 2, nanos: 5}", `"connect_timeout": "2.000000005s"`},
		"wrapper by fields":     {"per_connection_buffer_limit_bytes: {value: 7}", `"per_connection_buffer_limit_bytes": 7`},
		"wrapped zero":          {"per_connection_buffer_limit_bytes: 0", `"per_connection_buffer_limit_bytes": 0`},
		"number in quotes":      {`per_connection_buffer_limit_bytes: "010"`, `"per_connection_buffer_limit_bytes": 10`},
		"octal":                 {"per_connection_buffer_limit_bytes: 010", `"per_connection_buffer_limit_bytes": 8`},
		"hexadecimal":           {"per_connection_buffer_limit_bytes: 0x10", `"per_connection_buffer_limit_bytes": 16`},
		"exponent":              {"per_connection_buffer_limit_bytes: 1.5e3", `"per_connection_buffer_limit_bytes": 1500`},
		"yes":                   {"ignore_health_on_host_removal: yes", `"ignore_health_on_host_removal": true`},
		"number as text":        {"alt_stat_name: 1.10", `"alt_stat_name": "1.10"`},
		"any script":            {"alt_stat_name: 服务-é-😀", `"alt_stat_name": "服务-é-😀"`},
		"colon in a flow value": {"metadata: {filter_metadata: {m: {a: ::1, b: [:path]}}}", `"metadata": {"filter_metadata": {"m": {"a": "::1", "b": [":path"]}}}`},
		"escaped slash":         {`alt_stat_name: "\/a\\/"`, `"alt_stat_name": "/a\\/"`},
		"dots in an anchor":     {"!ignore x: [&a.b 1s, &a_b 2s]\nconnect_timeout: *a.b", `"connect_timeout": "1s"`},
		"stray tabs":            {"alt_stat_name: 'a'\n\t# note\nhealth_checks: []\n \t\ncircuit_breakers:\n  thresholds:\n  -\t{}", `"alt_stat_name": "a", "circuit_breakers": {"thresholds": [{}]}`},
		"null":                  {"connect_timeout: ~\nhealth_checks:", `"alt_stat_name": ""`},
		"mapping for a list":    {"circuit_breakers: {thresholds: {priority: high}}", `"circuit_breakers": {"thresholds": [{"priority": "HIGH"}]}`},
		"lists within a list":   {"circuit_breakers: {thresholds: [[{}, ~], {}]}", `"circuit_breakers": {"thresholds": [{}, {}, {}]}`},
		"ignored anchor":        {"!ignore shared: &t 3s\nconnect_timeout: *t", `"connect_timeout": "3s"`},
		"merge keys": {
			"!ignore x: [&a {connect_timeout: 1s, alt_stat_name: a}, &b {alt_stat_name: b, lb_policy: random}]\nconnect_timeout: 2s\n<<: [*a, *b]",
			`"connect_timeout": "2s", "alt_stat_name": "a", "lb_policy": "RANDOM"`,
		},
		"values without a schema": {
			`metadata: {filter_metadata: {m: {a: 1.10, b: 010, c: on, d: "on", e: 99999999999, f: ~, g: !!float 1.5, h: [1_0, 09, -0x10]}}}`,
			`"metadata": {"filter_metadata": {"m": {"a": "1.10", "b": 8, "c": true, "d": "on", "e": "99999999999", "f": null, "g": 1.5, "h": ["1_0", "09", -16]}}}`,
		},
		"well-known type in an Any": {
			`metadata: {typed_filter_metadata: {m: {"@type": type.googleapis.com/google.protobuf.BytesValue, value: "-_8"}}}`,
			`"metadata": {"typed_filter_metadata": {"m": {"@type": "type.googleapis.com/google.protobuf.BytesValue", "value": "+/8="}}}`,
		},
		"duration and enum in an Any": {
			`typed_extension_protocol_options: {envoy.h: {"@type": $T.upstreams.http.v3.HttpProtocolOptions, use_downstream_protocol_config: {}, common_http_protocol_options: {idle_timeout: 60m, headers_with_underscores_action: drop_header}}}`,
			`"typed_extension_protocol_options": {"envoy.h": {"@type": "$T.upstreams.http.v3.HttpProtocolOptions", "use_downstream_protocol_config": {}, "common_http_protocol_options": {"idle_timeout": "3600s", "headers_with_underscores_action": "DROP_HEADER"}}}`,
		},
		"TypedStruct of a known type": {
			`typed_extension_protocol_options: {h: {$TypedStruct, type_url: $T.upstreams.tcp.v3.TcpProtocolOptions, value: {idleTimeout: 500ms}}}`,
			`"typed_extension_protocol_options": {"h": {$TypedStruct, "type_url": "$T.upstreams.tcp.v3.TcpProtocolOptions", "value": {"idle_timeout": "0.500s"}}}`,
		},
		"TypedStruct of a private type": {
			`typed_extension_protocol_options: {h: {$TypedStruct, type_url: example.com/acme.Options, value: {wait: 500ms}}}`,
			`"typed_extension_protocol_options": {"h": {$TypedStruct, "type_url": "example.com/acme.Options", "value": {"wait": "500ms"}}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			file := mustRead(t, "$Cluster\nname: c\n"+c.fields)
			requireJSON(t, messageOf(t, resourcesOf(file)[0]), `{"name": "c", `+c.want+`}`)
		})
	}
}

func TestFaults(t *testing.T) {
	const tcpOptions = "typed_extension_protocol_options:\n  h:\n    $TypedStruct\n    type_url: $T.upstreams.tcp.v3.TcpProtocolOptions\n    value:\n"
	for name, c := range map[string]struct {
		fields string
		want   []string
	}{
		"unknown field":      {"conect_timeout: 1s", []string{"test.yaml:3:1: error", "3 | conect_timeout: 1s", `did you mean "connect_timeout"`}},
		"unknown enum":       {"type: dns", []string{"test.yaml:3:7: error", "at: type", "STATIC, STRICT_DNS"}},
		"fraction for whole": {"per_connection_buffer_limit_bytes: 1.5", []string{`"1.5" is not a whole number`}},
		"too large":          {"per_connection_buffer_limit_bytes: 4294967296", []string{"from 0 to 4294967295"}},
		"thousands":          {"per_connection_buffer_limit_bytes: 1,000", []string{`"1,000" is not a whole number`}},
		"not a boolean":      {"ignore_health_on_host_removal: 1", []string{"true or false"}},
		"rule in an Any": {
			"typed_extension_protocol_options:\n  envoy.b:\n    \"@type\": $T.upstreams.http.v3.HttpProtocolOptions\n    explicitHttpConfig:\n      http2ProtocolOptions: {maxConcurrentStreams: 0}",
			[]string{"test.yaml:7:52: error", `at: typed_extension_protocol_options["envoy.b"].explicitHttpConfig.http2ProtocolOptions.maxConcurrentStreams`},
		},
		"unknown type": {
			`transport_socket: {name: s, typed_config: {"@type": type.googleapis.com/acme.Socket, a: 1}}`,
			[]string{`unknown type "type.googleapis.com/acme.Socket"`, "TypedStruct", "--descriptors"},
		},
		"wrong value in a TypedStruct": {tcpOptions + "      idle_timeout: soon", []string{"test.yaml:8:21: error", "not a duration"}},
		"newer field in a TypedStruct": {tcpOptions + "      newer: 1", []string{"test.yaml:8:7: warning", `unknown field "newer"`}},
		"repeated key":                 {"alt_stat_name: a\nalt_stat_name: b", []string{"test.yaml:4:1: warning", `duplicate key "alt_stat_name"`, "line 3"}},
		"key in both spellings":        {"alt_stat_name: a\naltStatName: b", []string{"test.yaml:4:1: warning", "duplicate key"}},
		"fault under an anchor, once":  {"circuit_breakers:\n  thresholds: [&t {priority: top}, *t, *t]", []string{"test.yaml:4:30: error"}},
		"template":                     {"alt_stat_name: {{ name }}", []string{"test.yaml:3:17: error", "template"}},
		"unclosed quote":               {"alt_stat_name: \"a\nlb_policy: RANDOM\n", []string{"test.yaml:3:16: error", "never closed"}},
		"unclosed bracket":             {"metadata: {a: 1\nlb_policy: RANDOM\n", []string{"opened on line 3"}},
		"unknown anchor":               {"alt_stat_name: *name", []string{"test.yaml:3:16: error", "no anchor"}},
		"alias inside its anchor":      {"metadata: &m {filter_metadata: *m}", []string{"test.yaml:3:32: error", "its own anchor"}},
		"control character":            {"alt_stat_name: a\x01", []string{"test.yaml:3:17: error", "control characters"}},
		"no-break space":               {"alt_stat_name:\u00a0a\nlb_policy: RANDOM", []string{"U+00A0"}},
		"Markdown fence":               {"```", []string{"Markdown"}},
		"Latin-1":                      {"alt_stat_name: caf\xe9", []string{"test.yaml:3:16: error", "not valid UTF-8"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, problems := read("$Cluster\nname: c\n" + c.fields)
			requireProblem(t, problems, c.want...)
		})
	}

	t.Run("a duration that a TypedStruct would pass on", func(t *testing.T) {
		_, problems := read("$Cluster\nname: c\n" + tcpOptions + "      newer: 1\n      idle_timeout: 5m")
		requireProblem(t, problems[1:], "test.yaml:9:21: error", "in seconds")
	})
}

func TestTheLastOfARepeatedKeyWins(t *testing.T) {
	// The second mapping is large enough to be indexed.
	var many strings.Builder
	for i := range 40 {
		fmt.Fprintf(&many, "k%d: 0, ", i)
	}
	file, problems := read("$Runtime\nname: a\nname: b\nlayer: {" + many.String() + "k39: 1}")
	text, err := Marshal(messageOf(t, resourcesOf(file)[0]))
	if err != nil || len(problems) != 2 || problems.HasErrors() || keysOf(file) != "runtime/b" || !strings.Contains(string(text), "k39: 1") {
		t.Errorf("got %v, %v and\n%s", problems, err, text)
	}
}

func TestEveryErrorIsReported(t *testing.T) {
	file, problems := read(`resources:
- $Cluster
  name: a
  conect_timeout: 1s
  dns_refresh_rate: 0s
- $Routes
  name: b
  virtual_hosts:
  - {name: h, domains: [x, x], routes: [{match: {prefx: /}, route: {cluster: a}}]}
---
$Cluster
`)
	var lines []int
	for _, p := range problems {
		lines = append(lines, p.Line)
	}
	if got := fmt.Sprint(lines); got != "[4 5 9 9 11]" {
		t.Errorf("errors on lines %s: %v", got, problems)
	}
	if got := keysOf(file); got != "cluster/a route/b" {
		t.Errorf("the broken file still names %q", got)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := short.Replace("$Runtime\nname: réglages-😀\nlayer:\n  text: |\n    one\n    two\n  ratio: !!float 0.5\n")
	json := short.Replace("{\n\t$Runtime,\n\t\"name\"\n\t: \"r\\u00e9glages-\\ud83d\\ude00\",\"layer\":{\"text\":\"one\\ntwo\\n\",\"ratio\":0.5}\n}")
	encode := func(e encoding.Encoding, text string) string {
		encoded, err := e.NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	want := resourcesOf(mustRead(t, clean))[0]
	for name, text := range map[string]string{
		"BOM":                  "\ufeff" + clean,
		"BOM after cat":        "# first\n\ufeff" + clean,
		"CRLF":                 crlf,
		"CR":                   strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":             encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), crlf),
		"UTF-16BE without BOM": encode(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), clean),
		"UTF-32":               encode(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), clean),
		"Latin-1 comment":      "# caf\xe9\n" + clean,
		"empty documents":      "---\n---\n# nothing\n---\n" + clean + "...\n---\n",
		"YAML 1.2 directive":   "%YAML 1.2\n---\n" + clean,
		"tab on a blank line":  strings.Replace(clean, "\nlayer", "\n\t\nlayer", 1),
		"JSON":                 json,
		"JSON in UTF-16":       encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), json),
	} {
		t.Run(name, func(t *testing.T) {
			if got := resourcesOf(mustRead(t, text)); len(got) != 1 || !got[0].Equal(want) {
				t.Errorf("got %v", messageOf(t, got[0]))
			}
		})
	}
}

func TestBrokenJSONIsExplainedAsJSON(t *testing.T) {
	_, problems := Reader{}.Read("a.JSON", []byte("{\n  \"name\": \"a\"\n  \"type\": \"EDS\"\n}"))
	requireProblem(t, problems, "a.JSON:3:3: error: invalid JSON")
}

func TestEqualInputGivesEqualBytes(t *testing.T) {
	var keys strings.Builder
	for i := range 50 {
		fmt.Fprintf(&keys, "k%d: v, ", i)
	}
	text := `{$Extension, name: log, typed_config: {"@type": $T.access_loggers.stream.v3.StdoutAccessLog, log_format: {json_format: {` + keys.String() + `}}}}`
	first := resourcesOf(mustRead(t, text))[0]
	for range 100 {
		if !resourcesOf(mustRead(t, text))[0].Equal(first) {
			t.Fatal("the version changed")
		}
	}
}

func TestLimits(t *testing.T) {
	bomb := "!ignore a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("!ignore a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for name, c := range map[string]struct {
		limits     Limits
		text, flag string
	}{
		"size":                {Limits{FileBytes: 10}, "resources: []", "--max-file-size"},
		"depth":               {Limits{}, "a: " + nested(300), "--max-depth"},
		"depth in JSON":       {Limits{}, nested(300), "--max-depth"},
		"depth of the parser": {Limits{}, nested(1_000_000), "--max-depth"},
		"depth by aliases":    {Limits{Depth: 5}, "a: &a [[[x]]]\nb: [[[*a]]]", "--max-depth"},
		"billion laughs":      {Limits{}, bomb, "--max-alias-size"},
		"one long scalar":     {Limits{AliasBytes: 1000}, "a: &a " + strings.Repeat("x", 600) + "\nb: [*a, *a]", "--max-alias-size"},
	} {
		t.Run(name, func(t *testing.T) {
			_, problems := Reader{Limits: c.limits}.Read("test.yaml", []byte(c.text))
			requireProblem(t, problems, "error", "limit of", c.flag)
		})
	}

	t.Run("problems", func(t *testing.T) {
		_, problems := read("resources:\n" + strings.Repeat("- {$Cluster, name: a, typo: 1}\n", maxProblems+7))
		requireProblem(t, problems[maxProblems:], "7 more errors")
	})
}
