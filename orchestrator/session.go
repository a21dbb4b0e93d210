package orchestrator

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/internal/builds"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/models/cache"
)

// A Session is one run or A/B under way. It plans launches, measures them in
// whatever order it is asked to, and stores their receipts.
type Session struct {
	executor *Executor
	host     *devices.Host
	observer Observer
	sweep    *sweep.Sweep
	options  Options
	run      receipts.Run
	// dryRun is set for a session that only says what it would make and launch.
	dryRun bool
	// tuning is set for a session of Tune.
	tuning *TuneOptions

	runner    runners.Runner
	hashes    *filehash.Cache
	builds    *builds.Finder
	models    *models.Library
	catalog   *devices.Catalog
	journal   *journal
	estimates *timeEstimates
	// random is seeded by the run's ID, so a run that is resumed keeps its order.
	random *rand.Rand
	// launches are those of one round, and then those that are made once.
	launches []*Launch
	// toolTarget is where models are calibrated and scored.
	toolTarget devices.Target
	// freeMemory and powerLimits hold each target's, by its ID.
	freeMemory  map[string]*freeMemory
	powerLimits sync.Map
	// otherSweeps holds, by series, the sweep that fills it with another command.
	otherSweeps map[string]string
	// reported holds what a build's rows told about it, by its hash.
	reported sync.Map
	noticed  sync.Map
	// databaseSilent is set once a question has gone unanswered.
	databaseSilent atomic.Bool
}

// Reading more than this would be felt by a measurement that runs meanwhile.
const largeFile = 256 << 20

func (x *Executor) newSession(sw *sweep.Sweep, options Options, dryRun bool) *Session {
	s := &Session{
		executor: x, host: x.Host, observer: x.Observer, sweep: sw, options: options, dryRun: dryRun, runner: sw.Runner.New(),
		catalog: x.Host.Catalog(), journal: newJournal(options.Stored), estimates: newTimeEstimates(), freeMemory: map[string]*freeMemory{},
	}
	s.hashes = &filehash.Cache{Dir: filepath.Join(x.cache(), "hashes"), Reading: func(ctx context.Context, path string, size int64) (done func(), err error) {
		if done = func() {}; size >= largeFile {
			_, done, err = s.takeHost(ctx, fmt.Sprintf("hashing %s (%.1f GB), this once", filepath.Base(path), float64(size)/receipts.BytesPerGB))
		}
		return done, err
	}}
	s.builds = &builds.Finder{
		Sweep: sw, Cache: x.cache(), Hashes: s.hashes, DryRun: dryRun, KeepsCopies: !dryRun && (x.KeepsBuilds || len(sw.Prepare) > 0),
		Commits: s.journal.commits, Notice: s.noticeOnce, Working: s.takeHost,
	}
	s.models = &models.Library{
		Cache: cache.In(x.Home), Hashes: s.hashes, Calibration: sw.Calibration, DryRun: dryRun, Progress: x.Observer.Working,
		Tools: &llama.Tools{Threads: x.Host.Cores, Place: s.placeTool},
	}
	s.models.Cache.Notice, s.models.Cache.Working = x.Observer.Notice, s.takeHost
	// A text that is at hand is better than a failure, and receipts warn of it.
	if sw.Calibration == nil && sw.Quality != nil {
		s.models.Calibration = &models.Calibration{Text: sw.Quality.Text}
	}
	return s
}

// Begin starts or resumes a run, and runs the sweep's "prepare". The caller has to Close the session.
func (x *Executor) Begin(ctx context.Context, sw *sweep.Sweep, kind receipts.RunKind, rounds int, options Options) (*Session, error) {
	if _, err := devices.CheckLocks(); err != nil {
		return nil, err
	}
	s, now := x.newSession(sw, options, false), time.Now()
	s.run = receipts.Run{
		ID: cmp.Or(options.RunID, receipts.NewRunID(now)), Kind: kind, Sweep: sw.Name, File: sw.File, Source: sw.Source, Command: options.Command,
		Host: x.Host.Name, Note: options.Note, StartedAt: now, Rounds: &rounds,
	}
	s.random = rand.New(rand.NewChaCha8(sha256.Sum256([]byte(s.run.ID))))
	// A slip in "devices" should not cost a build.
	if len(sw.Prepare) > 0 || sw.Repository != nil {
		if _, err := CatalogOf(x.Host, sw).Select(ctx, sw.Devices); err != nil {
			return nil, sw.ErrorAt("devices", err)
		}
	}
	// A run that has measured anything keeps the builds that it began with.
	if len(sw.Prepare) == 0 || s.journal.launched {
		return s, nil
	}
	return s, s.builds.Prepare(ctx)
}

// Open stores the run, whose receipts will be those of these launches.
func (s *Session) Open(ctx context.Context, launches []*Launch) error {
	s.launches = launches
	return s.store(ctx, receipts.Batch{})
}

// Finish records the end of the run. stopped is what ended it early, if anything.
func (s *Session) Finish(ctx context.Context, findings []receipts.Finding, stopped error) (Outcome, error) {
	var err error
	if !errors.Is(stopped, ErrSuspended) {
		s.run.FinishedAt, s.run.Interrupted = new(time.Now()), stopped != nil
		err = s.store(ctx, receipts.Batch{Findings: findings})
	}
	outcome := Outcome{Run: s.run}
	for _, launch := range s.launches {
		outcome.Receipts = append(outcome.Receipts, s.journal.of(launch)...)
	}
	return outcome, errors.Join(stopped, err)
}

// Close lets the session's models be pruned again.
func (s *Session) Close() { s.models.Cache.Release() }

// store outlasts a Ctrl-C: what was measured is kept.
func (s *Session) store(ctx context.Context, batch receipts.Batch) error {
	batch.Run = s.run
	return s.executor.Store.Save(context.WithoutCancel(ctx), batch)
}

// earlier returns nothing if the database is away, and waits only once for one that hangs.
func (s *Session) earlier(ctx context.Context, selector receipts.Selector) []receipts.Receipt {
	if s.executor.Earlier == nil || s.databaseSilent.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	stored, err := s.executor.Earlier(ctx, selector)
	s.databaseSilent.Store(errors.Is(err, context.DeadlineExceeded))
	return stored
}

// keep seals and stores the receipts of one launch.
func (s *Session) keep(ctx context.Context, launch *Launch, made []receipts.Receipt) error {
	if len(made) == 0 {
		return nil
	}
	for i := range made {
		if err := made[i].Seal(); err != nil {
			return fmt.Errorf("a receipt of %s: %w", launch.Name(), err)
		}
	}
	// Even what cannot be stored is shown in the summary.
	err := s.store(ctx, receipts.Batch{Receipts: made})
	for _, r := range made {
		s.journal.add(r)
	}
	s.observer.Measured(made)
	return err
}

func (s *Session) noticeOnce(text string) {
	if _, repeated := s.noticed.LoadOrStore(text, true); !repeated && text != "" {
		s.observer.Notice(text)
	}
}

// takeHost keeps heavy work from overlapping anybody's measurement.
func (s *Session) takeHost(ctx context.Context, what string) (locks []*os.File, done func(), err error) {
	lease, err := devices.Acquire(ctx, devices.Placement{}, true, func() { s.observer.Working("waiting for another benchd's launch to end") })
	if err != nil {
		return nil, nil, err
	}
	s.observer.Working(what)
	return lease.Files(), lease.Release, nil
}

// takeDevice waits for a placement's locks, and then for its GPUs to be quiet. The results are those of Host.Settle.
func (s *Session) takeDevice(ctx context.Context, placed devices.Placement, wholeHost bool) (lease *devices.Lease, amiss, gone string, err error) {
	lease, err = devices.Acquire(ctx, placed, wholeHost, func() {
		s.observer.Working("waiting for " + placed.String() + ", which another benchd is using")
	})
	if err != nil {
		return nil, "", "", err
	}
	quiet := s.sweep.Quiet
	amiss, gone = s.host.Settle(ctx, placed.Target, quiet.MaxTemperatureC, quiet.Wait, func(why string) {
		s.observer.Working("waiting up to " + quiet.Wait.String() + ": " + why)
	})
	return lease, amiss, gone, nil
}
