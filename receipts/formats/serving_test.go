package formats

import (
	"strings"
	"testing"
)

const (
	vllmJSON = `{"date": "20260301-101500", "backend": "openai", "model_id": "acme/K2", "tokenizer_id": "acme/K2", "tp": "2", "api_key": "abcdefgh", "num_prompts": 100,
"request_rate": "inf", "burstiness": 1.0, "max_concurrency": 8, "max_concurrent_requests": 11, "completed": 100, "total_input_tokens": 51200, "total_output_tokens": 12800,
"output_throughput": 500.5, "mean_ttft_ms": 80, "median_ttft_ms": 75, "p99_ttft_ms": 140, "median_tpot_ms": 15, "p99_tpot_ms": 19}`
	sglangJSON = `{"backend": "sglang", "dataset_name": "random", "request_rate": 2.0, "max_concurrency": null, "concurrency": 5.5, "random_input_len": 400, "random_output_len": 300, ` +
		`"server_info": {"model_path": "acme/K2", "tp_size": 4, "api_key": "abcdefgh"}, "completed": 10, "total_input_tokens": 2345, "total_output_tokens": 1567, ` +
		`"total_output_tokens_retokenized": 1560, "output_throughput": 300}`
)

func TestServingResults(t *testing.T) {
	short, _, _ := strings.Cut(vllmJSON, `, "mean_ttft_ms"`)
	short += "}"
	check(t, []reading{
		{"vLLM", vllmJSON, "metric better", "500.5 output_tok_per_sec higher; 75 ttft_p50_ms lower; 140 ttft_p99_ms lower; 15 tpot_p50_ms lower; 19 tpot_p99_ms lower", 0},
		{"its conditions", short, "model test users rate requests tp api_key burstiness tokenizer_id max_concurrent_requests at", "500.5 acme/K2 pp512+tg128 8 100 2 2026-03-01T10:15:00", 0},
		{"failed requests", strings.Replace(short, `"completed": 100`, `"completed": 80`, 1), "reason", "500.5 invalid 20 of 100 requests failed", 0},
		{"nothing but failures", strings.NewReplacer(`"completed": 100`, `"completed": 0`, "500.5", "0.0").Replace(short), "reason", "failed no request succeeded", 0},
		{"SGLang", sglangJSON, "runner model test users rate tp_size concurrency api_key", "300 sglang-bench-serving acme/K2 pp400+tg300 2 4", 0},
		{"lengths that its data set ignores", strings.NewReplacer(`"random"`, `"sharegpt"`, "2.0", "Infinity").Replace(sglangJSON), "test rate random_input_len", "300 pp230+tg160", 0},
	})
}
