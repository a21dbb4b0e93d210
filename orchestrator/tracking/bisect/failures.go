package bisect

import (
	"fmt"
	"math"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/receipts"
)

// roundsToSeeACrash shows, 99 times in 100, one that comes in every fourth launch.
const roundsToSeeACrash = 12

func lookingForFailures(rounds int, checked bool) orchestrator.ABOptions {
	return orchestrator.ABOptions{Checked: checked, Rule: abtest.Rule{MinRounds: rounds, MaxRounds: rounds, MarginPct: receipts.DefaultMarginPct}}
}

// hasFailed is false for a check that the base itself could not make.
func hasFailed(row receipts.Comparison) bool {
	return row.Verdict == receipts.CandidateFailed && row.Base != nil
}

func doesNotBuild(row receipts.Comparison) bool {
	return lo.SomeBy(row.Warnings, func(warning string) bool { return strings.Contains(warning, " does not build: ") })
}

// roundsToRuleOut returns how many have to pass before a commit is taken to be free of a row's failure.
func roundsToRuleOut(row receipts.Comparison) int {
	for _, warning := range row.Warnings {
		var failed, launches float64
		if _, err := fmt.Sscanf(warning, "%g of the candidate's %g launches", &failed, &launches); err == nil {
			// The rate is taken a little low, since it rests on few launches.
			return int(math.Ceil(math.Log(0.01) / math.Log(1-failed/(launches+1))))
		}
	}
	return 1
}

func (s *search) sideOfFailure(row *receipts.Comparison) string {
	switch {
	case row == nil || row.Base == nil || doesNotBuild(*row) && !doesNotBuild(*s.failure):
		return skipped
	case hasFailed(*row):
		return bad
	}
	return good
}

// withoutFailure is the outcome if the ends give nothing to look for.
func withoutFailure(ends receipts.Probe, rows []receipts.Comparison) receipts.Bisection {
	reason := "the bad commit does not fail where the good one works"
	ends.Outcome = good
	if row, found := lo.Find(rows, func(row receipts.Comparison) bool { return row.Base == nil }); found {
		ends.Row, ends.Outcome, reason = &row, skipped, reason+", but the good one could not run or be checked everywhere"
	}
	return receipts.Bisection{Good: ends.Base, Bad: ends.Candidate, Candidates: []receipts.Commit{}, Reason: &reason, Probes: []receipts.Probe{ends}}
}
