package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"sync/atomic"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A job is a run that this daemon holds, waiting or measuring.
type job struct {
	run       string
	log       *slog.Logger
	interrupt context.CancelCauseFunc
	progress  atomic.Value
}

func (j *job) Notice(text string)  { j.log.Warn(text) }
func (j *job) Working(text string) { j.progress.Store(text); j.log.Info(text) }

func (j *job) Launching(p orchestrator.Progress) {
	j.progress.Store(p.String())
	j.log.Info("launch", "round", p.Round, "cell", p.Cell)
}

func (j *job) Measured(made []receipts.Receipt) {
	for _, r := range made {
		if r.Status != receipts.OK {
			j.log.Warn("receipt is not ok", "id", r.ID, "status", r.Status, "reason", r.Reason)
		}
	}
}

// progress returns how far each of the daemon's jobs is.
func (d *Daemon) progress() map[string]string {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	progress := map[string]string{}
	for run, j := range d.jobs {
		progress[run], _ = j.progress.Load().(string)
	}
	return progress
}

func (d *Daemon) interrupt(run string, cause error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if j := d.jobs[run]; j != nil {
		j.interrupt(cause)
	}
}

const leftForCurrent = "run left for a current daemon"

// work sees a job through. delivery ends if the job is cancelled.
func (d *Daemon) work(delivery context.Context, run string) {
	ctx, interrupt := context.WithCancelCause(d.alive)
	defer interrupt(nil)
	j := &job{run: run, log: d.Log.With("run", run), interrupt: interrupt}
	d.mutex.Lock()
	_, repeated := d.jobs[run]
	if !repeated {
		d.jobs[run] = j
	}
	d.mutex.Unlock()
	if repeated {
		return
	}
	defer func() {
		d.mutex.Lock()
		defer d.mutex.Unlock()
		delete(d.jobs, run)
	}()
	// The queue says why a delivery ended, so the loop is only asked to look.
	defer context.AfterFunc(delivery, d.lookNow)()
	defer d.lookNow()
	defer signal(d.jobEnded)

	err := d.execute(ctx, j)
	if !errors.Is(err, orchestrator.ErrSuspended) {
		// Whoever waits for the job reads its receipts next.
		err = cmp.Or(d.land(d.alive, run), err)
	}
	state := queue.Finished
	switch _, refused := errors.AsType[refusal](err); {
	case errors.Is(err, orchestrator.ErrSuspended):
		j.log.Info("run suspended")
		return
	case store.IsOutdated(err):
		j.log.Warn(leftForCurrent, "error", err)
		return
	case errors.Is(err, errCancelled):
		state, err = queue.Cancelled, nil
	case refused:
		state = queue.Refused
	case err != nil:
		state = queue.Failed
	}
	var cause string
	if err != nil {
		cause = err.Error()
	}
	switch err := persist(d.alive, func(ctx context.Context) error { return d.member.End(ctx, run, state, cause) }); {
	case store.IsOutdated(err):
		j.log.Warn(leftForCurrent, "error", err)
	case err == nil:
		j.log.Info("run ended", "state", state, "error", cause)
		if ended, err := d.member.Get(d.alive, run); err == nil && ended.FinishedAt != nil {
			_ = os.Remove(d.originalPath(run)) // there is none if it never started
		}
	}
}

// land waits until the run's receipts are in Postgres. It waits out an outage,
// and gives up only if Postgres is there and keeps refusing them.
func (d *Daemon) land(ctx context.Context, run string) (refused error) {
	const mostRefusals = 20
	refusals := 0
	err := persist(ctx, func(ctx context.Context) error {
		if !d.spool.Holds(run) {
			return nil
		}
		err := d.flush(ctx)
		if !d.spool.Holds(run) {
			return nil
		}
		if _, away := d.db.ServerVersion(ctx); away != nil {
			refusals = 0
		} else if refusals++; refusals == mostRefusals {
			refused = errors.Join(fmt.Errorf("some of its receipts wait in %s until Postgres takes them", d.spool.Dir), err)
			return nil
		}
		return errors.New("receipts still wait")
	})
	return cmp.Or(err, refused)
}

func (d *Daemon) lookNow() { signal(d.wake) }

func signal(waiting chan<- struct{}) {
	select {
	case waiting <- struct{}{}:
	default:
	}
}

// A refusal is a job that asks for what this host's files do not offer.
type refusal struct{ error }

func (d *Daemon) execute(ctx context.Context, j *job) (err error) {
	// River would swallow a panic, and the job, still open, would start again without end.
	defer func() {
		if bug := recover(); bug != nil {
			j.log.Error("the run met a bug in benchd", "panic", bug, "stack", string(debug.Stack()))
			err = fmt.Errorf("a bug in benchd, with its stack in the daemon's log: %v", bug)
		}
	}()
	var queued queue.Job
	err = persist(ctx, func(ctx context.Context) (err error) {
		queued, err = d.member.Get(ctx, j.run)
		return err
	})
	if err != nil {
		return err
	}
	host := d.host.Load()
	order, err := d.accept(ctx, queued, host)
	if err != nil && queued.Tick == nil {
		return refusal{err}
	} else if err != nil {
		return err
	}

	// A bisection may take hours, and nobody is waiting for it.
	unattended := queued.Tick != nil || order.request.Bisect != nil
	turn := &ticket{targets: order.targets, wholeHost: order.sweep.WholeHost, scheduled: unattended, submitted: queued.SubmittedAt}
	waitForTurn := func(ctx context.Context) {
		d.turns.wait(ctx, turn, func() { j.Working("waiting for another run on its devices") })
	}
	defer d.turns.leave(turn)
	waitForTurn(ctx)

	options := orchestrator.Options{RunID: j.run, Note: order.request.Note, Command: order.request.Command, BetweenRounds: waitForTurn}
	if options.Command == nil {
		options.Command = []string{"benchd", "run", order.sweep.File}
	}
	if err := d.keepOriginal(j.run, order.sweep); err != nil {
		j.log.Warn("if the run is cut short, it will go on with the sweep file as it is then", "error", err)
	}
	if options.Stored, err = d.claim(ctx, queued, idsOf(order.targets)); err != nil {
		return err
	}
	j.log.Info("run started", "sweep", queued.Sweep, "kind", queued.Kind, "receipts_so_far", len(options.Stored))
	executor := &orchestrator.Executor{
		Home: d.Home, Host: host, Store: patientSaver{d, j}, Observer: j, Earlier: d.db.Matching, LastRuns: d.db.LastRunsOfSweeps, KeepsBuilds: true,
	}
	if order.request.Bisect != nil {
		return d.bisect(ctx, executor, order, options)
	}
	var outcome orchestrator.ABOutcome
	if order.abOptions == nil {
		outcome.Outcome, err = executor.Run(ctx, order.sweep, options)
	} else {
		outcome, err = executor.AB(ctx, order.sweep, *order.abOptions, options)
	}
	if _, badRequest := errors.AsType[*sweep.Error](err); badRequest && queued.Tick == nil {
		err = refusal{err}
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return outcome.Failure()
}

// claim starts the job, and returns what earlier attempts at it have measured.
func (d *Daemon) claim(ctx context.Context, queued queue.Job, devices []string) (stored []receipts.Receipt, err error) {
	var claimed bool
	err = persist(ctx, func(ctx context.Context) (err error) {
		claimed, err = d.member.Claim(ctx, queued.Run, devices)
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case !claimed:
		// If it went to another daemon, ending it here changes nothing.
		return nil, errCancelled
	case queued.StartedAt == nil:
		return nil, nil
	}
	if err := d.land(ctx, queued.Run); err != nil {
		return nil, err
	}
	err = persist(ctx, func(ctx context.Context) (err error) {
		stored, err = d.db.OfRun(ctx, queued.Run)
		return err
	})
	return stored, err
}

// A patientSaver holds a run still while neither Postgres nor the disk takes its
// receipts, since nobody is there to start it again.
type patientSaver struct {
	daemon *Daemon
	job    *job
}

func (s patientSaver) Save(ctx context.Context, batch receipts.Batch) error {
	err := s.daemon.spool.Save(ctx, batch)
	if err == nil {
		return nil
	}
	s.job.progress.Store("held up: " + err.Error())
	s.job.log.Error("the run is held up until its receipts can be stored", "error", err)
	return persist(s.daemon.alive, func(ctx context.Context) error { return s.daemon.spool.Save(ctx, batch) })
}
