package tracking

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	// checkLock makes checks take turns, so that two cannot raise one alert.
	checkLock = 0x62656e636866
	// A check reads recentRuns of a series besides the new ones. After the first
	// run of a week it reads yearOfRuns, for a drift too slow to show in those.
	recentRuns, yearOfRuns = 100, 400
)

// Options say how to check.
type Options struct {
	// MarginPct, if not nil, replaces each sweep's own margin.
	MarginPct *float64
	// All checks every series from its start, and not only those with new runs.
	All bool
}

// A Result says what a check did.
type Result struct {
	// Series and Points count what it read.
	Series, Points int
	// Raised and Closed are alerts. Queued are confirmations and bisections.
	Raised, Closed []int64
	Queued         []string
}

// A checker is one check, which is one transaction.
type checker struct {
	Result
	Options
	tx    pgx.Tx
	queue *queue.Queue
	now   time.Time
	// origins are keyed by run.
	origins map[string]*origin
}

// Check brings the alerts in line with the receipts: it reads the series that
// have new or retracted runs, acts on the confirmations and bisections that
// have ended, and looks for silence. Any number of processes may call it.
func Check(ctx context.Context, db *store.Store, options Options) (Result, error) {
	q, err := queue.Open(db)
	if err != nil {
		return Result{}, err
	}
	c := &checker{Options: options, queue: q, origins: map[string]*origin{}}
	err = pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error {
		c.tx = tx
		// Compiling a query would take longer than running it.
		err := tx.QueryRow(ctx, `select pg_advisory_xact_lock($1), set_config('jit', 'off', true), now()`, checkLock).Scan(nil, nil, &c.now)
		for _, step := range []func(context.Context) error{c.settleJobs, c.checkSeries, c.checkSilence} {
			if err == nil {
				err = step(ctx)
			}
		}
		return err
	})
	if err != nil {
		return Result{}, err
	}
	return c.Result, nil
}

// Due reports, at little cost, whether Check has runs or jobs to look at.
func Due(ctx context.Context, db *store.Store) (due bool, err error) {
	err = db.Pool().QueryRow(ctx, `
		select exists (select from benchd_private.unchecked_runs u where `+runHasEnded+`)
			or exists (select from benchd_private.alerts a where a.awaits is not null and `+jobHasEnded+`)`).Scan(&due)
	return due, err
}

const (
	runHasEnded = `(select finished_at is not null or kind = 'import' from benchd_private.runs where id = u.run_id)`
	jobHasEnded = `not exists (select from benchd_private.jobs j where j.run = a.awaits and j.finished_at is null)`
)

func (c *checker) checkSeries(ctx context.Context) error {
	rows, _ := c.tx.Query(ctx, `
		with taken as (
			delete from benchd_private.unchecked_runs where run_id in (
				select run_id from benchd_private.unchecked_runs u where `+runHasEnded+` for update skip locked)
			returning run_id)
		select id, name from benchd_private.runs where kind <> 'ab' and ($1 or id = any(array(select run_id from taken)))`, c.All)
	var runs []int32
	isNew := map[string]bool{}
	var id int32
	var name string
	_, err := pgx.ForEachRow(rows, []any{&id, &name}, func() error {
		runs, isNew[name] = append(runs, id), true
		return nil
	})
	if err != nil || len(runs) == 0 {
		return err
	}
	spans, err := c.spansOf(ctx, runs)
	if err != nil {
		return err
	}
	var all judgement
	var nameless []store.Point
	err = store.EachSpan(ctx, c.tx, spans, func(some []store.Series) error {
		for i := range some {
			// Half a run is no point yet.
			points := some[i].Points
			for len(points) > 0 && points[len(points)-1].Unfinished {
				points = points[:len(points)-1]
			}
			some[i].Points, c.Series, c.Points = points, c.Series+1, c.Points+len(points)
			if len(points) > 0 && !slices.ContainsFunc(points, func(p store.Point) bool { return p.NOK > 0 }) {
				nameless = append(nameless, slices.DeleteFunc(slices.Clone(points), func(p store.Point) bool { return !isNew[p.Run] })...)
			}
		}
		return c.judge(ctx, some, &all)
	})
	if err == nil {
		err = c.judgeNameless(ctx, nameless, &all)
	}
	if err == nil {
		err = c.update(ctx, all.changed)
	}
	if err != nil {
		return err
	}
	return c.raise(ctx, all.found)
}

// spansOf says how much to read of each series that these runs have added to.
// One that has nothing older is read whole, which saves looking for where to begin.
func (c *checker) spansOf(ctx context.Context, runs []int32) ([]store.Span, error) {
	rows, _ := c.tx.Query(ctx, `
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
		group by w.series order by min(w.id)`, pgx.QueryExecModeDescribeExec, runs, recentRuns, yearOfRuns, c.All)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[store.Span])
}

func (c *checker) judge(ctx context.Context, some []store.Series, all *judgement) error {
	ids := make([]string, len(some))
	for i, series := range some {
		ids[i] = series.ID
	}
	members, err := c.members(ctx, `m.series = any($1::uuid[])`, ids)
	if err != nil {
		return err
	}
	bySeries := map[string][]member{}
	for _, m := range members {
		bySeries[m.step.Series] = append(bySeries[m.step.Series], m)
	}
	for _, series := range some {
		var newest string
		if n := len(series.Points); n > 0 {
			newest = series.Points[n-1].Run
		}
		from, err := c.originOf(ctx, newest)
		if err != nil {
			return err
		}
		judged := judgeSeries(series, bySeries[series.ID], from.alerts.MarginPct, from.confirms())
		if all.changed = append(all.changed, judged.changed...); !from.alerts.Off {
			all.found = append(all.found, judged.found...)
		}
	}
	return nil
}

// judgeNameless deals with failures that have a series of their own, since
// what would have named them, such as the test or the metric, is only printed
// by a launch that works. They count for the series that have all of their
// conditions, ran in the sweep's run before, and are missing from this one.
func (c *checker) judgeNameless(ctx context.Context, nameless []store.Point, all *judgement) error {
	failuresOf := map[string][]store.Point{}
	var spans []store.Span
	for _, failure := range nameless {
		rows, _ := c.tx.Query(ctx, `
			with failure as (
				-- A command may find a GPU by itself, which only its output tells.
				select r.run_id, r.label, case when w.significant ->> 'gpu_count' = '0' then w.significant - 'gpu_count' else w.significant end as significant, w.lane, (
					select id from benchd_private.runs earlier
					where (earlier.sweep, earlier.host) is not distinct from (run.sweep, run.host) and earlier.kind = run.kind
						and earlier.started_at < run.started_at order by started_at desc limit 1) as run_before
				from benchd_private.receipts r
				join benchd_private.workloads w on w.id = r.workload_id
				join benchd_private.runs run on run.id = r.run_id where r.id = $1)
			select distinct w.series::text from failure
			join benchd_private.receipts r on r.run_id = failure.run_before and r.status = 'ok' and r.label is not distinct from failure.label
			join benchd_private.workloads w on w.id = r.workload_id and w.significant @> failure.significant and w.lane = failure.lane
			where not exists (select from benchd_private.receipts own where own.run_id = failure.run_id and own.workload_id = w.id)`,
			failure.Receipt)
		heirs, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return err
		}
		for _, heir := range heirs {
			if failuresOf[heir] == nil {
				spans = append(spans, store.Span{Series: heir, Newest: 1})
			}
			failuresOf[heir] = append(failuresOf[heir], failure)
		}
	}
	var judged judgement
	err := store.EachSpan(ctx, c.tx, spans, func(some []store.Series) error {
		for i := range some {
			some[i].Points = append(some[i].Points, failuresOf[some[i].ID]...)
			slices.SortStableFunc(some[i].Points, func(a, b store.Point) int { return a.At.Compare(b.At) })
		}
		return c.judge(ctx, some, &judged)
	})
	all.found = append(all.found, slices.DeleteFunc(judged.found, func(f finding) bool { return f.kind != receipts.AlertFailed })...)
	return err
}
