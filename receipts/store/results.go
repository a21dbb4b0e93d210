package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
)

// OfRun returns a run's receipts, oldest first, or none if it has not begun.
func (s *Store) OfRun(ctx context.Context, run string) ([]receipts.Receipt, error) {
	return s.ofRun(ctx, sharedParts{}, run)
}

func (s *Store) ofRun(ctx context.Context, parts sharedParts, run string) ([]receipts.Receipt, error) {
	found, err := s.collect(ctx, parts, Filter{}.newestFirst(`r.run_id = (select id from benchd_private.runs where name = $1)`), receipts.Storable(run))
	slices.Reverse(found)
	return found, err
}

// OfRunWithLoss is OfRun followed by the receipts of earlier runs that hold the
// loss of the run's model files. Those of one cell share their Conditions.
func (s *Store) OfRunWithLoss(ctx context.Context, run string) ([]receipts.Receipt, error) {
	found, err := s.ofRun(ctx, sharedParts{cells: map[[2]int32]receipts.Conditions{}}, run)
	if err != nil {
		return nil, err
	}
	return s.withLoss(ctx, found)
}

// MostSelected is how many of a selector's newest receipts NewestWithLoss looks at.
const MostSelected = 50_000

// NewestWithLoss returns, for each series that the selector matches, the
// receipts of its newest run, followed by those that hold their loss. matched
// also counts what is older, retracted or in no series.
// Each value of a key in apart, such as the build, counts as a series of its own.
func (s *Store) NewestWithLoss(ctx context.Context, selector receipts.Selector, apart ...string) (found []receipts.Receipt, matched int, err error) {
	rows, _ := s.pool.Query(ctx, `select name from benchd_private.runs where kind not in ('run', 'import')`)
	outside := map[string]bool{}
	var name string
	if _, err := pgx.ForEachRow(rows, []any{&name}, func() error { outside[name] = true; return nil }); err != nil {
		return nil, 0, err
	}
	newest := map[string]string{}
	err = s.Each(ctx, Filter{Selector: selector, Limit: MostSelected}, func(r receipts.Receipt) error {
		if matched++; r.Retracted != "" || outside[r.Run] {
			return nil
		}
		workload := r.Conditions.Of(receipts.Workload, receipts.Machine).Significant()
		for _, key := range apart {
			if receipts.ClassOf(key) != receipts.Workload {
				workload.Set(key, r.Conditions[key])
			}
		}
		// A later run that fitted other layers takes the place of an earlier one.
		if r.Observations[receipts.ObservedFitted] == true {
			workload["n_gpu_layers"] = "fit"
		}
		if r.Observations[receipts.ObservedExpertsFitted] == true {
			workload["n_cpu_moe"] = "fit"
		}
		series := fmt.Sprintf("%q %q %q", r.Metric, r.Lane, workload)
		if newest[series] = cmp.Or(newest[series], r.Run); newest[series] == r.Run {
			found = append(found, r)
		}
		return nil
	})
	if err != nil {
		return nil, 0, err
	}
	slices.Reverse(found)
	found, err = s.withLoss(ctx, found)
	return found, matched, err
}

func (s *Store) withLoss(ctx context.Context, found []receipts.Receipt) ([]receipts.Receipt, error) {
	seen := map[string]bool{}
	for _, r := range found {
		seen[r.ID] = true
	}
	var wanted []string
	for _, r := range found {
		wanted = append(wanted, slices.DeleteFunc(r.LossReceipts(), func(id string) bool { return seen[id] })...)
	}
	if len(wanted) == 0 {
		return found, nil
	}
	losses, err := s.withIDs(ctx, wanted, false)
	return append(found, losses...), err
}

// Matching returns a selector's receipts, newest first. That there are none is no error.
func (s *Store) Matching(ctx context.Context, selector receipts.Selector) ([]receipts.Receipt, error) {
	found, err := s.List(ctx, Filter{Selector: selector})
	if _, none := errors.AsType[*QueryError](err); none {
		return nil, nil
	}
	return found, err
}
