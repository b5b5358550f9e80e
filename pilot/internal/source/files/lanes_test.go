package files

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A stalling inlet takes its time over a change to slow.yaml, as a gate does over a large file.
type stalling struct {
	source.Inlet
	release chan struct{}
}

func (s stalling) Submit(batches ...source.Batch) {
	if !batches[0].Ahead && slices.ContainsFunc(batches[0].Changed, func(d source.Document) bool { return d.Name == "slow.yaml" }) {
		<-s.release
	}
	s.Inlet.Submit(batches...)
}

func clusterFile(name string, version int) source.Document {
	return source.Document{Name: name + ".yaml", Data: fmt.Appendf(nil,
		`resources: [{"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: %s, connect_timeout: %ds}]`, name, version)}
}

func endpointFile(name string, port int) source.Document {
	return source.Document{Name: name + ".yaml", Data: fmt.Appendf(nil,
		`resources: [{"@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment, cluster_name: %s,
		endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}]}]}]`, name, port)}
}

func TestOnlyEndpointsOvertakeASlowFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gate.New(gate.Options{})
		inlet := stalling{g.Inlet(Kind), make(chan struct{})}
		inlet.Inlet.Submit(source.Batch{Complete: true, Changed: []source.Document{
			clusterFile("slow", 1), clusterFile("other", 1), clusterFile("doomed", 1), endpointFile("alone", 1), endpointFile("deployed", 1),
		}})
		l := &lanes{inlet: inlet}
		save := func(docs ...source.Document) { l.submit([]source.Batch{{Changed: docs}}) }
		requireServed := func(docs ...source.Document) {
			t.Helper()
			synctest.Wait()
			for _, d := range docs {
				if v, _ := inlet.Verdict(d.Name); v.AcceptedDigest != source.Digest(d.Data) {
					t.Fatalf("%s is not served as %s", d.Name, strings.Join(strings.Fields(string(d.Data)), " "))
				}
			}
		}

		save(clusterFile("slow", 2))
		save(endpointFile("alone", 2))
		requireServed(endpointFile("alone", 2), clusterFile("slow", 1))

		// A deploy stays whole, and a later edit of one of its files does not take a part of it ahead.
		save(clusterFile("other", 2), endpointFile("deployed", 2))
		save(endpointFile("deployed", 3))
		save(clusterFile("slow", 3), clusterFile("doomed", 2))
		l.submit([]source.Batch{{Removed: []string{"doomed.yaml"}}})
		requireServed(clusterFile("other", 1), endpointFile("deployed", 1), clusterFile("doomed", 1))

		// What has overtaken once does not wait with the slow file's next edit.
		inlet.release <- struct{}{}
		requireServed(clusterFile("slow", 2))
		save(endpointFile("alone", 3))
		requireServed(endpointFile("alone", 3), clusterFile("slow", 2))

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if l.wait(ended) == nil {
			t.Error("the wait ended before the slow file was taken")
		}
		close(inlet.release)
		if err := l.wait(t.Context()); err != nil {
			t.Fatal(err)
		}
		requireServed(clusterFile("slow", 3), clusterFile("other", 2), endpointFile("deployed", 3), endpointFile("alone", 3))
		if _, resources := g.Resources(Kind); len(resources["doomed.yaml"]) > 0 {
			t.Error("the file that was removed last is served")
		}
		l.running.Wait()
	})
}

func TestAmidChurnEndpointsGoAtOnceAndADeployWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inlet := gate.New(gate.Options{}).Inlet(Kind)
		inlet.Submit(source.Batch{Complete: true, Changed: []source.Document{clusterFile("first", 1), clusterFile("last", 1), endpointFile("busy", 1)}})
		l := &lanes{inlet: inlet}
		defer l.running.Wait()
		served := func(d source.Document) bool {
			synctest.Wait()
			v, _ := inlet.Verdict(d.Name)
			return v.AcceptedDigest == source.Digest(d.Data)
		}
		port := 1
		saveAndChurn := func(d source.Document) {
			l.submitAmidChurn([]source.Batch{{Changed: []source.Document{d}}})
			for range 4 {
				time.Sleep(burstQuiet / 8)
				port++
				l.submitAmidChurn([]source.Batch{{Changed: []source.Document{endpointFile("busy", port)}}})
				if !served(endpointFile("busy", port)) {
					t.Fatal("an edit of endpoints waits")
				}
			}
		}

		saveAndChurn(clusterFile("first", 2))
		saveAndChurn(clusterFile("last", 2))
		if served(clusterFile("first", 2)) {
			t.Error("a part of the deploy is served before it has ended")
		}
		time.Sleep(burstQuiet / 2)
		if !served(clusterFile("first", 2)) || !served(clusterFile("last", 2)) {
			t.Error("the deploy is not served though it has ended")
		}

		start := time.Now()
		for version := 3; served(clusterFile("first", 2)); version++ {
			saveAndChurn(clusterFile("first", version))
		}
		if waited := time.Since(start); waited > burstMax {
			t.Errorf("edits that never end waited %v", waited)
		}
	})
}
