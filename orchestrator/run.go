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
	"github.com/benchd-dev/benchd/runners"
)

// Run measures a sweep in shuffled rounds. If it is stopped, it returns what it
// had measured along with the cause. An Outcome without a Run.ID never began.
func (x *Executor) Run(ctx context.Context, sw *sweep.Sweep, options Options) (Outcome, error) {
	s, err := x.Begin(ctx, sw, receipts.SweepRun, sw.Rounds, options)
	if err != nil {
		return Outcome{}, err
	}
	defer s.Close()
	plan, err := s.planWithScorings(ctx, sw)
	if err != nil {
		return Outcome{}, err
	}
	s.run.LabelKeys = labelKeys(sw, plan)
	s.findOtherCommands(ctx)
	err = s.Open(ctx, slices.Concat(plan.Launches, plan.Scorings))
	if err == nil {
		err = s.score(ctx, plan.Scorings)
	}
	queues := s.deviceQueues(plan)
	for round := 1; round <= sw.Rounds && err == nil; round++ {
		if options.BetweenRounds != nil {
			options.BetweenRounds(ctx)
		}
		err = s.round(ctx, queues, round)
	}
	return s.Finish(ctx, nil, err)
}

// round launches every cell once. GPUs work side by side, and wait for each
// other at the end, so that a round is one stretch of time on all of them.
func (s *Session) round(ctx context.Context, queues []*deviceQueue, round int) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var workers sync.WaitGroup
	for _, device := range queues {
		queue := device.nextRound(s.random)
		workers.Go(func() {
			// No caller can catch a panic here, and a daemon that died of it would resume this very run.
			defer func() {
				if bug := recover(); bug != nil {
					stop(fmt.Errorf("a bug in benchd: %v\n%s", bug, debug.Stack()))
				}
			}()
			for at, launch := range queue {
				left := s.estimates.expected(queue[at:]) + time.Duration(*s.run.Rounds-round)*s.estimates.expected(queue)
				if launch.Skip == "" && !s.journal.isDone(launch, slot{round: round}) {
					s.observer.Launching(Progress{Cell: launch.Name(), Round: round, Rounds: *s.run.Rounds, Left: left})
				}
				made, err := s.Measure(ctx, launch, round)
				if err != nil {
					stop(err)
					return
				}
				device.record(launch, made)
			}
			s.noticeOnce(device.warnOfCarryOver())
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

// deviceQueues splits a round into the parts that can run at the same time.
func (s *Session) deviceQueues(plan *Plan) []*deviceQueue {
	queues := make([]*deviceQueue, len(plan.Targets))
	for i, target := range plan.Targets {
		if s.sweep.WholeHost || slices.ContainsFunc(plan.Targets[:i], target.Overlaps) {
			return []*deviceQueue{newDeviceQueue(plan.Launches)}
		}
		queues[i] = newDeviceQueue(slices.DeleteFunc(slices.Clone(plan.Launches), func(l *Launch) bool { return l.Target.ID() != target.ID() }))
	}
	return queues
}

// labelKeys returns the conditions that the plan's labels are made of.
func labelKeys(s *sweep.Sweep, plan *Plan) []string {
	keys := s.LabelKeys(plan.Swept)
	for i, key := range keys {
		keys[i] = runners.ConditionOf(key)
	}
	if len(plan.Targets) > 1 {
		keys = append(keys, "gpu_count")
	}
	if len(plan.Targets) > 1 || slices.ContainsFunc(plan.Launches, func(l *Launch) bool { return l.Observations[receipts.ObservedFitted] == true }) {
		keys = append(keys, "n_gpu_layers")
	}
	if slices.ContainsFunc(plan.Launches, func(l *Launch) bool { return l.Observations[receipts.ObservedExpertsFitted] == true }) {
		keys = append(keys, "n_cpu_moe")
	}
	return keys
}
