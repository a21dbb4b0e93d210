// Package daemon runs sweeps unattended: on their schedules and on request,
// through restarts of itself, of its host and of Postgres.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/internal/builds"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/orchestrator/tracking/webhook"
	"github.com/benchd-dev/benchd/receipts/spool"
	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	// beatInterval paces the look at files, schedules and the queue.
	beatInterval = time.Second
	// databaseTimeout bounds one such look, and each step of a job's bookkeeping.
	databaseTimeout = 20 * time.Second
	retryInterval   = 250 * time.Millisecond
)

// Config is what a daemon is made of.
type Config struct {
	// Paths are sweep files, and folders of them.
	Paths []string
	Home  string
	Log   *slog.Logger
	// Connect opens the database. It is called until it succeeds, and again
	// whenever Postgres is away, which lets it restart a private one.
	Connect func(context.Context) (*store.Store, *spool.Spool, error)
	// Reload makes the daemon read its files at once.
	Reload <-chan os.Signal
}

// A Daemon serves one set of sweep files on one host.
type Daemon struct {
	Config
	started time.Time
	sweeps  *sweepFiles
	host    atomic.Pointer[devices.Host]
	turns   turns
	// wake has the loop look at the queue before its next beat.
	wake chan struct{}
	// jobEnded has the alerts checked at once.
	jobEnded chan struct{}
	hooks    []webhook.Hook
	// lastBeat is when the loop last came round, in Unix nanoseconds, and
	// ready whether Postgres then answered.
	lastBeat atomic.Int64
	ready    atomic.Bool

	// These are set before any job arrives.
	db     *store.Store
	spool  *spool.Spool
	member *queue.Member
	// alive ends, with orchestrator.ErrSuspended, when the daemon stops.
	alive context.Context

	mutex sync.Mutex
	jobs  map[string]*job

	// These belong to the loop.
	presences string
	published bool
	// servingSince is when Postgres last came into reach. A tick from before was missed.
	servingSince  time.Time
	lookedForGPUs time.Time
	schedules     map[string]string
	due           map[string]time.Time
	unseen        map[string]bool
	lastError     string
}

// New reads the sweep files. Some may be broken, but not all.
func New(config Config) (*Daemon, error) {
	d := &Daemon{
		Config: config, started: time.Now(), sweeps: &sweepFiles{paths: config.Paths, log: config.Log},
		wake: make(chan struct{}, 1), jobEnded: make(chan struct{}, 1),
		jobs: map[string]*job{}, due: map[string]time.Time{}, schedules: map[string]string{},
	}
	var faults [2]error
	d.hooks, faults[0] = webhook.FromEnvironment()
	_, faults[1] = builds.Limit()
	if err := errors.Join(faults[:]...); err != nil {
		return nil, &sweep.Error{Message: err.Error()}
	}
	d.lastBeat.Store(d.started.UnixNano())
	if _, err := devices.CheckLocks(); err != nil {
		return nil, err
	}
	d.host.Store(orchestrator.Discover(d.Home))
	return d, d.sweeps.open()
}

// Run serves until ctx ends. Runs that are under way then stay open, and the
// next daemon with this home resumes them at the launch that was cut short.
func (d *Daemon) Run(ctx context.Context) error {
	host := d.host.Load()
	d.presences = presenceDir(d.Home, host.Name)
	presence, err := announce(d.presences)
	if err != nil {
		return err
	}
	defer presence.Close()
	d.Log.Info("starting", "host", host.Name, "gpus", len(host.Granted()), "sweeps", len(d.sweeps.all()), "daemon", presence.id)
	if len(d.sweeps.all()) == 0 {
		d.Log.Info("there is no sweep to run yet; files that appear are read", "in", strings.Join(d.Paths, ", "))
	}
	for _, warning := range append(host.Warnings, host.NoGPUs) {
		if warning != "" {
			d.Log.Warn(warning)
		}
	}

	var suspend context.CancelCauseFunc
	d.alive, suspend = context.WithCancelCause(context.WithoutCancel(ctx))
	defer suspend(orchestrator.ErrSuspended)
	defer context.AfterFunc(ctx, func() { suspend(orchestrator.ErrSuspended) })()

	var watching sync.WaitGroup
	watching.Go(func() { d.watch(ctx) })

	ticker := time.NewTicker(beatInterval)
	defer ticker.Stop()
	for reread := false; ctx.Err() == nil; {
		if changed := d.sweeps.refresh(reread); d.findGPUs() || changed {
			d.published = false
			clear(d.due)
		}
		d.note(ctx, d.beat(ctx, queue.Identity{ID: presence.id, Host: host.Name, Home: d.Home}))
		reread = false
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-d.wake:
		case <-d.Reload:
			reread = true
		}
	}
	watching.Wait()
	d.stop(context.WithoutCancel(ctx))
	return nil
}

// beat does all that involves Postgres. Any of it may fail, and is then done next time.
func (d *Daemon) beat(ctx context.Context, identity queue.Identity) error {
	d.lastBeat.Store(time.Now().UnixNano())
	if !d.ready.Load() {
		d.servingSince = time.Now()
		if err := d.connect(ctx, identity); err != nil {
			return err
		}
	}
	var offer queue.Offer
	if !d.published {
		offer = d.sweeps.offer(ctx, d.host.Load())
	}
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	if !d.published {
		if err := d.member.Publish(ctx, offer); err != nil {
			return err
		}
		d.published = true
	}
	// A batch that cannot land must not stop the schedules.
	flushErr := d.flush(ctx)
	// Unfinished runs come before ticks, so that these do not pile up on them.
	if err := d.reconcile(ctx); err != nil {
		return err
	}
	if err := d.fireTicks(ctx, time.Now()); err != nil {
		return err
	}
	if flushErr != nil {
		d.complain("receipts wait on disk", flushErr)
	}
	return nil
}

// At boot a daemon can start before the driver does. For this long it holds
// back its work, which would otherwise fail or run on the CPU.
const driverPatience = 5 * time.Minute

func (d *Daemon) awaitsDriver() bool {
	return d.host.Load().DriverDown && time.Since(d.started) < driverPatience
}

// findGPUs looks again on a host without any, and reports whether it found some.
func (d *Daemon) findGPUs() bool {
	if len(d.host.Load().GPUs) > 0 || !d.awaitsDriver() && time.Since(d.lookedForGPUs) < time.Minute {
		return false
	}
	d.lookedForGPUs = time.Now()
	host := orchestrator.Discover(d.Home)
	if len(host.GPUs) == 0 {
		return false
	}
	d.Log.Info("the driver has come up", "gpus", len(host.Granted()))
	d.host.Store(host)
	return true
}

func (d *Daemon) connect(ctx context.Context, identity queue.Identity) error {
	db, waiting, err := d.Connect(ctx)
	if err != nil || d.member != nil {
		return err
	}
	d.db, d.spool = db, waiting
	// No job can be addressed to this daemon before it has published itself.
	member, err := queue.Join(ctx, db, identity, slog.New(atLeast{slog.LevelWarn, d.Log.Handler(), &d.ready}), d.work)
	if err == nil {
		d.member = member
	}
	return err
}

func (d *Daemon) flush(ctx context.Context) error {
	landed, err := d.spool.Flush(ctx)
	if landed > 0 {
		d.Log.Info("stored receipts that had waited on disk", "receipts", landed)
	}
	return err
}

// note logs the changes between working and not, and not every failed beat.
func (d *Daemon) note(ctx context.Context, err error) {
	wasReady := d.ready.Swap(err == nil)
	switch {
	case ctx.Err() != nil:
	case store.IsOutdated(err):
		d.complain("this daemon has to be upgraded; runs under way go on, and new work waits for a current one", err)
	case err != nil:
		d.complain("Postgres is away; runs under way go on, and their receipts wait on disk", err)
	case !wasReady:
		d.lastError = ""
		d.Log.Info("ready")
	}
}

func (d *Daemon) complain(message string, err error) {
	if err.Error() != d.lastError {
		d.lastError = err.Error()
		d.Log.Error(message, "error", err)
	}
}

func (d *Daemon) stop(ctx context.Context) {
	d.ready.Store(false)
	if d.member != nil {
		// Jobs are waited for without a limit, since each has receipts to put somewhere.
		for len(d.progress()) > 0 {
			time.Sleep(10 * time.Millisecond)
		}
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if err := d.member.Leave(ctx); err != nil {
			d.Log.Warn("Postgres was not told of the stop", "error", err)
		}
	}
	d.Log.Info("stopped")
}

// persist repeats a step of bookkeeping until Postgres takes it or ctx ends.
func persist(ctx context.Context, step func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, databaseTimeout)
		err := step(attempt)
		cancel()
		if _, hopeless := errors.AsType[*store.QueryError](err); err == nil || hopeless || store.IsOutdated(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(retryInterval):
		}
	}
}

// atLeast keeps River's log to its warnings, and quiet while the daemon itself
// is saying that Postgres is away.
type atLeast struct {
	level slog.Level
	slog.Handler
	ready *atomic.Bool
}

func (h atLeast) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.level && h.ready.Load()
}
