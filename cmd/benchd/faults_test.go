package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
)

var (
	faultCount = flag.Int("faults", 25, "how many faults TestFaults injects")
	faultSeed  = flag.Uint64("fault-seed", 1, "the seed of their choice and timing")
)

// The launch holds a lock of its own on the device, which the kernel frees
// when it dies, so any overlap shows. Its value is a number that only it has.
const exclusive = `#!/bin/sh
exec 9>"locks/$CUDA_VISIBLE_DEVICES"
flock -n 9 || echo "$CUDA_VISIBLE_DEVICES" >>overlaps
echo $$ >child
sleep 0.2 9>&-
echo "{\"value\": $$.$(date +%N)}"
`

// A real server holds the same lock for as long as it lives.
const exclusiveServer = `#!/bin/sh
exec 9>"locks/$CUDA_VISIBLE_DEVICES"
flock -n 9 || echo "$CUDA_VISIBLE_DEVICES" >>overlaps
echo $$ | tee child >>servers
exec llama-server -m m.gguf --port $1 -t 1 -c 256 -np 1
`

func eightGPUs() []nvmltest.GPU {
	return slices.Repeat([]nvmltest.GPU{nvmltest.Usual("NVIDIA H200")}, 8)
}

func TestFaults(t *testing.T) {
	const rounds, cells = 3, 2
	private, _ := newDesk(t).withPrivateDatabase()
	url := strings.TrimSpace(private.run(0, "db", "url").stdout.String())
	d, _ := private.with("BENCHD_DB="+url).withGPUs(false, eightGPUs()...)
	d.write("bench", exclusive)
	d.write("locks/.keep", "")
	const sweep = `{runner: command, rounds: %d, command: [./bench, "{n}"], matrix: {n: [1, 2]}, %s}`
	d.write("ticking.yaml", fmt.Sprintf(sweep, rounds, `schedule: "@every 3s"`))
	d.write("asked.yaml", fmt.Sprintf(sweep, rounds, ""))

	d.write("server", exclusiveServer)
	private.tinyModel("m.gguf")
	d.write("served.yaml", `{runner: server, rounds: 2, model: m.gguf, devices: [5], command: [./server, "{port}"], tests: [pp8+tg4], matrix: {requests: 4}}`)
	sweeps := []string{"ticking.yaml", "asked.yaml", "served.yaml"}

	// Two daemons share a home and every GPU. The third has its own, and half of them.
	shared := d.with("BENCHD_HOME=" + t.TempDir())
	desks := []*desk{shared, shared, d.with("BENCHD_HOME="+t.TempDir(), "CUDA_VISIBLE_DEVICES=4,5,6,7")}
	var daemons, all []*running
	for _, desk := range desks {
		daemons = append(daemons, desk.serve(sweeps...))
	}
	all = slices.Clone(daemons)

	random := rand.New(rand.NewPCG(*faultSeed, 0))
	pause := func(most int) { time.Sleep(time.Duration(random.IntN(most)) * time.Millisecond) }
	injected := map[string]int{}
	var submitted []string
	for fault := range *faultCount {
		if fault%8 == 0 {
			submitted = append(submitted, d.submit("asked"), d.submit("served"))
		}
		pause(800)
		kind := []string{"daemon killed", "daemon killed", "child killed", "connections dropped", "Postgres restarted"}[random.IntN(5)]
		injected[kind]++
		switch kind {
		case "daemon killed":
			i := random.IntN(len(daemons))
			daemons[i].signal(syscall.SIGKILL).wait(-1)
			daemons[i] = desks[i].startDaemon(sweeps...)
			all = append(all, daemons[i])
		case "child killed":
			d.until("a child is killed", d.killChild)
		case "connections dropped":
			d.execute(url, "select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'benchd'")
		case "Postgres restarted":
			private.run(0, "db", "stop")
			pause(1000)
			private.run(0, "db", "start")
		}
	}
	d.write("ticking.yaml", fmt.Sprintf(sweep, rounds, ""))
	for _, daemon := range daemons {
		daemon.signal(syscall.SIGTERM).wait(-1)
	}
	for i, desk := range desks {
		daemons[i] = desk.serve(sweeps...)
	}
	d.untilSQL("bool_and(finished_at is not null) from queue")

	if overlaps := d.read("overlaps"); overlaps != "" {
		t.Errorf("two launches ran on one device:\n%s", overlaps)
	}
	for _, pid := range strings.Fields(d.read("servers")) {
		if alive(pid) {
			t.Errorf("the server %s is still there", pid)
		}
	}
	// Every run has each of its cells, or a server's five metrics, once a round on each of its devices.
	d.expect(fmt.Sprintf(`
		select q.run, q.state, q.error, count(r.id) from queue q left join receipts r using (run) group by q.run, q.sweep, q.state, q.error, q.devices
		having count(r.id) <> case when q.sweep = 'served' then 2 * 5 else %d end * cardinality(q.devices)
			or count(distinct (r.round, r.gpu_uuid, r.conditions ->> 'n', r.metric)) <> count(r.id) or q.state not in ('finished', 'failed')`, rounds*cells), "")
	d.expect("select count(value) - count(distinct value) from receipts where runner = 'command'", "0")
	d.expect("select bool_or(status = 'ok') from receipts where runner = 'server'", "true")
	d.expect("select distinct reason from receipts where reason not like '%SIGKILL%'", "")
	d.expect("select tick, device from queue, unnest(devices) device where tick is not null group by 1, 2 having count(*) > 1", "")
	d.expect("select count(*) from runs where state = 'finished' and run in ('"+strings.Join(submitted, "','")+"')", strconv.Itoa(len(submitted)))

	// A launch is made again only if a daemon died with it in hand: one for each GPU at most.
	launches, stored := 0, len(d.receipts("runner=command"))+len(d.receipts("metric=ttft_p50_ms"))
	for _, daemon := range slices.Concat(all, daemons) {
		launches += strings.Count(daemon.stderr.String(), "msg=launch ")
	}
	t.Logf("%v: %s runs, and receipts of %d of %d launches", injected, d.ask("select count(*) from queue"), stored, launches)
	if most := stored + 8*(injected["daemon killed"]+len(daemons)); launches > most {
		t.Errorf("of %d launches, only %d left receipts", launches, stored)
	}
}

// killChild kills the newest launch if it still runs.
func (d *desk) killChild() bool {
	pid, err := strconv.Atoi(strings.TrimSpace(d.read("child")))
	cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
	return err == nil && cwd == d.dir && syscall.Kill(pid, syscall.SIGKILL) == nil
}
