//go:build linux

package node

import (
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

// variables is the environment of a container.
type variables map[string]string

var reference = regexp.MustCompile(`\$\$|\$\([^)]+\)`)

// expand replaces each $(NAME) that is set, and turns $$ into $.
func (v variables) expand(text string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, ok := v[match[2:len(match)-1]]; ok {
			return value
		}
		return match
	})
}

func (v variables) list() (list []string) {
	for name, value := range v {
		list = append(list, name+"="+value)
	}
	return list
}

func (c *container) variables(image Image) (variables, error) {
	if len(c.EnvFrom) > 0 {
		return nil, notSimulated("envFrom")
	}
	v := variables{
		"PATH": searchPath, "HOSTNAME": c.pod.hostname(),
		"KUBERNETES_SERVICE_HOST": controlplane.ServiceIP, "KUBERNETES_SERVICE_PORT": "443",
	}
	for _, pair := range image.Env {
		name, value, _ := strings.Cut(pair, "=")
		v[name] = value
	}
	for _, variable := range c.Env {
		value, err := v.expand(variable.Value), error(nil)
		if variable.ValueFrom != nil {
			value, err = c.pod.lookUp(variable.ValueFrom)
		}
		if err != nil {
			return nil, fmt.Errorf("the variable %s: %w", variable.Name, err)
		}
		v[variable.Name] = value
	}
	return v, nil
}

func (p *pod) lookUp(source *corev1.EnvVarSource) (string, error) {
	pick := func(data map[string]string, err error, key string, optional *bool) (string, error) {
		value, ok := data[key]
		if err == nil && !ok && !ptr.Deref(optional, false) {
			err = fmt.Errorf("the key %s is missing", key)
		}
		return value, err
	}
	switch secret, configMap := source.SecretKeyRef, source.ConfigMapKeyRef; {
	case source.FieldRef != nil:
		return p.field(source.FieldRef.FieldPath)
	case secret != nil:
		data, err := p.data(p.node.secrets, "Secret", secret.Name, secret.Optional)
		return pick(data, err, secret.Key, secret.Optional)
	case configMap != nil:
		data, err := p.data(p.node.configMaps, "ConfigMap", configMap.Name, configMap.Optional)
		return pick(data, err, configMap.Key, configMap.Optional)
	}
	return "", notSimulated("this kind of valueFrom")
}

// field returns a value of the downward API.
func (p *pod) field(path string) (string, error) {
	if key, ok := strings.CutPrefix(path, "metadata.labels['"); ok {
		return p.Labels[strings.TrimSuffix(key, "']")], nil
	}
	if key, ok := strings.CutPrefix(path, "metadata.annotations['"); ok {
		return p.Annotations[strings.TrimSuffix(key, "']")], nil
	}
	value, ok := map[string]string{
		"metadata.name": p.Name, "metadata.namespace": p.Namespace, "metadata.uid": string(p.UID),
		"spec.nodeName": Name, "spec.serviceAccountName": p.Spec.ServiceAccountName,
		"status.hostIP": IP, "status.podIP": p.ip.String(), "status.podIPs": p.ip.String(),
	}[path]
	if !ok {
		return "", notSimulated("the field " + path)
	}
	return value, nil
}
