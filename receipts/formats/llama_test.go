package formats

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/benchd-dev/benchd/receipts"
)

// The figures in these tests are made up.
const (
	llamaHeader = "build_commit,build_number,cpu_info,gpu_info,backends,model_filename,model_type,model_size,n_threads,n_gpu_layers,flash_attn,tensor_split,devices,n_prompt,n_gen,n_depth,test_time,avg_ts,stddev_ts\n"
	llamaCSV    = llamaHeader +
		`"abc1234","700","Joe's CPU","Card A, Card A","CUDA","C:\m\K2-Q4_K_M.gguf","llama 3B Q4_K - Medium","2000000","8","99","1","0.00","auto","512","0","0","2026-03-01T10:00:00Z","1500.25","3.5"` + "\n" +
		`"abc1234","700","Joe's CPU","Card A, Card A","CUDA","C:\m\K2-Q4_K_M.gguf","llama 3B Q4_K - Medium","2000000","8","99","1","0.00","auto","0","128","4096","2026-03-01T10:00:09Z","90.5","0.25"` + "\n"
	markdownHeader = "| model | size | params | backend | ngl | fa | test | t/s |\n| --- | --: | --: | --- | --: | -: | --: | --: |\n"
	markdownRows   = "| llama 3B Q4_K - Medium | 1.86 GiB | 3.21 B | CUDA | 99 | 1 | pp512 | 1500.25 ± 3.50 |\n" +
		"| llama 3B Q4_K - Medium | 1.86 GiB | 3.21 B | CUDA | 99 | 1 | tg128 @ d4096 | 90.50 ± 0.25 |\n"
	llamaMarkdown = markdownHeader + markdownRows + "\nbuild: abc1234 (700)\n"
)

// llamaObject is a short row of JSONL. more goes before its other fields.
func llamaObject(second int, more string) string {
	return fmt.Sprintf(`{"build_commit": "abc1234", %s"n_gen": 8, "test_time": "2026-03-01T10:00:%02dZ", "avg_ts": %d, "samples_ts": [ 1, 2 ]}`, more, second, second)
}

// llamaFormats returns llamaCSV's rows in the other formats that hold as much.
func llamaFormats() map[string]string {
	lines := strings.Split(strings.TrimSpace(llamaCSV), "\n")
	names := strings.Split(lines[0], ",")
	var objects, inserts, dumped []string
	for _, line := range lines[1:] {
		cells, _ := splitQuoted(line, ',')
		var members, escaped []string
		for i, cell := range cells {
			value := fmt.Sprintf("%q", cell)
			if names[i] == "flash_attn" {
				value = "true"
			} else if strings.HasPrefix(names[i], "n_") || strings.HasSuffix(names[i], "_ts") {
				value = cell
			}
			members, escaped = append(members, fmt.Sprintf("%q: %s", names[i], value)), append(escaped, strings.ReplaceAll(cell, "'", "''"))
		}
		objects = append(objects, "{"+strings.Join(members, ", ")+"}")
		inserts = append(inserts, "INSERT INTO llama_bench ("+strings.Join(names, ", ")+") VALUES ('"+strings.Join(cells, "', '")+"');")
		dumped = append(dumped, "INSERT INTO test VALUES('"+strings.Join(escaped, "','")+"');")
	}
	create := "CREATE TABLE IF NOT EXISTS test (\n  " + strings.Join(names, " TEXT,\n  ") + " REAL\n);\n\n"
	pretty := strings.NewReplacer(`{`, "  {\n    ", `, "`, ",\n    \"", `}`, "\n  }")
	return map[string]string{
		"jsonl":       strings.Join(objects, "\n") + "\n",
		"json":        "[\n" + pretty.Replace(objects[0]) + ",\n" + pretty.Replace(objects[1]) + "\n]\n",
		"sql":         create + strings.Join(inserts, "\n") + "\n",
		"sqlite dump": "BEGIN TRANSACTION;\n" + create + strings.Join(dumped, "\n") + "\nCOMMIT;\n",
		"readme":      "# Results\n\n```csv\n" + llamaCSV + "```\n\nThat is all, folks.\n",
		"ci log":      "2026-03-01T10:00:00.1234567Z \x1b[32m" + strings.Join(objects, "\n2026-03-01T10:00:09.1234567Z ") + "\n",
		"european": strings.NewReplacer(`","`, ";", `"`, "", "0.00", "0", ".25", ",25", ".5", ",5").Replace(
			strings.Replace(llamaCSV, llamaHeader, strings.ReplaceAll(llamaHeader, ",", ";"), 1)),
	}
}

func TestLlamaBenchsFormatsGiveTheSameReceipts(t *testing.T) {
	want := mustRead(t, llamaCSV)
	conditions := receipts.Conditions{
		"runner": "llama-bench", "test": "pp512", "model": "K2", "quant": "Q4_K_M", "model_size": "2000000", "build": "abc1234", "commit": "abc1234",
		"backends": "CUDA", "cpu": "Joe's CPU", "gpu": "Card A", "gpu_count": "2", "n_threads": "8", "n_gpu_layers": "99", "flash_attn": "on", "tensor_split": "0",
	}
	if diff := cmp.Diff(conditions, want[0].Conditions); diff != "" {
		t.Error(diff)
	}
	if got := show(want, "test", "at", "line"); got != "1500.25 pp512 2026-03-01T10:00:00 2; 90.5 tg128@d4096 2026-03-01T10:00:09 3" {
		t.Error(got)
	}
	for name, text := range llamaFormats() {
		// An ID covers the value, the time and every condition.
		if got := mustRead(t, text); show(got, "id", "run") != show(want, "id", "run") {
			t.Errorf("%s gives %s\n%s", name, show(got, "id", "run"), cmp.Diff(want[0].Conditions, got[0].Conditions))
		}
	}
}

func TestAFileCutAnywhereKeepsOnlyWholeRows(t *testing.T) {
	texts := llamaFormats()
	delete(texts, "european") // without quotes, a number that is cut looks whole
	texts["csv"], texts["markdown"], texts["go"], texts["google"], texts["batched"] = llamaCSV, llamaMarkdown, goText, googleJSON, batchedTable
	for name, text := range texts {
		whole := mustRead(t, text)
		kept := 0
		for end := range len(text) {
			records, _, err := read(text[:end])
			if err != nil && !strings.Contains(err.Error(), "no results") {
				t.Fatalf("%s, cut to %q: %v", name, text[:end], err)
			}
			if len(records) > len(whole) || show(records, "test", "metric") != show(whole[:len(records)], "test", "metric") {
				t.Fatalf("%s, cut to %q, gives %s", name, text[:end], show(records, "test", "metric"))
			}
			kept = max(kept, len(records))
		}
		if kept < len(whole)-1 {
			t.Errorf("%s: no cut kept more than %d of %d receipts", name, kept, len(whole))
		}
	}
}

func TestLlamaBenchRows(t *testing.T) {
	one, two := llamaObject(1, ""), llamaObject(2, "")
	check(t, []reading{
		{"a fallback", llamaObject(1, `"backends": "CUDA", "gpu_info": "", "n_gpu_layers": 99, `), "gpu_count", "1 invalid 0", 0},
		{"the CPU on purpose", llamaObject(1, `"backends": "CUDA", "gpu_info": "", "n_gpu_layers": 0, `), "", "1", 0},
		{"a build for the CPU", llamaObject(1, `"backends": "CPU", "gpu_info": "", "n_gpu_layers": 99, `), "gpu_count", "1 0", 0},
		{"2023's columns", llamaObject(1, `"cuda": true, "blas": true, "metal": false, "gpu_info": "A/B", "f16_kv": false, "mul_mat_q": true, `),
			"backends gpu type_k default.mul_mat_q cuda f16_kv", "1 CUDA A+B f32 on", 0},
		{"2023's Metal named no GPU", llamaObject(1, `"cuda": false, "metal": true, "gpu_info": "", `), "backends gpu_count", "1 Metal", 0},
		{"load_mode", llamaObject(1, `"load_mode": "none", "flash_attn": -1, `), "use_mmap load_mode flash_attn", "1 off auto", 0},
		{"a fork's columns", llamaObject(1, `"mla_attn": 3, "fused_moe": 1, "status": "x", "avg_ttft_ms": 7, `), "mla_attn fused_moe column.status avg_ttft_ms", "1 3 on x", 0},
		{"a fork's counts", llamaObject(1, `"n_draft": 3, "n_drafts": 98, "n_accepted": 210, "accept_rate": 0.7, `), "n_draft n_drafts n_accepted accept_rate", "1 3", 0},
		{"one of two devices", llamaObject(1, `"backends": "CUDA", "gpu_info": "Card A, Card B", "devices": "CUDA1", `), "gpu gpu_count", "1 Card B 1", 0},
		{"a fork's test", llamaObject(1, `"n_prompt": 128, "test": "tg8@pp128", `), "test", "1 tg8@pp128", 0},
		{"a quant that only the type gives", llamaObject(1, `"model_filename": "a/best.gguf", "model_type": "llama 7B mostly Q3_K - Small", `), "model quant", "1 best Q3_K_S", 0},
		{"no samples", `{"n_gen": 8, "avg_ts": -nan, "stddev_ts": inf}`, "", "invalid", 0},
		{"appended after a cut", one[:40] + two + "\n" + one[:len(one)-4] + "\n" + llamaObject(3, ""), "line", "2 1; 3 3", 2},
		{"an open array and another", "[\n" + one + ",\nerror: out of memory\n[\n" + two + "\n]", "", "1; 2", 0},
		{"after a log's words", "load: done... " + one, "", "1", 0},
		{"a harness", `{"value": 5, "start_time": 17, "hipblaslt": "1", "api_key": "abcdefgh", "raw": ` + one + `}`, "hipblaslt start_time api_key value", "1 1", 0},
		{"a harness's list", "{\"host\": \"rig\",\n\"runs\": [{\"label\": \"a\", \"rows\": [\n" + one + ",\n" + two + "]}]}", "host label line", "1 rig a 3; 2 rig a 4", 0},
		{"a harness that kept the text", fmt.Sprintf(`{"watts": 250, "stdout": %q}`, llamaMarkdown), "watts build", "1500.25 250 abc1234; 90.5 250 abc1234", 0},
		{"a log among the CSV", strings.Replace(llamaCSV, "\n", "\n  Device 0: Card A, compute capability 8.6, VMM: yes\n", 1) + llamaHeader, "line", "1500.25 3; 90.5 4", 0},
		{"a harness's CSV", "label,n_prompt,n_gen,avg_ts,fa,ctk\nx,0,8,5.5,1,q8_0\n", "label flash_attn type_k", "5.5 x on q8_0", 0},
		{"through a data frame", "N Prompt,N Gen,Flash Attn,Avg Ts\n512.0,0.0,1.0,7.0\nTotal,0.0,1.0,7.0\n", "test flash_attn", "7 pp512 on", 1},
		{"only a header", llamaHeader, "", "in: no results: it has llama-bench's header and no rows", 0},
		{"a word for a number", strings.Replace(llamaCSV, "90.5", "fast", 1), "", `in:3: avg_ts is "fast"`, 0},
		{"a column too many", strings.Replace(llamaCSV, `"0.25"`, `"0.25","1"`, 1), "", "in:3: the row has 20 columns and its header 19", 0},
	})
}

func TestLlamaBenchMarkdown(t *testing.T) {
	command := func(flags string) string { return "$ ./llama-bench " + flags + "\n" }
	first, _, _ := strings.Cut(markdownRows, "\n")
	table := markdownHeader + first + "\n"
	check(t, []reading{
		{"a table", llamaMarkdown, "test model quant model_size build flash_attn line at",
			"1500.25 pp512 llama 3B Q4_K_M 1.86 GiB abc1234 on 3; 90.5 tg128@d4096 llama 3B Q4_K_M 1.86 GiB abc1234 on 4", 0},
		{"a footer is its own table's", table + "\n" + table + "\nbuild: def5678 (9)\n", "build", "1500.25; 1500.25 def5678", 0},
		{"what only the command says", command("-m ~/m/K2-UD-Q4_K_XL.gguf \\\n -ot exps=CPU -t 4,8") + table + command("-ot ffn=CPU") + table + "\n" + table,
			"model quant tensor_buft_overrides n_threads", "1500.25 K2 UD-Q4_K_XL exps=CPU; 1500.25 llama 3B Q4_K_M ffn=CPU; 1500.25 llama 3B Q4_K_M", 0},
		{"two commands for one table", command("-m a.gguf") + command("-m b.gguf") + table, "model", "1500.25 llama 3B", 0},
		{"the log's GPU, and then none", "ggml_cuda_init: found 1 CUDA devices:\n  Device 0: Card A, compute capability 8.6, VMM: yes\n" + table +
			"ggml_cuda_init: failed to initialize CUDA: no driver\n" + table + "\n" + table, "gpu", "1500.25 Card A; 1500.25 invalid; 1500.25", 0},
		{"2023", "| model | backend | test | t/s |\n|-|-|-|-|\n====== Repacked\n| llama 7B mostly Q4_0 | CPU | tg 128 | **4.05** ± 0.02 ||\n", "test quant", "4.05 tg128 Q4_0", 0},
		{"a pattern with pipes", "| model | ot | test | t/s |\n|-|-|-|-|\n| m | blk.(1|2)=CPU | pp8 | 3.00 ± 0.10 |\n", "tensor_buft_overrides", "3 blk.(1|2)=CPU", 0},
		{"a Windows console", strings.ReplaceAll(table, "±", "┬▒") + strings.ReplaceAll(first, "±", "\xb1"), "", "1500.25; 1500.25", 0},
		{"copied from a page", "model\tngl\ttest\tt/s\nllama 1B F16\t99\tpp512\t7.25 ± 1.00\n", "quant n_gpu_layers", "7.25 F16 99", 0},
		{"quoted", "> " + strings.ReplaceAll(table, "\n", "\n> "), "", "1500.25", 0},
		{"summaries are not read", "| test | t/s |\n|-|-|\n| pp512 | 1500 |\n\n" + table + "\n| Model | tok/s |\n|-|-|\n| K2 | 1500 |\n", "", "1500.25", 2},
		{"nor are facts", table + "\n| Metric | Value |\n|-|-|\n| TTFT | 0.2 s |\n", "", "1500.25", 0},
		{"a command with as many pipes as a row", table + command("-ot '(1|2|3|4|5|6|7|8)=CPU'") + markdownHeader + first + `"""`, "tensor_buft_overrides", "1500.25; 1500.25 (1|2|3|4|5|6|7|8)=CPU", 0},
		{"no header", "== stock ==\n" + first + "\n== patched ==\n" + first + "\n", "model column_5 section", "1500.25 llama 3B 99 stock; 1500.25 llama 3B 99 patched", 0},
		{"no header, and fewer columns", "| K2 | pp512 | 7.00 ± 1.00 |\n", "", "in:1: no results: the row is not under a header", 0},
		{"another name for t/s", strings.Replace(llamaMarkdown, "t/s", "tk/s", 1), "commit", "1500.25 abc1234; 90.5 abc1234", 0},
		{"SYCL's devices below the header", markdownHeader + "found 1 SYCL devices:\n|ID| Name|\n|--|--|\n| 0| Card|\n" + first + "\n", "n_gpu_layers", "1500.25 99", 0},
		{"blanks for what repeats", table + "| | | | | | | tg8 | 60.00 |\n| | | | | | 0 | pp512 | 9.00 |\n| | | | | | | tg8 | 61.00 |\n", "model flash_attn",
			"1500.25 llama 3B on; 60 llama 3B on; 9 llama 3B off; 61 llama 3B off", 0},
		{"a model that did not load", "main: error: failed to load model '/m/K2-Q4_0.gguf'\n" + markdownHeader, "model quant reason line",
			"failed K2 Q4_0 main: error: failed to load model '/m/K2-Q4_0.gguf' 1", 0},
	})
}

func TestWhatMakesAResultTheSame(t *testing.T) {
	ids := func(text string, options Options) (ids []string) {
		records, err := drain(NewReader(strings.NewReader(text), options))
		if err != nil {
			t.Fatal(err)
		}
		for _, r := range records {
			ids = append(ids, r.ID)
		}
		return ids
	}
	distinct := func(lists ...[]string) int {
		return len(slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...)))))
	}
	plain := Options{Name: "a.csv", Label: "a"}
	// Were this to change, every file that anyone has imported would be new again.
	if got := ids(llamaCSV, plain)[0]; got != "s93zeg2mr2wvkbsr" {
		t.Errorf("the ID has become %s", got)
	}
	const hand = "label,tok_per_sec\na,1\na,1\n"
	for name, c := range map[string]struct{ got, want int }{
		"another path":       {distinct(ids(llamaCSV, plain), ids(llamaCSV, Options{Name: "x/b.csv", Label: "b"})), 2},
		"the file twice":     {distinct(ids(llamaCSV+llamaCSV, plain)), 2},
		"another tag":        {distinct(ids(llamaCSV, plain), ids(llamaCSV, Options{Tags: receipts.Conditions{"host": "rig"}})), 4},
		"equal rows":         {distinct(ids(hand, plain)), 2},
		"a row put on top":   {distinct(ids(hand, plain), ids(strings.Replace(hand, "\n", "\nb,2\n", 1), plain)), 3},
		"a figure by chance": {distinct(ids(llamaMarkdown, plain), ids(strings.Replace(llamaMarkdown, "1500.25", "1499.00", 1), plain)), 4},
	} {
		if c.got != c.want {
			t.Errorf("%s: %d receipts, want %d", name, c.got, c.want)
		}
	}
}

func TestAFileIsSplitByBuildAndDay(t *testing.T) {
	records := mustRead(t, strings.Join([]string{
		llamaObject(1, ""), strings.Replace(llamaObject(2, ""), "abc", "def", 1), strings.Replace(llamaObject(3, ""), "03-01", "03-02", 1), llamaObject(4, ""),
		`{"value": 5, "run": "mine"}`,
	}, "\n"))
	var firsts []int
	for _, r := range records {
		firsts = append(firsts, slices.IndexFunc(records, func(other receipts.Record) bool { return other.Run == r.Run }))
		if r.RunDetails.Kind != receipts.ImportedRun {
			t.Errorf("the run is of kind %s", r.RunDetails.Kind)
		}
	}
	if !slices.Equal(firsts, []int{0, 1, 2, 0, 4}) || !strings.HasPrefix(records[2].Run, "20260302-") || records[4].Run != "mine" {
		t.Error(show(records, "run"))
	}
}

func TestTagsSupplyButDoNotOverrule(t *testing.T) {
	tags := receipts.Conditions{"host": "rig", "quant": "Q8_0", "model": "K3", "build": "main"}
	reader := NewReader(strings.NewReader(llamaMarkdown+llamaCSV), Options{Name: "in", Tags: tags})
	records, err := drain(reader)
	if got := show(records[1:3], "host", "quant", "model", "build", "commit"); err != nil || got != "90.5 rig Q4_K_M K3 main abc1234; 1500.25 rig Q4_K_M K2 main abc1234" {
		t.Error(got, err)
	}
	if remarks := reader.Summary().Remarks; len(remarks) != 2 || !strings.Contains(remarks[0], "the file says quant=Q4_K_M") {
		t.Error(remarks)
	}
}
