package config

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// A trail is the path from the top of a document down to a node. Its first step
// holds the document's root.
type trail []step

// step leads into a mapping by key or, if that is nil, into a list by index.
type step struct {
	key   *node
	index int
	value *node
}

func (t trail) node() *node { return t[len(t)-1].value }

// position is where the author would look: at the value if it is a scalar on its
// key's line, and otherwise at the key.
func (t trail) position() Position {
	last := t[len(t)-1]
	if last.key == nil || last.value.Kind == yaml.ScalarNode && last.value.Line == last.key.Line && !isNull(last.value) {
		return positionOf(last.value)
	}
	return positionOf(last.key)
}

// String returns the path as the author spelled it.
func (t trail) String() string {
	var b strings.Builder
	for _, s := range t[1:] {
		switch {
		case s.key == nil:
			b.WriteString("[" + strconv.Itoa(s.index) + "]")
		case s.key.Value == "" || strings.ContainsFunc(s.key.Value, needsBrackets):
			b.WriteString("[" + strconv.Quote(s.key.Value) + "]")
		default:
			b.WriteString("." + s.key.Value)
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}

func needsBrackets(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`.[]"`, r)
}

// follow returns t extended along a path for as far as the document goes, and
// the rest of the path.
func (t trail) follow(path string) (found trail, rest string) {
	t = slices.Clip(t)
	for path != "" {
		name, after := cutPath(path)
		n := t.node()
		if s, ok := field(n, name); ok {
			t = append(t, s)
		} else if s, ok := indexed(n, name); ok {
			t = append(t, s)
		} else if s, ok := field(n, "value"); ok && lookup(n, "type_url") != nil {
			t = append(t, s) // a TypedStruct: the field is one level down
			continue
		} else if name != "0" { // a single value may stand for a list of one
			break
		}
		path = after
	}
	return t, strings.TrimPrefix(path, ".")
}

// cutPath splits the first of the forms name, .name, [name] and ["name"] off a
// path.
func cutPath(path string) (name, rest string) {
	if inner, ok := strings.CutPrefix(path, "["); ok {
		if quoted, err := strconv.QuotedPrefix(inner); err == nil {
			name, _ = strconv.Unquote(quoted) // QuotedPrefix has checked it
			return name, strings.TrimPrefix(inner[len(quoted):], "]")
		}
		name, rest, _ = strings.Cut(inner, "]")
		return name, rest
	}
	path = strings.TrimPrefix(path, ".")
	if i := strings.IndexAny(path, ".["); i >= 0 {
		return path[:i], path[i:]
	}
	return path, ""
}

// JoinPath appends the field path b to a. Either may be empty.
func JoinPath(a, b string) string {
	if a == "" || b == "" || b[0] == '[' {
		return a + b
	}
	return a + "." + b
}

// field finds an entry of a mapping by a name in snake_case or camelCase.
func field(n *node, name string) (found step, ok bool) {
	if n != nil && n.byName != nil {
		n = n.byName()[plainName(name)]
	}
	for key, value := range entries(n) {
		if key.Value == name {
			return step{key: key, value: value}, true
		}
		if sameName(key.Value, name) {
			found, ok = step{key: key, value: value}, true
		}
	}
	return found, ok
}

// indexed finds an item of a list by its index, in decimal.
func indexed(n *node, name string) (found step, ok bool) {
	if index, err := strconv.Atoi(name); err == nil {
		found = step{index: index, value: n.item(index)}
	}
	return found, found.value != nil
}

// lookup returns the value of a field, or nil.
func lookup(n *node, name string) *node {
	s, _ := field(n, name)
	return s.value
}

func entriesByName(n *node) map[string]*node {
	byName := make(map[string]*node, len(n.Content)/2)
	for key, value := range entries(n) {
		name := plainName(key.Value)
		if byName[name] == nil {
			byName[name] = &node{Kind: yaml.MappingNode}
		}
		byName[name].Content = append(byName[name].Content, key, value)
	}
	return byName
}

// plainName is equal for names of which [sameName] is true.
func plainName(name string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '_':
			return -1
		case r >= 'A' && r <= 'Z':
			return unicode.ToLower(r)
		}
		return r
	}, name)
}

// sameName compares ASCII names without regard to case and underscores.
func sameName(a, b string) bool {
	for {
		for a != "" && a[0] == '_' {
			a = a[1:]
		}
		for b != "" && b[0] == '_' {
			b = b[1:]
		}
		if a == "" || b == "" {
			return a == b
		}
		if !strings.EqualFold(a[:1], b[:1]) {
			return false
		}
		a, b = a[1:], b[1:]
	}
}
