package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// A FailingSweep is one on a host or in a pool, whose newest finished runs have no result.
type FailingSweep struct {
	Sweep, Place string
	// Starts are those runs', newest first.
	Starts []time.Time
	// Newest is its last run, and Receipt and Reason are those of a failure in it.
	Newest, Receipt, Reason string
}

// SweepsThatOnlyFail looks at the runs since a time, and leaves out the failures that an alert on a series stands for.
// A sweep whose cells are all skipped has not failed.
func SweepsThatOnlyFail(ctx context.Context, tx pgx.Tx, since time.Time) ([]FailingSweep, error) {
	rows, _ := tx.Query(ctx, `
		with ended as materialized (
			select id, name, sweep, host, started_at from benchd_private.runs
			where kind = 'run' and sweep is not null and host is not null and started_at > $1 and finished_at is not null and not interrupted and not misdated
		), places as materialized (
			select sweep, host, coalesce((
				select conditions ->> 'pool' from benchd_private.workloads
				where id = (select workload_id from benchd_private.receipts where run_id = newest.id limit 1)), host) as place
			from (select distinct on (sweep, host) * from ended order by sweep, host, started_at desc) newest
		)
		select s.sweep, s.place, s.starts[:failing.runs], s.newest, failure.id, coalesce(failure.reason, failure.status)
		from (
			select sweep, place, array_agg(started_at order by started_at desc) as starts, array_agg(id order by started_at desc) as ids,
				(array_agg(name order by started_at desc))[1] as newest
			from ended join places using (sweep, host) group by 1, 2) s
		cross join lateral (
			select coalesce((
				select n::int - 1 from unnest(s.ids) with ordinality as newest_first (run, n)
				where exists (select from benchd_private.receipts where run_id = run and status = 'ok' offset 0) order by n limit 1), cardinality(s.ids)) as runs
			offset 0) failing
		cross join lateral (
			select id, reason, status from benchd_private.receipts r
			where failing.runs > 0 and run_id = s.ids[1] and status not in ('ok', 'skipped')
				and not exists (select from benchd_private.standing_retractions where receipt_id = r.id) limit 1) failure
		where not exists (
			select from benchd_private.alerts a join benchd_private.alert_series m on m.alert_id = a.id
			join benchd_private.receipts r on r.id = m.step ->> 'receipt'
			where a.kind = 'failed' and m.recovered_at is null and r.run_id = any(s.ids[:failing.runs]))`, since)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[FailingSweep])
}
