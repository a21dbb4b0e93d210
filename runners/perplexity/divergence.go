package perplexity

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"slices"
)

// divergence returns the mean KL divergence of one whole file of logits from another, and how often they agree on the likeliest token.
func divergence(referencePath, path string) (kl *float64, details map[string]any, err error) {
	reference, err := os.ReadFile(referencePath)
	if err != nil {
		return nil, nil, err
	}
	own, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	var header logitsHeader
	size, err := binary.Decode(reference, binary.NativeEndian, &header)
	start, rows := size+4*int(header.Context*header.Chunks), int(scored(int64(header.Context), int64(header.Chunks)))
	if err != nil || len(own) != len(reference) || !bytes.Equal(own[:start], reference[:start]) {
		return nil, nil, errors.New("it reads the text as other tokens than the base does, or has another vocabulary")
	}
	total, same, width := 0.0, 0, (len(own)-start)/rows
	p, q := make([]float64, header.Vocabulary), make([]float64, header.Vocabulary)
	flat := true
	for at := start; at+width <= len(own); at += width {
		logProbabilities(p, reference[at:])
		logProbabilities(q, own[at:])
		floor := slices.Min(p)
		for token := range p {
			// The floor stands for any value that is lower.
			if p[token] > floor {
				total, flat = total+math.Exp(p[token])*(p[token]-q[token]), false
			}
		}
		if math.IsNaN(p[0]+q[0]) || math.IsInf(p[0]+q[0], 0) {
			return nil, nil, errors.New("its logits are no finite numbers")
		}
		if slices.Index(p, slices.Max(p)) == slices.Index(q, slices.Max(q)) {
			same++
		}
	}
	if flat {
		return nil, nil, errors.New("the base gives all tokens the same logit, so any output would match it; check its build and the model")
	}
	// Rounding can put it just below 0, where none can be.
	return new(max(total/float64(rows), 0)), map[string]any{"same_top_pct": 100 * float64(same) / float64(rows)}, nil
}

// logProbabilities decodes a row: a scale and a floor as float32, and then 16 bits for each token.
func logProbabilities(into []float64, row []byte) {
	number := func(at int) float64 { return float64(math.Float32frombits(binary.NativeEndian.Uint32(row[at:]))) }
	scale, floor := number(0), number(4)
	for token := range into {
		into[token] = floor + scale*float64(binary.NativeEndian.Uint16(row[8+2*token:]))
	}
}
