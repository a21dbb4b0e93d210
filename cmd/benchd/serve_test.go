package main

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts"
)

func (d *desk) startDaemon(paths ...string) *running {
	return d.start(append([]string{"serve", "--listen", "127.0.0.1:0"}, paths...)...)
}

func (d *desk) serve(paths ...string) *running {
	d.t.Helper()
	daemon := d.startDaemon(paths...)
	d.logged(daemon, "msg=ready", 1)
	return daemon
}

func (d *desk) logged(daemon *running, text string, times int) {
	d.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); strings.Count(daemon.stderr.String(), text) < times; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.t.Fatalf("the daemon does not log %q %d times:\n%s", text, times, daemon.stderr.String())
		}
	}
}

func (d *desk) submit(args ...string) (run string) {
	d.t.Helper()
	return strings.TrimSpace(d.run(0, append([]string{"submit"}, args...)...).stdout.String())
}

func (d *desk) untilSQL(condition string) {
	d.t.Helper()
	d.until(condition, func() bool {
		time.Sleep(100 * time.Millisecond)
		return d.ask("select "+condition) == "true"
	})
}

// execute writes to the database, as only a stranger or a fault would.
func (d *desk) execute(url, sql string, args ...any) {
	d.t.Helper()
	conn, err := pgx.Connect(d.t.Context(), url)
	if err == nil {
		defer conn.Close(d.t.Context())
		_, err = conn.Exec(d.t.Context(), sql, args...)
	}
	if err != nil {
		d.t.Fatal(err)
	}
}

// gated is a benchmark that notes each launch, and waits while the file "hold" exists.
const gated = `#!/bin/sh
echo "$1" >>launches
while [ -e hold ]; do timeout 600 sh -c 'while [ -e hold ]; do sleep 0.05; done' & echo $! $$ >pids; wait; done
echo '{"value": 1}'
`

func (d *desk) release() {
	d.t.Helper()
	if err := os.Remove(d.dir + "/hold"); err != nil {
		d.t.Fatal(err)
	}
}

func TestADaemonRunsRealSweepsByItself(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("sweeps/nightly.yaml", "schedule: '* * * * *'\nrounds: 2\nprepare: echo >>../prepared\n"+quick+"  quant: [Q8_0, Q4_K_M]\n")
	daemon := d.serve("sweeps")
	d.logged(daemon, "state=finished", 1)
	if row := d.verdicts(0, "delta", "quant=Q8_0", "quant=Q4_K_M")[0]; row.NBase != 2 || row.CILowPct == nil || d.read("prepared") == "" {
		t.Errorf("row is %+v", row)
	}
	d.expect("select distinct kind, extract(second from tick)::int, submitted_by from queue", "tick,0,schedule")
	if cpu := decode[[]deviceRow](d.run(0, "devices", "-o", "json")); cpu[len(cpu)-1].LastHeartbeat == nil {
		t.Errorf("devices are %+v", cpu)
	}
	d.expect("select daemons, sweeps from hosts", `1,"[""nightly""]"`)
	daemon.signal(syscall.SIGTERM).wait(0)
	d.expect("select daemons from hosts", "0")
}

func TestATickFiresOncePerDeviceAndOnEveryHost(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, nvmltest.Usual("A"), nvmltest.Usual("B"))
	d.write("s.yaml", `{runner: command, schedule: "@yearly", rounds: 1, command: [echo, '{"value": 1}']}`)
	daemons := []*desk{d.with("BENCHD_HOST=one", "CUDA_VISIBLE_DEVICES=0"), d.with("BENCHD_HOST=one"), d.with("BENCHD_HOST=one"), d.with("BENCHD_HOST=two")}
	for _, host := range daemons {
		host.serve("s.yaml").signal(syscall.SIGTERM).wait(0)
	}
	d.expect("select count(*) from queue", "0")

	// Three years pass while the hosts are down.
	d.execute(d.url, "update benchd_private.ticks set served_until = served_until - interval '3 years'")
	for range 2 {
		var started []*running
		for _, host := range daemons {
			started = append(started, host.startDaemon("s.yaml"))
		}
		for _, daemon := range started {
			d.logged(daemon, "msg=ready", 1)
		}
		d.untilSQL("bool_and(state = 'finished') from queue")
		for _, daemon := range started {
			daemon.signal(syscall.SIGTERM).wait(0)
		}
		d.expect("select host, gpu, count(*) from receipts group by 1, 2 order by 1, 2", "one,A,1 one,B,1 two,A,1 two,B,1")
	}
}

func TestTicksDoNotPileUpAndAPersonGoesFirstAtTheRoundsEnd(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench", gated)
	d.write("hold", "")
	d.write("nightly.yaml", `{runner: command, schedule: "@every 1s", rounds: 2, command: [./bench, N, "{n}"], matrix: {n: [1, 2]}}`)
	d.write("review.yaml", `{runner: command, rounds: 3, command: [./bench, R]}`)
	daemon := d.serve("nightly.yaml", "review.yaml")
	d.logged(daemon, "tick skipped", 2)
	d.expect("select count(*) from queue", "1")
	run := d.submit("review")
	d.logged(daemon, `waiting for another run on its devices" run=`+run, 1)
	d.release()
	d.logged(daemon, "state=finished", 2)
	if order := strings.Join(strings.Fields(d.read("launches")), ""); !strings.HasPrefix(order, "NNRRRNN") {
		t.Errorf("launches came as %s", order)
	}
}

func TestSweepFilesReloadAndABrokenOneKeepsItsLastGoodVersion(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	sweep := func(value int) string {
		return fmt.Sprintf("runner: command\nrounds: 1\ncommand: [echo, '{\"value\": %d}']\n", value)
	}
	d.write("bad.yaml", sweep(0)+"schedule: 0 0 30 2 *\n")
	d.run(2, "serve", "bad.yaml").says("bad.yaml:4: ", "never fires")

	d.write("sweeps/a.yaml", sweep(1))
	daemon := d.serve("sweeps")
	d.write("sweeps/a.yaml", sweep(2))
	d.logged(daemon, "sweep loaded", 2)
	d.write("sweeps/a.yaml", sweep(3)+"ronds: 2\n")
	d.write("sweeps/b.yml", sweep(4))
	d.untilSQL("cardinality(sweeps) = 2 and broken::text like '%last good version is still served%' from hosts")
	d.run(0, "queue").says("a.yaml:4: unknown key")
	d.run(0, "submit", "a", "--wait")
	d.run(0, "submit", "b", "--wait").says("b: 1 receipt (1 ok)")
	d.expect("select sweep, value from receipts order by 1", "a,2 b,4")
	daemon.signal(syscall.SIGHUP)
	d.logged(daemon, `msg="sweep loaded" sweep=b`, 2)
	d.run(2, "submit", "c").says(`serves a sweep named "c"`)
}

func TestASubmittedABReportsAndGatesAsALocalOne(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.repository()
	d.write("review.yaml", `{runner: command, command: ["{build}"], repository: {path: repo, build: [cp, bench.in, bench], makes: bench}}`)
	d.serve("review.yaml")
	d.run(3, "submit", "review", "build=main", "build=slow", "--wait", "--fail-on", "slower", "-o", "md").says("slower (-10.0%)", "benchd submit review")
	d.run(2, "submit", "review", "build=main", "build=nothing", "--wait").says("refused", "has no branch")
	d.expect("select kind, state from queue order by submitted_at", "ab,finished ab,refused")
}

func TestARowInTheQueueCannotRunWhatTheFileDoesNotOffer(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, nvmltest.Usual("A"), nvmltest.Usual("B"))
	d.repository()
	d.write("s.yaml", `{runner: command, rounds: 1, devices: [0], model: repo/bench.in, command: ["{build}", "{arg}"], matrix: {arg: [a, b]}, env: {MODE: x},
  repository: {path: repo, build: [cp, bench.in, bench], makes: bench}}`)
	other := d.write("other", "#!/bin/sh\n: >"+d.dir+"/ran\n")
	d.run(2, "submit", "s").says("no daemon has used this database")
	d.serve("s.yaml")
	d.run(2, "submit", "s", "--set", "arg=c").says("only among the values")
	d.run(0, "submit", "s", "--set", "arg=b", "--set", "build=slow", "--set", "devices=A", "--tag", "by=me", "--wait").says("1 ok")

	const ab = `{"ab": {"max_rounds": 1, "base": "arg=a", "candidate": %q}}`
	requests := []string{`{"command": "x"}`, `{"prepare": ["./other"]}`, `{"tag": ["env.x=1"]}`, `{"ab": {"max_rounds": 1000000000, "self": true}}`, `[]`}
	for _, choice := range []string{
		"build=" + other, "build=./other", "builds=../other", "commit=--output=ran", "build=other", "arg=;./other", "env.MODE=y", "env.LD_PRELOAD=" + other,
		"ENV.PATH=.", "model=" + other, "model=tiny", "devices=1", "gpu=cpu", "timeout=999h", "command=./other", "rounds=1000000",
	} {
		requests = append(requests, fmt.Sprintf(`{"set": [%q]}`, choice), fmt.Sprintf(ab, choice))
	}
	d.execute(d.url, `insert into benchd_private.jobs (run, sweep, request, submitted_by, daemon)
		select 'forged-' || n, 's', request::jsonb, 'stranger', (select id from benchd_private.daemons) from unnest($1::text[]) with ordinality as r (request, n)`, requests)
	d.untilSQL("bool_and(finished_at is not null) from queue")
	d.expect("select request from queue where submitted_by = 'stranger' and state <> 'refused'", "")
	d.expect("select count(*) from receipts", "1")
	if _, err := os.Stat(d.dir + "/ran"); err == nil {
		t.Error("the other program ran")
	}
}

func TestSubmissionsGoToAFreeHostOrTheNamedOneAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench", gated)
	d.write("hold", "")
	d.write("s.yaml", `{runner: command, rounds: 1, command: [./bench, x]}`)
	for _, host := range []string{"one", "two"} {
		d.with("BENCHD_HOST="+host, "BENCHD_LOCK_DIR="+t.TempDir()).serve("s.yaml")
	}
	d.run(2, "submit", "s", "--host", "tow").says(`did you mean "two"?`)
	first, second := d.submit("s", "--host", "one"), d.submit("s")
	pinned, free := d.submit("s", "--host", "two"), d.submit("s")
	d.until("both hosts measure", func() bool { return d.read("launches") == "x\nx\n" })
	const where = "select host, state from queue order by submitted_at"
	d.expect(where, "one,running two,running two,queued one,queued")

	// Host two becomes free, and takes what waits on host one.
	if job := decode[queue.Job](d.run(0, "cancel", pinned, "-o", "json")); job.State != queue.Cancelled {
		t.Errorf("a job that waited is now %s", job.State)
	}
	d.run(0, "cancel", second)
	d.untilSQL("state = 'running' from queue where run = '" + free + "'")
	d.expect(where, "one,running two,cancelled two,cancelled two,running")
	d.release()
	d.untilSQL("bool_and(finished_at is not null) from queue")
	d.expect("select host, state, n_ok from runs order by started_at, host limit 1", "one,finished,1")
	d.expect("select state, n_receipts from runs where run = '"+second+"'", "interrupted,0")
	d.run(2, "cancel", first).says("already ended")
}

func TestARunResumesAtTheLaunchThatItLost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		signal syscall.Signal
		sides  []string
	}{"kill -9": {syscall.SIGKILL, nil}, "SIGTERM": {syscall.SIGTERM, nil}, "kill -9 in an A/B": {syscall.SIGKILL, []string{"n=1", "n=2", "--max-rounds", "3"}}} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			d.write("bench", strings.Replace(gated, "while", "[ $(wc -l <launches) = 4 ] && : >hold\nwhile", 1))
			d.write("s.yaml", `{runner: command, rounds: 3, prepare: echo >>prepared, command: [./bench, "{n}"], matrix: {n: [1, 2]}}`)
			daemon := d.serve("s.yaml")
			waiting := d.start(append([]string{"submit", "s", "--wait", "-o", "json"}, c.sides...)...)
			d.until("the fourth launch waits", func() bool { return d.read("pids") != "" })
			daemon.signal(c.signal).wait(-1)
			d.until("no orphan is left", func() bool {
				pids := strings.Fields(d.read("pids"))
				return len(pids) == 0 || !alive(pids[0]) && !alive(pids[1])
			})
			d.release()
			// The run goes on with the file that it began with.
			d.write("s.yaml", `{runner: command, tags: {edited: yes}, command: ["false"]}`)
			d.serve("s.yaml")
			if waiting.wait(0); c.sides != nil && decode[[]receipts.Comparison](waiting)[0].NBase != 3 {
				t.Error(waiting.stdout.String())
			}
			launches := strings.Fields(d.read("launches"))
			if len(launches) < 7 || c.sides == nil && len(launches) > 7 || launches[3] != launches[4] || d.read("prepared") != "\n" {
				t.Errorf("launches came as %v, after %d preparations", launches, len(d.read("prepared")))
			}
			d.expect("select count(*), count(distinct (round, label)), count(distinct run), min(status), max(status) from receipts", fmt.Sprint(len(launches)-1, ",6,1,ok,ok"))
		})
	}
}

func statusOfProbe(t *testing.T, daemon *running, path string) int {
	t.Helper()
	response, err := http.Get("http://" + regexp.MustCompile(`address\W+(127[\d.:]+)`).FindStringSubmatch(daemon.stderr.String())[1] + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestADaemonOutlastsPostgresAndADiskThatTakesNothing(t *testing.T) {
	t.Parallel()
	private, _ := newDesk(t).withPrivateDatabase()
	home := t.TempDir()
	d := private.with("BENCHD_HOME="+home, "BENCHD_DB="+strings.TrimSpace(private.run(0, "db", "url").stdout.String()))
	d.write("bench", gated)
	d.write("hold", "")
	d.write("s.yaml", `{runner: command, rounds: 3, command: [./bench, x]}`)
	// A file where the spool's folder belongs fails every write, as a full disk does.
	if err := os.WriteFile(home+"/spool", nil, 0o600); err != nil {
		t.Fatal(err)
	}

	private.run(0, "db", "stop")
	daemon := d.startDaemon("s.yaml", "-o", "json")
	d.logged(daemon, `"msg":"Postgres is away`, 1)
	if health, ready := statusOfProbe(t, daemon, "/healthz"), statusOfProbe(t, daemon, "/readyz"); health != 200 || ready != 503 {
		t.Errorf("without Postgres, health is %d and readiness %d", health, ready)
	}
	private.run(0, "db", "start")
	d.until("it is ready", func() bool { return statusOfProbe(t, daemon, "/readyz") == 200 })

	d.submit("s")
	d.until("it measures", func() bool { return d.read("pids") != "" })
	private.run(0, "db", "stop")
	d.release()
	d.logged(daemon, "neither in Postgres", 1)
	if err := os.Remove(home + "/spool"); err != nil || d.read("launches") != "x\n" {
		t.Fatalf("it went on measuring with nowhere to put the receipts (%v)", err)
	}
	d.until("it goes on", func() bool { return d.read("launches") == "x\nx\nx\n" })
	private.run(0, "db", "start")
	d.logged(daemon, `"state":"finished"`, 1)
	d.expect("select state, n_ok from runs", "finished,3")
	daemon.signal(syscall.SIGTERM).wait(0)
}

func TestAResumedRunPreparesAgainIfThatHadFailed(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", `{runner: command, rounds: 1000, prepare: "false", command: [echo, '{"value": 1}']}`)
	daemon := d.serve("s.yaml")
	d.submit("s")
	d.logged(daemon, "receipt is not ok", 1)
	daemon.signal(syscall.SIGTERM).wait(0)
	d.serve("s.yaml")
	d.untilSQL("state = 'failed' from queue")
	d.expect("select status, count(*) from receipts group by 1", "failed,1000")
}

func TestAJobWhoseReceiptsAreRefusedFailsAndTheyLandLater(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", `{runner: command, rounds: 2, command: [echo, '{"value": {n}}'], matrix: {n: [1, 2]}}`)
	d.serve("s.yaml")
	d.execute(d.url, "alter table benchd_private.receipts add constraint fault check (value <> 1)")
	d.run(1, "submit", "s", "--wait").says("some of its receipts wait in")
	d.run(0, "submit", "s", "--wait", "--set", "n=2")
	d.execute(d.url, "alter table benchd_private.receipts drop constraint fault")
	d.untilSQL("count(*) = 6 from receipts")
}

func TestADaemonThatStartsBeforeTheDriverLosesNothing(t *testing.T) {
	t.Parallel()
	d, driver := newDesk(t).withGPUs(false, nvmltest.Usual("A"))
	d.write("bench", gated)
	d.write("hold", "")
	d.write("s.yaml", `{runner: command, schedule: "@yearly", rounds: 1, command: [./bench]}`)
	daemon := d.serve("s.yaml")
	d.submit("s")
	d.until("it measures", func() bool { return d.read("pids") != "" })
	daemon.signal(syscall.SIGKILL).wait(-1)
	d.release()
	d.execute(d.url, "update benchd_private.ticks set served_until = served_until - interval '1 year'")
	if err := os.WriteFile(driver.Dir+"/no-driver", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	daemon = d.serve("s.yaml")
	if err := os.Remove(driver.Dir + "/no-driver"); err != nil {
		t.Fatal(err)
	}
	d.logged(daemon, "state=finished", 2)
	d.expect("select kind, gpu from queue join receipts using (run) order by 1", "submission,A tick,A")
}

func TestASubmissionGoesToAHostThatCanRunIt(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, nvmltest.Usual("A"), nvmltest.Usual("B"))
	const sweep = `{name: s, runner: command, devices: [1], rounds: 1, command: [echo, '{"value": {n}}'], matrix: {n: %s}}`
	d.with("BENCHD_HOST=able").serve(d.write("able.yaml", fmt.Sprintf(sweep, "[1, 2]")))
	d.with("BENCHD_HOST=no-gpu", "CUDA_VISIBLE_DEVICES=0").serve("able.yaml")
	d.with("BENCHD_HOST=other-file").serve(d.write("other.yaml", fmt.Sprintf(sweep, "[1]")))
	for range 4 {
		d.submit("s", "--set", "n=2")
	}
	d.untilSQL("bool_and(finished_at is not null) from queue")
	d.expect("select host, state, count(*) from queue group by 1, 2", "able,finished,4")
}

func TestAScheduleThatComesBackStartsFromNow(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	const sweep = `{runner: command, command: [echo, '{"value": 1}'], %s}`
	daemon := d.serve(d.write("s.yaml", fmt.Sprintf(sweep, `schedule: "@yearly"`)))
	d.write("s.yaml", fmt.Sprintf(sweep, ""))
	d.logged(daemon, "sweep loaded", 2)
	d.untilSQL("count(*) = 0 from benchd_private.ticks")
}
