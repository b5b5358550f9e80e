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

// A scrubbed journal only counts its replacements and scrubs.
type scrubbedJournal struct{ replaced, scrubbed int }

func (*scrubbedJournal) Records() [][]byte  { return nil }
func (*scrubbedJournal) Append([]byte)      {}
func (j *scrubbedJournal) Replace([][]byte) { j.replaced++ }
func (j *scrubbedJournal) Scrub()           { j.scrubbed++ }

func TestAJournalIsScrubbedOnlyIfItHadSomethingSensitive(t *testing.T) {
	for _, sensitive := range []bool{false, true} {
		journal := &scrubbedJournal{}
		a := openArchive(journal)
		for i := range 2 * archiveBudget / maxArchivedRoute * 2 {
			r, err := NewResource(&routev3.RouteConfiguration{Name: strings.Repeat("x", maxArchivedRoute/4+i)}, nil)
			if err != nil {
				t.Fatal(err)
			}
			r.sensitive = sensitive && i == 0
			a.remember(Route, newSet(r), nil, "")
		}
		if a.writer.close(); journal.replaced == 0 || (journal.scrubbed > 0) != sensitive {
			t.Errorf("with a sensitive record %t, there were %d replacements and %d scrubs", sensitive, journal.replaced, journal.scrubbed)
		}
	}
}
