package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/runners/models/fit"
)

var wholeTiny = flag.Bool("whole-tiny", false, "make the nine quants of all six layers of the tiny model, and not of one")

const scoredOnText = "quality: {text: text.txt, context: 64, chunks: 4}\n"

// withTools puts a script before each of llama.cpp's other programs, which
// notes its calls in the file "calls", and writes a text to read.
func (d *desk) withTools(perplexity string) *desk {
	d.write("text.txt", strings.Repeat("Some words, to be read by a model that knows none of them.\n", 20))
	d.write("tools/llama-bench", "#!/bin/sh\nexec llama-bench \"$@\"\n")
	for _, tool := range []string{"llama-quantize", "llama-imatrix", "llama-perplexity"} {
		script := fmt.Sprintf("#!/bin/sh\ncase $1 in --help|--dry-run) ;; *) echo %s >>'%s/calls' ;; esac\n", tool, d.dir)
		if tool == "llama-perplexity" {
			// Idle threads spin, which on a busy machine costs more than they bring.
			script += "set -- \"$@\" -t 1\n" + perplexity + "\n"
		}
		d.write("tools/"+tool, script+"exec "+tool+" \"$@\"\n")
	}
	return d
}

// shortModel writes the tiny model with one layer, unless all are asked for.
// The two smallest IQ types take about 8 s of CPU for each.
func (d *desk) shortModel(name string) (layers int) {
	d.write("make.yaml", "rounds: 1\n"+quick)
	tiny := decode[[]receipts.Receipt](d.run(0, "run", "make.yaml", "-o", "json", "--db", newDesk(d.t).url))[0].Command[2]
	if *wholeTiny {
		d.shell(report.Shell("cp", tiny, name))
		return 6
	}
	d.shell(report.Shell("llama-quantize", "--prune-layers", "1,2,3,4,5", tiny, name, "F16"))
	return 1
}

func TestLossThatIsCutShortIsMeasuredAgain(t *testing.T) {
	t.Parallel()
	d := newDesk(t).withTools(`case $* in *--kl-divergence\ *)
	[ -e whole ] || until llama-perplexity "$@" >whole && grep -q 'Same top p:.*%' whole; do :; done
	[ -e cut ] && exec cat whole
	[ -e mend ] && touch cut
	exec sed '/^Mean  *KLD/q' whole
esac`)
	d.write("s.yaml", "builds: [./tools/llama-bench]\nrounds: 1\n"+scoredOnText+quick+"  quant: Q8_0\n  flash_attn: [off, on]\n")
	d.run(1, "run", "s.yaml").says("its output was cut short in each of")
	d.expect("select status, count(*), count(value) from receipts group by 1 order by 1", "failed,2,0 ok,2,2")

	d.write("mend", "")
	d.run(0, "run", "s.yaml")
	d.expect("select metric, observations->'tries' from find('test=loss,status=ok') order by 1", "kl_divergence,2 perplexity,2")

	// A retracted score is measured anew, and so is one on another text.
	d.run(0, "retract", d.receipts("metric=kl_divergence,status=ok")[0].ID, "--reason", "a doubt")
	d.run(0, "report").says("left out as retracted: 1 receipt")
	d.run(0, "run", "s.yaml").says("scoring tiny Q8_0")
	d.write("text.txt", "Too short.")
	d.run(1, "run", "s.yaml").says("text.txt has fewer than 128 tokens")
	if err := os.Remove(filepath.Join(d.dir, "text.txt")); err != nil {
		t.Fatal(err)
	}
	d.run(0, "plan", "s.yaml").says("measuring the loss will fail: the text is missing")
}

func TestASweepFitsItsLayersAndSkipsWhatCannotFit(t *testing.T) {
	t.Parallel()
	small := nvmltest.Usual("NVIDIA L4")
	// The stand-in reserves 512 MiB, which leaves 28.
	small["mib"] = "540"
	d, _ := newDesk(t).withGPUs(false, small)
	build := d.standInGPU(`echo "$@" >>calls`)
	d.write("s.yaml", fmt.Sprintf("builds: [%s]\ndevices: [0]\nrounds: 1\nheadroom: 0.001\n", build)+quick+"  quant: [F16, Q8_0]\n  n_gpu_layers: fit\n")
	d.run(0, "run", "s.yaml")
	for _, r := range d.receipts("status=ok") {
		layers, _ := strconv.Atoi(r.Conditions["n_gpu_layers"])
		model, err := fit.Load(t.Context(), r.Command[slices.Index(r.Command, "-m")+1])
		if err != nil {
			t.Fatal(err)
		}
		alone, _ := model.Fit(fit.Settings{Context: 8}, []int64{28 << 20}, receipts.BytesPerGB/1000)
		if layers != alone.Layers || (layers == 7) != (r.Conditions["quant"] == "Q8_0") || layers == 0 ||
			!strings.Contains(d.read("calls"), fmt.Sprintf("-ngl %d ", layers)) || r.Observations["estimated_gb"].(float64) > 28.0/1024 {
			t.Errorf("%s ran with %d layers, and fit gives %d: %v", r.Label, layers, alone.Layers, r.Observations)
		}
	}
	d.run(0, "report").says("GPU layers", "no loss is known")

	all := []string{"s.yaml", "--set", "n_gpu_layers=99", "--set", "tests=pp8,tg1@d8192"}
	d.run(0, append([]string{"plan"}, all...)...).says("7 of 7", "skipped: it cannot fit", "which has 28.0 MB free")
	d.write("calls", "")
	d.run(0, append([]string{"run"}, all...)...)
	d.expect("select quant, test, status from find('n_gpu_layers=99') order by 1, 2", "F16,pp8,skipped F16,tg1@d8192,skipped Q8_0,pp8,ok Q8_0,tg1@d8192,skipped")
	if launches := strings.Count(d.read("calls"), "\n"); launches != 1 {
		t.Errorf("there were %d launches", launches)
	}

	// Where the estimate does not hold, nothing is skipped or guessed.
	d.run(0, "plan", "s.yaml", "--set", "embeddings=on").says("will fail: n_gpu_layers cannot be fitted", "does not cover embeddings")
	d.run(0, "plan", "s.yaml", "--set", "embeddings=on", "--set", "n_gpu_layers=99").says("1 round of 2 launches")
}

func TestFaultsInTheLaddersKeysAreNamed(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	for sweep, want := range map[string]string{
		"model: K2-Q4_0.gguf\nquality: {text: t}":                          `s.yaml:2: loss is measured against the model that a file was made from; add "reference: FILE"`,
		"model: {shape: tiny}\nquality: {txt: t}":                          `unknown key "txt"; did you mean "text"?`,
		"model: {shape: tiny}\nquality: {chunks: 3}":                       "quality needs a text",
		"model: {shape: tiny}\nquality: {text: t, context: 64, chunks: 3}": "makes 93 tokens, and it takes 100",
		"model: {shape: tiny}\nquality: {text: t, reference: '{quant}'}":   "the reference cannot hold {quant}",
		"model: {shape: tiny}\nheadroom: 1GB":                              `headroom cannot be "1GB"`,
	} {
		d.write("s.yaml", sweep)
		d.run(2, "plan", "s.yaml").says(want)
	}
	d.run(2, "report").says("there is no run yet")
	d.write("s.yaml", `{name: echo, runner: command, rounds: 3, command: [echo, '{"metric": "latency_us", "value": {n}}'], matrix: {n: [10, 9]}}`)
	d.run(0, "run", "s.yaml")
	d.run(0, "report", "echo").says("echo: 6 receipts", "latency_us")
	d.run(2, "report", "ecko").says(`did you mean "echo"?`)
	d.with("BENCHD_CACHE_GB=lots").run(2, "cache").says(`BENCHD_CACHE_GB cannot be "lots"`)
}

func TestReadyMadeFilesAreScoredByEachBuild(t *testing.T) {
	t.Parallel()
	d := newDesk(t).withTools("")
	d.shortModel("K2-F16.gguf")
	d.shell("llama-quantize K2-F16.gguf K2-Q1_0.gguf Q1_0 1")
	d.write("s.yaml", bothBuilds(t)+"rounds: 1\nquality: {text: text.txt, context: 64, chunks: 4, reference: '{model}-F16.gguf'}\n"+
		strings.Replace(quick, "{shape: tiny}", "K2-{quant}.gguf", 1)+"  quant: Q1_0\n")
	d.run(1, "run", "s.yaml").says("old failed: this build does not know one of the model's tensor types")
	d.expect("select metric, status, value > 0 from find('test=loss') order by 1, 2", "kl_divergence,failed, kl_divergence,ok,true perplexity,failed, perplexity,ok,true")
	d.run(0, "plan", "s.yaml", "--set", "model=tiny").says("the reference is missing", "tiny-F16.gguf")
}
