package certs

import (
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/keypair"
)

const (
	// maxFileSize is some four times that of a bundle of all public CAs.
	maxFileSize      = 1 << 20
	beginCertificate = "-----BEGIN CERTIFICATE-----"
)

// A secret is the text of a chain and its key, or of a CA.
type secret struct {
	name              string
	certificates, key string
	keyFile           string // empty for a CA
	problem           string // why the files cannot be read
}

func readFile(path string) (string, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file", path)
	case info.Size() > maxFileSize:
		return "", fmt.Errorf("%s has %d bytes, and the limit is %d", path, info.Size(), maxFileSize)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return string(text), err
}

func (s secret) document(file string) source.Document {
	message, err := s.message()
	if err != nil {
		return source.Document{Name: file, Err: err}
	}
	message.Name = s.name
	return source.Document{Name: file, Messages: []source.Message{{Resource: message}}}
}

func (s secret) message() (message *tlsv3.Secret, err error) {
	// Only the key is redacted wherever a secret is shown, so none may stay among the certificates.
	certificates, key := blocksOf(s.certificates, "CERTIFICATE"), blocksOf(s.key, "PRIVATE KEY")
	switch {
	case s.problem != "":
		return nil, errors.New(s.problem)
	case strings.Count(s.certificates, beginCertificate) != strings.Count(certificates, beginCertificate):
		return nil, errors.New("a certificate in it is cut short or damaged")
	case certificates == "":
		return nil, errors.New("it holds no PEM certificate")
	case s.keyFile == "":
		message, _, err = keypair.Authority(certificates)
		return message, err
	case key == "":
		return nil, fmt.Errorf("%s holds no whole PEM private key", s.keyFile)
	case strings.Contains(key, "ENCRYPTED PRIVATE KEY") || strings.Contains(key, "4,ENCRYPTED"):
		return nil, fmt.Errorf("the key in %s is encrypted", s.keyFile)
	}
	if message, _, err = keypair.Certificate(certificates, key); err != nil {
		return nil, fmt.Errorf("it cannot be served with the key in %s: %w", s.keyFile, err)
	}
	if err := keypair.Flaw(certificates); err != nil {
		return nil, err
	}
	return message, nil
}

// blocksOf returns the PEM blocks whose type ends as given, and nothing else of the text.
func blocksOf(text, kind string) string {
	var kept strings.Builder
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, kind) {
			kept.Write(pem.EncodeToMemory(block))
		}
	}
	return kept.String()
}
