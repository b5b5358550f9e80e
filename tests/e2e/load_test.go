package e2e_test

import (
	"context"
	"slices"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/load"
)

// It is not parallel, as it takes every core that it can get.
func TestEndpointChangeCostsEachOfAThousandProxiesUnderAKilobyte(t *testing.T) {
	const patience = 5 * harness.Patience
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	mesh, err := load.NewMesh(dir, load.MeshOptions{Services: 1000, Endpoints: 10})
	check(err)
	pilot := harness.StartPilot(t, "--config", dir)

	// The race detector multiplies the memory of all that is in flight, so only some sync at a time.
	fleet, err := load.Start(load.Options{Server: pilot.XDSAddr, Proxies: 1000, MaxSyncing: 100, FetchTimeout: patience})
	check(err)
	defer fleet.Close()
	check(fleet.WaitSynced(ctx))
	before := fleet.Received()

	change, err := mesh.ChangeEndpoint(500, fleet, &load.Histogram{})
	check(err)
	check(change.Wait(ctx))
	check(fleet.Verify(ctx, mesh.Resources))

	sent := fleet.Received()
	for i := range sent {
		sent[i] -= before[i]
	}
	if least, most := slices.Min(sent), slices.Max(sent); least == 0 || most >= 1000 {
		t.Errorf("the change sent each proxy %d to %d bytes, want under 1,000", least, most)
	}
}
