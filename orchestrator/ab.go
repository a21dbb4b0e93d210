package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/filehash"
)

// A Contest says what an A/B compares, and for how long.
type Contest struct {
	// Base and Candidate give keys of the sweep one value each.
	Base, Candidate receipts.Selector
	// Self compares the base with itself.
	Self bool
	// Dir is what paths in the selectors are relative to.
	Dir string
	// FromFileOnly limits the sides to what the sweep's file offers.
	FromFileOnly bool
	Rule         abtest.Rule
	// Budget, if not 0, bounds the time spent measuring.
	Budget time.Duration
}

// An ABOutcome is an Outcome with its verdicts.
type ABOutcome struct {
	Outcome
	Comparisons []receipts.Comparison
	OutOfBudget bool
}

// A match is a launch of the base and its like of the candidate.
type match [2]*Launch

var errOutOfBudget = errors.New("the budget is spent")

// AB measures two sides in random pairs until the rule is met. If it is
// stopped, it returns the verdicts so far along with the cause.
func (b *Bench) AB(ctx context.Context, s *sweep.Sweep, contest Contest, options Options) (ABOutcome, error) {
	sides, err := contest.Sides(s)
	if err != nil {
		return ABOutcome{}, err
	}
	e := b.newExecution(s, receipts.ABRun, contest.Rule.MaxRounds, options)
	if isKept := func(side *sweep.Sweep) bool { return slices.ContainsFunc(side.Builds, sweep.Build.IsKept) }; isKept(sides[0]) && isKept(sides[1]) {
		sides[0].Prepare = nil // it would make a build that neither side uses
	}
	if err := e.prepare(ctx, sides[0], options.Stored); err != nil {
		return ABOutcome{}, err
	}
	matches, alone, err := e.matches(ctx, sides, contest)
	if err != nil {
		return ABOutcome{}, err
	}
	for _, m := range matches {
		e.launches = append(e.launches, m[:]...)
	}
	if err := e.store(ctx, receipts.Batch{}); err != nil {
		return ABOutcome{}, err
	}

	began, round := time.Now().Add(-timeSpentOn(options.Stored)), 0
	findings, stopped := abtest.Run(len(matches), contest.Rule, e.random, func(turn abtest.Turn) (base, candidate []abtest.Result, err error) {
		pair := matches[turn.Match]
		if turn.Round != round && options.BetweenRounds != nil {
			options.BetweenRounds(ctx)
		}
		round = turn.Round
		left := e.clock.expected(e.launches) / time.Duration(len(matches)) * time.Duration(turn.Open*(contest.Rule.MaxRounds-round+1))
		if contest.Budget > 0 && !e.isDone(pair[0], round) && !e.isDone(pair[1], round) {
			unspent := contest.Budget - time.Since(began)
			if left = min(left, unspent); e.clock.expected(pair[:]) > unspent {
				return nil, nil, errOutOfBudget
			}
		}
		err = e.takeTurn(ctx, pair, turn, left)
		return e.rowsOf(pair[0], pair[1], round), e.rowsOf(pair[1], pair[0], round), err
	})
	outcome := ABOutcome{OutOfBudget: errors.Is(stopped, errOutOfBudget), Comparisons: []receipts.Comparison{}}
	if outcome.OutOfBudget {
		stopped = nil
	}
	unmeasured := slices.DeleteFunc(slices.Clone(e.launches), func(l *Launch) bool { return len(e.resultsOf(l, 0)) > 0 })
	warnings := slices.Concat(leftOut("for want of a partner on the other side", alone), leftOut("since it ended before their turn", unmeasured))
	for i := range findings {
		findings[i].Comparison.Warnings = append(findings[i].Comparison.Warnings, warnings...)
		outcome.Comparisons = append(outcome.Comparisons, findings[i].Comparison)
	}
	outcome.Outcome, err = e.finish(ctx, findings, stopped)
	return outcome, err
}

// timeSpentOn counts each launch once, however many receipts it left.
func timeSpentOn(stored []receipts.Receipt) (spent time.Duration) {
	counted := map[time.Time]bool{}
	for _, r := range stored {
		if seconds, ok := r.Observations[observedWall].(float64); ok && !counted[*r.MeasuredAt] {
			counted[*r.MeasuredAt], spent = true, spent+time.Duration(seconds*float64(time.Second))
		}
	}
	return spent
}

// leftOut keeps launches that have no row from vanishing from the report.
func leftOut(why string, launches []*Launch) []string {
	const mostNamed = 6
	if len(launches) == 0 {
		return nil
	}
	var names []string
	for _, launch := range launches[:min(len(launches), mostNamed)] {
		names = append(names, launch.Name())
	}
	if len(launches) > mostNamed {
		names = append(names, fmt.Sprintf("and %d more", len(launches)-mostNamed))
	}
	return []string{"the A/B left these out, " + why + ": " + strings.Join(names, ", ")}
}

func (e *execution) takeTurn(ctx context.Context, pair match, turn abtest.Turn, left time.Duration) error {
	if turn.CandidateFirst {
		slices.Reverse(pair[:])
	}
	for _, launch := range pair {
		if e.isDone(launch, turn.Round) {
			continue
		}
		e.Observer.Launching(Progress{Cell: launch.Name(), Round: turn.Round, Rounds: *e.run.Rounds, Left: left, AtMost: true})
		if err := e.measure(ctx, launch, turn.Round); err != nil {
			return err
		}
	}
	return nil
}

func (e *execution) rowsOf(launch, partner *Launch, round int) (rows []abtest.Result) {
	for _, r := range e.resultsOf(launch, round) {
		fixed := receipts.Conditions{}
		if launch.Target.ID() == partner.Target.ID() {
			fixed = r.Conditions.Of(receipts.Machine, receipts.Environment)
			// These follow from a side's choice of model and of variables, and each backend has its own name for a card.
			maps.DeleteFunc(fixed, func(key, _ string) bool {
				return strings.HasPrefix(key, "model_") || strings.HasPrefix(key, receipts.InheritedPrefix) || key == "gpu" || key == "gpu_device" || key == "gpu_count"
			})
		}
		fixed["better"] = string(r.Better)
		rows = append(rows, abtest.Result{Row: rowOf(launch, r), Receipt: r, Fixed: fixed})
	}
	return rows
}

// Check finds the limits that are out of range.
func (c Contest) Check() error {
	switch {
	case c.Rule.MaxRounds < 1 || c.Rule.MaxRounds > sweep.MostRounds:
		return &sweep.Error{Message: fmt.Sprintf("--max-rounds has to be from 1 to %d", sweep.MostRounds)}
	case c.Budget < 0:
		return &sweep.Error{Message: "--budget cannot be negative"}
	}
	return nil
}

// Sides returns the sweep as the base and as the candidate sets it.
func (c Contest) Sides(s *sweep.Sweep) (sides [2]*sweep.Sweep, err error) {
	if c.Self {
		c.Candidate = c.Base
	}
	for i, selector := range []receipts.Selector{c.Base, c.Candidate} {
		sides[i] = s.Clone()
		for _, term := range selector {
			if term.Key() == "label" {
				other := "quant"
				if strings.ContainsAny(term.Value(), "/.") {
					other = "model"
				}
				return sides, &sweep.Error{Message: fmt.Sprintf("a side of ab is key=value, and %q has no key; write, say, build=%[1]s or %[2]s=%[1]s", term.Value(), other)}
			}
			switch {
			case sweep.SameKey(term.Name, "build") && strings.HasPrefix(term.Value(), sweep.KeptPrefix):
				sides[i].UseKept(term.Value())
			case c.FromFileOnly:
				err = sides[i].Choose(term.Name, []string{term.Value()})
			default:
				err = sides[i].Set(term.Name, []string{term.Value()}, c.Dir)
			}
			if err != nil {
				return sides, err
			}
		}
	}
	return sides, nil
}

// matches plans both sides, and pairs the launches that differ in the treatment alone.
func (e *execution) matches(ctx context.Context, sides [2]*sweep.Sweep, contest Contest) (matches []match, alone []*Launch, err error) {
	var plans [2]*Plan
	// Both sides' builds have a say in what "auto" is.
	if _, _, err := e.findBuilds(ctx, sides[0]); err != nil {
		return nil, nil, err
	}
	if _, _, err := e.findBuilds(ctx, sides[1]); err != nil {
		return nil, nil, err
	}
	for i, side := range sides {
		if plans[i], err = e.plan(ctx, side); err != nil {
			return nil, nil, err
		}
		plans[i].Launches = slices.DeleteFunc(plans[i].Launches, func(l *Launch) bool { return l.otherBackend })
	}
	swept := slices.Concat(plans[0].Swept, plans[1].Swept)
	byDevice := len(plans[0].Targets) > 1 || len(plans[1].Targets) > 1
	place := func(l *Launch) string {
		parts := slices.Clone(l.Tests)
		for _, key := range swept {
			parts = append(parts, l.Cell.Point[key])
		}
		return filehash.Text(parts...)
	}
	candidates := map[string][]*Launch{}
	for _, launch := range plans[1].Launches {
		candidates[place(launch)] = append(candidates[place(launch)], launch)
	}
	paired := map[*Launch]bool{}
	for _, base := range plans[0].Launches {
		free := slices.DeleteFunc(slices.Clone(candidates[place(base)]), func(l *Launch) bool { return paired[l] })
		at := slices.IndexFunc(free, func(l *Launch) bool { return !byDevice || l.Target.ID() == base.Target.ID() })
		if at < 0 {
			at = slices.IndexFunc(free, func(l *Launch) bool { return l.Target.SameCards(base.Target) })
		}
		if at >= 0 {
			matches = append(matches, match{base, free[at]})
			paired[base], paired[free[at]] = true, true
		}
	}
	if len(matches) == 0 {
		return nil, nil, &sweep.Error{Message: "no cell of the base has a partner in the candidate; name the same keys on both sides, with one device each"}
	}
	alone = slices.DeleteFunc(slices.Concat(plans[0].Launches, plans[1].Launches), func(l *Launch) bool { return paired[l] })
	for _, m := range matches {
		if err := e.tellApart(ctx, m, contest); err != nil {
			return nil, nil, err
		}
	}
	return matches, alone, nil
}

// tellApart labels the two launches, and makes sure that their receipts differ.
func (e *execution) tellApart(ctx context.Context, m match, contest Contest) error {
	base, candidate := m[0], m[1]
	sameWork := slices.Equal(base.Argv, candidate.Argv) && slices.Equal(base.Variables(), candidate.Variables())
	if sameWork && base.Cell.Build == candidate.Cell.Build && base.Fault == candidate.Fault && base.Skip == candidate.Skip && !contest.Self {
		return &sweep.Error{Message: "both sides would run the very same command; to measure the noise, use --self"}
	}
	if base.Cell.Build.Name != candidate.Cell.Build.Name {
		baseFiles, _, _ := e.identify(ctx, base)
		if files, _, _ := e.identify(ctx, candidate); files["build_hash"] != "" && files["build_hash"] == baseFiles["build_hash"] {
			e.noticeOnce("both builds are the same bytes")
		}
	}
	alike := base.key == candidate.key
	for i, selector := range []receipts.Selector{contest.Base, contest.Candidate} {
		var values []string
		for _, term := range selector {
			values = append(values, cmp.Or(term.Value(), "-"))
		}
		if side := []string{"base", "candidate"}[i]; alike {
			m[i].Cell.Conditions, m[i].key, values = m[i].Cell.Conditions.With(receipts.Conditions{"side": side}), m[i].key+side[:1], []string{side}
		}
		m[i].Label = strings.Join(slices.DeleteFunc(append(values, m[i].Label), func(part string) bool { return part == "" }), "/")
	}
	return nil
}
