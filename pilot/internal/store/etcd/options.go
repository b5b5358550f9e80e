package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

// Options says how to reach etcd.
type Options struct {
	// URL is etcd://HOST:PORT[,HOST:PORT]/PREFIX. With the scheme etcds, or any of
	// the TLS files, the connection uses TLS.
	URL string
	// CAFile verifies etcd's certificate, in place of the system's roots.
	CAFile string
	// CertFile and KeyFile are this replica's certificate. They are read at each
	// handshake, so they may be renewed.
	CertFile, KeyFile string
	// User and the content of PasswordFile log in to etcd.
	User, PasswordFile string
}

// An address is a parsed [Options.URL].
type address struct {
	secure    bool
	endpoints []string
	prefix    string // starts and ends with a slash
}

const urlForm = "etcd://HOST:PORT[,HOST:PORT]/PREFIX"

// parseURL reads a --store. Its errors never quote a URL that may hold a password.
func parseURL(url string) (address, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	hosts, prefix, _ := strings.Cut(rest, "/")
	a := address{secure: scheme == "etcds", endpoints: strings.Split(hosts, ","), prefix: "/" + strings.Trim(prefix, "/") + "/"}
	switch {
	case strings.ContainsAny(url, "@?"):
		return a, errors.New("the URL takes no user, password or query; use --store-user and --store-password-file")
	case scheme != "etcd" && !a.secure:
		return a, fmt.Errorf("%q is not kubernetes, none, consul://HOST:PORT/PREFIX or %s", url, urlForm)
	case a.prefix == "//":
		return a, fmt.Errorf("%q lacks the prefix that keeps this fleet apart from others; write %s", url, urlForm)
	}
	for i, endpoint := range a.endpoints {
		a.endpoints[i] = strings.TrimSpace(endpoint)
		host, port, _ := net.SplitHostPort(a.endpoints[i])
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" {
			return a, fmt.Errorf("%q is not HOST:PORT; write %s", endpoint, urlForm)
		}
	}
	return a, nil
}

// tlsConfig reads each file once, so that a wrong path shows at the start.
func (o Options) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.CAFile != "" {
		roots, err := os.ReadFile(o.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--store-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(roots) {
			return nil, fmt.Errorf("--store-ca: %s holds no PEM certificate", o.CAFile)
		}
	}
	if o.CertFile == "" {
		return config, nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("--store-cert and --store-key: %w", err)
		}
		return &pair, nil
	}
	_, err := config.GetClientCertificate(nil)
	return config, err
}

func (o Options) password() (string, error) {
	if o.PasswordFile == "" {
		return "", nil
	}
	text, err := os.ReadFile(o.PasswordFile)
	if err != nil {
		return "", fmt.Errorf("--store-password-file: %w", err)
	}
	// Editors add a line ending, and some a byte order mark.
	password := strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n")
	if password == "" || strings.ContainsAny(password, "\x00\r\n") {
		return "", fmt.Errorf("--store-password-file: %s must hold the password alone, as one line of UTF-8", o.PasswordFile)
	}
	return password, nil
}
