package orchestrator

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
)

// Run measures a sweep in shuffled rounds. If it is stopped, it returns what it
// had measured along with the cause. An Outcome without a Run.ID never began.
func (b *Bench) Run(ctx context.Context, s *sweep.Sweep, options Options) (Outcome, error) {
	e := b.newExecution(s, receipts.SweepRun, s.Rounds, options)
	if err := e.prepare(ctx, s, options.Stored); err != nil {
		return Outcome{}, err
	}
	defer e.library.Cache.Release()
	plan, err := e.plan(ctx, s)
	if err == nil {
		plan.Scorings, err = e.scorings(ctx, s, plan.Launches)
	}
	if err != nil {
		return Outcome{}, err
	}
	e.launches, e.run.LabelKeys = plan.Launches, labelKeys(s, plan)
	if err = e.store(ctx, receipts.Batch{}); err == nil {
		err = e.score(ctx, plan.Scorings)
	}
	for round := 1; round <= s.Rounds && err == nil; round++ {
		if options.BetweenRounds != nil {
			options.BetweenRounds(ctx)
		}
		err = e.round(ctx, plan, round)
	}
	return e.finish(ctx, nil, err)
}

// round launches every cell once. GPUs work side by side, and wait for each
// other at the end, so that a round is one stretch of time on all of them.
func (e *execution) round(ctx context.Context, plan *Plan, round int) error {
	order := slices.Clone(plan.Launches)
	e.random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	// A skip is the same in every round, so it is recorded once.
	order = slices.DeleteFunc(order, func(l *Launch) bool { return l.Skip != "" && round > 1 })

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var workers sync.WaitGroup
	for _, lane := range e.lanes(plan, order) {
		workers.Go(func() {
			// No caller can catch a panic here, and a daemon that died of it would resume this very run.
			defer func() {
				if bug := recover(); bug != nil {
					stop(fmt.Errorf("a bug in benchd: %v\n%s", bug, debug.Stack()))
				}
			}()
			for at, launch := range lane {
				if e.isDone(launch, round) {
					continue
				}
				left := e.clock.expected(lane[at:]) + time.Duration(*e.run.Rounds-round)*e.clock.expected(lane)
				if launch.Skip == "" {
					e.Observer.Launching(Progress{Cell: launch.Name(), Round: round, Rounds: *e.run.Rounds, Left: left})
				}
				if err := e.measure(ctx, launch, round); err != nil {
					stop(err)
					return
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

// lanes splits a round into the parts that can run at the same time.
func (e *execution) lanes(plan *Plan, order []*Launch) [][]*Launch {
	lanes := make([][]*Launch, len(plan.Targets))
	for i, target := range plan.Targets {
		if e.sweep.WholeHost || slices.ContainsFunc(plan.Targets[:i], target.Overlaps) {
			return [][]*Launch{order}
		}
		lanes[i] = slices.DeleteFunc(slices.Clone(order), func(l *Launch) bool { return l.Target.ID() != target.ID() })
	}
	return lanes
}
