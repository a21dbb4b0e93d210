package models

import (
	"fmt"
	"strings"

	"github.com/benchd-dev/benchd/receipts/suggest"
)

// A Shape gives the dimensions of a model in the Llama architecture.
type Shape struct {
	Name                            string
	Layers, Heads, KVHeads          int
	Hidden, FeedForward, Vocabulary int
}

var shapes = []Shape{
	// Its widths are multiples of 256, so that no tensor of a K-quant falls back to another type.
	{Name: "tiny", Layers: 6, Heads: 8, KVHeads: 4, Hidden: 512, FeedForward: 1536, Vocabulary: 1024},
	{Name: "SmolLM2-360M", Layers: 32, Heads: 15, KVHeads: 5, Hidden: 960, FeedForward: 2560, Vocabulary: 49152},
	{Name: "Qwen2.5-0.5B", Layers: 24, Heads: 14, KVHeads: 2, Hidden: 896, FeedForward: 4864, Vocabulary: 151936},
	{Name: "Llama-3.2-1B", Layers: 16, Heads: 32, KVHeads: 8, Hidden: 2048, FeedForward: 8192, Vocabulary: 128256},
}

// ShapeNamed finds a shape, whatever the case of its letters.
func ShapeNamed(name string) (Shape, error) {
	var known []string
	for _, shape := range shapes {
		if strings.EqualFold(shape.Name, name) {
			return shape, nil
		}
		known = append(known, shape.Name)
	}
	return Shape{}, fmt.Errorf("unknown shape %q; %s", name, suggest.Hint(name, known))
}

// A tensor with one dimension is a norm, and any other a matrix of weights.
type tensor struct {
	name string
	dims []int
}

// tensors leaves out an output matrix: all the shapes tie it to the embeddings.
func (s Shape) tensors() []tensor {
	kvWidth := s.Hidden / s.Heads * s.KVHeads
	all := []tensor{{"token_embd.weight", []int{s.Hidden, s.Vocabulary}}, {"output_norm.weight", []int{s.Hidden}}}
	for layer := range s.Layers {
		for _, t := range []tensor{
			{"attn_norm", []int{s.Hidden}},
			{"attn_q", []int{s.Hidden, s.Hidden}},
			{"attn_k", []int{s.Hidden, kvWidth}},
			{"attn_v", []int{s.Hidden, kvWidth}},
			{"attn_output", []int{s.Hidden, s.Hidden}},
			{"ffn_norm", []int{s.Hidden}},
			{"ffn_gate", []int{s.Hidden, s.FeedForward}},
			{"ffn_up", []int{s.Hidden, s.FeedForward}},
			{"ffn_down", []int{s.FeedForward, s.Hidden}},
		} {
			all = append(all, tensor{fmt.Sprintf("blk.%d.%s.weight", layer, t.name), t.dims})
		}
	}
	return all
}
