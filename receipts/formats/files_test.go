package formats

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

func TestAShellSweepsFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "night")
	for name, text := range map[string]string{
		"environment.txt": "gpu_physical=1\r\nthreads=2\r\nrepetitions=3\r\nHF_TOKEN=abcdefgh\r\ndate=2026-03-01\r\n" +
			"index, name, driver_version, memory.used [MiB]\r\n0, Card B, 580.1, 9 MiB\r\n1, Card A, 580.2, 2 MiB\r\n",
		"speed-summary.tsv":            "label\ttok_per_sec\nQ4_K_M\t1500\n",
		".git/old.csv":                 handCSV,
		"llama-bench-raw/Q1_0.csv":     llamaHeader,
		"llama-bench-raw/Q1_0.stderr":  "+ llama-bench -hft abcdefgh\nmain: error: failed to load model 'm/K2-Q1_0.gguf'\n",
		"llama-bench-raw/Q2_K.stderr":  "Killed\n",
		"llama-bench-raw/Q4_K_M.csv":   llamaCSV,
		"llama-bench-raw/Q4_K_M.err":   "loading\n",
		"llama-bench-raw/Q8_0.jsonl":   llamaObject(5, `"model_filename": "K2-Q8_0.gguf", `),
		"llama-bench-raw/Q8_0.stderr":  "CUDA error: out of memory\n",
		"llama-bench-raw/what-for.txt": "a note\n",
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700), os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	all := func(path string) (all []receipts.Record) {
		for file := range Files(path) {
			if file.Skip != "" {
				continue
			}
			reader, err := file.Open(Options{})
			if err != nil {
				t.Fatal(err)
			}
			records, err := drain(reader)
			if reader.Close(); err != nil && !errors.Is(err, ErrNoResults) {
				t.Fatal(err)
			}
			all = append(all, records...)
		}
		return all
	}
	records := all(dir)
	want := "failed Q1_0 Q1_0 Card A 580.2 2 3 main: error: failed to load model 'm/K2-Q1_0.gguf'; failed Q2_K Q2_K Card A 580.2 2 3 Killed; " +
		"1500.25 Q4_K_M Q4_K_M Card A 580.2 8 3; 90.5 Q4_K_M Q4_K_M Card A 580.2 8 3; 5 Q8_0 Q8_0 Card A 580.2 2 3; failed Q8_0 Q8_0 Card A 580.2 2 3 CUDA error: out of memory"
	if got := show(records, "label", "quant", "gpu", "driver", "n_threads", "repetitions", "reason", "hf_token", "date", "host"); got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
	for _, r := range records {
		if r.Run != records[2].Run || r.RunDetails.Sweep != "night" || strings.Contains(r.Stderr, "abcdefgh") || r.Stderr == "" {
			t.Errorf("%s is of run %s and sweep %s, with the log %q", r.Label, r.Run, r.RunDetails.Sweep, r.Stderr)
		}
	}
	if alone := all(filepath.Join(dir, "llama-bench-raw", "Q1_0.csv")); show(alone, "id") != show(records[:1], "id") {
		t.Errorf("named alone, the failure is %s", show(alone, "id"))
	}
}

func TestEachHostOfAFileHasItsOwnRun(t *testing.T) {
	records := mustRead(t, "host,test,tok_per_sec\na,pp1,1\nb,pp1,2\na,tg1,3\n")
	if records[0].Run == records[1].Run || records[0].Run != records[2].Run || records[1].RunDetails.Host != "b" {
		t.Errorf("the runs are %s, %s and %s", records[0].Run, records[1].Run, records[2].Run)
	}
}
