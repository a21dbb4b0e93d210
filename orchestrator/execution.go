package orchestrator

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
)

// An execution is one run or A/B under way. It owns the run's receipts.
type execution struct {
	*workshop
	sweep   *sweep.Sweep
	options Options
	run     receipts.Run
	// random is seeded by the run's ID, so a run that is taken up again keeps its order.
	random *rand.Rand
	clock  *clock
	// launches are those of one round.
	launches []*Launch

	// powerLimits holds each target's first power_limit_w, by its ID.
	powerLimits sync.Map

	mutex sync.Mutex
	// kept holds the receipts by the key of their launch.
	kept map[string][]receipts.Receipt
	// learned holds what a build's rows told about it, by its hash.
	learned map[string]receipts.Conditions
}

func (b *Bench) newExecution(s *sweep.Sweep, kind receipts.RunKind, rounds int, options Options) *execution {
	now := time.Now()
	id := cmp.Or(options.RunID, receipts.NewRunID(now))
	e := &execution{
		workshop: b.newWorkshop(s, true), sweep: s, options: options, clock: newClock(),
		random: rand.New(rand.NewChaCha8(sha256.Sum256([]byte(id)))),
		kept:   map[string][]receipts.Receipt{}, learned: map[string]receipts.Conditions{},
		run: receipts.Run{
			ID: id, Kind: kind, Sweep: s.Name, File: s.File, Source: s.Source, Command: options.Command,
			Host: b.Host.Name, Note: options.Note, StartedAt: now, Rounds: &rounds,
		},
	}
	for _, r := range options.Stored {
		key, _ := r.Observations[observedLaunch].(string)
		e.kept[key] = append(e.kept[key], r)
	}
	// An A/B's verdict that a side fails has to rest on a launch.
	e.triesAll = kind == receipts.ABRun
	e.recallRooms(options.Stored)
	return e
}

// store outlasts a Ctrl-C: what was measured is kept.
func (e *execution) store(ctx context.Context, batch receipts.Batch) error {
	batch.Run = e.run
	return e.Store.Save(context.WithoutCancel(ctx), batch)
}

// keep seals and stores the receipts of one launch.
func (e *execution) keep(ctx context.Context, launch *Launch, made []receipts.Receipt) error {
	if len(made) == 0 {
		return nil
	}
	for i := range made {
		if err := made[i].Seal(); err != nil {
			return fmt.Errorf("a receipt of %s: %w", launch.Name(), err)
		}
	}
	// Even what cannot be stored is shown in the summary.
	err := e.store(ctx, receipts.Batch{Receipts: made})
	e.mutex.Lock()
	for _, r := range made {
		r.Stdout, r.Stderr = "", ""
		e.kept[launch.key] = append(e.kept[launch.key], r)
	}
	e.mutex.Unlock()
	e.Observer.Measured(made)
	return err
}

// resultsOf returns a launch's receipts of one round, or with 0 of all, apart
// from tries that were made again.
func (e *execution) resultsOf(launch *Launch, round int) (results []receipts.Receipt) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	for _, r := range e.kept[launch.key] {
		if (round == 0 || *r.Round == round) && !wasRetried(r) {
			results = append(results, r)
		}
	}
	return results
}

func wasRetried(r receipts.Receipt) bool { return r.Observations[observedRetried] == true }

// isDone reports whether a round holds a result for each of the launch's tests.
func (e *execution) isDone(launch *Launch, round int) bool {
	return len(e.resultsOf(launch, round)) >= max(1, len(launch.Tests))
}

// finish records the end of the run. stopped is what ended it early, if anything.
func (e *execution) finish(ctx context.Context, findings []receipts.Finding, stopped error) (Outcome, error) {
	e.library.Cache.Release()
	var err error
	if !errors.Is(stopped, ErrSuspended) {
		e.run.FinishedAt, e.run.Interrupted = new(time.Now()), stopped != nil
		err = e.store(ctx, receipts.Batch{Findings: findings})
	}
	outcome := Outcome{Run: e.run}
	for _, launch := range e.launches {
		outcome.Receipts = append(outcome.Receipts, e.resultsOf(launch, 0)...)
	}
	return outcome, errors.Join(stopped, err)
}

// labelKeys returns the conditions that the plan's labels are made of.
func labelKeys(s *sweep.Sweep, plan *Plan) []string {
	keys := s.LabelKeys(plan.Swept)
	for i, key := range keys {
		keys[i] = sweep.ConditionOf(key)
	}
	if len(plan.Targets) > 1 {
		keys = append(keys, "gpu_count")
	}
	if len(plan.Targets) > 1 || slices.ContainsFunc(plan.Launches, func(l *Launch) bool { return l.Observations[receipts.ObservedFitted] == true }) {
		keys = append(keys, "n_gpu_layers")
	}
	return keys
}
