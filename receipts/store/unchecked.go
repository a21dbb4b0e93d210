package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// These serve the checking of alerts, which is one transaction.

const runHasEnded = `(select (finished_at is not null or kind = 'import') and (coalesce(finished_at, started_at) <= ` + present + ` or misdated)
	from benchd_private.runs where id = u.run_id)`

// HasUncheckedRuns reports, at little cost, whether TakeUncheckedRuns would find any.
func (s *Store) HasUncheckedRuns(ctx context.Context) (has bool, err error) {
	err = s.pool.QueryRow(ctx, `select exists (select from benchd_private.unchecked_runs u where `+runHasEnded+`)`).Scan(&has)
	return has, err
}

// Runs maps the IDs of some runs to their rows in the database.
type Runs map[string]int32

// TakeUncheckedRuns returns the ended runs that have gained or lost receipts since it last did, or all runs.
func TakeUncheckedRuns(ctx context.Context, tx pgx.Tx, all bool) (runs Runs, err error) {
	err = tx.QueryRow(ctx, `
		with taken as (
			delete from benchd_private.unchecked_runs where run_id in (
				select run_id from benchd_private.unchecked_runs u where `+runHasEnded+` for update skip locked)
			returning run_id)
		select json_object_agg(name, id) from benchd_private.runs where kind <> 'ab' and ($1 or id = any(array(select run_id from taken)))`, all).Scan(&runs)
	return runs, err
}

// A MisdatedRun is dated in the future, by more than a time zone explains.
type MisdatedRun struct {
	Sweep, Host string
	StoredAt    time.Time
}

// LastRunsThatAreMisdated returns those stored since a time, after which their sweep has stored no other on their host.
func LastRunsThatAreMisdated(ctx context.Context, tx pgx.Tx, since time.Time) ([]MisdatedRun, error) {
	rows, _ := tx.Query(ctx, `
		select coalesce(sweep, ''), coalesce(host, ''), stored_at from benchd_private.runs run
		where misdated and kind <> 'ab' and stored_at > $1 and not exists (
			select from benchd_private.runs later where (later.sweep, later.host) is not distinct from (run.sweep, run.host) and later.id > run.id)`, since)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[MisdatedRun])
}

// SpansOf says how much to read of each series that these runs have added to: recent
// runs besides them, or weekly after the first run of a week. One that has nothing
// older is read whole, which saves looking for where to begin.
func SpansOf(ctx context.Context, tx pgx.Tx, runs Runs, whole bool, recent, weekly int) ([]Span, error) {
	rows, _ := tx.Query(ctx, `
		select w.series::text, case when $4 or max(older.at) is null then 0
			else least(sum(added.n), cardinality($1::int[]))::int
				+ case when max(older.at) < date_trunc('week', max(added.newest), 'UTC') then $3::int else $2::int end end
		from (
			select r.workload_id, count(*) as n, min(run.started_at) as oldest, max(run.started_at) as newest
			from benchd_private.runs run
			cross join lateral (select workload_id from benchd_private.receipts where run_id = run.id offset 0) r
			where run.id = any($1) group by 1) added
		join benchd_private.workloads w on w.id = added.workload_id
		left join lateral (
			select measured_at as at from benchd_private.receipts
			where workload_id = w.id and measured_at < added.oldest and run_id not in (select id from benchd_private.runs where kind = 'ab')
			order by measured_at desc nulls last limit 1) older on true
		group by w.series order by min(w.id)`, pgx.QueryExecModeDescribeExec, slices.Collect(maps.Values(runs)), recent, weekly, whole)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Span])
}

// SeriesLeftOutBy returns the series that have all of a failure's conditions, ran
// in the sweep's run before, and are missing from the failure's.
func SeriesLeftOutBy(ctx context.Context, tx pgx.Tx, failure string) ([]string, error) {
	rows, _ := tx.Query(ctx, `
		with failure as (
			-- A command may find a GPU by itself, which only its output tells.
			select r.run_id, r.label, case when w.significant ->> 'gpu_count' = '0' then w.significant - 'gpu_count' else w.significant end as significant, w.lane, (
				select id from benchd_private.runs earlier
				where (earlier.sweep, earlier.host) is not distinct from (run.sweep, run.host) and earlier.kind = run.kind
					and earlier.started_at < run.started_at and not misdated order by started_at desc limit 1) as run_before
			from benchd_private.receipts r
			join benchd_private.workloads w on w.id = r.workload_id
			join benchd_private.runs run on run.id = r.run_id where r.id = $1)
		select distinct w.series::text from failure
		join benchd_private.receipts r on r.run_id = failure.run_before and r.status = 'ok' and r.label is not distinct from failure.label
		join benchd_private.workloads w on w.id = r.workload_id and w.significant @> failure.significant and w.lane = failure.lane
		where not exists (select from benchd_private.receipts own where own.run_id = failure.run_id and own.workload_id = w.id)`,
		failure)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
