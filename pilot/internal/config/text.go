package config

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const byteOrderMark = "\ufeff"

// toUTF8 returns a file as UTF-8 with plain line ends and no byte order mark.
// Bytes that are no text become U+FFFD, and lossy says that there were some.
// A clean file is not copied.
func toUTF8(data []byte) (text []byte, lossy bool) {
	text = data
	if enc := wideEncoding(data); enc != nil {
		if decoded, err := enc.NewDecoder().Bytes(data); err == nil {
			text, lossy = decoded, bytes.ContainsRune(decoded, utf8.RuneError)
		}
	}
	if !utf8.Valid(text) {
		text, lossy = bytes.ToValidUTF8(text, []byte(string(utf8.RuneError))), true
	}
	if bytes.IndexByte(text, '\r') >= 0 {
		text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	// Files joined by cat have a mark at the start of each part.
	if inner := []byte("\n" + byteOrderMark); bytes.Contains(text, inner) {
		text = bytes.ReplaceAll(text, inner, []byte("\n"))
	}
	// Some DOS tools end a file with Ctrl-Z.
	return bytes.TrimSuffix(bytes.TrimLeft(text, byteOrderMark), []byte("\x1a")), lossy
}

// wideEncoding detects UTF-16 and UTF-32 as the YAML specification does: by a
// byte order mark, or by the zero bytes of a first character that is ASCII.
func wideEncoding(data []byte) encoding.Encoding {
	if len(data) < 2 {
		return nil
	}
	littleMark := data[0] == 0xFF && data[1] == 0xFE
	little := littleMark || data[0] != 0 && data[1] == 0
	switch {
	case len(data) >= 4 && data[0] == 0 && data[1] == 0 && data[3] != 0:
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case len(data) >= 4 && little && data[2] == 0 && data[3] == 0:
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case little:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0 && data[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return nil
}
