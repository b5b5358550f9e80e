package discovery

import (
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
)

func TestTheArchiveLeavesOutLargeRoutes(t *testing.T) {
	a := openArchive(nil)
	for size, archived := range map[int]bool{maxArchivedRoute / 2: true, maxArchivedRoute: false} {
		r, err := NewResource(&routev3.RouteConfiguration{Name: "web", VirtualHosts: []*routev3.VirtualHost{{Name: strings.Repeat("x", size)}}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		s := newSet(r)
		a.remember(Route, s, nil, "")
		if _, known := a.set(Route, s.sum.hi, ""); known != archived {
			t.Errorf("routes of %d bytes are archived: %t", size, known)
		}
	}
}
