package fit

import (
	"math"
	"testing"

	parser "github.com/gpustack/gguf-parser-go"

	"github.com/benchd-dev/benchd/runners/gguf/gguftest"
)

// The keys and the buffers are those in public logs of llama.cpp loading the
// released models. The tensors are written here, so weights are compared only
// where the log tells the type of each.
func TestEstimatesMatchTheLogsOfReleasedModels(t *testing.T) {
	for name, c := range map[string]struct {
		model    *gguftest.Model
		settings Settings
		// These are in MiB, and 0 if they are not compared.
		fileWeights, hostWeights, context, compute float64
	}{
		"gpt-oss-20b on Metal": {gptOSS20B(), Settings{Context: 131072, FlashAttention: true}, 11536.18, 586.82, 3072 + 18, 420.08},
		// The log has the states of four sequences.
		"Qwen3.6-27B on CUDA": {qwen27B(), Settings{Context: 131072, FlashAttention: true, TypeK: "q8_0", TypeV: "q8_0"}, 0, 682.03, 4352 + 598.5/4, 495},
	} {
		m := load(t, c.model)
		e := estimate(t, m, c.settings, m.TotalLayers(), 1)
		near := func(bytes int64, want float64) bool { return want == 0 || math.Abs(float64(bytes)/mib-want) < 0.01 }
		gpu := e.GPUs[0]
		t.Logf("%s: weights %.2f and %.2f, context %.2f, compute %.2f MiB", name, float64(gpu.Weights)/mib, float64(e.Host.Weights)/mib, float64(gpu.Context)/mib, float64(gpu.Compute)/mib)
		if over := float64(gpu.Compute) / mib / c.compute; over < 1 || over > 1.25 || m.Warnings(c.settings) != nil ||
			!near(gpu.Weights+e.Host.Weights, c.fileWeights) || !near(e.Host.Weights, c.hostWeights) || !near(gpu.Context, c.context) {
			t.Errorf("%s is not as its log has it; the warnings are %q", name, m.Warnings(c.settings))
		}
	}
}

func gptOSS20B() *gguftest.Model {
	const experts = 32
	s := shape{Layers: 24, Heads: 64, KVHeads: 8, HeadLength: 64, Hidden: 2880, FeedForward: 2880, Vocabulary: 201088, Matrices: parser.GGMLTypeQ8_0}
	m := gguftest.NewModel("gpt-oss", s).Untied().Set(keys{"attention.sliding_window": 128})
	for layer := range s.Layers {
		m.Matrices = s.Matrices
		m.Norms(layer, "attn_norm", "post_attention_norm").Attention(layer, s.Heads, s.KVHeads, s.HeadLength).
			Floats(layer, "attn_q.bias", 4096).Floats(layer, "attn_k.bias", 512).Floats(layer, "attn_v.bias", 512).Floats(layer, "attn_output.bias", s.Hidden).
			Floats(layer, "attn_sinks.weight", s.Heads).Floats(layer, "ffn_gate_inp.bias", experts)
		m.Matrices = parser.GGMLTypeMXFP4
		m.Experts(layer, experts, 4, s.FeedForward)
		for _, name := range []string{"ffn_gate_exps.bias", "ffn_up_exps.bias", "ffn_down_exps.bias"} {
			m.Floats(layer, name, s.Hidden, experts)
		}
	}
	return m
}

// qwen27B ends in a layer for multi-token prediction.
func qwen27B() *gguftest.Model {
	s := shape{Layers: 65, Heads: 24, KVHeads: 4, HeadLength: 256, Hidden: 5120, FeedForward: 17408, Vocabulary: 248320, Matrices: parser.GGMLTypeQ4_K}
	return qwen35With(s, 16, 48, func(layer int) bool { return layer%4 == 3 || layer == 64 }).Untied().
		Set(keys{"context_length": 262144, "full_attention_interval": 4, "nextn_predict_layers": 1})
}
