package auth

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"sync"

	"go.uber.org/zap"
)

// reloaded is a value that is parsed from small files. They are read at each
// use, which costs far less than the handshake that needs them, and leaves no
// watch to miss an event.
type reloaded[T any] struct {
	paths []string
	parse func(files [][]byte) (T, error)
	log   *zap.Logger

	mu    sync.Mutex
	files [][]byte // the content that was last parsed, even if that failed
	value T        // the last good one
	fault string   // as last logged
}

func load[T any](paths []string, log *zap.Logger, parse func([][]byte) (T, error)) (*reloaded[T], error) {
	r := &reloaded[T]{paths: paths, parse: parse, log: log}
	if _, err := r.refresh(); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *reloaded[T]) get() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	changed, err := r.refresh()
	if err == nil {
		r.fault = ""
	} else if err.Error() != r.fault {
		r.fault = err.Error()
		r.log.Warn("cannot load changed credentials; the last good ones stay in use", zap.Error(err))
	}
	if changed {
		r.log.Info("loaded changed credentials", zap.Strings("files", r.paths))
	}
	return r.value
}

func (r *reloaded[T]) refresh() (changed bool, err error) {
	files := make([][]byte, len(r.paths))
	for i, path := range r.paths {
		if files[i], err = os.ReadFile(path); err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(files, r.files, bytes.Equal) {
		return false, nil
	}
	r.files = files
	value, err := r.parse(files)
	if err != nil {
		return false, err
	}
	r.value = value
	return true, nil
}

// serverTLS reloads the certificate and the client CAs separately, so that a fault in
// one does not hold up a change to the other.
type serverTLS struct {
	cert *reloaded[tls.Certificate]
	cas  *reloaded[*x509.CertPool] // nil without client certificates
}

func loadTLS(opts Options) (*serverTLS, error) {
	var s serverTLS
	var err error
	s.cert, err = load([]string{opts.CertFile, opts.KeyFile}, opts.Log, func(files [][]byte) (tls.Certificate, error) {
		cert, err := tls.X509KeyPair(files[0], files[1])
		if err != nil {
			err = fmt.Errorf("%s and %s: %w", opts.CertFile, opts.KeyFile, err)
		}
		return cert, err
	})
	if err != nil {
		return nil, fmt.Errorf("--tls-cert, --tls-key: %w", err)
	}
	if opts.ClientCAFile == "" {
		return &s, nil
	}
	s.cas, err = load([]string{opts.ClientCAFile}, opts.Log, func(files [][]byte) (*x509.CertPool, error) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(files[0]) {
			return nil, fmt.Errorf("%s holds no PEM certificate", opts.ClientCAFile)
		}
		return pool, nil
	})
	if err != nil {
		return nil, fmt.Errorf("--tls-client-ca: %w", err)
	}
	return &s, nil
}

// config returns settings that take up the files' content at each handshake.
func (s *serverTLS) config(protocols ...string) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config := &tls.Config{
			MinVersion:   tls.VersionTLS12,
			NextProtos:   protocols,
			Certificates: []tls.Certificate{s.cert.get()},
			// A resumed session would skip the check against the current CAs.
			SessionTicketsDisabled: true,
		}
		if s.cas != nil {
			// Health checks and callers with tokens have no certificate. The
			// guard refuses the others, with a message that TLS could not carry.
			config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, s.cas.get()
		}
		return config, nil
	}}
}
