package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

// A Series is one workload on one machine through time.
type Series struct {
	// ID is the column "series" of the view receipts.
	ID string
	// Conditions are those of the workload and the machine.
	Conditions receipts.Conditions
	Metric     string
	// Better is corrected where it was stored as a wrong guess. Guessed is set if it still is a guess.
	Better  receipts.Direction
	Guessed bool
	Lane    string
	// Points are oldest first.
	Points []Point
}

// A Point is what one run measured for a series, without retracted receipts.
// A run that is dated in the future gives none.
type Point struct {
	Run   string
	Sweep string
	// Receipt is the ID of the run's first ok receipt, or else of its first
	// failure. At and Conditions are that receipt's.
	Receipt string
	At      time.Time
	// Undated is set if that receipt has no time. At is then that of its import.
	Undated bool
	// Conditions are those of the build and the environment. Points share them.
	Conditions receipts.Conditions
	// Value and PeakMemGB are medians over the ok receipts, and nil without any.
	Value     *float64
	PeakMemGB *float64
	NOK       int
	// NFailed counts the receipts that are failed, timeout or invalid, or give a time or a rate of 0, but for tries that were made again.
	NFailed int
	// Failure is the first of those.
	Failure string
	// StoredAt is by the database's clock.
	StoredAt time.Time
	// Unfinished is set while the run goes on, and if benchd was killed.
	Unfinished bool
}

// These bound the memory that reading many series takes.
const seriesAtOnce, mostShared = 250, 10_000

// A Span asks for part of a series.
type Span struct {
	Series string
	// Newest is how many of its newest runs to read at least; 0 reads all.
	Newest int
}

// Series returns one series with all its points. If there is none, the error is a QueryError.
func (s *Store) Series(ctx context.Context, id string) (found Series, err error) {
	if new(pgtype.UUID).Scan(id) == nil {
		err = EachSpan(ctx, s.pool, []Span{{Series: id}}, func(series []Series) error {
			if len(series) > 0 {
				found = series[0]
			}
			return nil
		})
	}
	if err == nil && found.ID == "" {
		err = &QueryError{fmt.Sprintf("no series has the ID %q", id)}
	}
	return found, err
}

// EachSeries visits the whole of every series that has a matching receipt, some
// hundreds at a time. A selector that matches nothing is a QueryError.
func (s *Store) EachSeries(ctx context.Context, selector receipts.Selector, visit func([]Series) error) error {
	predicate, err := s.predicate(ctx, selector)
	if err != nil {
		return err
	}
	rows, _ := s.pool.Query(ctx, `
		select w.series::text, 0 from benchd_private.workloads w
		where exists (select from benchd_private.receipts r where r.workload_id = w.id and `+predicate+`)
		group by w.series order by min(w.id)`, s.replanned())
	spans, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Span])
	if err != nil {
		return err
	}
	return EachSpan(ctx, s.pool, spans, visit)
}

// A Querier is a pool or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// EachSpan reads series, and visits some hundreds at a time. No query is open
// during a visit. It is quickest if the series of one sweep come together.
func EachSpan(ctx context.Context, db Querier, spans []Span, visit func([]Series) error) error {
	reader := seriesReader{db: db, runs: map[int32]Point{}, contexts: map[int32]receipts.Conditions{}}
	for some := range slices.Chunk(spans, seriesAtOnce) {
		if len(reader.runs)+len(reader.contexts) > mostShared {
			clear(reader.runs)
			clear(reader.contexts)
		}
		series, err := reader.read(ctx, some)
		if err == nil {
			err = visit(series)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A seriesReader remembers the runs and the conditions that series share.
type seriesReader struct {
	db Querier
	// runs holds the part of a point that its run decides, with the run's start as At.
	runs     map[int32]Point
	contexts map[int32]receipts.Conditions
}

// A reading is the part of a receipt that a point is made from.
type reading struct {
	run, context  int32
	id            string
	at            pgtype.Timestamptz
	ok            bool
	value, memory pgtype.Float8
}

// Clocks differ a little. What is dated later than the present counts once its time
// has come, as after a slip of the time zone. A misdated run never does: its
// place among the others is not known.
const (
	present       = `now() + interval '10 minutes'`
	outsideSeries = `select id from benchd_private.runs where kind = 'ab' or misdated`
)

// A launch that crashed before it had named its tests has a series of its own. It is
// a failure of each series that has all its conditions, and a point in that run.
const selectBlindFailures = `
	with blind as materialized (
		select w.significant - case when w.significant ->> 'gpu_count' = '0' then 'gpu_count' else '' end as significant, w.lane, w.id, r.run_id, r.id as receipt
		from benchd_private.forms f
		join benchd_private.receipts r on r.form_id = f.id and r.run_id = any($3) and r.status <> 'ok' and r.status <> 'skipped'
		join benchd_private.workloads w on w.id = r.workload_id
		where f.fixed ? 'tests_unknown' and not f.fixed ? 'retried'
			and not exists (select from benchd_private.standing_retractions x where x.receipt_id = r.id))
	select distinct wanted.position, blind.run_id, blind.receipt
	from unnest($1::int[], $2::int[]) as wanted (workload, position)
	join benchd_private.workloads w on w.id = wanted.workload
	join blind on w.id <> blind.id and w.lane = blind.lane and w.significant @> blind.significant`

// The newest runs are found by walking a workload's index backwards until
// enough have gone by. "offset 0" keeps the planner from trading those walks
// for a scan of all receipts.
const selectReadings = `
	select wanted.position, r.run_id, r.context_id, r.id, r.measured_at, r.status = 'ok', r.value, r.peak_mem_gb
	from unnest($1::int[], $2::int[], $3::int[]) as wanted (workload, position, newest)
	left join lateral (
		select measured_at from (
			select measured_at, run_id, lag(run_id) over (order by measured_at desc nulls last) as later_run
			from benchd_private.receipts where workload_id = wanted.workload and measured_at is not null and wanted.newest > 0
				and measured_at <= ` + present + ` and run_id not in (` + outsideSeries + `)) walk
		where run_id is distinct from later_run offset wanted.newest limit 1) cut on true
	cross join lateral (
		select run_id, context_id, form_id, id, measured_at, status, value, peak_mem_gb from benchd_private.receipts
		where workload_id = wanted.workload and measured_at > coalesce(cut.measured_at, '-infinity') and measured_at <= ` + present + `
		union all
		select run_id, context_id, form_id, id, measured_at, status, value, peak_mem_gb from benchd_private.receipts
		where workload_id = wanted.workload and measured_at is null offset 0) r
	where r.status <> 'skipped' and r.run_id not in (` + outsideSeries + `)
		and (r.status = 'ok' or not ` + retried + `)
		and not exists (select from benchd_private.standing_retractions x where x.receipt_id = r.id)`

func (r *seriesReader) read(ctx context.Context, spans []Span) ([]Series, error) {
	all, args, err := r.describe(ctx, spans)
	if err != nil {
		return nil, err
	}
	readings := make([][]reading, len(all))
	var position int32
	var next reading
	var newRuns, newContexts []int32
	rows, _ := r.db.Query(ctx, selectReadings, args...)
	_, err = pgx.ForEachRow(rows, []any{&position, &next.run, &next.context, &next.id, &next.at, &next.ok, &next.value, &next.memory}, func() error {
		if next.ok && next.value.Float64 <= 0 && receipts.IsTimeOrRate(all[position].Metric) {
			next.ok = false
		}
		readings[position] = append(readings[position], next)
		if _, known := r.runs[next.run]; !known {
			r.runs[next.run], newRuns = Point{}, append(newRuns, next.run)
		}
		if _, known := r.contexts[next.context]; !known {
			r.contexts[next.context], newContexts = nil, append(newContexts, next.context)
		}
		return nil
	})
	if err == nil {
		err = r.learn(ctx, newRuns, newContexts)
	}
	if err == nil {
		rows, _ = r.db.Query(ctx, selectBlindFailures, args[0], args[1], slices.Collect(maps.Keys(r.runs)))
		_, err = pgx.ForEachRow(rows, []any{&position, &next.run, &next.id}, func() error {
			if at := slices.IndexFunc(readings[position], func(own reading) bool { return own.run == next.run }); at >= 0 {
				readings[position] = append(readings[position], reading{run: next.run, context: readings[position][at].context, id: next.id, at: readings[position][at].at})
			}
			return nil
		})
	}
	for i := range all {
		all[i].Points = r.points(readings[i])
	}
	return all, err
}

// describe returns the series without their points, and the arguments of selectReadings.
func (r *seriesReader) describe(ctx context.Context, spans []Span) (all []Series, args []any, err error) {
	ids, depths := make([]string, len(spans)), make([]int, len(spans))
	for i, span := range spans {
		ids[i], depths[i] = span.Series, span.Newest
	}
	rows, _ := r.db.Query(ctx, `
		select w.id, span.newest, w.series::text, w.conditions, w.metric, w.better, w.lane,
			(select warnings from benchd_private.receipts where workload_id = w.id and status = 'ok' order by measured_at desc nulls last limit 1)
		from unnest($1::uuid[], $2::int[]) as span (series, newest)
		cross join lateral (select * from benchd_private.workloads where series = span.series offset 0) w
		order by w.series, w.id desc`, ids, depths)
	var workloads, positions, newest []int
	var workload, depth int
	var next Series
	var warnings []string
	_, err = pgx.ForEachRow(rows, []any{&workload, &depth, &next.ID, &next.Conditions, &next.Metric, &next.Better, &next.Lane, &warnings}, func() error {
		if len(all) == 0 || all[len(all)-1].ID != next.ID {
			known := (&receipts.Receipt{Metric: next.Metric, Better: next.Better, Warnings: warnings}).KnownDirection()
			next.Better, next.Guessed = cmp.Or(known, next.Better), known == ""
			all = append(all, next)
		}
		workloads, positions, newest = append(workloads, workload), append(positions, len(all)-1), append(newest, depth)
		next = Series{}
		return nil
	})
	return all, []any{workloads, positions, newest}, err
}

func (r *seriesReader) learn(ctx context.Context, runs, contexts []int32) error {
	var id int32
	var point Point
	rows, _ := r.db.Query(ctx, `
		select id, name, coalesce(sweep, ''), started_at, stored_at, finished_at is null and kind <> 'import' from benchd_private.runs where id = any($1)`, runs)
	_, err := pgx.ForEachRow(rows, []any{&id, &point.Run, &point.Sweep, &point.At, &point.StoredAt, &point.Unfinished}, func() error {
		r.runs[id] = point
		return nil
	})
	if err != nil {
		return err
	}
	var conditions receipts.Conditions
	rows, _ = r.db.Query(ctx, `select id, conditions from benchd_private.contexts where id = any($1)`, contexts)
	_, err = pgx.ForEachRow(rows, []any{&id, &conditions}, func() error {
		r.contexts[id], conditions = conditions, nil
		return nil
	})
	return err
}

func (r *seriesReader) points(readings []reading) []Point {
	slices.SortFunc(readings, func(a, b reading) int {
		if a.run != b.run {
			return cmp.Compare(a.run, b.run)
		}
		return cmp.Or(a.at.Time.Compare(b.at.Time), cmp.Compare(a.id, b.id))
	})
	points := []Point{}
	for len(readings) > 0 {
		end := 1
		for end < len(readings) && readings[end].run == readings[0].run {
			end++
		}
		points, readings = append(points, r.point(readings[:end])), readings[end:]
	}
	slices.SortStableFunc(points, func(a, b Point) int { return a.At.Compare(b.At) })
	return points
}

func (r *seriesReader) point(ofRun []reading) Point {
	first := ofRun[max(0, slices.IndexFunc(ofRun, func(one reading) bool { return one.ok }))]
	point := r.runs[first.run]
	point.Receipt, point.Conditions = first.id, r.contexts[first.context]
	if point.Undated = !first.at.Valid; !point.Undated {
		point.At = first.at.Time
	}
	point.At = point.At.In(time.UTC)
	var values, memories []float64
	for _, one := range ofRun {
		if !one.ok {
			point.NFailed, point.Failure = point.NFailed+1, cmp.Or(point.Failure, one.id)
			continue
		}
		if values = append(values, one.value.Float64); one.memory.Valid {
			memories = append(memories, one.memory.Float64)
		}
	}
	point.NOK, point.Value, point.PeakMemGB = len(values), medianOrNil(values), medianOrNil(memories)
	return point
}

func medianOrNil(values []float64) *float64 {
	switch len(values) {
	case 0:
		return nil
	case 1:
		return &values[0]
	}
	return new(stats.Median(values))
}
