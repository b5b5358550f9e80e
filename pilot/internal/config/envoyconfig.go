package config

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	apiGroup        = "xdspilot.dev"
	apiVersion      = apiGroup + "/v1"
	envoyConfigKind = "EnvoyConfig"
)

// isEnvoyConfig accepts a document with either the right kind or the right API
// group, so that a slip in the other is an error and not a skipped document.
func isEnvoyConfig(n *node) bool {
	kind := text(n, "kind")
	return kind == envoyConfigKind || strings.HasPrefix(text(n, "apiVersion"), apiGroup) && kind != envoyConfigKind+"List"
}

func (b *fileBuilder) envoyConfig() {
	n := b.trail.node()
	if text(n, "apiVersion") != apiVersion {
		b.errorf("apiVersion", "apiVersion must be %s", apiVersion)
	}
	if text(n, "kind") != envoyConfigKind {
		b.errorf("kind", "kind must be %s", envoyConfigKind)
	}
	metadata := lookup(n, "metadata")
	if metadata != nil {
		// Kubernetes keeps a copy of the spec in an annotation.
		b.src.hideLine(metadata.Line)
	}
	b.addGroup(Group{Name: text(metadata, "name"), Namespace: text(metadata, "namespace")})
	group := &b.file.Groups[b.group]
	b.fields(map[string]func(){
		"apiVersion": b.ignore,
		"kind":       b.ignore,
		"metadata":   b.ignore,
		"status":     b.ignore,
		"spec": func() {
			b.byKubectl = b.kubectl
			defer func() { b.byKubectl = false }()
			b.fields(map[string]func(){
				"match":            func() { b.match(&group.Match) },
				"priority":         func() { group.Priority = b.priority() },
				"resources":        b.resources,
				"patches":          b.patches,
				"static_resources": func() { b.staticResources(nil) },
			})
		},
	})
	if group.Name == "" {
		b.errorf("metadata.name", "an EnvoyConfig needs a metadata.name")
	}
	if spec := lookup(n, "spec"); spec == nil || isNull(spec) {
		b.flag(Error, "spec", "an EnvoyConfig needs a spec", "for one that serves nothing, write spec: {}")
	}
}

func (b *fileBuilder) priority() int {
	n := b.trail.node()
	priority, err := strconv.ParseInt(integer(n), 10, 32)
	if err != nil && !isNull(n) {
		b.fail("priority must be a whole number that fits in 32 bits", "")
	}
	return int(priority)
}

func (b *fileBuilder) match(m *Match) {
	into := func(list *[]string) func() {
		return func() { *list = b.patterns() }
	}
	b.fields(map[string]func(){
		"id":         into(&m.ID),
		"cluster":    into(&m.Cluster),
		"identity":   into(&m.Identity),
		"user_agent": into(&m.UserAgent),
		"version":    func() { m.Version = b.versions() },
		"locality": func() {
			b.fields(map[string]func(){
				"region":   into(&m.Locality.Region),
				"zone":     into(&m.Locality.Zone),
				"sub_zone": into(&m.Locality.SubZone),
			})
		},
		"metadata": func() {
			m.Metadata = map[string][]string{}
			b.metadataPatterns("", m.Metadata)
		},
	})
}

// metadataPatterns flattens nested mappings into keys with dots.
func (b *fileBuilder) metadataPatterns(prefix string, into map[string][]string) {
	n := b.trail.node()
	if n.Kind != yaml.MappingNode && !isNull(n) {
		b.mismatch("a mapping")
	}
	for key, value := range entries(n) {
		b.push(step{key: key, value: value})
		b.warnIfKubectlChanges(key)
		if value.Kind == yaml.MappingNode && len(value.Content) > 0 {
			b.metadataPatterns(prefix+key.Value+".", into)
		} else {
			into[prefix+key.Value] = b.patterns()
		}
		b.pop()
	}
}

func (b *fileBuilder) versions() []string {
	versions := b.patterns()
	b.each(func() {
		n := b.trail.node()
		if _, ok := parseReleases(n.Value); !ok && n.Kind == yaml.ScalarNode && !isNull(n) {
			b.fail(b.quote(n)+" is not a release of Envoy, or a range that holds one", `write the likes of "1.36", "1.36.2", ">=1.37" or ">=1.35 <1.38"`)
		}
	})
	return versions
}

func (b *fileBuilder) patterns() []string {
	var patterns []string
	readable := true
	b.each(func() {
		if n := b.trail.node(); n.Kind != yaml.ScalarNode {
			readable = false
			b.mismatch("text or a list of texts")
		} else if !isNull(n) {
			b.warnIfKubectlChanges(n)
			patterns = append(patterns, n.Value)
		}
	})
	// An empty list could mean every proxy or none, and a wrong guess would reach them all.
	if len(patterns) == 0 && readable {
		key := b.trail[len(b.trail)-1].key.Value
		b.fail(fmt.Sprintf("%q lists no value", key), "to match any value, leave the key out")
	}
	return patterns
}
