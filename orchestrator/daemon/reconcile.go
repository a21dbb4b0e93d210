package daemon

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
)

// patience is how long a submission is left with a daemon that is alive before
// an idle one takes it. A daemon that is free starts it well within that.
const patience = time.Second

var errCancelled = errors.New("cancelled")

// reconcile brings what the daemon is doing in line with what the queue says.
// River's deliveries make that quick; this makes it certain.
func (d *Daemon) reconcile(ctx context.Context) error {
	if dead := departed(d.presences); len(dead) > 0 {
		if err := d.member.Bury(ctx, dead); err != nil {
			return err
		}
		forget(d.presences, dead)
	}
	held := d.progress()
	open, err := d.member.Beat(ctx, held)
	if err != nil {
		return err
	}
	for run := range held {
		switch i := slices.IndexFunc(open, func(j queue.OpenJob) bool { return j.Run == run }); {
		case i < 0 || open[i].Cancelling:
			d.interrupt(run, errCancelled)
		case open[i].Owner.ID != d.member.ID:
			d.interrupt(run, orchestrator.ErrSuspended)
		}
	}

	idle := !slices.ContainsFunc(open, func(j queue.OpenJob) bool { return j.Owner.Host == d.member.Host && !j.Away })
	unseen := map[string]bool{}
	defer func() { d.unseen = unseen }()
	for _, job := range open {
		_, isHeld := held[job.Run]
		var why string
		switch {
		case job.Owner.ID == d.member.ID:
			// Missing once, it may be on its way.
			if unseen[job.Run] = !isHeld; !isHeld && d.unseen[job.Run] {
				why = "its delivery was lost"
			}
		case isHeld:
		case job.Away && d.mayInherit(job):
			why = "its daemon is away"
		case idle && !job.Started && !job.Pinned && job.Age > patience:
			why = "this host is free"
		}
		if why == "" || job.Owner.ID != d.member.ID && !d.canRun(ctx, job) {
			continue
		}
		taken, err := d.member.Take(ctx, job)
		if err != nil {
			return err
		}
		if taken {
			idle, unseen[job.Run] = false, false
			d.Log.Info("taking over a run", "run", job.Run, "sweep", job.Sweep, "why", why)
		}
	}
	return nil
}

// mayInherit says whether a job whose daemon is away can go on here.
func (d *Daemon) mayInherit(job queue.OpenJob) bool {
	sameHost := job.Owner.Host == d.member.Host
	if !job.Started {
		return sameHost || !job.Pinned
	}
	// Only with the same spool is it known what has been measured already.
	return sameHost && job.Owner.Home == d.Home && !present(d.presences, job.Owner.ID)
}

// canRun keeps the daemon from taking a job only to refuse it, when another might run it.
func (d *Daemon) canRun(ctx context.Context, job queue.OpenJob) bool {
	host := d.host.Load()
	if len(job.Devices) == 0 {
		queued, err := d.member.Get(ctx, job.Run)
		if err == nil {
			_, err = d.accept(ctx, queued, host)
		}
		return err == nil
	}
	// A GPU that has gone since does not hold a run back, but one that is another daemon's does.
	return !d.awaitsDriver() && d.sweepFor(job.Run, job.Sweep, job.Started) != nil && !slices.ContainsFunc(host.GPUs, func(gpu devices.GPU) bool {
		return !gpu.Granted && strings.Contains(strings.Join(job.Devices, " "), gpu.UUID)
	})
}
