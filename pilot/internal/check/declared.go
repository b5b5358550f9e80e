package check

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// protoc-gen-validate generates separate types for every message. These
// interfaces are what they have in common.
type (
	validated  interface{ ValidateAll() error }
	violations interface{ AllErrors() []error }
	violation  interface {
		Field() string
		Reason() string
		Cause() error
	}
)

// Root applies the rules that Envoy's API declares for m and the messages inside
// it. They stop at an Any, whose content is a root of its own.
func (Rules) Root(m proto.Message, place config.Place) {
	if v, ok := m.(validated); ok {
		if err := v.ValidateAll(); err != nil {
			site{place}.violated(err, m.ProtoReflect().Descriptor(), "")
		}
	}
}

// violated reports each violation in err, which is about the message of type md at path.
func (at site) violated(err error, md protoreflect.MessageDescriptor, path string) {
	switch v := err.(type) { //nolint:errorlint // The generated errors nest by Cause, not Unwrap.
	case violations:
		for _, err := range v.AllErrors() {
			at.violated(err, md, path)
		}
	case violation:
		at.violatedField(v, md, path)
	default:
		at.errorf(path, "%v", err)
	}
}

func (at site) violatedField(v violation, md protoreflect.MessageDescriptor, path string) {
	goName, index, indexed := strings.Cut(v.Field(), "[")
	for i := range md.Oneofs().Len() {
		oneof := md.Oneofs().Get(i)
		if isGoName(goName, oneof) && !oneof.IsSynthetic() {
			at.errorf(path, "%s needs one of %s", md.Name(), config.FieldList(oneof.Fields()))
			return
		}
	}
	for i := range md.Fields().Len() {
		fd := md.Fields().Get(i)
		if !isGoName(goName, fd) {
			continue
		}
		path, inner := config.JoinPath(path, string(fd.Name())), fd.Message()
		if fd.IsMap() && indexed {
			path, inner = fmt.Sprintf("%s[%q]", path, strings.TrimSuffix(index, "]")), fd.MapValue().Message()
		} else if indexed {
			path += "[" + index
		}
		switch {
		case v.Cause() != nil && inner != nil:
			at.violated(v.Cause(), inner, path)
		case fd.Name() == "stat_prefix" && at.InGRPCListener():
			// Envoy requires it, but never sees this listener.
		default:
			at.errorf(path, "%s %s", fd.Name(), plainReason(v.Reason()))
		}
		return
	}
	at.errorf(path, "%s: %s", v.Field(), v.Reason())
}

func isGoName(goName string, d protoreflect.Descriptor) bool {
	return strings.EqualFold(strings.ReplaceAll(goName, "_", ""), strings.ReplaceAll(string(d.Name()), "_", ""))
}

func plainReason(reason string) string {
	switch reason = strings.TrimPrefix(reason, "value "); reason {
	case "length must be at least 1 runes", "length must be at least 1 bytes", "must contain at least 1 item(s)":
		return "is required and must not be empty"
	case `does not match regex pattern "^[^\x00\n\r]*$"`:
		return "must not contain a line break"
	}
	return strings.Replace(reason, " runes", " characters", 1)
}
