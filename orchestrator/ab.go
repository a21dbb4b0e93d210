package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
)

// ABOptions say what an A/B compares, and for how long.
type ABOptions struct {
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
	// Checked also compares the sides' output.
	Checked bool
	// Resident keeps both sides loaded, and pairs short requests.
	Resident bool
}

// An ABOutcome is an Outcome with its verdicts.
type ABOutcome struct {
	Outcome
	Comparisons []receipts.Comparison
	OutOfBudget bool
	// CouldBeResident is set if a row is inconclusive, and that way of measuring would work.
	CouldBeResident bool
}

var errOutOfBudget = errors.New("the budget is spent")

// AB measures two sides in random order until the rule is met. If it is
// stopped, it returns the verdicts so far along with the cause.
func (x *Executor) AB(ctx context.Context, sw *sweep.Sweep, ab ABOptions, options Options) (ABOutcome, error) {
	sides, err := ab.Sides(sw)
	if err != nil {
		return ABOutcome{}, err
	}
	if isKept := func(side *sweep.Sweep) bool { return slices.ContainsFunc(side.Builds, sweep.Build.IsKept) }; isKept(sides[0]) && isKept(sides[1]) {
		sides[0].Prepare = nil // it would make a build that neither side uses
	}
	s, err := x.Begin(ctx, sides[0], receipts.ABRun, ab.Rule.MaxRounds, options)
	if err != nil {
		return ABOutcome{}, err
	}
	defer s.Close()
	matches, alone, err := s.matches(ctx, sides, ab)
	if err != nil {
		return ABOutcome{}, err
	}
	launches := lo.FlatMap(matches, func(m match, _ int) []*Launch { return m[:] })
	var resident runners.Resident
	loaded, whyNot := make([]match, len(matches)), make([]string, len(matches))
	if ab.Resident {
		resident = sw.Runner.NewResident()
		for i, m := range matches {
			if loaded[i], whyNot[i], err = s.planResident(ctx, resident, m); err != nil {
				return ABOutcome{}, err
			}
		}
	}
	var checker runners.Checker
	var checks []check
	if ab.Checked {
		checker = sw.Runner.NewChecker()
		checks = s.planChecks(ctx, checker, matches)
	} else if sw.Quality != nil {
		s.noticeOnce(`ab does not measure "quality"; --check compares the sides' output, and run scores a ladder`)
	}
	if err := s.Open(ctx, slices.Concat(launches, launchesOf(checks))); err != nil {
		return ABOutcome{}, err
	}
	checked, stopped := s.runChecks(ctx, checker, checks, ab.Rule.MarginPct)
	s.endChecks(stopped)
	var findings []receipts.Finding
	began := time.Now().Add(-s.journal.spent)
	if stopped == nil && ab.Resident {
		ab.Rule.Paired, stopped = s.keepLoaded(ctx, resident, matches, loaded, whyNot)
	}
	if stopped == nil {
		findings, stopped = s.measureMatches(ctx, matches, ab, resident, began)
	}
	outcome := ABOutcome{OutOfBudget: errors.Is(stopped, errOutOfBudget), Comparisons: []receipts.Comparison{}}
	if outcome.OutOfBudget {
		stopped = nil
	}
	unmeasured := slices.DeleteFunc(slices.Clone(s.launches), func(l *Launch) bool { return len(s.journal.of(l)) > 0 })
	warnings := slices.Concat(leftOut("for want of a partner on the other side", alone), leftOut("since it ended before their turn", unmeasured))
	findings = append(findings, checked...)
	for i := range findings {
		findings[i].Comparison.Warnings = append(findings[i].Comparison.Warnings, warnings...)
		outcome.Comparisons = append(outcome.Comparisons, findings[i].Comparison)
	}
	outcome.CouldBeResident = !ab.Resident && stopped == nil &&
		lo.SomeBy(outcome.Comparisons, func(row receipts.Comparison) bool { return row.Verdict == receipts.Inconclusive }) && s.couldBeResident(ctx, matches)
	outcome.Outcome, err = s.Finish(ctx, findings, stopped)
	return outcome, err
}

func (s *Session) measureMatches(ctx context.Context, matches []match, ab ABOptions, resident runners.Resident, began time.Time) ([]receipts.Finding, error) {
	launches := lo.FlatMap(matches, func(m match, _ int) []*Launch { return m[:] })
	round := 0
	names := lo.Times(len(matches), func(int) rowNames { return rowNames{} })
	return abtest.Run(len(matches), ab.Rule, s.random, func(turn abtest.Turn) ([][]abtest.Result, error) {
		pair := matches[turn.Match]
		if turn.Round != round && s.options.BetweenRounds != nil {
			s.options.BetweenRounds(ctx)
		}
		round = turn.Round
		left := s.estimates.expected(launches) / time.Duration(len(launches)) * time.Duration(abtest.LaunchesPerRound*turn.Open*(ab.Rule.MaxRounds-round+1))
		var deadline time.Time
		if ab.Budget > 0 {
			deadline = began.Add(ab.Budget)
			left = min(left, time.Until(deadline))
		}
		if turn.Paired {
			if ab.Budget > 0 && round > 1 && time.Now().After(deadline) && !s.journal.isDone(pair[0], slot{round: round}) {
				return nil, errOutOfBudget
			}
			if err := s.residentRound(ctx, resident, pair, round); err != nil {
				return nil, err
			}
		}
		outputs, err := s.takeTurn(ctx, pair, turn, left, deadline)
		return s.resultsOf(pair, outputs, names[turn.Match]), err
	})
}

const leftOutWarning = "the A/B left these out, "

// LeftOutCells reports whether the rows are of an A/B that did not measure all that it was asked to.
func LeftOutCells(rows []receipts.Comparison) bool {
	return lo.SomeBy(rows, func(row receipts.Comparison) bool {
		return lo.SomeBy(row.Warnings, func(warning string) bool { return strings.HasPrefix(warning, leftOutWarning) })
	})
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
	return []string{leftOutWarning + why + ": " + strings.Join(names, ", ")}
}

// Check finds the limits that are out of range.
func (o ABOptions) Check() error {
	switch {
	case o.Rule.MaxRounds < 1 || o.Rule.MaxRounds > sweep.MostRounds:
		return &sweep.Error{Message: fmt.Sprintf("--max-rounds has to be from 1 to %d", sweep.MostRounds)}
	case o.Rule.MinRounds < 0 || o.Rule.MinRounds > o.Rule.MaxRounds:
		return &sweep.Error{Message: fmt.Sprintf("--min-rounds has to be from 0 to --max-rounds, which is %d", o.Rule.MaxRounds)}
	case o.Budget < 0:
		return &sweep.Error{Message: "--budget cannot be negative"}
	}
	return nil
}

// Sides returns the sweep as the base and as the candidate sets it.
func (o ABOptions) Sides(s *sweep.Sweep) (sides [2]*sweep.Sweep, err error) {
	if o.Self {
		o.Candidate = o.Base
	}
	if o.Resident && s.Runner.NewResident == nil {
		return sides, &sweep.Error{Message: "--resident measures the tests of llama-bench, and this sweep's runner is " + s.Runner.Name + "; leave it out"}
	}
	if o.Checked && s.Runner.NewChecker == nil {
		return sides, &sweep.Error{Message: "--check needs llama.cpp's logits, which the " + s.Runner.Name + " runner does not have; leave it out"}
	}
	for i, selector := range []receipts.Selector{o.Base, o.Candidate} {
		sides[i] = s.Clone()
		for _, term := range selector {
			if term.Key() == "label" && s.Repository != nil {
				term = receipts.Is("build", term.Value())
			} else if term.Key() == "label" {
				other := "quant"
				if strings.ContainsAny(term.Value(), "/.") {
					other = "model"
				}
				return sides, &sweep.Error{Message: fmt.Sprintf("a side of ab is key=value, and %q has no key; write, say, build=%[1]s or %[2]s=%[1]s", term.Value(), other)}
			}
			switch {
			case sweep.SameKey(term.Name, "build") && strings.HasPrefix(term.Value(), sweep.KeptPrefix):
				sides[i].UseKept(term.Value())
			case o.FromFileOnly:
				err = sides[i].Choose(term.Name, []string{term.Value()})
			default:
				err = sides[i].Set(term.Name, []string{term.Value()}, o.Dir)
			}
			if err != nil {
				return sides, err
			}
			if len(sides[i].Values(term.Name)) > 1 {
				return sides, &sweep.Error{Message: fmt.Sprintf("a side of ab has one value, and %s=%s is a range; to sweep it on both sides, use --set", term.Name, term.Value())}
			}
		}
	}
	return sides, nil
}
