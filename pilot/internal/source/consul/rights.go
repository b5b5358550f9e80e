package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/hashicorp/consul/api"

	"github.com/xdspilot/xdspilot/pilot/internal/consulagent"
	"github.com/xdspilot/xdspilot/pilot/internal/source/lookup"
)

// anyNode is a name that only a rule for all nodes is likely to cover.
const anyNode = "xdspilot-any-node"

// checkRights makes sure that a list is not short for want of rights. Consul leaves out what a token
// may not read. It says so only from version 1.11 on, and never to a client with no token, so this
// asks questions that Consul refuses outright.
func (w *watch) checkRights(ctx context.Context, first bool, nodes map[string]bool, last *lookup.Assignment) error {
	doubted := map[string]bool{}
	if first || len(nodes) == 0 {
		doubted[anyNode] = true
	}
	for _, locality := range last.GetEndpoints() {
		for _, endpoint := range locality.GetLbEndpoints() {
			if node := endpoint.GetEndpoint().GetHostname(); !nodes[node] {
				doubted[node] = true
			}
		}
	}
	if len(nodes) == 0 {
		if err := w.ask(ctx, func(q *api.QueryOptions) error {
			_, _, err := w.catalog.client.ConfigEntries().Get(api.ServiceDefaults, w.service, q)
			return err
		}); err != nil {
			return err
		}
	}
	for node := range doubted {
		if err := w.ask(ctx, func(q *api.QueryOptions) error {
			_, _, err := w.catalog.client.Coordinate().Node(node, q)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// ask returns nil if Consul would answer a question, even with "not found".
func (w *watch) ask(ctx context.Context, question func(*api.QueryOptions) error) error {
	defer w.catalog.takeReader()()
	ctx, cancel := context.WithTimeout(ctx, consulagent.Timeout)
	defer cancel()
	err := question((&api.QueryOptions{Datacenter: w.datacenter}).WithContext(ctx))
	switch status, _ := errors.AsType[api.StatusError](err); status.Code {
	case http.StatusForbidden:
		return w.lacksRights()
	case http.StatusNotFound, http.StatusUnauthorized: // the second says that coordinates are turned off
		return nil
	}
	return consulagent.Explain(err)
}

func (w *watch) lacksRights() error {
	return fmt.Errorf(`the token may not see every instance: its policy needs service %q {policy = "read"} and node_prefix "" {policy = "read"}`, w.service)
}
