package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
)

// A check holds the launches that compare the output of one pair of cells: the base's, and the candidate's for the same tests.
type check [2][]*Launch

func (s *Session) checkFolder() string {
	return filepath.Join(s.executor.cache(), "checks", filehash.Text(s.run.ID)[:16])
}

// planChecks makes one for each pair of cells, which may have several matches.
func (s *Session) planChecks(ctx context.Context, checker runners.Checker, matches []match) (checks []check) {
	runnable := lo.Filter(matches, func(m match, _ int) bool { return m[0].Skip == "" && m[1].Skip == "" })
	for _, m := range lo.UniqBy(runnable, func(m match) string { return fmt.Sprint(m[0].Cell.Point, m[0].Target.ID()) }) {
		var cells [2]runners.Cell
		for i, l := range m {
			// The runner has decided what "fit" and the defaults come to.
			cells[i] = l.input
			cells[i].Library, cells[i].Settings = s.models, l.Conditions.With(l.Cell.Settings, lo.PickByKeys(l.Conditions, l.Cell.Settings.Keys()))
		}
		var c check
		for _, planned := range checker.Plan(ctx, cells[0], cells[1], filepath.Join(s.checkFolder(), m[0].key)) {
			side := lo.Ternary(planned.OfCandidate, 1, 0)
			launch := *m[side]
			launch.Launch, launch.key = planned.Launch, filehash.Text(launch.key, planned.Tests()[0])[:10]
			launch.Fault, c[side] = m[side].Fault, append(c[side], &launch)
		}
		checks = append(checks, c)
	}
	return checks
}

// runChecks returns a finding for each test of each check. One that could not be made has failed.
func (s *Session) runChecks(ctx context.Context, checker runners.Checker, checks []check, marginPct float64) (findings []receipts.Finding, err error) {
	for _, c := range checks {
		var made [2][]receipts.Receipt
		for side, launches := range c {
			for _, launch := range launches {
				if !s.journal.isDone(launch, slot{}) {
					s.observer.Working(launch.Once + ": " + launch.Name())
				}
				own, err := s.Measure(ctx, launch, 0)
				if err != nil {
					return findings, err
				}
				made[side] = append(made[side], own[0])
			}
		}
		ofBase := lo.FilterMap(made[0], func(r receipts.Receipt, _ int) (float64, bool) { return lo.FromPtr(r.Value), r.Status == receipts.OK })
		for i, base := range made[0] {
			finding := checkFinding(base, made[1][i], marginPct)
			if row := &finding.Comparison; row.Verdict == receipts.Same {
				if wrong := checker.Judge(*row.Base, *row.Candidate, ofBase); wrong != "" {
					row.Verdict, row.Warnings = receipts.CandidateFailed, append(row.Warnings, wrong)
				}
			}
			findings = append(findings, finding)
		}
	}
	return findings, nil
}

func checkFinding(base, candidate receipts.Receipt, marginPct float64) receipts.Finding {
	row := receipts.Comparison{
		Metric: base.Metric, Better: base.Better, Verdict: receipts.Same, MarginPct: marginPct, BaseRun: &base.Run, CandidateRun: &base.Run,
		Conditions: receipts.Shared(base.Conditions, candidate.Conditions), BaseOnly: receipts.Conditions{}, CandidateOnly: receipts.Conditions{},
		Differs: []string{}, Warnings: []string{},
	}
	for _, key := range receipts.Varying(base.Conditions, candidate.Conditions) {
		row.BaseOnly.Set(key, base.Conditions[key])
		row.CandidateOnly.Set(key, candidate.Conditions[key])
	}
	if base.Status != receipts.OK {
		row.Verdict, row.Warnings = receipts.CandidateFailed, []string{"the base could not be checked against (" + base.Reason + ")"}
	} else if row.Base, row.NBase = base.Value, 1; candidate.Status != receipts.OK {
		row.Verdict, row.Warnings = receipts.CandidateFailed, []string{"the candidate failed in " + candidate.Reason}
	} else {
		row.Candidate, row.NCandidate, row.Delta = candidate.Value, 1, new(*candidate.Value-*base.Value)
	}
	return receipts.Finding{Comparison: row, BaseReceipts: []string{base.ID}, CandidateReceipts: []string{candidate.ID}}
}

// endChecks leaves the files of a run that is to be resumed.
func (s *Session) endChecks(stopped error) {
	if !errors.Is(stopped, ErrSuspended) {
		_ = os.RemoveAll(s.checkFolder()) // they are of no use to anybody
	}
}

func launchesOf(checks []check) []*Launch {
	return lo.FlatMap(checks, func(c check, _ int) []*Launch { return slices.Concat(c[:]...) })
}
