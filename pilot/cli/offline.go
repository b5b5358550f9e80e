package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/certs"
	"github.com/xdspilot/xdspilot/pilot/internal/source/consul"
	"github.com/xdspilot/xdspilot/pilot/internal/source/dns"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway"
)

// offlineFlags tell a command that checks config without a server what a server would have besides.
type offlineFlags struct {
	externalClusters, externalSecrets, secretDirs []string
}

func (f *offlineFlags) register(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.externalClusters, "external-cluster", nil, "offline, the `NAME` of a cluster that is defined elsewhere; * is a glob (repeatable)")
	flags.StringSliceVar(&f.externalSecrets, "external-secret", nil, "offline, the `NAME` of a secret that is defined elsewhere; * is a glob (repeatable)")
	flags.StringArrayVar(&f.secretDirs, "secret-dir", nil, "offline, check with the PEM certificates, keys and CAs in this `DIR` (repeatable)")
}

// consulGlobs fit at least the names that [consul.IsName] does.
var consulGlobs = []string{"*.service.consul", "*.service.*.consul"}

// An offlineInput is what the config gate of a server would be given.
type offlineInput struct {
	gateway.Translation
	// withSecrets has the Documents, and those of each --secret-dir.
	withSecrets []source.Document
	// opts names what the config need not define.
	opts gate.Options
}

func (f *offlineFlags) input(opts gate.Options, files []source.Document) (offlineInput, error) {
	translated := gateway.Translate(files, !opts.Secrets.Open)
	opts.ExternalClusters = slices.Concat(f.externalClusters, consulGlobs, translated.ServiceClusters)
	opts.ExternalSecrets = f.externalSecrets
	all := slices.Clone(translated.Documents)
	for _, dir := range f.secretDirs {
		docs, err := certs.Scan(dir)
		if err != nil {
			return offlineInput{}, fmt.Errorf("--secret-dir: %w", err)
		}
		all = append(all, docs...)
	}
	return offlineInput{translated, all, opts}, nil
}

// noteUnchecked adds a warning for Consul and one for DNS if the config has names that only they can
// tell of, and an error for each such name that is malformed.
func (f *offlineFlags) noteUnchecked(result gate.Result) gate.Result {
	if result.Config == nil {
		return result
	}
	problems := result.Problems
	first, names := map[string]config.Problem{}, map[string]map[string]bool{"Consul": {}, "DNS": {}}
	for _, use := range undefinedIn(result.Config) {
		name, system := use.Key.Name, ""
		fits := func(glob string) bool { return config.Glob(glob, name) }
		switch isCluster := use.Key.Type == discovery.Cluster; {
		case isCluster && slices.ContainsFunc(f.externalClusters, fits):
		case consul.IsName(name):
			system = "Consul"
		case isCluster && slices.ContainsFunc(consulGlobs, fits):
			problems = append(problems, use.origin.Errorf(use.Path, "cluster %q is not defined, and is not of the form [TAG.]SERVICE.service[.DATACENTER].consul", name))
		case !isCluster && dns.IsName(name):
			if _, err := dns.Domain(name); err != nil {
				problems = append(problems, use.origin.Errorf(use.Path, "%q: %v", name, err))
			} else {
				system = "DNS"
			}
		}
		if system != "" {
			if names[system][name] = true; first[system].Message == "" {
				first[system] = use.origin.Warnf(use.Path, "%q", name)
			}
		}
	}
	for system, p := range first {
		if more := len(names[system]) - 1; more > 0 {
			p.Message += fmt.Sprintf(", with %s,", quantity(more, "other name"))
		}
		p.Message, p.Suggestion = p.Message+" is left to "+system+" and not checked here", "to have a server look it up, run pilot diff PATH"
		problems = append(problems, p)
	}
	if problems.Sort(); problems.HasErrors() {
		return gate.Result{Problems: problems}
	}
	return gate.Result{Config: result.Config, Problems: problems}
}

type placedReference struct {
	discovery.Reference
	origin *config.Origin
}

// undefinedIn lists the places where c names a cluster or an assignment that it does not have.
func undefinedIn(c *revision.Config) (uses []placedReference) {
	defined := map[discovery.Key]bool{}
	for entry := range c.All() {
		defined[entry.Resource.Key()] = true
	}
	undefined := func(k discovery.Key) bool {
		return !defined[k] && (k.Type == discovery.Cluster || k.Type == discovery.Endpoint)
	}
	for entry := range c.All() {
		if r := entry.Resource; !entry.Generated && slices.ContainsFunc(r.References(), undefined) {
			m, _ := r.Message() // it was encoded from this very type
			for _, ref := range discovery.References(m) {
				if undefined(ref.Key) {
					uses = append(uses, placedReference{ref, config.OriginOf(r)})
				}
			}
		}
	}
	return uses
}
