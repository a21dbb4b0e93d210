package llamabench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// No package has the newest builds, so their flags are written out here.
const newestUsage = `
  -m, --model <file>
  -o, --output <json|jsonl>
  -r, --repetitions <n>
  -b <n>
  -ub <n>
  -t <n>
  -ngl <n>
  -fa, --flash-attn <on|off|auto>  (default: auto)
  -dev, --device <a/b>
  -lm, --load-mode <auto|none|mmap|dio> (default: auto)
  -mmp, --mmap <0|1>
  -fmoe, --fused-moe <0|1>
  --no-warmup   skip them
`

func planned(usage string, gpus int, settings receipts.Conditions) runners.Launch {
	cuda := []runners.GPU{{Device: "CUDA0"}, {Device: "CUDA1"}}
	return plannedOn(usage, cuda[:gpus], settings)
}

func plannedOn(usage string, gpus []runners.GPU, settings receipts.Conditions) runners.Launch {
	r := &request{flags: parseUsage(usage), cell: runners.Cell{Program: "b", Model: "m", Settings: settings, GPUs: gpus, Cores: 8}}
	r.decide()
	r.spell()
	return r.launch([]test{{Generated: 8}})
}

func TestSettingsAreSpelledAsTheBuildReadsThem(t *testing.T) {
	const start, end = "b -m m -p 0 -n 8 -r 5 -b 2048 -ub 512 -t 8 ", " -o jsonl -v"
	for _, c := range []struct {
		gpus     int
		settings receipts.Conditions
		want     string
	}{
		{0, nil, "-ngl 0 --device none -fa off -lm mmap"},
		{2, receipts.Conditions{"flash_attn": "on", "use_mmap": "off"}, "-ngl 999 --device CUDA0/CUDA1 -fa on -lm none"},
		{1, receipts.Conditions{"load_mode": "dio", "no_warmup": "on", "--fused-moe": "on"}, "-ngl 999 --device CUDA0 -fa off -lm dio --no-warmup --fused-moe 1"},
	} {
		if launch := planned(newestUsage, c.gpus, c.settings); strings.Join(launch.Argv, " ") != start+c.want+end || launch.Skip != "" {
			t.Errorf("%v gives %q, skipped: %q", c.settings, launch.Argv, launch.Skip)
		}
	}
	if skip := planned(newestUsage, 0, receipts.Conditions{"n_cpu_moe": "3"}).Skip; !strings.Contains(skip, "no -ncmoe") {
		t.Errorf("a setting that the build lacks gives %q", skip)
	}
}

func TestRowsAreCheckedAgainstTheRequest(t *testing.T) {
	launch := planned(newestUsage, 1, receipts.Conditions{"flash_attn": "on", "repetitions": "1"})
	const good = `{"backends": "CUDA", "gpu_info": "A", "flash_attn": 1, "load_mode": "mmap", "repack": true, "n_threads": 8, "n_gen": 8, "avg_ts": 5, "samples_ts": [5]}`
	for _, c := range []struct{ from, to, log, want string }{
		{"", "", "offloaded 7/7 layers to GPU", ""},
		{`"A"`, `""`, "ggml_cuda_init: failed to initialize CUDA: driver too old", "it fell back to the CPU: driver too old"},
		{`"CUDA"`, `"BLAS"`, "", "no backend for a GPU"},
		{"", "", "offloaded 0/7 layers to GPU", "no layer was offloaded"},
		{`"flash_attn": 1`, `"flash_attn": -1`, "", "it ran with auto"},
		{"", "", "llama_context: flash_attn    = disabled", "it ran with off"},
		{"", "", "x: flash_attn is not compatible with Grok - forcing off", "turned it off"},
		{`"mmap"`, `"none"`, "", "load_mode was set to mmap"},
		{`"n_threads": 8`, `"n_threads": 4`, "", "n_threads was set to 8"},
		{"[5]", "[5, 5]", "", "took 2 samples"},
		{`"n_gen": 8`, `"n_gen": 9`, "", "printed no row for this test"},
	} {
		results, _ := launch.Read(process.Outcome{Stdout: "a log line\n" + strings.Replace(good, c.from, c.to, 1) + "\n", Stderr: c.log})
		if r := results[0]; len(results) != 1 || (r.Status == receipts.OK) != (c.want == "") || !strings.Contains(r.Reason, c.want) {
			t.Errorf("%+v gives %s: %s", c, r.Status, r.Reason)
		} else if c.want == "" && r.Conditions["default.repack"] != "on" {
			t.Errorf("a new column gives %v", r.Conditions)
		}
	}
}

// The launches, expanded as llama-bench expands them, have to give each test
// once, in the order in which they are listed.
func TestGroupsMeasureExactlyTheTests(t *testing.T) {
	lengths := rapid.SampledFrom([]int{0, 8, 64})
	anyTest := rapid.Custom(func(t *rapid.T) test {
		return test{Prompt: lengths.Draw(t, "p"), Generated: lengths.Draw(t, "n"), Depth: lengths.Draw(t, "d")}
	}).Filter(func(t test) bool { return t.Prompt+t.Generated > 0 })
	for seed := range 300 {
		tests := rapid.SliceOfNDistinct(anyTest, 1, 12, rapid.ID).Example(seed)
		count := 0
		for _, launch := range group(tests) {
			count += len(launch)
			if got := expand(slices.Concat(lengthArguments(launch), depthArguments(launch))); !slices.Equal(got, launch) {
				t.Fatalf("%v runs %v", launch, got)
			}
		}
		if count != len(tests) {
			t.Fatalf("%v became %d tests", tests, count)
		}
	}
	if groups := group([]test{{Prompt: 8}, {Generated: 8, Depth: 9}, {Generated: 8}, {Prompt: 8, Depth: 9}}); fmt.Sprint(groups) != "[[pp8 tg8 pp8@d9 tg8@d9]]" {
		t.Errorf("tests that can share a launch give %v", groups)
	}
}

func expand(arguments []string) (tests []test) {
	values := map[string][]int{}
	for pair := range slices.Chunk(arguments, 2) {
		for text := range strings.SplitSeq(pair[1], ",") {
			n, _ := strconv.Atoi(text)
			values[pair[0]] = append(values[pair[0]], n)
		}
	}
	if values["-d"] == nil {
		values["-d"] = []int{0}
	}
	for _, depth := range values["-d"] {
		for _, p := range values["-p"] {
			tests = append(tests, test{Prompt: p, Depth: depth})
		}
		for _, n := range values["-n"] {
			tests = append(tests, test{Generated: n, Depth: depth})
		}
		for pg := range slices.Chunk(values["-pg"], 2) {
			tests = append(tests, test{Prompt: pg[0], Generated: pg[1], Depth: depth})
		}
	}
	return slices.DeleteFunc(tests, func(t test) bool { return t.Prompt+t.Generated == 0 })
}
