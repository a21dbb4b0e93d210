package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// Bisection reports the outcome of a search, and the A/Bs that led to it.
func Bisection(b receipts.Bisection) Report {
	const mostListed = 20
	report := Report{Data: b, Records: [][]string{{"run", "base", "candidate", "outcome", "delta_pct", "ci_low_pct", "ci_high_pct", "n"}}}
	switch {
	case b.Commit != nil && b.Failed:
		report.Headline = fmt.Sprintf("%.12s, %q, is the first commit that fails, and its parent does not", *b.Commit, b.Candidates[0].Subject)
	case b.Commit != nil:
		report.Headline = fmt.Sprintf("%.12s, %q, is the first slow commit, and slower than its parent", *b.Commit, b.Candidates[0].Subject)
	case len(b.Candidates) == 0:
		report.Headline = lo.FromPtr(b.Reason)
	default:
		report.Headline = fmt.Sprintf("the cause is one of the %s in %.12s..%.12s; %s", Count(len(b.Candidates), "commit"), b.Good, b.Bad, lo.FromPtr(b.Reason))
		if len(b.Candidates) <= mostListed {
			report.Listings = []Listing{{"The commits:", strings.Join(mapped(b.Candidates, func(c receipts.Commit) string {
				return fmt.Sprintf("%.12s %s", c.Hash, c.Subject)
			}), "\n")}}
		}
	}
	numeric := []string{"change", "95% interval", "n"}
	report.Table = Table{Columns: []string{"commit", "against", "change", "95% interval", "n", "is", "run"}, Numeric: numeric}
	for _, probe := range b.Probes {
		row, interval := lo.FromPtr(probe.Row), ""
		if row.CILowPct != nil && row.CIHighPct != nil {
			interval = signed(*row.CILowPct) + " … " + signed(*row.CIHighPct)
		}
		n := strconv.Itoa(row.NCandidate)
		report.Table.Rows = append(report.Table.Rows, []string{
			fmt.Sprintf("%.12s", probe.Candidate), fmt.Sprintf("%.12s", probe.Base), formatted("%+.1f%%", row.DeltaPct), interval, n, probe.Outcome, probe.Run,
		})
		report.Records = append(report.Records, []string{probe.Run, probe.Base, probe.Candidate, probe.Outcome, Exact(row.DeltaPct), Exact(row.CILowPct), Exact(row.CIHighPct), n})
	}
	if len(b.Probes) > 0 && b.Probes[0].Row != nil {
		row := b.Probes[0].Row
		report.Context, report.Details, report.Warnings = contextOf(row.Conditions, row.Conditions["test"], unit(row.Metric)), factsOf(row.Conditions), row.Warnings
	}
	return report
}
