package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"
)

// PlainJSON escapes what encoding/json leaves as it is, though it steers a
// terminal or reorders text: DEL, the C1 controls and the bidirectional marks.
// These occur only inside strings, so the JSON means the same.
func PlainJSON(encoded []byte) []byte {
	if len(encoded) == 0 || slices.Max(encoded) < 0x7f { // nearly always, and far quicker to see
		return encoded
	}
	needsEscape := func(r rune) bool { return r >= 0x7f && steers(r) }
	var plain []byte
	for {
		at := bytes.IndexFunc(encoded, needsEscape)
		if at < 0 && plain == nil {
			return encoded
		} else if at < 0 {
			return append(plain, encoded...)
		}
		r, size := utf8.DecodeRune(encoded[at:])
		plain, encoded = fmt.Appendf(append(plain, encoded[:at]...), `\u%04x`, r), encoded[at+size:]
	}
}

// NewJSONEncoder returns an encoder whose output has been through PlainJSON, and that leaves < and > as they are.
func NewJSONEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(plainJSONWriter{w})
	encoder.SetEscapeHTML(false)
	return encoder
}

// A plainJSONWriter is PlainJSON for a json.Encoder, which writes each value at once.
type plainJSONWriter struct{ io.Writer }

func (w plainJSONWriter) Write(encoded []byte) (int, error) {
	_, err := w.Writer.Write(PlainJSON(encoded))
	return len(encoded), err
}
