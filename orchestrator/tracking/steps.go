// Package tracking watches series through time. It finds their steps, raises
// and closes alerts, and has a suspect night measured again before anybody is told.
package tracking

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
	"github.com/benchd-dev/benchd/receipts/store"
)

// leastMemoryStepGB keeps the few pages by which small programs differ from counting.
const leastMemoryStepGB = 1.0 / 64

// Steps returns the steps of every series that has a matching receipt, newest first.
func Steps(ctx context.Context, db *store.Store, selector receipts.Selector, marginPct float64) ([]receipts.Step, error) {
	steps := []receipts.Step{}
	err := db.EachSeries(ctx, selector, func(some []store.Series) error {
		search := stats.Search{MarginPct: marginPct}
		for _, values := range valueTraces(some, slices.Repeat([]stats.Search{search}, len(some))) {
			steps = append(steps, stepsOf(values, search)...)
		}
		return nil
	})
	slices.SortStableFunc(steps, func(a, b receipts.Step) int { return b.At.Compare(a.At) })
	return steps, err
}

// StepsOf returns the steps in a series' value and in its memory, oldest first.
// They are those that it shows by itself, without the help of the other series.
func StepsOf(series store.Series, marginPct float64) []receipts.Step {
	search := stats.Search{MarginPct: marginPct}
	return stepsOf(valueTrace(series, search), search)
}

func stepsOf(values trace, search stats.Search) (steps []receipts.Step) {
	for _, t := range []trace{values, memoryTrace(values.series, search)} {
		for _, shift := range t.Shifts {
			steps = append(steps, t.step(shift))
		}
	}
	slices.SortStableFunc(steps, func(a, b receipts.Step) int { return a.At.Compare(b.At) })
	return steps
}

// A Band is the level of a series at one of its runs, and the range that holds
// about 95% of runs at that level.
type Band struct {
	Run   string    `json:"run"`
	At    time.Time `json:"at"`
	Level float64   `json:"level"`
	Low   float64   `json:"low"`
	High  float64   `json:"high"`
}

// BandsOf returns a band for each point that has a value, or none if there are too few to know the noise.
func BandsOf(series store.Series) (bands []Band) {
	t := valueTrace(series, stats.Search{})
	if math.IsNaN(t.Noise) {
		return nil
	}
	for i, level := range t.Levels {
		reach := 2 * t.Noise * math.Abs(level)
		bands = append(bands, Band{t.points[i].Run, t.points[i].At, level, level - reach, level + reach})
	}
	return bands
}

// A trace is one quantity of a series, at the points that have it.
type trace struct {
	stats.History
	series store.Series
	metric string
	better receipts.Direction
	points []store.Point
	values []float64
}

// valueTraces analyses series that were read together, each with its own search.
func valueTraces(all []store.Series, searches []stats.Search) []trace {
	traces, inputs := make([]trace, len(all)), make([]stats.Series, len(all))
	for i, series := range all {
		t := trace{series: series, metric: series.Metric, better: series.Better}.of(func(p store.Point) *float64 { return p.Value })
		traces[i], inputs[i] = t, stats.Series{Values: t.values, Runs: make([]string, len(t.points)), Search: t.withOdds(searches[i])}
		for at, point := range t.points {
			// A new commit is one event, on whichever host and in whichever run it is measured.
			if inputs[i].Runs[at] = point.Run; at > 0 && point.Conditions["commit"] != t.points[at-1].Conditions["commit"] {
				inputs[i].Runs[at] = cmp.Or(point.Conditions["commit"], point.Run)
			}
		}
	}
	for i, history := range stats.AnalyseTogether(inputs) {
		traces[i].History = history
	}
	return traces
}

func valueTrace(series store.Series, search stats.Search) trace {
	return valueTraces([]store.Series{series}, []stats.Search{search})[0]
}

func memoryTrace(series store.Series, search stats.Search) trace {
	t := trace{series: series, metric: receipts.PeakMemory, better: receipts.Lower}
	if series.Metric == receipts.PeakMemory {
		return t
	}
	t = t.of(func(p store.Point) *float64 { return p.PeakMemGB })
	t.History = stats.Analyse(t.values, t.withOdds(search))
	t.Shifts = slices.DeleteFunc(t.Shifts, func(shift stats.Shift) bool { return math.Abs(shift.After-shift.Before) < leastMemoryStepGB })
	return t
}

func (t trace) of(quantity func(store.Point) *float64) trace {
	lacksIt := func(p store.Point) bool { return quantity(p) == nil }
	if t.points = t.series.Points; slices.ContainsFunc(t.points, lacksIt) {
		t.points = slices.DeleteFunc(slices.Clone(t.points), lacksIt)
	}
	for _, point := range t.points {
		t.values = append(t.values, *quantity(point))
	}
	return t
}

func (t trace) withOdds(search stats.Search) stats.Search {
	search.Odds = func() []float64 { return oddsOf(t.points) }
	return search
}

// oddsOf favours the runs at which something changed, and the more so the rarer
// that kind of change is: a new driver says much, and a nightly build nothing.
func oddsOf(points []store.Point) []float64 {
	const mostOdds = 30
	changedAt := map[receipts.Class][]int{}
	for i := 1; i < len(points); i++ {
		before, after := points[i-1].Conditions, points[i].Conditions
		if maps.Equal(before, after) {
			continue
		}
		for _, side := range []receipts.Conditions{before, after} {
			for key := range side {
				if class := receipts.ClassOf(key); before[key] != after[key] && !slices.Contains(changedAt[class][max(0, len(changedAt[class])-1):], i) {
					changedAt[class] = append(changedAt[class], i)
				}
			}
		}
	}
	odds := slices.Repeat([]float64{1}, len(points))
	for _, places := range changedAt {
		for _, i := range places {
			odds[i] += min(float64(len(points))/float64(len(places)), mostOdds)
		}
	}
	return odds
}

func (t trace) step(shift stats.Shift) receipts.Step {
	step := stepBetween(t.series, t.points[shift.From], t.points[shift.At])
	step.Metric, step.Better, step.Before, step.After, step.Drift = t.metric, t.better, &shift.Before, &shift.After, shift.Drift
	step.Changed = receipts.ChangesBetween(t.points[shift.From].Conditions, t.points[shift.To].Conditions)
	step.DeltaPct, step.Guessed = changePct(shift.Before, shift.After), step.Guessed && t.metric == t.series.Metric
	step.Worse = (shift.After > shift.Before) != (t.better == receipts.Higher)
	return step
}

// changePct is nil for a change from zero.
func changePct(before, after float64) *float64 {
	if before == 0 {
		return nil
	}
	return new(100 * (after - before) / math.Abs(before))
}

func stepBetween(series store.Series, before, after store.Point) receipts.Step {
	return receipts.Step{
		Series: series.ID, Conditions: series.Conditions.With(after.Conditions), Metric: series.Metric, Better: series.Better,
		At: after.At, BeforeAt: before.At, Run: after.Run, Receipt: after.Receipt, BeforeRun: before.Run, Guessed: series.Guessed,
		Lane: lo.Ternary(series.Lane == after.Conditions["build"], "", series.Lane),
	}
}
