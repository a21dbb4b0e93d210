package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
)

// madeUpBench prints a made-up speed with a little noise. It is a fifth slower
// while the file that $SLOW_IF names exists, and waits while "hold" does.
const madeUpBench = `#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) {
	FILE *launches = fopen("launches", "a");
	fprintf(launches, "%s\n", getenv("BENCHD_WEBHOOK") ? "leak" : "x");
	fclose(launches);
	while (access("hold", F_OK) == 0) usleep(10000);
	srand(getpid());
	double speed = SPEED * (getenv("SLOW_IF") && access(getenv("SLOW_IF"), F_OK) == 0 ? 0.8 : 1);
	printf("{\"value\": %f, \"conditions\": {\"test\": \"loop\"}}\n", speed * (1 + (rand() % 100) / 20000.0));
}
`

const trackedSweep = `runner: command
rounds: 2
command: ["{build}"]
repository: {path: repo, build: cc -include speed.h bench.c -o bench, makes: bench}
builds: [nightly]
`

// history makes the commits c0 to c63, of which c41 is 10% slower and two do not
// build. The branch nightly is at the first.
func (d *desk) history() {
	d.write("repo/bench.c", madeUpBench)
	d.shell(`cd repo && git init -q -b main && git config user.name test && git config user.email test@example.org
		for n in $(seq 0 63); do
			case $n in 33|48) speed='does not compile';; *) speed=$((n < 41 ? 100 : 90));; esac
			echo "#define SPEED $speed /* $n */" >speed.h
			git add . && git commit -qm "change $n" && git tag c$n
		done
		git branch nightly c0`)
}

func (d *desk) commit(ref string) string {
	return strings.TrimSpace(d.shell("git -C repo rev-parse " + ref))
}

// night runs the daemon's sweep, and waits until all that follows from it is done.
func (d *desk) night(daemon *running) {
	d.t.Helper()
	checks := strings.Count(daemon.stderr.String(), "series checked")
	d.start("submit", "nightly", "--wait").wait(-1)
	d.logged(daemon, "series checked", checks+1)
	d.untilSQL("not exists (select from benchd_private.alerts where awaits is not null)")
}

// An inbox is a webhook that refuses messages until it is opened.
type inbox struct {
	url      string
	mutex    sync.Mutex
	open     bool
	messages []receipts.Alert
}

func newInbox(t *testing.T, open bool) *inbox {
	box := &inbox{open: open}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		box.mutex.Lock()
		defer box.mutex.Unlock()
		var message struct{ Alert receipts.Alert }
		if body, _ := io.ReadAll(r.Body); !box.open || json.Unmarshal(body, &message) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		box.messages = append(box.messages, message.Alert)
	}))
	t.Cleanup(server.Close)
	box.url = server.URL + "/s3cret"
	return box
}

// only opens the inbox for good, and returns its one message.
func (box *inbox) only(d *desk) receipts.Alert {
	d.t.Helper()
	box.mutex.Lock()
	box.open = true
	box.mutex.Unlock()
	d.untilSQL("exists (select from alerts where notified_at is not null)")
	box.mutex.Lock()
	defer box.mutex.Unlock()
	if len(box.messages) != 1 {
		d.t.Fatalf("the webhook got %+v", box.messages)
	}
	return box.messages[0]
}

func TestTheDaemonSuspectsConfirmsBisectsAndNotifiesOnce(t *testing.T) {
	t.Parallel()
	box := newInbox(t, false)
	d := newDesk(t).with("BENCHD_WEBHOOK=" + box.url)
	d.history()
	d.write("nightly.yaml", trackedSweep+"alerts: {bisect: true}\n")
	daemon := d.serve("nightly.yaml")
	for _, ref := range []string{"c0", "c1", "c2", "c3", "c63"} {
		d.expect("select count(*) from alerts", "0")
		d.shell("git -C repo branch -f nightly " + ref)
		d.night(daemon)
	}
	d.expect("select kind, state from queue where submitted_by = 'benchd' order by submitted_at", "confirmation,finished bisection,finished")

	// The webhook is down until the daemon has been killed.
	d.logged(daemon, "alert not sent", 1)
	daemon.signal(syscall.SIGKILL).wait(-1)
	restarted := d.serve("nightly.yaml")
	d.execute(d.url, "update benchd_private.deliveries set next_try_at = now()")
	alert := box.only(d)
	if alert.State != receipts.AlertConfirmed || lo.FromPtr(alert.Commit) != d.commit("c41") || alert.Evidence[0].Verdict != receipts.Slower ||
		!strings.Contains(alert.Summary, `"change 41"`) {
		t.Errorf("the alert is %+v", alert)
	}
	if rows := d.verdicts(0, alert.Command[1:]...); rows[0].Verdict != receipts.Slower {
		t.Errorf("%q gives %+v", alert.Command, rows)
	}
	d.run(3, "alerts", "-o", "md", "--fail-on", "confirmed").says("1 alert needs attention", "Bisected", "skipped", "benchd ab ")

	for range 3 {
		d.night(restarted)
	}
	d.expect("select count(distinct run) from receipts where series is not null", "8")
	d.run(0, "steps").says("1 step", "commits "+d.commit("c3")[:12]+".."+d.commit("c63")[:12])
	d.shell("git -C repo branch -f nightly c40")
	d.night(restarted)
	d.night(restarted)
	d.expect("select kind, state from alerts", "slower,fixed")
	box.only(d)
	if all := daemon.stderr.String() + restarted.stderr.String() + d.read("launches"); strings.Contains(all, "s3cret") || strings.Contains(all, "leak") {
		t.Errorf("the webhook's URL got out:\n%s", all)
	}
}

func TestAStepThatADriverMadeNamesItAndBlamesNoCommit(t *testing.T) {
	t.Parallel()
	box := newInbox(t, true)
	d, driver := newDesk(t).withGPUs(false, nvmltest.Usual("A"))
	d = d.with("BENCHD_WEBHOOK="+box.url, "SLOW_IF="+driver.Dir+"/newer-driver")
	d.history()
	d.write("nightly.yaml", trackedSweep+"alerts: {bisect: true}\n")
	daemon := d.serve("nightly.yaml")
	for night := range 5 {
		if night == 4 {
			daemon.signal(syscall.SIGTERM).wait(0)
			d.shell(`touch "$SLOW_IF"`)
			daemon = d.serve("nightly.yaml")
		}
		d.shell(fmt.Sprint("git -C repo branch -f nightly c", night))
		d.night(daemon)
	}
	alert := box.only(d)
	if lo.FromPtr((*string)(alert.Blame)) != "machine" || alert.Commit != nil || len(alert.Changed) != 1 || !strings.Contains(alert.Summary, "driver 580.10 → 590.20") {
		t.Errorf("the alert is %+v", alert)
	}
	d.expect("select kind from queue where submitted_by = 'benchd'", "confirmation")
}

func TestABuildThatWasOverwrittenIsMeasuredFromItsCopy(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench.c", madeUpBench)
	d.write("nightly.yaml", "runner: command\nrounds: 2\ncommand: [./bench]\nprepare: cc -DSPEED=$(cat speed) bench.c -o bench\n")
	daemon := d.serve("nightly.yaml")
	for night := range 4 {
		d.write("speed", fmt.Sprintf("100.0%d", night))
		d.night(daemon)
	}

	// One night is slow by chance: measured again, both builds are as fast as ever.
	d.write("speed", `100*(access("fluke",0)?1:(unlink("fluke"),.5))`)
	d.write("fluke", "")
	d.night(daemon)
	d.expect("select (select count(*) from queue where kind = 'confirmation'), count(*) from benchd_private.alerts", "1,0")

	d.write("speed", "85")
	d.night(daemon)
	d.expect("select state, blame, evidence -> 0 ->> 'verdict', command[4] like 'build=kept:%' from alerts", "confirmed,build,slower,true")

	// The program is rebuilt under a run that has begun.
	launches := len(d.read("launches"))
	d.write("hold", "")
	run := d.submit("nightly")
	d.until("the run has begun", func() bool { return len(d.read("launches")) > launches })
	d.shell("cc -DSPEED=10 bench.c -o new && mv new bench")
	d.release()
	d.untilSQL("finished_at is not null from queue where run = '" + run + "'")
	d.expect("select count(*), min(value) > 80, count(distinct conditions ->> 'build_hash') from receipts where status = 'ok' and run = '"+run+"'", "2,true,1")
	d.expect("select state from queue where run = '"+run+"'", "finished")
}

func TestAnInterruptedBisectionGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.history()
	d.write("nightly.yaml", trackedSweep)
	d.run(2, "bisect", "nightly.yaml", "c63", "c0").says("no ancestor")
	d.run(1, "bisect", "nightly.yaml", "c1", "c9").says("is not slower")
	before := len(d.read("launches"))
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGKILL} {
		launches := len(d.read("launches"))
		search := d.start("bisect", "nightly.yaml", "c3", "main")
		d.until("it is under way", func() bool { return len(d.read("launches")) > launches+20 })
		search.signal(signal).wait(-1)
	}
	outcome := decode[receipts.Bisection](d.run(0, "bisect", "nightly.yaml", "c3", "main", "-o", "json").says("resuming the search"))
	if last := outcome.Probes[len(outcome.Probes)-1]; lo.FromPtr(outcome.Commit) != d.commit("c41") || last.Base != d.commit("c40") {
		t.Errorf("the outcome is %+v", outcome)
	}
	// Only the two launches that were cut short are made twice.
	launches := (len(d.read("launches")) - before) / 2
	d.expect(fmt.Sprintf("select count(*) between %d - 2 and %[1]d, count(series) from receipts where status = 'ok' and run like '%s%%'", launches, outcome.ID), "true,0")
	d.expect(fmt.Sprintf("select count(*) from runs where run like '%s%%'", outcome.ID), fmt.Sprint(len(outcome.Probes)))
}

func TestABisectionGoesOnInTheBranchThatWasMerged(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("repo/bench.c", madeUpBench)
	d.shell(`cd repo && git init -q -b main && git config user.name test && git config user.email test@example.org
		change() { echo "#define SPEED $2 /* $1 */" >speed.h; git add .; git commit -qm $1; git tag $1; }
		change start 100
		git checkout -qb feature; change one 100; change two 90; change three 90
		git checkout -q main; git commit -q --allow-empty -m aside; git merge -q --no-ff -m merge feature; change last 90`)
	d.write("nightly.yaml", trackedSweep)
	d.run(0, "bisect", "nightly.yaml", "start", "main").says(d.commit("two")[:12] + `, "two", is the first slow commit`)
}

func TestAnUnmergedBranchStaysOutOfTheSweepsSeries(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("repo/bench.c", madeUpBench)
	d.shell(`cd repo && git init -q -b nightly && git config user.name test && git config user.email test@example.org
		echo "#define SPEED 100" >speed.h; git add .; git commit -qm old; git tag old; git commit -q --allow-empty -m new
		git checkout -qb trial; echo "#define SPEED 50" >speed.h; git commit -qam trial`)
	d.write("nightly.yaml", trackedSweep)
	for _, ref := range []string{"old", "nightly", "trial"} {
		d.run(0, "run", "nightly.yaml", "--rounds", "1", "--set", "build="+ref)
	}
	d.expect("select string_agg(conditions ->> 'build', '+' order by measured_at) from receipts group by series order by 1", "old+nightly trial")
	d.run(0, "delta", "build=nightly", "build=trial").says("unreplicated")
}

func TestImportedNightsHaveStepsAndRaiseAlerts(t *testing.T) {
	t.Parallel()
	box := newInbox(t, true)
	d := newDesk(t).with("BENCHD_WEBHOOK=" + box.url)
	random, lines := rand.New(rand.NewPCG(1, 1)), ""
	for night := range 60 {
		value, limit := 20*(1+random.NormFloat64()/100), 350
		if night >= 50 {
			value, limit = value*1.06, 300
		}
		lines += fmt.Sprintf(`{"measured_at": %q, "metric": "latency_ms", "value": %f, "conditions": {"test": "=decode", "power_limit_w": "%d"}}`+"\n",
			time.Date(2020, 1, 1+night, 2, 30, 0, 0, time.UTC).Format(time.RFC3339), value, limit)
	}
	d.run(0, "steps").says("no series has a step")
	d.run(0, "import", d.write("nights.jsonl", lines))
	steps := decode[[]receipts.Step](d.run(0, "steps", "-o", "json"))
	if len(steps) != 1 || steps[0].At.Format(time.DateOnly) != "2020-02-20" || !steps[0].Worse || *steps[0].Changed["power_limit_w"][1] != "300" {
		t.Fatalf("steps are %+v", steps)
	}
	d.run(0, "steps", "--margin", "10").says("no series has a step of more than 10%")
	d.run(0, "steps", "--since", "2020-02-19").says("1 step of more than 2% since 2020-02-19")
	d.run(0, "steps", "--since", "2020-02-22").says("no series has a step")
	d.run(0, "steps", "-o", "csv").says("'=decode")
	d.run(2, "steps", "test=nothing").says("the nearest values")

	d.run(0, "alerts").says("have not been checked")
	d.run(2, "alerts", "check", "--fail-on", "slowr").says(`"slower"`)
	if leaky := d.with("BENCHD_WEBHOOK=hooks.example.org/s3cret").run(2, "alerts", "check").says("gives no URL"); strings.Contains(leaky.stderr.String(), "s3cret") {
		t.Error(leaky.stderr.String())
	}
	d.run(3, "alerts", "check", "--fail-on", "slower").says("1 raised", "power limit (W) 350 → 300")
	d.run(0, "alerts", "check", "--fail-on", "failed,confirmed").says("checked 0 series")
	d.run(0, box.only(d).Command[1:]...).says("1 step")
	d.run(2, "alerts", "set", "1", "acepted").says(`"accepted"`)
	d.run(2, "alerts", "set", "7", "accepted").says("there is no alert 7")
	d.run(0, "alerts", "set", "1", "accepted", "--note", "to save power").says("alert 1, accepted", "to save power")
	d.run(0, "alerts", "--fail-on", "open").says("no alert needs attention")
}

func TestAKeptLlamaCppRunsAfterAnotherHasTakenItsPlace(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", "rounds: 1\nprepare: ln -sfn \"$LLAMA\" bin\nbuilds: {main: ./bin/llama-bench}\n"+quick)
	d.with("LLAMA="+llama(t, "6441")).run(0, "run", "s.yaml")
	old := d.receipts("sweep=s")[0].Conditions
	row := d.with("LLAMA="+llama(t, "9222")).verdicts(0, "ab", "s.yaml", "build=kept:"+old["build_hash"][:12], "build=main", "--max-rounds", "1")[0]
	if row.BaseOnly["build_hash"] != old["build_hash"] || row.BaseOnly["commit"] != old["commit"] || row.Base == nil {
		t.Errorf("the row is %+v", row)
	}
	d.run(2, "ab", "s.yaml", "build=kept:../../../etc", "build=kept:0123456789ab").says("this home has no build")
}
