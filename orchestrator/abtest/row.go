package abtest

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

const (
	// roundsToGiveUp is 2, so that one mishap does not yet end a row.
	roundsToGiveUp = 2
	// fewestRounds come before any interval.
	fewestRounds = 4
)

// A row is one test of one match.
type row struct {
	name string
	// like is the first of its receipts.
	like            receipts.Receipt
	base, candidate side
	// turns counts its rounds, and rounds those in which both sides have a value.
	turns, rounds int
	// launches are those with a value, in order.
	launches []launch
	// ratios are in logarithms. differences take their place if notPositive is set.
	ratios, differences stats.Contrasts
	notPositive         bool
	// follows is set if the latest launch of all was this row's, and has a value.
	follows bool
	// decided is set if the rule was met after the last round.
	decided bool
	// unlike holds what should have been the same on both sides, and was not.
	unlike []string
}

type launch struct {
	value     float64
	candidate bool
	// follows is set if it came straight after the one before it in the list.
	follows bool
}

// add takes one turn's results, with nil for a launch that did not print the row.
// whole is false if the turn was cut short, and paused true if another match came before it.
func (r *row) add(turn Turn, results []*Result, whole, paused bool) {
	if paused {
		r.ratios.Pause()
		r.differences.Pause()
		r.follows = false
	}
	bases, candidates := len(r.base.ok), len(r.candidate.ok)
	for i, result := range results {
		isCandidate := turn.Candidate[i]
		if !lo.Ternary(isCandidate, &r.candidate, &r.base).add(result, whole) {
			r.follows = false
			continue
		}
		value := *result.Receipt.Value
		r.launches, r.follows = append(r.launches, launch{value, isCandidate, r.follows}), !turn.Paired
		if r.notPositive = r.notPositive || value <= 0; turn.Paired {
			continue
		}
		if r.differences.Add(isCandidate, value); !r.notPositive {
			r.ratios.Add(isCandidate, math.Log(value))
		}
	}
	if len(results) > 0 {
		r.turns++
	}
	if len(r.base.ok) > bases && len(r.candidate.ok) > candidates {
		if r.rounds++; turn.Paired {
			r.ratios.AddPair(math.Log(*results[1].Receipt.Value / *results[0].Receipt.Value))
		}
		if !maps.Equal(r.base.fixed, r.candidate.fixed) {
			r.unlike = append(r.unlike, receipts.Varying(r.base.fixed, r.candidate.fixed)...)
		}
	}
}

// failsMore reports whether the candidate has at least so many more failures than twice the base's rate gives.
func (r *row) failsMore(by int) bool {
	return (r.candidate.failures()-by)*r.base.launches() >= 2*r.base.failures()*r.candidate.launches()
}

// obstacle returns the verdict of a row that cannot be judged by its numbers, or "".
func (r *row) obstacle() receipts.Verdict {
	switch {
	case len(r.base.ok) == 0, r.candidate.launches() == 0:
		return receipts.Unmatched
	case len(r.candidate.ok) == 0, r.candidate.crashes > 0 && r.base.crashes == 0, r.failsMore(2 + min(1, r.base.failures())):
		return receipts.CandidateFailed
	case r.notPositive && *r.base.median() > 0 && *r.candidate.median() <= 0 && r.base.ok[0].Better == receipts.Higher:
		return receipts.CandidateFailed
	case len(r.base.drifted)+len(r.candidate.drifted)+len(r.unlike) > 0:
		return receipts.Confounded
	}
	return ""
}

func (r *row) interval(alpha float64) stats.Interval {
	switch {
	case r.rounds < fewestRounds:
		return stats.Interval{Low: math.Inf(-1), High: math.Inf(1)}
	case r.notPositive:
		return stats.Change(r.differences.Values, alpha)
	}
	return stats.Change(r.ratios.Values, alpha)
}

func (r *row) estimate(interval stats.Interval) float64 {
	return min(max(r.ratios.Centre(), interval.Low), interval.High)
}

func percent(logRatio float64) float64 { return 100 * math.Expm1(logRatio) }

// judgeCounts gives the verdict of a row whose values have no ratio.
func (r *row) judgeCounts(interval stats.Interval, marginPct float64) receipts.Verdict {
	base, candidate := *r.base.median(), *r.candidate.median()
	if !interval.Bounded() {
		return receipts.Inconclusive
	}
	return receipts.Judge(min(max(candidate-base, interval.Low), interval.High), interval.Low, interval.High, marginPct/100*math.Abs(base), r.base.ok[0].Better)
}

func (r *row) settled(rule Rule, alpha float64) bool {
	obstacle := r.obstacle()
	if obstacle == receipts.CandidateFailed && len(r.candidate.ok) > 0 && r.candidate.failures() > 0 {
		// If the fault is the machine's, the base will soon have it too.
		return r.failsMore(6)
	}
	if obstacle != "" {
		return r.turns >= roundsToGiveUp
	}
	interval := r.interval(alpha)
	if r.turns < rule.MinRounds || !interval.Bounded() {
		return false
	}
	low, high := percent(interval.Low), percent(interval.High)
	switch {
	case r.notPositive:
		return r.judgeCounts(interval, rule.MarginPct) != receipts.Inconclusive
	case rule.PrecisionPct > 0:
		return (high-low)/2 <= rule.PrecisionPct
	case rule.Exhaustive:
		return false
	case rule.UntilProven && RulesOutLoss(receipts.Comparison{
		Verdict: receipts.Inconclusive, CILowPct: &low, CIHighPct: &high, MarginPct: rule.MarginPct, Better: r.base.ok[0].Better,
	}):
		return true
	case low <= 0 && high >= 0: // the estimate, which is slow to find, cannot matter
		return receipts.Judge(0, low, high, rule.MarginPct, receipts.Higher) != receipts.Inconclusive
	}
	return receipts.Judge(percent(r.estimate(interval)), low, high, rule.MarginPct, receipts.Higher) != receipts.Inconclusive
}

func (r *row) finding(rule Rule, alpha float64) receipts.Finding {
	c := r.describe()
	c.MarginPct = rule.MarginPct
	c.Verdict = cmp.Or(r.obstacle(), receipts.Inconclusive)
	if r.obstacle() == "" && r.rounds > 0 {
		c.NBase, c.NCandidate, c.Method = r.rounds, r.rounds, new(receipts.Sequential)
		if r.notPositive {
			c.Verdict = r.judgeCounts(r.interval(alpha), rule.MarginPct)
		} else {
			r.judgeRatio(&c, alpha)
		}
	}
	return receipts.Finding{Comparison: c, BaseReceipts: r.base.ids(), CandidateReceipts: r.candidate.ids()}
}

func (r *row) judgeRatio(c *receipts.Comparison, alpha float64) {
	interval := r.interval(alpha)
	change := r.estimate(interval)
	levels := make([]float64, len(r.launches))
	for i, launch := range r.launches {
		levels[i] = math.Log(launch.value) - stats.Sign(launch.candidate)*change/2
	}
	// The sides are set around their common level, so that their ratio is the estimate.
	level := stats.Median(levels)
	c.Base, c.Candidate = new(math.Exp(level-change/2)), new(math.Exp(level+change/2))
	c.Delta, c.DeltaPct = new(*c.Candidate-*c.Base), new(percent(change))
	if high := percent(interval.High); interval.Bounded() && !math.IsInf(high, 0) {
		c.CILowPct, c.CIHighPct = new(percent(interval.Low)), &high
		c.Verdict = receipts.Judge(*c.DeltaPct, *c.CILowPct, high, c.MarginPct, c.Better)
	}
	c.Warnings = append(c.Warnings, slices.Concat(r.carryOver(c.MarginPct, alpha), r.lopsidedSpikes(levels))...)
}

// describe fills in all that needs no pairing.
func (r *row) describe() receipts.Comparison {
	c := receipts.Comparison{
		NBase: len(r.base.ok), NCandidate: len(r.candidate.ok), Base: r.base.median(), Candidate: r.candidate.median(),
		Differs: distinct(slices.Concat(r.base.drifted, r.candidate.drifted, r.unlike)), Warnings: r.warnings(),
		BaseOnly: receipts.Conditions{}, CandidateOnly: receipts.Conditions{},
	}
	if c.Base != nil && c.Candidate != nil {
		if c.Delta = new(*c.Candidate - *c.Base); *c.Base != 0 {
			c.DeltaPct = new(100 * *c.Delta / math.Abs(*c.Base))
		}
	}
	if base, candidate := r.base.peakMemGB(), r.candidate.peakMemGB(); base != nil && candidate != nil {
		c.PeakMemDeltaGB = new(*candidate - *base)
	}
	both := slices.Concat(r.base.counted(), r.candidate.counted())
	first, last := both[0], both[len(both)-1]
	c.Metric, c.Better, c.BaseRun, c.CandidateRun = first.Metric, first.Better, &first.Run, &first.Run
	c.Conditions = receipts.Shared(first.Conditions, last.Conditions)
	for _, key := range receipts.Varying(first.Conditions, last.Conditions) {
		c.BaseOnly.Set(key, first.Conditions[key])
		c.CandidateOnly.Set(key, last.Conditions[key])
	}
	c.Warnings = append(c.Warnings, buildWarnings(c)...)
	return c
}
