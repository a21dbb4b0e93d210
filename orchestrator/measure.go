package orchestrator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
)

// Measure returns a launch's receipts of a round, which it makes and stores unless
// the round is done. A launch that is made once has round 0. An error is the end
// of ctx, or a fault of benchd's own that must stop the run.
func (s *Session) Measure(ctx context.Context, launch *Launch, round int) ([]receipts.Receipt, error) {
	return s.measure(ctx, launch, slot{round: round})
}

func (s *Session) measure(ctx context.Context, launch *Launch, at slot) ([]receipts.Receipt, error) {
	if s.journal.isDone(launch, at) {
		return s.journal.at(launch, at), nil
	}
	started := time.Now()
	first, smaller := s.formOf(launch)
	steps := []runners.Launch{first}
	for retries := 0; len(steps) > 0 && ctx.Err() == nil; {
		try, err := s.try(ctx, launch, steps[0], at)
		if err != nil {
			return nil, err
		}
		switch {
		case ctx.Err() == nil && try.disturbance != "" && retries < s.sweep.Quiet.Retries:
			retries++
			try.markRetried(try.disturbance)
		case try.outOfMemory && len(smaller) > 0:
			try.markRetried("its fitted layers ran out of memory")
			steps, smaller = []runners.Launch{smaller[0]}, smaller[1:]
		default:
			steps, smaller = slices.Concat(steps[1:], try.rest), nil
			try.receipts = s.completed(launch, at, try.receipts)
		}
		if err := s.keep(ctx, launch, try.receipts); err != nil {
			return nil, err
		}
	}
	s.estimates.record(launch, time.Since(started))
	return s.journal.at(launch, at), context.Cause(ctx)
}

// formOf returns the form of a launch that has worked in this run. Until one has,
// it also returns those to try if memory runs out. They end with the launch as it
// was planned, so that a failure for good stays in that series.
func (s *Session) formOf(launch *Launch) (first runners.Launch, smaller []runners.Launch) {
	worked, ok := s.journal.firstResult(launch)
	for _, form := range launch.Smaller {
		if ok && (runners.Row{Conditions: form.Conditions}).Holds(worked) {
			return form, nil
		}
	}
	if ok || len(launch.Smaller) == 0 {
		return launch.Launch, nil
	}
	return launch.Launch, append(slices.Clip(launch.Smaller), launch.Launch)
}

// An attempt is one process, or the finding that none can be started.
type attempt struct {
	receipts []receipts.Receipt
	rest     []runners.Launch
	// disturbance says what happened to the GPU meanwhile, if anything.
	disturbance string
	outOfMemory bool
}

// markRetried keeps a try that is made again out of the statistics.
func (a *attempt) markRetried(why string) {
	for i := range a.receipts {
		r := &a.receipts[i]
		r.Status, r.Reason = receipts.Invalid, strings.TrimSuffix(why+", so it was launched again; "+r.Reason, "; ")
		r.Observations[observedRetried] = true
	}
}

func (s *Session) try(ctx context.Context, launch *Launch, step runners.Launch, at slot) (*attempt, error) {
	launch, step = s.originalBuild(ctx, launch, step)
	files, warnings, fault := s.identify(ctx, launch)
	if fault = cmp.Or(launch.Fault, fault); fault == "" && step.Prepare != nil {
		var err error
		if step, err = step.Prepare(ctx); err != nil {
			fault = err.Error()
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	template := s.template(ctx, launch, step, at, files)
	template.Warnings = slices.Concat(step.Warnings, warnings, s.holdPowerLimit(launch, template.Conditions))
	switch {
	case fault != "":
		return s.unlaunched(step, template, receipts.Failed, fault), nil
	case step.Skip != "":
		return s.unlaunched(step, template, receipts.Skipped, step.Skip), nil
	}

	ran, err := s.launch(ctx, launch, step, template)
	if err != nil {
		return nil, err
	}
	if ran.unavailable != "" {
		return s.unlaunched(step, template, receipts.Failed, ran.unavailable), nil
	}
	results, rest := step.Read(ran.Outcome)
	results = append(results, unkept(step, results, rest, ran.Outcome)...)
	if ran.Err != nil && ctx.Err() != nil {
		// Tests that benchd itself cut short did not fail.
		results, rest = slices.DeleteFunc(results, func(r runners.Result) bool { return r.Value == nil }), nil
		for i := range results {
			results[i].Warnings = nil
		}
	}
	invalid, disturbance := cmp.Or(step.Invalid, s.replaced(launch, files)), ran.disturbance()
	if after, _, _ := s.identify(ctx, launch); !maps.Equal(after, files) && ctx.Err() == nil {
		invalid = "its files changed while it ran: " + strings.Join(receipts.Varying(files, after), ", ")
		disturbance = cmp.Or(disturbance, rebuiltUnder(launch, files["build_hash"], after["build_hash"]))
	}
	made := s.receiptsOf(template, results, ran, invalid)
	outOfMemory := slices.ContainsFunc(results, func(r runners.Result) bool { return r.OutOfMemory })
	return &attempt{rest: rest, disturbance: disturbance, receipts: made, outOfMemory: outOfMemory}, nil
}

func (s *Session) unlaunched(step runners.Launch, template receipts.Receipt, status receipts.Status, reason string) *attempt {
	template.Status, template.Reason, template.Warnings = status, reason, nil
	rows := step.Rows
	if len(rows) == 0 {
		rows = []runners.Row{{Conditions: lo.OmitByValues(receipts.Conditions{"test": step.Test}, []string{""})}}
	}
	made := &attempt{}
	for _, row := range rows {
		r := template
		r.Metric, r.Better, r.Conditions = row.Metric, row.Better, s.withReported(template.Conditions.With(row.Conditions), false)
		made.receipts = append(made.receipts, r)
	}
	return made
}
