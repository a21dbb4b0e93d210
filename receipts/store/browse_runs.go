package store

import (
	"context"
	"fmt"
	"strings"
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
	// Measured is set if a receipt has a result. Failures counts the others, but for those skipped or tried again.
	Measured bool
	Failures int
	// Retracted is set if it has receipts, and all are retracted.
	Retracted bool
	// Undated is set for an import whose receipts have no time. StartedAt is then that of the import.
	Undated bool
	// Job is the state of the run's job in the queue while that is open, if it was cancelled, or if it has no run.
	Job string
	// Series are those of an import, from RunsSince alone.
	Series [][16]byte
	// Incomplete is for the caller, who knows which imports make one night.
	Incomplete bool `db:"-"`
}

// undated tests a row of runs named run.
const undated = `(run.kind = 'import' and not exists (select from benchd_private.receipts r where r.run_id = run.id and r.measured_at is not null offset 0))`

// measuredNothing tests a receipt r: it is stored as ok, but no launch that worked could have given its value.
const measuredNothing = `(r.status = 'ok' and r.value <= 0 and (select benchd_private.is_time_or_rate(metric) from benchd_private.workloads where id = r.workload_id))`

// retried tests a receipt r that is not ok.
const retried = `exists (select from benchd_private.forms f where f.id = r.form_id and f.fixed ? 'retried')`

// ofPart is the receipts r of a run that have one of its part's workloads, or all of them if that lists none.
const ofPart = `benchd_private.receipts r where r.run_id = run.id and (part.workloads is null or r.workload_id = any(part.workloads))`

// outcome is the columns of a RunOutcome, for a row of runs named run and a row named part with a host, workloads and series.
// benchd stores its own launches that measured nothing as failed, so only imports are searched for those.
const outcome = `
	run.name, run.kind, coalesce(run.sweep, ''), coalesce(part.host, run.host, ''), run.started_at, run.finished_at, run.interrupted,
	exists (select from ` + ofPart + ` and r.status = 'ok' and not ` + measuredNothing + ` offset 0),
	(select count(*) from ` + ofPart + ` and r.status <> 'ok' and r.status <> 'skipped' and not ` + retried + `)
		+ (select count(*) from ` + ofPart + ` and run.kind = 'import' and ` + measuredNothing + `),
	exists (select from ` + ofPart + ` offset 0)
		and not exists (select from ` + ofPart + ` and not exists (select from benchd_private.standing_retractions where receipt_id = r.id offset 0) offset 0),
	` + undated + `,
	case when run.finished_at is not null and not run.interrupted then ''
		else coalesce((select q.state from benchd.queue q where q.run = run.name and (q.finished_at is null or q.state = 'cancelled')), '') end,
	part.series`

// A RunEntry is a line of the list of runs.
type RunEntry struct {
	RunOutcome
	Note     string
	Receipts int
	// These are what its receipts name. Files are those that it was imported from.
	Hosts, Models, GPUs, Backends, Files []string
}

// A RunChoice narrows the list of runs. An empty field leaves out nothing.
type RunChoice struct {
	ID, Sweep, Host string
	Kind            receipts.RunKind
	// Text is words, each of which has to occur in the ID, the sweep, the host or the note,
	// or in a receipt's model, quant, GPU, backend or source file.
	Text string
}

// mostWords bounds a search, each word of which costs a query.
const mostWords = 8

// BrowseRuns returns a stretch of the runs, newest first.
func (s *Store) BrowseRuns(ctx context.Context, choice RunChoice, offset, limit int) ([]RunEntry, error) {
	args := []any{
		receipts.Storable(choice.Sweep), receipts.Storable(choice.Host), receipts.Storable(string(choice.Kind)), receipts.Storable(choice.ID), offset, limit,
	}
	words := strings.Fields(receipts.Storable(choice.Text))
	if len(words) > mostWords {
		return nil, &QueryError{fmt.Sprintf("a search may have %d words; leave some out", mostWords)}
	}
	var tests string
	for _, word := range words {
		// With the IDs in hand, the planner can tell a rare word from one that most runs have.
		var workloads, contexts, forms []int32
		err := s.pool.QueryRow(ctx, `
			select array(select id from benchd_private.workloads where strpos(lower(concat_ws(' ', model, quant, gpu)), lower($1)) > 0),
				array(select id from benchd_private.contexts where strpos(lower(conditions ->> 'backends'), lower($1)) > 0),
				array(select id from benchd_private.forms where strpos(lower(fixed ->> 'source_file'), lower($1)) > 0)`, word).Scan(&workloads, &contexts, &forms)
		if err != nil {
			return nil, err
		}
		args = append(args, word, workloads, contexts, forms)
		tests += fmt.Sprintf(` and (strpos(lower(concat_ws(' ', name, sweep, host, note)), lower($%d)) > 0
			or exists (select from benchd_private.receipts r where r.run_id = run.id and (r.workload_id = any($%d::int[]) or r.context_id = any($%d::int[])))
			or kind = 'import' and exists (select from benchd_private.receipts r where r.run_id = run.id and r.form_id = any($%d::int[]) offset 0))`,
			len(args)-3, len(args)-2, len(args)-1, len(args))
	}
	rows, _ := s.pool.Query(ctx, `
		select `+outcome+`, coalesce(run.note, ''), own.receipts,
			array(select distinct host from benchd_private.workloads where id = any(own.workloads) and host is not null order by 1),
			array(select distinct model from benchd_private.workloads where id = any(own.workloads) and model is not null order by 1),
			array(select distinct gpu from benchd_private.workloads where id = any(own.workloads) and gpu is not null order by 1),
			array(select distinct conditions ->> 'backends' from benchd_private.contexts where id = any(own.contexts) and conditions ? 'backends' order by 1),
			array(select distinct fixed ->> 'source_file' from benchd_private.forms where id = any(own.forms) and fixed ? 'source_file' order by 1)
		from (
			select * from benchd_private.runs run
			where $1 in ('', sweep) and $2 in ('', host) and $3 in ('', kind) and $4 in ('', name)`+tests+`
			order by started_at desc, id desc offset $5 limit $6) run
		cross join lateral (
			select count(*) as receipts, array_agg(distinct workload_id) as workloads, array_agg(distinct context_id) as contexts,
				array_agg(distinct form_id) filter (where run.kind = 'import') as forms
			from benchd_private.receipts where run_id = run.id) own
		cross join (select null::text as host, null::int[] as workloads, null::uuid[] as series) part
		order by started_at desc, id desc`, append([]any{s.replanned()}, args...)...)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[RunEntry])
}

// RunChoices is Choices for the sweeps, hosts and kinds that runs have.
func (s *Store) RunChoices(ctx context.Context) (map[string][]string, error) {
	var sweeps, hosts, kinds []string
	err := s.pool.QueryRow(ctx, `
		select array(select distinct sweep from benchd_private.runs where sweep is not null order by 1 limit $1),
			array(select distinct host from benchd_private.runs where host is not null order by 1 limit $1),
			array(select distinct kind from benchd_private.runs order by 1)`, MostChoices+1).Scan(&sweeps, &hosts, &kinds)
	return map[string][]string{"sweep": sweeps, "host": hosts, "kind": kinds}, err
}

// RunsSince returns the sweeps' runs and the dated imports since a time, newest first. An import comes once
// for each of its hosts. A job that has no run counts as one if a schedule queued it, or if it failed or was refused.
func (s *Store) RunsSince(ctx context.Context, since time.Time) ([]RunOutcome, error) {
	rows, _ := s.pool.Query(ctx, `
		select `+outcome+` from benchd_private.runs run
		left join lateral (
			select coalesce(host, run.host) as host, array_agg(id) as workloads, array_agg(series) as series from benchd_private.workloads
			where run.kind = 'import' and id = any(array(select distinct workload_id from benchd_private.receipts where run_id = run.id)) group by 1) part on true
		where (kind = 'import' or kind = 'run' and sweep is not null) and started_at >= $1 and not misdated and not `+undated+`
		union all
		select q.run, 'run', q.sweep, q.host, coalesce(q.started_at, q.submitted_at), q.finished_at, false, false, 0, false, false, q.state, null
		from benchd.queue q
		where (q.finished_at is null or q.finished_at >= $1) and (q.kind = 'tick' or q.kind = 'submission' and q.state in ('failed', 'refused'))
			and not exists (select from benchd_private.runs where name = q.run)
		order by 5 desc, 1, 4`, since)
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
