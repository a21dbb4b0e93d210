package store

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Summarise brings up to date the summaries by which large comparisons save time.
// Answers are the same without them, so a failure is left for the next call to mend.
func (s *Store) Summarise(ctx context.Context) {
	// Under a stricter level it would not see all that came before its locks.
	_ = pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `select benchd_private.summarise()`)
		return err
	})
}
