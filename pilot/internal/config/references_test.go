package config

import (
	"regexp"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/xdspilot/xdspilot/discovery"
)

// A cluster that is named in a field which discovery does not know is neither
// checked nor ordered. So a new Envoy API must not bring such a field unnoticed.
func TestEveryFieldThatNamesAClusterIsKnown(t *testing.T) {
	likely := regexp.MustCompile(`(^|_)cluster(s|_name)?$`)
	protoregistry.GlobalTypes.RangeMessages(func(typ protoreflect.MessageType) bool {
		desc := typ.Descriptor()
		if name := string(desc.FullName()); !strings.HasPrefix(name, "envoy.") || !strings.Contains(name, ".v3") {
			return true
		}
		for i := range desc.Fields().Len() {
			field := desc.Fields().Get(i)
			if field.Kind() != protoreflect.StringKind || !likely.MatchString(string(field.Name())) {
				continue
			}
			m := typ.New()
			if field.IsList() {
				m.Mutable(field).List().Append(protoreflect.ValueOfString("a"))
			} else {
				m.Set(field, protoreflect.ValueOfString("a"))
			}
			if known := len(discovery.References(m.Interface())) > 0; known == noReference.MatchString(string(field.FullName())) {
				t.Errorf("%s is a reference: %t", field.FullName(), known)
			}
		}
		return true
	})
}

var noReference = regexp.MustCompile(strings.Join([]string{
	`^envoy\.(admin|data|service)\.|\.ClusterStats\.`,              // reports, and the DNS filter, which only looks clusters up
	`\.(ClusterManager|Node|StatsdSink|GrpcClientConfig)\.`,        // only in a bootstrap
	`\.(HTTPFault|ReverseTunnel)\.`,                                // conditions to match
	`\.ClusterLoadAssignment\.|\.dynamic_modules\.|\.kafka_mesh\.`, // names of something else
	`\.LightstepConfig\.`,                                          // gone from Envoy
}, "|"))
