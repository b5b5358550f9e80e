package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	yamlv3 "go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
)

// A manifest is a Kubernetes object in a file.
type manifest struct {
	file string
	node *yamlv3.Node
}

func (m manifest) text(key string) string {
	return cmp.Or(child(m.node, key), &yamlv3.Node{}).Value
}

func (m manifest) ofGatewayAPI() bool {
	return strings.HasPrefix(m.text("apiVersion"), gatewayv1.GroupName+"/")
}

// child returns the value of a key or an index, or nil.
func child(n *yamlv3.Node, step string) *yamlv3.Node {
	if i, err := strconv.Atoi(step); err == nil && n.Kind == yamlv3.SequenceNode && i < len(n.Content) {
		return n.Content[i]
	}
	for i := 0; n.Kind == yamlv3.MappingNode && i+1 < len(n.Content); i += 2 {
		if n.Content[i].Value == step {
			return n.Content[i+1]
		}
	}
	return nil
}

// fieldPath fits the first field that a message names, as in spec.rules[0].matches.
var fieldPath = regexp.MustCompile(`\b(spec|metadata)(\.\w+|\[\d+\])+`)

// problem places a message at the field that it names, or else at the object.
func (m manifest) problem(severity config.Severity, format string, args ...any) config.Problem {
	message, at := fmt.Sprintf(format, args...), m.node
	for _, step := range strings.FieldsFunc(fieldPath.FindString(message), func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		next := child(at, step)
		if next == nil {
			break
		}
		at = next
	}
	return config.Problem{Severity: severity, Position: config.Position{File: m.file, Line: at.Line, Column: at.Column}, Message: message}
}

// splitManifests returns the Kubernetes objects in a file, other than EnvoyConfigs, and the file
// without them, which is nil if nothing is left. A file that is no YAML is left for the gate to report.
func splitManifests(d source.Document) (manifests []manifest, rest []byte) {
	if utf8.Valid(d.Data) && !bytes.Contains(d.Data, []byte("apiVersion")) {
		return nil, d.Data // plain Envoy config can be large, and need not be parsed twice
	}
	var tops []manifest
	for decoder := yamlv3.NewDecoder(bytes.NewReader(d.Data)); ; {
		var document yamlv3.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, d.Data
		}
		if top := document.Content[0]; top.Tag != "!!null" {
			tops = append(tops, manifest{d.Name, top})
		}
	}
	// What is taken out leaves empty lines, so that problems in the rest keep their places.
	lines, left := bytes.SplitAfter(d.Data, []byte("\n")), len(tops) == 0
	for i, top := range tops {
		objects := []manifest{top}
		if items := child(top.node, "items"); items != nil && strings.HasSuffix(top.text("kind"), "List") {
			objects = nil
			for _, item := range items.Content {
				objects = append(objects, manifest{d.Name, item})
			}
		}
		foreign := slices.DeleteFunc(slices.Clone(objects), func(m manifest) bool { return m.text("apiVersion") == "" || m.text("kind") == "EnvoyConfig" })
		if manifests = append(manifests, foreign...); len(foreign) < len(objects) {
			left = true
			continue
		}
		end := len(lines)
		if i+1 < len(tops) {
			end = min(tops[i+1].node.Line-1, end)
		}
		for n := top.node.Line - 1; n < end; n++ {
			if !bytes.HasPrefix(lines[n], []byte("---")) {
				lines[n] = []byte("\n")
			}
		}
	}
	if !left {
		return manifests, nil
	}
	return manifests, append([]byte{}, bytes.Join(lines, nil)...)
}

// decode returns nil for an object of a kind that is not read.
func (m manifest) decode() (*translate.Object, config.Problems) {
	i := slices.IndexFunc(kinds, func(k kind) bool {
		return k.name == m.text("kind") && (k.core && m.text("apiVersion") == "v1" || !k.core && m.ofGatewayAPI())
	})
	if i < 0 && m.ofGatewayAPI() {
		return nil, config.Problems{m.problem(config.Error, "the Gateway API has no kind %q", m.text("kind"))}
	} else if i < 0 {
		// Other APIs have kinds of these names too, such as Istio's Gateway, but not with these fields.
		if spec := child(m.node, "spec"); spec != nil && (child(spec, "parentRefs") != nil || child(spec, "gatewayClassName") != nil) {
			return nil, config.Problems{m.problem(config.Warning, "this %s is ignored: its apiVersion is %s, and the Gateway API's is %s",
				m.text("kind"), m.text("apiVersion"), gatewayv1.GroupVersion)}
		}
		return nil, nil
	}
	object := kinds[i].object.DeepCopyObject().(metav1.Object)
	// It is read as kubectl and the API server would read it.
	text, err := yamlv3.Marshal(m.node)
	if err == nil {
		text, err = yaml.YAMLToJSONStrict(text)
	}
	var unknown []error
	if err == nil {
		unknown, err = json.UnmarshalStrict(text, object)
	}
	if name := object.GetName(); err == nil && validation.IsDNS1123Subdomain(name) != nil {
		err = fmt.Errorf("metadata.name is %q; it must be lower-case letters, digits, hyphens and dots", name)
	}
	var problems config.Problems
	for _, err := range append(unknown, err) {
		if err != nil {
			problems = append(problems, m.problem(config.Error, "%s: %v", kinds[i].name, err))
		}
	}
	if err != nil {
		return nil, problems
	}
	o := translate.Strip(object)
	if o.Namespace = cmp.Or(o.Namespace, metav1.NamespaceDefault); o.Kind == translate.KindGatewayClass || o.Kind == translate.KindNamespace {
		o.Namespace = ""
	}
	if object.GetCreationTimestamp().Time.IsZero() {
		o.Created = math.MaxInt64 // it has yet to be applied, so it loses a conflict with one that has been
	}
	if namespace, ok := o.Spec.(*translate.Namespace); ok {
		namespace.Labels = labels.Merge(namespace.Labels, labels.Set{corev1.LabelMetadataName: o.Name})
	}
	return o, problems
}
