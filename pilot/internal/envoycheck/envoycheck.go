// Package envoycheck asks an Envoy binary what it thinks of a config.
//
// Envoy's validation mode reads only a bootstrap and stops at its first complaint. So each view is
// written as static resources, and a refused view is searched for every resource at fault. The
// config reaches Envoy through a pipe: no secret is written to disk.
package envoycheck

import (
	"context"
	"fmt"
	"runtime"
	"slices"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"golang.org/x/sync/errgroup"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// maxFaults bounds the search in one view, since each fault costs several runs of Envoy.
const maxFaults = 25

// A Config is what Envoy is asked about.
type Config struct {
	// Views has what each group of proxies is served.
	Views []discovery.Snapshot
	// Bootstraps has the parts of bootstrap files that stay with the proxy. Each is checked by
	// itself, and the views are checked on top of the first that Envoy accepts.
	Bootstraps []Bootstrap
	// ExternalClusters and ExternalSecrets have globs of what proxies have in bootstraps of their own.
	ExternalClusters, ExternalSecrets []string
}

// A Bootstrap is the part of a file that is not served.
type Bootstrap struct {
	File     string
	Text     []byte // of the whole file
	Unserved *bootstrapv3.Bootstrap
}

// Check returns an error for each resource that one of the Envoys refuses, and a warning for each
// part that could not be shown to them. It fails only if an Envoy cannot be run.
func Check(ctx context.Context, c Config, envoys ...*Envoy) (config.Problems, error) {
	local, err := newLocalFiles()
	if err != nil {
		return nil, err
	}
	var problems config.Problems
	found := make([]config.Problems, len(envoys)*len(c.Views))
	searches, ctx := errgroup.WithContext(ctx)
	searches.SetLimit(runtime.GOMAXPROCS(0))
	for i, envoy := range envoys {
		base, faults, err := checkBootstraps(ctx, envoy, c, local)
		if err != nil {
			return nil, err
		}
		problems, base.externalSecrets = append(problems, faults...), c.ExternalSecrets
		for j, view := range c.Views {
			if !slices.ContainsFunc(c.Views[:j], view.Equal) {
				searches.Go(func() (err error) {
					found[i*len(c.Views)+j], err = checkView(ctx, envoy, base, view, local)
					return err
				})
			}
		}
	}
	if err := searches.Wait(); err != nil {
		return nil, err
	}
	for _, p := range slices.Concat(found...) {
		if !slices.Contains(problems, p) { // views share most of their resources
			problems = append(problems, p)
		}
	}
	problems.Sort()
	return problems, nil
}

// checkView finds the resources of a view that Envoy refuses. No part depends on a later one, so in the
// shortest prefix of the parts that Envoy refuses, the last part is at fault.
func checkView(ctx context.Context, envoy *Envoy, base *base, view discovery.Snapshot, local *localFiles) (config.Problems, error) {
	parts, problems, err := partsOf(view, local)
	if err != nil {
		return nil, err
	}
	ask := func(parts []*part) (string, error) { return envoy.load(ctx, base.with(parts)) }

	// Inlining a resource hides the config source that named it, so listeners and clusters are
	// first tried as they are.
	accepted := 0
	for _, last := range []discovery.Type{discovery.Listener, discovery.VirtualHost} {
		for faults := 0; ; faults++ {
			end := countUpTo(parts, last)
			if end == accepted {
				break
			}
			n, complaint, err := shortestRefused(accepted, end, func(n int) (string, error) { return ask(parts[:n]) })
			if err != nil {
				return nil, err
			}
			if complaint == "" {
				accepted = end
				break
			}
			culprit := parts[n-1]
			if faults == maxFaults {
				return append(problems, culprit.origin.Errorf("", "%s refuses this and perhaps more; mend the other errors first", envoy)), nil
			}
			path, err := locate(culprit.body, complaint, func(body object) (string, error) {
				return ask(append(slices.Clone(parts[:n-1]), culprit.withBody(body)))
			})
			if err != nil {
				return nil, err
			}
			problems = append(problems, culprit.origin.Errorf(path, "%s refuses %s: %s", envoy, culprit, base.scrub(complaint, parts)))
			parts, accepted = slices.Delete(parts, n-1, n), n-1
		}
	}
	return problems, nil
}

// shortestRefused bisects for the smallest n in (accepted, most] for which ask returns a complaint. The
// complaint is empty if ask accepts most.
func shortestRefused(accepted, most int, ask func(n int) (string, error)) (n int, complaint string, err error) {
	if complaint, err = ask(most); complaint == "" || err != nil {
		return 0, "", err
	}
	for most-accepted > 1 {
		middle := (accepted + most) / 2
		switch said, err := ask(middle); {
		case err != nil:
			return 0, "", err
		case said == "":
			accepted = middle
		default:
			most, complaint = middle, said
		}
	}
	return most, complaint, nil
}

// checkBootstraps returns the base for the views, and the faults of the bootstraps.
func checkBootstraps(ctx context.Context, envoy *Envoy, c Config, local *localFiles) (*base, config.Problems, error) {
	var (
		first    *base
		problems config.Problems
	)
	for _, file := range c.Bootstraps {
		b, err := newBase(file.Unserved, c.ExternalClusters, local)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", file.File, err)
		}
		complaint := ""
		if !b.empty {
			if complaint, err = envoy.load(ctx, b.with(nil)); err != nil {
				return nil, nil, err
			}
		}
		if complaint != "" {
			path := mentioned(b.body, complaint)
			problems = append(problems, config.Problem{
				Severity: config.Error, Position: file.position(path), Path: path,
				Message: fmt.Sprintf("%s refuses the bootstrap: %s", envoy, b.scrub(complaint, nil)),
			})
		} else if first == nil {
			first = b
		}
	}
	if first != nil {
		return first, problems, nil
	}
	// With no bootstrap to go by, proxies may have any cluster in theirs.
	b, err := newBase(new(bootstrapv3.Bootstrap), []string{"*"}, local)
	return b, problems, err
}
