package fit

import "github.com/benchd-dev/benchd/runners/models/fit/internal/graph"

const (
	// pipelineCopies is GGML_SCHED_MAX_COPIES.
	pipelineCopies = 4
	// leastOffloadedBatch is the tokens from which a GPU borrows weights that are on the host.
	leastOffloadedBatch = 32
)

// A pass builds the graph that llama.cpp reserves memory for: a full micro-batch
// against a full cache, with logits for every token. The order of steps, and
// which are views, follow src/llama-graph.cpp and src/models, since they decide
// what is freed when. A layer's tensors tell which steps it has.
type pass struct {
	*Model
	Settings
	graph     *graph.Graph
	placement placement
	tokens    int64

	positions, outputRows, indexerMask *graph.Tensor
	// caches holds the inputs of the full layers at false, and of the sliding ones at true.
	caches map[bool]*cacheInputs
}

// A block is a pass at one layer.
type block struct {
	*pass
	layer
	device, contextDevice graph.Device
	expertsOnHost         bool
}

func (m *Model) forward(s Settings, on placement) *graph.Graph {
	p := &pass{Model: m, Settings: s, placement: on, tokens: int64(s.UBatch), caches: map[bool]*cacheInputs{}}
	p.graph = &graph.Graph{GPUs: on.gpus, Offload: s.UBatch >= leastOffloadedBatch}
	// Any override of where a tensor lies turns the pipeline off.
	if on.gpus > 1 && on.devices[0] != graph.Host && !s.NoKVOffload && s.CPUMoE == 0 {
		p.graph.Copies = pipelineCopies
	}
	p.positions, p.outputRows = graph.Input(p.floats(1)), graph.Input(p.floats(1))
	p.indexerMask = graph.Input(p.floats(m.cells(s, false)))

	// A batch holds tokens or embeddings, and the graph has room for both.
	embeddings := p.lookUp("token_embd")
	if m.imageLayers > 0 {
		embeddings = graph.Step(p.floats(m.hidden*(1+m.imageLayers)), embeddings)
	}
	p.graph.Add(embeddings, graph.Input(embeddings.Bytes()))
	x := embeddings
	if m.imageLayers > 0 {
		x = graph.View(embeddings, p.floats(m.hidden))
	}
	perLayer := p.perLayerEmbeddings(x)
	for i, l := range m.layers {
		b := block{p, l, on.devices[i], on.context(s, m.cacheOwner(i)), i < s.CPUMoE}
		switch last := i == len(m.layers)-1 && !m.traits.picksAtEnd; {
		case perLayer == nil:
			x = b.run(x, last)
		case b.has("altup_router"):
			x = b.runOneStream(x, perLayer)
		default:
			x = b.addEmbedding(b.run(x, last), perLayer)
		}
		if int64(i) < m.imageLayers {
			x = graph.Elementwise(x, graph.View(embeddings, x.Bytes()))
		}
	}

	head := block{pass: p, layer: layer{tensors: m.head}, device: on.output()}
	if head.has("altup_unembd_proj") {
		x = graph.Step(p.floats(m.hidden), graph.Reshape(x), head.project("altup_unembd_proj", graph.Reshape(x)))
	}
	if m.traits.picksAtEnd {
		x = head.pickOutputs(graph.Keep(x))
	}
	x = graph.Keep(head.norm("output_norm", x))
	if !head.has("output") {
		head.tensors = tensors{"output": m.tables["token_embd"]}
	}
	p.graph.Add(graph.Keep(head.project("output", x)))
	return p.graph
}

// floats returns the bytes of so many values for each token.
func (p *pass) floats(width int64) int64 { return width * p.tokens * float }

// lookUp returns each token's row of a table.
func (p *pass) lookUp(table string) *graph.Tensor {
	return graph.OnHost(graph.Step(p.floats(p.tables.dim(table, 0)), graph.Input(p.floats(1))))
}

// weight returns nil for a tensor that the layer lacks.
func (b block) weight(name string) *graph.Tensor {
	if !b.has(name) {
		return nil
	}
	if b.expertsOnHost && expertTensor.MatchString(name) {
		return graph.Weight(b.tensors[name].Bytes, graph.Host)
	}
	return graph.Weight(b.tensors[name].Bytes, b.device)
}

// apply scales or shifts x by a tensor, if the layer has it.
func (b block) apply(name string, x *graph.Tensor) *graph.Tensor {
	if !b.has(name) {
		return x
	}
	return graph.Elementwise(x, b.weight(name))
}

// project multiplies x by a matrix, or by one for each head.
func (b block) project(name string, x *graph.Tensor) *graph.Tensor {
	return b.apply(name+".bias", graph.Step(b.floats(b.dim(name, 1)*b.dim(name, 2)), b.weight(name), x))
}

func (b block) norm(name string, x *graph.Tensor) *graph.Tensor {
	if b.layerNorm {
		return b.apply(name+".bias", b.apply(name, graph.Step(x.Bytes(), x)))
	}
	return b.apply(name, graph.Elementwise(x))
}

func (b block) normIfAny(name string, x *graph.Tensor) *graph.Tensor {
	if !b.has(name) {
		return x
	}
	return b.norm(name, x)
}

// run returns the layer's output. The last layer picks the rows that need logits.
func (b block) run(x *graph.Tensor, last bool) *graph.Tensor {
	if b.has("time_mix_key") {
		return b.rwkv(x)
	}
	// OLMo 2 normalises after each half, not before.
	normsAfter := !b.has("attn_norm") && b.has("post_attention_norm")
	normed := x
	if !normsAfter {
		normed = b.norm("attn_norm", x)
	}
	mixed := b.mix(normed)
	if mixed == nil {
		if b.has("ffn_norm") {
			normed = b.norm("ffn_norm", x)
		}
		return graph.Elementwise(b.feedForward(normed), x)
	}
	// Without a norm of its own, the second half runs beside the first, on the same input.
	second := b.firstOf("ffn_norm", "ffn_norm.bias", "attn_output_norm", "attn_norm_2", "post_attention_norm")
	parallel := second == "" && b.has("attn_norm") && b.feedsForward()
	if last {
		mixed, x = b.pickOutputs(mixed), b.pickOutputs(x)
		if parallel {
			normed = b.pickOutputs(normed)
		}
	}
	if parallel {
		return graph.Elementwise(graph.Elementwise(b.feedForward(normed), x), mixed)
	}
	if second != "post_attention_norm" || normsAfter {
		mixed = b.normIfAny("post_attention_norm", mixed)
	}
	x = b.addResidual(0, mixed, x)
	if !b.feedsForward() {
		return x
	}
	if normed = x; !normsAfter {
		normed = b.norm(second, x)
	}
	return b.addResidual(1, b.normIfAny("post_ffw_norm", b.feedForward(normed)), x)
}

func (b block) addResidual(half int, result, residual *graph.Tensor) *graph.Tensor {
	if b.traits.overwritesResidual[half] {
		return graph.Elementwise(residual, result)
	}
	return graph.Elementwise(result, residual)
}

// firstOf returns the first of the names that the layer has a tensor for, or "".
func (l layer) firstOf(names ...string) string {
	for _, name := range names {
		if l.has(name) {
			return name
		}
	}
	return ""
}

func (b block) pickOutputs(x *graph.Tensor) *graph.Tensor {
	return graph.Step(x.Bytes(), x, b.outputRows)
}

// mix returns the half of a layer that looks at other tokens, or nil if it has none.
func (b block) mix(x *graph.Tensor) *graph.Tensor {
	switch {
	case b.attends() && b.recurrent: // Falcon-H1
		return graph.Elementwise(b.attention(x), b.recurrence(x))
	case b.attends():
		return b.attention(x)
	case b.recurrent:
		return b.recurrence(x)
	case b.has("attn_output"): // a pruned layer keeps one matrix
		return b.project("attn_output", x)
	}
	return nil
}
