package bisect

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// The outcomes of a probe.
const (
	good      = "good"
	bad       = "bad"
	skipped   = "skipped"
	undecided = "undecided"
)

// mostUndecided is how many probes may end in noise before the search does.
const mostUndecided = 3

// A measure runs an A/B of two commits, and returns the probe without its
// outcome. Its Row is nil if the candidate could not be measured.
type measure func(base, candidate string, marginPct float64) (receipts.Probe, error)

// A search narrows a line of commits, of which the first is good and the last bad.
type search struct {
	line    []receipts.Commit
	measure measure
	// marginPct is the user's, and effectPct the change from the first commit to the last.
	marginPct, effectPct float64
	// failure is the row of the last commit, if the search is for that and not for a slowdown.
	failure *receipts.Comparison
	probes  []receipts.Probe
}

// run returns the outcome without its ID.
//
// Each probe compares a commit with the first, and asks whether it is nearer to
// no change or to the whole effect. That is an easier question than whether it
// changed at all, but it presumes one step, so the answer is then put to the test.
func (s *search) run() (receipts.Bisection, error) {
	low, high := 0, len(s.line)-1
	// The range between these rests on intervals that left no doubt.
	sureLow, sureHigh := low, high
	passed := map[int]string{}
	for noisy := 0; noisy < mostUndecided; {
		at, ok := nearestMiddle(low, high, passed)
		if !ok {
			break
		}
		probe, err := s.measure(s.line[0].Hash, s.line[at].Hash, math.Abs(s.effectPct)/2)
		if err != nil {
			return receipts.Bisection{}, err
		}
		var sure bool
		probe.Outcome, sure = s.sideOf(probe.Row)
		switch s.probes = append(s.probes, probe); probe.Outcome {
		case good:
			if low = at; sure {
				sureLow = at
			}
		case bad:
			if high = at; sure {
				sureHigh = at
			}
		case undecided:
			noisy++
			fallthrough
		default:
			passed[at] = probe.Outcome
		}
	}

	verified, err := s.verify(low, high)
	switch {
	case err != nil:
		return receipts.Bisection{}, err
	case !verified:
		reason := fmt.Sprintf("the search led to %.12s, but an A/B with %.12s did not bear it out: noise misled it, or the loss is spread over several commits",
			s.line[high].Hash, s.line[low].Hash)
		if sureLow == low && sureHigh == high {
			sureLow, sureHigh = 0, len(s.line)-1
		}
		return s.outcome(sureLow, sureHigh, &reason), nil
	case high == low+1:
		return s.outcome(low, high, nil), nil
	}
	for at := low + 1; at < high; at++ {
		if passed[at] != skipped {
			return s.outcome(low, high, new("noise hides which of them it is")), nil
		}
	}
	return s.outcome(low, high, new("all but the last of them do not build or run")), nil
}

// nearestMiddle returns the commit to try next.
func nearestMiddle(low, high int, passed map[int]string) (best int, ok bool) {
	distance := func(at int) int { return max(2*at-low-high, low+high-2*at) }
	for at := low + 1; at < high; at++ {
		if passed[at] == "" && (!ok || distance(at) < distance(best)) {
			best, ok = at, true
		}
	}
	return best, ok
}

func (s *search) sideOf(row *receipts.Comparison) (outcome string, sure bool) {
	switch {
	case s.failure != nil:
		outcome = s.sideOfFailure(row)
		return outcome, outcome == bad
	case row == nil || row.Verdict == receipts.CandidateFailed:
		return skipped, false
	case row.CILowPct == nil || row.Verdict == receipts.Confounded:
		return undecided, false
	}
	// These are shares of the effect.
	estimate, ends := *row.DeltaPct/s.effectPct, []float64{*row.CILowPct / s.effectPct, *row.CIHighPct / s.effectPct}
	switch least, most := slices.Min(ends), slices.Max(ends); {
	case estimate > 0.5 && least > 0:
		return bad, least > 0.5
	case estimate <= 0.5 && most < 1:
		return good, most <= 0.5
	}
	return undecided, false
}

// verify measures the two ends against each other, unless they are those that the search began with.
func (s *search) verify(low, high int) (bool, error) {
	if low == 0 && high == len(s.line)-1 {
		return true, nil
	}
	probe, err := s.measure(s.line[low].Hash, s.line[high].Hash, s.marginPct)
	if err != nil {
		return false, err
	}
	// A commit that explains little of the effect is not its cause.
	const leastShare = 1.0 / 3
	switch probe.Outcome = undecided; {
	case s.failure != nil:
		probe.Outcome = s.sideOfFailure(probe.Row)
	case probe.Row == nil:
	case probe.Row.Verdict == receipts.Slower && lo.FromPtr(probe.Row.DeltaPct)/s.effectPct >= leastShare:
		probe.Outcome = bad
	case probe.Row.Verdict == receipts.Same || probe.Row.Verdict == receipts.Faster:
		probe.Outcome = good
	}
	s.probes = append(s.probes, probe)
	return probe.Outcome == bad, nil
}

func (s *search) outcome(low, high int, reason *string) receipts.Bisection {
	b := receipts.Bisection{Good: s.line[low].Hash, Bad: s.line[high].Hash, Candidates: s.line[low+1 : high+1], Reason: reason, Probes: s.probes}
	if reason == nil {
		b.Commit = &b.Bad
	}
	return b
}
