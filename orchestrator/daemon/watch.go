package daemon

import (
	"cmp"
	"context"
	"time"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/tracking/bisect"
)

const (
	// watchInterval paces the look for runs from elsewhere, and for deliveries to try again.
	watchInterval = 3 * time.Second
	// silenceInterval paces the check when nothing happens, which is when silence shows.
	silenceInterval = 5 * time.Minute
	// checkTimeout allows for a first check of a large import.
	checkTimeout = 30 * time.Minute
)

// watch keeps the alerts up to date and sends them out, until ctx ends. It is
// apart from the loop, which neither a long check nor a slow webhook may hold up.
func (d *Daemon) watch(ctx context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var checked, failed time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-d.jobEnded:
		}
		if !d.ready.Load() {
			continue
		}
		due, err := tracking.Due(ctx, d.db)
		if due || time.Since(checked) > silenceInterval {
			if err = d.check(ctx); err == nil {
				checked = time.Now()
			}
		}
		if err = cmp.Or(err, d.notify(ctx)); err != nil && ctx.Err() == nil && time.Since(failed) > silenceInterval {
			failed = time.Now()
			d.Log.Error("alerts are not up to date; trying again", "error", err)
		}
	}
}

func (d *Daemon) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	result, err := tracking.Check(ctx, d.db, tracking.Options{})
	if result.Series > 0 {
		d.Log.Info("series checked", "series", result.Series)
	}
	for _, run := range result.Queued {
		d.Log.Info("measuring again for an alert", "run", run)
	}
	for message, ids := range map[string][]int64{"alert raised": result.Raised, "alert closed": result.Closed} {
		for _, id := range ids {
			if alert, err := tracking.Alert(ctx, d.db, id); err == nil {
				d.Log.Info(message, "alert", id, "kind", alert.Kind, "summary", alert.Summary)
			}
		}
	}
	return err
}

func (d *Daemon) notify(ctx context.Context) error {
	tried, err := tracking.Notify(ctx, d.db, d.hooks)
	for _, delivery := range tried {
		if delivery.Err == nil {
			d.Log.Info("alert sent", "alert", delivery.Alert, "webhook", delivery.Channel)
		} else {
			d.Log.Warn("alert not sent", "alert", delivery.Alert, "webhook", delivery.Channel, "error", delivery.Err, "next_try_in", delivery.Pause)
		}
	}
	return err
}

func (d *Daemon) bisect(ctx context.Context, executor *orchestrator.Executor, o order, options orchestrator.Options) error {
	asked := o.request.Bisect
	_, err := bisect.Task{
		Executor: executor, DB: d.db, Sweep: o.sweep, Good: asked.Good, Bad: asked.Bad, MarginPct: asked.MarginPct, MaxRounds: asked.MaxRounds, Options: options,
		Failed: asked.Failed, Persist: persist,
	}.Run(ctx)
	return cmp.Or(context.Cause(ctx), err)
}
