package tracking

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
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
	db    *store.Store
	tx    pgx.Tx
	queue *queue.Queue
	now   time.Time
	// offers are what the daemons serve.
	offers []queue.HostSweep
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
	c := &checker{Options: options, db: db, queue: q, origins: map[string]*origin{}}
	err = pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error {
		c.tx = tx
		// Compiling a query would take longer than running it.
		err := tx.QueryRow(ctx, `select pg_advisory_xact_lock($1), set_config('jit', 'off', true), now()`, checkLock).Scan(nil, nil, &c.now)
		if err == nil {
			c.offers, err = queue.HostSweeps(ctx, tx)
		}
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
	if due, err = db.HasUncheckedRuns(ctx); due || err != nil {
		return due, err
	}
	err = db.Pool().QueryRow(ctx, `select exists (select from benchd_private.alerts a where a.awaits is not null and `+jobHasEnded+`)`).Scan(&due)
	return due, err
}

const jobHasEnded = `not exists (select from benchd.queue j where j.run = a.awaits and j.finished_at is null)`

func (c *checker) checkSeries(ctx context.Context) error {
	runs, err := store.TakeUncheckedRuns(ctx, c.tx, c.All)
	if err != nil || len(runs) == 0 {
		return err
	}
	spans, err := store.SpansOf(ctx, c.tx, runs, c.All, recentRuns, yearOfRuns)
	if err != nil {
		return err
	}
	withdrawn, err := c.spansOfWithdrawnFailures(ctx)
	if err != nil {
		return err
	}
	spans = lo.UniqBy(append(spans, withdrawn...), func(span store.Span) string { return span.Series })
	var all judgement
	var nameless []store.Series
	err = store.EachSpan(ctx, c.tx, spans, func(some []store.Series) error {
		for i := range some {
			// Half a run is no point yet.
			points := some[i].Points
			for len(points) > 0 && points[len(points)-1].Unfinished {
				points = points[:len(points)-1]
			}
			some[i].Points, c.Series, c.Points = points, c.Series+1, c.Points+len(points)
			if len(points) > 0 && !slices.ContainsFunc(points, func(p store.Point) bool { return p.NOK > 0 }) {
				nameless = append(nameless, some[i])
			}
		}
		return c.judge(ctx, some, &all)
	})
	if err == nil {
		err = c.judgeNameless(ctx, nameless, runs, &all)
	}
	if err == nil {
		err = c.judgeNamelessFixes(ctx, nameless, &all)
	}
	if err == nil {
		err = c.update(ctx, all.changed)
	}
	if err == nil {
		err = c.judgeMissing(ctx, runs, &all)
	}
	if err == nil {
		err = c.reopen(ctx, all.unfixed)
	}
	if err != nil {
		return err
	}
	return c.raise(ctx, all.found)
}

// stillFailing tests an alert's series as members does.
const stillFailing = `a.kind = 'failed' and m.recovered_at is null`

func receiptsWhere(members []member, holds func(member) bool) []string {
	return lo.FilterMap(members, func(m member, _ int) (string, bool) { return m.step.Receipt, holds(m) })
}

// spansOfWithdrawnFailures is for launches that crashed before they named a test. They
// have a series of their own, so their retraction does not lead to the alert's.
func (c *checker) spansOfWithdrawnFailures(ctx context.Context) ([]store.Span, error) {
	failing, err := c.members(ctx, stillFailing)
	if err != nil {
		return nil, err
	}
	withdrawn, err := store.FailuresThatAreWithdrawn(ctx, c.tx, receiptsWhere(failing, func(m member) bool { return m.retracted }))
	return lo.FilterMap(failing, func(m member, _ int) (store.Span, bool) {
		return store.Span{Series: m.step.Series, Newest: recentRuns}, slices.Contains(withdrawn, m.step.Receipt)
	}), err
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
	origins, searches := make([]*origin, len(some)), make([]stats.Search, len(some))
	for i, series := range some {
		var newest string
		if n := len(series.Points); n > 0 {
			newest = series.Points[n-1].Run
		}
		if origins[i], err = c.originOf(ctx, newest); err != nil {
			return err
		}
		searches[i] = nightly(origins[i].alerts.MarginPct)
	}
	for i, values := range valueTraces(some, searches) {
		from := origins[i]
		judged := judgeSeries(values, bySeries[some[i].ID], from.alerts.MarginPct, from.confirms())
		if all.changed = append(all.changed, judged.changed...); !from.alerts.Off {
			all.found, all.unfixed = append(all.found, judged.found...), append(all.unfixed, judged.unfixed...)
		}
	}
	return nil
}

// judgeNameless deals with failures that have a series of their own, since
// what would have named them, such as the test or the metric, is only printed
// by a launch that works.
func (c *checker) judgeNameless(ctx context.Context, nameless []store.Series, runs store.Runs, all *judgement) error {
	failuresOf := map[string][]store.Point{}
	var spans []store.Span
	for _, failure := range lo.FlatMap(nameless, func(s store.Series, _ int) []store.Point { return s.Points }) {
		if runs[failure.Run] == 0 {
			continue
		}
		heirs, err := store.SeriesLeftOutBy(ctx, c.tx, failure.Receipt)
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

// judgeNamelessFixes finds the alerts on such failures that a person took for fixed.
// The series that they are about get no points, so only the failures' own can tell.
func (c *checker) judgeNamelessFixes(ctx context.Context, nameless []store.Series, all *judgement) error {
	if len(nameless) == 0 {
		return nil
	}
	fixed, err := c.members(ctx, stillFailing+` and a.state = 'fixed'`)
	if err != nil {
		return err
	}
	for _, m := range fixed {
		for _, series := range nameless {
			shown, ok := lo.Find(series.Points, func(p store.Point) bool { return p.Failure == m.step.Receipt })
			if !ok {
				continue
			}
			// Other sweeps' failures may look the same.
			own := lo.Filter(series.Points, func(p store.Point, _ int) bool { return p.Sweep == shown.Sweep })
			if !m.failsSinceItsFix(own) {
				continue
			}
			from, err := c.originOf(ctx, own[len(own)-1].Run)
			if err != nil {
				return err
			}
			if !from.alerts.Off {
				all.unfixed = append(all.unfixed, m.alert)
			}
		}
	}
	return nil
}
