package server

import (
	"cmp"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/consulagent"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/consul"
	"github.com/xdspilot/xdspilot/pilot/internal/store/etcd"
	kubestore "github.com/xdspilot/xdspilot/pilot/internal/store/kube"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
)

// StoreOptions says which store the replicas share. Its URL is that of etcd or Consul, or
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
	case consul.IsURL(o.URL):
		return s.openConsulStore(o)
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

func (s *server) openConsulStore(o StoreOptions) (store.Store, error) {
	switch {
	case o.User != "" || o.PasswordFile != "":
		return nil, errors.New("--store-user and --store-password-file are for etcd; for Consul, set CONSUL_HTTP_TOKEN_FILE or CONSUL_HTTP_TOKEN")
	case (o.CertFile == "") != (o.KeyFile == ""):
		return nil, errors.New("--store-cert and --store-key need each other")
	}
	agent := consulagent.Options{Address: s.opts.Consul.Address, CAFile: o.CAFile, CertFile: o.CertFile, KeyFile: o.KeyFile}
	shared, err := consul.New(consul.Options{URL: o.URL, Agent: agent})
	if err != nil {
		return nil, err
	}
	if shared.Exposed() {
		s.log.Warn("Consul is reached over the network without TLS, and the store holds secrets; use consuls:// or --store-ca", zap.Stringer("store", shared))
	}
	return shared, nil
}
