package routing

import (
	"net/url"
	"regexp"
	"strings"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
)

// A pathVerdict is what a connection manager makes of a path.
type pathVerdict int

const (
	pathAccepted pathVerdict = iota
	pathRedirected
	pathRefused
)

var (
	unescapeSlashes = strings.NewReplacer("%2F", "/", "%2f", "/", "%5C", `\`, "%5c", `\`)
	escapedByte     = regexp.MustCompile(`%[[:xdigit:]]{2}`)
	unreserved      = regexp.MustCompile(`^[\w.~-]$`)
	pathParameters  = regexp.MustCompile(`;[^/]*`)
	slashes         = regexp.MustCompile(`//+`)
)

// cutQuery splits a :path before its question mark.
func cutQuery(target string) (path, query string) {
	i := strings.IndexByte(target+"?", '?')
	return target[:i], target[i:]
}

// normalizePath applies a connection manager's three settings for paths, in Envoy's order.
func normalizePath(target string, m *hcmv3.HttpConnectionManager) (string, pathVerdict) {
	path, query := cutQuery(target)
	verdict := pathAccepted
	if unescaped := unescapeSlashes.Replace(path); unescaped != path {
		switch m.GetPathWithEscapedSlashesAction() {
		case hcmv3.HttpConnectionManager_REJECT_REQUEST:
			return target, pathRefused
		case hcmv3.HttpConnectionManager_UNESCAPE_AND_REDIRECT:
			path, verdict = unescaped, pathRedirected
		case hcmv3.HttpConnectionManager_UNESCAPE_AND_FORWARD:
			path = unescaped
		default:
		}
	}
	if m.GetNormalizePath().GetValue() {
		if strings.Contains(path, "%00") {
			return target, pathRefused
		}
		path = canonicalPath(path)
	}
	if m.GetMergeSlashes() {
		path = slashes.ReplaceAllString(path, "/")
	}
	return path + query, verdict
}

// canonicalPath decodes needless escapes and resolves "." and "..", as the URL parser that Envoy has from Chromium does.
func canonicalPath(path string) string {
	var kept []string
	segments := strings.Split(strings.ReplaceAll(path, `\`, "/"), "/")[1:]
	for i, segment := range segments {
		if name, _, _ := strings.Cut(segment, ";"); name == "." || name == ".." {
			segment = name
		}
		segment = escapedByte.ReplaceAllStringFunc(segment, func(escaped string) string {
			if plain, _ := url.PathUnescape(escaped); unreserved.MatchString(plain) {
				return plain
			}
			return escaped
		})
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		switch {
		case segment != "." && segment != "..":
			kept = append(kept, escape(segment, " \"<>^`{|}"))
		case i == len(segments)-1:
			kept = append(kept, "") // the path still ends in a slash
		}
	}
	return "/" + strings.Join(kept, "/")
}

var templateOperator = regexp.MustCompile(`\{(\w+)(?:=([^}]*))?\}|\*\*?`)

// templatePattern returns the regular expression for a URI template, with a named group for each variable.
func templatePattern(template string) string {
	const segment = `a-zA-Z0-9\-._~%!$&'()+,;:@=*`
	var pattern strings.Builder
	for {
		at := templateOperator.FindStringSubmatchIndex(template)
		if at == nil {
			return pattern.String() + regexp.QuoteMeta(template)
		}
		pattern.WriteString(regexp.QuoteMeta(template[:at[0]]))
		switch operator := template[at[0]:at[1]]; {
		case operator == "*":
			pattern.WriteString("[" + segment + "]+")
		case operator == "**":
			pattern.WriteString("[" + segment + "/]*")
		case at[4] < 0:
			pattern.WriteString("(?P<" + template[at[2]:at[3]] + ">" + templatePattern("*") + ")")
		default:
			pattern.WriteString("(?P<" + template[at[2]:at[3]] + ">" + templatePattern(template[at[4]:at[5]]) + ")")
		}
		template = template[at[1]:]
	}
}
