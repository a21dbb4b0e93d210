package fit

import (
	"path/filepath"
	"testing"

	parser "github.com/gpustack/gguf-parser-go"

	"github.com/benchd-dev/benchd/runners/gguf/gguftest"
)

type (
	keys  = map[string]any
	shape = gguftest.Shape
)

var (
	// small has heads that are not hidden ÷ heads wide.
	small = shape{Layers: 6, Heads: 8, KVHeads: 2, HeadLength: 128, Hidden: 512, FeedForward: 1536, Vocabulary: 8192, Matrices: parser.GGMLTypeQ8_0}
	// smol is SmolLM2-360M with fewer layers. Its logits outweigh a short context's scores.
	smol = shape{Layers: 4, Heads: 15, KVHeads: 5, HeadLength: 64, Hidden: 960, FeedForward: 2560, Vocabulary: 49152, Matrices: parser.GGMLTypeQ5_0}
)

// A family is a small model with the keys and tensors that llama.cpp's converter gives the real ones.
type family struct {
	name  string
	build func(shape) *gguftest.Model
}

var families = []family{
	{"llama", func(s shape) *gguftest.Model { return gguftest.Llama(s).Untied() }},
	{"tied", func(shape) *gguftest.Model { return gguftest.Llama(smol) }},
	{"split", gguftest.Llama},
	{"per-layer", perLayerHeads},
	{"phi3", phi3},
	{"qwen3moe", qwen3moe},
	{"gemma3", gemma3},
	{"gemma4", gemma4},
	{"gpt-oss", gptOSS},
	{"deepseek2", deepseek2},
	{"jamba", jamba},
	{"granitehybrid", graniteHybrid},
	{"mamba2", mamba2},
	{"qwen35", qwen35},
	{"lfm2", lfm2},
}

func (f family) write(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), f.name+".gguf")
	if f.name == "split" {
		return f.build(small).WriteShards(t, path, 3, 40)[0]
	}
	return f.build(small).Write(t, path)
}

func load(t testing.TB, model *gguftest.Model) *Model {
	t.Helper()
	m, err := Load(t.Context(), model.Write(t, filepath.Join(t.TempDir(), "model.gguf")))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// perLayerHeads is a pruned Llama, in which some layers have no attention.
func perLayerHeads(s shape) *gguftest.Model {
	heads, kvHeads := []int{8, 8, 0, 8, 0, 8}, []int{4, 1, 0, 2, 0, 2}
	m := gguftest.NewModel("deci", s).Set(keys{"attention.head_count": heads, "attention.head_count_kv": kvHeads, "attention.key_length": 64, "attention.value_length": 64})
	for layer := range s.Layers {
		if m.Norms(layer, "ffn_norm").Dense(layer, "", s.FeedForward); heads[layer] > 0 {
			m.Norms(layer, "attn_norm").Attention(layer, heads[layer], kvHeads[layer], 64)
		}
	}
	return m
}

// phi3 has fused matrices, and names a window that llama.cpp does not use.
func phi3(s shape) *gguftest.Model {
	m := gguftest.NewModel("phi3", s).Untied().Set(keys{"attention.sliding_window": 512, "attention.key_length": 64, "attention.value_length": 64})
	for layer := range s.Layers {
		m.Norms(layer, "attn_norm", "ffn_norm").Matrix(layer, "attn_qkv", s.Hidden, (s.Heads+2*s.KVHeads)*64).Matrix(layer, "attn_output", s.Hidden, s.Hidden).
			Matrix(layer, "ffn_up", s.Hidden, 2*s.FeedForward).Matrix(layer, "ffn_down", s.FeedForward, s.Hidden)
	}
	return m
}

func qwen3moe(s shape) *gguftest.Model {
	m := gguftest.NewModel("qwen3moe", s).Untied()
	for layer := range s.Layers {
		m.Norms(layer, "attn_norm", "ffn_norm").Attention(layer, s.Heads, s.KVHeads, s.HeadLength).HeadNorms(layer, s.HeadLength).Experts(layer, 16, 8, 256)
	}
	return m
}

func gemma3(s shape) *gguftest.Model {
	m := gguftest.Transformer("gemma3", s).Set(keys{"attention.sliding_window": 1024})
	for layer := range s.Layers {
		m.Norms(layer, "post_attention_norm", "post_ffw_norm").HeadNorms(layer, s.HeadLength)
	}
	return m
}

// gemma4 has shorter heads in its sliding layers, layers that share a cache, and an embedding for each layer.
func gemma4(s shape) *gguftest.Model {
	const embedding = 64
	sliding := []bool{true, false, true, false, true, false}
	m := gguftest.NewModel("gemma4", s).Set(keys{
		"attention.sliding_window": 512, "attention.sliding_window_pattern": sliding, "attention.shared_kv_layers": 2, "embedding_length_per_layer_input": embedding,
		"attention.key_length_swa": s.HeadLength / 2, "attention.value_length_swa": s.HeadLength / 2, "rope.dimension_count_swa": s.HeadLength / 2,
	})
	m.Tensors = append(m.Tensors,
		gguftest.Tensor{Name: "per_layer_token_embd.weight", Type: s.Matrices, Dims: []int{embedding * s.Layers, s.Vocabulary}},
		gguftest.Tensor{Name: "per_layer_model_proj.weight", Type: s.Matrices, Dims: []int{s.Hidden, embedding * s.Layers}},
		gguftest.Tensor{Name: "per_layer_proj_norm.weight", Dims: []int{embedding}},
		gguftest.Tensor{Name: "rope_freqs.weight", Dims: []int{s.HeadLength / 2}})
	for layer := range s.Layers {
		length := s.HeadLength
		if sliding[layer] {
			length /= 2
		}
		m.Norms(layer, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm").Attention(layer, s.Heads, s.KVHeads, length).HeadNorms(layer, length).
			Dense(layer, "", s.FeedForward).Matrix(layer, "inp_gate", s.Hidden, embedding).Matrix(layer, "proj", embedding, s.Hidden)
	}
	return m
}

func gptOSS(s shape) *gguftest.Model {
	const experts = 8
	m := gguftest.NewModel("gpt-oss", s).Untied().Set(keys{"attention.sliding_window": 128})
	for layer := range s.Layers {
		m.Matrices = s.Matrices
		m.Norms(layer, "attn_norm", "post_attention_norm").Attention(layer, s.Heads, s.KVHeads, s.HeadLength).
			Floats(layer, "attn_sinks.weight", s.Heads).Floats(layer, "attn_output.bias", s.Hidden).Floats(layer, "ffn_gate_inp.bias", experts)
		m.Matrices = parser.GGMLTypeMXFP4
		m.Experts(layer, experts, 4, s.Hidden)
		for _, name := range []string{"ffn_gate_exps.bias", "ffn_up_exps.bias", "ffn_down_exps.bias"} {
			m.Floats(layer, name, s.Hidden, experts)
		}
	}
	return m
}

func deepseek2(s shape) *gguftest.Model {
	const latent, rotary, plain, queries, expert = 512, 64, 128, 384, 256
	m := gguftest.NewModel("deepseek2", s).Untied().Set(keys{
		"attention.head_count_kv": 1, "attention.key_length": latent + rotary, "attention.value_length": latent, "rope.dimension_count": rotary,
		"attention.key_length_mla": plain + rotary, "attention.value_length_mla": plain, "attention.kv_lora_rank": latent, "attention.q_lora_rank": queries,
		"leading_dense_block_count": 1, "expert_shared_count": 1,
	})
	for layer := range s.Layers {
		m.Norms(layer, "attn_norm", "ffn_norm").Floats(layer, "attn_q_a_norm.weight", queries).Floats(layer, "attn_kv_a_norm.weight", latent).
			Matrix(layer, "attn_q_a", s.Hidden, queries).Matrix(layer, "attn_q_b", queries, s.Heads*(plain+rotary)).Matrix(layer, "attn_kv_a_mqa", s.Hidden, latent+rotary).
			Matrix(layer, "attn_k_b", plain, latent, s.Heads).Matrix(layer, "attn_v_b", latent, plain, s.Heads).Matrix(layer, "attn_output", s.Heads*plain, s.Hidden)
		if layer == 0 {
			m.Dense(layer, "", s.FeedForward)
		} else {
			m.Experts(layer, 8, 4, expert).Dense(layer, "_shexp", expert)
		}
	}
	return m
}

// hybrid returns a model whose every third layer attends, and whose others are left to recurrent.
func hybrid(architecture string, s shape, recurrent func(m *gguftest.Model, layer int)) *gguftest.Model {
	kvHeads := make([]int, s.Layers)
	m := gguftest.NewModel(architecture, s).Set(keys{"attention.head_count_kv": kvHeads, "attention.key_length": s.Hidden / s.Heads, "attention.value_length": s.Hidden / s.Heads})
	for layer := range s.Layers {
		if m.Norms(layer, "attn_norm", "ffn_norm").Dense(layer, "", s.FeedForward); layer%3 == 1 {
			kvHeads[layer] = s.KVHeads
			m.Attention(layer, s.Heads, s.KVHeads, s.Hidden/s.Heads)
		} else {
			recurrent(m, layer)
		}
	}
	return m
}

func jamba(s shape) *gguftest.Model {
	const size, rank = 16, 32
	inner := 2 * s.Hidden
	return hybrid("jamba", s, func(m *gguftest.Model, layer int) {
		m.Set(keys{"ssm.conv_kernel": 4, "ssm.inner_size": inner, "ssm.state_size": size, "ssm.time_step_rank": rank}).
			Matrix(layer, "ssm_in", s.Hidden, 2*inner).Floats(layer, "ssm_conv1d.weight", 4, inner).Floats(layer, "ssm_conv1d.bias", inner).
			Matrix(layer, "ssm_x", inner, rank+2*size).Matrix(layer, "ssm_dt", rank, inner).Floats(layer, "ssm_dt.bias", inner).
			Floats(layer, "ssm_dt_norm.weight", rank).Floats(layer, "ssm_b_norm.weight", size).Floats(layer, "ssm_c_norm.weight", size).
			Floats(layer, "ssm_a", size, inner).Floats(layer, "ssm_d", inner).Matrix(layer, "ssm_out", inner, s.Hidden)
	})
}

func mamba2Layer(m *gguftest.Model, layer int) {
	const size, groups, heads = 128, 1, 16
	inner := 2 * m.Hidden
	channels := inner + 2*groups*size
	m.Set(keys{"ssm.conv_kernel": 4, "ssm.inner_size": inner, "ssm.state_size": size, "ssm.time_step_rank": heads, "ssm.group_count": groups}).
		Matrix(layer, "ssm_in", m.Hidden, inner+channels+heads).Floats(layer, "ssm_conv1d.weight", 4, channels).Floats(layer, "ssm_conv1d.bias", channels).
		Floats(layer, "ssm_dt.bias", heads).Floats(layer, "ssm_a", 1, heads).Floats(layer, "ssm_d", 1, heads).
		Floats(layer, "ssm_norm.weight", inner/groups, groups).Matrix(layer, "ssm_out", inner, m.Hidden)
}

func graniteHybrid(s shape) *gguftest.Model { return hybrid("granitehybrid", s, mamba2Layer) }

func mamba2(s shape) *gguftest.Model {
	// Build 9222 takes the state space's heads from this key.
	m := gguftest.NewModel("mamba2", s).Set(keys{"attention.head_count": 16})
	for layer := range s.Layers {
		mamba2Layer(m.Norms(layer, "attn_norm"), layer)
	}
	return m
}

func qwen35(s shape) *gguftest.Model {
	return qwen35With(s, 4, 8, func(layer int) bool { return layer%3 == 2 }).
		Set(keys{"full_attention_interval": 3, "rope.dimension_sections": []int{11, 11, 10, 0}})
}

// qwen35With has a recurrent state, of so many groups and heads, in each layer that does not attend.
func qwen35With(s shape, groups, heads int, attends func(layer int) bool) *gguftest.Model {
	const size = 128
	inner, channels := size*heads, size*(heads+2*groups)
	m := gguftest.NewModel("qwen35", s).Set(keys{
		"ssm.conv_kernel": 4, "ssm.inner_size": inner, "ssm.state_size": size, "ssm.time_step_rank": heads, "ssm.group_count": groups,
		"rope.dimension_count": 64,
	})
	for layer := range s.Layers {
		if m.Norms(layer, "attn_norm", "post_attention_norm").Dense(layer, "", s.FeedForward); attends(layer) {
			m.Matrix(layer, "attn_q", s.Hidden, 2*s.Heads*s.HeadLength).Matrix(layer, "attn_k", s.Hidden, s.KVHeads*s.HeadLength).
				Matrix(layer, "attn_v", s.Hidden, s.KVHeads*s.HeadLength).Matrix(layer, "attn_output", s.Heads*s.HeadLength, s.Hidden).HeadNorms(layer, s.HeadLength)
			continue
		}
		m.Matrix(layer, "attn_qkv", s.Hidden, channels).Matrix(layer, "attn_gate", s.Hidden, inner).Floats(layer, "ssm_conv1d.weight", 4, channels).
			Floats(layer, "ssm_dt.bias", heads).Floats(layer, "ssm_a", heads).Matrix(layer, "ssm_beta", s.Hidden, heads).Matrix(layer, "ssm_alpha", s.Hidden, heads).
			Floats(layer, "ssm_norm.weight", size).Matrix(layer, "ssm_out", inner, s.Hidden)
	}
	return m
}

func lfm2(s shape) *gguftest.Model {
	m := hybrid("lfm2", s, func(m *gguftest.Model, layer int) {
		m.Set(keys{"shortconv.l_cache": 3}).Floats(layer, "shortconv.conv.weight", 3, s.Hidden).
			Matrix(layer, "shortconv.in_proj", s.Hidden, 3*s.Hidden).Matrix(layer, "shortconv.out_proj", s.Hidden, s.Hidden)
	})
	for layer := 1; layer < s.Layers; layer += 3 {
		m.HeadNorms(layer, s.Hidden/s.Heads)
	}
	m.Tensors[1].Name = "token_embd_norm.weight" // its name for the final norm
	return m
}
