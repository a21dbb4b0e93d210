package formats

import (
	"fmt"
	"strings"
	"testing"
)

// tabled puts a table of llama-bench for each @ of a document, with the figures 1, 2 and so on.
func tabled(document string) string {
	for i := 1; strings.Contains(document, "@\n"); i++ {
		document = strings.Replace(document, "@\n", markdownHeader+printedRowOf("1.8", fmt.Sprint(i, ".00 ± 0.10"))+"\n", 1)
	}
	return document
}

func TestSections(t *testing.T) {
	const a, b = "build: aaa1111 (1)\n", "build: bbb2222 (2)\n"
	const sweep = "| PP | TG | N_KV | S_PP t/s | S_TG t/s |\n|-|-|-|-|-|\n| 8 | 0 | 0 | 9.00 | nan |\n"
	goRun := func(machine string) string {
		return "goos: linux\ngoarch: amd64\n" + machine + "BenchmarkA 1 3 ns/op\nPASS\n"
	}
	check(t, []reading{
		{"details", tabled("<details>\n<summary><b>one</b></summary>\n\n@\n</details>\n<details><summary>two</summary>\n@\n"), "section", "1 one; 2 two", 0},
		{"banners", tabled("═════\ntuning off\n═════\n@\n--- tuning on ---\n@\n"), "section", "1 tuning off; 2 tuning on", 0},
		{"plain captions", tabled("Hello all.\n\nbefore\n@\nafter\n@\n"), "section", "1 before; 2 after", 0},
		{"captions below", tabled("@\nThat was cold.\n@\n"), "section", "1 untitled; 2 That was cold.", 0},
		{"equal subheadings", tabled("# Speeds\n## board\n### K2\n@\n## desk\n### K2\n@\n"), "section", "1 board; 2 desk", 0},
		{"equal headings", tabled("board\n### K2\n@\ndesk\n### K2\n@\n"), "section", "1 board; 2 desk", 0},
		{"nothing but equal headings", tabled("### K2\n@\n### K2\n@\n@\n"), "section", "1 K2 (1); 2 K2 (2); 3 K2 (2)", 0},
		{"titles between rows", markdownHeader + "| **cold** | | |\n" + printedRowOf("1.8", "1.00") + "| warm |\n" + printedRowOf("1.8", "2.00"), "section", "1 cold; 2 warm", 0},
		{"a table of settings", tabled("|a|b|\n|-|-|\n|watts|250|\n\n@\n|a|b|\n|-|-|\n|watts|300|\n\n@\n"), "section", "1 watts 250; 2 watts 300", 0},
		{"two prompts", tabled("me@desk:~$ llama-bench -p 8\n@\nme@board:~$ llama-bench -p 8\n@\n"), "section", "1 desk; 2 board", 0},
		{"two Macs", tabled("ggml_metal_init: GPU name: Chip 1\n@\nggml_metal_init: GPU name: Chip 4\n@\n"), "section", "1 GPU name: Chip 1; 2 GPU name: Chip 4", 0},
		{"two levels of captions", tabled("Card A\n\ncold\n@\nwarm\n@\nCard B\n\ncold\n@\nwarm\n@\n"), "section", "1 Card A: cold; 2 Card A: warm; 3 Card B: cold; 4 Card B: warm", 0},
		{"a shell's comments", tabled("## A\n```\n# x\n@\n# y\n@\n```\n## B\n```\n# x\n@\n```\n"), "section", "1 A: x; 2 A: y; 3 B", 0},
		{"a loop's launches", tabled("=== run 1 of 2 ===\nMon Mar  2 10:00:00 UTC 2026\n@\nreal\t0m9s\n=== run 2 of 2 ===\nMon Mar  2 10:01:00 UTC 2026\n@\n"), "section", "1; 2", 0},
		{"builds that have their commits", tabled("### master\n@\n" + a + "### This PR\n@\n" + b), "section commit", "1 aaa1111; 2 bbb2222", 0},
		{"machines that have other commits", tabled("### A100\n@\n" + a + "### B200\n@\n" + b), "section", "1 A100; 2 B200", 0},
		{"builds of one commit", tabled("### before\n@\n" + a + "### after\n@\n" + a), "section", "1 before; 2 after", 0},
		{"backends", tabled("@\n") + strings.Replace(tabled("@\n"), "CUDA", "Vulkan", 1), "section lane", "1 CUDA; 1 Vulkan", 0},
		{"flags that no column shows", tabled("llama-bench --prio 0 -p 8 -fa 0,1\n@\nllama-bench --prio 2 -p 16 -fa 1\n@\nllama-bench -fa 1\n@\n"), "section", "1 untitled; 2 --prio 2; 3 untitled", 0},
		{"a secret in a caption", tabled("export MY_API_KEY=abcdefgh\n@\nwithout\n@\n"), "section", "1 export MY_[hidden]; 2 without", 0},
		{"llama-sweep-bench", "graph split\n" + sweep + "\nrow split\n" + sweep, "section", "9 graph split; 9 row split", 0},
		{"Go", "### CPU\n" + goRun("") + "### CUDA\n" + goRun(""), "section", "3 CPU; 3 CUDA", 0},
		{"Go's lines alone", "old\nBenchmarkA 1 3 ns/op\n\nnew\nBenchmarkA 1 2 ns/op\n", "section", "3 old; 2 new", 0},
		{"a Go benchmark that talks", "goos: linux\ngoarch: amd64\nseed 1\nBenchmarkA 1 3 ns/op\nseed 2\nBenchmarkA 1 2 ns/op\n", "section", "3; 2", 0},
		{"Go on a machine without a name", goRun("cpu: Chip\n") + goRun(""), "cpu", "3 Chip; 3", 0},
		{"or without a header", "## desk\n" + goRun("cpu: Chip\n") + "## board\nBenchmarkA 1 9 ns/op\n", "cpu goarch", "3 Chip amd64; 9", 0},
		{"test-backend-ops", "master\n ADD(n=1): 5 runs - 2.00 us/run\nPR\n ADD(n=1): 5 runs - 1.00 us/run\n", "section", "2 master; 1 PR", 0},
	})
}

func TestBuildLines(t *testing.T) {
	const a, b, c = "build: aaa1111 (1)\n", "build: bbb2222 (2)\n", "build: ccc3333 (3)\n"
	for document, want := range map[string]string{
		a + "@\n":                                   "1 aaa1111",
		a + "@\n" + b + "@\n":                       "1 aaa1111; 2 bbb2222",
		a + "@\n" + b + "@\n" + c:                   "1 bbb2222; 2 ccc3333",
		a + "@\n@\n":                                "1 aaa1111; 2",
		a + "## x\n@\n## y\n@\n":                    "1 aaa1111; 2 aaa1111",
		"## x\n" + a + "@\n## y\n@\n":               "1 aaa1111; 2",
		"## x\n@\n## y\n" + b + "@\n":               "1; 2 bbb2222",
		markdownHeader + a + "@\n":                  "1",
		"|a|b|\n|-|-|\n|1|2|\n\n" + a + "## x\n@\n": "1",
	} {
		if got := show(mustRead(t, tabled(document)), "commit"); got != want {
			t.Errorf("%q gives %s, want %s", document, got, want)
		}
	}
}

func TestCommands(t *testing.T) {
	const sweep = "main: n_kv_max = 64\n| PP | TG | N_KV | S_PP t/s | S_TG t/s |\n|-|-|-|-|-|\n| 8 | 0 | 0 | 9.00 | nan |\n"
	const vulkan = "ggml_vulkan: Found 2 Vulkan devices:\nggml_vulkan: 0 = Red (a) | uma: 0\nggml_vulkan: 1 = Green (b) | uma: 0\n| backend | dev | test | t/s |\n|-|-|-|-|\n"
	check(t, []reading{
		{"continued from its first line", tabled("GGML_X=1 \\\n./llama-bench \\\n  --model /m/K2-Q4_0.gguf \\\n  --threads 6\n@\n"), "model n_threads env.ggml_x", "1 K2 6 1", 0},
		{"a substitution", tabled("> llama-bench -t $(nproc | tr -d ' ') -m a.gguf 2>&1 | tee -m b\n@\n"), "model n_threads", "1 a", 0},
		{"a model that a substitution finds", tabled("llama-bench -m $(ls m/a.gguf)\n@\n"), "model", "1 llama 3B", 0},
		{"Windows", tabled("C:\\b>llama-bench.exe ^\n -m C:\\m\\a.gguf\n@\n"), "model", "1 a", 0},
		{"in a sentence", tabled("I ran `llama-bench -hf acme/K2-GGUF:Q3_K_XL` twice.\n### x\n@\n### y\n@\n"), "model quant", "1 K2 Q3_K_XL; 2 K2 Q3_K_XL", 0},
		{"not for another model", tabled("llama-bench -m a.gguf\n### x\n@\n### y\n") + strings.Replace(tabled("@\n"), "3B", "8B", 1), "model", "1 a; 1 llama 8B", 0},
		{"nor past its section", tabled("# A\nllama-bench -t 6\n## x\n@\n# B\n@\n"), "n_threads", "1 6; 2", 0},
		{"nor once a flag is named", tabled("llama-bench -t 6\n## x\n@\n## without -t\n@\n"), "n_threads", "1 6; 2", 0},
		{"below its table", tabled("# A\n@\nllama-bench -m a.gguf\n# B\n@\n"), "model", "1 llama 3B; 2 llama 3B", 0},
		{"llama-sweep-bench", "llama-sweep-bench -m a-Q4_0.gguf -ctk q8_0\n" + sweep + "llama-sweep-bench -m b-Q8_0.gguf\n" + sweep + "\n" + sweep, "model quant type_k", "9 a Q4_0 q8_0; 9 b Q8_0; 9", 0},
		{"a mark at its end", "llama-sweep-bench -m a.gguf \\\n" + sweep, "model n_kv_max", "9 a 64", 0},
		{"-dev", vulkan + "| Vulkan | Vulkan1 | tg8 | 1.00 |\n| Vulkan | Vulkan0/Vulkan1 | tg8 | 2.00 |\n| Vulkan | Vulkan7 | tg8 | 3.00 |\n| Vulkan | none | tg8 | 4.00 |\n",
			"gpu gpu_count", "1 Green 1; 2 Red+Green 2; 3; 4 0", 0},
	})
}

func TestWhatIsNotReadIsCounted(t *testing.T) {
	const foreign = `{"run_id": "a", "status": "success", "metrics": {"decode_tps": 7.5}}` + "\n" + `{"run_id": "b", "status": "failed"}` + "\n"
	check(t, []reading{
		{"another tool's JSON", foreign + `{"value": 1}`, "", "1", 2},
		{"a failure in receipt JSON", `{"status": "failed", "reason": "no memory"}`, "", "failed", 0},
		{"rows without their pipes", llamaMarkdown + "K2  pp512  7.00 ± 1.00\n", "", "1500.25; 90.5", 1},
		{"llama-batched-bench without rows", upTo(batchedTable, "|   128"), "", "in:3: no results: llama-batched-bench or", 0},
	})
}

func TestALongDocumentStillKeepsLaterTablesApart(t *testing.T) {
	records := mustRead(t, "## a\n"+strings.Repeat("BenchmarkA 1 3 ns/op\n", mostHeld+1)+"## b\nBenchmarkA 1 2 ns/op\n")
	if got := show(append(records[:1], records[mostHeld:]...), "section"); got != "3; 3; 2 b" {
		t.Error(got)
	}
}
