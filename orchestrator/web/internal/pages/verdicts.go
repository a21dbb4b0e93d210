package pages

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// A verdictsView is a forest plot over its table.
type verdictsView struct {
	report.Report
	Forest *forest
	Table  table
	Checks []table
}

// A forest has a name, a change and a verdict for each of its rows.
type forest struct {
	chart.Forest
	Names, Changes []string
	Verdicts       []*badge
	Caption        string
}

// verdictsOf shows a report of comparisons, which may have left some rows out already.
func verdictsOf(whole report.Report, unshown int) *verdictsView {
	rows, _ := whole.Drawn.([]receipts.Comparison)
	view := &verdictsView{Report: whole, Checks: mapped(whole.More, func(checks report.Table) table { return tableOf("Checks", checks) })}
	if rows = slices.DeleteFunc(slices.Clone(rows), report.IsCheck); len(rows) == 0 {
		return view
	}
	means, total := whole.Table.Rows[len(rows):], len(rows)+unshown
	shown := lo.Range(len(rows))
	if total > mostRows {
		// What is cut must not be what the reader came for.
		urgent := []receipts.Verdict{receipts.Faster, receipts.Slower, receipts.CandidateFailed}
		slices.SortStableFunc(shown, func(a, b int) int {
			return cmp.Compare(slices.Index(urgent, rows[b].Verdict), slices.Index(urgent, rows[a].Verdict))
		})
		shown = shown[:min(len(shown), mostRows)]
		view.Warnings = abridged(view.Warnings)
		view.Notes = append([]string{cutNote(total) + " The failed, the slower and the faster come first. The headline and the overall figure count every row; the conditions may hold only for those shown."}, abridged(view.Notes)...)
	}
	cells := whole.Table
	cells.Rows = mapped(shown, func(i int) []string { return whole.Table.Rows[i] })
	rows = mapped(shown, func(i int) receipts.Comparison { return rows[i] })
	view.Table = tableOf("Verdicts", cells)

	margin := rows[0].MarginPct
	estimates := mapped(rows, func(row receipts.Comparison) chart.Estimate {
		return chart.Estimate{Change: row.DeltaPct, Low: row.CILowPct, High: row.CIHighPct, Aside: row.Metric == receipts.KLDivergence || row.Metric == receipts.Perplexity}
	})
	view.Forest = &forest{
		Forest:  chart.NewForest(estimates, margin),
		Caption: fmt.Sprintf("change from the base in %%, with its 95%% interval; the shaded margin is ±%g%%", margin),
	}
	// The columns before the first of numbers say what a row is.
	naming := max(0, slices.IndexFunc(view.Table.Columns, func(c column) bool { return c.Numeric }))
	for _, mean := range means {
		last := len(mean) - 1
		view.Table.Rows = append(view.Table.Rows, append(texts(mean[:last]...), cell{Badge: badgeOf(mean[last])}))
	}
	for i, row := range rows {
		verdict, last := badgeOf(string(row.Verdict)), &view.Table.Rows[i][len(cells.Columns)-1]
		*last = cell{Badge: verdict, Text: strings.TrimPrefix(last.Text, verdict.Text)}
		view.Forest.Names = append(view.Forest.Names, cmp.Or(rowName(cells.Columns[:naming], cells.Rows[i]), report.Unit(row.Metric)))
		view.Forest.Changes, view.Forest.Verdicts = append(view.Forest.Changes, percent(row.DeltaPct)), append(view.Forest.Verdicts, verdict)
	}
	return view
}

// mostRemarks bounds the warnings and the notes of a table that is cut, since each row may have its own.
const mostRemarks = 20

func abridged(remarks []string) []string {
	if len(remarks) <= mostRemarks {
		return remarks
	}
	return append(remarks[:mostRemarks:mostRemarks], fmt.Sprintf("and %d more, which the Markdown has", len(remarks)-mostRemarks))
}

// rowName adds its key to a value that would mean nothing alone, such as "on" or "512".
func rowName(keys, values []string) string {
	var parts []string
	for i, key := range keys {
		switch speaks := strings.Contains(key, " ") || slices.Contains([]string{"gpu", "host", "metric", "build"}, key) || slices.Contains(titleKeys, key); {
		case values[i] == "":
		case speaks:
			parts = append(parts, values[i])
		default:
			parts = append(parts, key+"="+values[i])
		}
	}
	return strings.Join(parts, " · ")
}

// findingsOf reports the stored rows of an A/B, whose sides only the rows can name.
func findingsOf(rows []receipts.Comparison) report.Report {
	return report.Comparisons(report.QuestionOf(rows), rows)
}
