package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

const overallTest = "overall"

// IsCheck reports whether a row compares the sides' output, and not their speed.
func IsCheck(row receipts.Comparison) bool {
	return strings.HasPrefix(row.Conditions["test"], "check:")
}

// Overall returns a row for each metric, with the geometric mean of its rows.
// Their intervals hold together, so the mean of their ends spends no error rate.
func Overall(rows []receipts.Comparison) (means []receipts.Comparison) {
	timed := slices.DeleteFunc(slices.Clone(rows), IsCheck)
	for _, own := range lo.PartitionBy(timed, func(row receipts.Comparison) string { return row.Metric + " " + string(row.Better) }) {
		means = append(means, overallOf(own))
	}
	slices.SortFunc(means, func(a, b receipts.Comparison) int {
		return cmp.Or(cmp.Compare(a.Metric, b.Metric), cmp.Compare(a.Better, b.Better))
	})
	return means
}

func overallOf(rows []receipts.Comparison) receipts.Comparison {
	mean := receipts.Comparison{
		Conditions: receipts.Conditions{"test": overallTest}, Metric: rows[0].Metric, Better: rows[0].Better, Verdict: receipts.Inconclusive,
		BaseOnly: receipts.Conditions{}, CandidateOnly: receipts.Conditions{}, Differs: []string{}, Warnings: []string{}, NBase: math.MaxInt, NCandidate: math.MaxInt,
	}
	lacking := 0
	for _, row := range rows {
		mean.NBase, mean.NCandidate, mean.MarginPct = min(mean.NBase, row.NBase), min(mean.NCandidate, row.NCandidate), max(mean.MarginPct, row.MarginPct)
		if row.Verdict == receipts.CandidateFailed {
			mean.Verdict = row.Verdict
		}
		if !hasRatio(row) || slices.Contains([]receipts.Verdict{receipts.CandidateFailed, receipts.Confounded, receipts.Unmatched}, row.Verdict) {
			lacking++
		}
	}
	if lo.EveryBy(rows, func(row receipts.Comparison) bool { return row.Verdict == receipts.Unreplicated }) {
		mean.Verdict = receipts.Unreplicated
	}
	// A mean of the other rows would hide the very ones that went wrong.
	if lacking > 0 {
		mean.Warnings = []string{fmt.Sprintf("there is no overall figure, since %d of the %d rows have no change in percent", lacking, len(rows))}
		return mean
	}
	geometric := func(of func(receipts.Comparison) float64) float64 {
		return math.Exp(lo.MeanBy(rows, func(row receipts.Comparison) float64 { return math.Log(max(of(row), 1e-300)) }))
	}
	base, candidate := geometric(func(row receipts.Comparison) float64 { return *row.Base }), geometric(func(row receipts.Comparison) float64 { return *row.Candidate })
	mean.Base, mean.Candidate, mean.Delta, mean.DeltaPct = &base, &candidate, new(candidate-base), new(100*(candidate/base-1))
	if lo.EveryBy(rows, func(row receipts.Comparison) bool { return row.CILowPct != nil }) {
		mean.CILowPct = new(100 * (geometric(func(row receipts.Comparison) float64 { return 1 + *row.CILowPct/100 }) - 1))
		mean.CIHighPct = new(100 * (geometric(func(row receipts.Comparison) float64 { return 1 + *row.CIHighPct/100 }) - 1))
		mean.Verdict = receipts.Judge(*mean.DeltaPct, *mean.CILowPct, *mean.CIHighPct, mean.MarginPct, mean.Better)
	}
	return mean
}

// shownOverall leaves out a metric that has but one row.
func shownOverall(rows []receipts.Comparison) []receipts.Comparison {
	counts := lo.CountValuesBy(rows, func(row receipts.Comparison) string { return row.Metric })
	return lo.Filter(Overall(rows), func(mean receipts.Comparison, _ int) bool { return counts[mean.Metric] > 1 })
}

// overallClause tells of a change that the rows show together, though each may lie within the margin.
func overallClause(means []receipts.Comparison) string {
	const leastWorthTelling = 0.5
	var parts []string
	for _, mean := range means {
		if mean.CILowPct != nil && (*mean.CILowPct > 0 || *mean.CIHighPct < 0) && math.Abs(*mean.DeltaPct) >= leastWorthTelling {
			// A bare +2% reads as a gain, which in a time it is not.
			parts = append(parts, fmt.Sprintf("%+.1f%%", *mean.DeltaPct)+lo.Ternary(len(means) > 1 || mean.Better == receipts.Lower, " in "+unit(mean.Metric), ""))
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return "; overall " + strings.Join(parts, ", ")
}

func checkClause(checks []receipts.Comparison) string {
	failed := lo.Filter(checks, func(row receipts.Comparison, _ int) bool { return row.Verdict != receipts.Same })
	switch {
	case len(checks) == 0:
		return ""
	case len(failed) == 0:
		return "; the output matches"
	case lo.SomeBy(failed, func(row receipts.Comparison) bool { return row.Candidate != nil }):
		return "; the check failed, since the output differs"
	}
	return "; the check of the output failed to run"
}

func checkTable(checks []receipts.Comparison, sides [2]string) Table {
	keys := columnsFor(mapped(checks, func(row receipts.Comparison) receipts.Conditions { return row.Conditions }))
	numeric := []string{"kl_divergence " + sides[0], "kl_divergence " + sides[1]}
	table := Table{Columns: slices.Concat(keys, numeric, []string{"verdict"}), Numeric: numeric}
	for _, row := range checks {
		table.Rows = append(table.Rows, append(valuesOf(row.Conditions, keys), formatted("%.5f", row.Base), formatted("%.5f", row.Candidate), string(row.Verdict)))
	}
	return table.withoutEmptyColumns()
}
