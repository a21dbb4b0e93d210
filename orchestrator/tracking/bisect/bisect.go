// Package bisect finds the commit that made a sweep slower, or fail. Every step is an
// A/B, stored as any other is, so a search is resumed by going through it again.
package bisect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/runners/filehash"
)

// A Task is one search.
type Task struct {
	Executor *orchestrator.Executor
	DB       *store.Store
	Sweep    *sweep.Sweep
	// Good and Bad are refs of the sweep's repository.
	Good, Bad string
	// Failed looks for a crash or a wrong output, and not for a slowdown.
	Failed    bool
	MarginPct float64
	// MaxRounds bounds each A/B.
	MaxRounds int
	// Options are those of each A/B. RunID, if set, names the search. Without
	// it, an unfinished search of the same commits and cells is resumed.
	Options orchestrator.Options
	// Restart begins anew all the same.
	Restart bool
	// Persist, if set, repeats a step until Postgres takes it.
	Persist func(context.Context, func(context.Context) error) error
}

// Run searches. If it is stopped, calling it again goes on at the launch that was cut short.
func (t Task) Run(ctx context.Context) (outcome receipts.Bisection, err error) {
	if t.Persist == nil {
		t.Persist = func(ctx context.Context, step func(context.Context) error) error { return step(ctx) }
	}
	repository, err := t.Executor.RepositoryOf(t.Sweep)
	if err != nil {
		return outcome, err
	}
	line, err := repository.Line(ctx, t.Good, t.Bad)
	if err != nil {
		return outcome, cmp.Or(context.Cause(ctx), t.Sweep.ErrorAt("repository", err))
	}
	id, err := t.begin(ctx, line)
	if err != nil {
		return outcome, err
	}
	// Each commit is built by the repository's command, and "prepare" might move its refs.
	t.Sweep = t.Sweep.Clone()
	t.Sweep.Prepare = nil
	if outcome, err = t.search(ctx, id, line); err != nil {
		return outcome, err
	}
	for depth := 1; outcome.Commit != nil; depth++ {
		branch, err := repository.Branch(ctx, *outcome.Commit)
		if err != nil || branch == nil {
			break // the merge is an answer too
		}
		within, err := t.search(ctx, fmt.Sprintf("%s-m%d", id, depth), branch)
		if err != nil {
			return outcome, err
		}
		// If the branch alone is not slower, it took the merge to make it so.
		probes := slices.Concat(outcome.Probes, within.Probes)
		if outcome.Probes, within.Probes = probes, probes; len(within.Candidates) == 0 {
			break
		}
		outcome = within
	}
	if ctx.Err() != nil {
		return outcome, context.Cause(ctx)
	}
	outcome.ID, outcome.Failed = id, t.Failed
	return outcome, t.Persist(ctx, func(ctx context.Context) error { return tracking.EndBisection(ctx, t.DB, outcome) })
}

// begin returns the search's ID.
func (t Task) begin(ctx context.Context, line []receipts.Commit) (id string, err error) {
	t.Sweep = t.Sweep.Clone()
	t.Sweep.Builds = []sweep.Build{{Ref: line[0].Hash}}
	cells, _, err := t.Sweep.Cells()
	if err != nil {
		return "", err
	}
	parts := []string{t.Options.RunID, t.Executor.Host.Name, t.Sweep.File, t.Sweep.Source, line[0].Hash, line[len(line)-1].Hash, fmt.Sprint(t.MarginPct, t.MaxRounds, t.Sweep.Devices)}
	if t.Failed || t.Sweep.Alerts.Resident {
		parts = append(parts, fmt.Sprint(t.Failed, t.Sweep.Alerts.Resident))
	}
	for _, cell := range cells {
		parts = append(parts, fmt.Sprintf("%q %q %q", cell.Point, cell.Conditions, cell.Tests))
	}
	fresh := cmp.Or(t.Options.RunID, receipts.NewRunID(time.Now()))
	err = t.Persist(ctx, func(ctx context.Context) (err error) {
		id, err = tracking.BeginBisection(ctx, t.DB, fresh, filehash.Text(parts...), t.Restart)
		return err
	})
	if err == nil && id != fresh {
		t.Executor.Observer.Notice("resuming the search " + id + "; --restart begins anew")
	}
	return id, err
}

func (t Task) search(ctx context.Context, id string, line []receipts.Commit) (receipts.Bisection, error) {
	first, last := line[0].Hash, line[len(line)-1].Hash
	options := orchestrator.ABOptions{Resident: t.Sweep.Alerts.Resident, Rule: abtest.Rule{MaxRounds: t.MaxRounds, MarginPct: t.MarginPct}}
	if t.Failed {
		options = lookingForFailures(min(t.MaxRounds, roundsToSeeACrash), t.Sweep.Runner.NewChecker != nil)
	}
	run, rows, err := t.ab(ctx, id, first, last, options)
	if err != nil {
		return receipts.Bisection{}, err
	}
	ends := receipts.Probe{Run: run, Base: first, Candidate: last, Outcome: bad}
	followed, found := largestLoss(rows)
	if t.Failed {
		if followed, found = lo.Find(rows, hasFailed); !found {
			return withoutFailure(ends, rows), nil
		}
		options = lookingForFailures(min(t.MaxRounds, roundsToRuleOut(followed)), followed.Metric == receipts.KLDivergence)
	} else if !found {
		return withoutSlowdown(ends, rows), nil
	}
	ends.Row = &followed
	for _, setting := range t.Sweep.Narrowing(followed.Conditions) {
		key, values, _ := sweep.SplitSetting(setting)
		if err := t.Sweep.Choose(key, values); err != nil {
			return receipts.Bisection{}, err
		}
	}
	if device := t.Sweep.DevicesOf(followed.Conditions); device != "" {
		if err := t.Sweep.Choose("devices", []string{device}); err != nil {
			return receipts.Bisection{}, err
		}
	}
	s := search{line: line, marginPct: t.MarginPct, effectPct: lo.FromPtr(followed.DeltaPct), probes: []receipts.Probe{ends}}
	if t.Failed {
		s.failure = &followed
	}
	s.measure = func(base, candidate string, marginPct float64) (receipts.Probe, error) {
		if !t.Failed {
			options.Rule.MarginPct = marginPct
		}
		run, rows, err := t.ab(ctx, fmt.Sprintf("%s-%d", id, len(s.probes)), base, candidate, options)
		probe := receipts.Probe{Run: run, Base: base, Candidate: candidate}
		if at := slices.IndexFunc(rows, func(row receipts.Comparison) bool { return sameWork(row, followed) }); at >= 0 {
			probe.Row = &rows[at]
		}
		return probe, err
	}
	return s.run()
}

// largestLoss passes over a count that has left 0, which has no size in percent.
func largestLoss(rows []receipts.Comparison) (receipts.Comparison, bool) {
	slower := lo.Filter(rows, func(row receipts.Comparison, _ int) bool {
		return row.Verdict == receipts.Slower && row.CILowPct != nil
	})
	return lo.MaxBy(slower, func(a, b receipts.Comparison) bool { return math.Abs(*a.DeltaPct) > math.Abs(*b.DeltaPct) }), len(slower) > 0
}

// withoutSlowdown is the outcome if the ends give nothing to look for. It has no candidates.
func withoutSlowdown(ends receipts.Probe, rows []receipts.Comparison) receipts.Bisection {
	reason := "the bad commit is not slower than the good one"
	ends.Outcome = good
	for i, row := range rows {
		switch {
		case row.Verdict == receipts.Inconclusive:
			ends.Row, ends.Outcome, reason = &rows[i], undecided, "noise hides whether the bad commit is slower than the good one; try more --max-rounds"
		case row.Verdict != receipts.Same && row.Verdict != receipts.Faster && ends.Outcome != undecided:
			ends.Row, ends.Outcome, reason = &rows[i], skipped, "the good and the bad commit could not be compared; both have to build and run, or else add --for failed"
		case ends.Row == nil:
			ends.Row = &rows[i]
		}
	}
	return receipts.Bisection{Good: ends.Base, Bad: ends.Candidate, Candidates: []receipts.Commit{}, Reason: &reason, Probes: []receipts.Probe{ends}}
}

// sameWork allows for the settings that only some commits have.
func sameWork(a, b receipts.Comparison) bool {
	for key, value := range a.Conditions.Of(receipts.Workload, receipts.Machine) {
		if other := b.Conditions[key]; other != "" && other != value {
			return false
		}
	}
	return a.Metric == b.Metric
}

// ab returns the rows of one A/B, and measures only what is not stored yet.
func (t Task) ab(ctx context.Context, name, base, candidate string, ab orchestrator.ABOptions) (run string, rows []receipts.Comparison, err error) {
	options := t.Options
	var done bool
	err = t.Persist(ctx, func(ctx context.Context) (err error) {
		options.RunID, done, err = t.attempt(ctx, fmt.Sprintf("%s-%.7s", name, candidate))
		switch {
		case err != nil:
		case done:
			rows, err = t.DB.Findings(ctx, options.RunID)
		default:
			options.Stored, err = t.DB.OfRun(ctx, options.RunID)
		}
		return err
	})
	if err != nil || done {
		return options.RunID, rows, err
	}
	side := func(commit string) receipts.Selector { return receipts.Selector{receipts.Is("build", commit[:12])} }
	t.Executor.Observer.Working(fmt.Sprintf("measuring %.12s against %.12s", candidate, base))
	ab.Base, ab.Candidate, ab.FromFileOnly = side(base), side(candidate), true
	outcome, err := t.Executor.AB(ctx, t.Sweep, ab, options)
	if err == nil {
		t.Executor.Observer.Notice(report.Comparisons(report.Question{Base: base[:12], Candidate: candidate[:12]}, outcome.Comparisons).Headline)
	}
	return options.RunID, outcome.Comparisons, cmp.Or(context.Cause(ctx), err)
}

// attempt returns the ID of an A/B's run. One that was closed early cannot go on, and is made again.
func (t Task) attempt(ctx context.Context, name string) (id string, done bool, err error) {
	for n := 1; ; n++ {
		if id = name; n > 1 {
			id = fmt.Sprintf("%s.%d", name, n)
		}
		run, err := t.DB.Run(ctx, id)
		if _, none := errors.AsType[*store.QueryError](err); none {
			return id, false, nil
		}
		if err != nil || !run.Interrupted {
			return id, run.FinishedAt != nil, err
		}
	}
}
