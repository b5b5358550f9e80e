package harness

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
)

// A Backend answers every request with 200 and its name, in HTTP/1.1 or
// cleartext HTTP/2. It also stands behind TCP proxies.
type Backend struct {
	Name string
	Addr string // host:port
	Port int

	server *http.Server
}

// StartBackend starts a backend on loopback.
func StartBackend(t testing.TB, name string) *Backend {
	t.Helper()
	return StartBackendAt(t, name, Loopback(0))
}

// StartBackendAt starts a backend on a given address, such as one that
// [InNamespace] made local.
func StartBackendAt(t testing.TB, name, addr string) *Backend {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	must(t, err)
	server := &http.Server{
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: Patience,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, name)
		}),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	b := &Backend{Name: name, Addr: listener.Addr().String(), Port: listener.Addr().(*net.TCPAddr).Port, server: server}
	t.Cleanup(b.Close)
	return b
}

// Close stops the backend and breaks its connections.
func (b *Backend) Close() { _ = b.server.Close() }

// Fetch makes one request on a new connection, and returns the body. Any
// status but 200 is an error.
func Fetch(method, url string) (string, error) {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return "", err
	}
	return Do(&http.Transport{DisableKeepAlives: true}, request)
}

// Do is [Fetch] for any request and transport.
func Do(transport http.RoundTripper, request *http.Request) (string, error) {
	ctx, cancel := context.WithTimeout(request.Context(), Patience)
	defer cancel()
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

// Get returns the body of a page, which must answer 200.
func Get(t testing.TB, url string) string {
	t.Helper()
	body, err := Fetch(http.MethodGet, url)
	if err != nil {
		t.Fatalf("GET %s: %v", url, err)
	}
	return body
}

// AwaitBody waits until a page answers 200 with the given body, such as the
// name of a [Backend].
func AwaitBody(t testing.TB, url, want string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s to answer %q", url, want), func() error {
		got, err := Fetch(http.MethodGet, url)
		if err == nil && got != want {
			return fmt.Errorf("it answers %q", got)
		}
		return err
	})
}
