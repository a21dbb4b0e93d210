package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// A launched process, and what was seen of its device.
type launched struct {
	process.Outcome
	telemetry devices.Telemetry
	// timed is false for a launch that is made once, and so not watched.
	timed, onGPU bool
	// unsettled says what was amiss with the device at the start.
	unsettled string
	// unavailable says that the device is gone, so that nothing was started.
	unavailable string
}

func (s *Session) launch(ctx context.Context, launch *Launch, step runners.Launch, template receipts.Receipt) (ran launched, err error) {
	placed := launch.Placement
	if step.Once != "" {
		placed = devices.Placement{}
	}
	held := launch.held
	if held == nil {
		if held, err = s.hold(ctx, placed, s.sweep.WholeHost); err != nil {
			return ran, err
		}
		defer held.lease.Release()
	}
	if held.gone != "" || ctx.Err() != nil {
		return launched{unavailable: held.gone}, context.Cause(ctx)
	}
	watch := s.host.Watch(placed.Target)
	outcome := process.Run(ctx, process.Spec{
		Argv: step.Argv, Env: template.Env, Dir: s.sweep.Dir, Timeout: cmp.Or(step.Timeout, s.sweep.Timeout), Locks: held.lease.Files(),
		Started: watch.Follow, Drive: step.Drive,
	})
	ran = launched{Outcome: outcome, telemetry: watch.Stop(), timed: step.Once == "" && len(step.Argv) > 0, onGPU: len(placed.GPUs) > 0, unsettled: held.unsettled}
	if launch.held != nil {
		// The other side shares the device and the time, and is no disturbance.
		ran.telemetry.Neighbours, ran.telemetry.HostCPUs, ran.telemetry.PeakMemGB = max(0, ran.telemetry.Neighbours-1), 0, nil
	}
	return ran, nil
}

// A heldDevice is locked. The rest is as Host.Settle gives it.
type heldDevice struct {
	lease           *devices.Lease
	unsettled, gone string
}

func (s *Session) hold(ctx context.Context, placed devices.Placement, wholeHost bool) (held *heldDevice, err error) {
	held = &heldDevice{}
	held.lease, held.unsettled, held.gone, err = s.takeDevice(ctx, placed, wholeHost)
	return held, err
}

func (l launched) peakMemGB() *float64 {
	switch {
	case l.onGPU:
		return l.telemetry.PeakMemGB
	case l.PeakResident == 0 || !l.timed:
		return nil
	}
	return new(float64(l.PeakResident) / receipts.BytesPerGB)
}

// disturbance says what makes the launch worth making again, if anything.
func (l launched) disturbance() string {
	switch t := l.telemetry; {
	case t.Lost || l.TimedOut:
		return ""
	case len(t.Xids) > 0:
		return fmt.Sprintf("the GPU reported Xid error %d", t.Xids[0])
	case t.Neighbours > 0:
		return "another process used the GPU"
	case len(t.Throttled) > 0:
		return "the GPU was throttled (" + strings.Join(t.Throttled, ", ") + ")"
	}
	return ""
}

// otherCores returns how many cores other processes kept busy, and which share
// of the host's time a hypervisor withheld.
func (l launched) otherCores() (cores, stolenPct float64, known bool) {
	t := l.telemetry
	// The kernel counts in hundredths of a second.
	if t.HostCPUs == 0 || !l.timed || l.Wall < 300*time.Millisecond {
		return 0, 0, false
	}
	return max(0, (t.HostBusy-l.CPU).Seconds()/l.Wall.Seconds()), 100 * t.Stolen.Seconds() / l.Wall.Seconds() / float64(t.HostCPUs), true
}

// warnings hold no figures, so that a report can show each once.
func (l launched) warnings() (warnings []string) {
	if disturbance := l.disturbance(); disturbance != "" {
		warnings = append(warnings, disturbance)
	} else if l.unsettled != "" {
		warnings = append(warnings, "at the start, "+l.unsettled)
	}
	if l.telemetry.Lost {
		warnings = append(warnings, "the GPU stopped answering")
	}
	cores, stolenPct, _ := l.otherCores()
	if limit := float64(l.telemetry.HostCPUs); !l.onGPU && cores > limit/4 || cores > limit*3/4 {
		warnings = append(warnings, "other processes kept the CPU busy")
	}
	if stolenPct > 5 {
		warnings = append(warnings, "the hypervisor withheld more than 5% of the CPU")
	}
	return warnings
}

func (l launched) observations(result runners.Result) map[string]any {
	observed := map[string]any{}
	number := func(name string, value *float64) {
		if value != nil {
			observed[name] = math.Round(*value*1000) / 1000
		}
	}
	number(observedWall, new(l.Wall.Seconds()))
	number("cpu_seconds", new(l.CPU.Seconds()))
	if cores, stolenPct, known := l.otherCores(); known {
		number("other_cores", &cores)
		number("steal_pct", &stolenPct)
	}
	t := l.telemetry
	number("max_temperature_c", t.MaxTemperatureC)
	number("min_clock_mhz", t.MinClockMHz)
	number("mean_clock_mhz", t.MeanClockMHz)
	number("min_power_limit_w", t.MinLimitW)
	number("max_power_limit_w", t.MaxLimitW)
	number("energy_j", t.Joules())
	if joules := t.JoulesBetween(result.From, result.To); joules != nil && *joules > 0 && result.Tokens > 0 {
		number("tokens_per_joule", new(float64(result.Tokens) / *joules))
	}
	if t.Neighbours > 0 {
		observed["neighbours"] = t.Neighbours
	}
	if len(t.Throttled) > 0 {
		observed["throttled"] = t.Throttled
	}
	if len(t.Xids) > 0 {
		observed["xids"] = t.Xids
	}
	return observed
}
