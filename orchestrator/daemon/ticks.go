package daemon

import (
	"context"
	"time"

	"github.com/benchd-dev/benchd/orchestrator"
)

// lookAgain is the longest that the daemon goes by its memory of a schedule.
const lookAgain = time.Hour

// noDevice stands for the devices of a sweep that has none here, so that its
// ticks still leave a failed job and not silence.
const noDevice = "none"

func (d *Daemon) fireTicks(ctx context.Context, now time.Time) error {
	sweeps := d.sweeps.all()
	// Were a schedule's record kept, bringing it back would look like a missed tick.
	for name, text := range d.schedules {
		if s := sweeps[name]; s == nil || s.Schedule == nil || s.Schedule.Text != text {
			if err := d.member.ForgetSchedule(ctx, name, text); err != nil {
				return err
			}
			delete(d.schedules, name)
		}
	}
	for name, s := range sweeps {
		// A time too far off means that the clock has been set back.
		if left := d.due[name].Sub(now.Round(0)); s.Schedule == nil || d.awaitsDriver() || left > 0 && left <= lookAgain {
			continue
		}
		d.schedules[name] = s.Schedule.Text
		targets, missing := orchestrator.CatalogOf(d.host.Load(), s).Available(ctx, s.Devices)
		ids := idsOf(targets)
		if len(ids) == 0 {
			ids = []string{noDevice}
		}
		firing, err := d.member.Fire(ctx, s, ids, d.servingSince, now)
		if err != nil {
			return err
		}
		if d.due[name] = firing.Next; firing.Next.Sub(now) > lookAgain {
			d.due[name] = now.Add(lookAgain)
		}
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
