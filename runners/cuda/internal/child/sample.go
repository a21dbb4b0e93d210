package child

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/runners/cuda/internal/driver"
)

// A rule says how long to time something. Nearly all noise lies between
// launches of a process, so more samples inside one buy little.
type rule struct {
	// warmUp is how long to run first, for the clocks to rise.
	warmUp time.Duration
	// Sampling goes on until there are least samples and they add up to enough, or there are most.
	least, most int
	enough      time.Duration
	// steady puts an untimed run before each sample, in place of the flush.
	steady bool
	// clocked notes the SM clock of each sample.
	clocked bool
}

var (
	attentionRule = rule{warmUp: 100 * time.Millisecond, least: 8, most: 200, enough: 250 * time.Millisecond, clocked: true}
	emptyRule     = rule{least: 8, most: 8}
	mmaRule       = rule{warmUp: 10 * time.Millisecond, least: 8, most: 8}
	// A copy ends with its last writes still in L2. After a flush nothing would be
	// charged for them; after another copy, each pays for those of the one before.
	copyRule = rule{warmUp: 10 * time.Millisecond, least: 8, most: 8, steady: true}
)

// The GPU spins while the host queues a sample. If the host was not done in
// time, the sample is dropped and the spin doubled.
const (
	firstSpin   = 100 * time.Microsecond
	longestSpin = 50 * time.Millisecond
)

const launchCostWarning = "the GPU ran ahead of the host, so the times include the cost of launching; unset CUDA_LAUNCH_BLOCKING, and run without a profiler"

// sample times launches whose inputs are not in L2, and returns the seconds of each run.
func (g *gpu) sample(ctx context.Context, launches []driver.Launch, rule rule, report *Report) (samples []float64, err error) {
	if g.flush == nil {
		if g.flush, err = g.load(kernels.FlushL2(DeviceOf(g.Properties)), kernels.PTX); err != nil {
			return nil, err
		}
	}
	if err := g.warmUp(launches, rule.warmUp); err != nil {
		return nil, err
	}
	before, after := g.flush.launches, []driver.Launch(nil)
	if rule.steady {
		before = launches
	}
	var clock *clock
	if rule.clocked {
		if clock, err = g.newClock(); err != nil {
			return nil, err
		}
		defer clock.free()
		// With the flush inside, even a short kernel's interval is long beside a step of the GPU's timer.
		before, after = slices.Concat(clock.launches[:1], before), clock.launches[1:]
	}
	spinning, spin, total := time.Duration(0), driver.Launch{}, 0.0
	for wanted := firstSpin; len(samples) < rule.least || len(samples) < rule.most && total < rule.enough.Seconds(); {
		if spinning != wanted {
			if spin, err = g.flush.prepare(kernels.Spin(wanted), kernels.PTX); err != nil {
				return nil, err
			}
			spinning = wanted
		}
		seconds, backToBack, err := g.Time(append([]driver.Launch{spin}, before...), launches, after)
		switch {
		case err != nil || ctx.Err() != nil:
			return nil, errors.Join(err, context.Cause(ctx))
		case seconds <= 0:
			return nil, errors.New("the GPU's events say that the kernel took no time")
		case !backToBack && spinning < longestSpin:
			wanted *= 2
			continue
		case !backToBack && !slices.Contains(report.Warnings, launchCostWarning):
			report.Warnings = append(report.Warnings, launchCostWarning)
		}
		samples, total = append(samples, seconds), total+seconds
		if rule.clocked {
			if err := clock.note(report); err != nil {
				return nil, err
			}
		}
	}
	return samples, nil
}

// A clock has two launches, and finds the SMs' frequency between them.
type clock struct{ *loaded }

func (g *gpu) newClock() (*clock, error) {
	stamps, err := g.load(kernels.Stamps(DeviceOf(g.Properties)), kernels.PTX)
	return &clock{stamps}, err
}

func (c *clock) note(report *Report) error {
	stamps := make([]byte, c.buffers[kernels.Out].bytes)
	if err := c.readOutput(stamps, 0); err != nil {
		return err
	}
	var known *float64
	if mhz, ok := kernels.SMClockMHz(stamps); ok {
		known = new(math.Round(mhz))
	}
	report.ClocksMHz = append(report.ClocksMHz, known)
	return nil
}

// warmUp keeps the GPU busy for a time, in ever longer bursts.
func (g *gpu) warmUp(launches []driver.Launch, duration time.Duration) error {
	const longestBurst = 256
	for busy, burst := 0.0, 1; busy < duration.Seconds(); burst = min(2*burst, longestBurst) {
		seconds, _, err := g.Time(nil, slices.Repeat(launches, burst), nil)
		if err != nil || seconds <= 0 {
			return err
		}
		busy += seconds
	}
	return nil
}

// Typical returns the mean of the middle half of the samples. Like a median it
// ignores spikes, but it is not tied to the steps of the events' clock.
func Typical(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	middle := sorted[len(sorted)/4 : len(sorted)-len(sorted)/4]
	sum := 0.0
	for _, sample := range middle {
		sum += sample
	}
	return sum / float64(len(middle))
}
