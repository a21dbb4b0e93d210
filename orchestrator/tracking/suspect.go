package tracking

import (
	"math"
	"slices"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

// suspect adds the newest run if it is far off the level of those before it. That
// is no alert yet, but reason enough to measure again.
func (j *judge) suspect(t trace) {
	const deviations = 3
	last := len(t.values) - 1
	if last < runsOfALevel || t.series.Points[len(t.series.Points)-1].Run != t.points[last].Run ||
		len(receipts.ChangesBetween(t.points[last-1].Conditions, t.points[last].Conditions).Of(receipts.Build)) == 0 {
		return
	}
	// loss is how much worse than a level a value is, as a share of that level.
	loss := func(value, level float64) float64 {
		if t.better == receipts.Higher {
			return (level - value) / math.Abs(level)
		}
		return (value - level) / math.Abs(level)
	}
	if n := len(t.Shifts); n > 0 && t.Shifts[n-1].To > last-runsOfALevel {
		return
	}
	if math.Abs(t.values[last]-t.Levels[last]) <= math.Abs(t.Levels[last])*j.marginPct/200 {
		return
	}
	// The night before may have been slow already, and then says nothing of the noise.
	usual := t.values[:last]
	if last > runsOfALevel && loss(usual[last-1], t.Levels[last]) > loss(t.values[last], t.Levels[last])/2 {
		usual = usual[:last-1]
	}
	past := stats.Analyse(usual, stats.Search{})
	level, noise := past.Levels[len(usual)-1], past.Noise
	if math.IsNaN(noise) {
		noise = (slices.Max(usual) - slices.Min(usual)) / math.Abs(level) / 2
	}
	size := loss(t.values[last], level)
	if !(size > j.marginPct/100 && size > deviations*noise*(1+2/float64(last))) || math.IsInf(size, 0) {
		return
	}
	// The A/B must not start from a build that was slow already, only less plainly.
	from := last - 1
	for from > 0 && loss(t.values[from], level) > size/2 {
		from--
	}
	good := from
	for good > 0 && loss(t.values[good], level) > max(size/2-1.5*noise, 0) {
		good--
	}
	f := t.finding(receipts.AlertSlower, stats.Shift{From: from, At: from + 1, To: from + 1, Earliest: good + 1, Latest: last, Before: level, After: t.values[last]})
	if f.provisional = true; !slices.ContainsFunc(j.members, func(m member) bool { return m.kind == f.kind && j.covers(m, f) }) {
		j.found = append(j.found, f)
	}
}
