package routing

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A Request is what a client sends, and how it connects.
type Request struct {
	tls        bool
	serverName string
	// headers are by lower-case name, with :method, :authority and :path. They are nil
	// for a connection that carries something other than HTTP.
	headers map[string][]string

	// An address or a port is zero where it is not known.
	source, destination netip.AddrPort
	portIsDefault       bool // nobody named the destination's port

	listener string
	ignored  []string // the names of filters that are taken to leave the route alone
}

// ParseRequest reads the query of the admin route: url, method, header, listener,
// source, destination and ignore.
func ParseRequest(query url.Values) (Request, error) {
	r := Request{listener: query.Get("listener"), ignored: query["ignore"]}
	if err := r.setURL(query.Get("url")); err != nil {
		return r, err
	}
	if err := r.setHeaders(query.Get("method"), query["header"]); err != nil {
		return r, err
	}
	var err error
	if r.source, err = parseAddress(query.Get("source")); err != nil {
		return r, fmt.Errorf("the source: %w", err)
	}
	given, err := parseAddress(query.Get("destination"))
	if err != nil {
		return r, fmt.Errorf("the destination: %w", err)
	}
	r.portIsDefault = r.portIsDefault && given.Port() == 0
	r.destination = netip.AddrPortFrom(cmp.Or(given.Addr(), r.destination.Addr()), cmp.Or(given.Port(), r.destination.Port()))
	return r, nil
}

func (r *Request) setURL(text string) error {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "#") // a client does not send the fragment
	scheme, rest, hasScheme := strings.Cut(text, "://")
	if !hasScheme || strings.ContainsAny(scheme, "/?") {
		scheme, rest = "http", text
	}
	// The path is cut off by hand, because package url would spell it anew.
	end := strings.IndexAny(rest+"/", "/?")
	u, err := url.Parse(scheme + "://" + rest[:end])
	if err != nil || u.Hostname() == "" {
		return fmt.Errorf("%q is not a URL with a host, such as https://example.com/path", text)
	}
	defaultPort, known := map[string]string{"http": "80", "https": "443", "tcp": "", "tls": "443"}[u.Scheme]
	if !known {
		return fmt.Errorf("the scheme %q is none of http, https, tcp and tls", u.Scheme)
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPort), 10, 16)
	if err != nil || port == 0 {
		return fmt.Errorf("%q needs a port from 1 to 65535", text)
	}

	ip, _ := netip.ParseAddr(u.Hostname()) // a name leaves the address unknown
	r.destination, r.portIsDefault = netip.AddrPortFrom(ip.Unmap(), uint16(port)), u.Port() == ""
	if r.tls = u.Scheme == "https" || u.Scheme == "tls"; r.tls && !ip.IsValid() {
		r.serverName = strings.ToLower(strings.TrimSuffix(u.Hostname(), "."))
	}
	if strings.HasPrefix(u.Scheme, "http") {
		r.headers = map[string][]string{
			":authority": {strings.TrimSuffix(u.Host, ":"+defaultPort)},
			":path":      {escape("/"+strings.TrimPrefix(rest[end:], "/"), " ")},
		}
	}
	return nil
}

func (r *Request) setHeaders(method string, headers []string) error {
	switch {
	case r.headers == nil && (method != "" || len(headers) > 0):
		return errors.New("a method and headers need an http or https URL")
	case r.headers == nil:
		return nil
	case method != "" && !httpguts.ValidHeaderFieldName(method):
		return fmt.Errorf("%q is not a method", method)
	}
	r.headers[":method"] = []string{strings.ToUpper(cmp.Or(method, "GET"))}
	if strings.EqualFold(method, "CONNECT") {
		delete(r.headers, ":path")
		if host := r.headers[":authority"][0]; withoutPort(host) == host {
			r.headers[":authority"][0] = fmt.Sprintf("%s:%d", host, r.destination.Port())
		}
	}
	for _, header := range headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf(`%q is not a header of the form "Name: value"`, header)
		}
		if name, value = headerName(name), strings.TrimSpace(value); name == ":authority" {
			r.headers[name] = []string{value}
		} else {
			r.headers[name] = append(r.headers[name], value)
		}
	}
	return nil
}

// headerName returns the name under which Envoy keeps a header.
func headerName(name string) string {
	if name = strings.ToLower(name); name == "host" {
		return ":authority"
	}
	return name
}

// parseAddress reads IP, IP:PORT or :PORT.
func parseAddress(text string) (netip.AddrPort, error) {
	if ip, err := netip.ParseAddr(text); err == nil || text == "" {
		return netip.AddrPortFrom(ip.Unmap(), 0), nil
	}
	if port, err := strconv.ParseUint(strings.TrimPrefix(text, ":"), 10, 16); err == nil {
		return netip.AddrPortFrom(netip.Addr{}, uint16(port)), nil
	}
	address, err := netip.ParseAddrPort(text)
	if err != nil {
		return address, fmt.Errorf("%q is none of IP, IP:PORT and :PORT", text)
	}
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port()), nil
}

// escape percent-encodes the bytes that are not printable ASCII, and those in also.
func escape(text, also string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || strings.IndexByte(also, b) >= 0 {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}
