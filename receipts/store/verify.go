package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
)

// A Damage is a receipt that is no longer what was stored.
type Damage struct {
	ID      string `json:"id"`
	Run     string `json:"run"`
	Problem string `json:"problem"`
}

// Verify hashes each matching receipt again, with its conditions, command and
// output, and calls damaged for each whose hash is not the one stored with it,
// or whose output is missing.
func (s *Store) Verify(ctx context.Context, selector receipts.Selector, damaged func(Damage)) (checked int, err error) {
	err = s.eachStored(ctx, Filter{Selector: selector, Output: true}, func(r *storedRow) error {
		checked++
		digest, err := r.Digest()
		switch output := outputOf(r.Receipt); {
		case err != nil || key(digest[:16]) != r.digest:
			damaged(Damage{r.ID, r.Run, "its values or conditions have changed"})
		case r.output != nil && (output == nil || output.key != *r.output):
			damaged(Damage{r.ID, r.Run, "its raw output or telemetry has changed"})
		}
		return nil
	})
	if err != nil {
		return checked, err
	}
	return checked, s.findLostOutputs(ctx, selector, damaged)
}

func (s *Store) findLostOutputs(ctx context.Context, selector receipts.Selector, damaged func(Damage)) error {
	predicate, err := s.predicate(ctx, selector)
	if err != nil {
		return err
	}
	rows, _ := s.pool.Query(ctx, `
		select r.id, run.name from benchd_private.receipts r join benchd_private.runs run on run.id = r.run_id
		where `+predicate+` and r.output_key is not null and not exists (select from benchd_private.outputs where key = r.output_key)
			and r.run_id > (select coalesce(pruned_through, 0) from benchd_private.retention)
		order by r.measured_at desc nulls last, r.id`, pgx.QueryExecModeExec)
	lost := Damage{Problem: "its raw output is gone, and the retention did not take it"}
	_, err = pgx.ForEachRow(rows, []any{&lost.ID, &lost.Run}, func() error { damaged(lost); return nil })
	return err
}
