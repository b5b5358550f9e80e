package bootstrap

import (
	"slices"
	"strings"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"
	"google.golang.org/protobuf/types/known/durationpb"
)

// ReportsService is the name whose health an Envoy watches to learn whether it should report.
const ReportsService = "xdspilot.reports"

// ReportsFeature is among the client features of an Envoy that is set up to report. The server
// then knows to wait for its reports, which come on another stream and begin later.
const ReportsFeature = "dev.xdspilot.reports_traffic"

// reportInterval is short because a canary is judged on several reports.
const reportInterval = time.Second

// ReportsOnDemand reports whether the server can turn this Envoy's reports off. That takes gRPC's
// C++ client, which cannot follow SDS, expect a URI in a certificate, or take several host names.
func (e Envoy) ReportsOnDemand() bool {
	_, ok := e.oneTarget()
	return e.TokenFile != "" || ok && e.SDSFile == "" && !strings.Contains(e.ServerName, "://")
}

// addSink has Envoy send its statistics to the server's metrics service.
func (e Envoy) addSink(p *packer, b *bootstrapv3.Bootstrap) {
	service := envoyClient()
	if e.ReportsOnDemand() {
		target, _ := e.oneTarget()
		service = e.googleClient(p, target, ReportsService, map[string]*channelArg{
			// gRPC watches a service's health only under this policy.
			"grpc.service_config": textArg(`{"loadBalancingConfig":[{"round_robin":{}}],"healthCheckConfig":{"serviceName":"` + ReportsService + `"}}`),
			// Envoy's own client, which carries xDS, ignores $https_proxy too.
			"grpc.enable_http_proxy": numberArg(0),
		})
	}
	sink := &metricsv3.MetricsServiceConfig{
		GrpcService: service, TransportApiVersion: corev3.ApiVersion_V3, HistogramEmitMode: metricsv3.HistogramEmitMode_SUMMARY,
	}
	b.StatsSinks = append(
		slices.DeleteFunc(b.GetStatsSinks(), func(s *metricsv3.StatsSink) bool { return s.GetName() == ReportsService }),
		&metricsv3.StatsSink{Name: ReportsService, ConfigType: &metricsv3.StatsSink_TypedConfig{TypedConfig: p.pack(sink)}},
	)
	if !slices.Contains(b.GetNode().GetClientFeatures(), ReportsFeature) {
		b.Node.ClientFeatures = append(b.Node.ClientFeatures, ReportsFeature)
	}
	if b.GetStatsFlushInterval() == nil && !b.GetStatsFlushOnAdmin() {
		b.StatsFlushInterval = durationpb.New(reportInterval)
	}
}

// ReportWarnings says what would keep the reports of a bootstrap from being prompt, whole or cheap.
func (e Envoy) ReportWarnings(base *bootstrapv3.Bootstrap) (warnings []string) {
	if base.GetStatsFlushOnAdmin() {
		warnings = append(warnings, "with stats_flush_on_admin, Envoy reports only when its admin interface is asked for statistics")
	} else if base.GetStatsFlushInterval().AsDuration() > reportInterval {
		warnings = append(warnings, "stats_flush_interval is over 1s, so a bad edit will take longer to halt")
	}
	if base.GetStatsConfig().GetStatsMatcher() != nil {
		warnings = append(warnings, "what stats_matcher leaves out cannot be judged")
	}
	if !e.ReportsOnDemand() {
		warnings = append(warnings, "with --tls-sds-file, a URI as the server's name, or several --xds-addr "+
			"(unless they are IP addresses of one family, in plain text or with --tls-server-name), "+
			"Envoy reports all the time and not only when asked, which is costly in a large fleet")
	}
	return warnings
}
