package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

func TestLlamaServerUnderLoad(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("BENCHD_API_KEY=a-key-of-the-test")
	d.write("s.yaml", `{runner: server, rounds: 1, model: {shape: tiny}, tests: [pp32+tg8], matrix: {quant: Q8_0, users: [1, 2], requests: 4, n_threads: 1}, slo: {ttft_p99_ms: 60000}}`)
	t.Log(d.run(0, "run", "s.yaml").says("2 users met the slo, the most that was tried").stdout.String())
	d.expect("select count(*), count(distinct metric), bool_and(abs((observations ->> 'prompt_tokens')::float - 32) < 3), count(commit) from receipts", "10,5,true,10")
	d.run(0, "ab", "s.yaml", "build="+llama(t, "6441")+"/llama-server", "build=llama-server", "--set", "users=1", "--max-rounds", "1").says("ttft_p50_ms", "inconclusive in all 5")

	d.write("s.yaml", "runner: server\nrounds: 1\nmodel: "+d.tinyModel("m.gguf")+`
command: [sh, -c, 'env >env; echo $$ >pid; exec llama-server -m $0 --port $1 -t 1 -c 512 --api-key-file key', "{model}", "{port}"]`)
	d.write("key", "a-key-of-the-test")
	d.run(1, "run", "s.yaml").says("401")
	if strings.Contains(d.read("env"), "a-key") || alive(strings.TrimSpace(d.read("pid"))) {
		t.Error("the server was given the key, or is still there")
	}
	d.spawn(llama(t, "9222")+"/llama-server", "-m", "m.gguf", "--port", "18473", "-t", "1", "-c", "512", "--api-key-file", "key")
	d.write("remote.yaml", `{runner: server, rounds: 1, url: "http://127.0.0.1:18473/v1", model: m, tests: [pp16+tg4], matrix: {rate: 20, requests: 3}}`)
	d.until("it is measured", func() bool { return d.run(-1, "run", "remote.yaml").cmd.ProcessState.Success() })
	if remote := d.receipts("sweep=remote,status=ok")[0]; remote.Conditions["cpu"]+remote.Conditions["gpu_count"] != "" || strings.Contains(d.run(0, "export").stdout.String(), "a-key") {
		t.Errorf("the receipt is %+v", remote)
	}
}

func TestAServerThatBreaksIsAFailureAndLeavesNoProcess(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	serve := "llama-server -m " + d.tinyModel("m.gguf") + " --port $0 -t 1 -c 512 2>log & echo $! >pid; until [ $(grep -c release log) -gt 12 ]; do sleep 0.05; done; "
	for cause, script := range map[string]string{
		"never got ready":      "echo $$ >pid; exec sleep 600",
		"exited with status 3": serve + "kill -9 $!; exit 3",
		"hung or is too slow":  serve + "kill -STOP $!; wait",
	} {
		timeout := map[bool]string{false: "4s", true: "2m"}[strings.HasPrefix(cause, "exited")]
		d.write("s.yaml", fmt.Sprintf(`{runner: server, rounds: 1, timeout: %s, tests: [pp8+tg4], matrix: {requests: 5000}, command: [sh, -c, %q, "{port}"]}`, timeout, script))
		if d.run(1, "run", "s.yaml").says("5 failed", cause); alive(strings.TrimSpace(d.read("pid"))) {
			t.Errorf("%s: the server is still there", cause)
		}
	}
}

func TestResidentSidesTakeTurnsAndNeverPairWithLaunches(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	ab := []string{"ab", "-m", "tiny", "quant=F32", "quant=Q4_0", "--set", "n_threads=1", "--set", "repetitions=1", "--set", "tests=tg4,pp4@d64"}
	rows := d.verdicts(0, append(ab, "--resident", "--max-rounds", "2")...)
	if len(rows) != 2 || rows[0].Conditions["resident"] != "on" || rows[0].NBase != 2 || rows[0].DeltaPct == nil {
		t.Errorf("the rows are %+v", rows)
	}
	// Left to itself, the model answers this prompt with a byte that is no UTF-8.
	d.run(0, "ab", "-m", "tiny", "--self", "--set", "quant=Q8_0", "--set", "n_threads=1", "--set", "tests=pp16", "--resident", "--max-rounds", "1")
	d.run(0, append(ab, "--max-rounds", "1")...).says("--resident keeps both sides loaded")
	for _, row := range d.verdicts(0, "delta", "quant=F32,resident=on", "quant=Q4_0", "--where", "test=tg4") {
		if row.Method != nil && *row.Method != receipts.Sequential {
			t.Errorf("the row is %+v", row)
		}
	}

	// The second to load runs out of memory, and then one dies.
	for _, side := range []string{"a", "b"} {
		d.write(side+"/llama-bench", "#!/bin/sh\nexec llama-bench \"$@\"\n")
		d.write(side+"/llama-server", `#!/bin/sh
[ "$1" = --help ] || { echo $$ >>pids; [ ! -e full ] || mkdir loaded || { echo 'CUDA error: out of memory' >&2; exit 1; }; }
exec llama-server "$@"`)
	}
	ab = []string{"ab", "-m", "tiny", "build=a/llama-bench", "build=b/llama-bench", "--set", "n_threads=1", "--set", "tests=tg4", "--resident", "--max-rounds", "1"}
	d.write("full", "")
	d.run(0, ab...).says("launch by launch, since both sides do not fit")
	_, _ = os.Remove(d.dir+"/full"), os.Remove(d.dir+"/pids")
	killed := d.start(append(ab, "--max-rounds", "100", "--min-rounds", "100")...)
	d.until("one is paused", func() bool { return strings.Contains(d.shell("ps -o stat= -p \"$(paste -sd, pids)\" || :"), "T") })
	killed.signal(syscall.SIGKILL).wait(-1)
	for pid := range strings.FieldsSeq(d.read("pids")) {
		d.until("no server is left", func() bool { return !alive(pid) })
	}
}
