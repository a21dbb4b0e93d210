package tracking

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
	"github.com/benchd-dev/benchd/receipts/store"
)

// byChance is how unlikely a stretch of launches has to be, at a rate of failures, to show another rate.
const byChance = 0.01

func (j *judge) considerFailures(series store.Series) {
	earlier := lo.Filter(j.members, func(m member, _ int) bool { return m.kind == receipts.AlertFailed && !m.retracted })
	f, ok := stoppedRunning(series)
	if !ok {
		f, ok = failsMoreOften(series, earlier)
	}
	if ok && !slices.ContainsFunc(earlier, func(m member) bool { return m.coversFailures(f) }) {
		j.found = append(j.found, f)
	}
}

func (m member) coversFailures(f finding) bool {
	if m.recoveredAt != nil {
		return m.recoveredAt.After(f.step.At)
	}
	isWorse := f.failureRate() > m.failureRate()+0.25 && math.Pow(m.failureRate()/f.failureRate(), float64(f.step.NFailed)) < byChance
	return !isWorse || m.active && f.failureRate() < 1
}

// failureRate is 1 for a test that is missing.
func (m member) failureRate() float64 {
	if m.step.NLaunches == 0 {
		return 1
	}
	return float64(m.step.NFailed) / float64(m.step.NLaunches)
}

func launchesOf(points []store.Point) (failed, all int) {
	for _, p := range points {
		failed, all = failed+p.NFailed, all+p.NFailed+p.NOK
	}
	return failed, all
}

// stoppedRunning finds a cell that once ran, and none of whose newest launches did.
func stoppedRunning(series store.Series) (f finding, ok bool) {
	first := len(series.Points)
	for first > 0 && series.Points[first-1].NOK == 0 {
		first--
	}
	if first == 0 || first == len(series.Points) {
		return f, false
	}
	return failingFrom(series, first), true
}

// failsMoreOften finds the run since which launches have failed far more often
// than before, in at least runsOfALevel runs. Earlier spells of failures are left out.
func failsMoreOften(series store.Series, earlier []member) (f finding, ok bool) {
	failedBefore, before, least := 0, 0, 1.0
	for at, p := range series.Points {
		if slices.ContainsFunc(earlier, func(m member) bool {
			return m.recoveredAt != nil && !p.At.Before(m.step.At) && p.At.Before(*m.recoveredAt)
		}) {
			continue
		}
		if since := series.Points[at:]; p.NFailed > 0 && before > 0 && lo.CountBy(since, hasFailure) >= runsOfALevel {
			failed, all := launchesOf(since)
			// Where failures are usual, some stretch is bound to have many.
			chance := stats.ChanceOfSoMany(failed, all, failedBefore, before) * lo.Ternary(failedBefore > 0, 30.0, 1)
			if again := failingFrom(series, at); chance < min(least, byChance) && again.ranAgain(series.Points) == nil &&
				!slices.ContainsFunc(earlier, func(m member) bool { return m.recoveredAt != nil && m.recoveredAt.After(p.At) }) {
				f, ok, least = again, true, chance
			}
		}
		failedBefore, before = failedBefore+p.NFailed, before+p.NFailed+p.NOK
	}
	return f, ok
}

func hasFailure(p store.Point) bool { return p.NFailed > 0 }

func failingFrom(series store.Series, first int) finding {
	f := failureAt(series, series.Points[first-1], series.Points[first], series.Points[len(series.Points)-1])
	f.step.Receipt = cmp.Or(series.Points[first].Failure, f.step.Receipt)
	f.step.NFailed, f.step.NLaunches = launchesOf(series.Points[first:])
	return f
}

func failureAt(series store.Series, good, bad, newest store.Point) finding {
	step := stepBetween(series, good, bad)
	step.Before, step.Worse, step.Guessed, step.Changed = good.Value, true, false, receipts.ChangesBetween(good.Conditions, bad.Conditions)
	// What only a launch that works can report is unknown now, and not changed.
	for key, pair := range step.Changed {
		if pair[1] == nil {
			delete(step.Changed, key)
		}
	}
	return finding{
		member: member{kind: receipts.AlertFailed, active: true, step: step, earliest: good.At, latest: bad.At, causes: causesBetween(series, good, bad)},
		good:   good, newest: newest,
	}
}

// ranAgain returns the time since which too many launches have worked for the member's rate of failures to hold.
func (m *member) ranAgain(points []store.Point) *time.Time {
	first := len(points)
	for first > 0 && points[first-1].At.After(m.step.At) && !hasFailure(points[first-1]) {
		first--
	}
	_, worked := launchesOf(points[first:])
	switch last := len(points) - 1; {
	case worked > 0 && math.Pow(1-m.failureRate(), float64(worked)) < byChance:
		return &points[first].At
	// Whoever closed it saw a cell that did not run at all. One that runs now and then is news.
	case !m.active && m.failureRate() == 1 && last >= 0 && points[last].NOK > 0 && points[last].At.After(m.step.At):
		return &points[last].At
	}
	return nil
}

// worksAgain is ranAgain, but asks more of a cell that failed again soon after it had
// recovered. Otherwise one that crashes on some nights would have a new alert for each.
func (j *judge) worksAgain(points []store.Point, m member) *time.Time {
	const steadyRuns = 7
	runsBetween := func(from, until time.Time) int {
		return lo.CountBy(points, func(p store.Point) bool { return !p.At.Before(from) && !p.At.After(until) })
	}
	since := m.ranAgain(points)
	if since == nil || !m.active || m.step.Missing || runsBetween(*since, points[len(points)-1].At) >= steadyRuns {
		return since
	}
	if slices.ContainsFunc(j.members, func(earlier member) bool {
		return earlier.kind == m.kind && !earlier.retracted && earlier.recoveredAt != nil && earlier.recoveredAt.Before(m.step.At) &&
			runsBetween(*earlier.recoveredAt, m.step.BeforeAt) < steadyRuns
	}) {
		return nil
	}
	return since
}

func (m member) failsSinceItsFix(points []store.Point) bool {
	return lo.CountBy(m.sinceItsFix(points), hasFailure) >= runsOfALevel
}
