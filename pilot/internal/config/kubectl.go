package config

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// warnIfKubectlChanges warns of a scalar that is read as text here, but that
// kubectl would take for a number or a boolean and then spell differently.
func (d *decoder) warnIfKubectlChanges(n *node) {
	if !d.byKubectl || n.Kind != yaml.ScalarNode || n.Style != 0 || isNull(n) {
		return
	}
	if _, isBool := parseBool(n.Value); !isBool && !strings.ContainsAny(n.Value[:1], "0123456789+-.") {
		return
	}
	sent, err := kubeyaml.YAMLToJSON([]byte(n.Value))
	if err != nil || !strings.ContainsAny(string(sent[:1]), "0123456789-tf") || string(sent) == n.Value {
		return
	}
	message := fmt.Sprintf("kubectl would change %s to %s", n.Value, sent)
	if d.sensitive {
		message = "kubectl would take the value for a number or a boolean, and change it"
	}
	d.add(Problem{Severity: Warning, Position: positionOf(n), Path: d.trail.String(), Message: message, Suggestion: "put it in quotes"})
}

// warnIfKubectlChangesAny does so for all the text in a value that has no schema.
func (d *decoder) warnIfKubectlChangesAny() {
	switch n := d.trail.node(); {
	case !d.byKubectl:
	case n.Kind == yaml.SequenceNode:
		d.each(d.warnIfKubectlChangesAny)
	case n.Kind == yaml.MappingNode:
		for key, value := range entries(n) {
			d.push(step{key: key, value: value})
			d.warnIfKubectlChanges(key)
			d.warnIfKubectlChangesAny()
			d.pop()
		}
	case freeValue(n).GetStringValue() != "":
		d.warnIfKubectlChanges(n)
	}
}
