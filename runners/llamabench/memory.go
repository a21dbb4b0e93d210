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

// whatFits is the value of n_gpu_layers and of n_cpu_moe that puts as much on the GPUs as fits.
const whatFits = "fit"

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
	moving := []string{"tensor_buft_overrides", "fit_target", "fit_min_ctx", "embeddings"}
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

// unfittable says why nothing can be fitted to the cell's GPUs, if it cannot.
func (r *request) unfittable() string {
	if why := r.unestimated(); why != "" || r.cell.Memory.Free(false) != nil {
		return why
	}
	return "the GPU does not report its free memory"
}

// fitSettings are for the longest of the tests: llama-bench makes a context for each in turn.
func (r *request) fitSettings(tests []test, flash bool) fit.Settings {
	settings := fit.Settings{
		Context: r.cell.Memory.Context, UBatch: r.ubatch(), CPUMoE: r.number("n_cpu_moe"), FlashAttention: flash,
		TypeK: r.setting("type_k"), TypeV: r.setting("type_v"), NoKVOffload: r.setting("no_kv_offload") == "on",
	}
	for _, t := range tests {
		settings.Context = max(settings.Context, t.Prompt+t.Generated+t.Depth)
	}
	return settings
}

func (r *request) estimate(tests []test, layers int, free []int64, flash bool) (fit.Estimate, error) {
	return r.cell.Memory.Model.Estimate(r.fitSettings(tests, flash), layers, r.shares(free))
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

// number is 0 for a "fit" that is not resolved.
func (r *request) number(key string) int {
	n, _ := strconv.Atoi(r.setting(key))
	return n
}

func (r *request) ubatch() int { return min(r.number("n_batch"), r.number("n_ubatch")) }

func (r *request) layers() int { return r.number("n_gpu_layers") }

// fitExperts resolves "n_cpu_moe: fit" to the fewest layers whose experts have to stay
// on the host. Where the layers are fitted too, the experts go first.
func (r *request) fitExperts(tests []test) {
	if r.cell.Settings["n_cpu_moe"] != whatFits {
		return
	}
	r.observed[receipts.ObservedExpertsFitted], r.asked["n_cpu_moe"] = true, "0"
	if len(r.cell.GPUs) == 0 {
		return
	}
	if why := r.unfittable(); why != "" {
		r.fault = "n_cpu_moe cannot be fitted, so give it a number: " + why
		return
	}
	model, layers := r.cell.Memory.Model, r.layers()
	if r.asked["n_gpu_layers"] == whatFits {
		layers = model.TotalLayers()
	}
	fewest := func(free []int64) (int, error) {
		// A test that fits in no way is skipped, and should not slow the others.
		least := *r
		least.asked = r.asked.With(receipts.Conditions{"n_cpu_moe": strconv.Itoa(model.ExpertLayers())})
		fitting := slices.DeleteFunc(slices.Clone(tests), func(t test) bool { return least.shortage(t, r.layers(), free) != "" })
		if len(fitting) == 0 {
			return model.ExpertLayers(), nil
		}
		return model.FewestCPUMoE(r.fitSettings(fitting, r.setting("flash_attn") == "on"), layers, r.shares(free), free, r.cell.Memory.Headroom)
	}
	moved, err := fewest(r.cell.Memory.Free(false))
	if err == nil && moved > 0 {
		moved, err = fewest(r.cell.Memory.Free(true))
	}
	if r.asked["n_cpu_moe"] = strconv.Itoa(moved); err != nil {
		r.fault = "n_cpu_moe cannot be fitted, so give it a number: " + err.Error()
	}
}

// fitLayers resolves "n_gpu_layers: fit" to the most layers with which each of
// the tests fits, leaving aside those that fit with none.
func (r *request) fitLayers(tests []test) {
	if r.cell.Settings["n_gpu_layers"] != whatFits {
		return
	}
	if r.observed[receipts.ObservedFitted] = true; len(r.cell.GPUs) == 0 {
		return
	}
	why, layers := r.unfittable(), 0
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

// withLessOnGPUs returns the launches that leave 1, 2, 4 and so on more of what was fitted on
// the host: first experts, then layers. No header tells what the driver and its scratch memory take.
func (r *request) withLessOnGPUs(tests []test) (smaller []runners.Launch) {
	if len(r.cell.GPUs) == 0 || r.fault != "" {
		return nil
	}
	changed := receipts.Conditions{}
	add := func(key string, value int, warning string) {
		changed[key] = strconv.Itoa(value)
		less := *r
		less.asked, less.arguments = r.asked.With(changed), nil
		less.warnings = append(slices.Clip(r.warnings), warning+`; to save those tries, raise the sweep's "headroom"`)
		less.spell()
		smaller = append(smaller, less.launch(tests))
	}
	if first := r.number("n_cpu_moe"); r.observed[receipts.ObservedExpertsFitted] == true && r.layers() > 0 {
		for moved, more, most := first, 1, r.cell.Memory.Model.ExpertLayers(); moved < most; more *= 2 {
			moved = min(most, first+more)
			add("n_cpu_moe", moved, "the fitted experts ran out of memory, so more are on the CPU")
		}
	}
	if r.observed[receipts.ObservedFitted] == true {
		for layers, fewer := r.layers(), 1; layers > 0; fewer *= 2 {
			layers = max(0, r.layers()-fewer)
			add("n_gpu_layers", layers, "the fitted layers ran out of memory, so it has fewer")
		}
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
		least := need.Weights + need.Context + int64(leastCompute*float64(need.Compute))
		// Settings for a context that no launch tries have to be safe, and not just possible.
		if r.cell.Memory.Context > 0 && layers > 0 && need.Total() > 0 {
			least = need.Total() + r.cell.Memory.Headroom
		}
		if least <= free[i] {
			continue
		}
		reason := fmt.Sprintf("it cannot fit: it needs about %s of a GPU (weights %s, context %s, compute %s), which has %s free%s",
			size(need.Total()), size(need.Weights), size(need.Context), size(need.Compute), size(free[i]), advice)
		if context := r.cell.Memory.Context; context > 0 {
			reason = fmt.Sprintf("with a context of %d and %s of headroom, %s", context, size(r.cell.Memory.Headroom), reason)
		}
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
	launched := *r
	launched.cell.Memory.Context = 0
	if estimate, err := launched.estimate(tests, r.layers(), free, r.setting("flash_attn") == "on"); err == nil {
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
