package models

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts/suggest"
)

// A Shape gives the dimensions of a model in the Llama architecture.
type Shape struct {
	Name                            string
	Layers, Heads, KVHeads          int
	Hidden, FeedForward, Vocabulary int
	// Experts is 0 for a dense model. Each is FeedForward wide, and a token goes to ExpertsUsed of them.
	Experts, ExpertsUsed int
}

var shapes = []Shape{
	// Its widths are multiples of 256, so that no tensor of a K-quant falls back to another type.
	{Name: "tiny", Layers: 6, Heads: 8, KVHeads: 4, Hidden: 512, FeedForward: 1536, Vocabulary: 1024},
	{Name: "tiny-moe", Layers: 6, Heads: 8, KVHeads: 4, Hidden: 512, FeedForward: 256, Vocabulary: 1024, Experts: 8, ExpertsUsed: 2},
	{Name: "SmolLM2-360M", Layers: 32, Heads: 15, KVHeads: 5, Hidden: 960, FeedForward: 2560, Vocabulary: 49152},
	{Name: "Qwen2.5-0.5B", Layers: 24, Heads: 14, KVHeads: 2, Hidden: 896, FeedForward: 4864, Vocabulary: 151936},
	{Name: "Llama-3.2-1B", Layers: 16, Heads: 32, KVHeads: 8, Hidden: 2048, FeedForward: 8192, Vocabulary: 128256},
}

// ShapeNamed finds a shape, whatever the case of its letters.
func ShapeNamed(name string) (Shape, error) {
	for _, shape := range shapes {
		if strings.EqualFold(shape.Name, name) {
			return shape, nil
		}
	}
	if strings.HasSuffix(strings.ToLower(name), ".gguf") {
		return Shape{}, fmt.Errorf(`%q is a file and no shape; write "model: FILE" to use it as it is, or "model: {from: FILE}" to quantize it`, name)
	}
	return Shape{}, fmt.Errorf("unknown shape %q; %s", name, suggest.Hint(name, ShapeNames()))
}

// ShapeNames lists the shapes.
func ShapeNames() []string {
	return lo.Map(shapes, func(shape Shape, _ int) string { return shape.Name })
}

// A tensor with one dimension is a norm, and any other holds matrices of weights.
type tensor struct {
	name string
	dims []int
}

func (t tensor) rows() int {
	rows := 1
	for _, dim := range t.dims[1:] {
		rows *= dim
	}
	return rows
}

// isRouter reports whether it is the matrix that chooses the experts, which llama.cpp keeps in F32.
func (t tensor) isRouter() bool { return strings.Contains(t.name, "ffn_gate_inp") }

func (t tensor) isF32() bool { return len(t.dims) == 1 || t.isRouter() }

func (t tensor) bytes() int {
	if t.isF32() {
		return 4 * t.dims[0] * t.rows()
	}
	return 2 * t.dims[0] * t.rows()
}

func (s Shape) feedForward() []tensor {
	wide, narrow := []int{s.Hidden, s.FeedForward}, []int{s.FeedForward, s.Hidden}
	if s.Experts == 0 {
		return []tensor{{"ffn_gate", wide}, {"ffn_up", wide}, {"ffn_down", narrow}}
	}
	wide, narrow = append(wide, s.Experts), append(narrow, s.Experts)
	return []tensor{{"ffn_gate_inp", []int{s.Hidden, s.Experts}}, {"ffn_gate_exps", wide}, {"ffn_up_exps", wide}, {"ffn_down_exps", narrow}}
}

// tensors leaves out an output matrix: all the shapes tie it to the embeddings.
func (s Shape) tensors() []tensor {
	kvWidth := s.Hidden / s.Heads * s.KVHeads
	all := []tensor{{"token_embd.weight", []int{s.Hidden, s.Vocabulary}}, {"output_norm.weight", []int{s.Hidden}}}
	for layer := range s.Layers {
		for _, t := range append([]tensor{
			{"attn_norm", []int{s.Hidden}},
			{"attn_q", []int{s.Hidden, s.Hidden}},
			{"attn_k", []int{s.Hidden, kvWidth}},
			{"attn_v", []int{s.Hidden, kvWidth}},
			{"attn_output", []int{s.Hidden, s.Hidden}},
			{"ffn_norm", []int{s.Hidden}},
		}, s.feedForward()...) {
			all = append(all, tensor{fmt.Sprintf("blk.%d.%s.weight", layer, t.name), t.dims})
		}
	}
	return all
}
