package tracking

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
	"github.com/benchd-dev/benchd/receipts/store"
)

// causesAt is how many of a member's causes are those of its step's own run. They come first.
const causesAt = 2

// causesAround returns what changed at a shift, and at the runs where it may lie instead.
func causesAround(series store.Series, points []store.Point, shift stats.Shift) []int64 {
	const furthest = 16
	causes := causesBetween(series, points[shift.At-1], points[shift.At])
	for at := max(shift.Earliest, shift.At-furthest, 1); at <= min(shift.Latest, shift.At+furthest); at++ {
		if at != shift.At {
			causes = append(causes, causesBetween(series, points[at-1], points[at])...)
		}
	}
	return causes
}

// causesBetween returns two hashes. The first is equal for the series of one sweep on one
// host under one build. The second is equal wherever the very same things changed.
func causesBetween(series store.Series, before, after store.Point) []int64 {
	old, now := before.Conditions, after.Conditions
	model := ""
	if old["model_hash"] != now["model_hash"] && now["model_hash"] != "" {
		model = now["model_hash"]
	}
	here := fmt.Sprintf("%q", []string{placeOf(series.Conditions), after.Sweep, series.Lane, codeOf(now), model})
	var changed []string
	if codeOf(old) != codeOf(now) {
		changed = []string{codeOf(old), codeOf(now)}
		// A build's mere name, such as a number, means nothing in another sweep.
		if now["commit"]+now["build_hash"] == "" {
			changed = append(changed, after.Sweep)
		}
	}
	for _, key := range receipts.Varying(old.Of(receipts.Environment), now.Of(receipts.Environment)) {
		changed = append(changed, key, old[key], now[key])
	}
	return []int64{hashOf(here), hashOf(lo.Ternary(len(changed) > 0, fmt.Sprintf("%q", changed), here))}
}

func codeOf(c receipts.Conditions) string { return cmp.Or(c["commit"], c["build_hash"], c["build"]) }

func hashOf(text string) int64 {
	sum := fnv.New64a()
	sum.Write([]byte(text))
	return int64(sum.Sum64())
}

func placeOf(conditions receipts.Conditions) string {
	return cmp.Or(conditions["host"], conditions["pool"])
}

// together reports whether two steps have one cause: they are of one kind and
// time, and what changed at one of them changed within reach of the other.
func together(a, b member) bool {
	if a.kind != b.kind || a.step.Drift != b.step.Drift || a.step.Missing != b.step.Missing || a.kind == receipts.AlertFaster && a.step.Guessed != b.step.Guessed {
		return false
	}
	// Runs take time, so the steps of consecutive nights overlap a little.
	overlap := min(a.span(), b.span(), a.latest.Sub(b.earliest), b.latest.Sub(a.earliest))
	if overlap < min(a.span(), b.span())/2 {
		return false
	}
	isWithin := func(a, b member) bool {
		return slices.ContainsFunc(a.causes[:min(len(a.causes), causesAt)], func(cause int64) bool { return slices.Contains(b.causes, cause) })
	}
	return isWithin(a, b) || isWithin(b, a)
}
