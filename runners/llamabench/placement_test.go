package llamabench

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// legacyUsage is that of ik_llama.cpp, and of builds from before --device and JSONL.
const legacyUsage = `
  -m, --model <filename>
  -o, --output <csv|json|md|sql>      (default: md)
  -r <n>
  -b <n>
  -ub <n>
  -t <n>
  -ngl <n>
  -sm, --split-mode <none|layer|graph>(default: layer)
  -fa, --flash-attn <0|1>
`

func TestAFallBackIsCaughtOnEveryBackend(t *testing.T) {
	const (
		radeon  = "AMD Radeon RX 7900 XTX (RADV NAVI31)"
		rtx     = "NVIDIA GeForce RTX 3090"
		loaded  = "load_tensors: offloaded 7/7 layers to GPU\n"
		buffers = "x: Metal model buffer size = 9.00 MiB\nx: Metal compute buffer size = 1.00 MiB\n"
	)
	using := func(device, name, address string) string {
		return fmt.Sprintf("llama_model_load_from_file_impl: using device %s (%s) (%s) - 900 MiB free\n", device, name, address)
	}
	vulkan, cuda := runners.GPU{Device: "Vulkan0", Name: radeon}, runners.GPU{Device: "CUDA0", Name: rtx, PCI: "0000:01:00.0"}
	for _, c := range []struct {
		usage          string
		gpu            runners.GPU
		row, log, want string
	}{
		{newestUsage, vulkan, `"backends": "Vulkan", "gpu_info": "Intel UHD, ` + radeon + `"`, using("Vulkan0", radeon, "0000:03:00.0") + loaded, ""},
		{newestUsage, vulkan, `"backends": "Vulkan", "gpu_info": ""`, "ggml_vulkan: No devices found.", "fell back to the CPU: No devices found"},
		{newestUsage, vulkan, `"backends": "ROCm", "gpu_info": ""`, "x: failed to initialize ROCm: no ROCm-capable device", "fell back to the CPU: no ROCm-capable"},
		{newestUsage, vulkan, `"backends": "MTL,BLAS", "gpu_info": "Apple M3"`, "offloaded 0/7 layers to GPU", "no layer was offloaded"},
		{newestUsage, vulkan, `"backends": "Vulkan", "gpu_info": "llvmpipe"`, using("Vulkan0", "llvmpipe (LLVM 19, 256 bits)", "unknown id") + loaded, "another GPU"},
		{newestUsage, cuda, `"backends": "Vulkan", "gpu_info": "x"`, using("Vulkan1", rtx, "0000:02:00.0") + loaded, "another GPU than it was given (Vulkan1"},
		{legacyUsage, cuda, `"cuda": true, "vulkan": false, "gpu_blas": true, "gpu_info": "` + rtx + `"`, loaded, ""},
		{legacyUsage, cuda, `"cuda": true, "gpu_info": "` + rtx + "/" + rtx + `"`, loaded, "given 1 of the GPUs and used 2"},
		{legacyUsage, cuda, `"cuda": true, "gpu_info": ""`, "", "fell back to the CPU"},
		{legacyUsage, cuda, `"cuda": false, "blas": true, "gpu_info": ""`, loaded, "only BLAS"},
		{legacyUsage, runners.GPU{Device: "MTL0"}, `"cuda": false, "metal": true, "gpu_info": ""`, loaded + buffers, ""},
	} {
		results, _ := plannedOn(c.usage, []runners.GPU{c.gpu}, nil).Read(process.Outcome{Stdout: `{"n_gen": 8, "avg_ts": 5, ` + c.row + "}", Stderr: c.log})
		if r := results[0]; (r.Status == receipts.OK) != (c.want == "") || !strings.Contains(r.Reason, c.want) {
			t.Errorf("%s with %q gives %s: %s", c.row, c.log, r.Status, r.Reason)
		}
	}
}

func TestABuildWithoutJSONLIsReadUpToItsCrash(t *testing.T) {
	r := &request{flags: parseUsage(legacyUsage), cell: runners.Cell{Program: "b", Model: "m", Cores: 8}}
	r.decide()
	r.spell()
	launch := r.launch([]test{{Prompt: 8}, {Generated: 8}, {Generated: 16}})
	if argv := strings.Join(launch.Argv, " "); launch.Skip != "" || !strings.HasSuffix(argv, " -o json -v") {
		t.Fatalf("it runs %s, skipped: %s", argv, launch.Skip)
	}
	row := func(lengths string) string {
		return "  {\n    \"cuda\": false,\n    \"fused_moe\": true,\n    " + lengths + ",\n    \"avg_ts\": 5\n  }"
	}
	output := "[\nRepacked 43 tensors\n" + row(`"n_prompt": 8`) + "=== a fork's remark\n,\n" + row(`"n_gen": 8`)
	// Built for the CPU, such a build still counts the layers that it was asked for.
	results, _ := launch.Read(process.Outcome{Stdout: output, Stderr: "offloaded 0/7 layers to GPU", Err: errors.New("exit status 1")})
	var got []string
	for _, r := range results {
		got = append(got, fmt.Sprint(r.Conditions["test"], " ", r.Status, " ", r.Conditions["backends"], " ", r.Conditions["default.fused_moe"]))
	}
	if want := "pp8 ok CPU on,tg8 ok CPU on,tg16 failed  "; strings.Join(got, ",") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheCauseOfAFailureIsNoHarmlessLine(t *testing.T) {
	const noGPU = "ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected\n"
	for _, c := range []struct {
		onGPU     bool
		log, want string
	}{
		{false, noGPU + "llama_model_load: error loading model: error loading model architecture: unknown model architecture: 'k9'", "architecture, 'k9'"},
		{false, noGPU + "something else", "llama-bench failed"},
		{true, noGPU + "error: invalid device: CUDA0", "cannot use the GPU: no CUDA-capable"},
		{true, "ggml_cuda_host_malloc: failed to allocate 9.00 MiB of pinned memory: out of memory\nGGML_ASSERT(x) failed", "crashed"},
		{true, "CUDA error: the resource allocation failed", outOfMemory},
	} {
		if got, _ := diagnose(process.Outcome{Stderr: c.log, Err: errors.New("exit status 1")}, c.onGPU); !strings.Contains(got, c.want) {
			t.Errorf("%q gives %q", c.log, got)
		}
	}
}

func TestAttentionOnTheCPUIsToldFromSplitsThatWereAskedFor(t *testing.T) {
	log := func(splits string, gpuLayers, overridden int) string {
		text := fmt.Sprintf("offloaded %d/7 layers to GPU\n", gpuLayers+1)
		for layer := range 6 {
			device := map[bool]string{true: "CUDA0", false: "CPU"}[layer >= 6-gpuLayers]
			text += fmt.Sprintf("llama_kv_cache: layer %3d: dev = %s\n", layer, device)
			if layer < overridden {
				text += fmt.Sprintf("tensor blk.%d.ffn_up_exps.weight (9 MiB q8_0) buffer type overridden to CUDA_Host\n", layer)
			}
		}
		return text + "sched_reserve: graph splits = " + splits
	}
	for _, c := range []struct {
		settings receipts.Conditions
		log      string
		want     bool
	}{
		{nil, log("2", 6, 0), false},
		{nil, log("14", 6, 0), true},
		{nil, log("48 (with bs=64), 2 (with bs=1)", 2, 0), false},
		{nil, log("48 (with bs=64), 6 (with bs=1)", 2, 0), true},
		{nil, log("20 (with bs=64), 14 (with bs=1)", 6, 6), false},
		{nil, log("26", 6, 6), true},
		{receipts.Conditions{"no_kv_offload": "on"}, log("14", 6, 0), false},
	} {
		launch := planned(newestUsage, 1, c.settings.With(receipts.Conditions{"flash_attn": "on"}))
		results, _ := launch.Read(process.Outcome{Stdout: `{"backends": "CUDA", "gpu_info": "A", "n_gen": 8, "avg_ts": 5}`, Stderr: c.log})
		if r := results[0]; (r.Observations["attention_on_cpu"] == true) != c.want || (len(r.Warnings) > 0) != c.want || r.Status != receipts.OK {
			t.Errorf("%s\ngives %s, %v, %q", c.log, r.Status, r.Observations, r.Warnings)
		}
	}
}
