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

const (
	servingText = `============ Serving Benchmark Result ============
Successful requests:                     8
Maximum request concurrency:             4
Total input tokens:                      4096
Total generated tokens:                  1024
Output token throughput (tok/s):         500.00
Peak output token throughput (tok/s):    640.00
---------------Time to First Token----------------
Mean TTFT (ms):                          80.00
P99 TTFT (ms):                           140.00
==================================================
`
	benchyTable = `| model | test | t/s (total) | t/s (req) | peak t/s | ttfr (ms) |
|:--|--:|--:|--:|--:|--:|
| K2 | pp1024 (c4) | 8000.00 ± 20.00 | 2500.00 ± 300.00 | | 450.00 ± 50.00 |
| K2 | tg256 (c4) | 120.00 ± 1.00 | 31.00 ± 2.00 | 140.00 ± 0.00 | |

llama-benchy (0.4.0)
date: 2026-08-01 10:00:00 | latency mode: api
`
	benchyJSON = `{"timestamp": "2026-08-01 10:00:00Z", "latency_mode": "api", "model": "K2", "benchmarks": [{"concurrency": 4, "context_size": 0, "prompt_size": 1024,
"response_size": 256, "pp_throughput": {"mean": 8000, "std": 20}, "tg_throughput": {"mean": 120, "std": 1, "values": [119, 121]}}]}`
)

func TestServingResultsAsText(t *testing.T) {
	const benchy = "8000 pp1024 4 tok_per_sec K2 2026-08-01T10:00:00; 120 tg256 4 1024 output_tok_per_sec K2 2026-08-01T10:00:00"
	check(t, []reading{
		{"the block alone", servingText, "metric test users", "500 output_tok_per_sec pp512+tg128 4; 140 ttft_p99_ms pp512+tg128 4", 0},
		{"its command", "vllm bench serve \\\n --model acme/K2 --num-prompts=10 --api-key abcdefgh\n" + servingText, "model reason",
			"500 invalid acme/K2 2 of 10 requests failed; 140 invalid acme/K2 2 of 10 requests failed", 0},
		{"the arguments that it echoes", "Namespace(model='acme/K2', num_prompts=8, request_rate=0.5, max_concurrency=None)\n" + servingText, "model rate", "500 acme/K2 0.5; 140 acme/K2 0.5", 0},
		{"as a comment", "# " + strings.ReplaceAll(servingText, "\n", "\n# "), "", "500; 140", 0},
		{"two servers", "eager\n" + servingText + "graphs\n" + servingText, "section", "500 eager; 140 eager; 500 graphs; 140 graphs", 0},
		{"cut in a figure", upTo(servingText, "0.00\n=="), "", "500", 1},
		{"llama-benchy's table", benchyTable, "test users prompt_tokens metric model t_s_req at", benchy, 0},
		{"its JSON", benchyJSON, "test users prompt_tokens metric model t_s_req at", benchy, 0},
		{"its table for one user", strings.NewReplacer(" (total)", "", " (c4)", "").Replace(benchyTable), "runner users metric", "8000 llama-benchy tok_per_sec; 120 llama-benchy tok_per_sec", 0},
	})
}
