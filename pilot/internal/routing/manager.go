package routing

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A manager is an HTTP connection manager, and the connection that it serves.
type manager struct {
	*hcmv3.HttpConnectionManager
	at         place
	connection connection
}

// serveHTTP does to a request what the connection manager does before it looks for a route.
func (t *tracer) serveHTTP(w way, m manager) {
	w = t.doubt(w, m.at, "early_header_mutation_extensions", m.GetEarlyHeaderMutationExtensions()...)
	w = t.doubt(w, m.at, "typed_header_validation_config", m.GetTypedHeaderValidationConfig())

	if sent := t.header(":path"); sent != "" {
		path, verdict := normalizePath(sent, m.HttpConnectionManager)
		switch {
		case verdict == pathRedirected && !t.isGRPC():
			w.Location = path
			t.answer(w, http.StatusTemporaryRedirect, "path_with_escaped_slashes_action redirects a path with an escaped slash")
			return
		case verdict != pathAccepted:
			t.answer(w, http.StatusBadRequest, "the connection manager refuses the path")
			return
		case path != sent:
			t.note("The connection manager changes the path to %s.", path)
		}
		t.setHeader(":path", path)
	}
	t.normalizeHost(m)
	t.cleanHeaders()
	t.setForwardingHeaders(m)
	t.pickRouteConfig(w, m)
}

// header returns the first value of a header, or "".
func (r *Request) header(name string) string {
	if values := r.headers[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// setHeader replaces a header, which then is known.
func (t *tracer) setHeader(name, value string) {
	t.headers[name] = []string{value}
	delete(t.unknownHeaders, name)
}

func (r *Request) isGRPC() bool {
	rest, ok := strings.CutPrefix(r.header("content-type"), "application/grpc")
	return ok && (rest == "" || rest[0] == '+') && r.header(":path") != ""
}

// withoutPort returns a Host header without its port, if it has one.
func withoutPort(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		return host[:colon]
	}
	return host
}

func (t *tracer) normalizeHost(m manager) {
	host := t.header(":authority")
	name := withoutPort(host)
	port := host[len(name):]
	if m.GetStripTrailingHostDot() {
		name = strings.TrimSuffix(name, ".")
	}
	if m.GetStripAnyHostPort() || m.GetStripMatchingHostPort() && port == fmt.Sprint(":", m.connection.destination.Port()) {
		if t.header(":method") == http.MethodConnect {
			t.connectPort = port
		}
		port = ""
	}
	t.setHeader(":authority", name+port)
}

// cleanHeaders removes those that concern only the client's connection.
func (t *tracer) cleanHeaders() {
	hopByHop := []string{"keep-alive", "proxy-connection", "transfer-encoding", "x-envoy-internal"}
	if t.upgrade() == "" {
		hopByHop = append(hopByHop, "connection", "upgrade")
	}
	for _, name := range hopByHop {
		delete(t.headers, name)
	}
}

// upgrade returns the protocol that the request asks to change to, in lower case, or "".
func (r *Request) upgrade() string {
	if r.header(":method") == http.MethodConnect {
		return "connect"
	}
	protocol := strings.ToLower(r.header("upgrade"))
	if !strings.Contains(strings.ToLower(r.header("connection")), "upgrade") || protocol == "h2c" { // Envoy ignores an offer of h2c
		return ""
	}
	return protocol
}

// setForwardingHeaders sets the headers by which Envoy tells where a request is from. Routes can match on them.
func (t *tracer) setForwardingHeaders(m manager) {
	trustsClient := !m.GetUseRemoteAddress().GetValue()
	scheme := "http"
	if t.tls {
		scheme = "https"
	}
	if t.header("x-forwarded-proto") == "" || !trustsClient && m.GetXffNumTrustedHops() == 0 {
		t.setHeader("x-forwarded-proto", scheme)
	}
	if forwarded := strings.ToLower(t.header("x-forwarded-proto")); forwarded == "http" || forwarded == "https" {
		scheme = forwarded
	}
	if overwrite := m.GetSchemeHeaderTransformation().GetSchemeToOverwrite(); overwrite != "" {
		scheme = overwrite
		t.setHeader("x-forwarded-proto", overwrite)
	}
	t.setHeader(":scheme", scheme)

	switch internal, known := t.isInternal(m); {
	case !known:
		t.unknownHeaders["x-envoy-internal"] = true
	case internal:
		t.setHeader("x-envoy-internal", "true")
	}
	source := m.connection.source.Addr()
	switch {
	case trustsClient || m.GetSkipXffAppend():
	case !source.IsValid() || isLoopback(source): // for loopback, Envoy gives an address of its own
		t.unknownHeaders["x-forwarded-for"] = true
	default:
		t.setHeader("x-forwarded-for", strings.Join(append(slices.Clip(t.headers["x-forwarded-for"]), source.String()), ","))
	}
	for name, set := range map[string]bool{
		"x-request-id":             trueByDefault(m.GetGenerateRequestId()),
		"x-envoy-external-address": !trustsClient,
		"x-forwarded-port":         m.GetAppendXForwardedPort(),
		"x-forwarded-proto":        m.GetForwardProtoConfig() != nil,
		"x-forwarded-client-cert":  t.tls && m.GetForwardClientCertDetails() != hcmv3.HttpConnectionManager_SANITIZE,
		"via":                      m.GetVia() != "",
	} {
		if set {
			t.unknownHeaders[name] = true
		}
	}
	if m.GetForwardClientCertDetails() != hcmv3.HttpConnectionManager_ALWAYS_FORWARD_ONLY {
		delete(t.headers, "x-forwarded-client-cert")
	}
}

// isInternal reports whether Envoy takes the request for one from its own network: one that
// has passed no other proxy, and comes from an address in internal_address_config.
func (t *tracer) isInternal(m manager) (internal, known bool) {
	ranges, forwardedFor := m.GetInternalAddressConfig().GetCidrRanges(), t.headers["x-forwarded-for"]
	var client netip.Addr
	switch {
	case len(ranges) == 0:
		return false, true
	case len(m.GetOriginalIpDetectionExtensions()) > 0:
		return false, false
	case m.GetUseRemoteAddress().GetValue() && forwardedFor != nil:
		return false, true
	case m.GetUseRemoteAddress().GetValue():
		if client = m.connection.source.Addr(); !client.IsValid() {
			return false, false
		}
	case m.GetXffNumTrustedHops() == 0:
		client, _ = netip.ParseAddr(strings.Join(forwardedFor, ",")) // a list of several is no address
	}
	return longestPrefix(ranges, client) != noFit, true
}

// removeInternalHeaders drops from an outside request the headers that only internal ones may have.
func (t *tracer) removeInternalHeaders(names []string) {
	for _, name := range names {
		switch name = headerName(name); {
		case t.headers[name] == nil || t.header("x-envoy-internal") != "":
		case t.unknownHeaders["x-envoy-internal"]:
			t.unknownHeaders[name] = true
		default:
			t.note("The header %s is among internal_only_headers, so Envoy removes it from this request.", name)
			delete(t.headers, name)
		}
	}
}

// allowsUpgrade reports whether a protocol is enabled for a route.
func (m manager) allowsUpgrade(protocol string, action *routev3.RouteAction) bool {
	for _, u := range action.GetUpgradeConfigs() {
		if strings.EqualFold(u.GetUpgradeType(), protocol) {
			return trueByDefault(u.GetEnabled())
		}
	}
	return slices.ContainsFunc(m.GetUpgradeConfigs(), func(u *hcmv3.HttpConnectionManager_UpgradeConfig) bool {
		return strings.EqualFold(u.GetUpgradeType(), protocol) && trueByDefault(u.GetEnabled())
	})
}

func trueByDefault(b *wrapperspb.BoolValue) bool { return b == nil || b.GetValue() }
