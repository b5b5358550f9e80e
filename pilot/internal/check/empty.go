package check

import (
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xdspilot/xdspilot/discovery"
)

// MayBeEmpty reports whether a cluster's metadata says that it is meant to lose
// its endpoints at times. Proxies ignore that key.
func MayBeEmpty(cluster *discovery.Resource) bool {
	c, _ := decode(cluster).(*clusterv3.Cluster)
	return c.GetMetadata().GetFilterMetadata()[ownMetadata].GetFields()[mayBeEmptyKey].GetBoolValue()
}

const (
	ownMetadata   = "xdspilot"
	mayBeEmptyKey = "may_be_empty"
)

// checkOwnMetadata catches a slip that would silently leave [MayBeEmpty] false.
func (at site) checkOwnMetadata(c *clusterv3.Cluster) {
	for key, value := range c.GetMetadata().GetFilterMetadata()[ownMetadata].GetFields() {
		path := fmt.Sprintf("metadata.filter_metadata.%s[%q]", ownMetadata, key)
		if _, isBool := value.GetKind().(*structpb.Value_BoolValue); key != mayBeEmptyKey {
			at.warn(path, fmt.Sprintf("the key %q means nothing to xdspilot", key), "its only key is "+mayBeEmptyKey)
		} else if !isBool {
			at.warn(path, mayBeEmptyKey+" is ignored unless it is true or false", "write it without quotes")
		}
	}
}
