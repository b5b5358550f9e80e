package certs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/util/cert"
)

// pairs are the chains and keys that are named after their directory: those of certbot, of
// cert-manager, and the usual ones of Vault Agent's templates.
var pairs = []struct {
	chain, key string
	parts      []string // that only repeat some of the chain
}{
	{"fullchain.pem", "privkey.pem", []string{"cert.pem", "chain.pem"}},
	{"tls.crt", "tls.key", []string{"tls-combined.pem"}},
	{"cert.pem", "key.pem", nil},
}

// caStem fits the files of a CA, whose key is never read: ca.crt, root-ca.pem, ca-bundle.crt.
var caStem = regexp.MustCompile(`(?i)(^|[-_.])ca([-_.](bundle|chain|cert|certs|certificates|key))?$`)

// A walk finds the secrets below one directory.
type walk struct {
	root    string
	secrets map[string]secret // by the file that has the certificates
	err     error             // of the first directory that cannot be listed
}

func scan(root string) (map[string]secret, error) {
	w := walk{root: root, secrets: map[string]secret{}}
	info, err := os.Stat(root)
	if err != nil {
		return w.secrets, err
	}
	w.visit("", []fs.FileInfo{info})
	return w.secrets, w.err
}

// visit follows links. It skips hidden names, which covers the inner workings of a Kubernetes volume.
func (w *walk) visit(dir string, ancestors []fs.FileInfo) {
	entries, err := os.ReadDir(filepath.Join(w.root, dir))
	w.err = cmp.Or(w.err, err)
	var files []string
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || name == "lost+found" {
			continue
		}
		switch info, err := os.Stat(filepath.Join(w.root, dir, name)); {
		case err != nil || !info.IsDir(): // a broken link is reported when it is read
			files = append(files, name)
		case !slices.ContainsFunc(ancestors, func(other fs.FileInfo) bool { return os.SameFile(info, other) }):
			w.visit(path.Join(dir, name), append(ancestors, info))
		}
	}
	w.sort(dir, files)
}

// sort groups the files of one directory into key pairs and CAs.
func (w *walk) sort(dir string, files []string) {
	take := func(names ...string) {
		files = slices.DeleteFunc(files, func(file string) bool { return slices.Contains(names, file) })
	}
	for _, p := range pairs {
		if slices.Contains(files, p.chain) && (slices.Contains(files, p.key) || !w.hasOwnKey(dir, p.chain, files)) {
			absolute, _ := filepath.Abs(w.root) // the directory has just been read
			w.add(cmp.Or(dir, filepath.Base(absolute)), dir, p.chain, p.key)
			take(p.chain, p.key)
			take(p.parts...)
		}
	}
	for _, file := range files {
		extension := path.Ext(file)
		stem := strings.TrimSuffix(file, extension)
		if extension != ".crt" && extension != ".pem" || strings.HasSuffix(stem, "-key") {
			continue
		}
		key := keyFileOf(file, files)
		text, err := readFile(w.path(dir, file))
		switch isCA := caStem.MatchString(stem) && !isLeaf(text); {
		case !isCA && key != "":
			w.add(path.Join(dir, stem), dir, file, key)
		case err != nil:
			w.secrets[w.path(dir, file)] = secret{name: path.Join(dir, file), problem: err.Error()}
		case !isCA && !strings.Contains(text, beginCertificate):
			// It is a key, a request or the like.
		case !isCA && hasKey(text):
			w.secrets[w.path(dir, file)] = secret{name: path.Join(dir, stem), certificates: text, key: text, keyFile: file}
		default:
			w.secrets[w.path(dir, file)] = secret{name: path.Join(dir, file), certificates: text}
		}
	}
}

// keyFileOf returns the one of files that is named like a certificate's key, if any.
func keyFileOf(file string, files []string) string {
	stem := strings.TrimSuffix(file, path.Ext(file))
	if i := slices.IndexFunc(files, func(other string) bool { return other == stem+".key" || other == stem+"-key.pem" }); i >= 0 {
		return files[i]
	}
	return ""
}

func (w *walk) hasOwnKey(dir, file string, files []string) bool {
	text, _ := readFile(w.path(dir, file)) // a failure is reported when it is added
	return keyFileOf(file, files) != "" || hasKey(text)
}

func hasKey(text string) bool { return strings.Contains(text, "PRIVATE KEY-----") }

// isLeaf tells the certificate of example.ca from a CA's. One of version 1 does not say which it is.
func isLeaf(text string) bool {
	chain, err := cert.ParseCertsPEM([]byte(text))
	return err == nil && chain[0].Version > 1 && !chain[0].IsCA
}

func (w *walk) path(dir, file string) string { return filepath.Join(w.root, dir, file) }

func (w *walk) add(name, dir, chainFile, keyFile string) {
	chain, chainErr := readFile(w.path(dir, chainFile))
	key, keyErr := readFile(w.path(dir, keyFile))
	s := secret{name: name, certificates: chain, key: key, keyFile: keyFile}
	if errors.Is(keyErr, fs.ErrNotExist) {
		keyErr = fmt.Errorf("its key is missing: %w", keyErr)
	}
	if err := cmp.Or(chainErr, keyErr); err != nil {
		s = secret{name: name, problem: err.Error()}
	}
	w.secrets[w.path(dir, chainFile)] = s
}
