package registry

import (
	"cmp"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/xdspilot/xdspilot/krt"
)

// port is one port of a Service, whichever clusters have it.
type port struct {
	ServicePort

	// service is the local cluster's, or else that of the first cluster by id.
	service *Service
}

// name returns the name of the port's resources: "name.namespace:port".
func (p port) name() string {
	return fmt.Sprintf("%s.%s:%d", p.service.Name, p.service.Namespace, p.Number)
}

func (s *Service) key() string { return s.Namespace + "/" + s.Name }

// Origin names the object that a resource was generated from.
type Origin string

func (o Origin) String() string { return string(o) }

func (s *Service) origin() Origin { return Origin("Service " + s.key()) }

// IsPortName reports whether name has the form of a Service port's name.
func (r *Registry) IsPortName(name string) bool {
	return portName.MatchString(strings.Replace(name, ".svc."+r.options.Domain+":", ":", 1))
}

var portName = regexp.MustCompile(`^[a-z0-9-]+\.[a-z0-9-]+:[0-9]+$`)

// MayServe reports whether a cluster may have endpoints for one of the names. That is so for any
// Service if nothing is known of the cluster, and for any cluster if a Service is missing.
func (r *Registry) MayServe(cluster string, names []string) bool {
	unknown := !slices.ContainsFunc(r.services.List(), func(s row[Service]) bool { return s.cluster() == cluster })
	return slices.ContainsFunc(names, func(name string) bool {
		claims := r.claimsByName.Lookup(name)
		return len(claims) == 0 && r.IsPortName(name) || slices.ContainsFunc(claims, func(c claim) bool {
			_, has := r.services.Get(rowKey(cluster, c.port.service.key()))
			return has || unknown
		})
	})
}

// portsOf returns the ports that a Service defines. Where several clusters have
// one port, the local cluster defines it, or else the first by id: of outputs
// with equal keys, krt keeps that of the first input.
func (r *Registry) portsOf(ctx *krt.Context, service row[Service]) []port {
	if r.externalNameProblem(service.object) != "" {
		return nil
	}
	var local *Service
	if service.cluster() != r.options.Local {
		local = r.services.fetch(ctx, r.options.Local, service.object.key())
	}
	var ports []port
	for _, p := range service.object.Ports {
		if _, taken := local.port(p.Number); !taken {
			ports = append(ports, port{p, service.object})
		}
	}
	return ports
}

func (s *Service) port(number int32) (ServicePort, bool) {
	if s != nil {
		if i := slices.IndexFunc(s.Ports, func(p ServicePort) bool { return p.Number == number }); i >= 0 {
			return s.Ports[i], true
		}
	}
	return ServicePort{}, false
}

// A claim is one name that a port asks for. Several ports may claim one alias.
type claim struct {
	name  string
	port  port
	alias bool // from the annotation
}

func (c claim) key() string { return c.name + " " + c.port.name() }

func (r *Registry) claimsOf(_ *krt.Context, p port) []claim {
	var claims []claim
	aliases, _ := parseAliases(p.service)
	for _, a := range aliases {
		if a.port == p.Number {
			claims = append(claims, claim{name: a.name, port: p, alias: true})
		}
	}
	long := fmt.Sprintf("%s.%s.svc.%s:%d", p.service.Name, p.service.Namespace, r.options.Domain, p.Number)
	return append(claims, claim{name: p.name(), port: p}, claim{name: long, port: p})
}

// owner returns the claim that gets a name. A Service's own names come first,
// and then the oldest Service, so a new annotation cannot take over traffic.
func (r *Registry) owner(ctx *krt.Context, name string) claim {
	return slices.MinFunc(krt.Fetch(ctx, r.claims, krt.FilterIndex(r.claimsByName, name)), func(a, b claim) int {
		return cmp.Or(falseFirst(a.alias, b.alias), cmp.Compare(a.port.service.Created, b.port.service.Created))
	})
}

type alias struct {
	name string
	port int32
}

var aliasName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*(:[0-9]+)?$`)

// parseAliases reads the annotation. Its entries are "host" for host:N on each
// port N, "host:N" for port N alone, and "name=port" for any name.
func parseAliases(s *Service) (aliases []alias, problems []string) {
	for entry := range listed(s.Aliases) {
		name, target, exact := strings.Cut(entry, "=")
		if !exact {
			_, target, exact = strings.Cut(name, ":")
		}
		if !aliasName.MatchString(name) {
			problems = append(problems, fmt.Sprintf("alias %q is ignored: write host, host:port or name=port", entry))
			continue
		}
		before := len(aliases)
		for _, p := range s.Ports {
			number := strconv.Itoa(int(p.Number))
			switch {
			case !exact:
				aliases = append(aliases, alias{name + ":" + number, p.Number})
			case target == number || target == p.Name:
				aliases = append(aliases, alias{name, p.Number})
			}
		}
		if len(aliases) == before {
			problems = append(problems, fmt.Sprintf("alias %q is ignored: the Service has no such port", entry))
		}
	}
	return aliases, problems
}

// listed yields the entries of an annotation, which commas or spaces set apart.
func listed(text string) iter.Seq[string] {
	return strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// warningsOf explains what of a Service is not served.
func (r *Registry) warningsOf(ctx *krt.Context, service row[Service]) []string {
	s := service.object
	aliases, problems := parseAliases(s)
	if problem := r.externalNameProblem(s); problem != "" {
		aliases, problems = nil, []string{problem}
	}
	if _, problem := r.identitiesOf(s); problem != "" {
		problems = append(problems, problem)
	}
	// A proxy does not say which Node it runs on.
	if s.PreferSameNode {
		problems = append(problems, "trafficDistribution: PreferSameNode is served as PreferSameZone")
	}
	if s.NodeLocal {
		problems = append(problems, "internalTrafficPolicy: Local is ignored: proxies get the endpoints on every Node")
	}
	for _, a := range aliases {
		if _, claimed := krt.FetchOne(ctx, r.claims, krt.FilterIndex(r.claimsByName, a.name)); !claimed {
			continue // another cluster defines the port
		}
		if winner := r.owner(ctx, a.name).port; winner.name() != (port{ServicePort{Number: a.port}, s}).name() {
			problems = append(problems, fmt.Sprintf("alias %q is ignored: it already names %s", a.name, winner.name()))
		}
	}
	for i, problem := range problems {
		problems[i] = fmt.Sprintf("%s: %s", s.origin(), problem)
	}
	return problems
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}
