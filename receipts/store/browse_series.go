package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/benchd-dev/benchd/receipts"
)

// A SeriesEntry is a line of the list of series.
type SeriesEntry struct {
	ID         string
	Conditions receipts.Conditions
	Metric     string
	Lane       string
	// Recent holds the medians of the latest runs that have one, oldest first.
	Recent []float64
	// The rest is of the newest run. LastAt is nil if it is undated, and Failures counts the launches without a result.
	LastAt       *time.Time
	OK, Failures int
	Backends     string
}

// BrowseSeries returns the series that have a matching receipt, in the order of
// model, machine, quant and test. It starts after the one with the given ID, if any.
func (s *Store) BrowseSeries(ctx context.Context, selector receipts.Selector, after string, limit int) ([]SeriesEntry, error) {
	ids, err := s.seriesAfter(ctx, selector, after, limit)
	if err != nil {
		return nil, err
	}
	rows, _ := s.pool.Query(ctx, `
		select shown.series::text, w.conditions, w.metric, w.lane, coalesce(recent.medians, '{}'), recent.last_at, coalesce(recent.ok, 0), coalesce(recent.failures, 0),
			coalesce((select conditions ->> 'backends' from benchd_private.contexts where id = recent.context), '')
		from unnest($1::uuid[]) with ordinality as shown (series, place)
		cross join lateral (select * from benchd_private.workloads where series = shown.series limit 1) w
		cross join lateral (
			select array_agg(median order by age desc) filter (where median is not null) as medians, max(at) as last_at,
				min(ok) filter (where age = 1) as ok, min(failures) filter (where age = 1) as failures,
				-- A launch that failed may not have named its backend.
				(array_agg(context order by ok = 0, age))[1] as context
			from (
				select percentile_cont(0.5) within group (order by r.value) filter (where r.status = 'ok') as median, max(r.measured_at) as at,
					count(*) filter (where r.status = 'ok') as ok, count(*) filter (where r.status <> 'ok') as failures,
					coalesce(max(r.context_id) filter (where r.status = 'ok'), max(r.context_id)) as context,
					row_number() over (order by max(r.measured_at) desc nulls last, r.run_id desc) as age
				from benchd_private.workloads member cross join lateral (
					select r.id, r.run_id, r.context_id, r.form_id, r.value, r.measured_at,
						case when `+measuredNothing+` then 'failed' else r.status end as status
					from benchd_private.receipts r
					where r.workload_id = member.id and r.status <> 'skipped' and r.run_id not in (`+outsideSeries+`)
					order by r.measured_at desc nulls last limit 150) r
				where member.series = shown.series and r.id not in (select receipt_id from benchd_private.standing_retractions)
					and (r.status = 'ok' or not `+retried+`)
				group by r.run_id order by age limit 30) runs) recent
		order by place`, ids)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[SeriesEntry])
}

// seriesOrder sorts rows of workloads. Those of one series have the same values in it.
const seriesOrder = `model is null, coalesce(model, ''), coalesce(gpu, ''), coalesce(host, ''), coalesce(quant, ''), coalesce(test, ''), lane, metric, series`

func (s *Store) seriesAfter(ctx context.Context, selector receipts.Selector, after string, limit int) ([]string, error) {
	if after != "" && new(pgtype.UUID).Scan(after) != nil {
		return nil, &QueryError{fmt.Sprintf("no series has the ID %q", after)}
	}
	var naming, others receipts.Selector
	for _, term := range selector {
		class := receipts.ClassOf(term.Key())
		if receipts.CheckKey(term.Key()) == nil && (class == receipts.Workload || class == receipts.Machine) {
			naming = append(naming, term)
		} else {
			others = append(others, term)
		}
	}
	var onWorkloads, onReceipts string
	err := s.pool.QueryRow(ctx, `
		select benchd_private.predicate(benchd_private.terms($1)), benchd_private.predicate(benchd_private.terms($2)),
			benchd_private.require_match(benchd_private.terms($1) || benchd_private.terms($2))`,
		receipts.Storable(naming.String()), receipts.Storable(others.String())).Scan(&onWorkloads, &onReceipts, nil)
	if err != nil {
		return nil, asked(err)
	}
	// "offset 0" keeps a receipt from being looked for before its workload is reached.
	search := func(workloads []int32, proof string, among *int) ([]string, error) {
		rows, _ := s.pool.Query(ctx, `
			select series::text from (
				select series, array_agg(workload_id) as members from (select *, id as workload_id from benchd_private.workloads) r
				where `+onWorkloads+` and ($4::int[] is null or workload_id = any($4))
					and ($1::uuid is null or (`+seriesOrder+`) > (select `+seriesOrder+` from benchd_private.workloads where series = $1 limit 1))
				group by `+seriesOrder+` order by `+seriesOrder+` limit $2 offset 0) w
			where exists (
				select from benchd_private.receipts r
				where r.workload_id = any(w.members) and r.run_id not in (select id from benchd_private.runs where kind = 'ab') and `+proof+` offset 0)
			limit $3`, s.replanned(), text(after), among, limit, workloads)
		return pgx.CollectRows(rows, pgx.RowTo[string])
	}
	// Where most series match, trying the next ones in turn is quickest. Where
	// few do, it is quickest to start from their receipts.
	proof := onReceipts
	if slices.ContainsFunc(others, isOfBuildOrEnvironment) {
		// "is true" keeps this from becoming a join, so the contexts are looked up once and not for each receipt.
		proof = "(" + proof + ") is true"
	}
	ids, err := search(nil, proof, new(2*limit))
	if err != nil || len(ids) == limit {
		return ids, err
	}
	var workloads []int32
	if len(others) > 0 {
		err = s.pool.QueryRow(ctx, `select array(select distinct workload_id from benchd_private.receipts r where `+onWorkloads+` and `+onReceipts+`)`,
			s.replanned()).Scan(&workloads)
	}
	if err != nil {
		return nil, err
	}
	return search(workloads, "true", nil)
}

func isOfBuildOrEnvironment(term receipts.Term) bool {
	class := receipts.ClassOf(term.Key())
	return class == receipts.Build || class == receipts.Environment
}

// SeriesOfReceipt returns the series that a receipt is in, or "" if it is in none.
func (s *Store) SeriesOfReceipt(ctx context.Context, id string) (series string, err error) {
	err = s.pool.QueryRow(ctx, `select coalesce(series::text, '') from benchd.receipts where id = $1`, id).Scan(&series)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil
	}
	return series, err
}
