package scale

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/load"
)

const (
	replicas = 3
	// perLoader is the most proxies in one load process.
	perLoader = 10_000
	// patience only ends a step that hangs.
	patience = 10 * time.Minute
)

// A site is the replicas, their config and the load processes.
type site struct {
	meter
	mesh    *load.Mesh
	waves   string
	loaders []*rpc.Client
}

func size(t *testing.T, variable string, small int) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(variable), strconv.Itoa(small)))
	if err != nil || n < small {
		t.Fatalf("%s must be a number, and at least %d", variable, small)
	}
	return n
}

func TestAFleetConvergesThroughARolloutAndARestart(t *testing.T) {
	proxies, services := size(t, "SCALE_PROXIES", 30), size(t, "SCALE_SERVICES", 10)
	framing := cmp.Or(os.Getenv("SCALE_FRAMING"), "delta")
	if framing != "delta" && framing != "sotw" {
		t.Fatalf("SCALE_FRAMING must be delta or sotw, not %q", framing)
	}
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil || files.Max < uint64(proxies/replicas+200) {
		t.Fatalf("each replica gets %d connections, and may open %d files (error: %v)", proxies/replicas, files.Max, err)
	}
	s := startSite(t, services)
	for range replicas * (1 + proxies/replicas/perLoader) {
		s.loaders = append(s.loaders, startLoader(t))
	}
	fmt.Printf("\n### %d proxies (%s), %d services, %d replicas, %d load processes\n\n", proxies, framing, services, replicas, len(s.loaders))
	s.header()

	s.step("No proxies yet", func() {})
	s.step("All connect and sync", func() {
		s.call("Connect", func(i int) any {
			first, end := i*proxies/len(s.loaders), (i+1)*proxies/len(s.loaders)
			return Share{s.replicas[i%replicas].XDSAddr, net.IPv4(127, 0, 1, byte(1+i)), first, end - first, framing == "delta"}
		})
	})
	s.step("An endpoint change", func() {
		s.edit(load.AssignmentPart)
		s.all("Wait", true)
	})
	var judged string
	s.step("A cluster change, in waves of "+s.waves, func() { judged = s.rollOut() })
	// A proxy that is up to date may be sent nothing, so a change shows that each has come back.
	s.step("The first replica restarts, and misses an endpoint change", func() {
		s.replicas[0].Stop()
		s.edit(load.AssignmentPart)
		s.replicas[0].Start()
		s.all("Wait", true)
	})
	var counts Counts
	s.step("No changes, while the proxies' content is checked", func() {
		var want [][]byte
		for _, m := range s.mesh.Resources(0) {
			want = append(want, encode(t, m))
		}
		counts = s.all("Verify", want)
	})
	fmt.Printf("\nThe proxies sent %d traffic reports. The store's file has %.0f kB.\nThe last verdict on traffic: %s\n\n", counts.Reports, s.storeSize()/1000, judged)
	if counts.Reports == 0 || counts.Refusals > 0 {
		t.Errorf("the proxies sent %d reports, and refused %d responses", counts.Reports, counts.Refusals)
	}
}

func startSite(t *testing.T, services int) *site {
	dir := t.TempDir()
	mesh, err := load.NewMesh(dir, load.MeshOptions{Services: services})
	if err != nil {
		t.Fatal(err)
	}
	s := &site{meter: meter{t: t, etcdAddr: controlplane.StartEtcd(t, nil).Addr}, mesh: mesh, waves: "1,10%,100%"}
	full := os.Getenv("SCALE_PROXIES") != ""
	if !full {
		s.waves = "10%" // the traffic of each wave is watched for ten seconds
	}
	flags := []string{"--config", dir, "--store", "etcd://" + s.etcdAddr + "/scale", "--rollout", s.waves, "--rollout-pause", "1s"}
	if !full {
		flags = append(flags, "--drain-time", "0")
	}
	for range replicas {
		s.replicas = append(s.replicas, harness.StartPilot(t, flags...))
	}
	return s
}

// call calls a method of every Loader at once, and adds up their counts.
func (s *site) call(method string, argument func(loader int) any) (sum Counts) {
	done := make(chan *rpc.Call, len(s.loaders))
	for i, loader := range s.loaders {
		loader.Go("Loader."+method, argument(i), new(Counts), done)
	}
	for range s.loaders {
		call := <-done
		if call.Error != nil {
			s.t.Fatalf("%s: %v", method, call.Error)
		}
		counts := call.Reply.(*Counts)
		sum = Counts{sum.Reports + counts.Reports, sum.Refusals + counts.Refusals}
	}
	return sum
}

func (s *site) all(method string, argument any) Counts {
	return s.call(method, func(int) any { return argument })
}

func (s *site) edit(part load.Part) {
	if err := s.mesh.Edit(part, 0, 1, func(m proto.Message) { s.all("Expect", encode(s.t, m)) }); err != nil {
		s.t.Fatal(err)
	}
}

type rolloutState struct {
	Phase, Serving, Message string
	Verdicts                []struct{ Gate, Answer, Reason string }
}

func (s *site) rollout() (state rolloutState) {
	if err := json.Unmarshal([]byte(s.replicas[1].Get("/api/v1/rollout")), &state); err != nil {
		s.t.Fatal(err)
	}
	return state
}

// rollOut changes a cluster and waits until every proxy has that. It returns the last that was said of the traffic.
func (s *site) rollOut() (judged string) {
	before := s.rollout().Serving
	s.edit(load.ClusterPart)
	// It polls gently, since it measures the machine that it runs on.
	for deadline, tick := time.Now().Add(patience), time.Tick(time.Second/2); ; <-tick {
		state := s.rollout()
		for _, v := range state.Verdicts {
			if v.Gate == "traffic" {
				judged = v.Answer + ": " + v.Reason
			}
		}
		if state.Phase == "complete" && state.Serving != before {
			s.all("Wait", true)
			return judged
		}
		if state.Phase == "halted" || time.Now().After(deadline) {
			s.t.Fatalf("the rollout does not end: %+v", state)
		}
	}
}
