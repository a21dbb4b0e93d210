package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda"
	"github.com/benchd-dev/benchd/runners/cuda/cudatest"
)

// These tests go through the real child process and driver binding. The
// kernels' results come from the interpreter, and their times are made up.

func (d *desk) withCUDA(gpu cudatest.GPU) *desk {
	d.t.Helper()
	on, driver := d.withGPUs(false, nvmltest.Usual(gpu.Name))
	cudatest.Install(d.t, driver.Dir, gpu)
	// The toolkit's nvcc is the one that the interpreter knows.
	return on.with("CUDA_HOME=" + cudatest.Toolkit(d.t))
}

// small is a problem that the interpreter gets through at once.
const small = "runner: cuda\nrounds: 1\nmatrix:\n  heads: 2\n  kv_heads: 1\n  kv_len: 24\n  head_dim: 16\n"

func repositoryFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("../..", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func expectNear(t *testing.T, what string, got any, want float64) {
	t.Helper()
	if pointer, ok := got.(*float64); ok && pointer != nil {
		got = *pointer
	}
	if number, ok := got.(float64); !ok || math.Abs(number-want) > 1e-5*want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func TestACUDASweepGoesThroughTheDriverIntoPostgres(t *testing.T) {
	t.Parallel()
	d := newDesk(t).withCUDA(cudatest.Usual("NVIDIA A10G"))
	d.write("a.yaml", small+"  attention: [math, mem_efficient, flash, paged]\n  phase: [prefill, decode]\n  batch: 2\n")
	d.run(0, "plan", "a.yaml").says("1 round of 7 launches", "skipped: paged only decodes")
	d.run(0, "run", "a.yaml").says("8 receipts (7 ok, 1 skipped)")
	d.run(0, "report").says("no backend leads by 2%", "phase=prefill", "flash ≈ mem_efficient", "paged only decodes")

	// Each kernel takes 40 ms if the cache was flushed and launching was kept out, and math's second and third 20.
	d.expect(`select conditions->>'attention', round((observations->>'latency_us')::numeric), round(value::numeric, 2), warnings::text like '%launching%'
		from receipts where conditions->>'query_len' = '24' order by 1`,
		"flash,40000,1200.00,false math,80000,600.00,false mem_efficient,40000,1200.00,false paged,,,false")
	r := d.receipts("attention=flash,phase=prefill")[0]
	const flops, bytes = 4 * 2 * 2 * 24 * 12 * 16, 2 * (2 + 2 + 1 + 1) * 24 * 16 * 2
	expectNear(t, "tflops", r.Observations["tflops"], flops/0.04/1e12)
	expectNear(t, "gb_per_sec", r.Observations["gb_per_sec"], bytes/0.04/1e9)
	expectNear(t, "mfu_percent", r.MFUPercent, 100*flops/0.04/70e12)
	expectNear(t, "peak_mem_gb", r.PeakMemGB, float64(bytes)/receipts.BytesPerGB)
	expectNear(t, "empty_kernel_us", r.Observations["empty_kernel_us"], cudatest.EmptyKernel.Seconds()*1e6)
	if got, want := fmt.Sprint(r.Observations["sample_sm_mhz"]), fmt.Sprint(slices.Repeat([]int{cudatest.ClockMHz}, len(r.Samples))); got != want {
		t.Errorf("the samples' clocks are %s, want %s", got, want)
	}
	expectNear(t, "ridge", r.Observations["ridge"], 70e3/600)
	expectNear(t, "ceiling_percent", r.Observations["ceiling_percent"], 100*bytes/0.04/600e9)
	if largest, _ := r.Observations["max_error"].(float64); largest <= 0 || largest > 5e-3 || r.Observations["bound"] != "memory" ||
		r.Observations["accumulation"] != "fp32" || len(r.Samples) < 8 || r.Conditions["build"] != "builtin" || r.Conditions["gpu_uuid"] != nvmltest.UUID(0) {
		t.Errorf("the receipt is %+v", r)
	}

	d.run(0, "run", "a.yaml", "--set", "attention=math,flash", "--set", "phase=decode", "--rounds", "3")
	if rows := d.verdicts(0, "delta", "attention=math", "attention=flash", "--where", "phase=decode"); len(rows) != 1 || rows[0].Verdict != receipts.Faster {
		t.Errorf("the backends compare as %+v", rows)
	}

	type row struct {
		Conditions receipts.Conditions
		LatencyUS  *float64 `json:"latency_us"`
		Percent    *float64 `json:"ceiling_percent"`
		Skipped    *string
	}
	rows := decode[[]row](d.run(0, "roofline", "a.yaml", "--set", "phase=prefill", "-o", "json"))
	if len(rows) != 4 || rows[2].Conditions["attention"] != "flash" || rows[3].Skipped == nil || rows[3].LatencyUS != nil {
		t.Fatalf("the roofline is %+v", rows)
	}
	expectNear(t, "the roofline's latency", rows[2].LatencyUS, 40000)
	expectNear(t, "its share", rows[2].Percent, 100*bytes/0.04/600e9)
	d.run(0, "retract", r.ID, "--reason", "a test")
	if rows := decode[[]row](d.run(0, "roofline", "a.yaml", "--gpu", "a10g", "-o", "json")); rows[4].LatencyUS != nil || rows[5].LatencyUS == nil {
		t.Errorf("after a retraction, the roofline has %+v and %+v", rows[4], rows[5])
	}
}

func TestWithNoDriverEveryCellIsSkippedWithOneMessage(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("attention.yaml", repositoryFile(t, "deployments/sweeps/attention.yaml"))
	ran := d.run(1, "run", "attention.yaml", "--set", "kv_len=512", "--set", "batch=1").says("24 receipts (24 skipped)", "nothing was measured")
	if messages := ran.stderr.String(); strings.Count(messages, cuda.NoGPU) != 1 || strings.Count(messages, "\n") != 2 || strings.Contains(ran.stdout.String(), "1 skipped") {
		t.Errorf("the messages are:\n%s\nand the output is:\n%s", messages, ran.stdout.String())
	}
	d.expect("select count(*), count(distinct reason) from receipts where status = 'skipped'", "24,1")
	d.run(1, "kernels", "check").says("needs an NVIDIA GPU")

	old := cudatest.Usual("NVIDIA L4")
	old.Version = 12020
	d.write("a.yaml", small)
	d.withCUDA(old).run(1, "run", "a.yaml").says("1 skipped", "supports CUDA 12.2", "driver 550")
	// A driver that is there and broken is a failure, which raises an alert at night.
	d.withCUDA(cudatest.Usual("NVIDIA L4")).with("STAND_IN_MISMATCH=1").run(1, "run", "a.yaml").says("1 failed", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")
}

func TestWhatADeviceCannotRunIsSkippedAndNeverReplaced(t *testing.T) {
	t.Parallel()
	gpu := cudatest.Usual("NVIDIA Unheard-of")
	gpu.Taken = 900 << 10
	d := newDesk(t).withCUDA(gpu)
	d.write("a.yaml", small)
	for reason, settings := range map[string]string{
		"compute capability 8.9":      "precision=fp8",
		"do not multiply fp32":        "precision=fp32",
		"longest context":             "attention=paged page_size=4 max_blocks_per_seq=2",
		"is compiled for block_q":     "query_len=20 block_q=48",
		"KB of shared memory":         "attention=mem_efficient head_dim=256 block_kv=128",
		"of GPU memory":               "kv_len=4000", // it would fit, but for another process
		"only compute capability 9.0": "attention=flash_hopper",
		"PyTorch build alone":         "attention=cudnn",
		"gives this cell 0":           "devices=cpu",
		"must be a divisor of heads,": "kv_heads=1,3 precision=fp8",
	} {
		args := []string{"run", "a.yaml"}
		for setting := range strings.FieldsSeq(settings) {
			args = append(args, "--set", setting)
		}
		d.run(1, args...).says("skipped: ", reason, "nothing was measured")
	}

	// A GPU that the table lacks stands under the ceilings that it was seen to reach.
	d.run(0, "run", "a.yaml", "--set", "head_dim=256", "--set", "precision=bf16") // past 48 KB of shared memory
	r := d.receipts("status=ok")[0]
	const mma = 2 * 2 * 8 * 4096 * 8 * 2 * 16 * 8 * 16 / 0.04 / 1e12
	expectNear(t, "peak_tflops", r.Observations["peak_tflops"], mma)
	expectNear(t, "peak_gb_per_sec", r.Observations["peak_gb_per_sec"], 2*(124<<10-8<<10)/4/0.04/1e9)
	d.run(0, "roofline", "--gpu", "Unheard-of", "--set", "precision=bf16,fp16").says("bf16 0.1074 TFLOPS", "(measured)", "the fp16 ceiling is not known")
	d.run(0, "roofline", "--set", "kv_heads=2,3").says("fp16 0.1074 TFLOPS", "(measured)", "is not in the table", `cells are left out: kv_heads is "3"`)
}

func smallHopper() cudatest.GPU {
	gpu := cudatest.Usual("NVIDIA H100 80GB HBM3")
	gpu.Capability, gpu.SharedPerBlock, gpu.MemoryBytes = 90, 227<<10, 4<<20
	return gpu
}

func TestHoppersKernelRunsThroughTheDriversTensorMaps(t *testing.T) {
	t.Parallel()
	d := newDesk(t).withCUDA(smallHopper())
	d.write("a.yaml", "runner: cuda\nrounds: 1\nmatrix: {attention: [flash, flash_hopper], heads: 2, kv_heads: 1, head_dim: 72, query_len: 70, kv_len: 140, block_q: auto, stages: [auto, 3]}\n")
	d.run(0, "run", "a.yaml").says("3 ok, 1 skipped", "only flash_hopper has a choice of stages")
	d.expect(`select conditions->>'attention', conditions->>'block_q', observations->>'tile', observations ? 'mma_tflops' from receipts where status = 'ok' order by 1, 3`,
		"flash,auto,128 × 64,true flash_hopper,auto,128 × 128 in 2 stages,true flash_hopper,auto,128 × 128 in 3 stages,true")
}

func TestFP8ReceiptsSayHowTheyRan(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("a.yaml", small+"  precision: fp8\n")
	for name, capability := range map[string]int{"NVIDIA L4": 89, "NVIDIA H200": 90} {
		gpu := cudatest.Usual(name)
		gpu.Capability, gpu.Blocking = capability, capability == 90
		d.withCUDA(gpu).run(0, "run", "a.yaml")
	}
	d.expect(`select observations->'fp8_native', observations->>'accumulation' is not null, observations->'peak_tflops',
		array_to_string(warnings, '') like '%include the cost of launching%', warnings::text like '%their limit and not FP8%' from receipts order by gpu`,
		"false,true,1979,true,true true,true,242,false,false")
}

func TestAReviewersKernelIsCheckedAndTimedLikeTheOthers(t *testing.T) {
	t.Parallel()
	gpu := cudatest.Usual("NVIDIA A10G")
	gpu.Takes = func(entry string) time.Duration {
		return map[bool]time.Duration{true: 80, false: 40}[entry == "benchd_attention"] * time.Millisecond
	}
	d := newDesk(t).withCUDA(gpu)
	example := repositoryFile(t, "runners/cuda/example/attention.cu")
	d.write("my kernels/shift.cuh", "#define SHIFT 1\n")
	d.write("my kernels/mine.cu", "#include \"shift.cuh\"\n"+strings.Replace(example, "(query_len - 1 - query)", "(query_len - SHIFT - query)", 1))
	d.write("attention.yaml", small+"  query_len: 16\n")
	const mine = "build=./my kernels/mine.cu"
	rows := d.verdicts(0, "ab", "attention.yaml", "build=builtin", mine)
	if len(rows) != 1 || rows[0].Verdict != receipts.Slower {
		t.Fatalf("the verdict is %+v", rows)
	}
	expectNear(t, "the slowdown", -*rows[0].DeltaPct, 50)

	// The file is as it was, and its header now puts the mask off by one.
	d.write("my kernels/shift.cuh", "#define SHIFT 0\n")
	d.run(1, "run", "attention.yaml", "--set", mine, "--set", "attention=flash,paged").says("1 invalid", "wrong output at sequence 0, head 0, query 0", "cannot stand in for paged")
	d.expect("select value, cardinality(samples), observations ? 'latency_us', observations ? 'max_error' from receipts where status = 'invalid'", ",,false,true")

	d.write("broken.cu", "\nint x = y;\n")
	d.run(1, "run", "attention.yaml", "--set", "build=./broken.cu").says("1 failed", "broken.cu(2): error")
}

// ptxOfExample compiles the example as its first lines say, with 16 columns.
func (d *desk) ptxOfExample(old, replacement string) string {
	d.t.Helper()
	source := repositoryFile(d.t, "runners/cuda/example/attention.cu")
	if !strings.Contains(source, old) {
		d.t.Fatalf("the example lacks %q", old)
	}
	path := d.write("planted.cu", strings.NewReplacer(old, replacement, "BENCHD_HEAD_DIM 64", "BENCHD_HEAD_DIM 16").Replace(source))
	output, err := exec.Command(filepath.Join(cudatest.Toolkit(d.t), "bin", "nvcc"), "--ptx", "-arch=compute_80", "-o", path+".ptx", path).CombinedOutput()
	if err != nil {
		d.t.Fatalf("%v\n%s", err, output)
	}
	return d.read("planted.cu.ptx")
}

func TestAWrongKernelNeverGetsATime(t *testing.T) {
	t.Parallel()
	d := newDesk(t).withCUDA(cudatest.Usual("NVIDIA A10G"))
	// kv_len chooses the bug, so that one compilation serves for all.
	ptx := d.ptxOfExample("  const int visible =", `
		int *done = (int *)workspace + (blockIdx.x * heads + head) * kRows + threadIdx.x;
		if (kv_len == 2 && query == 1201) return;
		if (kv_len == 3 && (*done)++) return;
		if (kv_len == 4) out[row + 100000] = 0;
		const int visible =`) + ".global .u32 benchd_workspace_bytes = 128;\n"
	d.write("mine.ptx", "\uFEFF"+strings.ReplaceAll(ptx, "\n", "\r\n"))
	d.write("a.yaml", "runner: cuda\nrounds: 1\nbuilds: [./mine.ptx]\nmatrix: {heads: 1, head_dim: 16, query_len: 1500, causal: off, kv_len: [1, 2, 3, 4]}\n")
	d.run(1, "run", "a.yaml").says("query 1201, column 0: it is not finite, or was never written", "right at first, but not after it was timed", "CUDA_ERROR_ILLEGAL_ADDRESS")
	d.expect("select status, value is null from receipts order by conditions->>'kv_len'", "ok,false invalid,true invalid,true failed,true")

	d.run(1, "run", "a.yaml", "--set", "kv_len=1", "--set", "precision=bf16").says("skipped: the kernel is for fp16 alone")
	d.write("mine.ptx", strings.Replace(ptx, ".version 8.4", ".version 8.8", 1))
	d.run(1, "run", "a.yaml", "--set", "kv_len=1").says("1 failed", "an nvcc of CUDA 12.4 or earlier")
	d.write("mine.ptx", strings.Replace(ptx, "sm_80", "sm_90", 1))
	d.run(1, "run", "a.yaml", "--set", "kv_len=1").says("1 failed", "the .target is higher than the GPU")
}

func TestKernelsCheck(t *testing.T) {
	t.Parallel()
	gpu := cudatest.Usual("NVIDIA A10G")
	gpu.MemoryBytes = 8 << 20
	d := newDesk(t).withCUDA(gpu)
	for _, mode := range []*desk{d, d.with("STAND_IN_EXCLUSIVE=1")} {
		mode.run(0, "kernels", "check", "head_dim=40,kv_len=9").says("11 of 17 cases agree with float64, 0 wrong or failed, 6 skipped", "compute capability 8.9", "needs wgmma")
	}
	d.run(2, "kernels", "check", "head_dim=48").says("no case has head_dim=48")
	d.run(2, "kernels", "check", "precison=fp16").says(`did you mean "precision"`)

	// A fault ends the child, and the cases after it get another.
	d.write("mine.cu", strings.Replace(repositoryFile(t, "runners/cuda/example/attention.cu"), "  if (query >= query_len) return;",
		"  if (query >= query_len) return;\n  if (kv_len > 100) out[1 << 30] = 0;", 1))
	var outcomes []string
	for _, c := range decode[[]cuda.Case](d.run(1, "kernels", "check", "precision=bf16,head_dim=40,query_len=1", "--build", "mine.cu", "-o", "json")) {
		outcomes = append(outcomes, string(c.Status))
	}
	if got := fmt.Sprint(outcomes); got != "[failed ok]" {
		t.Errorf("the outcomes are %s", got)
	}
}

// bundleHost unpacks the bundle, with small problems in place of its own, on a host with no database.
func bundleHost(d *desk) (host *desk, sets []string) {
	d.t.Helper()
	pack, _ := filepath.Abs("../../deployments/gpu-bundle/pack.sh")
	// Packing the real program would take seconds, and "make gpu-bundle" checks its size.
	d.shell(fmt.Sprintf("sh %q %q b.tar.gz && tar xzf b.tar.gz", pack, d.write("launcher", "#!/bin/sh\nexec benchd \"$@\"\n")))
	const prefill = "builds: {builtin: builtin, pytorch: torch}\n" + small + "  phase: prefill\n"
	d.write("benchd-gpu/goals.yaml", prefill+"  attention: [flash, flash_hopper]\n  block_q: [auto, 128]\nexclude: [{build: pytorch, block_q: 128}]\n")
	d.write("benchd-gpu/tiles.yaml", prefill+"  attention: [flash_hopper, cudnn]\n")
	d.write("benchd-gpu/backends.yaml", small)
	return d.with("BENCHD_DB=postgres://nobody@/none?host="+d.dir, "HOME", "PATH="+shared+":"+filepath.Join(d.dir, "bin")+":"+os.Getenv("PATH"), "PYTHONPATH="+d.dir),
		[]string{"--check", "kv_len=9,precision=fp16,head_dim=40"}
}

func TestTheBundleNeedsNoDatabaseAndWritesReceiptsForImport(t *testing.T) {
	t.Parallel()
	d := newDesk(t).withCUDA(cudatest.Usual("NVIDIA A10G"))
	host, sets := bundleHost(d)
	d.write("torch.py", "raise ImportError('not here')")
	host.spawn("benchd-gpu/run", sets...).wait(0).says("NVIDIA A10G", "4 of 5 cases agree", "the build pytorch is left out", "flash unknown, flash_q128 unknown, paged unknown")

	peer, _ := json.Marshal(map[string]any{"backends": "torch 0 (a stand-in)", "seconds": []float64{0.05}, "accuracy": map[string]int{"rows": 1}})
	d.write("bin/python3", "#!/bin/sh\necho '{\"status\": \"ok\", "+string(peer[1:])+"'\n")
	host.spawn("benchd-gpu/run", sets...).wait(0).says("flash_q128 met", "1.250×", "pytorch flash", "flash_hopper unknown", "11 receipts in receipts.jsonl")
	d.run(0, "import", "receipts.jsonl")
	d.expect("select state, count(*) from runs group by 1", "finished,6")
	d.expect("select sweep, build, count(*), count(observations->'mma_tflops') from receipts where status = 'ok' group by 1, 2 order by 1, 2",
		"backends,builtin,2,2 goals,builtin,4,4 goals,pytorch,1,1 tiles,pytorch,1,1")
	rows := d.verdicts(0, "delta", "build=pytorch", "build=builtin", "--where", "sweep=goals,block_q=auto,attention=flash")
	expectNear(t, "the lead over the peer", rows[0].DeltaPct, 25)
}

func TestLlamaBenchReceiptsGetTheirShareOfTheCeilings(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, nvmltest.Usual("NVIDIA L4"))
	d.write("a.yaml", "rounds: 1\nbuilds: ["+d.standInGPU("")+"]\nmodel: {shape: tiny}\ntests: [pp8, tg2]\nmatrix: {n_threads: 1, repetitions: 1, n_gpu_layers: [99, 3]}\n")
	d.run(0, "run", "a.yaml")
	d.expect("select n_gpu_layers, count(mfu_percent) from receipts group by 1 order by 1", "3,0 99,2")

	// tiny has 6 layers, each with 8 heads and 4 KV heads of 64, and an output matrix. They are F16, and its norms F32.
	const layer, output, norms = 512*512*2 + 512*256*2 + 512*1536*3, 512 * 1024, 13 * 512 * 4
	for test, want := range map[string]struct{ tokens, flops, bytes float64 }{
		"pp8": {8, 2*8*6*layer + 2*output + 6*4*512*(8*9/2), 2*(6*layer+output) + norms + 6*8*1024},
		"tg2": {2, 2*2*(6*layer+output) + 6*4*512*(1+2), 2*(2*(6*layer+output)+norms) + 6*(1+2)*1024},
	} {
		r := d.receipts("n_gpu_layers=99,test=" + test)[0]
		seconds := want.tokens / *r.Value
		expectNear(t, test+"'s mfu_percent", r.MFUPercent, 100*want.flops/seconds/121e12)
		if got, _ := r.Observations["ceiling_percent"].(float64); math.Abs(got/(100*want.bytes/seconds/300e9)-1) > 1e-3 || r.Observations["bound"] != "memory" {
			t.Errorf("%s has %v", test, r.Observations)
		}
	}
	d.run(0, "roofline", "--gpu", "L4").says("tiny F16 pp8", "tiny F16 tg2")
	d.run(2, "roofline", "--gpu", "L4", "--where", "nosuch=1", "--where", "test=pp8").says("nosuch")
}

var wholeCheck = flag.Bool("whole-check", false, "also interpret every case of kernels check, which takes minutes")

func TestTheWholeKernelsCheck(t *testing.T) {
	if !*wholeCheck {
		t.Skip("it needs -whole-check")
	}
	gpu := cudatest.Usual("NVIDIA H200")
	gpu.Capability, gpu.SMs, gpu.SharedPerBlock, gpu.MemoryBytes = 90, 132, 227<<10, 300<<20
	d := newDesk(t).withCUDA(gpu)
	for _, precision := range []string{"fp32", "fp16", "bf16", "fp8"} {
		for _, headDim := range []string{"40", "64", "80", "128", "256"} {
			t.Run(precision+"_"+headDim, func(t *testing.T) {
				own := *d
				own.t = t
				t.Log(own.run(0, "kernels", "check", "precision="+precision, "head_dim="+headDim).says(" 0 wrong or failed, 0 skipped").stdout.String())
			})
		}
	}
}
