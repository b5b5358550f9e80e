package e2e_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/buffer/v3"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// A site is the config of a small web site, and the edits that must be hitless.
type site struct {
	t      *testing.T
	ca     *harness.CA
	serial int // makes every new name and value unique

	// Listeners. The first two share a route that comes by RDS.
	plainAddr, tlsAddr, tcpAddr, inlineAddr, addedAddr string

	main, side upstream // the shared route's clusters
	mainShare  int      // in percent
	tcp        upstream
	inline     upstream
	added      upstream
	bufferSize int // a setting of the inline listener's filter
	cert       harness.Cert
	edsSource  string
}

// An upstream is a cluster. Its backends all answer with one name.
type upstream struct {
	cluster string
	timeout int // in seconds
	backend string
	addrs   []string
}

// A siteEdit is one change, made in a single save.
type siteEdit struct {
	name  string
	apply func(*site)
}

var siteEdits = []siteEdit{
	{"move a route to a new cluster and delete the old one", func(s *site) { s.main = s.newUpstream() }},
	{"rename a cluster", func(s *site) { s.main.cluster = s.newName("cluster") }},
	{"change a cluster's settings", func(s *site) { s.main.timeout++ }},
	{"replace all endpoints", func(s *site) { s.replaceBackends(&s.main) }},
	{"shift weights", func(s *site) { s.mainShare = map[int]int{100: 50, 50: 80, 80: 100}[s.mainShare] }},
	{"add a listener with its route and cluster", func(s *site) { s.addedAddr, s.added = harness.Addr(s.t), s.newUpstream() }},
	{"repoint a tcp_proxy", func(s *site) { s.tcp = s.newUpstream() }},
	{"change a filter and move inline routes", func(s *site) { s.bufferSize++; s.inline = s.newUpstream() }},
	{"rotate a certificate", func(s *site) { s.cert = s.ca.Issue("127.0.0.1") }},
}

func newSite(t *testing.T) *site {
	t.Helper()
	s := &site{
		t: t, ca: harness.NewCA(t), mainShare: 100, bufferSize: 1024, edsSource: conf.ADS,
		plainAddr: harness.Addr(t), tlsAddr: harness.Addr(t), tcpAddr: harness.Addr(t),
		inlineAddr: harness.Addr(t), addedAddr: harness.Addr(t),
	}
	for _, u := range []*upstream{&s.main, &s.side, &s.tcp, &s.inline, &s.added} {
		*u = s.newUpstream()
	}
	s.cert = s.ca.Issue("127.0.0.1")
	return s
}

func (s *site) newName(kind string) string {
	s.serial++
	return fmt.Sprintf("%s-%d", kind, s.serial)
}

func (s *site) newUpstream() upstream {
	u := upstream{cluster: s.newName("cluster"), timeout: 30}
	s.replaceBackends(&u)
	return u
}

func (s *site) replaceBackends(u *upstream) {
	u.backend = s.newName("backend")
	u.addrs = []string{harness.StartBackend(s.t, u.backend).Addr, harness.StartBackend(s.t, u.backend).Addr}
}

func (s *site) resources() []string {
	action := conf.To(s.main.cluster)
	if s.mainShare < 100 {
		action = conf.Split(s.main.cluster, s.mainShare, s.side.cluster)
	}
	buffer := "{name: buffer, typed_config: " +
		conf.Typed("extensions.filters.http.buffer.v3.Buffer", fmt.Sprint("max_request_bytes: ", s.bufferSize)) + "}"
	added := "for-" + s.added.cluster
	resources := []string{
		conf.Listener("plain", s.plainAddr, conf.HTTP(conf.RDS("shared"))),
		conf.Listener("tls", s.tlsAddr, conf.HTTP(conf.RDS("shared")), conf.TLS(conf.ADS, "cert")),
		conf.Listener("tcp", s.tcpAddr, conf.TCP(s.tcp.cluster)),
		conf.Listener("inline", s.inlineAddr, conf.HTTP(conf.Inline(conf.To(s.inline.cluster)), buffer)),
		conf.Listener(added, s.addedAddr, conf.HTTP(conf.RDS(added))),
		conf.Route("shared", action),
		conf.Route(added, conf.To(s.added.cluster)),
		conf.Secret("cert", s.cert),
	}
	for _, u := range []upstream{s.main, s.side, s.tcp, s.inline, s.added} {
		resources = append(resources,
			conf.ClusterFrom(s.edsSource, u.cluster, fmt.Sprintf("connect_timeout: %ds", u.timeout)), conf.Assignment(u.cluster, u.addrs...))
	}
	return resources
}

// callers use every listener that stays, on open connections and on new ones.
func (s *site) callers() []harness.Caller {
	plain, secure, tcp, inline := "http://"+s.plainAddr, "https://"+s.tlsAddr, "http://"+s.tcpAddr, "http://"+s.inlineAddr
	return []harness.Caller{
		harness.HTTP1(plain, nil), harness.HTTP2(plain, nil),
		harness.HTTP2(secure, s.ca.ClientConfig()), harness.NewConnections(secure, s.ca.ClientConfig()),
		harness.HTTP1(tcp, nil), harness.NewConnections(tcp, nil),
		harness.HTTP1(inline, nil), harness.HTTP2(inline, nil), harness.NewConnections(inline, nil),
	}
}

// awaitServed waits until Envoy shows every effect of the site's present
// state, so that a server cannot pass by holding an edit back. It returns how
// many requests the added listener failed, which steady traffic cannot reach.
func (s *site) awaitServed(envoy *harness.Envoy) (failed int) {
	s.t.Helper()
	envoy.Await("the added listener", func() error {
		err := answers("http://"+s.addedAddr, s.added.backend)
		if err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
			failed++
		}
		return err
	})
	envoy.Await("the edit to take effect", func() error {
		return errors.Join(
			answers("http://"+s.plainAddr, s.main.backend),
			answers("http://"+s.tcpAddr, s.tcp.backend),
			answers("http://"+s.inlineAddr, s.inline.backend),
			s.checkCertificate(), s.checkDump(envoy))
	})
	return failed
}

func answers(url, backend string) error {
	got, err := harness.Fetch(http.MethodGet, url)
	if err == nil && got != backend {
		return fmt.Errorf("%s is answered by %s, not %s", url, got, backend)
	}
	return err
}

func (s *site) checkCertificate() error {
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	conn, err := (&tls.Dialer{Config: s.ca.ClientConfig()}).DialContext(ctx, "tcp", s.tlsAddr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if !conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Equal(s.cert.TLS.Leaf) {
		return errors.New("an old certificate is in use")
	}
	return nil
}

// checkDump looks for the edits that change no answer.
func (s *site) checkDump(envoy *harness.Envoy) error {
	route := fmt.Sprintf(`"cluster":%q`, s.main.cluster)
	if s.mainShare < 100 {
		route = fmt.Sprintf(`"name":%q,"weight":%d`, s.main.cluster, s.mainShare)
	}
	for query, want := range map[string]string{
		"resource=dynamic_route_configs&name_regex=shared":                                route,
		"resource=dynamic_active_clusters&name_regex=" + regexp.QuoteMeta(s.main.cluster): fmt.Sprintf(`"connect_timeout":"%ds"`, s.main.timeout),
	} {
		if dump := strings.Join(strings.Fields(envoy.Admin("/config_dump?"+query)), ""); !strings.Contains(dump, want) {
			return fmt.Errorf("%s is not in %s", want, dump)
		}
	}
	return nil
}
