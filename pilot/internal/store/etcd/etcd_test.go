package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

func open(t *testing.T, o Options) *Store {
	t.Helper()
	s, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	harness.WriteFile(t, path, content)
	return path
}

func use(t *testing.T, s *Store) error {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	return store.CheckFormat(ctx, s)
}

func TestTheContract(t *testing.T) {
	t.Parallel()
	etcd := controlplane.StartEtcd(t, nil)
	storetest.Run(t, func(t *testing.T) (a, b store.Store) {
		// Nothing listens on the first address, as when one member is down.
		url := "etcd://" + harness.Addr(t) + "," + etcd.Addr + "/" + rand.Text()
		return open(t, Options{URL: url}), open(t, Options{URL: url + "/"})
	})
}

func TestAnOutageIsNamedAndOutlasted(t *testing.T) {
	t.Parallel()
	etcd := controlplane.StartEtcd(t, nil)
	etcd.Kill()
	s := open(t, Options{URL: "etcd://" + etcd.Addr + "/fleet"})
	for range 2 {
		harness.Until(t, "the cause to be named", func() bool {
			err := use(t, s)
			return err != nil && strings.Contains(err.Error(), "connection refused")
		})
		etcd.Restart(t)
		harness.Eventually(t, "etcd to be used", func() error { return use(t, s) })
		etcd.Kill()
	}
}

func TestTLSAndLogin(t *testing.T) {
	t.Parallel()
	const password = "pass word 7"
	ca := harness.NewCA(t)
	serving, client := ca.Issue("127.0.0.1"), ca.Issue("pilot")
	etcd := controlplane.StartEtcd(t, &serving, "--client-cert-auth", "--trusted-ca-file", ca.CertFile, "--bcrypt-cost", "4")
	good := Options{URL: "etcd://" + etcd.Addr + "/fleet", CAFile: ca.CertFile, CertFile: client.CertFile, KeyFile: client.KeyFile}

	ctx := t.Context()
	admin, err := open(t, good).connect(ctx)
	if err != nil {
		t.Fatal(err)
	}
	done := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"root", "pilot"} {
		done(admin.UserAdd(ctx, name, password))
		done(admin.RoleAdd(ctx, name))
		done(admin.UserGrantRole(ctx, name, name))
	}
	done(admin.RoleGrantPermission(ctx, "pilot", "/fleet/", clientv3.GetPrefixRangeEnd("/fleet/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	done(admin.AuthEnable(ctx))

	good.User, good.PasswordFile = "pilot", file(t, "\ufeff"+password+"\r\n")
	loggedIn := open(t, good)
	done(nil, use(t, loggedIn))
	for want, spoil := range map[string]func(*Options){
		"x509":                  func(o *Options) { o.CAFile = harness.NewCA(t).CertFile },
		"authentication failed": func(o *Options) { o.PasswordFile = file(t, password+"!") },
		"the prefix /other/":    func(o *Options) { o.URL = "etcds://" + etcd.Addr + "/other" },
	} {
		o := good
		spoil(&o)
		err := use(t, open(t, o))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), password) || errors.Is(err, store.ErrDenied) != strings.Contains(want, "prefix") {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}

	etcd.Restart(t) // which forgets the login's token
	harness.Eventually(t, "a new login", func() error { return use(t, loggedIn) })
}

func TestMistakesInTheOptionsAreNamed(t *testing.T) {
	const url = "etcd://127.0.0.1:2379/fleet"
	for want, o := range map[string]Options{
		"is not kubernetes, none, consul:": {URL: "http://127.0.0.1:2379/fleet"},
		"lacks the prefix":                 {URL: "etcd://127.0.0.1:2379/"},
		`"etcd-1" is not HOST:PORT`:        {URL: "etcd://etcd-0:2379,etcd-1/fleet"},
		`"[::1]:99999" is not`:             {URL: "etcd://[::1]:99999/fleet"},
		"takes no user":                    {URL: "etcd://me:hunter2@127.0.0.1:2379/fleet"},
		"password or query":                {URL: url + "?password=hunter2"},
		"--store-key need":                 {URL: url, CertFile: "tls.crt"},
		"--store-password-file need":       {URL: url, User: "me"},
		"holds no PEM certificate":         {URL: url, CAFile: file(t, "hunter2")},
		"--store-cert and --store-ke":      {URL: url, CertFile: file(t, ""), KeyFile: file(t, "hunter2")},
		"as one line":                      {URL: url, User: "me", PasswordFile: file(t, "me\nhunter2\n")},
	} {
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
