package multicluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func kubeconfig(cluster, user string) []byte {
	return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", %s}}], users: [{name: u, user: {%s}}]}`, cluster, user)
}

// connect makes no request, so nothing needs to listen.
func TestKubeconfigsMustBeSelfContained(t *testing.T) {
	if _, err := connect(kubeconfig("", "token: hunter2")); err != nil {
		t.Errorf("a kubeconfig with a token and one context: %v", err)
	}
	for want, data := range map[string][]byte{
		"(exec)":                  kubeconfig("", "exec: {command: some-plugin}"),
		"(auth-provider)":         kubeconfig("", "auth-provider: {name: oidc}"),
		"(tokenFile)":             kubeconfig("", "tokenFile: token"),
		"(client-certificate)":    kubeconfig("", "client-certificate: tls.crt"),
		"(client-key)":            kubeconfig("", "client-key: tls.key"),
		"(certificate-authority)": kubeconfig("certificate-authority: ca.crt", ""),
		"proxy-url":               kubeconfig(`proxy-url: "socks://me:hunter2@127.0.0.1:1"`, ""),
		"not a kubeconfig":        []byte("users: hunter2"),
		"no current context":      nil,
	} {
		if _, err := connect(data); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error with %s and no credential", err, want)
		}
	}
}

func TestEachClusterHasOneSecret(t *testing.T) {
	s := &Set{options: Options{Local: "here"}}
	got := s.credentials(map[string]*Secret{
		"ns/b": {map[string][]byte{"east": nil, "west": nil}},
		"ns/a": {map[string][]byte{"east": nil, "here": nil}},
	})
	if len(got) != 2 || got["east"].secret != "ns/a" || got["west"].secret != "ns/b" {
		t.Errorf("the clusters are %v", got)
	}
	if want := []string{`Secret ns/b: cluster "east" is ignored: Secret ns/a has it too`}; !slices.Equal(s.Warnings(), want) {
		t.Errorf("the warnings are %q", s.Warnings())
	}
}
