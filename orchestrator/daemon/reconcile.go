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
		case isHeld || !d.canRun(job):
		case job.Away && d.mayInherit(job):
			why = "its daemon is away"
		case idle && !job.Started && !job.Pinned && job.Age > patience:
			why = "this host is free"
		}
		if why == "" {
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

func (d *Daemon) canRun(job queue.OpenJob) bool {
	s := d.shelf.all()[job.Sweep]
	if s == nil {
		return false
	}
	targets, _ := d.host.Load().Available(s.Devices)
	if len(job.Devices) == 0 {
		return len(targets) > 0
	}
	// A GPU that has gone since does not hold a run back, but one that is another daemon's does.
	return !slices.ContainsFunc(d.host.Load().GPUs, func(gpu devices.GPU) bool {
		return !gpu.Granted && strings.Contains(strings.Join(job.Devices, " "), gpu.UUID)
	})
}

// only returns the targets with these IDs, or all of them for none.
func only(targets []devices.Target, ids []string) []devices.Target {
	return slices.DeleteFunc(slices.Clone(targets), func(t devices.Target) bool { return len(ids) > 0 && !slices.Contains(ids, t.ID()) })
}

func idsOf(targets []devices.Target) (ids []string) {
	for _, target := range targets {
		ids = append(ids, target.ID())
	}
	return ids
}

// noDevice stands for the devices of a sweep that has none here, so that its
// ticks still leave a failed job and not silence.
const noDevice = "none"

func (d *Daemon) fireTicks(ctx context.Context, now time.Time) error {
	for name, s := range d.shelf.all() {
		if s.Schedule == nil || d.due[name].After(now) {
			continue
		}
		targets, missing := d.currentHost().Available(s.Devices)
		ids := idsOf(targets)
		if len(ids) == 0 {
			ids = []string{noDevice}
		}
		firing, err := d.member.Fire(ctx, s, ids, d.started, now)
		if err != nil {
			return err
		}
		d.due[name] = firing.Next
		if firing.Run != "" {
			d.Log.Info("tick", "sweep", name, "due", firing.Tick, "run", firing.Run, "devices", len(firing.Devices))
		}
		if firing.Run != "" && missing != nil {
			d.Log.Warn("some of the sweep's devices are not here", "sweep", name, "error", missing)
		}
		if len(firing.Skipped) > 0 {
			d.Log.Warn("tick skipped, since the last run is still going", "sweep", name, "devices", len(firing.Skipped))
		}
	}
	return nil
}

// currentHost looks again on a host without GPUs, since at boot a daemon can
// start before the driver does.
func (d *Daemon) currentHost() *devices.Host {
	if len(d.host.Load().GPUs) == 0 {
		if host := devices.Discover(); len(host.GPUs) > 0 {
			d.host.Store(host)
		}
	}
	return d.host.Load()
}
