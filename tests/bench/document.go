package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"sigs.k8s.io/yaml"
)

// serviceList returns one list of services, each a cluster and an assignment of ten endpoints.
func serviceList(services int) string {
	var b strings.Builder
	b.WriteString("resources:\n")
	for i := range services {
		fmt.Fprintf(&b, `- "@type": %scluster.v3.Cluster
  name: service-%d
  type: EDS
  connect_timeout: 1s
  eds_cluster_config: {eds_config: {ads: {}}}
- "@type": %[1]sendpoint.v3.ClusterLoadAssignment
  cluster_name: service-%[2]d
  endpoints:
  - lb_endpoints:
`, typePrefix, i)
		for j := range 10 {
			fmt.Fprintf(&b, "    - endpoint:\n        address:\n          socket_address: {address: 127.%d.%d.%d, port_value: 8080}\n", i/256%256, i%256, j)
		}
	}
	return b.String()
}

// peakOn returns the peak memory of a server that has started on one file of services.
func (b *bench) peakOn(ctx context.Context, server, name, text string, services int) (peak float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	scratch, err := os.MkdirTemp("", "xdspilot-bench-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	path := filepath.Join(scratch, name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		return 0, err
	}
	s := site{trial: &trial{ctx: ctx, framing: delta}}
	err = b.runTrial(s.trial, server, path, scratch, func(*trial) error {
		s.restingCPU() // it saves its state after it is ready
		peak = s.peakMemory()
		p, err := s.probe("edge")
		if err != nil {
			return err
		}
		last := fmt.Sprint("service-", services-1)
		return errors.Join(p.subscribe("endpoint.v3.ClusterLoadAssignment", last), p.await(last))
	})
	return peak, err
}

// largeDocument shows the memory that one large document adds to that of a server with a tiny one,
// most of which is the program itself.
func (b *bench) largeDocument(ctx context.Context) error {
	const most = 15
	services := b.growth * b.services
	asYAML := serviceList(services)
	asJSON, err := yaml.YAMLToJSON([]byte(asYAML))
	if err != nil {
		return err
	}
	for _, file := range [][2]string{{"YAML", asYAML}, {"JSON", string(asJSON)}} {
		format, text, size := file[0], file[1], float64(len(file[1]))
		var peak, added [2]float64
		for i, server := range []string{xdspilot, released} {
			idle, err := b.peakOn(ctx, server, "all.yaml", serviceList(1), 1)
			if err != nil {
				return err
			}
			if peak[i], err = b.peakOn(ctx, server, "all."+strings.ToLower(format), text, services); err != nil {
				return err
			}
			added[i] = (peak[i] - idle) / size
		}
		b.report.check(delta, fmt.Sprintf("One document of %s of %s: the peak memory that it adds, by its size", mebibytes(size), format),
			fmt.Sprintf("%s, and %s in all (%s: %s, and %s)", times(added[0]), mebibytes(peak[0]), released, times(added[1]), mebibytes(peak[1])),
			fmt.Sprintf("under %d×", most), added[0] < most)
	}
	return nil
}

// slowFile shows that a file which is slow to read does not hold up endpoints in another.
func (b *bench) slowFile(ctx context.Context) error {
	endpoints := func(address string) string {
		return fmt.Sprintf(`resources: [{"@type": %sendpoint.v3.ClusterLoadAssignment, cluster_name: backend,
  endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: %s, port_value: 80}}}}]}]}]`, typePrefix, address)
	}
	services := b.growth * b.services
	return b.trySite(ctx, map[string]string{"endpoints.yaml": endpoints("127.0.0.1")}, func(s site) error {
		p, err := s.probe("edge")
		if err != nil {
			return err
		}
		last, slow := fmt.Sprint("service-", services-1), serviceList(services)
		if err = errors.Join(p.subscribe("endpoint.v3.ClusterLoadAssignment", "backend"), p.await("127.0.0.1")); err != nil {
			return err
		}
		idle, start := s.restingCPU(), time.Now()
		if err = s.save("slow.yaml", slow); err != nil {
			return err
		}
		// The two must not be taken for one deploy, which arrives whole.
		for s.cpu()-idle < 200*time.Millisecond && time.Since(start) < time.Second {
			time.Sleep(10 * time.Millisecond)
		}
		edited := time.Now()
		if err = errors.Join(s.save("endpoints.yaml", endpoints("127.9.9.254")), p.await("127.9.9.254")); err != nil {
			return err
		}
		quick := time.Since(edited)
		err = errors.Join(p.subscribe("cluster.v3.Cluster"), p.await(last))
		if whole := time.Since(start); err == nil {
			b.report.check(delta, fmt.Sprintf("An edit of endpoints while a file of %s services is read: time to a proxy, and that of the file", count(services)),
				milliseconds(quick.Seconds())+" and "+milliseconds(whole.Seconds()), "under a tenth of it", quick < whole/10)
		}
		return err
	})
}

// A hostLayout is a way to write the route configuration "web", and its hosts, in one file.
type hostLayout struct {
	what, head string
	host       string // takes its number, and its path
}

var hostLayouts = []hostLayout{
	{
		"in one route configuration",
		`- "@type": ` + typePrefix + "route.v3.RouteConfiguration\n  name: web\n  virtual_hosts:\n",
		"  - name: host-%d\n    domains: [host-%[1]d.example.com]\n    routes:\n    - match: {prefix: %[2]s}\n      route: {cluster: backend, timeout: 5s}\n",
	},
	{
		"as resources of their own",
		`- "@type": ` + typePrefix + "route.v3.RouteConfiguration\n  name: web\n",
		`- "@type": ` + typePrefix + "route.v3.VirtualHost\n  name: web/host-%d\n  domains: [host-%[1]d.example.com]\n  routes:\n  - match: {prefix: %[2]s}\n    route: {cluster: backend, timeout: 5s}\n",
	},
}

// file returns the hosts, of which the one in the middle has the given path.
func (l hostLayout) file(hosts int, path string) string {
	var b strings.Builder
	b.WriteString(`resources:` + "\n" + `- {"@type": ` + typePrefix + "cluster.v3.Cluster, name: backend}\n" + l.head)
	for i := range hosts {
		if i == hosts/2 {
			fmt.Fprintf(&b, l.host, i, path)
		} else {
			fmt.Fprintf(&b, l.host, i, "/")
		}
	}
	return b.String()
}

// hostsInOneFile shows what the edit of one route costs, if all virtual hosts share a file.
func (b *bench) hostsInOneFile(ctx context.Context) error {
	hosts := 5 * b.growth * b.services
	for _, layout := range hostLayouts {
		err := b.trySite(ctx, map[string]string{"hosts.yaml": layout.file(hosts, "/start")}, func(s site) error {
			p, err := s.probe("edge")
			if err != nil {
				return err
			}
			if err = errors.Join(p.subscribe("route.v3.RouteConfiguration", "web"), p.await("/start")); err != nil {
				return err
			}
			cpu, err := s.meanCPU(b.changes, func(i int) error {
				path := fmt.Sprintf("/edit-%d/", i)
				return errors.Join(s.save("hosts.yaml", layout.file(hosts, path)), p.await(path))
			})
			if err == nil {
				b.report.check(delta, fmt.Sprintf("%s virtual hosts in one file, %s: CPU of one route's edit, and of the start", count(hosts), layout.what),
					milliseconds(cpu.Seconds())+" and "+milliseconds(s.start.Seconds()), "under half of it", cpu < s.start/2)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
