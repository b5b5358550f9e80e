package admin

import (
	"cmp"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// EnvoyAPI returns the version of the Envoy API in this binary, such as
// "v1.40.0". Its module is numbered after the Envoy release that it comes from.
var EnvoyAPI = sync.OnceValue(func() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/envoyproxy/go-control-plane/envoy" {
				return module.Version
			}
		}
	}
	return ""
})

// agentOf names the software of a node, as in "envoy 1.40.0".
func agentOf(node *corev3.Node) string {
	version := node.GetUserAgentVersion()
	if v := node.GetUserAgentBuildVersion().GetVersion(); v != nil {
		version = fmt.Sprintf("%d.%d.%d", v.GetMajorNumber(), v.GetMinorNumber(), v.GetPatch())
	}
	return rollout.Printable(strings.TrimSpace(node.GetUserAgentName() + " " + version))
}

// listAgents takes the number of streams of each. It lists those that are older than our API first,
// and then the most common.
func listAgents(counts map[string]int) []api.Agent {
	delete(counts, "")
	var older, others []api.Agent
	for _, name := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) }) {
		if agent := (api.Agent{Name: name, Count: counts[name], Older: olderThanAPI(name)}); agent.Older {
			older = append(older, agent)
		} else {
			others = append(others, agent)
		}
	}
	return firstOf(append(older, others...), maxProblems)
}

// olderThanAPI ignores the patch number, since a patch release adds no fields.
func olderThanAPI(agent string) bool {
	var theirs, ours [2]int
	_, notEnvoy := fmt.Sscanf(agent, "envoy %d.%d", &theirs[0], &theirs[1])
	_, unknown := fmt.Sscanf(EnvoyAPI(), "v%d.%d", &ours[0], &ours[1])
	return notEnvoy == nil && unknown == nil && slices.Compare(theirs[:], ours[:]) < 0
}

func agentWarnings(agents []api.Agent) (warnings []api.Problem) {
	for _, agent := range firstOf(agents, maxListed) {
		if agent.Older {
			warnings = append(warnings, warning("some proxies run %s, which is older than this server's Envoy API (%s): "+
				"they silently drop newer fields unless started with --reject-unknown-dynamic-fields; "+
				"check the config with pilot validate --envoy", agent.Name, EnvoyAPI()))
		}
	}
	return warnings
}
