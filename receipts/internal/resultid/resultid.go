// Package resultid makes the IDs of imported receipts. What goes into one can
// never change, or every file that was imported before would be new again.
package resultid

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/benchd-dev/benchd/receipts"
)

// Encoding is that of the IDs of measured receipts.
var Encoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// A Hasher keeps its buffers from one result to the next.
type Hasher struct {
	keys    []string
	content []byte
}

// Sum hashes a result as its text gave it. block stands for the table or the output that it is part of.
func (h *Hasher) Sum(block string, r receipts.Receipt) [sha256.Size]byte {
	content := h.content[:0]
	for _, part := range []string{
		block, r.Run, r.Label, r.Lane, string(cmp.Or(r.Status, receipts.OK)), cmp.Or(r.Metric, receipts.TokensPerSecond), string(r.Better),
	} {
		content = appendText(content, part)
	}
	for _, number := range []*float64{r.Value, r.PeakMemGB, r.MFUPercent} {
		if content = append(content, ';'); number != nil {
			content = binary.BigEndian.AppendUint64(content, math.Float64bits(*number))
		}
	}
	if content = append(content, ';'); r.Round != nil {
		content = strconv.AppendInt(content, int64(*r.Round), 10)
	}
	if content = append(content, ';'); r.MeasuredAt != nil {
		content = strconv.AppendInt(content, r.MeasuredAt.UnixMicro(), 10)
	}
	content, h.keys = append(content, ';'), h.keys[:0]
	for key := range r.Conditions {
		h.keys = append(h.keys, key)
	}
	slices.Sort(h.keys)
	for _, key := range h.keys {
		content = appendText(appendText(content, key), r.Conditions[key])
	}
	h.content = content
	return sha256.Sum256(content)
}

func appendText(content []byte, text string) []byte {
	return append(binary.AppendUvarint(content, uint64(len(text))), text...)
}

// Nth returns the ID of a text's nth result with this sum, counting from 1.
func Nth(sum [sha256.Size]byte, n uint32) string {
	if n > 1 {
		sum = sha256.Sum256(binary.BigEndian.AppendUint32(sum[:], n))
	}
	return Encoding.EncodeToString(sum[:10])
}
