package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts"
)

// A RunOutcome says how a run went.
type RunOutcome struct {
	ID          string
	Kind        receipts.RunKind
	Sweep, Host string
	StartedAt   time.Time
	FinishedAt  *time.Time
	Interrupted bool
	// Measured is set if a receipt is ok. Failures counts those that are neither ok nor skipped.
	Measured bool
	Failures int
	// Job is the state of the run's job in the queue while that is open, or if it ended without a run.
	Job string
}

// outcome is the columns of a RunOutcome, for a row of runs named run.
const outcome = `
	run.name, run.kind, coalesce(run.sweep, ''), coalesce(run.host, ''), run.started_at, run.finished_at, run.interrupted,
	exists (select from benchd_private.receipts r where r.run_id = run.id and r.status = 'ok' offset 0),
	(select count(*) from benchd_private.receipts r where r.run_id = run.id and r.status <> 'ok' and r.status <> 'skipped'),
	case when run.finished_at is not null then ''
		else coalesce((select q.state from benchd.queue q where q.run = run.name and q.finished_at is null), '') end`

// A RunEntry is a line of the list of runs.
type RunEntry struct {
	RunOutcome
	Note     string
	Receipts int
}

// A RunChoice narrows the list of runs. An empty field leaves out nothing.
type RunChoice struct {
	ID, Sweep, Host string
	Kind            receipts.RunKind
	// Text is looked for in the ID, the sweep's name and the note.
	Text string
}

// BrowseRuns returns a stretch of the runs, newest first.
func (s *Store) BrowseRuns(ctx context.Context, choice RunChoice, offset, limit int) ([]RunEntry, error) {
	rows, _ := s.pool.Query(ctx, `
		select `+outcome+`, coalesce(run.note, ''), (select count(*) from benchd_private.receipts r where r.run_id = run.id)
		from (
			select * from benchd_private.runs
			where $7 in ('', name) and $1 in ('', sweep) and $2 in ('', host) and $3 in ('', kind)
				and ($4 = '' or strpos(lower(concat_ws(' ', name, sweep, note)), lower($4)) > 0)
			order by started_at desc, id desc offset $5 limit $6) run
		order by started_at desc, id desc`,
		receipts.Storable(choice.Sweep), receipts.Storable(choice.Host), receipts.Storable(string(choice.Kind)), receipts.Storable(choice.Text),
		offset, limit, receipts.Storable(choice.ID))
	return pgx.CollectRows(rows, pgx.RowToStructByPos[RunEntry])
}

// RunChoices returns the sweeps, hosts and kinds that runs have: the first 500 of each.
func (s *Store) RunChoices(ctx context.Context) (map[string][]string, error) {
	var sweeps, hosts, kinds []string
	err := s.pool.QueryRow(ctx, `
		select array(select distinct sweep from benchd_private.runs where sweep is not null order by 1 limit 500),
			array(select distinct host from benchd_private.runs where host is not null order by 1 limit 500),
			array(select distinct kind from benchd_private.runs order by 1)`).Scan(&sweeps, &hosts, &kinds)
	return map[string][]string{"sweep": sweeps, "host": hosts, "kind": kinds}, err
}

// RunsSince returns the runs since a time that are no A/B, newest first. A job
// that failed or was refused before its run began counts as one.
func (s *Store) RunsSince(ctx context.Context, since time.Time) ([]RunOutcome, error) {
	rows, _ := s.pool.Query(ctx, `
		select `+outcome+` from benchd_private.runs run where kind <> 'ab' and started_at >= $1 and sweep is not null
		union all
		select q.run, 'run', q.sweep, q.host, coalesce(q.started_at, q.submitted_at), q.finished_at, false, false, 0, q.state
		from benchd.queue q
		where q.finished_at >= $1 and q.state in ('failed', 'refused') and q.kind in ('tick', 'submission')
			and not exists (select from benchd_private.runs where name = q.run)
		order by 5 desc, 1`, since)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[RunOutcome])
}

// A DeviceUse is the latest receipt on a device of a run that is in no queue.
type DeviceUse struct {
	Run, Sweep, Host string
	// Device is a GPU's UUID, or "cpu".
	Device string
	At     time.Time
}

// UsedOutsideQueue returns, newest first, what unfinished runs of "benchd run" and
// "benchd ab" have used since a time. They send no heartbeat but their receipts.
func (s *Store) UsedOutsideQueue(ctx context.Context, since time.Time) ([]DeviceUse, error) {
	rows, _ := s.pool.Query(ctx, `
		select run.name, coalesce(run.sweep, ''), coalesce(run.host, ''), device, max(r.at)
		from benchd_private.runs run
		cross join lateral (
			select workload_id, form_id, max(measured_at) as at from benchd_private.receipts
			where run_id = run.id and measured_at >= $1 and status <> 'skipped' group by 1, 2) r
		join benchd_private.workloads w on w.id = r.workload_id
		left join benchd_private.forms f on f.id = r.form_id
		-- In a pool, the GPU is an observation.
		cross join string_to_table(coalesce(w.conditions ->> 'gpu_uuid', f.fixed ->> 'gpu_uuid', w.conditions ->> 'gpu_device', w.conditions ->> 'gpu', 'cpu'), '+') device
		where run.finished_at is null and not run.interrupted and run.kind <> 'import'
			and not exists (select from benchd.queue job where job.run = run.name)
		group by run.id, device order by 5 desc`, since)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[DeviceUse])
}

// RunBefore returns the ID of the latest earlier run of the same sweep that has
// a workload in common with this one, or "" if there is none.
func (s *Store) RunBefore(ctx context.Context, id string) (before string, err error) {
	err = s.pool.QueryRow(ctx, `
		select coalesce((
			select earlier.name from benchd_private.runs run cross join lateral (
				select * from benchd_private.runs earlier
				where (earlier.sweep, earlier.host, earlier.kind) is not distinct from (run.sweep, run.host, run.kind) and earlier.started_at < run.started_at
				order by earlier.started_at desc limit 20) earlier
			where run.name = $1 and run.kind <> 'ab' and exists (
				select workload_id from benchd_private.receipts where run_id = run.id
				intersect select workload_id from benchd_private.receipts where run_id = earlier.id)
			order by earlier.started_at desc limit 1), '')`, id).Scan(&before)
	return before, err
}
