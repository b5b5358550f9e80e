package load

import (
	"context"
	"time"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	loadv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
)

// A proxy that reports has requestRate requests a second to each of a mesh's first busyServices.
const busyServices, requestRate = 10, 50

// report keeps an LRS stream open until ctx ends. The server ends one when it has had enough reports.
func (p *proxy) report(ctx context.Context, conn *grpc.ClientConn) {
	for {
		if p.reportOnce(ctx, conn); !sleep(ctx, firstBackoff) {
			return
		}
	}
}

func (p *proxy) reportOnce(ctx context.Context, conn *grpc.ClientConn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := loadv3.NewLoadReportingServiceClient(conn).StreamLoadStats(ctx)
	if err != nil || stream.Send(&loadv3.LoadStatsRequest{Node: p.node}) != nil {
		return
	}
	asked, err := stream.Recv()
	if err != nil {
		return
	}
	for last := time.Now(); sleep(ctx, asked.GetLoadReportingInterval().AsDuration()); {
		interval := time.Since(last)
		last = last.Add(interval)
		if stream.Send(healthyTraffic(interval)) != nil {
			return
		}
		p.fleet.reports.Add(1)
	}
}

func healthyTraffic(interval time.Duration) *loadv3.LoadStatsRequest {
	report, requests := &loadv3.LoadStatsRequest{}, uint64(requestRate*interval.Seconds())
	for service := range busyServices {
		report.ClusterStats = append(report.ClusterStats, &endpointv3.ClusterStats{
			ClusterName:           ServiceName(service),
			LoadReportInterval:    durationpb.New(interval),
			UpstreamLocalityStats: []*endpointv3.UpstreamLocalityStats{{TotalIssuedRequests: requests, TotalSuccessfulRequests: requests}},
		})
	}
	return report
}
