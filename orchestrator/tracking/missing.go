package tracking

import (
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// An absence is a series that has stopped appearing, the first run without it, and a series that this run has.
type absence struct{ series, run, companion string }

// judgeMissing finds the tests that have stopped appearing, though those that came with them go on.
func (c *checker) judgeMissing(ctx context.Context, runs store.Runs, all *judgement) error {
	var absences []absence
	err := store.EachAttendance(ctx, c.tx, runs, func(runs []string, series []store.Attendee) error {
		absences = append(absences, absencesIn(runs, series)...)
		return nil
	})
	if err != nil || len(absences) == 0 {
		return err
	}
	known, err := c.members(ctx, stillFailing+` and m.series = any($1::uuid[])`, lo.Map(absences, func(a absence, _ int) string { return a.series }))
	if err != nil {
		return err
	}
	// Crashes that somebody has put up with do not speak for a test that is gone.
	covered := lo.KeyBy(lo.Filter(known, func(m member, _ int) bool { return m.active || m.failureRate() == 1 }), func(m member) string { return m.step.Series })
	for _, f := range all.found {
		if f.kind == receipts.AlertFailed {
			covered[f.step.Series] = f.member
		}
	}
	absences = slices.DeleteFunc(absences, func(a absence) bool { return lo.HasKey(covered, a.series) && covered[a.series].markedFixedAt == nil })
	ids := lo.Uniq(lo.FlatMap(absences, func(a absence, _ int) []string { return []string{a.series, a.companion} }))
	read := map[string]store.Series{}
	err = store.EachSpan(ctx, c.tx, lo.Map(ids, func(id string, _ int) store.Span { return store.Span{Series: id, Newest: recentRuns} }), func(some []store.Series) error {
		for _, series := range some {
			read[series.ID] = series
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, a := range absences {
		f, ok := wentMissing(read[a.series], read[a.companion], a.run)
		if !ok {
			continue
		}
		from, err := c.originOf(ctx, f.newest.Run)
		if err != nil {
			return err
		}
		switch m, known := covered[a.series]; {
		case from.alerts.Off:
		case !known:
			all.found = append(all.found, f)
		case len(m.sinceItsFix(read[a.companion].Points)) >= runsOfALevel:
			all.unfixed = append(all.unfixed, m.alert)
		}
	}
	return nil
}

// absencesIn allows for a test that is measured only now and then. A single gap is no such rhythm.
func absencesIn(runs []string, series []store.Attendee) (absences []absence) {
	type company struct {
		launch string
		run    int
	}
	// For each run's launches, the series that has gone on longest.
	longest := map[company]store.Attendee{}
	for _, s := range series {
		for i, run := range s.Runs {
			other := longest[company{s.Launch, run}]
			if at, _ := slices.BinarySearch(other.Runs, run); len(s.Runs)-i > len(other.Runs)-at {
				longest[company{s.Launch, run}] = s
			}
		}
	}
	for _, s := range series {
		companion := longest[company{s.Launch, s.Runs[len(s.Runs)-1]}]
		last, widestGap, usualGap := 0, 0, 0
		for i, run := range s.Runs {
			at, _ := slices.BinarySearch(companion.Runs, run)
			if i > 0 {
				gap := at - last - 1
				widestGap, usualGap = max(widestGap, gap), max(usualGap, min(widestGap, gap))
			}
			last = at
		}
		if without := companion.Runs[last+1:]; len(s.Runs) >= runsOfALevel && len(without) >= max(runsOfALevel, 2*usualGap+1) {
			absences = append(absences, absence{s.ID, runs[without[0]], companion.ID})
		}
	}
	return absences
}

func wentMissing(series, companion store.Series, run string) (f finding, ok bool) {
	first := slices.IndexFunc(companion.Points, func(p store.Point) bool { return p.Run == run })
	// Another sweep may have taken it over.
	if first < 0 || len(series.Points) == 0 || series.Points[len(series.Points)-1].At.After(companion.Points[first].At) {
		return f, false
	}
	f = failureAt(series, series.Points[len(series.Points)-1], companion.Points[first], companion.Points[len(companion.Points)-1])
	f.step.Missing = true
	return f, true
}
