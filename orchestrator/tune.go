package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/search"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// TuneOptions say what a tuning is for, and what it may cost.
type TuneOptions struct {
	// Tests and Metric default to all of the sweep's tests, and their first metric.
	Tests  []string
	Metric string
	// Context, if not 0, is the tokens that the settings have to hold.
	Context int
	// Launches bounds those of the search and of its A/B together. Budget, if not 0, bounds their time.
	Launches  int
	Budget    time.Duration
	MarginPct float64
}

// A TuneOutcome is an Outcome with its answer.
type TuneOutcome struct {
	Outcome
	Tuning report.Tuning
}

// A tuner is a tuning under way. Each launch of the search is a round of its
// own, so that nothing takes launches that were chosen for their values for pairs.
type tuner struct {
	*Session
	*space
	goal   goal
	search *search.Search
	began  time.Time
	round  int
	spent  int
	// trouble holds, for each cell, the latest reason why it failed or missed the slo.
	trouble map[int]string
	answer  report.Tuning
}

// Tune searches the sweep's matrix, or without a file the runner's usual one, and measures the
// winner against the defaults. If it is stopped, it returns the best so far along with the cause.
// The run is an A/B, so that it enters no series, and its sweep's name is "tune" or begins with "tune:".
func (x *Executor) Tune(ctx context.Context, sw *sweep.Sweep, tune TuneOptions, options Options) (TuneOutcome, error) {
	sw, t := sw.Clone(), &tuner{goal: goal{metric: tune.Metric}, trouble: map[int]string{}}
	hasUsualSpace := sw.File == "" && sw.Runner.Tuner != nil
	if hasUsualSpace && len(tune.Tests)+len(sw.Tests) == 0 {
		tune.Tests = []string{sw.Runner.Tuner.Test()}
	}
	var err error
	if sw.Runner.AnyKey && sw.Values("test") == nil {
		t.goal.tests = tune.Tests
	} else if len(tune.Tests) > 0 {
		err = sw.Set("test", tune.Tests, "")
	}
	if err == nil {
		t.Session, err = x.Begin(ctx, sw, receipts.ABRun, tune.Launches, options)
	}
	if err != nil {
		return TuneOutcome{}, err
	}
	defer t.Close()
	t.tuning, t.run.Sweep = &tune, lo.Ternary(sw.File == "", "tune", "tune:"+sw.Name)
	if hasUsualSpace {
		err = t.withUsualSpace(ctx, sw)
	}
	if err == nil {
		t.space, err = t.spaceOf(ctx, sw)
	}
	if err == nil {
		err = t.Open(ctx, slices.Concat(t.space.launches...))
	}
	if err != nil {
		return TuneOutcome{}, err
	}

	t.search, t.began = search.New(t.Space, t.random), time.Now()
	stopped := t.explore(ctx)
	winner, found := t.search.Best()
	var findings []receipts.Finding
	if stopped == nil && found {
		winner, found, findings, stopped = t.confirm(ctx, winner)
	}
	t.describe(context.WithoutCancel(ctx), winner, found, findings)
	outcome, err := t.Finish(ctx, findings, stopped)
	t.answer.Run = outcome.Run
	return TuneOutcome{outcome, t.answer}, err
}

// deadline is when so large a share of the budget is spent. It is zero without a budget.
func (t *tuner) deadline(share float64) time.Time {
	if t.tuning.Budget == 0 {
		return time.Time{}
	}
	return t.began.Add(time.Duration(share * float64(t.tuning.Budget)))
}

// left is the most time that the tuning may still take, or 0 before its first launch.
func (t *tuner) left() time.Duration {
	left := time.Since(t.began) / time.Duration(max(1, t.spent)) * time.Duration(min(t.spent, 1)*(t.tuning.Launches-t.spent))
	if t.tuning.Budget > 0 {
		return min(left, time.Until(t.deadline(1)))
	}
	return left
}

func (t *tuner) explore(ctx context.Context) error {
	for cell, ok := t.search.Next(); ok; cell, ok = t.search.Next() {
		launches := t.space.launches[cell]
		isLate := t.tuning.Budget > 0 && t.estimates.expected(launches) > time.Until(t.deadline(search.Share))
		if isSpent := float64(t.spent+len(launches)) > search.Share*float64(t.tuning.Launches); t.spent > 0 && (isLate || isSpent) {
			t.answer.CutShort = lo.Ternary(isLate, "--budget", "--launches")
			return nil
		}
		t.round++
		var made []receipts.Receipt
		for _, launch := range launches {
			t.observer.Launching(Progress{Cell: launch.Name(), Round: t.round, Rounds: t.tuning.Launches, Left: t.left(), AtMost: true})
			own, err := t.Measure(ctx, launch, t.round)
			if err != nil {
				return err
			}
			made, t.spent = append(made, own...), t.spent+1
		}
		result, why, err := t.goal.judge(made)
		if err != nil {
			return err
		}
		t.trouble[cell] = cmp.Or(why, t.trouble[cell])
		t.search.Add(cell, result)
	}
	return nil
}

// confirm returns the cell to recommend. A winner that now fails, or misses the slo, gives way to the next.
func (t *tuner) confirm(ctx context.Context, winner int) (_ int, found bool, findings []receipts.Finding, err error) {
	for found = true; found && winner != 0 && t.search.Status(0) != search.Failed; winner, found = t.search.Best() {
		var launched [2][]search.Status
		findings, launched, err = t.against(ctx, winner)
		missesSLO := func(side int) bool { return 2*lo.Count(launched[side], search.Missed) > len(launched[side]) }
		if missesSLO(0) {
			t.search.RuleOut(0, search.Missed)
		}
		rows := t.rowsOf(findings)
		switch {
		case lo.SomeBy(rows, func(row receipts.Comparison) bool { return row.Verdict == receipts.CandidateFailed }):
			t.search.RuleOut(winner, search.Failed)
		case missesSLO(1):
			t.search.RuleOut(winner, search.Missed)
		case t.search.Status(0) == search.Worked && report.IsLoss(rows):
			t.answer.Refuted = true
			return 0, true, findings, err
		default:
			return winner, true, findings, err
		}
		t.answer.Warnings = append(t.answer.Warnings, fmt.Sprintf("%s led the search, and was dropped when it was measured again: %s", t.space.launches[winner][0].Label, t.trouble[winner]))
		if err != nil {
			winner, found = t.search.Best()
			break
		}
	}
	return winner, found, nil, err
}

// rowsOf returns the rows of an A/B that the tuning is for.
func (t *tuner) rowsOf(findings []receipts.Finding) []receipts.Comparison {
	return lo.FilterMap(findings, func(f receipts.Finding, _ int) (receipts.Comparison, bool) {
		return f.Comparison, t.goal.counts(f.Comparison.Metric, f.Comparison.Conditions)
	})
}

// against makes the A/B. It also returns how each launch of the defaults and of the winner went.
func (t *tuner) against(ctx context.Context, winner int) (findings []receipts.Finding, launched [2][]search.Status, err error) {
	var matches []match
	for i, base := range t.space.launches[0][:min(len(t.space.launches[0]), len(t.space.launches[winner]))] {
		matches = append(matches, match{base, t.space.launches[winner][i]})
	}
	before, names := t.round, lo.Times(len(matches), func(int) rowNames { return rowNames{} })
	findings, err = search.Confirm(len(matches), t.tuning.Launches-t.spent, t.tuning.MarginPct, t.random, func(turn abtest.Turn) ([][]abtest.Result, error) {
		turn.Round, turn.Undecided = before+turn.Round, nil
		pair := matches[turn.Match]
		outputs, err := t.takeTurn(ctx, pair, turn, t.left(), t.deadline(1))
		t.round, t.spent = turn.Round, t.spent+len(outputs)
		for _, o := range outputs {
			side := slices.Index(pair[:], o.launch)
			cell, status := side*winner, search.Worked
			for _, r := range o.receipts {
				if why := missedLimit(r) + r.Reason; why != "" {
					t.trouble[cell], status = why, lo.Ternary(r.Status == receipts.OK, search.Missed, search.Failed)
				}
			}
			launched[side] = append(launched[side], status)
		}
		// Other metrics would take their share of the error rate, and hold the A/B up.
		results := t.resultsOf(pair, outputs, names[turn.Match])
		for i := range results {
			results[i] = lo.Filter(results[i], func(r abtest.Result, _ int) bool {
				return r.Row == "" || t.goal.counts(r.Receipt.Metric, r.Receipt.Conditions)
			})
		}
		return results, err
	})
	// An A/B that was stopped before it reached both sides has found nothing.
	if err != nil && (len(launched[0]) == 0 || len(launched[1]) == 0) {
		findings = nil
	}
	if errors.Is(err, errOutOfBudget) {
		t.answer.CutShort, err = "--budget", nil
	}
	return findings, launched, err
}

// describe fills in the answer.
func (t *tuner) describe(ctx context.Context, winner int, found bool, findings []receipts.Finding) {
	a := &t.answer
	a.Metric, a.Rows, a.Cells, a.LeftOut, a.Launches = t.goal.metric, t.rowsOf(findings), len(t.Cells), t.leftOut, t.spent
	if t.noDefaults != "" {
		a.Warnings = append(a.Warnings, "the first cell that can run stands in for the defaults, which cannot: "+t.noDefaults)
	}
	if !found {
		winner = 0
	}
	for _, standing := range t.search.Standings(winner, t.tuning.MarginPct) {
		a.Tried = append(a.Tried, t.tried(standing))
	}
	if !found {
		return
	}
	for key, effect := range t.search.Effects(winner, t.tuning.MarginPct) {
		values := t.values[key]
		named := func(numbers []int) []string { return lo.Map(numbers, func(n, _ int) string { return values[n] }) }
		a.Settings = append(a.Settings, report.TunedSetting{
			Key: strings.Join(t.keys[key], ","), Default: values[t.Cells[0][key]], Best: values[t.Cells[winner][key]],
			Ties: named(effect.Ties), Behind: named(effect.Behind), Broken: named(effect.Broken), WorstPct: effect.WorstPct,
		})
	}
	launch := t.space.launches[winner][0]
	if a.Serves = t.sweep.Runner.Metrics != nil; len(launch.Argv) > 0 {
		onUsualPort := func(text string, _ int) string {
			return lo.Ternary(a.Serves, strings.ReplaceAll(text, "{port}", "8080"), text)
		}
		a.Command = report.CommandLine(lo.Map(launch.Variables(), onUsualPort), lo.Map(launch.Argv, onUsualPort))
	}
	if tuner := t.sweep.Runner.Tuner; tuner != nil {
		env, argv, err := tuner.Serve(ctx, launch.input, a.Tried[0].Conditions)
		if a.Command, a.Serves = report.CommandLine(env, argv), true; err != nil {
			a.Warnings = append(a.Warnings, "llama-server may refuse the line: "+err.Error())
		}
	}
}

// outputKeys are those that change what a model answers.
var outputKeys = []string{"model", "quant", "type_k", "type_v"}

func (t *tuner) tried(standing search.Standing) report.TunedCell {
	cell, launches := standing.Cell, t.space.launches[standing.Cell]
	all := lo.FlatMap(launches, func(l *Launch, _ int) []receipts.Receipt { return t.journal.of(l) })
	worked := lo.Filter(all, func(r receipts.Receipt, _ int) bool {
		return r.Status == receipts.OK && t.goal.counts(r.Metric, r.Conditions)
	})
	tried := report.TunedCell{
		Conditions: receipts.Shared(lo.Map(lo.CoalesceSliceOrEmpty(worked, all), func(r receipts.Receipt, _ int) receipts.Conditions { return r.Conditions })...),
		Settings:   lo.PickByKeys(t.points[cell], slices.Concat(t.keys...)), Metric: t.goal.metric, Ties: standing.Ties, Default: cell == 0,
		Status: []string{search.Worked: "ok", search.Missed: "missed_slo", search.Failed: "failed"}[standing.Status],
	}
	for _, launch := range launches {
		tried.Launches += len(lo.UniqBy(t.journal.of(launch), slotOf))
	}
	if standing.Status != search.Failed {
		tried.Value = &standing.Value
	}
	if standing.Status != search.Worked {
		tried.Reason = t.trouble[cell]
	}
	tried.ChangesOutput = lo.SomeBy(outputKeys, func(key string) bool { return t.points[cell][key] != t.points[0][key] })
	tried.Warnings = lo.Uniq(lo.FlatMap(worked, func(r receipts.Receipt, _ int) []string { return r.StandingWarnings() }))
	return tried
}
