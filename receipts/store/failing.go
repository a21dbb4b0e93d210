package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// A FailingSweep is one on a host, none of whose finished runs has a result.
type FailingSweep struct {
	Sweep, Host string
	Runs        int
	Since       time.Time
	// Newest is its last run, and Receipt and Reason are those of a failure in it.
	Newest, Receipt, Reason string
}

// SweepsThatOnlyFail looks at the runs since a time. A sweep whose cells are all skipped has not failed.
func SweepsThatOnlyFail(ctx context.Context, tx pgx.Tx, since time.Time) ([]FailingSweep, error) {
	rows, _ := tx.Query(ctx, `
		select s.sweep, s.host, cardinality(s.ids), s.since, s.newest, failure.id, coalesce(failure.reason, failure.status)
		from (
			select sweep, host, min(started_at) as since, array_agg(id order by started_at desc) as ids, (array_agg(name order by started_at desc))[1] as newest
			from benchd_private.runs
			where kind = 'run' and sweep is not null and host is not null and started_at > $1 and finished_at is not null and not interrupted and not misdated
			group by 1, 2) s
		cross join lateral (
			select id, reason, status from benchd_private.receipts r
			where run_id = s.ids[1] and status not in ('ok', 'skipped')
				and not exists (select from benchd_private.standing_retractions where receipt_id = r.id) limit 1) failure
		where not exists (select from unnest(s.ids) run where exists (select from benchd_private.receipts where run_id = run and status = 'ok' offset 0))`, since)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[FailingSweep])
}
