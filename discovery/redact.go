package discovery

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const redacted = "[redacted]"

// Redact returns a copy of m that is safe to show: each sensitive value, also
// inside an Any or a TypedStruct, reads "[redacted]".
func Redact(m proto.Message) proto.Message {
	m = proto.Clone(m)
	eachSensitive(m, func(value protoreflect.Value) protoreflect.Value {
		if _, isBytes := value.Interface().([]byte); isBytes {
			return protoreflect.ValueOfBytes([]byte(redacted))
		}
		return protoreflect.ValueOfString(redacted)
	})
	return m
}

// eachSensitive sets each sensitive value of m to what replace makes of it.
func eachSensitive(m proto.Message, replace func(protoreflect.Value) protoreflect.Value) {
	walk(m, func(f field) {
		if !f.secret {
			return
		}
		switch value := f.owner.Get(f.desc); {
		case f.desc.IsList():
			for i := range value.List().Len() {
				value.List().Set(i, replace(value.List().Get(i)))
			}
		case f.desc.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, v protoreflect.Value) bool {
				value.Map().Set(key, replace(v))
				return true
			})
		default:
			f.owner.Set(f.desc, replace(value))
		}
	})
}

var (
	pemKey      = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`)
	quotedValue = regexp.MustCompile(`(inline_(?:bytes|string): *)"(\\.|[^"\\])*("|\\?$)`)
)

// minSecretText is the length below which a value would match ordinary words.
const minSecretText = 4

// scrub removes from a NACK's message the sensitive values of what the proxy was sent. A
// proxy may quote any part of what it NACKs.
func (c *cache) scrub(message string, sent ...*set) string {
	message = pemKey.ReplaceAllLiteralString(message, redacted)
	if !slices.ContainsFunc(sent, func(s *set) bool { return s != nil && s.sensitive > 0 }) {
		return message
	}
	message = quotedValue.ReplaceAllString(message, `$1"`+redacted+`"`) // escaped, these would not match below

	// All are found before any is replaced, since one value may hold another.
	hidden := make([]bool, len(message))
	for _, resources := range sent {
		for r := range resources.sensitiveMembers() {
			for _, text := range cached(c, opSensitiveText.on(r.digest), r.sensitiveText) {
				markQuotes(hidden, message, text)
			}
		}
	}
	var shown strings.Builder
	for i, hide := range hidden {
		if !hide {
			shown.WriteByte(message[i])
		} else if i == 0 || !hidden[i-1] {
			shown.WriteString(redacted)
		}
	}
	return shown.String()
}

// markQuotes marks the bytes of message that quote text, whole or up to where
// the message was cut.
func markQuotes(marks []bool, message, text string) {
	uncut := strings.TrimRight(message, ".")
	for at := 0; ; at++ {
		skip := strings.Index(message[at:], text[:minSecretText])
		if skip < 0 {
			return
		}
		at += skip
		end := at
		if strings.HasPrefix(message[at:], text) {
			end += len(text)
		} else if at < len(uncut) && strings.HasPrefix(text, uncut[at:]) {
			end = len(message)
		}
		for i := at; i < end; i++ {
			marks[i] = true
		}
	}
}

// sensitiveText returns how r's sensitive values could appear in a message: in
// base64, or line by line, since line breaks get escaped.
func (r *Resource) sensitiveText() (texts []string, size int) {
	m, err := r.Message()
	if err != nil {
		return nil, 0
	}
	eachSensitive(m, func(value protoreflect.Value) protoreflect.Value {
		raw, ok := value.Interface().([]byte)
		if !ok {
			raw = []byte(value.String())
		}
		for line := range strings.Lines(base64.StdEncoding.EncodeToString(raw) + "\n" + string(raw)) {
			if line = strings.TrimSpace(line); len(line) >= minSecretText {
				texts, size = append(texts, line), size+len(line)
			}
		}
		return value
	})
	return texts, size
}
