package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

const allTypes = "all"

func newGetCommand() *cobra.Command {
	types := append(stringsOf(discovery.Types()), allTypes)
	cmd := &cobra.Command{
		Use:   "get TYPE [NAME]",
		Short: "Print what is served, and where it came from",
		Long: `Print served resources as YAML that pilot reads back, each under a comment that says where it is
written, what it overrides and what patches it. Sensitive values are redacted. Without --proxy, a
resource that only some proxies get is printed inside an EnvoyConfig with its match, virtual hosts
are printed apart from the routes that they join, and drains are not shown.

TYPE is one of these, in the singular, the plural or as its xDS name (cds):
  ` + strings.Join(types, ", ") + readExitCodes,
		Example: `  pilot get clusters
  pilot get route web --proxy edge-7
  pilot get all > served.yaml`,
		Args: cobra.RangeArgs(1, 2),
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	proxy := cmd.Flags().String("proxy", "", "print what is meant for the proxy with this node `ID`")
	completeFlag(cmd, "proxy", servers.completeProxies)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return types, cobra.ShellCompDirectiveNoFileComp
		}
		typeName, err := parseType(args[0])
		if err != nil || len(args) > 1 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return suggest(cmd, servers, get("/resources", "type", typeName, "proxy", *proxy), typed, func(list api.ResourceList) (names []string) {
			for _, r := range list.Resources {
				names = append(names, r.Name)
			}
			return names
		})
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		typeName, err := parseType(args[0])
		if err != nil {
			return usageError("%w: use one of %s", err, strings.Join(types, ", "))
		}
		find := servers.replicas
		if *proxy != "" { // it may be on any replica of the fleet
			find = servers.members
		}
		replicas, err := find(cmd.Context())
		if err != nil {
			return err
		}
		name := strings.Join(args[1:], "")
		answers, missed := askAny[api.ResourceList](cmd.Context(), replicas, get("/resources", "type", typeName, "name", name, "proxy", *proxy))
		if len(answers) == 0 {
			return missed
		}
		list, missed := answers[0].Value, excuseUnlisted(cmd, missed)
		warnOfDisagreement(cmd, answers, func(l api.ResourceList) string { return l.Revision })
		if *format == outputJSON {
			return errors.Join(printJSON(cmd.OutOrStdout(), list), missed)
		}
		if len(list.Resources) == 0 {
			screenOf(cmd.ErrOrStderr()).line("Nothing of that type is served.")
		}
		return errors.Join(screenOf(cmd.OutOrStdout()).resources(list.Resources), missed)
	}
	return cmd
}

// parseType returns the API's name for a type, which is empty for all of them.
func parseType(text string) (string, error) {
	services := map[string]discovery.Type{
		"cds": discovery.Cluster, "eds": discovery.Endpoint, "leds": discovery.LocalityEndpoint, "sds": discovery.Secret,
		"lds": discovery.Listener, "srds": discovery.ScopedRoute, "rds": discovery.Route, "vhds": discovery.VirtualHost,
		"ecds": discovery.Extension, "rtds": discovery.Runtime,
	}
	name := strings.ToLower(text)
	if t, ok := services[name]; ok {
		return t.String(), nil
	}
	if name == allTypes {
		return "", nil
	}
	if name = strings.TrimSuffix(name, "s"); slices.Contains(stringsOf(discovery.Types()), name) {
		return name, nil
	}
	return "", fmt.Errorf("unknown type %q", text)
}

// warnOfDisagreement warns of replicas that serve another revision than the first,
// for commands that print only the first replica's answer.
func warnOfDisagreement[T any](cmd *cobra.Command, answers []answer[T], revision func(T) string) {
	first := answers[0]
	for _, a := range answers[1:] {
		if revision(a.Value) != revision(first.Value) {
			warn(cmd, "this is from %s, which serves revision %s, but %s serves %s",
				first.Replica, revision(first.Value), a.Replica, revision(a.Value))
		}
	}
}

func (s screen) resources(resources []api.Resource) error {
	for i, r := range resources {
		body := r.Body
		if r.Scope != "" {
			var err error
			if body, err = envoyConfigOf(r, fmt.Sprintf("%s-%d", r.Type, i+1)); err != nil {
				return err
			}
		}
		text, err := toYAML(body)
		if err != nil {
			return err
		}
		if i > 0 {
			s.line("---")
		}
		comment := func(text string) { s.line("%s", s.dim("# "+strings.Join(strings.Fields(text), " "))) }
		comment(r.Describe())
		for _, other := range r.Overrides {
			comment("overrides " + other.Describe())
		}
		for _, patch := range r.Patches {
			comment("patched by " + patch)
		}
		for _, host := range r.Hosts {
			comment("joined by " + host.Describe())
		}
		if r.Redacted {
			comment("sensitive values are redacted")
		}
		s.line("%s", text)
	}
	return nil
}

func envoyConfigOf(r api.Resource, name string) (json.RawMessage, error) {
	spec, err := json.Marshal(struct {
		Match     json.RawMessage   `json:"match,omitempty"`
		Priority  int               `json:"priority,omitempty"`
		Resources []json.RawMessage `json:"resources"`
	}{r.Match, r.Priority, []json.RawMessage{r.Body}})
	return fmt.Appendf(nil, `{"apiVersion": "xdspilot.dev/v1", "kind": "EnvoyConfig", "metadata": {"name": %q}, "spec": %s}`, name, spec), err
}

// toYAML keeps the order of the fields, and needs no knowledge of their types,
// some of which only the server may have.
func toYAML(data json.RawMessage) (string, error) {
	var root yaml.Node
	if err := yaml.Unmarshal(data, &root); err != nil {
		return "", err
	}
	restyle(&root)
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&root), encoder.Close())
	return strings.TrimSuffix(text.String(), "\n"), err
}

// olderBoolean matches what the encoder would leave bare, but Envoy reads as a boolean.
var olderBoolean = regexp.MustCompile(`(?i)^(y|n|yes|no|on|off)$`)

func restyle(node *yaml.Node) {
	if !strings.HasPrefix(node.Value, "@") && !strings.HasSuffix(node.Value, "\n\n") && !olderBoolean.MatchString(node.Value) {
		node.Style = 0
	}
	for _, child := range node.Content {
		restyle(child)
	}
}
