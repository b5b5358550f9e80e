package rollout

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
)

const (
	maxName    = 256
	maxMessage = 2048
	redacted   = "[redacted]"
)

// NodeID returns the id that a proxy claims, as Printable.
func NodeID(proxy *discovery.Proxy) string { return Printable(proxy.Node().GetId()) }

// Printable makes a name from outside safe for a log or a terminal: it is cut
// to a length, and has no control characters.
func Printable(name string) string { return printable(name, maxName) }

func printable(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsGraphic(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

var (
	privateKey  = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`)
	inlineBytes = regexp.MustCompile(`(inline_bytes: *)"(\\.|[^"\\])*("|\\?$)`)
)

// redactMessage removes the sensitive values of resources from a proxy's
// message, which may quote any part of what it refuses.
func redactMessage(message string, resources []*discovery.Resource) string {
	message = privateKey.ReplaceAllLiteralString(message, redacted)
	for _, r := range resources {
		if !r.Sensitive() {
			continue
		}
		message = inlineBytes.ReplaceAllString(message, `$1"`+redacted+`"`) // escaped past recognition
		for _, value := range sensitiveValues(r) {
			// Line by line, because the line breaks may have been escaped.
			for line := range strings.Lines(value) {
				if line = strings.TrimSpace(line); len(line) >= 4 {
					message = strings.ReplaceAll(message, line, redacted)
				}
			}
		}
	}
	return message
}

// sensitiveValues returns what discovery.Redact hides, as text and as base64.
func sensitiveValues(r *discovery.Resource) (values []string) {
	m, err := r.Message()
	if err != nil {
		return nil
	}
	shown := map[string]bool{}
	eachString(jsonTree(discovery.Redact(m)), func(s string) { shown[s] = true })
	eachString(jsonTree(m), func(s string) {
		if shown[s] {
			return
		}
		values = append(values, s, base64.StdEncoding.EncodeToString([]byte(s)))
		if decoded, err := base64.StdEncoding.DecodeString(s); err == nil {
			values = append(values, string(decoded))
		}
	})
	return values
}

func jsonTree(m proto.Message) (tree any) {
	if data, err := protojson.Marshal(m); err == nil {
		_ = json.Unmarshal(data, &tree) // what protojson writes is JSON
	}
	return tree
}

func eachString(tree any, visit func(string)) {
	switch tree := tree.(type) {
	case string:
		visit(tree)
	case []any:
		for _, item := range tree {
			eachString(item, visit)
		}
	case map[string]any:
		for _, item := range tree {
			eachString(item, visit)
		}
	}
}
