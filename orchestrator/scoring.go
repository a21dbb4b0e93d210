package orchestrator

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
)

// planWithScorings adds a launch for each file whose loss the sweep asks for.
func (s *Session) planWithScorings(ctx context.Context, sw *sweep.Sweep) (*Plan, error) {
	plan, err := s.Plan(ctx, sw)
	if err != nil || sw.Quality == nil || s.builds.Unprepared() {
		return plan, err
	}
	scorer, byKey := sw.Runner.NewScorer(), map[string]*Launch{}
	for _, launch := range plan.Launches {
		source := *launch.Cell.Model
		reference, err := sw.Quality.Reference(launch.Cell)
		if err != nil {
			return nil, sw.ErrorAt("quality", err)
		}
		file := s.models.Find(ctx, source)
		if file.Fault != "" || launch.Cell.Build.SideBySide && launch.Fault != "" {
			continue // its launches have that failure
		}
		cell := runners.Cell{Model: file.Path, Settings: launch.Cell.Settings, Library: s.models, Quality: &runners.Quality{Model: source, Reference: reference, Text: sw.Quality.Text}}
		// Builds that are compared may not lose the same.
		var build sweep.Build
		if launch.Cell.Build.SideBySide {
			cell.Program, build = launch.program.Path, launch.Cell.Build
		}
		planned := scorer.Plan(ctx, cell)[0]
		key := fmt.Sprintf("%q %q", source, reference)
		if own := lo.PickByKeys(planned.Conditions, runners.ConditionsOf(cell.Settings).Keys()); len(own) > 0 || build.Name != "" {
			key += fmt.Sprintf(" %q %q", own, build.Name)
		}
		key = filehash.Text(key)[:10]
		scoring := byKey[key]
		if scoring == nil {
			scoring = &Launch{
				Launch: planned, Cell: sweep.Cell{Build: build, Model: &source, Conditions: sw.Tags}, Target: launch.Target, Placement: launch.Placement,
				Label: launch.Label, model: file.Path, observed: observedOf(file), key: key,
			}
			byKey[key], plan.Scorings = scoring, append(plan.Scorings, scoring)
		}
		// It has the label of the file's launches if they have the same, and else its quant.
		if scoring.timed = append(scoring.timed, launch); scoring.Label != launch.Label {
			_, scoring.Label = source.Name()
		}
	}
	return plan, nil
}

// score sees to it that each file has receipts of its loss, and has the file's launches name them.
func (s *Session) score(ctx context.Context, scorings []*Launch) (err error) {
	for _, scoring := range scorings {
		scores := s.earlierResults(ctx, scoring)
		if scores == nil {
			if scores, err = s.Measure(ctx, scoring, 0); err != nil {
				return err
			}
		}
		var ids []any
		for _, r := range scores {
			ids = append(ids, r.ID)
		}
		for _, launch := range scoring.timed {
			launch.observed[receipts.ObservedLossReceipts] = ids
		}
	}
	return nil
}

// earlierResults returns nil unless another run has stored each row of a launch
// that is made once. Without the database, it is only made again.
func (s *Session) earlierResults(ctx context.Context, launch *Launch) (results []receipts.Receipt) {
	if launch.Identity == "" || s.journal.isDone(launch, slot{}) {
		return nil
	}
	stored := s.earlier(ctx, receipts.Selector{receipts.Is("runner", launch.Conditions["runner"]), receipts.Is("model_hash", launch.Conditions["model_hash"])})
	for _, row := range launch.Rows {
		at := slices.IndexFunc(stored, func(r receipts.Receipt) bool {
			return row.Holds(r) && r.Status == receipts.OK && r.Retracted == "" && marksOf(r).Identity == launch.Identity
		})
		if at < 0 {
			return nil
		}
		results = append(results, stored[at])
	}
	return results
}
