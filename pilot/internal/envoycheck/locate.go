package envoycheck

import (
	"bytes"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// independent names the lists that stay valid when items are cut from their end.
var independent = []string{"filter_chains", "virtual_hosts", "routes", "listener_filters", "health_checks", "access_log", "endpoints"}

// locate returns the path, within a refused resource, of the field that a complaint is most likely
// about. It cuts lists short for as long as ask gives the same complaint, and then goes by the
// words of the complaint.
func locate(body object, complaint string, ask func(object) (string, error)) (string, error) {
	body = clone(body)
	path, at := "", body
	for narrowed := true; narrowed; {
		narrowed = false
		for _, field := range independent {
			items := list(at, field)
			if len(items) == 0 {
				continue
			}
			n, _, err := shortestRefused(-1, len(items), func(n int) (string, error) {
				if n == len(items) {
					return complaint, nil
				}
				at[field] = items[:n]
				defer func() { at[field] = items }()
				said, err := ask(body)
				if said != complaint {
					said = ""
				}
				return said, err
			})
			if err != nil {
				return "", err
			}
			if n > 0 {
				at[field] = items[:n]
				path, at, narrowed = itemPath(fieldPath(path, field), n-1), items[n-1].(object), true
				break
			}
		}
	}
	rest := mentioned(at, complaint)
	if path == "" || rest == "" || strings.HasPrefix(rest, "[") {
		return path + rest, nil
	}
	return path + "." + rest, nil
}

var word = regexp.MustCompile(`[a-z0-9]+`)

// mentioned returns the path below o of the field whose name or value has the longest quotation in
// a complaint, or "" if none is quoted.
func mentioned(o object, complaint string) (best string) {
	// Envoy spells a field as connect_timeout, ConnectTimeout or "connect timeout".
	words := word.FindAllString(strings.ToLower(complaint), -1)
	quoted := map[string]bool{}
	for i := range words {
		for end := i + 1; end <= min(i+8, len(words)); end++ {
			quoted[strings.Join(words[i:end], "")] = true
		}
	}
	longest := 3 // shorter words are too common to mean anything
	consider := func(path, s string, isValue bool) {
		squeezed := strings.Join(word.FindAllString(strings.ToLower(s), -1), "")
		if isValue && strings.HasPrefix(s, "type.googleapis.com/") {
			squeezed = strings.ToLower(s[strings.LastIndexByte(s, '.')+1:])
		}
		length := len(squeezed)
		if isValue && strings.Contains(complaint, s) && (quoted[squeezed] || length < len(s)) {
			length = len(s) + 1
		} else if !quoted[squeezed] {
			return
		}
		if length > longest {
			best, longest = path, length
		}
	}
	for path, s := range texts(o) {
		if path != "name" { // most complaints name the resource
			consider(path, s, true)
		}
	}
	for path, o := range objects(o) {
		for _, key := range slices.Sorted(maps.Keys(o)) {
			if key != "name" {
				consider(fieldPath(path, key), key, false)
			}
		}
	}
	return best
}

// position returns where the value of a path's top-level field begins, as far as that can be told.
func (b Bootstrap) position(path string) config.Position {
	at := config.Position{File: b.File}
	field, _, _ := strings.Cut(strings.ReplaceAll(path, "[", "."), ".")
	var document map[string]yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(b.Text)); at.Line == 0 && decoder.Decode(&document) == nil; {
		at.Line = document[field].Line
	}
	return at
}
