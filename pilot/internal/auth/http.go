package auth

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Read guards a route that shows the server's state.
func (g *Guard) Read(next http.Handler) http.Handler { return g.route(mayRead, next) }

// Change guards a route that changes the server's state.
func (g *Guard) Change(next http.Handler) http.Handler { return g.route(mayChange, next) }

// Discovery guards xDS over REST, as the interceptor does over gRPC.
func (g *Guard) Discovery(next http.Handler) http.Handler { return g.route(mayDiscover, next) }

// Page guards static files that hold no data. A browser must be able to load
// them in order to ask for a token, so only the Host is checked.
func (g *Guard) Page(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		c := callOf(req)
		if r := checkHost(req, c); r != nil {
			g.report(c, r)
			writeRefusal(w, r)
			return
		}
		next.ServeHTTP(w, req)
	})
}

func (g *Guard) route(need rights, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		c := callOf(req)
		r := checkOrigin(req, need)
		if need == mayDiscover {
			// Envoy's own polls bear its cluster's name as Host, and X-Forwarded-For.
			c.local = c.onThisHost
		} else if r == nil {
			r = checkHost(req, c)
		}
		if r != nil {
			g.report(c, r)
			writeRefusal(w, r)
			return
		}
		cred, r := g.admit(req.Context(), c, need)
		if r != nil {
			writeRefusal(w, r)
			return
		}
		ctx := context.WithValue(req.Context(), identityKey{}, cred.identity)
		next.ServeHTTP(w, req.WithContext(context.WithValue(ctx, rightsKey{}, g.rightsOf(cred, c))))
	})
}

type rightsKey struct{}

// MayChange reports whether the HTTP caller that a [Guard] admitted with ctx has the right to change.
// It is for showing what the caller can do, and guards nothing.
func MayChange(ctx context.Context) bool {
	has, _ := ctx.Value(rightsKey{}).(rights)
	return has&mayChange != 0
}

func callOf(req *http.Request) call {
	c := call{target: req.Pattern, address: req.RemoteAddr, http: true, tls: req.TLS, authorization: req.Header.Get("Authorization")}
	if _, ok := req.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); ok {
		c.onThisHost = true
	} else if remote, err := netip.ParseAddrPort(req.RemoteAddr); err == nil {
		c.onThisHost = remote.Addr().IsLoopback()
	}
	// A reverse proxy on this host calls from loopback, but not for itself.
	c.local = c.onThisHost && !isForwarded(req)
	return c
}

func isForwarded(req *http.Request) bool {
	for name := range req.Header {
		if name == "Forwarded" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			return true
		}
	}
	return false
}

// checkOrigin refuses what a page of another site has made a browser send.
func checkOrigin(req *http.Request, need rights) *refusal {
	origin, site := req.Header.Get("Origin"), req.Header.Get("Sec-Fetch-Site")
	if need == mayDiscover && (origin != "" || site != "") { // every POST of a browser has an Origin
		return refuse(reasonOrigin, "xDS is not served to web pages")
	}
	if site == "cross-site" || site == "same-site" {
		return refuse(reasonOrigin, "requests from other sites are refused")
	}
	if from, err := url.Parse(origin); origin != "" && site != "same-origin" && (err != nil || !strings.EqualFold(from.Host, req.Host)) {
		return refuse(reasonOrigin, "requests from the origin %q are refused", origin)
	}
	return nil
}

// checkHost stops DNS rebinding, in which a site points its own name at
// 127.0.0.1, so that its pages count as being of the same origin as this server.
// It concerns only callers that are trusted for being local. TLS needs no such
// check, since the site's name would not match the certificate.
func checkHost(req *http.Request, c call) *refusal {
	if _, overUnix := req.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); overUnix || !c.local || c.tls != nil {
		return nil
	}
	host := strings.ToLower((&url.URL{Host: req.Host}).Hostname())
	if _, err := netip.ParseAddr(host); err == nil || host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return nil
	}
	return refuse(reasonOrigin, "the Host %q is refused on loopback; use localhost or an IP address", req.Host)
}

func writeRefusal(w http.ResponseWriter, r *refusal) {
	header := w.Header()
	header.Set("Content-Type", "application/json")
	header.Set("X-Content-Type-Options", "nosniff")
	if r.httpStatus() == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", `Bearer realm="xdspilot"`)
	}
	if r.reason == reasonExpired {
		header.Set("Connection", "close") // a new certificate needs a new connection
	}
	w.WriteHeader(r.httpStatus())
	_ = json.NewEncoder(w).Encode(map[string]string{"error": r.message}) // the caller may have left
}
