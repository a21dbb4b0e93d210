package store

import (
	"context"

	"github.com/benchd-dev/benchd/receipts"
)

// Retract takes the matching receipts out of the statistics, and returns how
// many were not out already.
func (s *Store) Retract(ctx context.Context, selector receipts.Selector, reason, by string) (int64, error) {
	predicate, err := s.predicate(ctx, selector)
	if err != nil {
		return 0, err
	}
	tag, err := s.pool.Exec(ctx, `
		insert into benchd_private.retractions (receipt_id, reason, retracted_by)
		select r.id, $1, $2 from benchd_private.receipts r where `+predicate+` on conflict do nothing`,
		receipts.Storable(reason), receipts.Storable(by))
	return tag.RowsAffected(), err
}

// Reinstate undoes the retractions of the matching receipts, which stay on
// record, and returns how many there were.
func (s *Store) Reinstate(ctx context.Context, selector receipts.Selector) (int64, error) {
	predicate, err := s.predicate(ctx, selector)
	if err != nil {
		return 0, err
	}
	tag, err := s.pool.Exec(ctx, `
		update benchd_private.retractions set undone_at = now()
		where undone_at is null and receipt_id in (select r.id from benchd_private.receipts r where `+predicate+`)`)
	return tag.RowsAffected(), err
}
