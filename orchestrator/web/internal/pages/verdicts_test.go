package pages

import (
	"fmt"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

func TestALargeComparisonIsCutToWhatMatters(t *testing.T) {
	rows := make([]receipts.Comparison, 2*mostRows)
	for i := range rows {
		rows[i] = receipts.Comparison{
			Conditions: receipts.Conditions{"test": fmt.Sprint("pp", i)}, Metric: receipts.TokensPerSecond,
			Verdict: receipts.Same, Warnings: []string{fmt.Sprint("warning ", i)},
		}
	}
	rows[len(rows)-1].Verdict = receipts.Slower
	view := verdictsOf(findingsOf(rows), 0)
	if len(view.Table.Rows) != mostRows || len(view.Warnings) != mostRemarks+1 {
		t.Errorf("%d rows and %d warnings are shown", len(view.Table.Rows), len(view.Warnings))
	}
	if name, verdict := view.Forest.Names[0], view.Forest.Verdicts[0].Text; name != "pp599" || verdict != "slower" {
		t.Errorf("the first row is %s, which is %s", name, verdict)
	}
}
