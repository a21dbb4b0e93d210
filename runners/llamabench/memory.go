package llamabench

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/models/fit"
	"github.com/benchd-dev/benchd/runners/process"
)

// layersThatFit is the value of n_gpu_layers that asks for the most layers that fit.
const layersThatFit = "fit"

// leastCompute is the share of an estimated compute buffer that is sure to be
// needed. A cell is skipped only if it cannot fit even so.
const leastCompute = 0.8

func (r *request) setting(key string) string {
	return cmp.Or(r.asked[key], receipts.LlamaBenchDefault(key))
}

// unestimated says why the cell's memory cannot be estimated, if it cannot.
func (r *request) unestimated() string {
	if r.cell.Memory.Model == nil {
		return cmp.Or(r.cell.Memory.Unknown, "the model is not known")
	}
	moving := []string{"n_cpu_moe", "tensor_buft_overrides", "fit_target", "fit_min_ctx", "embeddings"}
	if len(r.cell.GPUs) > 1 {
		moving = append(moving, "split_mode")
	}
	for _, key := range moving {
		if r.setting(key) != receipts.LlamaBenchDefault(key) {
			return "the estimate does not cover " + key
		}
	}
	if i := slices.IndexFunc(r.cell.Settings.Keys(), flagKey.MatchString); i >= 0 {
		return "the estimate does not cover " + r.cell.Settings.Keys()[i]
	}
	return ""
}

// estimate is for the longest of the tests: llama-bench makes a context for each in turn.
func (r *request) estimate(tests []test, layers int, free []int64, flash bool) (fit.Estimate, error) {
	settings := fit.Settings{TypeK: r.setting("type_k"), TypeV: r.setting("type_v"), FlashAttention: flash, NoKVOffload: r.setting("no_kv_offload") == "on"}
	settings.UBatch = r.ubatch()
	for _, t := range tests {
		settings.Context = max(settings.Context, t.Prompt+t.Generated+t.Depth)
	}
	return r.cell.Memory.Model.Estimate(settings, layers, r.shares(free))
}

// shares says how the layers are spread over the GPUs. Without a tensor_split,
// llama.cpp goes by their free memory.
func (r *request) shares(free []int64) []int64 {
	if len(r.cell.GPUs) == 0 {
		return nil
	}
	shares := make([]int64, len(r.cell.GPUs))
	for i, text := range strings.Split(r.setting("tensor_split"), "/") {
		if share, _ := strconv.ParseFloat(text, 64); i < len(shares) {
			shares[i] = int64(min(share, 1e9) * 1e6)
		}
	}
	switch {
	case slices.Max(shares) > 0:
		return shares
	case free != nil && slices.Max(free) > 0:
		return free
	}
	return slices.Repeat([]int64{1}, len(shares))
}

func (r *request) ubatch() int {
	batch, _ := strconv.Atoi(r.setting("n_batch"))
	ubatch, _ := strconv.Atoi(r.setting("n_ubatch"))
	return min(batch, ubatch)
}

func (r *request) layers() int {
	layers, _ := strconv.Atoi(r.asked["n_gpu_layers"]) // 0 while "fit" is not resolved
	return layers
}

// fitLayers resolves "n_gpu_layers: fit" to the most layers with which each of
// the tests fits, leaving aside those that fit with none.
func (r *request) fitLayers(tests []test) {
	if r.cell.Settings["n_gpu_layers"] != layersThatFit {
		return
	}
	if r.observed[receipts.ObservedFitted] = true; len(r.cell.GPUs) == 0 {
		return
	}
	why := r.unestimated()
	if why == "" && r.cell.Memory.Free(false) == nil {
		why = "the GPU does not report its free memory"
	}
	layers := 0
	if why == "" {
		var err error
		if layers, err = r.mostLayers(tests, r.cell.Memory.Free(false)); err == nil && layers < r.cell.Memory.Model.TotalLayers() {
			layers, err = r.mostLayers(tests, r.cell.Memory.Free(true))
		}
		if err != nil {
			why = err.Error()
		}
	}
	if why != "" {
		r.fault = "n_gpu_layers cannot be fitted, so give it a number: " + why
		return
	}
	r.asked["n_gpu_layers"] = strconv.Itoa(layers)
}

// withFewerLayers returns the launches that leave out 1, 2, 4 and so on of the
// fitted layers. No header tells what the driver and its scratch memory take.
func (r *request) withFewerLayers(tests []test) (smaller []runners.Launch) {
	if r.observed[receipts.ObservedFitted] != true || len(r.cell.GPUs) == 0 || r.fault != "" {
		return nil
	}
	for layers, fewer := r.layers(), 1; layers > 0; fewer *= 2 {
		layers = max(0, r.layers()-fewer)
		less := *r
		less.asked = r.asked.With(receipts.Conditions{"n_gpu_layers": strconv.Itoa(layers)})
		less.arguments = slices.Clone(r.arguments)
		flag, _ := r.flags.spelling([]string{"-ngl", "--n-gpu-layers"})
		if at := slices.Index(less.arguments, flag); at >= 0 {
			less.arguments[at+1] = strconv.Itoa(layers)
		}
		less.warnings = append(slices.Clip(r.warnings), `the fitted layers ran out of memory, so it has fewer; to save those tries, raise the sweep's "headroom"`)
		smaller = append(smaller, less.launch(tests))
	}
	return smaller
}

func (r *request) mostLayers(tests []test, free []int64) (int, error) {
	// With flash_attn=auto, the larger buffer has to fit.
	flash := r.setting("flash_attn") == "on"
	tests = slices.DeleteFunc(slices.Clone(tests), func(t test) bool { return r.shortage(t, 0, free) != "" })
	for layers := r.cell.Memory.Model.TotalLayers(); layers > 0 && len(tests) > 0; layers-- {
		if estimate, err := r.estimate(tests, layers, free, flash); err != nil || estimate.Fits(free, r.cell.Memory.Headroom) {
			return layers, err
		}
	}
	return 0, nil
}

// cannotFit says why a test is bound to run out of memory, if it is.
func (r *request) cannotFit(t test) string {
	// With this variable, CUDA spills into the host's memory.
	spills := process.Getenv(r.cell.Env, "GGML_CUDA_ENABLE_UNIFIED_MEMORY") != ""
	if r.unestimated() != "" || r.fault != "" || spills || r.cell.Memory.TriesAll || r.shortage(t, r.layers(), r.cell.Memory.Free(false)) == "" {
		return ""
	}
	return r.shortage(t, r.layers(), r.cell.Memory.Free(true))
}

func (r *request) shortage(t test, layers int, free []int64) string {
	estimate, err := r.estimate([]test{t}, layers, free, r.setting("flash_attn") != "off")
	if err != nil {
		return ""
	}
	const advice = "; use a smaller quant, test or n_ubatch"
	for i, need := range estimate.GPUs[:min(len(free), len(estimate.GPUs))] {
		if need.Weights+need.Context+int64(leastCompute*float64(need.Compute)) <= free[i] {
			continue
		}
		reason := fmt.Sprintf("it cannot fit: it needs about %s of a GPU (weights %s, context %s, compute %s), which has %s free%s",
			size(need.Total()), size(need.Weights), size(need.Context), size(need.Compute), size(free[i]), advice)
		if layers > 0 {
			reason += `, or "n_gpu_layers: fit"`
		}
		return reason
	}
	// Mapped weights can be read from the disk again and again.
	if need, host := estimate.Host, r.cell.Memory.Host; host > 0 && need.Context+int64(leastCompute*float64(need.Compute)) > host {
		return fmt.Sprintf("it cannot fit: it needs about %s of the host's memory (context %s, compute %s), which is %s with its swap%s",
			size(need.Context+need.Compute), size(need.Context), size(need.Compute), size(host), advice)
	}
	return ""
}

func size(bytes int64) string { return report.Size(new(float64(bytes) / receipts.BytesPerGB)) }

// observations returns what the receipts of a launch carry before it starts.
func (r *request) observations(tests []test) map[string]any {
	observed := maps.Clone(r.observed)
	if r.unestimated() != "" || r.fault != "" {
		return observed
	}
	free := r.cell.Memory.Free(false)
	if estimate, err := r.estimate(tests, r.layers(), free, r.setting("flash_attn") == "on"); err == nil {
		maps.Copy(observed, r.memoryAs("estimated", estimate.VRAM(), estimate.Host))
		observed["total_layers"] = r.cell.Memory.Model.TotalLayers()
	}
	return observed
}

// reported returns the buffers that llama.cpp logged.
func (r *request) reported(log string) map[string]any {
	if buffers, ok := fit.ParseBuffers(log); ok {
		return r.memoryAs("reported", buffers.VRAM(), buffers.Host)
	}
	return map[string]any{}
}

// memoryAs names the memory that peak_mem_gb measures too: the GPUs', or on the CPU the host's.
func (r *request) memoryAs(kind string, vram, host fit.Memory) map[string]any {
	gb := func(bytes int64) float64 { return math.Round(float64(bytes)/receipts.BytesPerGB*1e6) / 1e6 }
	observed, memory := map[string]any{}, host
	if len(r.cell.GPUs) > 0 {
		observed[kind+"_host_gb"], memory = gb(host.Total()), vram
	}
	observed[kind+"_gb"], observed[kind+"_weights_gb"] = gb(memory.Total()), gb(memory.Weights)
	observed[kind+"_context_gb"], observed[kind+"_compute_gb"] = gb(memory.Context), gb(memory.Compute)
	return observed
}
