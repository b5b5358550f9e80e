package envoycheck

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// localFiles makes a config loadable on a machine that lacks the proxies' files. A file that is
// here is used. For one that is not, something of the same kind stands in. If nothing can, as for a
// Wasm module, the extension that needs it is left out.
type localFiles struct {
	// standIns has content by the field that names the file.
	standIns map[string]string
}

// plainData stands in where any content will do, as for a password or the body of a response.
const plainData = "x"

// luaModules lets a script require modules that are not here. It has no line break, so Envoy's
// complaints keep their line numbers.
const luaModules = `do local any = {}; local function same() return any end; ` +
	`setmetatable(any, {__index = same, __call = same, __concat = function() return "" end}); ` +
	`table.insert(package.loaders, function() return same end) end; `

const luaScript = "function envoy_on_request() end function envoy_on_response() end " +
	"function envoy_on_route() end function envoy_match() end"

var (
	// irreplaceable has the data sources whose content the rest of their extension depends on.
	irreplaceable = []string{
		"local", "data_source", "descriptor_set", "dictionary", "dictionaries", "external_dns_table",
		"ip_tags_datasource", "trust_bundles", "sampling_rule_manifest", "address", "port", "dnat_address", "server_id",
	}
	// irreplaceablePaths is the same for fields that hold a plain path.
	irreplaceablePaths = []string{
		"proto_descriptor", "descriptor_path", "library_path", "access_token_file", "bpf_program_path",
		"city_db_path", "asn_db_path", "anon_db_path", "isp_db_path", "country_db_path",
	}
	// machineOnly has the fields that concern only the machine that a proxy runs on.
	machineOnly = []string{"watched_directory", "network_namespace_filepath", "key_log", "flags_path", "profile_path", "access_log_path"}
)

func newLocalFiles() (*localFiles, error) {
	cert, key, err := newCertificate()
	return &localFiles{standIns: map[string]string{
		"certificate_chain": cert, "cert_chain": cert, "certificate": cert, "private_key": key,
		"trusted_ca": cert, "root_certs": cert, "trust_bundle": cert,
		"keys":                strings.Repeat(plainData, 80),
		"local_jwks":          `{"keys": [{"kty": "oct", "alg": "HS256", "k": "eA"}]}`,
		"users":               "user:{SHA}" + strings.Repeat("A", 27) + "=",
		"default_source_code": luaScript, "source_code": luaScript,
	}}, err
}

func newCertificate() (certPEM, keyPEM string, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", "", err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: scratchName}, DNSNames: []string{scratchName},
		NotBefore: time.Now(), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return "", "", err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), err
}

// A missingFile is one for which an extension was left out.
type missingFile struct{ name, path string }

// adapt edits a resource or a bootstrap in place. It is not usable if it is itself the extension
// that has to be left out.
func (l *localFiles) adapt(body object) (left []missingFile, usable bool) {
	usable = l.adaptValue("", "", body, &left)
	return left, usable
}

// adaptValue adapts the value of a field, and reports whether it can stay.
func (l *localFiles) adaptValue(path, field string, value any, left *[]missingFile) bool {
	switch v := value.(type) {
	case string:
		if slices.Contains(irreplaceablePaths, field) && !readable(v) {
			*left = append(*left, missingFile{v, path})
			return false
		}
		return field != "cache_path" // Envoy would make the directory, and clear it out
	case object:
		if name, missing := missingSource(v); missing {
			if slices.Contains(irreplaceable, field) {
				*left = append(*left, missingFile{name, path})
				return false
			}
			l.standIn(field, v)
		}
		l.adaptFields(field, v)
		stays := true
		for _, key := range slices.Sorted(maps.Keys(v)) {
			kind := key
			if field == "source_codes" { // a map of scripts by name
				kind = "source_code"
			}
			if items, ok := v[key].([]any); ok {
				var all bool
				v[key], all = l.adaptItems(fieldPath(path, key), key, items, left)
				stays = stays && all
			} else if !l.adaptValue(fieldPath(path, key), kind, v[key], left) {
				delete(v, key)
				stays = stays && (field == "typed_per_filter_config" || key == "custom_validator_config")
			}
		}
		return stays
	}
	return true
}

// adaptItems adapts a list, and drops the extensions in it that cannot stay. It reports whether the
// list itself can.
func (l *localFiles) adaptItems(path, field string, items []any, left *[]missingFile) (kept []any, stays bool) {
	kept, stays = []any{}, true
	for i, item := range items {
		o, _ := item.(object)
		isExtension := child(o, "typed_config") != nil
		switch {
		case o["disk_layer"] != nil:
		case l.adaptValue(itemPath(path, i), field, item, left):
			kept = append(kept, item)
		case !isExtension:
			stays = false
		case field == "filters" && i == len(items)-1:
			// Envoy requires a terminal filter at the end of a chain.
			kept = append(kept, extension("filters.network.direct_response.v3.Config", object{}))
		}
	}
	return kept, stays
}

// adaptFields deals with the fields of o that cannot be judged one by one.
func (l *localFiles) adaptFields(field string, o object) {
	lacks := func(field string) bool {
		_, missing := missingSource(child(o, field))
		return missing
	}
	for _, key := range machineOnly {
		delete(o, key)
	}
	// Envoy creates its log files even when it only validates.
	kind := text(o, "@type")
	if strings.HasSuffix(kind, ".FileAccessLog") && o["path"] != nil {
		o["path"] = os.DevNull
	}
	if strings.HasSuffix(text(o, "type_url"), ".FileAccessLog") && child(o, "value")["path"] != nil {
		child(o, "value")["path"] = os.DevNull
	}
	if o["event_log_path"] != nil {
		o["event_log_path"] = os.DevNull
	}
	if kind != "" && o["filename"] != nil { // a store or a monitor, which the proxy makes or waits for
		o["filename"] = os.DevNull
	}
	if o["path_config_source"] != nil || isConfigSource(field) && o["path"] != nil {
		clear(o)
		o["ads"] = object{}
	}

	// A certificate and its key must match, so both are replaced if either is missing.
	if (field == "tls_certificates" || field == "tls_certificate") &&
		(slices.ContainsFunc([]string{"certificate_chain", "private_key", "pkcs12", "password"}, lacks) || o["private_key_provider"] != nil) {
		clear(o)
		for _, key := range []string{"certificate_chain", "private_key"} {
			o[key] = object{"inline_string": l.standIns[key]}
		}
	}
	for _, key := range []string{"crl", "ocsp_staple"} {
		if lacks(key) {
			delete(o, key)
		}
	}
	if o["ocsp_staple_policy"] != nil && !allInline(o) {
		delete(o, "ocsp_staple_policy")
	}

	if script := text(o, "inline_code"); strings.Contains(script, "require") {
		o["inline_code"] = luaModules + script
	}
	if l.standIns[field] == luaScript {
		script := text(o, "inline_string")
		if data, err := os.ReadFile(text(o, "filename")); err == nil {
			script = string(data)
		}
		if strings.Contains(script, "require") && !strings.HasPrefix(script, "#") {
			clear(o)
			o["inline_string"] = luaModules + script
		}
	}
}

func (l *localFiles) standIn(field string, source object) {
	content, ok := l.standIns[field]
	if !ok {
		content = plainData
	}
	clear(source)
	source["inline_string"] = content
}

func isConfigSource(field string) bool {
	return field == "config_source" || strings.HasSuffix(field, "ds_config") || strings.HasSuffix(field, "ds_config_source")
}

// missingSource reports whether o is a data source whose file or variable this machine lacks.
func missingSource(o object) (name string, missing bool) {
	if variable := text(o, "environment_variable"); variable != "" {
		_, set := os.LookupEnv(variable)
		return "$" + variable, !set
	}
	name = text(o, "filename")
	return name, name != "" && o["@type"] == nil && !readable(name)
}

// allInline reports whether o needs neither a file nor a secret.
func allInline(o object) bool {
	for _, o := range objects(o) {
		if o["filename"] != nil || o["environment_variable"] != nil || o["tls_certificate_sds_secret_configs"] != nil {
			return false
		}
	}
	return true
}

func readable(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	return err == nil && file.Close() == nil
}
