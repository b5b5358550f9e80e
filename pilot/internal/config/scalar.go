package config

import (
	"encoding/base64"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// scalar reads the current node as a value of fd's kind.
func (d *decoder) scalar(fd protoreflect.FieldDescriptor) (protoreflect.Value, bool) {
	n := d.trail.node()
	switch {
	case n.Kind != yaml.ScalarNode:
		d.mismatch(expectation(fd))
		return protoreflect.Value{}, false
	case isNull(n):
		return zeroValue(fd), true
	}
	if fd.Kind() == protoreflect.StringKind || fd.Kind() == protoreflect.BytesKind || fd.Enum() != nil {
		d.warnIfKubectlChanges(n)
	}
	v, ok := parseScalar(n, fd)
	switch {
	case ok:
	case fd.Enum() != nil:
		d.fail(fmt.Sprintf("%s is not a value of %s", d.quote(n), fd.Enum().Name()), oneOf(n.Value, names(fd.Enum().Values())))
	case fd.Kind() == protoreflect.BytesKind:
		d.src.hide(n)
		d.fail("the value is not base64", "")
	default:
		d.fail(fmt.Sprintf("%s is not %s", d.quote(n), expectation(fd)), "")
	}
	return v, ok
}

// quote returns a scalar for use in a message, if it is safe to show.
func (d *decoder) quote(n *node) string {
	if d.sensitive || len(n.Value) > 160 || strings.Contains(n.Value, "\n") {
		d.src.hide(n)
		return "the value"
	}
	return strconv.Quote(n.Value)
}

func zeroValue(fd protoreflect.FieldDescriptor) protoreflect.Value {
	text := "0"
	switch fd.Kind() {
	case protoreflect.StringKind, protoreflect.BytesKind:
		text = ""
	case protoreflect.BoolKind:
		text = "false"
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(0)
	default:
	}
	v, _ := parseScalar(&node{Kind: yaml.ScalarNode, Value: text}, fd)
	return v
}

func expectation(fd protoreflect.FieldDescriptor) string {
	switch fd.Kind() {
	case protoreflect.StringKind:
		return "text"
	case protoreflect.BytesKind:
		return "base64 text"
	case protoreflect.BoolKind:
		return "true or false"
	case protoreflect.EnumKind:
		return "a value of " + string(fd.Enum().Name())
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return "a number"
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return fmt.Sprintf("a whole number from 0 to %d", uint32(math.MaxUint32))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return fmt.Sprintf("a whole number from 0 to %d", uint64(math.MaxUint64))
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return "a whole number that fits in 32 bits"
	default:
		return "a whole number that fits in 64 bits"
	}
}

func parseScalar(n *node, fd protoreflect.FieldDescriptor) (protoreflect.Value, bool) {
	switch fd.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(n.Value), true
	case protoreflect.BytesKind:
		b, ok := parseBase64(n.Value)
		return protoreflect.ValueOfBytes(b), ok
	case protoreflect.BoolKind:
		b, ok := parseBool(n.Value)
		return protoreflect.ValueOfBool(b), ok
	case protoreflect.EnumKind:
		number, ok := parseEnum(n, fd.Enum())
		return protoreflect.ValueOfEnum(number), ok
	case protoreflect.FloatKind:
		f, err := strconv.ParseFloat(decimal(n), 32)
		return protoreflect.ValueOfFloat32(float32(f)), err == nil
	case protoreflect.DoubleKind:
		f, err := strconv.ParseFloat(decimal(n), 64)
		return protoreflect.ValueOfFloat64(f), err == nil
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		u, err := strconv.ParseUint(integer(n), 10, 32)
		return protoreflect.ValueOfUint32(uint32(u)), err == nil
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		u, err := strconv.ParseUint(integer(n), 10, 64)
		return protoreflect.ValueOfUint64(u), err == nil
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		i, err := strconv.ParseInt(integer(n), 10, 32)
		return protoreflect.ValueOfInt32(int32(i)), err == nil
	default:
		i, err := strconv.ParseInt(integer(n), 10, 64)
		return protoreflect.ValueOfInt64(i), err == nil
	}
}

// parseBool knows the words of YAML 1.1, as Envoy does.
func parseBool(s string) (value, ok bool) {
	switch s {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
		return true, true
	case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
		return false, true
	}
	return false, false
}

// plainInt reads an unquoted integer as Envoy does: in C's notation, so that
// the mode 0644 is octal.
func plainInt(n *node) (int64, bool) {
	if !isPlain(n) || n.Value == "" || n.Value[0] > '9' || strings.ContainsAny(n.Value, "_oO") ||
		strings.HasPrefix(strings.ToLower(strings.TrimLeft(n.Value, "+-")), "0b") {
		return 0, false
	}
	i, err := strconv.ParseInt(n.Value, 0, 64)
	return i, err == nil
}

// decimal returns a number's text in the form that strconv reads.
func decimal(n *node) string {
	if s := n.Value; s != "" && s[0] >= '1' && s[0] <= '9' {
		return s
	}
	if i, ok := plainInt(n); ok {
		return strconv.FormatInt(i, 10)
	}
	return n.Value
}

// integer is like decimal, and also writes out whole numbers such as 1e3 and 5.0.
func integer(n *node) string {
	s := strings.TrimPrefix(decimal(n), "+")
	if !strings.ContainsAny(s, ".eE") || len(s) > 64 {
		return s
	}
	// The float only bounds the exponent; it may have lost digits.
	if f, err := strconv.ParseFloat(s, 64); err == nil && math.Abs(f) < 1e20 && f == math.Trunc(f) {
		if exact, _, err := big.ParseFloat(s, 10, 256, big.ToZero); err == nil && exact.IsInt() {
			return exact.Text('f', 0)
		}
	}
	return s
}

func parseEnum(n *node, ed protoreflect.EnumDescriptor) (protoreflect.EnumNumber, bool) {
	if v := ed.Values().ByName(protoreflect.Name(n.Value)); v != nil {
		return v.Number(), true
	}
	for v := range all(ed.Values()) {
		if strings.EqualFold(string(v.Name()), n.Value) {
			return v.Number(), true
		}
	}
	i, err := strconv.ParseInt(integer(n), 10, 32)
	return protoreflect.EnumNumber(i), err == nil
}

// parseBase64 takes either alphabet, with or without padding and line breaks.
func parseBase64(s string) ([]byte, bool) {
	enc := base64.RawStdEncoding
	if strings.ContainsAny(s, "-_") {
		enc = base64.RawURLEncoding
	}
	b, err := enc.DecodeString(strings.TrimRight(strings.Join(strings.Fields(s), ""), "="))
	return b, err == nil
}

// ListOf joins words for a message, and leaves out those after the first dozen.
func ListOf(words []string) string {
	const most = 12
	if len(words) > most {
		return strings.Join(words[:most], ", ") + ", …"
	}
	return strings.Join(words, ", ")
}
