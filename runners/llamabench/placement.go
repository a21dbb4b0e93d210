package llamabench

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/gpuname"
	"github.com/benchd-dev/benchd/runners/models/fit"
)

// A placement is where llama.cpp's log says that the work went. A row only echoes the request.
type placement struct {
	// used is empty in builds before 3900, which log only their buffers.
	used         []runners.GPU
	hasGPUBuffer bool
	// offloaded counts the layers, or is -1 if the log does not say.
	offloaded int
	initFault string
	// splits counts the pieces of a one-token graph. Each change of device begins one.
	splits int
	// attending counts the layers with a KV cache on a GPU, and overridden those with a tensor elsewhere.
	attending, overridden int
}

var (
	usingDevice     = regexp.MustCompile(`(?m)using device (\S+) \((.*?)\)(?: \((unknown id|[0-9a-fA-F:.]+)\))? - \d+ MiB free`)
	offloadedLayers = regexp.MustCompile(`offloaded (\d+)/\d+ layers to GPU`)
	initFault       = regexp.MustCompile(`failed to initialize (?:CUDA|ROCm|MUSA): (.*)|ggml_vulkan: (No devices found)`)
	graphSplits     = regexp.MustCompile(`graph splits = (?:\d+ \(with bs=\d+\), )?(\d+)`)
	cacheLayer      = regexp.MustCompile(`llama_kv_cache\w*: +layer +(\d+): dev = (\S+)`)
	overriddenLayer = regexp.MustCompile(`(?i)tensor blk\.(\d+)\..* buffer type overrid`)
)

func placementIn(log string) placement {
	p := placement{offloaded: -1}
	for _, match := range usingDevice.FindAllStringSubmatch(log, -1) {
		gpu := runners.GPU{Device: match[1], Name: match[2], PCI: strings.ToLower(strings.TrimPrefix(match[3], "unknown id"))}
		if !slices.Contains(p.used, gpu) {
			p.used = append(p.used, gpu)
		}
	}
	buffers, _ := fit.ParseBuffers(log) // without any, none is a GPU's
	p.hasGPUBuffer = len(buffers.GPUs) > 0
	if match := offloadedLayers.FindStringSubmatch(log); match != nil {
		p.offloaded, _ = strconv.Atoi(match[1])
	}
	if match := initFault.FindStringSubmatch(log); match != nil {
		p.initFault = match[1] + match[2]
	}
	// Each test has a context of its own, and all are placed alike.
	if at := graphSplits.FindStringSubmatchIndex(log); at != nil {
		p.splits, _ = strconv.Atoi(log[at[2]:at[3]])
		attending, overridden := map[string]bool{}, map[string]bool{}
		for _, match := range cacheLayer.FindAllStringSubmatch(log[:at[0]], -1) {
			if match[2] != "CPU" {
				attending[match[1]] = true
			}
		}
		for _, match := range overriddenLayer.FindAllStringSubmatch(log[:at[0]], -1) {
			overridden[match[1]] = true
		}
		p.attending, p.overridden = len(attending), len(overridden)
	}
	return p
}

// checkDevice says how the row ran on other hardware than it was given, if it did.
func (r *request) checkDevice(row formats.LlamaBenchRow, p placement) string {
	given, steered := r.cell.GPUs, r.flags.has("--device")
	var names []string
	for _, gpu := range p.used {
		names = append(names, gpu.Name)
	}
	if len(names) == 0 {
		names = row.GPUs
	}
	if len(given) == 0 {
		// Even with no layers, a large batch is sent to a GPU that the build can see.
		if p.offloaded > 0 && (len(names) > 0 || p.hasGPUBuffer) || len(names) > 0 && !steered && r.asked["no_op_offload"] != "on" {
			return fmt.Sprintf("it was to run on the CPU alone, but this build uses %s; use a newer build, or set no_op_offload", cmp.Or(strings.Join(names, ", "), "a GPU"))
		}
		return ""
	}
	// Pinned by UUID, CUDA sees no other card, whatever it calls this one.
	pinned := gpuname.Backend(given[0].Device) == "CUDA" && strings.Contains(row.Backends, "CUDA")
	onlyMain := r.setting("split_mode") == "none"
	switch {
	case !row.HasGPUBackend && len(p.used) == 0:
		return "it fell back to the CPU: this build has no backend for a GPU, only " + cmp.Or(row.Backends, "the CPU")
	case len(names) == 0 && !p.hasGPUBuffer:
		return "it fell back to the CPU: " + cmp.Or(p.initFault, row.Backends+" found no GPU")
	case p.offloaded == 0 && r.asked["n_gpu_layers"] != "0":
		return "it fell back to the CPU: no layer was offloaded"
	case len(names) == 0:
		return ""
	case len(names) < len(given) && !onlyMain, len(names) > len(given) && (!steered || len(p.used) > 0):
		return fmt.Sprintf("it was given %d of the GPUs and used %d (%s)", len(given), len(names), strings.Join(names, ", "))
	case len(p.used) == 0 && (pinned || steered):
		return ""
	}
	for i, name := range names {
		isGiven := func(gpu runners.GPU) bool {
			if len(p.used) > 0 && p.used[i].PCI != "" && gpu.PCI != "" {
				return p.used[i].PCI == gpu.PCI
			}
			return pinned || gpu.Name == "" || gpuname.MayBeSame(gpu.Name, name)
		}
		if !slices.ContainsFunc(given, isGiven) {
			if len(p.used) > 0 {
				name = strings.TrimSpace(p.used[i].Device + ", " + name + " " + p.used[i].PCI)
			}
			return fmt.Sprintf(`it ran on another GPU than it was given (%s); name the device as "llama-bench --list-devices" does`, name)
		}
	}
	return ""
}

// checkGraph tells of layers that went to the CPU and back. A backend without a
// kernel for an operation hands it to the CPU in silence, which adds two splits a layer.
func (r *request) checkGraph(result *runners.Result, p placement) {
	if len(r.cell.GPUs) == 0 || p.splits == 0 {
		return
	}
	result.Observations["graph_splits"] = p.splits
	mode := r.setting("split_mode")
	if p.attending == 0 || r.setting("no_kv_offload") == "on" || mode != "layer" && mode != "none" {
		return
	}
	// The embeddings stay on the CPU, and the experts of an overridden layer were asked to.
	if p.splits < 2+2*min(p.overridden, p.offloaded)+2*p.attending || p.splits <= 1+len(r.cell.GPUs) {
		return
	}
	if r.setting("flash_attn") == "off" {
		result.Warnings = append(result.Warnings, "part of every layer ran on the CPU, since this build has no GPU kernel for it; see graph_splits")
		return
	}
	result.Observations["attention_on_cpu"] = true
	result.Warnings = append(result.Warnings, fmt.Sprintf("attention ran on the CPU, since this build has no flash attention kernel for this model with a %s/%s cache; "+
		"try one type for both, such as q8_0, or on CUDA a build with GGML_CUDA_FA_ALL_QUANTS", r.setting("type_k"), r.setting("type_v")))
}
