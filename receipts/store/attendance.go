package store

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
)

// An Attendee is a series that has worked in one of the recent runs of a sweep on a host.
type Attendee struct {
	ID string
	// Launch is equal for series that come of one launch, or may. It is the series'
	// own if benchd asks for each test, since then one that is absent was not asked for.
	Launch string
	// Runs are the places, oldest first, of those in which it has a receipt.
	Runs []int
}

// EachAttendance visits the sweeps that these runs belong to, with the IDs of their recent
// runs, oldest first. It passes over those whose last run has every series, as on most nights.
func EachAttendance(ctx context.Context, tx pgx.Tx, runs Runs, visit func(runs []string, series []Attendee) error) error {
	// A night's results may come as hundreds of runs.
	rows, _ := tx.Query(ctx, `
		select array_agg(id order by started_at, id), array_agg(name::text order by started_at, id), kind = 'import' from (
			select id, name, sweep, host, kind, started_at, row_number() over same as place, first_value(started_at) over same as newest,
				bool_or(id in (select unnest($1::int[]))) over (partition by sweep, host, kind) as asked
			from benchd_private.runs
			where kind <> 'ab' and (finished_at is not null or kind = 'import') and not interrupted and started_at <= `+present+` and not misdated
			window same as (partition by sweep, host, kind order by started_at desc, id desc)) runs
		where asked and (place <= 40 or place <= 2000 and started_at > newest - interval '40 days')
		group by sweep, host, kind having count(*) > 1 order by min(id)`, slices.Collect(maps.Values(runs)))
	sweeps, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		IDs      []int32
		Names    []string
		Imported bool
	}])
	if err != nil {
		return err
	}
	for _, sweep := range sweeps {
		rows, _ := tx.Query(ctx, `
			select w.series::text,
				case when $2 then concat(w.lane, ' ', w.host) when w.runner = 'command' then concat(w.lane, ' ', min(seen.label)) else w.series::text end,
				array_agg(distinct seen.place - 1 order by seen.place - 1)
			from unnest($1::int[]) with ordinality run (id, place)
			cross join lateral (
				select run.place, workload_id, bool_or(status = 'ok') as worked, min(label) as label from benchd_private.receipts r
				where run_id = run.id and not exists (select from benchd_private.standing_retractions x where x.receipt_id = r.id)
				group by workload_id) seen
			join benchd_private.workloads w on w.id = seen.workload_id
			group by w.series, w.lane, w.host, w.runner having bool_or(worked) order by min(w.id)`, sweep.IDs, sweep.Imported)
		series, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Attendee])
		if err == nil && slices.ContainsFunc(series, func(s Attendee) bool { return s.Runs[len(s.Runs)-1] < len(sweep.IDs)-1 }) {
			err = visit(sweep.Names, series)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
