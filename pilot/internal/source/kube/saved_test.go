package kube

import (
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// These are the values as servers have written them. A field that is renamed would read as empty
// after an upgrade.
const (
	savedRecord  = `{"scope":"s","clusterSecrets":{"ns/east":{"Kubeconfigs":{"east":"e30="}}},"certificates":{"ns/tls":{"Certificate":"c","Key":"k"}}}`
	savedService = `{"Namespace":"ns","Name":"web","Created":1,"Ports":[{"Name":"grpc","Number":80,"HTTP2":true}],` +
		`"ExternalName":"e","Aliases":"a","SecondFamily":"IPv6","PublishNotReady":true,"PreferClose":true}`
	savedSlice = `{"Service":"ns/web","Family":"IPv4","Ports":[{"Name":"grpc","Number":8080}],` +
		`"Endpoints":[{"Address":"10.0.0.1","Pod":"ns/a","PodUID":"u","Node":"n","Zone":"z","Health":1}]}`
	savedPod  = `{"UID":"u","Node":"n","IPs":["10.0.0.1",""],"Labels":"k=v,"}`
	savedNode = `{"Region":"r","Zone":"z"}`
)

func TestTheFirstFormatsJournalIsMigratedWhole(t *testing.T) {
	values, err := fromJournal([][]byte{
		compress([]byte(savedRecord + `
			{"Cluster":"local","Services":{"Items":{"ns/web":` + savedService + `},"Listed":null},"Pods":{"Items":{"ns/a":{},"ns/deleted":{}}}}
			{"Cluster":"east","Slices":{"Items":{"ns/web-1":` + savedSlice + `}},"Nodes":{"Items":{"n":` + savedNode + `}}}`)),
		compress([]byte(`{} {"Cluster":"local","Pods":{"Items":{"ns/a":` + savedPod + `,"ns/deleted":null}}}`)),
	})
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for key, value := range values {
		got[key] = string(value)
	}
	if diff := cmp.Diff(map[string]string{
		"record": savedRecord, "services/local/ns/web": savedService, "endpointslices/east/ns/web-1": savedSlice,
		"pods/local/ns/a": savedPod, "nodes/east/n": savedNode,
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	// A restored object is not saved again, and one that a listing lacks is deleted.
	r := registry.New(registry.Options{})
	if err := r.Restore(values); err != nil {
		t.Fatal(err)
	}
	r.Apply(registry.Removal("east"))
	if unsaved := r.TakeUnsaved(); !maps.EqualFunc(unsaved, map[string]bool{"endpointslices/east/ns/web-1": true, "nodes/east/n": true},
		func(value []byte, _ bool) bool { return value == nil }) {
		t.Errorf("after a cluster has left, the changes are %q", unsaved)
	}

	if _, err := fromJournal([][]byte{compress([]byte(savedRecord + `{"Cluster":`))}); err == nil {
		t.Error("a journal that is cut short was taken")
	}
}
