package formats

import "testing"

const divergenceLog = `$ llama-perplexity -m /m/K2-Q4_0.gguf --kl-divergence-base /m/f16.kld --kl-divergence
build: 700 (abc1234) with cc
kl_divergence: computing over 8 chunks, n_ctx=512, batch_size=2048, n_seq=4
====== Perplexity statistics ======
Mean PPL(Q)                   :   7.100000 ±   0.050000
Mean PPL(base)                :   7.000000 ±   0.050000
Mean PPL(Q)/PPL(base)         :   1.014000 ±   0.001000
====== KL divergence statistics ======
Mean    KLD:   0.020000 ±   0.000200
Maximum KLD:   0.900000
Same top p: 93.000 ± 0.100 %
`

func TestLogsOfLlamaPerplexity(t *testing.T) {
	check(t, []reading{
		{"a divergence", divergenceLog, "metric better model quant reference chunks n_ctx commit", "0.02 kl_divergence lower K2 Q4_0 f16.kld 8 512 abc1234", 0},
		{"an estimate", "llama_model_loader: loaded meta data with 9 key-value pairs and 9 tensors from /m/K2-Q8_0.gguf (version GGUF V3)\n" +
			"perplexity: calculating perplexity over 2 chunks, n_ctx=512\n[1]6.9,[2]7.1,\n1.21.614.267 I Final estimate: PPL = 7.1 +/- 0.05\n", "metric quant", "7.1 perplexity Q8_0", 0},
		{"a list of them", "Q4: Final estimate: PPL = 7.3 +/- 0.05\nQ8: Final estimate: PPL = 7.1 +/- 0.05\n", "section", "7.3 Q4; 7.1 Q8", 0},
		{"with nothing to tell them apart", "Final estimate: PPL = 7.3 +/- 0.05\nFinal estimate: PPL = 7.1 +/- 0.05\n", "section", "7.3 result 1; 7.1 result 2", 0},
		{"no number", "Final estimate: PPL = nan +/- nan\n", "", "invalid", 0},
	})
	if got := mustRead(t, divergenceLog)[0].Observations; got["perplexity"] != 7.1 || got["base_perplexity"] != 7.0 || got["same_top_percent"] != 93.0 {
		t.Error(got)
	}
}
