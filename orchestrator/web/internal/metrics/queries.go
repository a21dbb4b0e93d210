package metrics

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

// mostSweeps bounds the one label whose values users choose.
const mostSweeps = 100

// selectSweeps puts those that a daemon serves first. One that was given up drops out, and stops alerting.
const selectSweeps = `
	select sweep from (
		select unnest(sweeps), 'infinity'::timestamptz from benchd.hosts
		union all
		select sweep, started_at from benchd.runs where run_kind = 'run' and length(sweep) <= 200 and started_at > now() - interval '30 days'
	) known (sweep, at)
	group by sweep order by max(at) desc, sweep`

// withEnded has a row for each run of a sweep that has ended. Where there is a
// job it decides, since one can fail before it has made a run. A launch that was
// disturbed and made again is no failure.
const withEnded = `
	with failed_runs as (
		select distinct r.run from benchd.receipts r
		where r.status <> 'ok' and case when r.status = 'skipped'
			then r.run in (select run from benchd.runs where run = r.run and n_ok = 0)
			else (r.observations -> 'retried') is distinct from 'true' end),
	ended as (
		select coalesce(job.sweep, run.sweep) as sweep, case when job.run is null then run.finished_at else job.finished_at end as at,
			coalesce(run.run_kind, case when job.kind in ('tick', 'submission') then 'run' else 'ab' end) as kind,
			case when job.state = 'cancelled' or job.run is null and run.state = 'interrupted' then 'interrupted'
				when job.state in ('failed', 'refused') or run.run in (select run from failed_runs) then 'failed'
				else 'ok' end as outcome
		from benchd.runs run full join benchd.queue job on job.run = run.run)`

// A query gives a row for each of its metric's series: the labels as an array, and the value.
// Counts begin at 0, or Prometheus would not see the first of anything as an increase.
type query struct {
	name, help string
	kind       prometheus.ValueType
	labels     []string
	sql        string
}

var queries = []query{{
	"benchd_runs_total", "Runs that have ended, by outcome: ok, failed or interrupted.",
	prometheus.CounterValue, []string{"sweep", "kind", "outcome"}, withEnded + `
	select array[sweep, kind, outcome], count(at)
	from unnest(@sweeps::text[]) sweep cross join unnest('{run,ab}'::text[]) kind cross join unnest('{ok,failed,interrupted}'::text[]) outcome
	left join ended using (sweep, kind, outcome) group by sweep, kind, outcome`,
}, {
	"benchd_last_success_timestamp_seconds", "When the sweep last ended a run with no failed cell. Absent until it has.",
	prometheus.GaugeValue, []string{"sweep"}, withEnded + `
	select array[sweep], extract(epoch from max(at)) from ended
	where sweep = any(@sweeps) and kind = 'run' and outcome = 'ok' and at is not null group by sweep`,
}, {
	"benchd_failed_receipts_total", "Receipts that are failed, timeout or invalid.",
	prometheus.CounterValue, []string{"sweep", "status"}, `
	select array[sweep, status], count(found.id)
	from unnest(@sweeps::text[]) sweep cross join unnest('{failed,timeout,invalid}'::text[]) status
	left join (select sweep, status, id from benchd.receipts where status <> 'ok') found
	using (sweep, status) group by sweep, status`,
}, {
	"benchd_queue_runs", "Runs in the queue that have not ended.",
	prometheus.GaugeValue, []string{"state"}, `
	select array[state], count(job.run) from unnest('{queued,running,cancelling,stalled}'::text[]) state
	left join (select run, state from benchd.queue where finished_at is null) job using (state) group by state`,
}, {
	"benchd_queue_age_seconds", "How long ago the oldest run that is queued or stalled was submitted; 0 if there is none.",
	prometheus.GaugeValue, nil, `
	select '{}'::text[], coalesce(extract(epoch from now() - min(submitted_at)), 0) from benchd.queue
	where finished_at is null and state in ('queued', 'stalled')`,
}, {
	"benchd_open_alerts", "Alerts that need somebody.",
	prometheus.GaugeValue, []string{"kind", "state"}, `
	select array[kind, state], count(alert.id) from unnest(@alert_kinds::text[]) kind cross join unnest('{open,confirmed}'::text[]) state
	left join (select id, kind, state from benchd.alerts where state in ('open', 'confirmed')) alert using (kind, state) group by kind, state`,
}, {
	"benchd_daemons", "Daemons that are alive, on all hosts.",
	prometheus.GaugeValue, nil, `select '{}'::text[], coalesce(sum(daemons), 0) from benchd.hosts`,
}}

var sweepsLeftOut = prometheus.NewDesc("benchd_sweeps_left_out", "Sweeps that have no metrics, since there are too many.", nil, nil)

func fromDatabase(ctx context.Context, db *store.Store) (snapshot, error) {
	rows, _ := db.Pool().Query(ctx, selectSweeps)
	sweeps, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, err
	}
	shown := sweeps[:min(len(sweeps), mostSweeps)]
	read := snapshot{prometheus.MustNewConstMetric(sweepsLeftOut, prometheus.GaugeValue, float64(len(sweeps)-len(shown)))}
	for _, q := range queries {
		description := prometheus.NewDesc(q.name, q.help, q.labels, nil)
		var labels []string
		var value float64
		rows, _ := db.Pool().Query(ctx, q.sql, pgx.NamedArgs{"sweeps": shown, "alert_kinds": receipts.AlertKinds()})
		_, err := pgx.ForEachRow(rows, []any{&labels, &value}, func() error {
			metric, err := prometheus.NewConstMetric(description, q.kind, value, plain(labels)...)
			read = append(read, metric)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return read, nil
}

// plain keeps an uploaded sweep's name from steering the terminal of whoever looks.
// Doubling the backslashes first keeps two names from becoming one.
func plain(labels []string) []string {
	for i, label := range labels {
		labels[i] = report.Plain(strings.ReplaceAll(label, `\`, `\\`))
	}
	return labels
}
