package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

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

// largeDocument shows the memory that it takes to start on one large document.
func (b *bench) largeDocument(ctx context.Context) error {
	const most = 15
	services := b.growth * b.services
	asYAML := serviceList(services)
	asJSON, err := yaml.YAMLToJSON([]byte(asYAML))
	if err != nil {
		return err
	}
	for _, file := range [][2]string{{"YAML", asYAML}, {"JSON", string(asJSON)}} {
		format, text := file[0], file[1]
		err := b.trySite(ctx, map[string]string{"all." + strings.ToLower(format): text}, func(s site) error {
			peak, size := s.peakMemory(), float64(len(text))
			b.report.check(delta, fmt.Sprintf("One document of %s services in %s: its size, and the server's peak memory", count(services), format),
				fmt.Sprintf("%s and %s, %s", mebibytes(size), mebibytes(peak), times(peak/size)), fmt.Sprintf("under %d×", most), peak < most*size)
			p, err := s.probe("edge")
			if err != nil {
				return err
			}
			last := fmt.Sprint("service-", services-1)
			return errors.Join(p.subscribe("endpoint.v3.ClusterLoadAssignment", last), p.await(last))
		})
		if err != nil {
			return err
		}
	}
	return nil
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
