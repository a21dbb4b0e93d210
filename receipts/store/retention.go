package store

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// A Retention says how long raw output and telemetry are kept, and what is kept now.
type Retention struct {
	// Days is nil if they are kept for ever.
	Days *int `json:"days"`
	// Outputs are fewer than launches where several printed the same.
	Outputs int64 `json:"outputs"`
	// Bytes is their room on disk. Postgres reuses what pruning frees, and does not give it back.
	Bytes int64 `json:"bytes"`
}

// Retention returns the setting.
func (s *Store) Retention(ctx context.Context) (r Retention, err error) {
	err = s.pool.QueryRow(ctx, `
		select days, (select count(*) from benchd_private.outputs), pg_total_relation_size('benchd_private.outputs')
		from benchd_private.retention`).Scan(&r.Days, &r.Outputs, &r.Bytes)
	return r, err
}

// SetRetention changes the setting and applies it at once. It returns how many
// launches lost their output.
func (s *Store) SetRetention(ctx context.Context, days *int) (int64, error) {
	if _, err := s.pool.Exec(ctx, `update benchd_private.retention set days = $1, pruned_at = null`, days); err != nil {
		return 0, err
	}
	return s.pruneOutputs(ctx)
}

// pruneOutputs applies the retention, unless that was done in the last 20 hours.
func (s *Store) pruneOutputs(ctx context.Context) (pruned int64, err error) {
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		due, err := tx.Exec(ctx, `
			update benchd_private.retention set pruned_at = now()
			where days is not null and (pruned_at is null or pruned_at < now() - interval '20 hours')`)
		if err != nil || due.RowsAffected() == 0 {
			return err
		}
		// A recent launch may have printed the very same as an old one.
		return tx.QueryRow(ctx, `
			with deleted as (
				delete from benchd_private.outputs o where stored_at < benchd_private.retained_since() and not exists (
					select from benchd_private.receipts r where r.output_key = o.key and r.measured_at >= benchd_private.retained_since())
				returning key)
			update benchd_private.retention
			set pruned_through = greatest(pruned_through, (select max(r.run_id) from deleted join benchd_private.receipts r on r.output_key = deleted.key))
			returning (select count(*) from deleted)`).Scan(&pruned)
	})
	return pruned, err
}
