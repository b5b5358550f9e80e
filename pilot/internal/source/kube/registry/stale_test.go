package registry

import "testing"

func TestWhichNamesAClusterMayServe(t *testing.T) {
	c := newConsumer(testOptions())
	shared := annotatedService("shared", 0, "legacy=80", "ports: [{port: 80}]")
	c.apply(shared, in("east", shared), service("here", "ports: [{port: 80}]"))
	for name, want := range map[string][2]bool{ // for east, and for a cluster that was never listed
		"shared.shop:80":                   {true, true},
		"shared.shop.svc.cluster.local:80": {true, true},
		"legacy":                           {true, true},
		"here.shop:80":                     {false, true},
		"missing.shop:80":                  {true, true},
		"written":                          {false, false},
	} {
		if got := [2]bool{c.MayServe("east", []string{name}), c.MayServe("unlisted", []string{name})}; got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}
