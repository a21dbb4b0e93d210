package queue

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// An Identity says which daemon process this is.
type Identity struct {
	// ID is new at every start: lower-case letters and digits.
	ID         string
	Host, Home string
}

// An Offer is what a daemon tells the others about itself.
type Offer struct {
	Devices []devices.Device
	// Sweeps is keyed by name, and Broken by file.
	Sweeps map[string]Served
	Broken map[string]string
}

// A Served sweep is one that a daemon has loaded.
type Served struct {
	File   string `json:"file"`
	Source string `json:"source"`
}

// A Member is one daemon's side of the queue.
type Member struct {
	*Queue
	Identity
	work func(ctx context.Context, run string)
	// undelivered are the calls of work that River did not make.
	undelivered sync.WaitGroup
}

// Join starts receiving a daemon's jobs. work is called for each in a goroutine
// of its own, with a context that ends if River brings word of a cancellation.
func Join(ctx context.Context, db *store.Store, identity Identity, log *slog.Logger, work func(ctx context.Context, run string)) (*Member, error) {
	q, err := open(db, receiving(identity.ID, log, work))
	if err != nil {
		return nil, err
	}
	return &Member{Queue: q, Identity: identity, work: work}, q.river.Start(context.WithoutCancel(ctx))
}

func receiving(daemon string, log *slog.Logger, work func(ctx context.Context, run string)) *river.Config {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[delivery]) error {
		work(ctx, job.Args.Run)
		return nil
	}))
	return &river.Config{
		ID: daemon, Logger: log, Workers: workers,
		// Every job is taken at once. The daemon orders them, since only it knows their devices.
		Queues: map[string]river.QueueConfig{riverQueueOf(daemon): {MaxWorkers: 2 * mostWaiting}},
		// A run may take days, and each launch has a limit of its own.
		JobTimeout:        -1,
		FetchPollInterval: 30 * time.Second,
		// With nil, River rebuilds its indexes at midnight UTC. Behind a backup that
		// times out and leaves invalid ones, and the table is too small to need it.
		ReindexerIndexNames: []string{},
	}
}

// Leave waits for the calls of work to return, and marks the daemon as stopped.
func (m *Member) Leave(ctx context.Context) error {
	m.undelivered.Wait()
	if err := m.river.Stop(ctx); err != nil {
		return err
	}
	_, err := m.pool.Exec(ctx, `update benchd_private.daemons set stopped_at = now() where id = $1`, m.ID)
	return err
}

// Publish records what the daemon offers.
func (m *Member) Publish(ctx context.Context, offer Offer) error {
	_, err := m.pool.Exec(ctx, `
		insert into benchd_private.daemons (id, host, home, pid, devices, sweeps, broken, schema_version) values ($1, $2, $3, $4, $5, $6, $7, $8)
		on conflict (id) do update set devices = $5, sweeps = $6, broken = $7`,
		m.ID, m.Host, m.Home, os.Getpid(), offer.Devices, offer.Sweeps, offer.Broken, store.SchemaVersion())
	return err
}

// An OpenJob is one that has not ended, as far as a daemon needs to know it.
type OpenJob struct {
	Run, Sweep string
	Devices    []string
	Started    bool
	Cancelling bool
	// Pinned jobs stay on their host.
	Pinned bool
	// Owner is the daemon that has it, which is Away if it has stopped or fallen silent.
	Owner Identity
	Away  bool
	// Age is the time since it was submitted.
	Age time.Duration
}

// Beat records that the daemon lives and how far its runs are, and returns
// everybody's open jobs, oldest first.
func (m *Member) Beat(ctx context.Context, progress map[string]string) (open []OpenJob, err error) {
	var batch pgx.Batch
	// A heartbeat that is lost does no harm, and waiting for the disk might to a measurement.
	batch.Queue(`select set_config('synchronous_commit', 'off', true)`)
	batch.Queue(`update benchd_private.daemons set heartbeat_at = now(), stopped_at = null where id = $1`, m.ID)
	for run, text := range progress {
		batch.Queue(`update benchd_private.jobs set progress = $3 where run = $1 and daemon = $2 and finished_at is null and progress is distinct from $3`,
			run, m.ID, receipts.Storable(text))
	}
	batch.Queue(`
		select j.run, j.sweep, array_remove(j.devices, null), j.state = 'running', j.cancelling, j.wanted_host is not null, d.id, d.host, d.home,
			d.id not in (select id from benchd_private.live_daemons), now() - j.submitted_at
		from benchd_private.jobs j join benchd_private.daemons d on d.id = j.daemon
		where j.finished_at is null order by j.submitted_at`).Query(func(rows pgx.Rows) (err error) {
		open, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (j OpenJob, err error) {
			err = row.Scan(&j.Run, &j.Sweep, &j.Devices, &j.Started, &j.Cancelling, &j.Pinned, &j.Owner.ID, &j.Owner.Host, &j.Owner.Home, &j.Away, &j.Age)
			return j, err
		})
		return err
	})
	err = m.pool.SendBatch(ctx, &batch).Close()
	return open, err
}

// Take makes a job this daemon's and delivers it, unless it has changed hands
// or started since it was seen. One that was this daemon's already has lost a
// delivery, and starts without River, which may have stopped fetching for good.
func (m *Member) Take(ctx context.Context, job OpenJob) (taken bool, err error) {
	lost := job.Owner.ID == m.ID
	err = pgx.BeginFunc(ctx, m.pool, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `
			update benchd_private.jobs set daemon = $2 where run = $1 and daemon = $3 and (state = 'running') = $4 and finished_at is null`,
			job.Run, m.ID, job.Owner.ID, job.Started)
		if taken = tag.RowsAffected() == 1; !taken {
			return err
		}
		if lost {
			return withdraw(ctx, tx, job.Run)
		}
		return m.deliver(ctx, tx, job.Run, m.ID)
	})
	if lost && taken && err == nil {
		m.undelivered.Go(func() { m.work(context.WithoutCancel(ctx), job.Run) })
	}
	return taken, err
}

// Claim starts or resumes a job on these devices, if it is still this daemon's to run.
func (m *Member) Claim(ctx context.Context, run string, devices []string) (claimed bool, err error) {
	tag, err := m.pool.Exec(ctx, `
		update benchd_private.jobs set state = 'running', started_at = coalesce(started_at, clock_timestamp()), devices = $3
		where run = $1 and daemon = $2 and finished_at is null and not cancelling`, run, m.ID, devices)
	return tag.RowsAffected() == 1, err
}

// End closes a job, if it is this daemon's.
func (m *Member) End(ctx context.Context, run string, state State, cause string) error {
	return pgx.BeginFunc(ctx, m.pool, func(tx pgx.Tx) error { return end(ctx, tx, run, m.ID, state, cause) })
}

// Bury marks daemons as stopped that are known to be dead.
func (m *Member) Bury(ctx context.Context, ids []string) error {
	_, err := m.pool.Exec(ctx, `
		with buried as (update benchd_private.daemons set stopped_at = coalesce(stopped_at, heartbeat_at) where id = any($1))
		delete from benchd_private.daemons d where d.host = $2 and d.home = $3 and d.stopped_at is not null and d.id <> all($1)
			and not exists (select from benchd_private.jobs where daemon = d.id)`, ids, m.Host, m.Home)
	return err
}
