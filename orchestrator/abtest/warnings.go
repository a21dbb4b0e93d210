package abtest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

func (r *row) warnings() []string {
	var warnings, ofReceipts []string
	for i, s := range []side{r.base, r.candidate} {
		if len(s.notOK) > 0 {
			warnings = append(warnings, fmt.Sprintf("%d of the %s's %d launches did not count (%s: %s)",
				len(s.notOK), sideNames[i], s.launches(), s.notOK[0].Status, s.notOK[0].Reason))
		}
		if s.silent > 0 {
			warnings = append(warnings, fmt.Sprintf("%d of the %s's %d launches did not print this test", s.silent, sideNames[i], s.launches()))
		}
		for _, receipt := range s.ok {
			ofReceipts = append(ofReceipts, receipt.Warnings...)
		}
	}
	if r.notPositive {
		warnings = append(warnings, "a value is zero or negative, so the change has no interval")
	}
	return append([]string{}, slices.Concat(warnings, distinct(ofReceipts))...)
}

var sideNames = [2]string{"base", "candidate"}

// carryOver tells if a launch's value depends on which side ran before it.
func (r *row) carryOver(marginPct, alpha float64) []string {
	var successions []stats.Succession
	for i, launch := range r.launches {
		if !launch.follows {
			continue
		}
		previous := r.launches[i-1]
		s := stats.Succession{Change: math.Log(launch.value / previous.value), Side: stats.Sign(launch.candidate), Previous: stats.Sign(previous.candidate)}
		if previous.follows {
			s.Before = stats.Sign(r.launches[i-2].candidate)
		}
		successions = append(successions, s)
	}
	effect, seen := stats.CarryOver(successions, alpha)
	if !seen || math.Abs(percent(effect)) <= marginPct {
		return nil
	}
	return []string{fmt.Sprintf("carry-over: a launch reads %+.0f%% after the candidate, against after the base; the verdict leaves that out, but a side that runs alone follows itself",
		percent(effect))}
}

// lopsidedSpikes tells of what the interval ignores by design. Spikes of the
// machine's fall on both sides, so those that keep to one are that side's own.
func (r *row) lopsidedSpikes(levels []float64) []string {
	const spike, stall, fewest = 0.1, 0.4, 4
	centre := stats.Median(levels)
	var far, all [2]int
	var furthest [2]float64
	for i, launch := range r.launches {
		side, distance := lo.Ternary(launch.candidate, 1, 0), math.Abs(levels[i]-centre)
		all[side], furthest[side] = all[side]+1, max(furthest[side], distance)
		if distance > spike {
			far[side]++
		}
	}
	for side, name := range sideNames {
		if far[side] >= fewest+4*far[1-side] || furthest[side] > max(stall, 3*furthest[1-side]) {
			return []string{fmt.Sprintf("%d of the %s's %d launches lay far from the rest, which the verdict leaves out", far[side], name, all[side])}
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

func distinct(texts []string) []string {
	return append([]string{}, slices.Compact(slices.Sorted(slices.Values(texts)))...)
}
