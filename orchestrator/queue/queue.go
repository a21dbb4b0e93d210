// Package queue is the daemons' work in Postgres. River delivers each job, and
// its cancellation, to one daemon. A table of benchd's own says which daemon
// that is, so that a job can move to a host that is free or outlive a crash.
package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/benchd-dev/benchd/migrations"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A State is where a job stands.
type State string

// The states that code acts on. The view queue lists them all.
const (
	Queued    State = "queued"
	Stalled   State = "stalled"
	Finished  State = "finished"
	Failed    State = "failed"
	Refused   State = "refused"
	Cancelled State = "cancelled"
)

// A Job is a row of the view queue, with who cancelled it.
type Job struct {
	Run         string     `json:"run"`
	Sweep       string     `json:"sweep"`
	Kind        string     `json:"kind"`
	State       State      `json:"state"`
	Host        string     `json:"host"`
	Devices     []string   `json:"devices"`
	Tick        *time.Time `json:"tick"`
	SubmittedBy string     `json:"submitted_by"`
	SubmittedAt time.Time  `json:"submitted_at"`
	StartedAt   *time.Time `json:"started_at"`
	FinishedAt  *time.Time `json:"finished_at"`
	Progress    *string    `json:"progress"`
	Error       *string    `json:"error"`
	// CancelledBy is the account or the token that asked for it to stop, if that is known.
	CancelledBy string `json:"cancelled_by,omitempty"`
	// Request is whatever its writer put there, and is read with ParseRequest.
	Request json.RawMessage `json:"request"`
}

// A Queue is a connection to the queue. It is safe for concurrent use.
type Queue struct {
	pool  *pgxpool.Pool
	river *river.Client[pgx.Tx]
}

// Open returns a queue for submitting and looking.
func Open(db *store.Store) (*Queue, error) {
	return open(db, &river.Config{Logger: slog.New(slog.DiscardHandler)})
}

func open(db *store.Store, config *river.Config) (*Queue, error) {
	config.Schema = migrations.RiverSchema
	// River's default of 100 ms would be most of the way from submit to launch.
	config.FetchCooldown = 2 * time.Millisecond
	if config.PollOnly = db.Pooled(); config.PollOnly {
		// A pooler may pass no notification on.
		config.FetchPollInterval = time.Second
	}
	client, err := river.NewClient(riverpgxv5.New(db.Pool()), config)
	return &Queue{pool: db.Pool(), river: client}, err
}

// delivery is all that River carries.
type delivery struct {
	Run string `json:"run"`
}

func (delivery) Kind() string { return "benchd_run" }

func riverQueueOf(daemon string) string { return "daemon-" + daemon }

// deliver hands a job to a daemon, in place of any earlier delivery. River
// never retries one: a daemon takes what it owns and has not got.
func (q *Queue) deliver(ctx context.Context, tx pgx.Tx, run, daemon string) error {
	// An older release would try to claim it for ever, and hold up its runs under way meanwhile.
	var current bool
	err := tx.QueryRow(ctx, `select exists (select from benchd_private.current_daemons where id = $1)`, daemon).Scan(&current)
	if err == nil {
		err = withdraw(ctx, tx, run)
	}
	if err == nil && current {
		_, err = q.river.InsertTx(ctx, tx, delivery{run}, &river.InsertOpts{Queue: riverQueueOf(daemon), MaxAttempts: 1})
	}
	return err
}

// withdraw deletes a job's delivery. River's own JobDelete refuses one that a
// dead daemon left as running.
func withdraw(ctx context.Context, tx pgx.Tx, run string) error {
	_, err := tx.Exec(ctx, `delete from benchd_private.river_job where args @> jsonb_build_object('run', $1::text)`, run)
	return err
}

func userErrorf(format string, args ...any) error {
	return &store.QueryError{Message: fmt.Sprintf(format, args...)}
}

const selectJobs = `select to_json(q) from (select shown.*, j.cancelled_by from benchd.queue shown join benchd_private.jobs j using (run)) q `

// Get returns one job.
func (q *Queue) Get(ctx context.Context, run string) (job Job, err error) {
	err = q.pool.QueryRow(ctx, selectJobs+`where run = $1`, run).Scan(&job)
	if errors.Is(err, pgx.ErrNoRows) {
		err = userErrorf(`the queue has no run %q; "benchd queue" lists them`, run)
	}
	return job, err
}

// List returns the jobs that have not ended, and then the latest that have, up to so many.
func (q *Queue) List(ctx context.Context, ended int) ([]Job, error) {
	rows, _ := q.pool.Query(ctx, `
		(`+selectJobs+`where finished_at is null order by state <> 'running', tick is not null, submitted_at)
		union all
		(`+selectJobs+`where finished_at is not null order by finished_at desc limit $1)`, ended)
	return pgx.CollectRows(rows, pgx.RowTo[Job])
}

// Cancel ends a job that waits or whose daemon is away, and tells a daemon that
// is running one to stop. What was measured is kept.
func (q *Queue) Cancel(ctx context.Context, run, by string) error {
	job, err := q.Get(ctx, run)
	if err != nil {
		return err
	}
	if job.FinishedAt != nil {
		return userErrorf("run %s has already ended: it is %s", run, job.State)
	}
	return pgx.BeginFunc(ctx, q.pool, func(tx pgx.Tx) error {
		var inProgress bool
		err := tx.QueryRow(ctx, `
			update benchd_private.jobs set cancelling = true, cancelled_by = coalesce(cancelled_by, $2) where run = $1
			returning state = 'running' and daemon in (select id from benchd_private.live_daemons)`, run, receipts.Storable(by)).Scan(&inProgress)
		if err == nil && !inProgress {
			err = end(ctx, tx, run, "", Cancelled, "")
		}
		if err != nil {
			return err
		}
		delivered, err := q.river.JobListTx(ctx, tx, river.NewJobListParams().Where("args ->> 'run' = @run", river.NamedArgs{"run": run}))
		for i := 0; err == nil && i < len(delivered.Jobs); i++ {
			_, err = q.river.JobCancelTx(ctx, tx, delivered.Jobs[i].ID)
		}
		return err
	})
}

// end closes a job, if daemon is "" or owns it, and its run if that is still open.
func end(ctx context.Context, tx pgx.Tx, run, daemon string, state State, cause string) error {
	tag, err := tx.Exec(ctx, `
		update benchd_private.jobs set state = $3, error = nullif($4, ''), finished_at = clock_timestamp(), progress = null
		where run = $1 and $2 in ('', daemon) and finished_at is null`, run, daemon, state, receipts.Storable(cause))
	if tag.RowsAffected() == 0 {
		return err
	}
	return store.Interrupt(ctx, tx, run)
}
