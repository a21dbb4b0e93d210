package formats

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

// fuzz checks that any text gives an Error or else receipts that read back from
// their export unchanged, and that every writer takes them. All the parsers share
// one scanner, so each target differs in the seeds that lead into its own.
func fuzz(f *testing.F, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		records, _, err := read(text)
		if _, explained := errors.AsType[*Error](err); err != nil && !explained {
			t.Fatalf("%T: %v", err, err)
		}
		if _, _ = ReadOutput(text); err != nil {
			return
		}
		var first, second, other bytes.Buffer
		csv, _ := NewCSVWriter(&other, nil)
		for _, writer := range []Writer{NewJSONLinesWriter(&first), csv, NewLlamaBenchWriter(&other), NewGoWriter(&other, nil, nil)} {
			write(t, writer, records)
		}
		write(t, NewJSONLinesWriter(&second), mustRead(t, first.String()))
		if first.String() != second.String() {
			t.Fatalf("the export\n%s\nreads back as\n%s", &first, &second)
		}
	})
}

func FuzzLlamaBenchCSV(f *testing.F) { fuzz(f, llamaCSV, llamaFormats()["european"]) }
func FuzzLlamaBenchSQL(f *testing.F) { fuzz(f, llamaFormats()["sql"], llamaFormats()["sqlite dump"]) }
func FuzzLlamaBenchJSON(f *testing.F) {
	fuzz(f, llamaFormats()["json"], `{"host": "a", "raw": `+llamaObject(1, `"cuda": true, `)+"}")
}

func FuzzLlamaBenchMarkdown(f *testing.F) {
	fuzz(f, "$ A=1 llama-bench -m a.gguf \\\n -ot x\nggml_vulkan: 0 = Card (driver) | uma: 1\n"+llamaMarkdown)
}

func FuzzHandKept(f *testing.F) {
	fuzz(f, handCSV, "label;tok/s;date\na;1.234,5K;3.2.26 9:30\n", "|label|value|metric|\n|-|-|-|\n|a|1|b|\n", `{"a": {"tok_per_sec": "2K"}}`,
		"id,run,metric,better,value,samples,observations\na,b,c,lower,1,1 2,{}\n")
}

func FuzzBatched(f *testing.F) {
	fuzz(f, batchedTable, `{"pp": 8, "pl": 1, "speed_pp": 1, "speed_tg": 2}`)
}
func FuzzNVBench(f *testing.F)   { fuzz(f, nvbenchJSON) }
func FuzzGoogle(f *testing.F)    { fuzz(f, googleJSON) }
func FuzzHyperfine(f *testing.F) { fuzz(f, hyperfineJSON) }
func FuzzPytest(f *testing.F)    { fuzz(f, pytestJSON) }
func FuzzHistory(f *testing.F)   { fuzz(f, "window.BENCHMARK_DATA = "+historyJSON, historyJSON) }
func FuzzServing(f *testing.F)   { fuzz(f, vllmJSON, sglangJSON) }
func FuzzServingText(f *testing.F) {
	fuzz(f, "vllm bench serve --model a --num-prompts 9\n"+servingText)
}
func FuzzBenchy(f *testing.F)     { fuzz(f, benchyTable, benchyJSON) }
func FuzzPerplexity(f *testing.F) { fuzz(f, divergenceLog, "Final estimate: PPL = 7.1 +/- 0.05\n") }
func FuzzComparison(f *testing.F) { fuzz(f, comparedBuilds, testsAsColumns, ownComment) }
func FuzzDocument(f *testing.F) {
	fuzz(f, "build: abc1234 (7)\n`llama-bench -hf a/b:Q4_0 -t $(nproc | cat)`\n## a\n<details><summary>b</summary>\n"+llamaMarkdown+"</details>\n===\nc\n===\n"+llamaMarkdown+goText)
}
func FuzzGo(f *testing.F) {
	fuzz(f, goText, "Unit x better=lower\n--- FAIL: BenchmarkB\n", `{"Action":"output","Output":"BenchmarkA 1 3 ns/op\n"}`)
}

func FuzzReceiptJSON(f *testing.F) {
	fuzz(f, `{"id": "a", "run": "b", "round": 1, "measured_at": "2026-03-01T10:00:00Z", "value": 1, "samples": [1], "conditions": {"a": 1}, "observations": {"b": [1]},`+
		` "stdout": "\u00e9\n", "telemetry": [{"seconds": 1}], "retractions": [{"reason": "x", "retracted_at": "2026-03-01T10:00:00Z"}],`+
		` "run_details": {"kind": "ab", "started_at": "2026-03-01T10:00:00Z", "findings": [{}]}}`, `[{"value": 2, "test": "a"}]`)
}

func FuzzEnvironment(f *testing.F) {
	f.Add("gpu_physical=0\nthreads: 4\nindex, name\n0, Card A\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(filepath.Join(dir, environmentFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, key := range slices.Sorted(maps.Keys((&sweepFolder{dir: dir}).conditions(nil))) {
			if err := receipts.CheckKey(key); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func write(t *testing.T, writer Writer, records []receipts.Record) {
	t.Helper()
	for _, record := range records {
		if err := writer.Write(record); err != nil && !errors.Is(err, ErrLeftOut) {
			t.Fatal(err)
		}
	}
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
}
