package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// costs is a command whose cost is lowest at a=3 with b=y, falls with a only if b is y, ignores c, and fails at a=4.
const costs = `runner: command
command: [sh, -c, '[ $0 != 4 ] && echo "{\"test\": \"t\", \"metric\": \"ms\", \"better\": \"lower\", \"value\": $((1000 - $0 * $1 + $$ % 7))}"', "{a}", "{b}", "{c}"]
matrix: {a: [0, 1, 2, 3, 4], b: [0, 100], c: [p, q]}
`

func TestTuneSearchesAnyMatrix(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", costs)
	tried := decode[[]report.TunedCell](d.run(0, "tune", "s.yaml", "-o", "json"))
	if best := tried[0]; best.Conditions["a"] != "3" || best.Conditions["b"] != "100" || *best.Value < 690 || *best.Value > 715 || best.Launches < 8 {
		t.Errorf("the best is %+v", best)
	}
	if last := tried[len(tried)-1]; last.Settings["a"] != "4" || last.Value != nil || last.Status != "failed" {
		t.Errorf("the last is %+v", last)
	}
	d.expect("select distinct run_kind, sweep from receipts", "ab,tune:s")
	d.expect("select count(*) from latest", "0")
	d.run(0, "report", d.receipts("status=ok")[0].Run).says("faster")
	t.Log(d.run(0, "tune", "s.yaml", "--for", "t").says("is better than the defaults: -", "what mattered: a; b", "no difference was seen from: c", "failed; see").stdout.String())

	if text := d.run(0, "tune", "s.yaml", "--set", "a=0", "--launches", "60").stdout.String(); strings.Contains(text, "is better than") {
		t.Errorf("where nothing matters, it says\n%s", text)
	}
	d.run(1, "tune", "s.yaml", "--set", "a=4").says("No cell has worked")
	d.run(2, "tune", "s.yaml", "--set", "a=1", "--set", "b=0", "--set", "c=p").says("only one cell")
	d.run(2, "tune", "s.yaml", "--metric", "mss").says(`no metric "mss"`)
	d.run(2, "tune", "s.yaml", "--for", "u").says(`no test "u"`)
	d.run(2, "tune", "s.yaml", "--ctx", "512").says("--ctx is for the llama-bench runner")
}

func TestTuneGivesTheBestSoFar(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", strings.Replace(costs, "'[", "'echo >>calls; sleep 0.1; [", 1))
	tuning := d.start("tune", "s.yaml")
	d.until("a few launches", func() bool { return len(d.read("calls")) > 3 })
	tuning.signal(os.Interrupt).wait(1).says("it was interrupted", "Its command:")
	d.run(0, "tune", "s.yaml", "--budget", "1s").says("--budget cut it short", "Its command:")
}

func TestTuneDropsAWinnerThatFailsWhenMeasuredAgain(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", `runner: command
command: [sh, -c, 'echo >>calls$0; [ $0 = 300 -a $(wc -l <calls$0) -gt 6 ] || echo "{\"value\": $0}"', "{a}"]
matrix: {a: [100, 200, 300]}
`)
	d.run(0, "tune", "s.yaml").says("a=200 is better than the defaults: +100.0%", "300 led the search, and was dropped")
}

func TestTunePrintsALineThatStartsLlamaServer(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	text := d.run(0, "tune", "-m", "tiny", "--for", "pp8", "--ctx", "512", "--launches", "10", "--set", "n_threads=1", "--set", "type_k,type_v=f16,q8_0").
		says("changes the output", "left out, as unable to fit or to run as asked: 1 cell").stdout.String()
	_, line, _ := strings.Cut(text, "To serve it:\n")
	server := d.spawn("sh", "-c", "exec env "+strings.TrimSpace(line)+" --host server.sock")
	d.until("the server listens", func() bool { return strings.Contains(server.stderr.String(), "is listening") })
	server.signal(os.Interrupt).wait(0).says("n_ctx = 512")
}

func TestExpertsAreFittedBeforeLayers(t *testing.T) {
	t.Parallel()
	small := nvmltest.Usual("NVIDIA L4")
	// The stand-in reserves 512 MiB, which leaves 36. The model has 46, and 6 in each layer's experts.
	small["mib"] = "548"
	d, _ := newDesk(t).withGPUs(false, small)
	sweep := fmt.Sprintf("builds: [%s]\nrounds: 1\nheadroom: 0.001\n", d.standInGPU(`echo "$@" >>calls
case "$*" in *"-ncmoe $TOO_FEW "*) echo 'cudaMalloc failed: out of memory' >&2; exit 1; esac`)) + strings.Replace(quick, "tiny", "tiny-moe", 1)
	d.write("s.yaml", sweep+"  n_cpu_moe: fit\n  n_gpu_layers: fit\n")
	d.run(0, "run", "s.yaml")
	r := d.receipts("status=ok")[0]
	alone := d.fit(r.Command[2], "--ctx", "8", "--headroom", "0.001", "--n-cpu-moe", "auto")
	if alone.CPUMoE == 0 || alone.RecommendedLayers != 7 || r.Conditions["n_gpu_layers"] != "7" || !strings.Contains(d.read("calls"), fmt.Sprintf("-ncmoe %d ", alone.CPUMoE)) {
		t.Errorf("it ran as %q, and fit gives %+v", r.Command, alone)
	}
	if fewer := d.fit(r.Command[2], "--ctx", "8", "--headroom", "0.001", "--n-cpu-moe", fmt.Sprint(alone.CPUMoE-1)); fewer.RecommendedLayers == 7 {
		t.Errorf("fewer would do: %+v", fewer)
	}
	d.run(2, "fit", r.Command[2], "--n-cpu-moe", "-1").says("a number of layers, or auto")

	d.with(fmt.Sprint("TOO_FEW=", alone.CPUMoE)).run(0, "run", "s.yaml", "--tag", "case=tight").says("the fitted experts ran out of memory")
	d.expect("select conditions->>'n_cpu_moe', n_gpu_layers from find('case=tight,status=ok')", fmt.Sprint(alone.CPUMoE+1, ",7"))

	// A longer context than the test's moves more experts, and rules out what cannot hold it.
	d.write("s.yaml", sweep+"  n_cpu_moe: [0, fit, 6]\n  n_ubatch: 8\n")
	tried := decode[[]report.TunedCell](d.run(0, "tune", "s.yaml", "--ctx", "2048", "--launches", "10", "-o", "json"))
	long := d.fit(r.Command[2], "--ctx", "2048", "--ubatch", "8", "--headroom", "0.001", "--n-cpu-moe", "auto")
	moved := lo.Map(tried, func(c report.TunedCell, _ int) string { return c.Conditions["n_cpu_moe"] })
	if long.CPUMoE <= alone.CPUMoE || !lo.ElementsMatch(moved, []string{fmt.Sprint(long.CPUMoE), "6"}) {
		t.Errorf("tune tried %v, and fit gives %d", moved, long.CPUMoE)
	}
}

func TestTheSyntheticMixtureOfExpertsIsEstimatedAsLlamaCppLoadsIt(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", "rounds: 1\n"+strings.Replace(quick, "tiny", "tiny-moe", 1)+"  n_cpu_moe: fit\n")
	observed := decode[[]receipts.Receipt](d.run(0, "run", "s.yaml", "-o", "json"))[0].Observations
	for part, most := range map[string]float64{"weights": 1.01, "context": 1.01, "compute": 1.25} {
		if ratio := observed["estimated_"+part+"_gb"].(float64) / observed["reported_"+part+"_gb"].(float64); ratio < 0.99 || ratio > most {
			t.Errorf("the estimate of the %s is %.2f times llama.cpp's", part, ratio)
		}
	}
}

func TestTuneKeepsToTheSLO(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	// It prints what a server's launch gives: more users are more tokens, and a longer wait.
	d.write("load.sh", `echo "{\"metric\": \"output_tok_per_sec\", \"value\": ${1}00}"
echo "{\"metric\": \"ttft_p99_ms\", \"better\": \"lower\", \"value\": $1, \"observations\": {\"slo\": 3}}"`)
	d.write("s.yaml", `{runner: command, command: [sh, load.sh, "{users}"], matrix: {users: [1, 2, 3, 4, 5]}}`)
	d.run(0, "tune", "s.yaml").says("users=3 is better than the defaults: +200.0%", "ttft_p99_ms was 4, and the slo is 3")
	d.run(0, "tune", "s.yaml", "--set", "users=5,2").says("users=2 is the best found that meets the slo; the defaults miss it")

	d.write("s.yaml", `{runner: server, model: {shape: tiny}, tests: [pp8+tg2], matrix: {users: [1, 2], requests: 2, n_threads: 1}, slo: {ttft_p99_ms: 0.001}}`)
	d.run(1, "tune", "s.yaml").says("No cell that was tried meets the slo")
}
