//go:build linux

package conformance_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/conformance"
	reportv1 "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/kubernetes"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"

	"github.com/xdspilot/xdspilot/tests/conformance/bed"
	"github.com/xdspilot/xdspilot/tests/conformance/node"
)

const (
	gatewayClass = "xdspilot"
	homePage     = "https://github.com/xdspilot/xdspilot"
	// unusableIP is reserved for documentation, and outside the load balancers' network.
	unusableIP = "192.0.2.1"
)

// TestConformance runs the suite with its own time limits, on the features that
// the GatewayClass claims. It takes the suite's flags, such as -report-output.
// With -short, it runs only the core of the HTTP profile.
func TestConformance(t *testing.T) {
	c := bed.Start(t)
	c.Install(t, bed.Installation{Gateway: true})
	t.Setenv("KUBECONFIG", c.Kubeconfig)

	// The suite adds its types to the global scheme, which the node's watches are reading. So it gets a new one.
	scheme.Scheme = runtime.NewScheme()
	must(t, scheme.AddToScheme(scheme.Scheme))
	options := conformance.DefaultOptions(t)
	options.GatewayClassName = gatewayClass
	options.CleanupBaseResources = false // the whole cluster goes
	options.ConformanceProfiles = []suite.ConformanceProfileName{
		suite.GatewayHTTPConformanceProfileName, suite.GatewayGRPCConformanceProfileName, suite.GatewayTLSConformanceProfileName,
		suite.GatewayTCPConformanceProfileName, suite.GatewayUDPConformanceProfileName,
	}
	options.UsableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: node.StaticIP}}
	options.UnusableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: unusableIP}}
	options.Implementation = reportv1.Implementation{
		Organization: "xdspilot", Project: "xdspilot", URL: homePage, Contact: []string{homePage + "/issues"},
		Version: cmp.Or(options.Implementation.Version, "dev"),
	}
	for _, test := range tests.ConformanceTests {
		if testing.Short() && !suite.GatewayHTTPConformanceProfile.CoreFeatures.HasAll(test.Features...) {
			options.SkipTests = append(options.SkipTests, test.ShortName)
		}
	}
	// The suite skips a test whose feature is not claimed, and then passes.
	options.Hook = func(t *testing.T, test suite.ConformanceTest, s *suite.ConformanceTestSuite) {
		isMesh := func(name features.FeatureName) bool { return strings.HasPrefix(string(name), "Mesh") }
		if !s.SupportedFeatures.HasAll(test.Features...) && !slices.ContainsFunc(test.Features, isMesh) {
			t.Errorf("the GatewayClass does not claim all of %v", test.Features)
		}
	}

	// The suite reads the claim at once.
	kubernetes.GWCMustHaveAcceptedConditionTrue(t, options.Client, options.TimeoutConfig, gatewayClass)
	conformance.RunConformanceWithOptions(t, options)
}
