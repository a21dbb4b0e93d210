package daemon_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/daemon"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts/spool"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
	_ "github.com/benchd-dev/benchd/runners/all"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

// A rig is a daemon inside the test, which serves the sweep "s".
type rig struct {
	t     *testing.T
	dir   string
	db    *store.Store
	queue *queue.Queue
}

// newRig calls logged with each message, in the goroutine that logs it.
func newRig(t *testing.T, logged func(message string)) *rig {
	t.Setenv("BENCHD_LOCK_DIR", t.TempDir())
	r := &rig{t: t, dir: t.TempDir()}
	r.db, _ = storetest.Open(t)
	file := filepath.Join(r.dir, "s.yaml")
	r.check(os.WriteFile(file, []byte(`{runner: command, devices: cpu, rounds: 1, command: [./bench, "{n}"], matrix: {n: [1, 2]}}`), 0o600))
	r.check(os.WriteFile(filepath.Join(r.dir, "bench"), []byte("#!/bin/sh\necho >>launches\necho '{\"value\": 1}'\n"), 0o700))
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.MessageKey {
			logged(a.Value.String())
		}
		return a
	}}))
	d, err := daemon.New(daemon.Config{Paths: []string{file}, Home: r.dir, Log: log, Connect: func(context.Context) (*store.Store, *spool.Spool, error) {
		return r.db, &spool.Spool{Dir: filepath.Join(r.dir, "spool"), Database: r.db, Waiting: func(error) {}}, nil
	}})
	r.check(err)
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := d.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(serving.Wait)
	r.queue, err = queue.Open(r.db)
	r.check(err)
	r.until("exists (select from benchd.hosts)")
	return r
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) until(condition string) {
	r.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for holds := false; !holds; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("it never holds that %s", condition)
		}
		r.check(r.db.Pool().QueryRow(r.t.Context(), "select "+condition).Scan(&holds))
	}
}

// run submits the sweep, and returns the job once it has ended.
func (r *rig) run() queue.Job {
	r.t.Helper()
	run, err := r.queue.Submit(r.t.Context(), queue.Submission{Sweep: "s", By: "test"})
	r.check(err)
	r.until("bool_and(finished_at is not null) from benchd.queue")
	job, err := r.queue.Get(r.t.Context(), run)
	r.check(err)
	return job
}

func (r *rig) expectLaunches(want int) {
	r.t.Helper()
	launches, err := os.ReadFile(filepath.Join(r.dir, "launches"))
	r.check(err)
	if got := strings.Count(string(launches), "\n"); got != want {
		r.t.Errorf("%d launches, and not %d", got, want)
	}
}

func TestAJobRunsOnceThoughRiverDeliversNothing(t *testing.T) {
	r := newRig(t, func(string) {})
	_, err := r.db.Pool().Exec(t.Context(), `
		create function benchd_private.put_off() returns trigger language plpgsql as $$ begin new.scheduled_at = now() + interval '1 day'; return new; end $$;
		create trigger put_off before insert on benchd_private.river_job for each row execute function benchd_private.put_off()`)
	r.check(err)
	if job := r.run(); job.State != queue.Finished {
		t.Errorf("the job is %s", job.State)
	}
	r.expectLaunches(2)
	r.until("not exists (select from benchd_private.river_job)")
}

func TestAJobThatPanicsFailsAndTheNextOneRuns(t *testing.T) {
	for _, moment := range []string{"run started", "launch"} {
		t.Run(moment, func(t *testing.T) {
			var once sync.Once
			r := newRig(t, func(message string) {
				if message == moment {
					once.Do(func() { panic("a planted bug") })
				}
			})
			if job := r.run(); job.State != queue.Failed || !strings.Contains(*job.Error, "a planted bug") {
				t.Errorf("the job is %s", job.State)
			}
			if job := r.run(); job.State != queue.Finished {
				t.Errorf("the next job is %s", job.State)
			}
			r.expectLaunches(2)
		})
	}
}
