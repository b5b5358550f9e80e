package discovery

import (
	"encoding/base64"
	"regexp"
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
	quotedBytes = regexp.MustCompile(`(inline_bytes: *)"(\\.|[^"\\])*("|\\?$)`)
)

// minSecretText is the length below which a value would match ordinary words.
const minSecretText = 4

// scrub removes the sensitive values of what a proxy was sent from its message,
// which may quote any part of what it refuses.
func (c *cache) scrub(message string, sent ...*set) string {
	message = pemKey.ReplaceAllLiteralString(message, redacted)
	for _, resources := range sent {
		for r := range resources.sensitiveMembers() {
			message = quotedBytes.ReplaceAllString(message, `$1"`+redacted+`"`) // escaped past recognition
			for _, text := range cached(c, opSensitiveText.on(r.digest), r.sensitiveText) {
				message = strings.ReplaceAll(message, text, redacted)
				// The message may have been cut in the middle of the value.
				if i := strings.LastIndex(message, text[:minSecretText]); i >= 0 && strings.HasPrefix(text, strings.TrimRight(message[i:], ".")) {
					message = message[:i] + redacted
				}
			}
		}
	}
	return message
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
