package config

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

var neverFolds = spanSizes{file: 1 << 40}

// tinySpans fold even the lists of a few lines.
func tinySpans(most int) spanSizes { return spanSizes{file: 1, least: 1, usual: most / 2, most: most} }

// outcome describes all that a reader makes of a text, and counts the spans that it has used.
func outcome(r Reader, text string) (lines []string, spans int, file *File) {
	b, problems := r.read("test.yaml", []byte(text))
	for _, p := range problems {
		p.Source = "" // a fold that is hidden hides its comments too
		lines = append(lines, p.Detail())
	}
	slices.Sort(lines)
	lines = append(lines, fmt.Sprint(b.incomplete, b.file.Static, b.file.Bootstrap))
	for _, resource := range resourcesOf(b.file) {
		o := OriginOf(resource)
		lines = append(lines, fmt.Sprint(resource.Key(), resource.Version(), resource.References(), resource.Sensitive(), o.Address(), o.Errorf("name", "")))
	}
	var describe func(n *node)
	describe = func(n *node) {
		at := positionOf(n)
		if n.Value == "" && isNull(n) {
			at = Position{} // it has no text, so the parser puts it at the next
		}
		lines = append(lines, fmt.Sprintf("%v %d %d %d %q", at, n.Kind, n.Style, n.tag, n.Value))
		children := n.Content
		if n.folded {
			children = slices.Collect(items(n))
		}
		for _, child := range children {
			describe(child)
		}
		lines = append(lines, "end")
	}
	for i := range b.index {
		describe(b.src.document(i))
	}
	return lines, len(b.src.spans), b.file
}

func requireSameAsWhole(t rapid.TB, r Reader, text string) (spans int, file *File) {
	t.Helper()
	got, spans, file := outcome(r, text)
	r.spanSizes, r.Memory = neverFolds, nil
	want, _, whole := outcome(r, text)
	if isJSON([]byte(text)) && len(whole.Groups) == 0 && len(file.Groups) == 0 {
		return spans, file // a large file that is skipped is not judged further
	}
	isSyntaxError := func(line string) bool { return strings.Contains(line, "error: invalid YAML") }
	if slices.ContainsFunc(want, isSyntaxError) && slices.ContainsFunc(got, isSyntaxError) {
		return spans, file // which of two faults the parser reports depends on how far it has looked ahead
	}
	if !slices.Equal(want, got) {
		t.Fatalf("(-whole +folded):\n%s\nin:\n%s", cmp.Diff(want, got), text)
	}
	return spans, file
}

// notation has the forms of YAML in which a dash or a bracket is not what it seems.
const notation = `resources:
- $Runtime
  name: a
  layer:
    shared: &shared {x: [1, 2]}
    plain:
    - one
      - still one
    -
    - - nested
      - list
    # a comment
    - k: v
      l:
      - *shared
      - <<: *shared
    - |+
      - kept

    - "a long
      - quoted"
    - !!float 1.5
    - &shared again
    - *shared
    quoted: "a
    - b
    - c"
    text: |
      - not
      - [a, list]
    flow: [a, it's, "b, ]", 'c'', [', {d: [e, f]}, g: h, # i, j
      [k, l], é, *shared, "m":n, ]
    anchored: &list
      - a
      - [b, c]
    merged: {<<: [{a: b}, {c: d}], e: *list}
    !ignore gone: [secret, too]
---
- {$Runtime, name: b, layer: {a: [1, 2, 3]}}
- {$Runtime, name: c, layer: {a: *list}}
`

func host(i int) string {
	return fmt.Sprintf(`{name: h%d, domains: [h%[1]d.test], routes: [{match: {prefix: /a}, route: {cluster: c%[1]d, retry_policy: *retries}}, {match: {prefix: /}, direct_response: {status: 200, body: {inline_string: ok}}}]}`, i)
}

func hostLines(indent string, n int) (lines string) {
	for i := range n {
		lines += indent + "- " + host(i) + "\n"
	}
	return lines
}

const retries = "!ignore retries: &retries {num_retries: 2}\n"

var foldSeeds = map[string]string{
	"notation": notation,
	"routes":   retries + "resources:\n- $Routes\n  name: web\n  validate_clusters: true\n  virtual_hosts:\n" + hostLines("  ", 5),
	"bootstrap": retries + `stats_sinks: [{name: s, typed_config: {"@type": type.googleapis.com/envoy.config.metrics.v3.StatsdSink, tcp_cluster_name: b}}]
static_resources:
  clusters:
  - {name: a, type: EDS, eds_cluster_config: {eds_config: {api_config_source: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: c}}]}}}}
  - {name: b}
  - {name: c}
  - {name: d}
  listeners:
  - address: {socket_address: {address: 127.0.0.1, port_value: 0}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          $Manager
          stat_prefix: a
          http_filters: [$Router]
          route_config:
            virtual_hosts:
` + hostLines("            ", 4) + `  - address: {socket_address: {address: 127.0.0.1, port_value: 0}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          $Manager
          stat_prefix: b
          http_filters: [$Router]
          route_config:
            name: not-lifted
            vhds: {config_source: {ads: {}}}
            virtual_hosts:
` + hostLines("            ", 4),
	"JSON": `{"resources": [{$Cluster, "name": "a"}, {$Cluster, "name": "é"},
	{$Routes, "name": "web", "virtualHosts": [{"name": "a", "domains": ["a"]}, {"name": "b", "domains": ["b", "c"]}]},
	{$Runtime, "name": "a", "layer": {"a": [1.5, null, "\"],", [true, {}]]}}, {$Secret, "name": "s", "generic_secret": {"secret": {"inline_string": "x"}}}]}`,
	"EnvoyConfig": envoyConfigHead + "spec:\n  match: {id: [a, b, c]}\n  resources:\n  - {$Cluster, name: a}\n  - {$Wrapper, ttl: 1m, resource: {$Cluster, name: b}}\n  - [{$Cluster, name: c}]\n",
}

func TestFoldedListsAreReadAsTheWholeIs(t *testing.T) {
	for name, seed := range foldSeeds {
		folded := 0
		for most := 4; most < 5000; most += most / 2 {
			spans, _ := requireSameAsWhole(t, Reader{Checker: Rules, spanSizes: tinySpans(most)}, short.Replace(seed))
			folded += spans
		}
		if _, problems := read(seed); folded == 0 || problems.HasErrors() {
			t.Errorf("%s: %d spans were used, and the problems are %v", name, folded, problems)
		}
	}
}

func TestEnvoyExamplesAreReadTheSameWhenFolded(t *testing.T) {
	for name, text := range envoyExamples(t) {
		spans, _ := requireSameAsWhole(t, Reader{Checker: Rules, spanSizes: tinySpans(600)}, string(text))
		if guessed := len(findSpans(text, isJSON(text), tinySpans(600))); spans < guessed {
			t.Logf("%s: only %d of %d spans were confirmed", name, spans, guessed)
		}
	}
}

// Each edit is read with the memory of the texts before it, as a server would.
func TestMangledConfigsAreReadTheSameWhenFolded(t *testing.T) {
	word := regexp.MustCompile(`[\w./@$-]+|\n *|(?s:.)`)
	odd := []string{
		"", " ", "\n", "\n\n", "\n- ", "\n  - ", "\n    - ", "- ", "0", `"`, "'", "[", "]", "{", "}", ",", ":", ": ", "? ", "#", " # ", "|", ">-\n", "\t", "\n\t",
		"&shared ", "&retries ", "*shared", "*retries", "<<", "!ignore ", "!x", "\n---\n", "\n...\n", "\n%", `\`, "é", "\xff", "h1.test", "virtualHosts",
	}
	seeds := []string{notation}
	for _, name := range []string{"notation", "routes", "bootstrap", "JSON", "EnvoyConfig"} {
		seeds = append(seeds, foldSeeds[name])
	}
	rapid.Check(t, func(t *rapid.T) {
		reader := Reader{Checker: Rules, Memory: new(Memory), spanSizes: tinySpans(rapid.SampledFrom([]int{4, 16, 60, 250, 500, 4000}).Draw(t, "span"))}
		words := word.FindAllString(rapid.SampledFrom(seeds).Draw(t, "seed"), -1)
		_, first := requireSameAsWhole(t, reader, short.Replace(strings.Join(words, "")))
		replacements := rapid.OneOf(rapid.SampledFrom(odd), rapid.SampledFrom(words))
		for range 2 {
			edited := slices.Clone(words)
			for range rapid.IntRange(1, 2).Draw(t, "edits") {
				at := int(rapid.Uint32().Draw(t, "place") * 2654435761 % uint32(len(edited))) // rapid favours small numbers
				edited = slices.Replace(edited, at, at+rapid.IntRange(0, 1).Draw(t, "replaced"), replacements.Draw(t, "word"))
			}
			requireSameAsWhole(t, reader, short.Replace(strings.Join(edited, "")))
		}
		runtime.KeepAlive(first)
	})
}

// Short texts of random marks reach the corners of the grammar that edits of a config do not.
func TestRandomYAMLIsReadTheSameWhenFolded(t *testing.T) {
	starts := []string{"- ", "- ", "- ", "-", "- - ", "k: ", "l:", "- k: ", "- k:", "? ", ": ", "", "# ", "---", "<<: "}
	values := []string{"a", "a", "0", "b c", "é", `"a"`, `'a'`, "[a, b]", "[0, [a,b], {k: v},]", "{k: [a, b]}", "*x", "&x a", "&x", "!t", "|", "|+", ">2", ""}
	marks := []string{"[", "]", "{", "}", ",", ", ", ":", ": ", "? ", `"`, "'", " #", "#", "\t", " ", "-", `\`, "\n", "*x", "0"}
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		pick := func(from []string) string { return from[random.IntN(len(from))] }
		for range 20 {
			text := pick([]string{"", "k:\n", "- &x [y]\n", "j: &x {m: n}\nk:\n", "k: [\n"})
			for range 1 + random.IntN(5) {
				text += pick([]string{"", "", "", " ", "  ", "  ", "    "}) + pick(starts) + pick(values)
				for random.IntN(4) == 0 {
					text += pick(marks) + pick(values)
				}
				text += "\n"
			}
			requireSameAsWhole(t, Reader{spanSizes: tinySpans(2 + random.IntN(30))}, text+pick([]string{"", "", "", "]", "- a"}))
		}
	})
}

func FuzzFolding(f *testing.F) {
	for _, seed := range foldSeeds {
		f.Add(short.Replace(seed), uint8(30))
	}
	f.Fuzz(func(t *testing.T, text string, most uint8) {
		requireSameAsWhole(t, Reader{Limits: Limits{AliasBytes: 1 << 16}, Checker: Rules, spanSizes: tinySpans(2 + int(most))}, text)
	})
}

func TestAnEditOfAnAnchorReachesUnchangedParts(t *testing.T) {
	reader := Reader{Checker: Rules, Memory: new(Memory), spanSizes: tinySpans(500)}
	text := short.Replace(foldSeeds["routes"])
	_, before := requireSameAsWhole(t, reader, text)
	_, after := requireSameAsWhole(t, reader, strings.Replace(text, "num_retries: 2", "num_retries: 3", 1))
	if resourcesOf(before)[0].Equal(resourcesOf(after)[0]) {
		t.Error("the routes are as they were")
	}
}

func TestAliasesInUnchangedPartsCountTowardsTheLimit(t *testing.T) {
	// An alias of the retry policy adds 60 bytes.
	reader := Reader{Limits: Limits{AliasBytes: 5 * 60}, Checker: Rules, Memory: new(Memory), spanSizes: tinySpans(250)}
	text := short.Replace(foldSeeds["routes"])
	first, problems := reader.Read("test.yaml", []byte(text))
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	_, problems = reader.Read("test.yaml", []byte(text+"  - "+host(5)+"\n"))
	requireProblem(t, problems, "aliases expand to more than the limit")
	runtime.KeepAlive(first)
}

func TestSecretsInUnchangedPartsStayHidden(t *testing.T) {
	reader := Reader{Checker: Rules, Memory: new(Memory), spanSizes: tinySpans(250)}
	text := short.Replace("resources:\n- {$Secret, name: a, generic_secret: {secret: {filename: hunter2}}}\n")
	first, _ := reader.Read("test.yaml", []byte(text))
	second, _ := reader.Read("test.yaml", []byte("# edited\n"+text))
	if p := OriginOf(resourcesOf(second)[0]).Errorf("name", "wrong"); p.Line != 3 || strings.Contains(p.Detail(), "hunter2") {
		t.Errorf("got %s", p.Detail())
	}
	runtime.KeepAlive(first)
}

func TestMemoryKeepsNothingOfAFileThatIsOutOfUse(t *testing.T) {
	reader := Reader{Checker: Rules, Memory: new(Memory), spanSizes: tinySpans(250)}
	pieces := func() (n int) {
		runtime.GC()
		for range reader.Memory.pieces.Range {
			n++
		}
		return n
	}
	file, _ := reader.Read("test.yaml", []byte(short.Replace(foldSeeds["routes"])))
	if pieces() == 0 {
		t.Error("nothing is kept of a file that is in use")
	}
	runtime.KeepAlive(file)
	for collections := 0; pieces() > 0; collections++ {
		if collections == 1000 {
			t.Fatal("its parts are still kept")
		}
	}
}

// The syntax error is found in one part, without a parse of all that comes before it.
func TestASyntaxErrorInALongListHasItsOwnLine(t *testing.T) {
	text := short.Replace(retries+"resources:\n- $Routes\n  name: web\n  virtual_hosts:\n") + hostLines("  ", 20) + "  - name: a: b\n" + hostLines("  ", 2)
	reader := Reader{Checker: Rules, spanSizes: tinySpans(250)}
	spans, _ := requireSameAsWhole(t, reader, text)
	_, problems := reader.Read("test.yaml", []byte(text))
	if requireProblem(t, problems, "test.yaml:26:12", "invalid YAML"); spans < 5 {
		t.Errorf("%d spans were used", spans)
	}
}

func TestLargeJSONIsSkimmedOnlyIfItIsNoConfig(t *testing.T) {
	for text, isConfig := range map[string]bool{
		`{"a": {"resources": [{$Cluster}]}, "b": "kind"}`:           false,
		`[{"a": {$Cluster}}, [{$Cluster}]]`:                         false,
		`{"a": "\":", "re\u0073ources": [{$Cluster, "name": "a"}]}`: true,
		`{"statci_resources": {}}`:                                  true,
		`[1, {$Cluster, "name": "a"}]`:                              true,
	} {
		data := []byte(short.Replace(text))
		file, _ := Reader{spanSizes: tinySpans(8)}.Read("test.json", data)
		if skimmed := skimJSON(data) != nil; skimmed == isConfig || len(file.Groups) > 0 != isConfig {
			t.Errorf("%s: skimmed is %v, with %d groups", text, skimmed, len(file.Groups))
		}
	}
	_, problems := Reader{spanSizes: tinySpans(8)}.Read("test.json", []byte(`{"clusters": [1]}`))
	requireProblem(t, problems, "skipped", "belong under static_resources")
}

// No rule is reported at a value that was misread, even where another alias of it is read well.
func TestAPartWhoseRulesWereSkippedIsReadAgain(t *testing.T) {
	reader := Reader{Checker: Rules, Memory: new(Memory), spanSizes: tinySpans(150)}
	const head, misread = "!ignore zero: &zero 0s\nresources:\n", "- {$Cluster, name: a, per_connection_buffer_limit_bytes: *zero}\n"
	const invalid = "- {$Cluster, name: b, connect_timeout: *zero}\n"
	first, _ := reader.Read("test.yaml", []byte(short.Replace(head+misread+invalid)))
	_, problems := reader.Read("test.yaml", []byte(short.Replace(head+invalid)))
	requireProblem(t, problems, "connect_timeout")
	runtime.KeepAlive(first)
}
