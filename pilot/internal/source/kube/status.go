package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/multicluster"
)

// Status is the health of a Source.
type Status struct {
	// Serving says that the gate has what the clusters hold, or held when last seen.
	Serving bool
	// Error says why the local cluster is not up to date, and is empty if it is.
	Error string
	// Clusters has the local one first.
	Clusters []multicluster.Status
	// Warnings lists what is ignored, missing or out of date beside that.
	Warnings []string

	unused []string // the remote clusters that are not up to date, and that the config does not use
}

// Remotes returns the clusters but for the local one.
func (s Status) Remotes() []multicluster.Status { return s.Clusters[1:] }

// Status returns the health as of a moment ago. The caller must not modify it.
func (s *Source) Status() Status { return *s.status.Load() }

// report updates the status, and logs what is new in it.
func (r *run) report() {
	w := r.watches
	status := Status{
		Serving:  r.serving,
		Clusters: w.clusters.Statuses(),
		Warnings: slices.Concat(w.clusters.Warnings(), r.source.registry.Warnings(), slices.Collect(maps.Values(r.source.certificates.problems(time.Now())))),
	}
	if err := cmp.Or(r.objects.Err(), w.err()); err != nil || !w.settings.Synced() || !w.clusters.LocalSynced() {
		status.Error = cmp.Or(err, errNotListed).Error()
	}
	if err := w.configMaps.Waived(); err != nil {
		status.Warnings = append(status.Warnings, fmt.Sprintf("no CA is read from ConfigMaps, which needs the rights to list and watch them: %v", err))
	}
	for _, namespace := range w.settings.DeletedNamespaces() {
		status.Warnings = append(status.Warnings, fmt.Sprintf("--config-namespace %s has been deleted", namespace))
	}
	for _, c := range status.Remotes() {
		if (c.SyncStatus != multicluster.Synced || c.Error != "") && !r.source.usesCluster(c.ID) {
			status.unused = append(status.unused, c.ID)
		}
		if c.Error != "" {
			status.Warnings = append(status.Warnings, fmt.Sprintf("cluster %s of Secret %s: %s", c.ID, c.SecretName, c.Error))
		}
	}
	if warning := r.reporter.Warning(); warning != "" && status.Error == "" {
		status.Warnings = append(status.Warnings, warning)
	}
	slices.Sort(status.Warnings)
	logChanges(r.log, *r.source.status.Swap(&status), status)
}

// certificateProblems returns, for each document that uses a certificate with a problem, one of those.
func (s *Source) certificateProblems() map[string]string {
	byDocument := map[string]string{}
	for name, problem := range s.certificates.problems(time.Now()) {
		for _, document := range s.uses.all()[discovery.Key{Type: discovery.Secret, Name: name}] {
			byDocument[document] = max(byDocument[document], problem)
		}
	}
	return byDocument
}

func logChanges(log *zap.Logger, was, now Status) {
	failing := func(s Status) bool { return s.Error != "" && (s.Serving || s.Error != errNotListed.Error()) }
	switch {
	case failing(now) && now.Serving && (!failing(was) || !was.Serving):
		log.Warn("Kubernetes is out of reach; serving its last state", zap.String("error", now.Error))
	case failing(now) && !failing(was):
		log.Warn("cannot read Kubernetes; serving nothing until it answers", zap.String("error", now.Error))
	case now.Error == "" && was.Error != "":
		log.Info("Kubernetes is synced")
	}
	for _, c := range now.Remotes() {
		if !slices.ContainsFunc(was.Clusters, func(old multicluster.Status) bool { return old.ID == c.ID && old.SyncStatus == c.SyncStatus }) {
			log.Info("remote cluster", zap.String("id", c.ID), zap.String("status", string(c.SyncStatus)))
		}
	}
	for _, warning := range now.Warnings {
		if _, known := slices.BinarySearch(was.Warnings, warning); !known {
			log.Warn("problem in Kubernetes", zap.String("problem", warning))
		}
	}
}
