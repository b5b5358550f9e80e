package kube

import (
	"bytes"
	"compress/gzip"
	"io"
	"testing"
)

// firstRecord is in the format that released servers have written. A field that
// is renamed would read as empty after an upgrade.
const firstRecord = `{"scope":"s","clusterSecrets":{"ns/east":{"Kubeconfigs":{"east":"e30="}}},"certificates":{"ns/tls":{"Certificate":"c","Key":"k"}}}
{"Cluster":"local",` +
	`"Services":{"Items":{"ns/web":{"Namespace":"ns","Name":"web","Created":1,"Ports":[{"Name":"grpc","Number":80,"HTTP2":true}],` +
	`"ExternalName":"e","Aliases":"a","SecondFamily":"IPv6","PublishNotReady":true,"PreferClose":true}},"Listed":null},` +
	`"Slices":{"Items":{"ns/web-1":{"Service":"ns/web","Family":"IPv4","Ports":[{"Name":"grpc","Number":8080}],` +
	`"Endpoints":[{"Address":"10.0.0.1","Pod":"ns/a","PodUID":"u","Node":"n","Zone":"z","Health":1}]}},"Listed":null},` +
	`"Pods":{"Items":{"ns/a":{"UID":"u","Node":"n","IPs":["10.0.0.1",""],"Labels":"k=v,"},"ns/deleted":null},"Listed":null},` +
	`"Nodes":{"Items":{"n":{"Region":"r","Zone":"z"}},"Listed":null}}
`

func TestSavedFormatIsStable(t *testing.T) {
	var r record
	if err := r.decode(compress([]byte(firstRecord))); err != nil {
		t.Fatal(err)
	}
	encoded, err := r.encode(gzip.NewWriter(nil))
	if err != nil {
		t.Fatal(err)
	}
	reader, err := gzip.NewReader(bytes.NewReader(encoded))
	if err != nil {
		t.Fatal(err)
	}
	if text, err := io.ReadAll(reader); err != nil || string(text) != firstRecord {
		t.Errorf("got %v and\n%s\nwant\n%s", err, text, firstRecord)
	}
}
