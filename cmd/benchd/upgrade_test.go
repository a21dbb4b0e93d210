//go:build heavy

package main

import (
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/benchd-dev/benchd/receipts/store/storetest"
)

// builtFirstRelease builds it from the repository's history.
func builtFirstRelease(t *testing.T) string {
	dir := t.TempDir()
	build := exec.Command("sh", "-ec", `git -C ../.. archive e4c51f1be63c9694793f34b932cefe8ab327d8b5 | tar -x -C "$0"; cd "$0"; go build -o old ./cmd/benchd`, dir)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(dir, "old")
}

func TestTheFirstReleasesDaemonIsToldOfAnUpgradeAndItsRunResumed(t *testing.T) {
	t.Parallel()
	old := builtFirstRelease(t)
	d := newDesk(t).with("BENCHD_DB=" + storetest.URL(t)).withTools("")
	// Its third timed launch waits for the file "go", and its fifth for "on".
	d.write("tools/llama-bench", `#!/bin/sh
case $1 in --*) exec llama-bench $1; esac
echo >>launches
case $(wc -l <launches) in 3) until [ -e go ]; do sleep 0.05; done;; 5) [ -e on ] || exec sleep 600;; esac
exec llama-bench "$@"`)
	d.write("s.yaml", "builds: [./tools/llama-bench]\nrounds: 4\nprepare: echo >>prepared\n"+scoredOnText+quick+"  quant: [Q8_0, Q4_0]\n")
	daemon := d.spawn(old, "serve", "--listen", "127.0.0.1:0", "s.yaml")
	d.logged(daemon, "msg=ready", 1)
	d.spawn(old, "submit", "s").wait(0)
	d.until("it is in mid-run", func() bool { return len(d.read("launches")) == 3 })

	d.run(0, "runs")
	d.logged(daemon, "a newer benchd has upgraded the database", 1)
	late := d.submit("s", "--rounds", "1")
	d.run(0, "queue").says("stalled")
	d.write("go", "")
	d.until("it has gone on", func() bool { return len(d.read("launches")) == 5 })
	daemon.signal(syscall.SIGKILL).wait(-1)
	d.expect("select started_at is null from queue where run = '"+late+"'", "true")
	d.run(0, "cancel", late)
	calls := d.read("calls")

	d.write("on", "")
	d.logged(d.serve("s.yaml"), "run ended", 1)
	d.expect("select runner, status, count(*), count(distinct (label, round)) from receipts group by 1, 2 order by 1", "llama-bench,ok,8,8 llama-perplexity,ok,4,2")
	if launches := len(d.read("launches")); launches != 9 || d.read("calls") != calls || d.read("prepared") != "\n" {
		t.Errorf("there were %d launches, and the tools' calls went from %q to %q", launches, calls, d.read("calls"))
	}
	d.run(0, "verify")
	// What it scored is not scored again.
	d.run(0, "run", "s.yaml", "--rounds", "1")
	d.expect("select count(*) from receipts where runner = 'llama-perplexity'", "4")
}
