package formats

import (
	"strings"
	"testing"
)

const (
	comparedBuilds = `| GPU | Model | Microbatch size | FlashAttention | Test | t/s master | t/s gated-delta | Speedup |
|:--|:--|--:|:--|:--|--:|--:|--:|
| 2x Card A | llama 3B Q4_K_M | 16 | Yes | pp512@d1024 | 1000.00 | 1100.00 | 1.10 |
`
	testsAsColumns = "| Model | pp512 (t/s) | TG-128 @ d=16,384 | pp512 Δ |\n|-|-|-|-|\n| K2 Q4_0 | **1,204** | 50.5 ± 0.2 🚀 | +3% |\n"
	ownComment     = `**on against off: faster in 1 of 2 tests**

| quant | test | t/s off | t/s on | change | 95% interval | n | verdict |
|---|---|--:|--:|--:|--:|--:|---|
| Q4\_0 | pp512 | 1,204 | 1,513 | +25.7% | +23.1 … +28.2 | 6 | faster |
| Q4\_0 | tg64@d8 | 97.5 | | | | 6, 0 | failed |
| | overall | 342 | 365 | +6.7% | | 6 | faster |

<details><summary>Conditions</summary>

| condition | value |
|---|---|
| flash_attn | off → on |
| model | K2 |
| build | main |

</details>
`
)

func TestComparisonTables(t *testing.T) {
	table := func(header string, rows ...string) string {
		return "|" + header + "|\n|-|-|\n|" + strings.Join(rows, "|\n|") + "|\n"
	}
	check(t, []reading{
		{"compare-llama-bench.py", comparedBuilds, "build lane gpu gpu_count model quant n_ubatch flash_attn test",
			"1000 master master Card A 2 llama 3B Q4_K_M 16 on pp512@d1024; 1100 gated-delta gated-delta Card A 2 llama 3B Q4_K_M 16 on pp512@d1024", 0},
		{"copied from a page", "Test\tt/s 7c158fbb4\tt/s PR\tSpeedup\ntg8\t5.50\t6.00\t1.09\n", "build commit", "5.5 7c158fbb4 7c158fbb4; 6 PR", 0},
		{"through a spreadsheet", "Test;t/s (before);t/s (after)\n;t/s;t/s\ntg8;5,5;6E+00\n", "build", "5.5 before; 6 after", 2},
		{"builds as columns", table("ngl|test|b100|b200|diff", "99|pp8|10.00 ± 1|11.00 ± 1|1.1"), "build n_gpu_layers", "10 b100 99; 11 b200 99", 0},
		{"tests as columns", testsAsColumns, "model test build", "1204 K2 pp512; 50.5 K2 tg128@d16384", 0},
		{"both", table("model|pp8 old|pp8 new", "K2|5|OOM"), "test build", "5 pp8 old; failed pp8 new", 0},
		{"a setting for a side", table("test|t/s (fa=0)|t/s (fa=1)", "tg8|5|6"), "flash_attn build", "5 off; 6 on", 0},
		{"kernels", table("GGML op|Op parameters|TFLOPS master|TFLOPS PR|Speedup", "MUL_MAT|m=8,n=1|2.5|3.0|1.2"), "test parameters metric better build",
			"2.5 MUL_MAT m=8,n=1 tflops higher master; 3 MUL_MAT m=8,n=1 tflops higher PR", 0},
		{"blanks for what repeats", table("backend|fa|test|t/s A|t/s B", "Zen|1|pp8|1|", "||tg8|2|", "Neon|1|pp8|3|"), "backends flash_attn", "1 Zen on; 2 Zen on; 3 Neon on", 0},
		{"blanks for none", table("backend|flags|pp8", "HIP|-fa|1", "HIP||2", "Vulkan||3"), "flags", "1 -fa; 2; 3", 0},
		{"derived rows and words", table("model|pp8|tg8", "K2|5|slow", "Speedup|1.1|1.2"), "", "5", 2},
		{"a summary of the file's own tables", table("Model|pp512|tg128 @ d4096", "K2|1,500|90.5") + "\n" + llamaMarkdown, "", "1500.25; 90.5", 1},
		{"speeds that are no sides", table("Model|Prompt t/s|Peak t/s", "K2|5|6"), "", `in:1: no results: the header "Model, Prompt t/s, Peak t/s" does not say`, 0},
		{"ratios", "Speedup over master:\n\n" + table("model|pp8|tg8", "K2|1.05|0.98"), "", "in:3: no results", 0},
		{"times", "Time per token, lower is better\n\n" + table("test|master|PR", "tg8|20.5|18.2"), "", "in:3: no results: the caption", 0},
		{"times beside a speedup", "### Latency (ms)\n\n" + table("test|master|PR|speedup", "tg8|20.5|18.2|1.12"), "", "in:3: no results: the caption", 0},
		{"a speed for each dollar", table("GPU|tg8 t/s|tg8 t/s/$", "Card A|150|0.2"), "", "150", 0},
		{"thousands in the title", table("test|master (k tok/s)|PR (k tok/s)", "pp8|5.1|5.3"), "", "in:", 0},
		{"three decimals after a comma", table("test|t/s A|t/s B", "tg8|45,123|47,50"), "", "45.123; 47.5", 0},
		{"machines between rows", table("test|t/s A|t/s B", "**Card A**||", "pp8|1|2", "**Card B**||", "pp8|3|4"), "section", "1 Card A; 2 Card A; 3 Card B; 4 Card B", 0},
		{"a sentence", "It gives pp512 t/s, tg128 t/s\nand more, or less\n", "", "in:", 0},
		{"benchd's comment", ownComment, "model quant test flash_attn build",
			"1204 K2 Q4_0 pp512 off main; 1513 K2 Q4_0 pp512 on main; 97.5 K2 Q4_0 tg64@d8 off main; failed K2 Q4_0 tg64@d8 on main", 1},
		{"the first release's", table("test|base ns/op|candidate ns/op|change|n|verdict", "a|5|6|+20%|3|slower"), "metric better build", "5 ns/op lower base; 6 ns/op lower candidate", 0},
	})
}
