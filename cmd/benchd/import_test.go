package main

import (
	"encoding/csv"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// The figures in these tests are made up, unless llama-bench prints them.
const keptByHand = `label,tok_per_sec,mfu_percent,peak_mem_gb,condition,note
dense,200K,61.5,64,"4 cards, batch 32",the baseline
wide,150K,40.1,66.5,"4 cards, batch 32",=1+1
eager,12.5K,,50,"4 cards, batch 4",
grouped,12.5K,,20.25,"4 cards, batch 4",
`

func (d *desk) imports(status int, args ...string) report.Import {
	d.t.Helper()
	return decode[report.Import](d.run(status, append([]string{"import", "-o", "json"}, args...)...))
}

func (d *desk) expectImport(counts string, args ...string) {
	d.t.Helper()
	if got := d.imports(0, args...); fmt.Sprintf("%d new, %d known", got.New, got.Known) != counts {
		d.t.Errorf("import %q gives %d new and %d known, want %s", args, got.New, got.Known, counts)
	}
}

func TestImportingAHandKeptTable(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("runs.csv", keptByHand)
	d.run(0, "import", "runs.csv", "--dry-run").says("nothing stored: 4 new", "grouped", "12,500")
	d.expect("select count(*) from receipts", "0")
	d.expectImport("4 new, 0 known", "runs.csv")
	d.expect("select count(distinct series), count(host), count(measured_at), max(observations ->> 'source_file'), max(observations ->> 'source_line') from receipts",
		"4,0,0,runs.csv,5")

	for sides, want := range map[string]string{"dense wide": "-50000 -25 2.5 unreplicated", "eager grouped": "0 0 -29.75 unreplicated", "dense eager": "-187500 -93.75 -14 confounded"} {
		rows := d.verdicts(0, append([]string{"delta"}, strings.Fields(sides)...)...)
		if got := fmt.Sprint(*rows[0].Delta, " ", *rows[0].DeltaPct, " ", *rows[0].PeakMemDeltaGB, " ", rows[0].Verdict); got != want || len(rows) != 1 {
			t.Errorf("delta %s gives %s in %d rows, want %s", sides, got, len(rows), want)
		}
	}
	d.run(0, "delta", "dense", "wide").says("4 cards, batch 32", "these results were imported")

	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(keptByHand, "\n", "\r\n"))
	d.write("copies/powershell.csv", utf16)
	d.write("copies/europe.csv", strings.NewReplacer(", ", ", ", ",", ";", ".", ",", `"`, "").Replace(keptByHand))
	exported := d.run(0, "export", "-o", "csv").stdout.String()
	d.write("copies/exported.csv", exported)
	d.expectImport("0 new, 12 known", "copies")
	if said := d.shell("benchd import < runs.csv"); !strings.Contains(said, "0 new, 4 known") {
		t.Error(said)
	}
	if rows, err := csv.NewReader(strings.NewReader(exported)).ReadAll(); err != nil || !slices.Contains(rows[2], "'=1+1") {
		t.Errorf("a formula is not guarded (%v):\n%s", err, exported)
	}
	d.expectImport("4 new, 0 known", "runs.csv", "--tag", "Host=rig")
	d.expect("select count(*) from receipts where host = 'rig'", "4")
	d.run(2, "import", "runs.csv", "--tag", "api_key=abcdefgh").says("password or a token")
}

func TestAnImportNamesItsSweep(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("runs.csv", keptByHand)
	d.write("night/environment.txt", "threads=4\n")
	d.write("night/a.jsonl", `{"value": 1, "run": "monday"}`)
	d.expectImport("5 new, 0 known", "runs.csv", "night", "--sweep", "nightly")
	d.expect("select count(*) from runs where sweep = 'nightly'", "2")
	d.expectImport("0 new, 4 known", "runs.csv", "--sweep", "weekly")
	d.write("all.jsonl", d.run(0, "export", "sweep=nightly").stdout.String())
	d.run(0, "import", "all.jsonl", "--sweep", "weekly").says("5 known", "keep their own sweep")
	d.run(2, "import", "runs.csv", "--sweep", "a\nb").says("cannot name a sweep")
}

func TestABadFileCostsOnlyItself(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	// The fault comes after Postgres has been sent several chunks.
	var long strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&long, `{"value": %d, "conditions": {"lost": "yes"}}`+"\n", i)
	}
	d.write("in/a.jsonl", long.String()+`{"value": "fast"}`+"\n")
	d.write("in/b.csv", keptByHand+"later,,,,,\n")
	d.write("in/c.txt", "notes\n")
	d.run(2, "import", "in", "missing.csv").says("4 new, 0 known, 1 skipped; 1 file without results; 2 files refused",
		`in/a.jsonl:5001: "value" cannot be a JSON string`, `in/b.csv:6: skipped: the row "later" has no tok_per_sec`, "skipped in/c.txt: no results", "missing.csv: no such file")
	d.expect("select count(*), (select count(*) from runs) from receipts", "4,1")
	d.run(2, "import", "in/c.txt").says("found no results")

	d.write("one.jsonl", `{"id": "x", "value": 1}`)
	d.write("other.jsonl", `{"value": 7}`+"\n"+`{"id": "x", "value": 2}`)
	d.run(2, "import", "one.jsonl", "other.jsonl").says(`other.jsonl: the ID "x" belongs to a different receipt`)
	d.expect("select count(*) from receipts", "5")

	// Two at once store each receipt once.
	d.write("long.jsonl", long.String())
	first, second := d.start("import", "long.jsonl", "-o", "json"), d.start("import", "long.jsonl", "-o", "json")
	a, b := decode[report.Import](first.wait(0)), decode[report.Import](second.wait(0))
	if a.New+b.New != 5000 || a.Known+b.Known != 5000 {
		t.Errorf("%+v\n%+v", a, b)
	}
}

func TestImportingWhatLlamaBenchPrints(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.tinyModel("K2-Q8_0.gguf")
	d.write("sweep.yaml", "model: K2-Q8_0.gguf\ntests: [pp8]\nrounds: 1\nmatrix: {n_threads: 1, repetitions: 1}\n")
	d.run(0, "run", "sweep.yaml")
	measured := d.receipts("test=pp8")[0].Conditions

	// One launch prints each pair of formats, so a pair is the same results.
	const flags = "-m K2-Q8_0.gguf -p 8 -n 2 -t 1 -r 1 -ngl 0"
	old := filepath.Join(llama(t, "6441"), "llama-bench")
	d.write("night/environment.txt", "repetitions=1\n")
	d.shell(`mkdir night/llama-bench-raw
		llama-bench ` + flags + ` -o csv -oe json > new.csv 2> new.json
		` + old + ` ` + flags + ` -o sql -oe jsonl > old.sql 2> old.jsonl
		llama-bench ` + flags + ` > table.md 2>&1
		cp new.csv night/llama-bench-raw/Q8_0.csv
		llama-bench -m K2-Q1_0.gguf -o csv > night/llama-bench-raw/Q1_0.csv 2> night/llama-bench-raw/Q1_0.stderr || true`)
	d.expectImport("6 new, 4 known", "new.csv", "new.json", "old.sql", "old.jsonl", "table.md")
	d.expect("select count(*), count(host), count(gpu), count(quant), count(commit) from receipts where run_kind = 'import' and status = 'ok'", "6,0,0,6,6")

	imported := d.receipts("label=new,test=pp8")[0].Conditions
	for key, value := range imported {
		// llama-bench gives the size of the tensors, and benchd that of the file.
		if measured[key] != value && key != "model_size" && key != "cpu" {
			t.Errorf("%s is %q when imported and %q when measured", key, value, measured[key])
		}
	}
	for _, row := range d.verdicts(0, "delta", "old", "new") {
		if row.Verdict != receipts.Unreplicated {
			t.Errorf("two builds are %s by %v", row.Verdict, row.Differs)
		}
	}

	d.expectImport("3 new, 0 known", "night")
	if rows := d.verdicts(0, "delta", "Q8_0", "Q1_0", "--where", "sweep=night"); len(rows) != 2 || rows[0].Verdict != receipts.CandidateFailed {
		t.Errorf("%+v", rows)
	}

	// The export has every column that the real program prints and the compare script joins on.
	type row = map[string]any
	printed := decode[[]row](d.spawn("sh", "-c", `sed -n '/^\[/,$p' new.json`).wait(0))[0]
	written := decode[row](d.run(0, "export", "label=new,test=pp8", "-o", "llama-bench"))
	for column, value := range printed {
		differs := slices.Contains([]string{"model_type", "tensor_split", "no_op_offload", "samples_ts", "avg_ns", "stddev_ns", "samples_ns"}, column)
		if !differs && written[column] != value {
			t.Errorf("%s is exported as %v, and llama-bench printed %v", column, written[column], value)
		}
	}
	d.run(0, "export", "sweep=night", "-o", "llama-bench").says("left out 1 receipt")
}

func TestAnExportComesBackIdentical(t *testing.T) {
	t.Parallel()
	d, elsewhere := newDesk(t), newDesk(t)
	d.write("bench", "#!/bin/sh\necho 'a <log> é' >&2\necho \"BenchmarkSum-2 10 $1.$(($$ % 10)) ns/op\"\n")
	d.write("sweep.yaml", "name: sums\nrunner: command\ncommand: [./bench, '{size}']\nrounds: 4\nmatrix: {size: [100, 200]}\n")
	d.run(0, "run", "sweep.yaml", "--note", "first")
	run := d.receipts("size=100")[0].Run
	d.run(0, "ab", "sweep.yaml", "size=300", "size=600")
	d.write("runs.csv", keptByHand)
	d.run(0, "import", "runs.csv")
	d.run(0, "retract", "label=eager", "--reason", "a slip")
	d.run(0, "retract", "label=eager", "--undo")
	d.run(0, "retract", "label=eager", "--reason", "the fan was off")

	exported := d.run(0, "export").stdout.String()
	elsewhere.write("all.jsonl", exported)
	total := strings.Count(exported, "\n")
	elsewhere.expectImport(fmt.Sprint(total, " new, 0 known"), "all.jsonl")
	if diff := cmp.Diff(exported, elsewhere.run(0, "export").stdout.String()); diff != "" || !strings.Contains(exported, `"stderr":"a <log> é\n"`) {
		t.Errorf("%s\n%s", diff, exported)
	}
	for sides, method := range map[string]receipts.Method{"size=100 size=200": receipts.PairedRounds, "size=300 size=600": receipts.Sequential} {
		args := append([]string{"delta"}, strings.Fields(sides)...)
		here, there := d.verdicts(0, args...), elsewhere.verdicts(0, args...)
		if diff := cmp.Diff(here, there); diff != "" || *there[0].Method != method || there[0].Verdict != receipts.Slower {
			t.Errorf("%s: %s\n%+v", sides, diff, there)
		}
	}
	for _, query := range []string{"select * from runs order by run", "select * from retractions order by retracted_at"} {
		elsewhere.expect(query, d.ask(query))
	}
	elsewhere.run(0, "verify")

	// A later export brings what has been retracted or reinstated since.
	d.run(0, "retract", "label=eager", "--undo")
	d.run(0, "retract", "label=wide", "--reason", "a typo")
	elsewhere.write("later.json", d.run(0, "export", "-o", "json").stdout.String())
	elsewhere.expectImport(fmt.Sprint("0 new, ", 2*total, " known"), "later.json", "all.jsonl")
	elsewhere.expect("select label from receipts where retracted is not null", "wide")

	d.write("forged.jsonl", `{"run": "`+run+`", "round": 5, "value": 1}`)
	d.run(2, "import", "forged.jsonl").says("cannot join the run")

	benchstat := filepath.Join(d.dir, "benchstat")
	if output, err := exec.Command("go", "build", "-o", benchstat, "golang.org/x/perf/cmd/benchstat").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	d.shell("benchd export size=100 -o gobench > small.txt; benchd export size=200 --format gobench > large.txt")
	compared := d.spawn(benchstat, "small.txt", "large.txt").wait(0).says("sec/op", "Sum-2", "+", "(p=0.029 n=4)")
	if said := compared.stderr.String(); said != "" {
		t.Error(said)
	}
}

func TestGoogleBenchmarksAggregatesEnterNoVerdict(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	const file = `{"context": {}, "benchmarks": [{"name": "a", "real_time": %[1]d}, {"name": "a", "real_time": %[1]d}, {"name": "a_mean", "real_time": %[1]d}, {"name": "a_stddev", "real_time": 0}]}`
	d.write("old.json", fmt.Sprintf(file, 10))
	d.write("new.json", fmt.Sprintf(file, 20))
	d.expectImport("8 new, 0 known", "old.json", "new.json")
	if rows := d.verdicts(0, "delta", "old", "new"); len(rows) != 1 || rows[0].Verdict != receipts.Unreplicated || *rows[0].DeltaPct != 100 {
		t.Errorf("%+v", rows)
	}
}
