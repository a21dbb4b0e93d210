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

// These test a receipt r, the second against the receipt "shown".
const (
	isStandingFailure = `r.status not in ('ok', 'skipped') and not exists (select from benchd_private.standing_retractions where receipt_id = r.id)`
	isOfShownSeries   = `r.workload_id in (select id from benchd_private.workloads
		where series = (select series from benchd_private.workloads where id = shown.workload_id))`
)

// SweepsThatOnlyFail looks at the runs since a time. It leaves out the failures that alerts stand for:
// shown are the receipts of all alerts whose series have not recovered, and active those of the open ones.
// A run that is all skipped or retracted counts neither way.
func SweepsThatOnlyFail(ctx context.Context, tx pgx.Tx, since time.Time, shown, active []string) ([]FailingSweep, error) {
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
		select s.sweep, s.place, f.starts, f.names[1], f.failures[1], f.reasons[1]
		from (select sweep, place, array_agg(id order by started_at desc) as ids from ended join places using (sweep, host) group by 1, 2) s
		cross join lateral (
			select s.ids[:coalesce((
				select n::int - 1 from unnest(s.ids) with ordinality as newest_first (run, n)
				where exists (select from benchd_private.receipts where run_id = run and status = 'ok' offset 0) order by n limit 1), cardinality(s.ids))] as ids
			offset 0) fruitless
		cross join lateral (
			select array_agg(run.id order by n) as ids, array_agg(run.started_at order by n) as starts, array_agg(run.name order by n) as names,
				array_agg(failure.id order by n) as failures, array_agg(coalesce(failure.reason, failure.status) order by n) as reasons
			from unnest(fruitless.ids) with ordinality as newest_first (id, n)
			join benchd_private.runs run using (id)
			cross join lateral (select * from benchd_private.receipts r where run_id = run.id and `+isStandingFailure+` limit 1) failure) f
		where f.ids is not null and not exists (
			select from benchd_private.receipts shown where shown.id = any($2) and shown.run_id = any(s.ids)
				-- An alert that was closed speaks only for the series that it showed.
				and (shown.id = any($3) and shown.run_id = any(f.ids) or exists (
					select from benchd_private.receipts r where r.run_id = f.ids[1] and `+isOfShownSeries+`)))`, since, shown, active)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[FailingSweep])
}

// FailuresThatAreWithdrawn returns those among some retracted ones after which their sweep has no other in their series.
func FailuresThatAreWithdrawn(ctx context.Context, tx pgx.Tx, retracted []string) ([]string, error) {
	rows, _ := tx.Query(ctx, `
		select id from benchd_private.receipts shown where id = any($1) and not exists (
			select from benchd_private.receipts r join benchd_private.runs run on run.id = r.run_id
			where run.sweep is not distinct from (select sweep from benchd_private.runs where id = shown.run_id)
				and r.measured_at < shown.measured_at is not true and `+isOfShownSeries+` and `+isStandingFailure+`)`, retracted)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
