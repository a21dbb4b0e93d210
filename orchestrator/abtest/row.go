package abtest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

// failuresToGiveUp is 2, so that one mishap is not yet a verdict.
const failuresToGiveUp = 2

// A row is one test of one match.
type row struct {
	name            string
	base, candidate side
	turns           int
	// For each pair, in logarithms: candidate less base, and their mean.
	changes, levels []float64
	// candidateFirst counts the pairs in that order.
	candidateFirst int
	notPositive    bool
	// unlike holds what should have been the same on both sides, and was not.
	unlike []string
}

type side struct {
	ok, notOK []*receipts.Receipt
	// silent counts the launches that ended without a word of this row.
	silent int
	// drifted holds the conditions that changed from one launch to the next.
	drifted []string
}

func (s *side) failures() int { return len(s.notOK) + s.silent }

func (s *side) add(result *Result, whole bool) (usable bool) {
	if result == nil {
		if whole {
			s.silent++
		}
		return false
	}
	r := &result.Receipt
	switch {
	case r.Status != receipts.OK:
		s.notOK = append(s.notOK, r)
		return false
	case len(s.ok) > 0 && !maps.Equal(s.ok[0].Conditions, r.Conditions):
		s.drifted = append(s.drifted, receipts.Varying(s.ok[0].Conditions, r.Conditions)...)
	}
	s.ok = append(s.ok, r)
	return true
}

// counted returns the receipts that speak for the side.
func (s *side) counted() []*receipts.Receipt {
	if len(s.ok) > 0 {
		return s.ok
	}
	return s.notOK
}

// add takes one turn's results. whole is false if the turn was cut short.
func (r *row) add(baseResult, candidateResult *Result, candidateFirst, whole bool) {
	r.turns++
	if hasBase, hasCandidate := r.base.add(baseResult, whole), r.candidate.add(candidateResult, whole); !hasBase || !hasCandidate {
		return
	}
	if !maps.Equal(baseResult.Fixed, candidateResult.Fixed) {
		r.unlike = append(r.unlike, receipts.Varying(baseResult.Fixed, candidateResult.Fixed)...)
	}
	base, candidate := baseResult.Receipt, candidateResult.Receipt
	if *base.Value <= 0 || *candidate.Value <= 0 {
		r.notPositive = true
		return
	}
	b, c := math.Log(*base.Value), math.Log(*candidate.Value)
	r.changes, r.levels = append(r.changes, c-b), append(r.levels, (b+c)/2)
	if candidateFirst {
		r.candidateFirst++
	}
}

// obstacle returns the verdict of a row that cannot be judged by its numbers, or "".
func (r *row) obstacle() receipts.Verdict {
	switch {
	case len(r.base.ok) == 0, len(r.candidate.counted()) == 0:
		return receipts.Unmatched
	case len(r.candidate.ok) == 0, r.candidate.failures() >= failuresToGiveUp+2*r.base.failures():
		return receipts.CandidateFailed
	case r.notPositive && *r.base.median() > 0 && *r.candidate.median() <= 0 && r.base.ok[0].Better == receipts.Higher:
		return receipts.CandidateFailed
	case len(r.base.drifted)+len(r.candidate.drifted)+len(r.unlike) > 0:
		return receipts.Confounded
	case r.notPositive:
		return receipts.Inconclusive
	}
	return ""
}

// interval is unbounded until both orders have been seen. Before that, a
// penalty for going first cannot be told from a change.
func (r *row) interval(alpha float64) stats.Interval {
	if r.candidateFirst == 0 || r.candidateFirst == len(r.changes) {
		return stats.Interval{Low: math.Inf(-1), High: math.Inf(1)}
	}
	return stats.Change(r.changes, alpha)
}

func (r *row) estimate(interval stats.Interval) float64 {
	return min(max(stats.Centre(r.changes), interval.Low), interval.High)
}

func percent(logRatio float64) float64 { return 100 * math.Expm1(logRatio) }

func (r *row) settled(rule Rule, alpha float64) bool {
	if r.obstacle() != "" {
		return r.turns >= failuresToGiveUp
	}
	interval := r.interval(alpha)
	low, high := percent(interval.Low), percent(interval.High)
	switch {
	case rule.PrecisionPct > 0:
		return interval.Bounded() && (high-low)/2 <= rule.PrecisionPct
	case rule.Exhaustive, !interval.Bounded():
		return false
	case low <= 0 && high >= 0: // the estimate, which is slow to find, cannot matter
		return receipts.Judge(0, low, high, rule.MarginPct, receipts.Higher) != receipts.Inconclusive
	}
	return receipts.Judge(percent(r.estimate(interval)), low, high, rule.MarginPct, receipts.Higher) != receipts.Inconclusive
}

func (r *row) finding(rule Rule, alpha float64) receipts.Finding {
	c := r.describe()
	c.MarginPct = rule.MarginPct
	c.Verdict = cmp.Or(r.obstacle(), receipts.Inconclusive)
	if r.obstacle() == "" && len(r.changes) > 0 {
		// The sides are set around their common level, so that their ratio is the estimate.
		interval := r.interval(alpha)
		level, change := stats.Centre(r.levels), r.estimate(interval)
		c.Base, c.Candidate = new(math.Exp(level-change/2)), new(math.Exp(level+change/2))
		c.NBase, c.NCandidate, c.Method = len(r.changes), len(r.changes), new(receipts.Sequential)
		c.Delta, c.DeltaPct = new(*c.Candidate-*c.Base), new(percent(change))
		if high := percent(interval.High); interval.Bounded() && !math.IsInf(high, 0) {
			c.CILowPct, c.CIHighPct = new(percent(interval.Low)), &high
			c.Verdict = receipts.Judge(*c.DeltaPct, *c.CILowPct, high, rule.MarginPct, c.Better)
		}
	}
	return receipts.Finding{Comparison: c, BaseReceipts: r.base.ids(), CandidateReceipts: r.candidate.ids()}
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

func (r *row) warnings() []string {
	var warnings, ofReceipts []string
	for i, s := range []side{r.base, r.candidate} {
		name := []string{"base", "candidate"}[i]
		if len(s.notOK) > 0 {
			warnings = append(warnings, fmt.Sprintf("%d of the %s's %d launches did not count (%s: %s)",
				len(s.notOK), name, len(s.notOK)+len(s.ok), s.notOK[0].Status, s.notOK[0].Reason))
		}
		if s.silent > 0 {
			warnings = append(warnings, fmt.Sprintf("%d of the %s's launches did not print this test", s.silent, name))
		}
		for _, receipt := range s.ok {
			ofReceipts = append(ofReceipts, receipt.Warnings...)
		}
	}
	if r.notPositive {
		warnings = append(warnings, "a value is zero or negative, so the change has no interval")
	}
	return append([]string{}, slices.Concat(warnings, r.lopsidedSpikes(), distinct(ofReceipts))...)
}

// lopsidedSpikes tells of what the interval ignores by design. Spikes of the
// machine's fall on both sides, so those that keep to one are that side's own.
func (r *row) lopsidedSpikes() []string {
	const spike, fewest = 0.1, 4
	centre := stats.Median(r.changes)
	var far [2]int
	for _, change := range r.changes {
		if change < centre-spike {
			far[0]++
		} else if change > centre+spike {
			far[1]++
		}
	}
	for i, direction := range []string{"lower", "higher"} {
		if far[i] >= fewest+4*far[1-i] {
			return []string{fmt.Sprintf("in %d of %d pairs the candidate was far %s than in the rest, which the verdict leaves out", far[i], len(r.changes), direction)}
		}
	}
	return nil
}

func buildWarnings(c receipts.Comparison) (warnings []string) {
	if c.Conditions["build_hash"] != "" && c.BaseOnly["build"] != "" {
		warnings = append(warnings, "both builds are the same bytes, in the program and its libraries")
	}
	for _, key := range c.BaseOnly.With(c.CandidateOnly).Keys() {
		if strings.HasPrefix(key, receipts.DefaultPrefix) {
			warnings = append(warnings, fmt.Sprintf("%s differs between the builds: %s against %s", key, cmp.Or(c.BaseOnly[key], "none"), cmp.Or(c.CandidateOnly[key], "none")))
		}
	}
	return warnings
}

func (s *side) median() *float64 {
	var values []float64
	for _, r := range s.ok {
		values = append(values, *r.Value)
	}
	if len(values) == 0 {
		return nil
	}
	return new(stats.Median(values))
}

func (s *side) peakMemGB() (peak *float64) {
	for _, r := range s.ok {
		if r.PeakMemGB != nil && (peak == nil || *r.PeakMemGB > *peak) {
			peak = r.PeakMemGB
		}
	}
	return peak
}

func (s *side) ids() (ids []string) {
	for _, r := range s.counted() {
		ids = append(ids, r.ID)
	}
	return ids
}

func distinct(texts []string) []string {
	return append([]string{}, slices.Compact(slices.Sorted(slices.Values(texts)))...)
}
