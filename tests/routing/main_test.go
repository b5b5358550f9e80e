// Package routing_test compares what "pilot route" says of a request with what a real Envoy does with it.
package routing_test

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/textproto"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the command line still wins
	os.Exit(harness.Main(m))
}

// A request is sent byte for byte, since an HTTP client would tidy its path.
type request struct {
	source, destination string // an IP, and an IP with a port
	serverName          string // empty for no TLS
	method, host, path  string
	headers             []string
}

// A result is what became of a request. It is zero for a connection that was closed.
type result struct {
	Status                 int
	Chain, Route, Location string
	Cluster, Host, Path    string
}

// send returns the result, and the address that the request came from.
func (r request) send(t testing.TB) (result, string) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(r.source)}}
	conn, err := dialer.Dial("tcp", r.destination)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	if r.serverName != "" {
		conn = tls.Client(conn, &tls.Config{ServerName: r.serverName, NextProtos: []string{"h2", "http/1.1"}, InsecureSkipVerify: true})
	}
	target := r.path
	if r.method == http.MethodConnect {
		target = r.host
	}
	// If the write fails, so does the read.
	_, _ = fmt.Fprintf(conn, "%s %s HTTP/1.1\r\n%s\r\n\r\n", r.method, target, strings.Join(append([]string{"Host: " + r.host}, r.headers...), "\r\n"))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if os.IsTimeout(err) {
		t.Fatalf("%+v: %v", r, err)
	} else if err != nil {
		return result{}, conn.LocalAddr().String()
	}
	h := response.Header.Get
	return result{response.StatusCode, h("server"), h("x-route"), h("location"), h("x-cluster"), h("x-host"), h("x-path")}, conn.LocalAddr().String()
}

// A trace is the JSON of the admin route, as far as these tests read it.
type trace struct {
	Ways  []way
	Notes []string
}

type way struct {
	If                            []string
	Share                         float64
	Steps                         []step
	Outcome, Reason               string
	Status                        int
	Location, Cluster, Host, Path string
	Endpoints                     []struct{ Address string }
}

type step struct {
	Type, Name, Origin, Detail string
	Doubt                      bool
}

func (w way) step(kind string) step {
	for _, s := range w.Steps {
		if s.Type == kind {
			return s
		}
	}
	return step{}
}

// trace asks where the request goes, given the address that it comes from.
func (r request) trace(t testing.TB, pilot *harness.Pilot, source string) (answer trace) {
	target := "http://example.test" + r.path
	if r.serverName != "" {
		target = "https://" + r.serverName + r.path
	}
	query := url.Values{
		"proxy": {"envoy"}, "url": {target}, "method": {r.method}, "header": append([]string{"Host: " + r.host}, r.headers...),
		"source": {source}, "destination": {r.destination},
	}
	must(t, json.Unmarshal([]byte(pilot.Get("/api/v1/route?"+query.Encode())), &answer))
	return answer
}

// startMirror starts a backend that says its name, and the host and path that it was asked for.
// Unlike package http, it takes any path.
func startMirror(t testing.TB, name string) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				reader := textproto.NewReader(bufio.NewReader(conn))
				if first, err := reader.R.Peek(1); err != nil || first[0] < 'A' { // such as the start of TLS
					return
				}
				line, _ := reader.ReadLine()
				headers, _ := reader.ReadMIMEHeader()
				if words := strings.Fields(line); len(words) == 3 {
					_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nx-cluster: %s\r\nx-host: %s\r\nx-path: %s\r\ncontent-length: 0\r\nconnection: close\r\n\r\n", name, headers.Get("Host"), words[1])
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
