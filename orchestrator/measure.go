package orchestrator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/ceilings"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// measure makes and stores a launch's receipts for a round in which it is not
// done yet. An error is the end of ctx, or a fault of benchd's own that must
// stop the run.
func (e *execution) measure(ctx context.Context, launch *Launch, round int) error {
	started := time.Now()
	first, smaller := e.layersFor(launch)
	steps := []runners.Launch{first}
	for retries := 0; len(steps) > 0; {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		try, err := e.try(ctx, launch, steps[0], round)
		if err != nil {
			return err
		}
		switch {
		case ctx.Err() == nil && try.disturbance != "" && retries < e.sweep.Quiet.Retries:
			retries++
			try.setAside(try.disturbance)
		case try.outOfMemory && len(smaller) > 0:
			try.setAside("its fitted layers ran out of memory")
			steps, smaller = []runners.Launch{smaller[0]}, smaller[1:]
		default:
			steps, smaller = slices.Concat(steps[1:], try.rest), nil
		}
		if len(launch.Tests) == 0 {
			try.receipts = e.attributed(launch, try.receipts)
		}
		// A run that is taken up again may hold some of these tests already.
		earlier := e.resultsOf(launch, round)
		made := slices.DeleteFunc(try.receipts, func(r receipts.Receipt) bool {
			return slices.ContainsFunc(earlier, func(other receipts.Receipt) bool { return other.Conditions["test"] == r.Conditions["test"] })
		})
		if err := e.keep(ctx, launch, made); err != nil {
			return err
		}
	}
	e.clock.record(launch, time.Since(started))
	return context.Cause(ctx)
}

// layersFor returns the form of a launch that has worked in this run. Until one
// has, it also returns those to try if memory runs out. They end with the launch
// as it was planned, so that a failure for good stays in that series.
func (e *execution) layersFor(launch *Launch) (first runners.Launch, smaller []runners.Launch) {
	if len(launch.Smaller) == 0 {
		return launch.Launch, nil
	}
	forms := append(slices.Clip(launch.Smaller), launch.Launch)
	for _, r := range e.resultsOf(launch, 0) {
		at := slices.IndexFunc(forms, func(form runners.Launch) bool { return form.Conditions["n_gpu_layers"] == r.Conditions["n_gpu_layers"] })
		if r.Value != nil && at >= 0 {
			return forms[at], nil
		}
	}
	return launch.Launch, forms
}

// An attempt is one process, or the finding that none can be started.
type attempt struct {
	receipts []receipts.Receipt
	rest     []runners.Launch
	// disturbance says what happened to the GPU meanwhile, if anything.
	disturbance string
	outOfMemory bool
}

// setAside keeps a try that is made again out of the statistics.
func (a *attempt) setAside(why string) {
	for i := range a.receipts {
		r := &a.receipts[i]
		r.Status, r.Reason = receipts.Invalid, strings.TrimSuffix(why+", so it was launched again; "+r.Reason, "; ")
		r.Observations[observedRetried] = true
	}
}

func (e *execution) try(ctx context.Context, launch *Launch, step runners.Launch, round int) (*attempt, error) {
	launch, step = e.asBegun(ctx, launch, step)
	files, warnings, fault := e.identify(ctx, launch)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	template := e.template(launch, step, round, files)
	template.Warnings = slices.Concat(step.Warnings, warnings, e.holdPowerLimit(launch, template.Conditions))
	switch fault = cmp.Or(launch.Fault, fault); {
	case fault != "":
		return e.unlaunched(step, template, receipts.Failed, fault), nil
	case step.Skip != "":
		return e.unlaunched(step, template, receipts.Skipped, step.Skip), nil
	}

	ran, err := e.launch(ctx, launch, step, template)
	if err != nil {
		return nil, err
	}
	if ran.unavailable != "" {
		return e.unlaunched(step, template, receipts.Failed, ran.unavailable), nil
	}
	results, rest := step.Read(ran.Outcome)
	if ran.Err != nil && ctx.Err() != nil {
		// Tests that benchd itself cut short did not fail.
		results, rest = slices.DeleteFunc(results, func(r runners.Result) bool { return r.Value == nil }), nil
		for i := range results {
			results[i].Warnings = nil
		}
	}
	invalid, disturbance := cmp.Or(step.Invalid, e.replaced(launch, files)), ran.disturbance()
	if after, _, _ := e.identify(ctx, launch); !maps.Equal(after, files) && ctx.Err() == nil {
		invalid = "its files changed while it ran: " + strings.Join(receipts.Varying(files, after), ", ")
		disturbance = cmp.Or(disturbance, rebuiltUnder(launch, files["build_hash"], after["build_hash"]))
	}
	made := e.receiptsOf(template, results, ran, invalid)
	for i := range made {
		ceilings.AddShare(&made[i], launch.layout)
	}
	outOfMemory := slices.ContainsFunc(results, func(r runners.Result) bool { return r.OutOfMemory })
	return &attempt{rest: rest, disturbance: disturbance, receipts: made, outOfMemory: outOfMemory}, nil
}

// replaced says which files are not those that the launch was first measured
// with. Another run's "prepare" may have rebuilt them between two rounds.
func (e *execution) replaced(launch *Launch, files receipts.Conditions) string {
	for _, first := range e.resultsOf(launch, 0) {
		if first.Value == nil {
			continue
		}
		for _, key := range []string{"build_hash", "model_hash"} {
			if files[key] != "" && files[key] != first.Conditions[key] {
				return key + " changed during the run; keep its files as they are until it ends"
			}
		}
		break
	}
	return ""
}

func (e *execution) unlaunched(step runners.Launch, template receipts.Receipt, status receipts.Status, reason string) *attempt {
	template.Status, template.Reason, template.Warnings = status, reason, nil
	tests := step.Tests
	if len(tests) == 0 {
		tests = []string{template.Conditions["test"]}
	}
	made := &attempt{}
	for _, test := range tests {
		r := template
		r.Conditions = e.withLearned(template.Conditions.With(), false)
		r.Conditions.Set("test", test)
		made.receipts = append(made.receipts, r)
	}
	return made
}

// A launched process, and what was seen of its device.
type launched struct {
	process.Outcome
	telemetry devices.Telemetry
	onGPU     bool
	// unsettled says what was amiss with the device at the start.
	unsettled string
	// unavailable says that the device is gone, so that nothing was started.
	unavailable string
}

func (e *execution) launch(ctx context.Context, launch *Launch, step runners.Launch, template receipts.Receipt) (ran launched, err error) {
	lease, err := devices.Acquire(ctx, launch.Placement, e.sweep.WholeHost, func() {
		e.Observer.Working("waiting for " + launch.Placement.String() + ", which another benchd is using")
	})
	if err != nil {
		return ran, err
	}
	defer lease.Release()
	quiet := e.sweep.Quiet
	ran.unsettled, ran.unavailable = e.Host.Settle(ctx, launch.Placement.Target, quiet.MaxTemperatureC, quiet.Wait, func(why string) {
		e.Observer.Working("waiting up to " + quiet.Wait.String() + ": " + why)
	})
	if ran.unavailable != "" || ctx.Err() != nil {
		return ran, context.Cause(ctx)
	}
	watch := e.Host.Watch(launch.Placement.Target)
	ran.Outcome = process.Run(ctx, process.Spec{
		Argv: step.Argv, Env: template.Env, Dir: e.sweep.Dir, Timeout: e.sweep.Timeout, Locks: lease.Files(), Started: watch.Follow,
	})
	ran.telemetry, ran.onGPU = watch.Stop(), len(launch.Target.GPUs) > 0
	return ran, nil
}
