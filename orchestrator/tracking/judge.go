package tracking

import (
	"math"
	"slices"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A member is one series' part in an alert.
type member struct {
	alert int64
	kind  receipts.AlertKind
	// active is set if the alert still needs somebody, or is a suspect.
	active bool
	step   receipts.Step
	// The step lies after earliest, and no later than latest.
	earliest, latest time.Time
	// provisional is set while the step rests on fewer runs than make a level.
	provisional bool
	recoveredAt *time.Time
	// retracted is set if the step's first receipt no longer counts. It stays
	// set, along with recoveredAt, only if none at the new level does.
	retracted bool
}

// A finding is a member that has no alert yet.
type finding struct {
	member
	// good is the last run that is surely at the old level, and newest the series' last.
	good, newest store.Point
}

// A judgement is what one series' runs mean for alerts.
type judgement struct {
	found []finding
	// changed holds the members that have recovered, or are no longer provisional.
	changed []member
}

type judge struct {
	judgement
	marginPct float64
	members   []member
}

func nightly(marginPct float64) stats.Search {
	return stats.Search{MarginPct: marginPct, Repeated: true}
}

// judgeSeries compares a series with its part in earlier alerts. With
// suspicious, one bad night on a new build is a finding too.
func judgeSeries(values trace, members []member, marginPct float64, suspicious bool) judgement {
	j := judge{marginPct: marginPct, members: slices.Clone(members)}
	series, memory := values.series, memoryTrace(values.series, nightly(marginPct))
	for i := range j.members {
		m := &j.members[i]
		switch {
		case m.recoveredAt != nil:
			m.retracted = m.recoveredAt.Equal(m.step.At)
			continue
		case m.kind == receipts.AlertFailed:
			m.noteRecovery(series.Points, ranAgain(series.Points, m.step.At))
		case m.kind == receipts.AlertMemory:
			m.noteRecovery(series.Points, j.cameBack(memory, *m))
		default:
			m.noteRecovery(series.Points, j.cameBack(values, *m))
		}
		if m.recoveredAt != nil {
			j.changed = append(j.changed, *m)
		}
	}
	for i, shift := range values.Shifts {
		if f := values.finding(receipts.AlertSlower, shift); f.step.Worse {
			j.consider(f, values)
		} else if f.kind = receipts.AlertFaster; !j.isRecovery(f, values.Shifts[:i]) {
			j.consider(f, values)
		}
	}
	for _, shift := range memory.Shifts {
		if f := memory.finding(receipts.AlertMemory, shift); f.step.Worse {
			j.consider(f, memory)
		}
	}
	if f, ok := beganToFail(series); ok && !slices.ContainsFunc(j.members, func(m member) bool {
		return m.kind == receipts.AlertFailed && (m.recoveredAt == nil || m.recoveredAt.After(f.step.At))
	}) {
		j.found = append(j.found, f)
	}
	if suspicious {
		j.suspect(values)
	}
	return j.judgement
}

func (t trace) finding(kind receipts.AlertKind, shift stats.Shift) finding {
	good := t.points[min(shift.Earliest-1, shift.From)]
	return finding{
		member: member{kind: kind, active: true, step: t.step(shift), earliest: good.At, latest: t.points[shift.Latest].At},
		good:   good, newest: t.points[len(t.points)-1],
	}
}

// progress says how far a level is on the way from a step's old level to its new one.
func progress(step receipts.Step, level float64) float64 {
	return (level - *step.Before) / (*step.After - *step.Before)
}

// isBack reports whether a level is the step's old one again, or better.
func (j *judge) isBack(step receipts.Step, level float64) bool {
	// Without any margin, noise would keep a level from ever being back.
	margin := max(j.marginPct, 1) / 100 * math.Abs(*step.Before/(*step.After-*step.Before))
	return progress(step, level) <= min(0.5, margin)
}

func (j *judge) consider(f finding, t trace) {
	if j.isBack(f.step, t.Levels[len(t.Levels)-1]) {
		return
	}
	covered := false
	for i, m := range j.members {
		if m.kind != f.kind || !j.covers(m, f) {
			continue
		}
		covered = true
		switch {
		case m.recoveredAt != nil:
			continue
		case m.provisional && f.latest.After(m.earliest):
			m.provisional, m.step.Before, m.step.After, m.step.DeltaPct = false, f.step.Before, f.step.After, f.step.DeltaPct
		case m.active && (m.step.Drift || f.step.Drift) && j.goesFurther(m, f):
			// The alert keeps up with a drift that goes on.
			m.step.Drift, m.step.After, m.step.DeltaPct = true, f.step.After, changePct(*m.step.Before, *f.step.After)
		default:
			continue
		}
		j.members[i], j.changed = m, append(j.changed, m)
	}
	if !covered {
		j.found = append(j.found, f)
	}
}

// goesFurther reports whether a finding ends more than the margin beyond a member's new level.
func (j *judge) goesFurther(m member, f finding) bool {
	return progress(m.step, *f.step.After) > 1 && math.Abs(*f.step.After-*m.step.After) > math.Abs(*m.step.After)*max(j.marginPct, 1)/100
}

// covers reports whether a finding is a member's step seen again. With more
// runs, its place and its size come out a little differently.
func (j *judge) covers(m member, f finding) bool {
	further := j.goesFurther(m, f)
	switch overlaps := f.earliest.Before(m.latest) || f.step.At.Equal(m.step.At); {
	case m.retracted:
		return false
	case m.recoveredAt != nil:
		return f.step.At.Before(*m.recoveredAt)
	case f.step.Drift:
		return m.active && (overlaps || m.step.Drift) || overlaps && !further
	case m.active && m.step.Drift && f.size() < min(m.size(), 2*max(j.marginPct, 1)):
		return true // noise makes a stretch of a drift look like a small step
	case overlaps && (!m.step.Drift || !further):
		return true
	}
	return progress(m.step, *f.step.Before) < 0.5 && !further
}

// isRecovery keeps the end of a slowdown from being listed as an improvement.
func (j *judge) isRecovery(f finding, earlier []stats.Shift) bool {
	returnsTo := func(level float64) bool { return math.Abs(1-progress(f.step, level)) < 0.3 }
	return len(earlier) > 0 && returnsTo(earlier[len(earlier)-1].Before) || slices.ContainsFunc(j.members, func(m member) bool {
		return m.kind == receipts.AlertSlower && m.step.At.Before(f.step.At) && progress(f.step, *m.step.After) < 0.5 && returnsTo(*m.step.Before)
	})
}

// cameBack returns the first of the newest runs if these are at a step's old
// level, beyond doubt. One run is never enough.
func (j *judge) cameBack(t trace, m member) *time.Time {
	const sure = 4.5
	n := len(t.values)
	if n < 2 || progress(m.step, t.values[n-1]) >= 0.5 || progress(m.step, t.values[n-2]) >= 0.5 {
		return nil
	}
	noise := t.Noise * math.Sqrt(t.Persistence)
	for from := n - 2; from >= 0 && t.points[from].At.After(m.step.At); from-- {
		level := stats.Median(t.values[from:])
		// A NaN, for noise that is not known, doubts nothing.
		doubtful := math.Abs(level-*m.step.After)*math.Sqrt(float64(n-from)) < sure*noise*math.Abs(level)
		if j.isBack(m.step, level) && !doubtful {
			return &t.points[from].At
		}
	}
	return nil
}

func ranAgain(points []store.Point, failedAt time.Time) *time.Time {
	if n := len(points); n > 0 && points[n-1].NOK > 0 && points[n-1].At.After(failedAt) {
		return &points[n-1].At
	}
	return nil
}

// noteRecovery also withdraws a member whose runs have all been retracted.
func (m *member) noteRecovery(points []store.Point, at *time.Time) {
	m.recoveredAt = at
	if m.retracted && !slices.ContainsFunc(points, func(p store.Point) bool {
		return !p.At.Before(m.step.At) && m.isAtNewLevel(p)
	}) {
		m.recoveredAt = &m.step.At
		return
	}
	m.retracted = false
}

func (m *member) isAtNewLevel(p store.Point) bool {
	value := p.Value
	if m.kind == receipts.AlertMemory {
		value = p.PeakMemGB
	}
	if m.kind == receipts.AlertFailed {
		return value == nil
	}
	return value != nil && progress(m.step, *value) >= 0.5
}

// beganToFail finds a cell that once ran, and none of whose newest launches did.
func beganToFail(series store.Series) (f finding, ok bool) {
	first := len(series.Points)
	for first > 0 && series.Points[first-1].NOK == 0 {
		first--
	}
	if first == 0 || first == len(series.Points) {
		return f, false
	}
	good, bad := series.Points[first-1], series.Points[first]
	step := stepBetween(series, good, bad)
	step.Before, step.Worse, step.Changed = good.Value, true, receipts.ChangesBetween(good.Conditions, bad.Conditions)
	// What only a launch that works can report is unknown now, and not changed.
	for key, pair := range step.Changed {
		if pair[1] == nil {
			delete(step.Changed, key)
		}
	}
	return finding{
		member: member{kind: receipts.AlertFailed, active: true, step: step, earliest: good.At, latest: bad.At},
		good:   good, newest: series.Points[len(series.Points)-1],
	}, true
}

// suspect adds the newest run if it is far off the level of those before it. That
// is no alert yet, but reason enough to measure again.
func (j *judge) suspect(t trace) {
	const fewestRuns, deviations = 3, 3
	last := len(t.values) - 1
	if last < fewestRuns || t.series.Points[len(t.series.Points)-1].Run != t.points[last].Run ||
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
	if n := len(t.Shifts); n > 0 && t.Shifts[n-1].To > last-fewestRuns {
		return
	}
	if math.Abs(t.values[last]-t.Levels[last]) <= math.Abs(t.Levels[last])*j.marginPct/200 {
		return
	}
	// The night before may have been slow already, and then says nothing of the noise.
	usual := t.values[:last]
	if last > fewestRuns && loss(usual[last-1], t.Levels[last]) > loss(t.values[last], t.Levels[last])/2 {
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
