package formats

import (
	"encoding/json"
	"strings"
	"testing"
)

const (
	hyperfineJSON = `{"results": [
{"command": "./sort -j 1", "mean": 2.5, "user": 1, "times": [2.4, 2.6], "exit_codes": [0, 0], "parameters": {"jobs": "1"}},
{"command": "./sort -j 2 token=abc", "mean": 2, "user": 1, "times": [2, 2], "exit_codes": [0, null], "parameters": {"jobs": "2"}}]}`
	pytestJSON = `{"machine_info": {"node": "box", "python_version": "3.12.4", "cpu": {"brand_raw": "Chip"}}, "commit_info": {"id": "abc1234", "dirty": true},
"benchmarks": [{"fullname": "t.py::test_sum[8]", "stats": {"mean": 0.002, "ops": 500}}, {"fullname": "t.py::test_none", "stats": {}}], "datetime": "2026-03-01T10:15:00.123456"}`
	historyJSON = `{"lastUpdate": 1, "entries": {"Suite": [
{"commit": {"id": "aaa1111", "author": {"email": "someone@example.com"}}, "date": 1772360100000, "tool": "cargo", "benches": [
{"name": "sum", "value": 900, "unit": "us/iter"}, {"name": "rate", "value": "7", "unit": "iter/sec"}]},
{"commit": {"id": "bbb2222"}, "date": 1772446500000, "tool": "customSmallerIsBetter", "benches": [
{"name": "sum", "value": 1.1, "unit": "ms/iter"}, {"name": "size", "value": 3, "unit": "rows"}, {"name": "sum", "value": 5, "unit": "ns/iter"}, {"name": "x", "value": null}]}
]}}`
)

func TestTimingsOfOtherTools(t *testing.T) {
	const history = "900000 sum ns/iter lower aaa1111 3; 7 rate iter/sec higher aaa1111 3; " +
		"1100000 sum ns/iter lower bbb2222 5; 3 size rows lower bbb2222 5; 5 sum ns/iter lower bbb2222 2 5"
	script := "window.BENCHMARK_DATA = " + historyJSON + ";\n"
	check(t, []reading{
		{"hyperfine", hyperfineJSON, "command jobs metric better reason", "2.5 ./sort -j 1 1 seconds lower; 2 invalid ./sort -j 2 [hidden] 2 seconds lower 1 of 2 runs did not exit with 0", 0},
		{"pytest-benchmark", pytestJSON, "test host cpu python commit build better at", "0.002 t.py::test_sum[8] box Chip 3.12 abc1234 abc1234-dirty lower 2026-03-01T10:15:00", 1},
		{"data.js", script, "test metric better commit occurrence line", history, 1},
		{"the same as JSON", historyJSON, "test metric better commit occurrence line", history, 1},
		{"data.js cut short", upTo(script, "size"), "suite at", "900000 Suite 2026-03-01T10:15:00; 7 Suite 2026-03-01T10:15:00", 1},
		{"data.js after a bad merge", strings.Replace(script, "\n", "\n<<<<<<< HEAD\n", 1), "", "in:2: the history cannot be read", 0},
	})
	if stored, _ := json.Marshal(mustRead(t, script)); strings.Contains(string(stored), "example.com") {
		t.Errorf("an author's address is in %s", stored)
	}
}

func TestASweepsOnlyCommandIsNoCondition(t *testing.T) {
	printed, err := ReadOutput(`Benchmark 1: a/sort` + "\n" + `{"results": [{"command": "a/sort", "mean": 2.5, "times": [2.4, 2.6]}]}`)
	if err != nil || len(printed) != 1 || printed[0].Conditions["command"] != "" || len(printed[0].Samples) != 2 {
		t.Error(printed, err)
	}
}

func TestOrdinarySpreadsheets(t *testing.T) {
	check(t, []reading{
		{"a total under the dates", "date,label,tok_per_sec\n2026-03-02,a,100\nTotal,,300\n", "label", "100 a", 1},
		{"a row of bare units", "date,label,tok_per_sec,peak_mem_gb\n,,-,gb\n2026-03-02,a,100,64\n", "mem", "100 64", 1},
		{"another unit than the column's", "label,tok_per_sec,peak_mem_gb\n,,MB\na,100,64\n", "", `in:2: the unit of peak_mem_gb is "MB"`, 0},
		{"too wide", "label,tok_per_sec" + strings.Repeat(",c", mostColumns) + "\n", "", "in:1: a table may have 300 columns", 0},
	})
	if got := mustRead(t, strings.Replace(llamaCSV, `"700"`, `"8,460"`, 1))[0].Observations["build_number"]; got != 8460.0 {
		t.Errorf("the build's number is %v", got)
	}
}

func TestASlowFirstSampleIsWarnedOf(t *testing.T) {
	for samples, want := range map[string]int{"30, 100, 101": 1, "95, 100, 101": 0} {
		if got := mustRead(t, `{"n_gen": 8, "avg_ts": 77, "samples_ts": [`+samples+`]}`)[0].Warnings; len(got) != want {
			t.Errorf("%s: %q", samples, got)
		}
	}
}

func TestAUnitThatContradictsItsSuiteIsWarnedOf(t *testing.T) {
	records := mustRead(t, `{"entries": {"S": [{"date": 1772360100000, "tool": "customSmallerIsBetter", "benches": [
{"name": "a", "value": 3, "unit": "errors/sec"}, {"name": "b", "value": 3, "unit": "ms"}]}]}}`)
	if len(records[0].Warnings) != 1 || len(records[1].Warnings) != 0 {
		t.Errorf("the warnings are %q and %q", records[0].Warnings, records[1].Warnings)
	}
}
