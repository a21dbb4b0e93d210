package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func pastedTable(rate string) string {
	return "| model | backend | test | t/s |\n|-|-|-|-|\n| K2 Q4_0 | CUDA | tg8 | " + rate + " ± 0.50 |\n\n"
}

// firstRelease is a receipt as that release stored it of pastedTable, with the ID that it gave.
func firstRelease(id, file, rate string) string {
	return fmt.Sprintf(`{"id": %q, "run": "old", "value": %s, "observations": {"source_file": %q, "source_line": 4}, `+
		`"conditions": {"runner": "llama-bench", "model": "K2", "quant": "Q4_0", "backends": "CUDA", "test": "tg8"}}`+"\n", id, rate, file)
}

func TestImportingAgainWhatTheFirstReleaseMisread(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("old.jsonl", firstRelease("6838z36kyzd47wpg", "notes.md", "50")+firstRelease("w348grmmwtstjb0r", "notes.md", "60")+firstRelease("ztcwmjmrdr6w7d4q", "more.md", "70"))
	d.expectImport("3 new, 0 known", "old.jsonl")
	d.write("right.md", pastedTable("70.00"))
	if said := d.run(0, "import", "right.md"); strings.Contains(said.stdout.String()+said.stderr.String(), "retract") {
		t.Error("a file that was read rightly is called misread")
	}

	d.write("moved/notes.md", "cold\n"+pastedTable("50.00")+"warm\n"+pastedTable("60.00"))
	d.run(0, "import", "moved/notes.md").says("0 new, 2 known", "misread 2 rows (section is cold, and was unset)", "--retract-misread")
	d.run(0, "import", "moved/notes.md", "--retract-misread", "--dry-run").says("2 new")
	d.expect("select count(*), (select count(*) from retractions) from receipts", "3,0")

	d.run(0, "retract", "w348grmmwtstjb0r", "--reason", "the fan was off")
	d.expectImport("2 new, 0 known", "moved/notes.md", "--retract-misread")
	d.expect("select string_agg(value || coalesce(' ' || (conditions ->> 'section'), ''), ';' order by value) from receipts where retracted is null", "50 cold;70")
	d.expectImport("0 new, 2 known", "moved/notes.md", "--retract-misread")

	d.write("unrelated.md", "\n\nllama-bench -t 6\n"+pastedTable("70.00"))
	d.expectImport("1 new, 0 known", "unrelated.md")
	d.write("renamed.md", "llama-bench -hf acme/K3\n"+pastedTable("70.00"))
	d.expectImport("0 new, 1 known", "renamed.md")
	// The same figure with another spread is another launch, and a tag makes another import.
	d.write("other.md", "llama-bench -t 6\n"+strings.Replace(pastedTable("70.00"), "0.50", "0.40", 1))
	d.expectImport("1 new, 0 known", "other.md")
	d.expectImport("1 new, 0 known", "right.md", "--tag", "host=rig")
}

func TestAFileThatGainsASectionDoublesNothing(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("notes.md", "## cold\n"+pastedTable("50.00"))
	d.expectImport("1 new, 0 known", "notes.md")
	d.write("notes.md", "## cold\n"+pastedTable("50.00")+"## warm\n"+pastedTable("60.00"))
	d.expectImport("1 new, 1 known", "notes.md")
	d.expectImport("1 new, 1 known", "notes.md", "--retract-misread")
	if rows := d.verdicts(0, "delta", "section=cold", "section=warm"); len(rows) != 1 || *rows[0].Delta != 10 {
		t.Error(rows)
	}
}

func TestDeltaOnAPastedReviewAndOnItsOwnComment(t *testing.T) {
	t.Parallel()
	d, other := newDesk(t), newDesk(t)
	d.write("review.md", "| Model | Test | t/s master | t/s my-branch | Speedup |\n|-|-|-|-|-|\n| K2 Q4_0 | pp8 | 1000.00 | 1100.00 | 1.10 |\n| K2 Q4_0 | tg8 | 50.00 | 49.00 | 0.98 |\n")
	d.expectImport("4 new, 0 known", "review.md")
	other.write("comment.md", d.run(0, "delta", "build=master", "build=my-branch", "-o", "md").stdout.String())
	other.expectImport("4 new, 0 known", "comment.md")
	for _, desk := range []*desk{d, other} {
		rows := desk.verdicts(0, "delta", "build=master", "build=my-branch")
		if len(rows) != 2 || *rows[0].Delta != 100 || *rows[1].Delta != -1 || rows[0].Conditions["model"] != "K2" {
			t.Error(rows)
		}
	}
}

func TestALikeFigureOfAnotherLaunchIsNoMisreading(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	// A night's table, stored as the first release would have: without the mark of today's reader.
	asOld := func(name, text string) {
		scratch := newDesk(t)
		scratch.write(name, text)
		scratch.run(0, "import", name)
		d.write("old.jsonl", strings.ReplaceAll(scratch.run(0, "export").stdout.String(), `"source_reader"`, `"other"`))
		d.run(0, "import", "old.jsonl")
	}
	asOld("main.csv", "label,tok_per_sec,build,batch\nrun,OOM,main,64\nrun,150K,main,32\n")
	for name, text := range map[string]string{"pr.csv": "label,tok_per_sec,build,batch\nrun,OOM,pr,32\n", "bare.csv": "label,tok_per_sec,batch\nrun,OOM,64\n"} {
		d.write(name, text)
		d.expectImport("1 new, 0 known", name)
	}
	asOld("results.md", pastedTable("70.00")+"build: aaaaaaa (1)\n")
	d.write("results.md", pastedTable("70.00")+"build: bbbbbbb (2)\n")
	d.expectImport("1 new, 0 known", "results.md")

	asOld("night.csv", "label,tok_per_sec\ndense,190\nwide,OOM\nwider,OOM\n")
	for _, night := range []struct {
		date, want string
		rate       int
	}{{"2020-01-02", "3 new, 0 known", 200}, {time.Now().AddDate(0, 0, 2).Format(time.DateOnly), "3 new, 0 known", 190}, {"2020-01-01", "0 new, 3 known", 190}} {
		d.write("night.csv", fmt.Sprintf("label,tok_per_sec,date\ndense,%d,%s\nwide,OOM,%[2]s\nwider,OOM,%[2]s\n", night.rate, night.date))
		d.expectImport(night.want, "night.csv")
	}
	asOld("one.md", pastedTable("60.00")+pastedTable("61.00"))
	d.write("another model.md", strings.ReplaceAll(pastedTable("60.00")+pastedTable("62.00"), "K2", "K3"))
	d.expectImport("2 new, 0 known", "another model.md")

	asOld("first.md", pastedTable("80.00"))
	d.write("edited and renamed.md", "\n\n# cold\n"+pastedTable("80.00")+"# warm\n"+pastedTable("81.00"))
	d.expectImport("1 new, 1 known", "edited and renamed.md")
}

func TestImportSaysWhyAFileAddsNothingUnderItsName(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("results.md", pastedTable("50.00"))
	d.write("old.md", pastedTable("50.00"))
	d.run(0, "import", "results.md")
	if said := d.run(0, "import", "results.md").stderr.String(); strings.Contains(said, "already") {
		t.Error(said)
	}
	d.run(0, "import", "old.md").says(`keep the label "results"`, "--tag")
	d.run(0, "retract", "label=results", "--reason", "relabel")
	d.run(0, "import", "old.md").says("stored already, and retracted", "--undo")
	d.expectImport("1 new, 0 known", "old.md", "--tag", "side=before")
}

func TestAUsersFieldNamedOriginIsNoFault(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("own.jsonl", `{"test": "d", "value": 5, "origin": "lab"}`)
	d.expectImport("1 new, 0 known", "own.jsonl")
}

// deskWithTable has imported a CSV, whose lines are given with spaces between them.
func deskWithTable(t *testing.T, lines string) *desk {
	t.Helper()
	d := newDesk(t)
	d.write("t.csv", strings.ReplaceAll(lines, " ", "\n")+"\n")
	d.run(0, "import", "t.csv")
	return d
}

func TestLabelsThatBothSidesUsePairWithTheirLike(t *testing.T) {
	t.Parallel()
	for rows, want := range map[string]string{
		"big,150,main small,300,main big,151,pr small,302,pr":   "big 1 unreplicated;small 2 unreplicated",
		"big,150,main small,300,main big,151,pr tiny,900,pr":    "big 1 unreplicated;small failed;tiny unmatched",
		"main,150,main small,300,main main,151,pr small,302,pr": "main 1 unreplicated;small 2 unreplicated",
		"before,150,main after,160,pr":                          "10 unreplicated",
	} {
		d := deskWithTable(t, "label,tok_per_sec,build "+rows)
		d.expect(`select string_agg(concat_ws(' ', conditions ->> 'label', delta, verdict), ';' order by conditions ->> 'label') from delta('build=main', 'build=pr')`, want)
		if strings.Contains(want, "small") {
			d.run(0, "delta", "build=main", "build=pr").says("label", "small")
		} else {
			d.run(0, "delta", "build=main", "build=pr").says("label=before", "label=after")
			if said := d.run(0, "delta", "before", "after").stdout.String(); strings.Contains(said, "base is") {
				t.Error(said)
			}
		}
	}
}

func TestALabelIsNotSetAgainstAnotherWhereOneIsMissing(t *testing.T) {
	t.Parallel()
	for rows, want := range map[string]string{
		"big,100,main,32 small,200,pr,32": "32 big unmatched;32 small unmatched;8 big unreplicated;8 small unreplicated",
		"big,100,main,32 fused,50,pr,32":  "32 unreplicated;8 big unreplicated;8 small unreplicated",
		"tiny,300,main,32":                "32 tiny unmatched;8 big unreplicated;8 small unreplicated",
	} {
		d := deskWithTable(t, "label,tok_per_sec,build,batch big,100,main,8 small,200,main,8 big,100,pr,8 small,200,pr,8 "+rows)
		d.expect(`select string_agg(row, ';' order by row) from delta('build=main', 'build=pr'),
			concat_ws(' ', conditions ->> 'batch', conditions ->> 'label', verdict) row`, want)
	}
}
