package formats

import (
	"strings"
	"testing"
)

func printedRowOf(size, rate string) string {
	return "| llama 3B Q4_K - Medium | " + size + " GiB | 3.21 B | CUDA | 99 | 1 | tg128 | " + rate + " |\n"
}

func TestResultsThatDifferAreKeptApart(t *testing.T) {
	table := func(size, rate string) string { return "\n" + markdownHeader + printedRowOf(size, rate) + "\n" }
	hand := func(rate string) string { return "\n| label | tok_per_sec |\n|---|---|\n| a | " + rate + " |\n\n" }
	const batched = "| PP | TG | B | S_PP t/s | S_TG t/s |\n|--|--|--|--|--|\n| 8 | 8 | 1 | 9 | 5 |\n"
	one, two := llamaObject(1, ""), llamaObject(2, "")
	check(t, []reading{
		{"two files of one description", markdownHeader + printedRowOf("1.8", "40") + printedRowOf("2.1", "30"), "size", "40 1.8 GiB; 30 2.1 GiB", 0},
		{"in two tables", table("1.8", "40") + table("2.1", "30") + table("1.8", "41"), "size", "40; 30 2.1 GiB; 41", 0},
		{"headings", "## stock\nResults:\n" + table("1.8", "40") + "## 250 W\nResults:\n" + table("1.8", "30"), "section", "40 stock; 30 250 W", 0},
		{"captions", "Before:\n" + table("1.8", "40") + "**After**\n" + table("1.8", "30"), "section", "40 Before; 30 After", 0},
		{"launches under one heading", "# Runs\n" + table("1.8", "40") + table("1.8", "41"), "section", "40; 41", 0},
		{"headings above a hand-kept table", "## 8 cards\n" + hand("9") + "## 4 cards\n" + hand("5"), "section", "9 8 cards; 5 4 cards", 0},
		{"only the table that repeats", "## A\n" + batched + table("1.8", "40") + "## B\n" + batched + strings.Replace(table("1.8", "30"), "3B", "8B", 1),
			"section", "9 A; 5 A; 40; 9 B; 5 B; 30", 0},
		{"a harness's groups", `{"before": [` + one + `], "after": {"x": ` + two + `, "y": ` + llamaObject(3, "") + `}}`, "section", "1 before; 2 after/x; 3 after/y", 0},
		{"a harness's copy of a row", `{"rows": [` + one + "," + two + `], "best": ` + two + `}`, "section", "1; 2; 2", 0},
		{"a harness's only group", `{"results": [` + one + `]}`, "section", "1", 0},
		{"a harness's settings", `{"config_id": "A", "run_id": "7", "env": {"GGML_X": "1", "HF_TOKEN": "abcdefgh"}, "settings": {"watts": 250}, "row": ` + one + `}`,
			"config_id run_id env.ggml_x env.hf_token watts", "1 A 1 250", 0},
		{"groups of hand-kept rows", `[{"title": "t", "cards": 8, "rows": [{"label": "a", "tok_per_sec": 9}]}, {"cards": 4, "rows": [{"label": "a", "tok_per_sec": 5}]}]`,
			"cards title", "9 8; 5 4", 0},
		{"lists of hand-kept rows", `{"h200": [{"label": "a", "tok_per_sec": 9}], "a100": [{"label": "a", "tok_per_sec": 5}]}`, "section", "9 h200; 5 a100", 0},
		{"a first column without a name", ",label,tok_per_sec\nh200,a,9\n1,a,5\n", "column_1", "9 h200; 5", 0},
		{"a name in another script", "批量,label,tok_per_sec\n8,a,9\n", "column_1", "9 8", 0},
		{"such a key", `{"批量": 8, "label": "a", "tok_per_sec": 9}`, "column_1", "9 8", 0},
	})
}

func TestNoFigureIsMisread(t *testing.T) {
	rates := func(cells ...string) string {
		text := markdownHeader
		for _, cell := range cells {
			text += printedRowOf("1.8", cell)
		}
		return text
	}
	const header = "label,tok_per_sec,mfu_percent,note\n"
	check(t, []reading{
		{"edited rates", rates("1 059.14", "1 059.14 ± 0.17", "120.5 ± 1.0 (+12%)", "**7.5** +/- 1", "8.5 ┬▒ 1", "9.50  0.25"), "", "1059.14; 1059.14; 120.5; 7.5; 8.5; 9.5", 0},
		{"two rates in a cell", rates("5", "1.5k ± 12", "100.5 → 120.5", "100 -> 120", "100 / 120", "100–120"), "", "5", 5},
		{"thousands without quotes", header + "a,1,234,93.4\n", "", "in:2: 1,234 is two cells", 0},
		{"a small rate beside a large memory", "label,tok_per_sec,peak_mem_gb\na,95,117\n", "mem", "95 117", 0},
		{"cut in a figure", header + "a,295K,93.4,x\nb,15", "", "295000", 1},
		{"short rows and no last line break", header + "a,295K\nb,15", "", "295000; 15", 0},
		{"two stray quotes", "label\ttok_per_sec\tnote\na\t5\t\"half\nb\t6\t12\" disk\n", "", `in:2: a cell opens with "`, 0},
		{"two cells with line breaks", "label,tok_per_sec,condition,note\na,5,\"x\ny\",\"z\nw\"\nb,6,,\n", "label", "5 a; 6 b", 0},
		{"a scale in a row of units", "label,tok_per_sec\n(name),(thousands)\na,295\n", "", `in:2: the unit of tok_per_sec is "(thousands)"`, 0},
		{"megabytes", "label,tok_per_sec,Peak mem (MiB)\na,5,512\nb,5,2 GB\n", "mem", "5 0.5; 5 2", 0},
		{"a difference", header + "a,-5,,\n", "", "in:2: tok_per_sec is \"-5\", which is below zero", 0},
		{"struck out", header + "a,~~5~~,,\nb,6,,\n", "", "6", 1},
		{"words for a status", "label,tok_per_sec,status\na,5,Success\nb,6,FAILED (nan)\nc,OOM: 80 GB,\n", "column.status reason", "5; 6 failed FAILED (nan); failed OOM: 80 GB", 0},
		{"Go's own units", "BenchmarkA 1 1 p99-ns 2 ns/elem 3 peak-RSS-bytes 4 B/s 5 MB/sec\n", "better", "1 lower; 2 lower; 3 lower; 4 higher; 5 higher", 0},
		{"an old Google Benchmark on Windows", strings.Join([]string{
			`{"context": {"date": "2015/03/17-18:40:25", "executable": "C:\Users\x.exe"},`, `"benchmarks": [{"name": "BM_A", "real_time": 5}]}`,
		}, "\n"), "at", "5 2015-03-17T18:40:25", 0},
	})
}
