package config

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// MarshalResource returns m as a YAML document with its "@type", which a
// [Reader] reads back to the same message. Nothing is redacted.
func MarshalResource(m proto.Message) ([]byte, error) {
	packed, err := pack(m)
	if err != nil {
		return nil, err
	}
	return Marshal(packed)
}

// Marshal returns m as YAML, without a "@type". Equal messages give equal text.
func Marshal(m proto.Message) ([]byte, error) {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		return nil, fmt.Errorf("printing %s: %w", m.ProtoReflect().Descriptor().Name(), err)
	}
	// The parser expects a value to be followed by something.
	src := &source{text: append(text, '\n'), json: true, limits: Limits{Depth: math.MaxInt}}
	root := restyled(src.document(0))

	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(root); err != nil {
		return nil, err
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

var (
	// plainText starts with nothing that YAML or Envoy would take for a number.
	plainText = regexp.MustCompile(`^(?:[A-Za-z/_]|\d+(?:\.\d+)?s$|(?:\d+\.){3}\d+$)[\w./@-]*$`)
	// blockText survives as a literal block.
	blockText = regexp.MustCompile(`^[!-~][ -~\n]*\n$`)
)

// restyled turns a tree parsed from JSON into YAML as people write it.
func restyled(parsed *node) *yaml.Node {
	n := &yaml.Node{Kind: parsed.Kind, Style: parsed.Style, Value: parsed.Value}
	for _, child := range parsed.Content {
		n.Content = append(n.Content, restyled(child))
	}
	switch {
	case n.Kind == yaml.MappingNode:
		moveToFront(n, "name")
		moveToFront(n, typeKey)
	case parsed.tag == floatTag:
		// In free-form values such as metadata, only a 32-bit integer is read as
		// a number without the !!float tag. Envoy ignores the tag.
		if _, err := strconv.ParseInt(n.Value, 10, 32); err == nil {
			n.Style = 0
		} else {
			n.Tag = "!!float"
		}
	case n.Style != yaml.DoubleQuotedStyle:
	case blockText.MatchString(n.Value):
		n.Style = yaml.LiteralStyle
	case plainText.MatchString(n.Value):
		if _, isBool := parseBool(n.Value); !isBool && !strings.EqualFold(n.Value, "null") {
			n.Style = 0
		}
	}
	return n
}

func moveToFront(mapping *yaml.Node, key string) {
	for i := 2; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			entry := slices.Clone(mapping.Content[i : i+2])
			mapping.Content = slices.Insert(slices.Delete(mapping.Content, i, i+2), 0, entry...)
		}
	}
}
