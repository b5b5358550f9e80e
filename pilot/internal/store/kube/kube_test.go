package kube

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

// replica makes a service account with the given verbs on Secrets and Leases.
func replica(t *testing.T, cluster *controlplane.ControlPlane, namespace, name, verbs string) *Store {
	t.Helper()
	cluster.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: %[1]s, name: %[2]s}, rules: [
  {apiGroups: ["", coordination.k8s.io], resources: [secrets, leases], verbs: [%[3]s]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: %[1]s, name: %[2]s},
  roleRef: {kind: Role, name: %[2]s}, subjects: [{kind: ServiceAccount, name: %[2]s}]}`, namespace, name, verbs))
	config := rest.CopyConfig(cluster.Config)
	config.BearerToken = cluster.Token(t, namespace, name)
	s, err := New(config, namespace)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	harness.Eventually(t, "the role to take effect", func() error {
		_, err := s.List(t.Context(), "any")
		return err
	})
	return s
}

func TestOnARealAPIServer(t *testing.T) {
	const needed = "get, list, watch, create, update, delete"
	cluster := controlplane.Start(t)

	t.Run("contract", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) (a, b store.Store) {
			namespace := "x" + strings.ToLower(rand.Text())
			return replica(t, cluster, namespace, "a", needed), replica(t, cluster, namespace, "b", needed)
		})
	})

	t.Run("a missing right is named", func(t *testing.T) {
		s, ctx := replica(t, cluster, "poor", "reader", "list"), t.Context()
		_, get := s.Get(ctx, "plain/key")
		_, create := s.Put(ctx, "plain/key", nil, store.Absent)
		_, update := s.Lease(ctx, store.Leases+"/key", nil, "uid/1", store.MinTTL)
		for right, err := range map[string]error{
			"get secrets": get, "create secrets": create, "update leases": update,
			"delete secrets": s.Delete(ctx, "plain/key", "uid/1"),
			"watch leases":   s.Watch(ctx, store.Leases, func([]store.Entry) {}),
		} {
			if !errors.Is(err, store.ErrDenied) || !strings.Contains(err.Error(), right+" in the namespace poor") {
				t.Errorf("without the right to %s: %v", right, err)
			}
		}
	})

	t.Run("values are in Secrets, and a copy of one is ignored", func(t *testing.T) {
		s := replica(t, cluster, "copied", "a", needed)
		if _, err := s.Put(t.Context(), "chunks/abc", []byte("key"), store.Absent); err != nil {
			t.Fatal(err)
		}
		var secret struct{ Data map[string][]byte }
		if cluster.Get(t, "/api/v1/namespaces/copied/secrets/xdspilot-store-chunks-abc", &secret); string(secret.Data["value"]) != "key" {
			t.Errorf("the Secret has %q", secret.Data)
		}
		cluster.Apply(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: copied, name: zz-backup,
  labels: {xdspilot.dev/store: chunks}, annotations: {xdspilot.dev/key: chunks/abc}}}`)
		if entries, err := s.List(t.Context(), "chunks"); len(entries) != 1 || string(entries[0].Value) != "key" {
			t.Errorf("listed %q (%v)", entries, err)
		}
	})
}
