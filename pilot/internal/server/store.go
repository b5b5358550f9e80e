package server

import (
	"cmp"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/etcd"
	kubestore "github.com/xdspilot/xdspilot/pilot/internal/store/kube"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
)

// StoreOptions says which store the replicas share. Its URL is that of etcd, or
// "kubernetes" or "none". If it is empty, the store is Kubernetes where that is a source.
type StoreOptions = etcd.Options

// openLocalStore returns the store in this replica's own state directory.
func (s *server) openLocalStore() store.Store { return local.New(s.state.Bucket("store")) }

// openSharedStore returns the fleet's store, or nil if there is none. It checks the
// options and does not connect, so a replica can start while the store is down.
func (s *server) openSharedStore(o StoreOptions) (store.Store, error) {
	if o.URL == "" && s.opts.UseKube {
		o.URL = "kubernetes"
	}
	switch named := o.URL == "" || o.URL == "none" || o.URL == "kubernetes"; {
	case !named:
		shared, err := etcd.New(o)
		if err != nil {
			return nil, err
		}
		if !shared.Encrypted() {
			s.log.Warn("etcd is reached without TLS, and the store holds secrets; use etcds:// or --store-ca", zap.Stringer("store", shared))
		}
		return shared, nil
	case o != StoreOptions{URL: o.URL}:
		return nil, errors.New("--store-ca, --store-cert, --store-key, --store-user and --store-password-file need --store etcd://HOST:PORT/PREFIX")
	case o.URL != "kubernetes":
		return nil, nil
	}
	config, namespace, err := client.Load(s.opts.Kube.Kubeconfig, s.opts.Kube.Context)
	if err != nil {
		return nil, fmt.Errorf("--store kubernetes: %w", err)
	}
	shared, err := kubestore.New(config, cmp.Or(s.opts.Kube.Namespace, namespace))
	if err != nil {
		return nil, fmt.Errorf("--store kubernetes: %w", err)
	}
	return shared, nil
}
