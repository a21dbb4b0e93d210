// Package llamabench runs llama.cpp's llama-bench. Its worst mistakes exit with
// 0, so the runner asks each build for its flags, passes every setting whose
// default has moved, and checks each row against what was asked.
package llamabench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/perplexity"
	"github.com/benchd-dev/benchd/runners/process"
)

// Name is the runner's name in a sweep.
const Name = "llama-bench"

// Kind is the runner of sweeps that name none.
var Kind = runners.Kind{
	Name: Name, New: func() runners.Runner { return &Runner{} }, Program: "llama-bench", Keys: keys(), Tuner: tuner{},
	Listing:    func(string) runners.Listing { return runners.Steered },
	NewScorer:  func() runners.Scorer { return &perplexity.Runner{} },
	NewChecker: func() runners.Checker { return &perplexity.Checker{} },
}

// allLayers is more than any model has. Only recent builds understand -1.
const allLayers = "999"

var defaultTests = []string{"pp512", "tg128"}

// Runner implements runners.Runner. It remembers what each build's flags are,
// so it serves one run, and Plan is not safe for concurrent use.
type Runner struct {
	probes map[string]probed
}

// A request is a cell with all its settings decided, for one build.
type request struct {
	cell  runners.Cell
	flags dialect
	// asked holds the value of each setting that was named or is pinned.
	asked receipts.Conditions
	// arguments are those for the settings and the devices.
	arguments            []string
	fault, skip, invalid string
	warnings             []string
	notice               string
	// observed goes into each of the cell's receipts.
	observed map[string]any
}

// Check sees to it that there is a model.
func (*Runner) Check(cell runners.Cell) *runners.Fault {
	switch {
	case len(cell.Command) > 0:
		return &runners.Fault{Key: "command", Message: `only the command runner takes a command; add "runner: command"`}
	case cell.Model == "":
		return &runners.Fault{Key: "model", Message: `the sweep has no model; add "model: FILE.gguf", or "model: {shape: tiny}" for one that needs no download`}
	}
	return nil
}

// Plan returns the cell's launches.
func (r *Runner) Plan(ctx context.Context, cell runners.Cell) []runners.Launch {
	flags, err := r.probe(ctx, cell.Program, cell.Env)
	req := &request{cell: cell, flags: flags, asked: receipts.Conditions{}, observed: map[string]any{}}
	if _, missing := os.Stat(cell.Program); err != nil && missing == nil {
		req.warnings = append(req.warnings, err.Error()+", so its flags were assumed")
	}
	if isScript(cell.Program) {
		req.warnings = append(req.warnings, "the build is a script, so build_hash does not cover the llama-bench that it starts")
	}
	names := cell.Tests
	if len(names) == 0 {
		names = defaultTests
	}
	var tests []test
	for _, name := range names {
		parsed, _ := formats.ParseLlamaBenchTest(name) // Test has checked it
		tests = append(tests, parsed)
	}
	req.decide()
	req.fitExperts(tests)
	req.fitLayers(tests)
	req.spell()

	// A test that cannot fit takes no other with it.
	var fitting []test
	var launches, skipped []runners.Launch
	for _, t := range tests {
		if shortage := req.cannotFit(t); shortage != "" {
			skipped = append(skipped, req.launch([]test{t}))
			skipped[len(skipped)-1].Skip = shortage
		} else {
			fitting = append(fitting, t)
		}
	}
	for _, tests := range group(fitting) {
		launch := req.launch(tests)
		launch.Smaller = req.withLessOnGPUs(tests)
		launches = append(launches, launch)
	}
	return append(launches, skipped...)
}

func isScript(program string) bool {
	file, err := os.Open(program)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 2)
	_, err = file.Read(start)
	return err == nil && string(start) == "#!"
}

// decide settles the values that depend on the device and on each other.
func (r *request) decide() {
	given := r.cell.Settings.With()
	given["n_threads"] = cmp.Or(given["n_threads"], strconv.Itoa(r.cell.Cores))
	if threads, _ := strconv.Atoi(given["n_threads"]); threads > r.cell.Cores && len(r.cell.GPUs) == 0 {
		r.warnings = append(r.warnings, fmt.Sprintf("n_threads is %d, and the CPU has %d cores", threads, r.cell.Cores))
	}

	switch layers := given["n_gpu_layers"]; {
	case len(r.cell.GPUs) > 0:
		if layers == "" || layers == "-1" {
			given["n_gpu_layers"] = allLayers
		}
	case r.cell.NoGPUFound && layers != "" && layers != "0" && layers != whatFits:
		r.invalid = fmt.Sprintf(`n_gpu_layers is %s, but there is no GPU and it runs on the CPU; to measure the CPU, set "devices: cpu"`, layers)
	default:
		if given["n_gpu_layers"] = "0"; layers != "" && layers != "0" && !r.cell.NoGPUFound {
			r.notice = "on the CPU, n_gpu_layers is 0"
		}
	}

	batch, _ := strconv.Atoi(cmp.Or(given["n_batch"], receipts.LlamaBenchDefault("n_batch")))
	ubatch, _ := strconv.Atoi(cmp.Or(given["n_ubatch"], receipts.LlamaBenchDefault("n_ubatch")))
	if ubatch > batch && given["n_ubatch"] != "" {
		r.invalid = fmt.Sprintf("n_ubatch %d is ignored, because llama.cpp cuts it down to n_batch %d; lower the one or raise the other", ubatch, batch)
	} else {
		given["n_ubatch"] = strconv.Itoa(min(ubatch, batch))
	}

	if typeV := cmp.Or(given["type_v"], "f16"); !slices.Contains([]string{"f16", "bf16", "f32"}, typeV) && cmp.Or(given["flash_attn"], "off") == "off" {
		r.skip = quantizedVNeedsFlash
	}

	// With a target, llama-bench chooses the layers itself, and its row still echoes the request.
	if r.cell.Settings["n_gpu_layers"] != "" && (cmp.Or(given["fit_target"], "0") != "0" || cmp.Or(given["fit_min_ctx"], "0") != "0") {
		r.invalid = "n_gpu_layers is ignored when fit_target or fit_min_ctx is set; leave one out"
	}
	r.asked = given
}

// spell turns the settings into arguments, or finds that the build lacks one.
func (r *request) spell() {
	for _, s := range settings {
		usual := receipts.LlamaBenchDefault(s.key)
		value := cmp.Or(r.asked[s.key], usual)
		if s.key == "load_mode" && r.asked[s.key] == "" && r.flags.has("-lm") {
			// It replaced two switches, which go on naming the series.
			r.asked["use_mmap"], r.asked["use_direct_io"] = cmp.Or(r.asked["use_mmap"], "on"), cmp.Or(r.asked["use_direct_io"], "off")
			r.arguments = append(r.arguments, "-lm", r.loadMode())
			continue
		}
		replaced := (s.key == "use_mmap" || s.key == "use_direct_io") && r.flags.has("-lm")
		flag, has := r.flags.spelling(s.flags)
		switch {
		case replaced, value == usual && (!has || !s.pinned):
		case !has:
			r.skip = fmt.Sprintf("this build has no %s, so it cannot run with %s=%s", s.flags[0], s.key, value)
		default:
			r.asked[s.key] = value
			r.pass(flag, value)
		}
		if s.key == "n_gpu_layers" {
			r.arguments = append(r.arguments, r.deviceArguments()...)
		}
	}
	for _, key := range r.cell.Settings.Keys() {
		if flagKey.MatchString(key) {
			value := r.asked[key]
			delete(r.asked, key)
			r.asked[runners.ConditionOf(key)] = value
			if r.pass(key, value); !r.flags.has(key) {
				r.skip = "this build has no " + key
			}
		}
	}
}

func (r *request) pass(flag, value string) {
	arguments, ok := r.flags.arguments(flag, value)
	if !ok {
		r.skip = fmt.Sprintf("this build's %s takes only %s, so it cannot be %s", flag, r.flags[flag], value)
	}
	r.arguments = append(r.arguments, arguments...)
}

func (r *request) loadMode() string {
	switch {
	case r.asked["load_mode"] != "":
		return r.asked["load_mode"]
	case r.asked["use_direct_io"] == "on":
		return "dio"
	case r.asked["use_mmap"] == "off":
		return "none"
	}
	return "mmap"
}

// deviceArguments names the GPUs where the build allows it: then one that
// cannot use them stops, where it would fall back on the CPU.
func (r *request) deviceArguments() []string {
	if !r.flags.has("--device") {
		return nil
	}
	return []string{"--device", cmp.Or(strings.Join(r.cell.Devices(), "/"), "none")}
}

func (r *request) launch(tests []test) runners.Launch {
	launch := runners.Launch{Conditions: r.asked, Observations: r.observations(tests), Fault: r.fault, Skip: r.skip, Invalid: r.invalid, Warnings: r.warnings, Notice: r.notice}
	model, err := withoutCommas(r.cell.Model, r.cell.Scratch)
	if err != nil {
		launch.Skip = err.Error()
	}
	// Only -v gives the cause of a failure, and shows what was really used.
	launch.Argv = slices.Concat([]string{r.cell.Program, "-m", model}, lengthArguments(tests), depthArguments(tests), r.arguments, []string{"-o", r.flags.format(), "-v"})
	for _, flag := range []string{"-d", "-pg"} {
		if slices.Contains(launch.Argv, flag) && !r.flags.has(flag) {
			launch.Skip = fmt.Sprintf("this build has no %s, which the test needs", flag)
		}
	}
	// A BLAS library takes every core otherwise, whatever -t says.
	for _, name := range []string{"MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"} {
		if !slices.ContainsFunc(r.cell.Env, func(variable string) bool { return strings.HasPrefix(variable+"=", name+"=") }) {
			launch.Env = append(launch.Env, name+"="+r.asked["n_threads"])
		}
	}
	for _, t := range tests {
		launch.Rows = append(launch.Rows, runners.TestRow(t.String()))
	}
	launch.Read = func(outcome process.Outcome) ([]runners.Result, []runners.Launch) { return r.read(tests, outcome) }
	return launch
}

// withoutCommas returns another way to the model if its path has a comma,
// which llama-bench would take for a list of models.
func withoutCommas(model, scratch string) (string, error) {
	if !strings.Contains(model, ",") {
		return model, nil
	}
	dir := filepath.Join(scratch, "links", filehash.Text(model)[:16])
	if strings.Contains(dir, ",") {
		return model, errors.New("llama-bench cannot open a path with a comma; move the model, or set BENCHD_HOME to a path without one")
	}
	linkTo := func(file string) string { return filepath.Join(dir, strings.ReplaceAll(filepath.Base(file), ",", "_")) }
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return model, err
	}
	for _, shard := range gguf.Shards(model) {
		if err := os.Symlink(shard, linkTo(shard)); err != nil && !errors.Is(err, fs.ErrExist) {
			return model, err
		}
	}
	return linkTo(model), nil
}
