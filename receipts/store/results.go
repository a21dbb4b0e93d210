package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

// RunNamed returns the run with this ID, else the newest run of the sweep with
// this name. With "" it returns the newest run of all that is no A/B.
func (s *Store) RunNamed(ctx context.Context, name string) (receipts.Run, error) {
	var id string
	err := s.pool.QueryRow(ctx, `
		select name from benchd_private.runs run
		where name = $1 or ($1 in (sweep, '') and kind in ('run', 'import') and exists (select from benchd_private.receipts where run_id = run.id))
		order by name = $1 desc, started_at desc, id desc limit 1`, receipts.Storable(name)).Scan(&id)
	switch {
	case err == nil:
		return s.Run(ctx, id)
	case !errors.Is(err, pgx.ErrNoRows):
		return receipts.Run{}, err
	}
	rows, _ := s.pool.Query(ctx, `
		select distinct unnest(array_remove(array[name, sweep], null))
		from (select name, sweep from benchd_private.runs order by id desc limit 200) newest`)
	known, err := pgx.CollectRows(rows, pgx.RowTo[string])
	switch {
	case err != nil:
		return receipts.Run{}, err
	case name == "" || len(known) == 0:
		return receipts.Run{}, &QueryError{`there is no run yet; make one with "benchd run SWEEP" or "benchd demo"`}
	}
	return receipts.Run{}, &QueryError{fmt.Sprintf("%q is no run's ID, no sweep that has run and no key=value; %s", name, suggest.Hint(name, known))}
}

// OfRunWithLoss is OfRun followed by the receipts of earlier runs that hold the
// loss of the run's model files.
func (s *Store) OfRunWithLoss(ctx context.Context, run string) ([]receipts.Receipt, error) {
	found, err := s.OfRun(ctx, run)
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
func (s *Store) NewestWithLoss(ctx context.Context, selector receipts.Selector) (found []receipts.Receipt, matched int, err error) {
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
		// A later run that fitted other layers takes the place of an earlier one.
		if r.Observations[receipts.ObservedFitted] == true {
			workload["n_gpu_layers"] = "fit"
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
	for _, r := range slices.Clone(found) {
		for _, id := range r.LossReceipts() {
			if seen[id] {
				continue
			}
			seen[id] = true
			loss, err := s.Matching(ctx, receipts.Selector{receipts.Is("id", id)})
			if err != nil {
				return nil, err
			}
			found = append(found, loss...)
		}
	}
	return found, nil
}

// Matching returns a selector's receipts, newest first. That there are none is no error.
func (s *Store) Matching(ctx context.Context, selector receipts.Selector) ([]receipts.Receipt, error) {
	found, err := s.List(ctx, Filter{Selector: selector})
	if _, none := errors.AsType[*QueryError](err); none {
		return nil, nil
	}
	return found, err
}
