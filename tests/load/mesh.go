package load

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// meshFile matches no name that a person's own file is likely to have.
var meshFile = regexp.MustCompile(`^mesh-(shared|(service|proxy)-\d{5})\.json$`)

// MeshOptions describe a synthetic config.
type MeshOptions struct {
	Services  int
	Endpoints int // of each service; the default is 10
	// OwnListeners gives that many proxies a listener each, matched by the id
	// of DefaultNode, instead of one listener for all. Only xdspilot reads that.
	OwnListeners int
	// Dialled makes the config one for gRPC-like clients, which dial that many services each.
	Dialled int
	// Scattered has each of those clients dial a choice of its own, instead of a run of neighbours.
	Scattered bool
}

// Validate reports a size that is out of range.
func (o MeshOptions) Validate() error {
	switch {
	case o.Services < 1 || o.Services > maxServices:
		return fmt.Errorf("a mesh has 1 to %d services, not %d", maxServices, o.Services)
	case o.Endpoints < 0 || o.Endpoints > maxEndpoints:
		return fmt.Errorf("a service has 1 to %d endpoints, not %d", maxEndpoints, o.Endpoints)
	case o.Dialled < 0 || o.Dialled > o.Services:
		return fmt.Errorf("a client cannot dial %d of %d services", o.Dialled, o.Services)
	}
	return nil
}

// A Mesh is a synthetic config in a directory, with one file for each service.
// The files are `resources:` lists, as Envoy's file-based xDS reads them.
// Its methods may be called concurrently.
type Mesh struct {
	opts MeshOptions
	dir  string

	shared []proto.Message // the listener and route of Envoy-like proxies

	mu       sync.Mutex
	services [][]proto.Message // each has its cluster, its assignment and, for gRPC, its listener and route
	edits    int
}

// NewMesh writes a config into dir, replacing the files of an earlier mesh.
func NewMesh(dir string, opts MeshOptions) (*Mesh, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	opts.Endpoints = cmp.Or(opts.Endpoints, 10)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	// A server may still have an earlier run's edits, which this run's must not repeat.
	m := &Mesh{opts: opts, dir: dir, edits: int(time.Now().UnixMilli() % 50000)}
	written := map[string]bool{}
	write := func(file string, data []byte) error {
		written[file] = true
		return m.save(file, data)
	}

	for i := range opts.Services {
		service := []proto.Message{meshCluster(i, 0), meshAssignment(i, opts.Endpoints, 0)}
		if opts.Dialled > 0 {
			service = append(service, grpcListener(i), meshRoute(ServiceName(i), i, i+1))
		}
		m.services = append(m.services, service)
		if err := write(serviceFile(i), resourceList(service...)); err != nil {
			return nil, err
		}
	}
	if opts.Dialled == 0 {
		m.shared = []proto.Message{meshRoute(sharedRoute, 0, opts.Services)}
		if opts.OwnListeners == 0 {
			m.shared = append(m.shared, envoyListener("mesh"))
		}
		if err := write("mesh-shared.json", resourceList(m.shared...)); err != nil {
			return nil, err
		}
	}
	for i := range opts.OwnListeners {
		if err := write(fmt.Sprintf("mesh-proxy-%05d.json", i), ownListenerConfig(DefaultNode(i).Id)); err != nil {
			return nil, err
		}
	}
	return m, m.removeAllBut(written)
}

func (m *Mesh) removeAllBut(keep map[string]bool) error {
	entries, err := os.ReadDir(m.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if meshFile.MatchString(entry.Name()) && !keep[entry.Name()] {
			if err := os.Remove(filepath.Join(m.dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// Services returns the number of services.
func (m *Mesh) Services() int { return m.opts.Services }

// Listeners is the Options.Listeners of gRPC-like clients. It spreads them evenly over the services.
func (m *Mesh) Listeners(proxy int) []string {
	var names []string
	for _, service := range m.dialledBy(proxy) {
		names = append(names, ServiceName(service))
	}
	return names
}

func (m *Mesh) dialledBy(proxy int) []int {
	services := make([]int, 0, m.opts.Dialled)
	random := rand.New(rand.NewPCG(uint64(proxy), 0))
	for len(services) < m.opts.Dialled {
		next := (proxy + len(services)) % m.opts.Services
		if m.opts.Scattered && len(services) > 0 {
			next = random.IntN(m.opts.Services)
		}
		if !slices.Contains(services, next) {
			services = append(services, next)
		}
	}
	return services
}

// Resources returns what a proxy should hold now, for Fleet.Verify.
func (m *Mesh) Resources(proxy int) []proto.Message {
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []proto.Message
	if m.opts.Dialled > 0 {
		for _, service := range m.dialledBy(proxy) {
			all = append(all, m.services[service]...)
		}
		return all
	}
	all = append(slices.Concat(m.services...), m.shared...)
	if proxy < m.opts.OwnListeners {
		all = append(all, envoyListener(DefaultNode(proxy).Id))
	}
	return all
}

// A Part is one of the resources that each service has.
type Part int

// The parts, in their order in a service's file.
const (
	ClusterPart Part = iota
	AssignmentPart
)

// ChangeEndpoint moves one endpoint of a service, and has f follow the change.
func (m *Mesh) ChangeEndpoint(service int, f *Fleet, latency *Histogram) (c *Change, err error) {
	err = m.Edit(AssignmentPart, service, 1, func(r proto.Message) { c = f.Expect(r, latency) })
	return c, err
}

// ChangeCluster changes the connect timeout of a service's cluster, and has f follow the change.
func (m *Mesh) ChangeCluster(service int, f *Fleet, latency *Histogram) (c *Change, err error) {
	err = m.Edit(ClusterPart, service, 1, func(r proto.Message) { c = f.Expect(r, latency) })
	return c, err
}

// Deploy is ChangeCluster for the first count services at once.
func (m *Mesh) Deploy(count int, f *Fleet, latency *Histogram) (changes []*Change, err error) {
	err = m.Edit(ClusterPart, 0, count, func(r proto.Message) { changes = append(changes, f.Expect(r, latency)) })
	return changes, err
}

// Edit changes a part of count services from first on. It announces each new
// resource, and then saves the files one straight after another.
func (m *Mesh) Edit(part Part, first, count int, announce func(proto.Message)) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var files [][]byte
	for service := first; service < first+count; service++ {
		m.edits++
		var resource proto.Message = meshCluster(service, m.edits)
		if part == AssignmentPart {
			resource = meshAssignment(service, m.opts.Endpoints, m.edits)
		}
		m.services[service][part] = resource
		files = append(files, resourceList(m.services[service]...))
		announce(resource)
	}
	for i := 0; i < count && err == nil; i++ {
		err = m.save(serviceFile(first+i), files[i])
	}
	return err
}

// save replaces a file in one step, so that a server never reads half of it.
func (m *Mesh) save(file string, data []byte) error {
	draft := filepath.Join(m.dir, ".mesh.tmp")
	if err := os.WriteFile(draft, data, 0o644); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(m.dir, file))
}

func serviceFile(service int) string { return fmt.Sprintf("mesh-service-%05d.json", service) }

func resourceList(resources ...proto.Message) []byte {
	var list discoveryv3.DiscoveryResponse
	for _, r := range resources {
		list.Resources = append(list.Resources, pack(r))
	}
	return must(protojson.MarshalOptions{UseProtoNames: true}.Marshal(&list))
}

func ownListenerConfig(id string) []byte {
	resources := bytes.TrimPrefix(resourceList(envoyListener(id)), []byte("{"))
	return fmt.Appendf(nil, `{"apiVersion": "xdspilot.dev/v1", "kind": "EnvoyConfig", "metadata": {"name": %q}, `+
		`"spec": {"match": {"id": [%[1]q]}, %s}`, id, resources)
}
