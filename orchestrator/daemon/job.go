package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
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

	err := d.execute(ctx, j)
	state := queue.Finished
	switch _, refused := errors.AsType[refusal](err); {
	case errors.Is(err, orchestrator.ErrSuspended):
		j.log.Info("run set aside")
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
	// Whoever waits for the job reads its receipts next, so those have to land first.
	if persist(d.alive, func(ctx context.Context) error {
		_ = d.flush(ctx) // a batch that Postgres refuses must not hold up the end
		return d.member.End(ctx, run, state, cause)
	}) == nil {
		j.log.Info("run ended", "state", state, "error", cause)
	}
}

func (d *Daemon) lookNow() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// A refusal is a job that asks for what this host's files do not offer.
type refusal struct{ error }

func (d *Daemon) execute(ctx context.Context, j *job) error {
	var queued queue.Job
	err := persist(ctx, func(ctx context.Context) (err error) {
		queued, err = d.member.Get(ctx, j.run)
		return err
	})
	if err != nil {
		return err
	}
	host := d.currentHost()
	order, err := d.accept(queued, host)
	if err != nil && queued.Tick == nil {
		return refusal{err}
	} else if err != nil {
		return err
	}

	turn := &ticket{targets: order.targets, wholeHost: order.sweep.WholeHost, scheduled: queued.Tick != nil, submitted: queued.SubmittedAt}
	waitForTurn := func(ctx context.Context) {
		d.turns.wait(ctx, turn, func() { j.Working("waiting for another run on its devices") })
	}
	defer d.turns.leave(turn)
	waitForTurn(ctx)

	options := orchestrator.Options{RunID: j.run, Note: order.request.Note, Command: order.request.Command, BetweenRounds: waitForTurn}
	if options.Command == nil {
		options.Command = []string{"benchd", "run", order.sweep.File}
	}
	if options.Stored, err = d.claim(ctx, queued, idsOf(order.targets)); err != nil {
		return err
	}
	j.log.Info("run started", "sweep", queued.Sweep, "kind", queued.Kind, "receipts_so_far", len(options.Stored))
	bench := &orchestrator.Bench{Home: d.Home, Host: host, Store: patientSaver{d, j}, Observer: j}
	var outcome orchestrator.ABOutcome
	if order.contest == nil {
		outcome.Outcome, err = bench.Run(ctx, order.sweep, options)
	} else {
		outcome, err = bench.AB(ctx, order.sweep, *order.contest, options)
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
		if claimed, err = d.member.Claim(ctx, queued.Run, devices); !claimed || queued.StartedAt == nil {
			return err
		}
		if err := d.flush(ctx); err != nil {
			return err
		}
		stored, err = d.db.OfRun(ctx, queued.Run)
		return err
	})
	if err == nil && !claimed {
		// If it went to another daemon, ending it here changes nothing.
		err = errCancelled
	}
	return stored, err
}

// An order is a job in terms of this host's own files and devices.
type order struct {
	request queue.Request
	sweep   *sweep.Sweep
	contest *orchestrator.Contest
	targets []devices.Target
}

// accept is the guard between the database and this host: a job names a sweep
// and chooses among its values, and nothing else in it is ever acted on.
func (d *Daemon) accept(queued queue.Job, host *devices.Host) (o order, err error) {
	original := d.shelf.all()[queued.Sweep]
	if original == nil {
		return o, fmt.Errorf("%s does not serve a sweep named %q", host.Name, queued.Sweep)
	}
	if o.request, err = queue.ParseRequest(queued.Request); err != nil {
		return o, err
	}
	offered, missing := host.Available(original.Devices)
	served := original.Clone()
	served.Devices = nil
	for _, target := range only(offered, queued.Devices) {
		served.Devices = append(served.Devices, target.Entry())
	}
	if len(served.Devices) == 0 {
		return o, cmp.Or(missing, errors.New("its devices are no longer the sweep's"))
	}
	if o.sweep, o.contest, err = o.request.Apply(served); err != nil {
		return o, err
	}
	sides := [2]*sweep.Sweep{o.sweep, o.sweep}
	if o.contest != nil {
		sides, _ = o.contest.Sides(o.sweep) // Apply has checked them
	}
	for _, side := range sides {
		targets, err := host.Select(side.Devices)
		if err != nil {
			return o, err
		}
		for _, target := range targets {
			if !slices.Contains(idsOf(offered), target.ID()) {
				return o, fmt.Errorf("a submission may choose only among the sweep's devices, and %s is none of them", target)
			}
			if !slices.Contains(idsOf(o.targets), target.ID()) {
				o.targets = append(o.targets, target)
			}
		}
	}
	return o, nil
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
