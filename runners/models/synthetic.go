package models

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
)

// weightsKey marks a file's weights as random. llama-quantize copies metadata,
// so the mark follows the weights into every file that is made from them.
const weightsKey = "benchd.weights"

// Numbers that the GGUF format fixes.
const (
	ggufVersion   = 3
	ggufAlignment = 32

	valueUint32  = 4
	valueInt32   = 5
	valueFloat32 = 6
	valueString  = 8
	valueArray   = 9

	tensorF32 = 0
	tensorF16 = 1

	fileMostlyF16 = 1
)

var le = binary.LittleEndian

// writeSynthetic writes an F16 model with random weights: the same bytes on
// every machine.
func writeSynthetic(ctx context.Context, out io.Writer, shape Shape) error {
	w := bufio.NewWriterSize(out, 1<<20)
	if _, err := w.Write(header(shape)); err != nil {
		return err
	}
	random := rand.NewPCG(1, 2)
	for _, t := range shape.tensors() {
		if t.isF32() {
			for range t.dims[0] * t.rows() {
				value := float32(1)
				if t.isRouter() {
					value = float32(int8(random.Uint64())) / 4096
				}
				_, _ = w.Write(le.AppendUint32(w.AvailableBuffer(), math.Float32bits(value))) // Flush reports the error
			}
			continue
		}
		row := make([]byte, 2*t.dims[0])
		for range t.rows() {
			// Four halves at once: any sign and mantissa, and a magnitude from 1/512 to 1/32.
			for i := 0; i < len(row); i += 8 {
				le.PutUint64(row[i:], random.Uint64()&0x8fff_8fff_8fff_8fff+0x1800_1800_1800_1800)
			}
			if _, err := w.Write(row); err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return w.Flush()
}

func (s Shape) fileSize() int64 {
	size := len(header(s))
	for _, t := range s.tensors() {
		size += t.bytes()
	}
	return int64(size)
}

func header(shape Shape) []byte {
	tokens, kinds := vocabulary(shape.Vocabulary)
	type entry struct {
		key   string
		value any
	}
	metadata := []entry{
		{"general.architecture", "llama"},
		{"general.name", shape.Name},
		{"general.file_type", fileMostlyF16},
		{weightsKey, "synthetic"},
		{"tokenizer.ggml.model", "llama"},
		{"tokenizer.ggml.tokens", tokens},
		{"tokenizer.ggml.token_type", kinds},
		{"llama.context_length", 131072},
		{"llama.embedding_length", shape.Hidden},
		{"llama.block_count", shape.Layers},
		{"llama.feed_forward_length", shape.FeedForward},
		{"llama.vocab_size", shape.Vocabulary},
		{"llama.attention.head_count", shape.Heads},
		{"llama.attention.head_count_kv", shape.KVHeads},
		{"llama.attention.layer_norm_rms_epsilon", float32(1e-5)},
	}
	if shape.Experts > 0 {
		metadata = append(metadata, entry{"llama.expert_count", shape.Experts}, entry{"llama.expert_used_count", shape.ExpertsUsed})
	}
	tensors := shape.tensors()
	b := le.AppendUint32([]byte("GGUF"), ggufVersion)
	b = le.AppendUint64(le.AppendUint64(b, uint64(len(tensors))), uint64(len(metadata)))
	for _, entry := range metadata {
		b = appendString(b, entry.key)
		switch value := entry.value.(type) {
		case string:
			b = appendString(le.AppendUint32(b, valueString), value)
		case int:
			b = le.AppendUint32(le.AppendUint32(b, valueUint32), uint32(value))
		case float32:
			b = le.AppendUint32(le.AppendUint32(b, valueFloat32), math.Float32bits(value))
		case []string:
			b = appendArray(b, valueString, len(value))
			for _, item := range value {
				b = appendString(b, item)
			}
		case []int:
			b = appendArray(b, valueInt32, len(value))
			for _, item := range value {
				b = le.AppendUint32(b, uint32(item))
			}
		}
	}
	// Every width is a multiple of 32, so tensors need no padding between them.
	offset := uint64(0)
	for _, t := range tensors {
		b = le.AppendUint32(appendString(b, t.name), uint32(len(t.dims)))
		kind := uint32(tensorF16)
		if t.isF32() {
			kind = tensorF32
		}
		for _, dim := range t.dims {
			b = le.AppendUint64(b, uint64(dim))
		}
		b = le.AppendUint64(le.AppendUint32(b, kind), offset)
		offset += uint64(t.bytes())
	}
	return append(b, make([]byte, -len(b)&(ggufAlignment-1))...)
}

func appendArray(b []byte, itemType uint32, length int) []byte {
	return le.AppendUint64(le.AppendUint32(le.AppendUint32(b, valueArray), itemType), uint64(length))
}

func appendString(b []byte, s string) []byte {
	return append(le.AppendUint64(b, uint64(len(s))), s...)
}
