// Package baseline has the servers that xdspilot is measured against.
//
// Each serves a directory of JSON `resources:` lists to every proxy, and follows
// edits at once, with no debouncing, validation or ordering. It reads only the
// file that changed, and is told of only the resources in it that differ.
// Deleted files and resources are not followed.
package baseline

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// A Kind names one of the servers.
type Kind string

// The kinds of server.
const (
	// LinearCache is go-control-plane at its best: a LinearCache for each type, behind a MuxCache.
	LinearCache Kind = "LinearCache"
	// SnapshotCache is go-control-plane as most run it, here with one snapshot for all nodes.
	SnapshotCache Kind = "SnapshotCache"
	// Floor is gRPC alone, which no server built on grpc-go can beat by much. It is no xDS server.
	Floor Kind = "floor"
)

var typeURLs = []string{resource.ClusterType, resource.EndpointType, resource.ListenerType, resource.RouteType}

// resources are keyed by type URL and name.
type resources map[string]map[string]types.Resource

func (r resources) add(typeURL string, m proto.Message) {
	if r[typeURL] == nil {
		r[typeURL] = map[string]types.Resource{}
	}
	r[typeURL][cache.GetResourceName(m)] = m
}

// An updater brings a server up to date. It may keep changed, but not all.
type updater func(all, changed resources) error

// A Server is a baseline server that has read its directory.
type Server struct {
	grpc    *grpc.Server
	update  updater
	watcher *fsnotify.Watcher
	all     resources
}

// New reads dir and returns a server for it.
func New(kind Kind, dir string, opts ...grpc.ServerOption) (*Server, error) {
	s := &Server{all: resources{}}
	switch kind {
	case LinearCache:
		s.grpc, s.update = newLinearCache(opts)
	case SnapshotCache:
		s.grpc, s.update = newSnapshotCache(opts)
	case Floor:
		s.grpc, s.update = newFloor(opts)
	default:
		return nil, fmt.Errorf("no baseline is called %q", kind)
	}
	var err error
	if s.watcher, err = fsnotify.NewWatcher(); err != nil {
		return nil, err
	}
	if err := s.start(dir); err != nil {
		return nil, errors.Join(err, s.watcher.Close())
	}
	return s, nil
}

func (s *Server) start(dir string) error {
	if err := s.watcher.Add(dir); err != nil {
		return err
	}
	files, err := filepath.Glob(filepath.Join(dir, "*.json"))
	if err != nil {
		return err
	}
	return s.load(files...)
}

// Serve serves until ctx ends, or a file cannot be read. It may be called once.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer s.watcher.Close()
	defer s.grpc.Stop()
	failed := make(chan error, 1)
	go func() { failed <- s.grpc.Serve(listener) }()
	for {
		select {
		case event := <-s.watcher.Events:
			if event.Has(fsnotify.Create) && filepath.Ext(event.Name) == ".json" { // files are renamed into place
				if err := s.load(event.Name); err != nil {
					return err
				}
			}
		case err := <-s.watcher.Errors:
			return err
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Server) load(files ...string) error {
	changed := resources{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		var list discoveryv3.DiscoveryResponse
		if err := protojson.Unmarshal(data, &list); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		for _, packed := range list.Resources {
			m, err := packed.UnmarshalNew()
			if err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
			if !proto.Equal(m, s.all[packed.TypeUrl][cache.GetResourceName(m)]) {
				s.all.add(packed.TypeUrl, m)
				changed.add(packed.TypeUrl, m)
			}
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return s.update(s.all, changed)
}
