package envoycheck

import (
	"cmp"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
)

const (
	redacted = "[redacted]"
	// minSecretText is the length below which a value would match ordinary words.
	minSecretText = 4
	maxComplaint  = 1000
)

// readMessage returns m as an object, and the ways in which Envoy could quote its sensitive values.
func readMessage(m proto.Message) (body object, secrets []string, err error) {
	if body, err = toObject(m); err != nil {
		return nil, nil, err
	}
	safe, err := toObject(discovery.Redact(m))
	if err != nil {
		return nil, nil, err
	}
	shown := map[string]bool{}
	for _, s := range texts(safe) {
		shown[s] = true
	}
	for _, s := range texts(body) {
		if shown[s] {
			continue
		}
		raw, _ := base64.StdEncoding.DecodeString(s) // JSON has bytes in base64, and Envoy quotes them raw
		// Line breaks and other spaces come back escaped or folded, so each word is hidden by itself.
		for _, word := range strings.Fields(s + " " + string(raw)) {
			if len(word) >= minSecretText {
				secrets = append(secrets, word)
			}
		}
	}
	return body, secrets, nil
}

// inlineValue matches a value in a dump of a message, where it is escaped past recognition.
var inlineValue = regexp.MustCompile(`(inline_(?:bytes|string): *)"(\\.|[^"\\])*"?`)

// scrub removes the sensitive values of the base and the parts from a complaint.
func (b *base) scrub(complaint string, parts []*part) string {
	secrets := slices.Clone(b.secrets)
	for _, p := range parts {
		secrets = append(secrets, p.secrets...)
	}
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) }) // one may hold another
	complaint = inlineValue.ReplaceAllString(complaint, `$1"`+redacted+`"`)
	for _, secret := range secrets {
		complaint = strings.ReplaceAll(complaint, secret, redacted)
	}
	if len(complaint) > maxComplaint {
		complaint = strings.ToValidUTF8(complaint[:maxComplaint], "") + "…"
	}
	return complaint
}
