package report

import (
	"fmt"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

func rowsThatLose(n int, pct float64) (rows []receipts.Comparison) {
	for i := range n {
		rows = append(rows, receipts.Comparison{
			Conditions: receipts.Conditions{"test": fmt.Sprint("pp", i), "parameters": strings.Repeat(fmt.Sprint("type_a=q4_", i, ","), 12)}, Metric: receipts.TokensPerSecond, Better: receipts.Higher,
			Base: new(100.0), Candidate: new(100 - pct), DeltaPct: new(-pct), CILowPct: new(-pct - 0.4), CIHighPct: new(-pct + 0.4), MarginPct: 2, Verdict: receipts.Same,
		})
	}
	return rows
}

func TestSmallLossesAddUpAndAFailureLeavesNoFigure(t *testing.T) {
	rows, question := rowsThatLose(20, 1.5), Question{Base: "build=./old/bin/llama-bench", Candidate: "build=./new/bin/llama-bench"}
	if r := Comparisons(question, rows); !strings.HasSuffix(r.Headline, "same in all 20 tests; overall -1.5%") || !strings.Contains(r.Table.text(), "t/s old  t/s new") {
		t.Error(r.Headline, r.Table.text())
	}
	rows[3].Verdict = receipts.CandidateFailed
	if mean := Overall(rows)[0]; mean.Verdict != receipts.CandidateFailed || mean.DeltaPct != nil {
		t.Errorf("%+v", mean)
	}
}

func TestALongerTimeDoesNotReadAsAGain(t *testing.T) {
	rows := rowsThatLose(2, -1.5)
	for i := range rows {
		rows[i].Metric, rows[i].Better = "time_us", receipts.Lower
	}
	if clause := overallClause(Overall(rows)); clause != "; overall +1.5% in time_us" {
		t.Error(clause)
	}
}

func TestALongCommentFitsWithWhatMovedFirst(t *testing.T) {
	rows := rowsThatLose(500, 0)
	rows[499].Verdict = receipts.Slower
	var comment strings.Builder
	if err := Comparisons(Question{Comment: true}, rows).Write(&comment, Markdown); err != nil {
		t.Fatal(err)
	}
	if text := comment.String(); len(text) > 65_536 || !strings.Contains(strings.Split(text, "\n")[4], "pp499") || !strings.Contains(text, "| overall |") || !strings.Contains(text, "do not fit") {
		t.Errorf("the comment has %d bytes: %.1000s", len(text), text)
	}
}
