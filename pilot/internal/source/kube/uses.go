package kube

import (
	"strings"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// usesLifetime bounds the age of an answer, since resources can move between documents within a revision.
const usesLifetime = 10 * time.Second

// uses tells what the written config refers to. That takes a walk over all of it, so it is done
// only on demand, which is while a cluster is stale or a certificate has a problem.
type uses struct {
	mu     sync.Mutex
	latest *source.Config

	documents map[discovery.Key][]string // those that refer to each key
	revision  string                     // which they were found in
	found     time.Time
}

func (u *uses) follow(latest *source.Config) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.latest = latest
}

// all returns the documents that refer to each key. The caller must not modify it.
func (u *uses) all() map[discovery.Key][]string {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.latest == nil || u.latest.Revision() == u.revision && time.Since(u.found) < usesLifetime {
		return u.documents
	}
	u.revision, u.found, u.documents = u.latest.Revision(), time.Now(), map[discovery.Key][]string{}
	for entry := range u.latest.All() {
		if origin := config.OriginOf(entry.Resource); origin != nil {
			for _, key := range entry.Resource.References() {
				u.documents[key] = append(u.documents[key], origin.File)
			}
		}
	}
	return u.documents
}

// usesSecret reports whether the newest config, or one that proxies are on, may refer to a secret.
func (r *run) usesSecret(name string) (used bool) {
	r.source.uses.mu.Lock()
	latest := r.source.uses.latest
	r.source.uses.mu.Unlock()
	if latest == nil {
		return true
	}
	known := r.secrets
	namespace, _, _ := strings.Cut(name, "/")
	r.secrets = map[string]map[string]bool{}
	for _, c := range append([]*source.Config{latest}, r.sink.InService()...) {
		names := known[c.Revision()]
		if names == nil {
			names = secretsOf(c)
		}
		r.secrets[c.Revision()], used = names, used || names[name] || names[namespace+"/"]
	}
	return used
}

// secretsOf returns the names of the secrets that a config refers to. A patch is opaque, so it gives
// "NAMESPACE/" for all that it may name.
func secretsOf(c *source.Config) map[string]bool {
	names := map[string]bool{}
	for entry := range c.All() {
		if origin := config.OriginOf(entry.Resource); origin != nil && origin.Namespace != "" {
			names[origin.Namespace+"/"] = true
		}
		for _, key := range entry.Resource.References() {
			if key.Type == discovery.Secret {
				names[key.Name] = true
			}
		}
	}
	return names
}

// usesCluster reports whether the config refers to a Service that may have endpoints in a cluster.
func (s *Source) usesCluster(id string) bool {
	var names []string
	for key := range s.uses.all() {
		if key.Type == discovery.Cluster || key.Type == discovery.Endpoint {
			names = append(names, key.Name)
		}
	}
	return s.registry.MayServe(id, names)
}
