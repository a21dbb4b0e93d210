package tracking

import (
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
	"github.com/benchd-dev/benchd/receipts/store"
)

// runsOfALevel is the fewest runs that make a change a lasting one.
const runsOfALevel = 3

// A member is one series' part in an alert.
type member struct {
	alert int64
	kind  receipts.AlertKind
	// active is set if the alert still needs somebody, or is a suspect.
	active bool
	// markedFixedAt is when a person last said that it was fixed, if that stands.
	markedFixedAt *time.Time
	step          receipts.Step
	// causes are those that the step may have had.
	causes []int64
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
	// reached is the index of the value at which the step is complete.
	reached int
	// turnedAt is when the series last stepped the other way, if it has.
	turnedAt time.Time
}

// A judgement is what one series' runs mean for alerts.
type judgement struct {
	found []finding
	// changed holds the members that have recovered, or are no longer provisional.
	changed []member
	// unfixed holds the alerts that a person took for fixed, and that later runs show are not.
	unfixed []int64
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
		var outlasts bool
		switch t := lo.Ternary(m.kind == receipts.AlertMemory, memory, values); {
		case m.recoveredAt != nil:
			m.retracted = m.recoveredAt.Equal(m.step.At)
			continue
		case m.kind == receipts.AlertFailed:
			m.noteRecovery(series.Points, j.worksAgain(series.Points, *m))
			outlasts = m.failsSinceItsFix(series.Points)
		default:
			m.noteRecovery(series.Points, j.cameBack(t, *m))
			outlasts = j.outlastsItsFix(t, *m)
		}
		if m.recoveredAt != nil {
			j.changed = append(j.changed, *m)
		} else if outlasts {
			j.unfixed = append(j.unfixed, m.alert)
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
	j.considerFailures(series)
	if suspicious {
		j.suspect(values)
	}
	return j.judgement
}

func (t trace) finding(kind receipts.AlertKind, shift stats.Shift) finding {
	good := t.points[min(shift.Earliest-1, shift.From)]
	var turnedAt time.Time
	for _, other := range t.Shifts {
		if other.At < shift.At && (other.After > other.Before) != (shift.After > shift.Before) {
			turnedAt = t.points[other.At].At
		}
	}
	return finding{
		member: member{
			kind: kind, active: true, step: t.step(shift), earliest: good.At, latest: t.points[shift.Latest].At,
			causes: causesAround(t.series, t.points, shift),
		},
		good: good, newest: t.points[len(t.points)-1], reached: shift.To, turnedAt: turnedAt,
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
	// If it was undone and came again, that is a later step.
	if slices.ContainsFunc(t.Levels[f.reached:], func(level float64) bool { return j.isBack(f.step, level) }) {
		return
	}
	var recoveredAt time.Time
	covered := false
	for i, m := range j.members {
		if m.kind != f.kind || !j.covers(m, f) {
			continue
		}
		if m.recoveredAt != nil {
			recoveredAt = slices.MaxFunc([]time.Time{recoveredAt, *m.recoveredAt}, time.Time.Compare)
			continue
		}
		covered = true
		switch {
		case !f.latest.After(m.earliest):
			continue
		case m.provisional:
			m.provisional, m.step.Before, m.step.After, m.step.DeltaPct = false, f.step.Before, f.step.After, f.step.DeltaPct
		case m.active && j.goesFurther(m, f):
			// The alert keeps up with a decline that goes on.
			m.step.Drift, m.step.After, m.step.DeltaPct = m.step.Drift || f.step.Drift, f.step.After, changePct(*m.step.Before, *f.step.After)
			if !t.points[f.reached].At.Before(m.step.At) {
				m.step.Changed = extended(m.step.Changed, f.step.Changed)
			}
		default:
			continue
		}
		j.members[i], j.changed = m, append(j.changed, m)
	}
	switch {
	case covered:
	case recoveredAt.IsZero():
		j.found = append(j.found, f)
	default:
		j.considerRelapse(f, t, recoveredAt)
	}
}

// considerRelapse is for a step that stands though its alert has recovered: to
// the search for steps, a few good runs between two slow stretches are outliers.
func (j *judge) considerRelapse(f finding, t trace, recoveredAt time.Time) {
	isBack := func(value float64) bool { return j.isBack(f.step, value) }
	for at := 1; at+runsOfALevel <= len(t.values); at++ {
		if !t.points[at].At.After(recoveredAt) || slices.ContainsFunc(t.values[at:at+runsOfALevel], isBack) {
			continue
		}
		level := stats.Median(t.values[at:])
		if isBack(level) || t.doubts(level, *f.step.Before, len(t.values)-at) {
			continue
		}
		again := t.finding(f.kind, stats.Shift{From: at - 1, At: at, To: at, Earliest: at, Latest: at, Before: *f.step.Before, After: level})
		if !slices.ContainsFunc(j.found, func(other finding) bool { return other.kind == f.kind && other.step.At.Equal(again.step.At) }) {
			j.found = append(j.found, again)
		}
		return
	}
}

// extended returns the changes from the start of the first to the end of the second.
func extended(first, second receipts.Changes) receipts.Changes {
	whole := lo.Assign(first, second)
	for key, pair := range first {
		whole[key] = [2]*string{pair[0], whole[key][1]}
	}
	return whole
}

// sinceItsFix returns the newest runs that came after a person marked the alert as fixed.
func (m member) sinceItsFix(points []store.Point) []store.Point {
	first := len(points)
	for m.markedFixedAt != nil && first > 0 && !points[first-1].StoredAt.Before(*m.markedFixedAt) {
		first--
	}
	return points[first:]
}

// outlastsItsFix reports whether the runs since then show the step, or beyond doubt a part of it.
func (j *judge) outlastsItsFix(t trace, m member) bool {
	since := t.values[len(t.values)-len(m.sinceItsFix(t.points)):]
	if len(since) < runsOfALevel {
		return false
	}
	newest, level := since[len(since)-runsOfALevel:], stats.Median(since)
	return lo.EveryBy(newest, func(value float64) bool { return progress(m.step, value) >= 0.5 }) ||
		lo.NoneBy(newest, func(value float64) bool { return j.isBack(m.step, value) }) && !j.isBack(m.step, level) && !t.doubts(level, *m.step.Before, len(since))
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
	case f.turnedAt.After(m.latest):
		return false // a part of the loss was won back, and this is another
	case further && !m.active:
		return false // a person's decision covers only what that person saw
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
		// Where the old level was back only briefly, the step ends short of it.
		return m.kind == receipts.AlertSlower && m.step.At.Before(f.step.At) && progress(f.step, *m.step.After) < 0.5 &&
			(returnsTo(*m.step.Before) || m.recoveredAt != nil && !m.recoveredAt.Before(f.earliest) && progress(f.step, *m.step.Before) > 1)
	})
}

// doubts reports whether noise could have set so many runs this far from a level. Noise that is not known doubts nothing.
func (t trace) doubts(median, level float64, runs int) bool {
	const sure = 4.5
	return math.Abs(median-level)*math.Sqrt(float64(runs)) < sure*t.Noise*math.Sqrt(t.Persistence)*math.Abs(median)
}

// cameBack returns the first of the newest runs if these are at a step's old
// level, beyond doubt. One run is never enough.
func (j *judge) cameBack(t trace, m member) *time.Time {
	n := len(t.values)
	if n < 2 || progress(m.step, t.values[n-1]) >= 0.5 || progress(m.step, t.values[n-2]) >= 0.5 {
		return nil
	}
	for from := n - 2; from >= 0 && t.points[from].At.After(m.step.At); from-- {
		if level := stats.Median(t.values[from:]); j.isBack(m.step, level) && !t.doubts(level, *m.step.After, n-from) {
			return &t.points[from].At
		}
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
		return p.NFailed > 0
	}
	return value != nil && progress(m.step, *value) >= 0.5
}
