package check

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

func (at site) checkManager(m *hcmv3.HttpConnectionManager) {
	at.checkHTTPFilters(m.GetHttpFilters(), "http_filters")
	if at.InGRPCListener() {
		return
	}
	if len(m.GetHttpFilters()) == 0 {
		at.warn("http_filters", "with no router filter, no request is answered", addRouter)
	}
	for i, upgrade := range m.GetUpgradeConfigs() {
		at.checkHTTPFilters(upgrade.GetFilters(), fmt.Sprintf("upgrade_configs[%d].filters", i))
	}
	checkUpgradesDiffer(at, m.GetUpgradeConfigs())
	at.notBoth("strip_any_host_port", m.GetStripAnyHostPort(), "strip_matching_host_port", m.GetStripMatchingHostPort())
	detects := len(m.GetOriginalIpDetectionExtensions()) > 0
	at.notBoth("original_ip_detection_extensions", detects, "use_remote_address", m.GetUseRemoteAddress().GetValue())
	at.notBoth("original_ip_detection_extensions", detects, "xff_num_trusted_hops", m.GetXffNumTrustedHops() > 0)
	if m.GetCommonHttpProtocolOptions().GetMaxResponseHeadersKb() != nil {
		at.refuse("common_http_protocol_options.max_response_headers_kb", "max_response_headers_kb cannot be set on a listener", "set it on the cluster")
	}
	if rds := m.GetRds(); rds != nil && rds.GetConfigSource() == nil && !strings.HasPrefix(rds.GetRouteConfigName(), "xdstp:") {
		at.refuse("rds", "rds needs a config_source", "add config_source: {ads: {}}")
	}
	if m.GetRouteConfig().GetVhds() != nil && !mayAskOnDemand(m) {
		at.warn("route_config.vhds", withoutOnDemand, addOnDemand)
	}
	at.checkInlineScopes(m.GetScopedRoutes().GetScopedRouteConfigurationsList())
}

const (
	withoutOnDemand = "without the on_demand filter Envoy asks for no virtual host by VHDS, and answers 404"
	addOnDemand     = "add envoy.filters.http.on_demand before the router"
)

func checkUpgradesDiffer[U interface{ GetUpgradeType() string }](at site, upgrades []U) {
	seen := map[string]bool{}
	for i, upgrade := range upgrades {
		name := strings.ToLower(upgrade.GetUpgradeType())
		if seen[name] {
			at.errorf(fmt.Sprintf("upgrade_configs[%d]", i), "the upgrade %q is listed twice", name)
		}
		seen[name] = true
	}
}

func (at site) checkInlineScopes(list *hcmv3.ScopedRouteConfigurationsList) {
	owners := map[string]string{}
	for i, scope := range list.GetScopedRouteConfigurations() {
		path, key := fmt.Sprintf("scoped_routes.scoped_route_configurations_list.scoped_route_configurations[%d]", i), scopeKey(scope)
		if scope.GetRouteConfiguration() == nil || scope.GetRouteConfigurationName() != "" {
			at.refuse(path, "a scope that is written in a listener needs its route_configuration inline", "to name routes, serve the scopes by scoped_rds")
		}
		if owner, taken := owners[key]; taken {
			at.warnf(path+".key", "scope %q has the key %s already, so only one of them is used", owner, key)
		}
		owners[key] = scope.GetName()
	}
}

// formatCommand matches %% and the likes of %REQ(x-id):10%.
var formatCommand = regexp.MustCompile(`%%|%[A-Z0-9_]+(?s:\(.*?\))?(?::[0-9]+)?%`)

// checkFormat checks the syntax of an access log format or a header's value.
// Which commands exist depends on the proxy's build.
func (at site) checkFormat(format, path string) {
	if strings.Contains(format, "%") && strings.Contains(formatCommand.ReplaceAllString(format, ""), "%") {
		at.refuse(path, "a % starts no command such as %REQ(x-id)%", "for a percent sign, write %%")
	}
}

func (at site) checkFormats(f *corev3.SubstitutionFormatString) {
	at.checkFormat(f.GetTextFormat(), "text_format") //nolint:staticcheck // Envoy still reads the deprecated field.
	at.checkFormat(f.GetTextFormatSource().GetInlineString(), "text_format_source.inline_string")
	at.checkJSONFormat(structpb.NewStructValue(f.GetJsonFormat()), "json_format")
}

func (at site) checkJSONFormat(v *structpb.Value, path string) {
	at.checkFormat(v.GetStringValue(), path)
	for key, inner := range v.GetStructValue().GetFields() {
		at.checkJSONFormat(inner, fmt.Sprintf("%s[%q]", path, key))
	}
	for i, inner := range v.GetListValue().GetValues() {
		at.checkJSONFormat(inner, fmt.Sprintf("%s[%d]", path, i))
	}
}

func (at site) checkJWT(m *jwtv3.JwtAuthentication) {
	for name, provider := range m.GetProviders() {
		if keys := inline(provider.GetLocalJwks()); len(keys) > 0 && !strings.HasPrefix(strings.TrimSpace(string(keys)), "{") {
			at.refuse(fmt.Sprintf("providers[%q].local_jwks", name), "local_jwks is not a JSON Web Key Set", `it has the form {"keys": [...]}`)
		}
	}
	providers := &jwtProviders{byName: m.GetProviders()}
	for i, rule := range m.GetRules() {
		at.checkJWTRequirement(providers, rule.GetRequires(), fmt.Sprintf("rules[%d].requires", i))
	}
	for name, requirement := range m.GetRequirementMap() {
		at.checkJWTRequirement(providers, requirement, fmt.Sprintf("requirement_map[%q]", name))
	}
}

type jwtProviders struct {
	byName    map[string]*jwtv3.JwtProvider
	suggested int
}

// suggest gives a hint only the first few times, as each reads every name.
func (p *jwtProviders) suggest(name string) string {
	const most = 20
	if p.suggested++; p.suggested > most {
		return ""
	}
	return config.Suggest(name, maps.Keys(p.byName))
}

func (at site) checkJWTRequirement(providers *jwtProviders, r *jwtv3.JwtRequirement, path string) {
	for field, name := range map[string]string{
		"provider_name":                        r.GetProviderName(),
		"provider_and_audiences.provider_name": r.GetProviderAndAudiences().GetProviderName(),
	} {
		if name != "" && providers.byName[name] == nil {
			at.refuse(path+"."+field, fmt.Sprintf("%q is not among the providers", name), providers.suggest(name))
		}
	}
	for i, inner := range r.GetRequiresAny().GetRequirements() {
		at.checkJWTRequirement(providers, inner, fmt.Sprintf("%s.requires_any.requirements[%d]", path, i))
	}
	for i, inner := range r.GetRequiresAll().GetRequirements() {
		at.checkJWTRequirement(providers, inner, fmt.Sprintf("%s.requires_all.requirements[%d]", path, i))
	}
}

func (at site) checkLocalRateLimit(m *ratelimitv3.LocalRateLimit) {
	bucket := m.GetTokenBucket()
	if fill := bucket.GetFillInterval().AsDuration(); fill >= time.Millisecond && fill < 50*time.Millisecond && bucket.GetMaxTokens() > 0 {
		at.refuse("token_bucket.fill_interval", "fill_interval must be at least 50ms", "raise tokens_per_fill by the same factor")
	}
}
