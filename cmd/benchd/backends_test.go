package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

// withLavapipe shows llama.cpp a real Vulkan device, which computes on the CPU.
func (d *desk) withLavapipe() *desk {
	for _, dir := range userdirs.ToolDirs("lavapipe") {
		if drivers, _ := filepath.Glob(filepath.Join(dir, "../share/vulkan/icd.d/lvp_icd.*.json")); len(drivers) > 0 {
			return d.with("VK_DRIVER_FILES="+drivers[0], "GGML_VK_VISIBLE_DEVICES=0", "MESA_SHADER_CACHE_DIR="+filepath.Join(shared, "shaders"))
		}
	}
	d.t.Fatal(`lavapipe is not installed; run "make test"`)
	return nil
}

func TestARealVulkanDevice(t *testing.T) {
	t.Parallel()
	plain := newDesk(t)
	d := plain.withLavapipe()
	rows := decode[[]deviceRow](d.run(0, "devices", "-o", "json").says("only a software device"))
	if gpu := rows[0]; len(rows) != 2 || gpu.Device.Device != "Vulkan0" || !gpu.Software || gpu.MemoryGB == nil || gpu.TemperatureC != nil || gpu.UUID != nil {
		t.Fatalf("the devices are %+v", rows)
	}
	d.write("s.yaml", "rounds: 1\ndevices: Vulkan0\nmodel: {shape: tiny}\ntests: [tg2]\nmatrix: {quant: Q8_0, n_threads: 1, repetitions: 1, n_gpu_layers: fit}\n")
	for devices, want := range map[string]string{"auto": "cpu", "llvm*": "Vulkan0", "vulkan0": "Vulkan0"} {
		if got := decode[[]plannedLaunch](d.run(0, "plan", "s.yaml", "--set", "devices="+devices, "-o", "json"))[0].Device; got != want {
			t.Errorf("devices=%s is %s", devices, got)
		}
	}
	d.run(2, "plan", "s.yaml", "--set", "devices=Vulkan1").says("this host has Vulkan0 (llvmpipe")
	plain.run(2, "plan", "s.yaml").says("s.yaml:2: there is no GPU Vulkan0", "GGML_VK_VISIBLE_DEVICES")

	d.run(0, "run", "s.yaml")
	d.expect(`select status, gpu ~ '^llvmpipe', conditions->>'gpu_count', conditions->>'n_gpu_layers', gpu_uuid, peak_mem_gb, observations->'energy_j',
		observations->'graph_splits' from receipts`, "ok,true,1,7,,,,2")
	measured := d.receipts("status=ok")[0]
	if answer := d.fit(measured.Command[2], "--device", "Vulkan0"); answer.RecommendedLayers != 7 || !slices.Contains(answer.Arguments, "Vulkan0") {
		t.Errorf("fit gives %+v", answer)
	}
	verdicts := d.verdicts(0, "ab", "s.yaml", "device=cpu", "device=Vulkan0", "--max-rounds", "2")
	if row := verdicts[0]; len(verdicts) != 1 || row.NCandidate != 2 || row.CandidateOnly["gpu"] != measured.Conditions["gpu"] || len(row.Differs) > 0 {
		t.Errorf("the A/B gives %+v", verdicts)
	}

	// A command is given no GPU, finds one, and then crashes before it can say so.
	d.write("bench", "#!/bin/sh\n[ ! -e broken ] && exec llama-bench -p 0 -n 2 -r 1 -t 1 -o jsonl -m "+measured.Command[2])
	d.write("command.yaml", "{runner: command, rounds: 1, command: [./bench]}")
	d.run(0, "run", "command.yaml")
	d.expect("select gpu, conditions->>'gpu_count', peak_mem_gb from receipts where sweep = 'command'", `"`+measured.Conditions["gpu"]+`",1,`)
	d.write("broken", "")
	d.run(1, "run", "command.yaml")
	d.run(0, "alerts", "check").says("tg2", "began to fail")
}

// standInBackend makes a real CPU build pass for one with these devices, each as "Vulkan0: NAME".
// It logs when it runs, and with the file "NAME.gone" it finds no GPU.
func (d *desk) standInBackend(name string, devices ...string) string {
	return d.write(name+"/llama-bench", `#!/bin/sh
[ "$1" = --help ] && exec llama-bench --help
devices='`+strings.Join(devices, "\n")+`'
[ -e `+d.dir+"/"+name+`.gone ] && devices=
[ "$1" = --list-devices ] && printf 'Available devices:\n  BLAS: MKL (0 MiB, 0 MiB free)\n' && echo "$devices" | sed '/./s/.*/  & (8192 MiB, 8000 MiB free)/' && exit
for arg; do shift; [ "$last" = --device ] && device=$arg arg=none; last=$arg; set -- "$@" "$arg"; done
gpu=$(echo "$devices" | sed -n "s/^$device: //p")
[ "$gpu" ] && echo "llama_model_load_from_file_impl: using device $device ($gpu) (unknown id) - 8000 MiB free" >&2
echo "+$device" >>`+d.dir+`/log
llama-bench "$@" 2>/dev/null | sed "s/\"gpu_info\": \"\"/\"gpu_info\": \"$gpu\"/; s/\"backends\": \"[^\"]*\"/\"backends\": \"${device%%[0-9]}\"/"
echo "-$device" >>`+d.dir+`/log
`)
}

func (d *desk) expectNoOverlap() {
	d.t.Helper()
	events := strings.Fields(d.read("log"))
	for i, event := range events {
		if event[0] != "+-"[i%2] {
			d.t.Fatalf("two launches ran at once: %v", events)
		}
	}
	if len(events) == 0 {
		d.t.Error("nothing was launched")
	}
}

const radeon = "AMD Radeon RX 7900 XTX (RADV NAVI31)"

func TestOneCardThroughTwoBackends(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	vulkan, rocm := d.standInBackend("vulkan", "Vulkan0: "+radeon), d.standInBackend("rocm", "ROCm0: Radeon RX 7900 XTX")
	d.with("PATH="+filepath.Dir(vulkan)+":"+llama(t, "9222")+":/usr/bin:/bin").run(0, "devices").says("Vulkan0", radeon)
	d.run(0, "devices", "--build", rocm).says("ROCm0")
	d.write("s.yaml", fmt.Sprintf("rounds: 2\nbuilds: {vulkan: %s, rocm: %s}\n", vulkan, rocm)+quick)
	for _, run := range []*running{d.start("run", "s.yaml", "--set", "build=vulkan"), d.start("run", "s.yaml", "--set", "devices=Vulkan0,ROCm0")} {
		run.wait(0)
	}
	d.expectNoOverlap()
	d.expect("select build, status, count(*) from receipts group by 1, 2 order by 1, 2", "rocm,ok,2 rocm,skipped,1 vulkan,ok,4 vulkan,skipped,1")
	for _, devices := range []string{"auto", "Vulkan0,ROCm0"} {
		rows := d.verdicts(0, "ab", "s.yaml", "build=vulkan", "build=rocm", "--set", "devices="+devices, "--max-rounds", "2")
		if row := rows[0]; len(rows) != 1 || row.NBase != 2 || len(row.Differs) > 0 || row.CandidateOnly["backends"] != "ROCm" {
			t.Errorf("devices=%s gives %+v", devices, rows)
		}
	}

	if rows := d.verdicts(0, "delta", "build=vulkan", "build=rocm", "--where", "status=ok"); len(rows) != 1 || len(rows[0].Differs) > 0 {
		t.Errorf("delta gives %+v", rows)
	}
	if launches := decode[[]plannedLaunch](d.run(0, "plan", "s.yaml", "--set", "devices=Vulkan0,auto", "--set", "build=vulkan", "-o", "json")); len(launches) != 1 {
		t.Errorf("one device has %d launches", len(launches))
	}

	// On a night without its driver, "auto" does not become the CPU in silence.
	d.write("vulkan.gone", "")
	d.run(1, "run", "s.yaml", "--set", "build=vulkan").says("this build cannot use the GPU " + radeon)
	d.expect("select distinct gpu from receipts where status = 'failed'", radeon)
}

func TestCardsAreNotTakenForEachOther(t *testing.T) {
	t.Parallel()
	const integrated = "AMD Ryzen 9 7950X 16-Core Processor (RADV RAPHAEL_MENDOCINO)"
	d := newDesk(t)
	both, other := d.standInBackend("both", "Vulkan0: "+radeon, "Vulkan1: "+integrated), d.standInBackend("other", "Vulkan0: AMD Radeon RX 6600")
	d.write("s.yaml", fmt.Sprintf("rounds: 1\nbuilds: {both: %s, other: %s}\n", both, other)+quick)
	if row := d.verdicts(0, "ab", "s.yaml", "build=both", "build=other", "--set", "devices=Vulkan0")[0]; !slices.Equal(row.Differs, []string{"gpu"}) {
		t.Errorf("two cards under one name give %+v", row)
	}
	d.run(0, "run", "s.yaml", "--set", "build=both").says("2 ok")
	d.standInBackend("both", "Vulkan0: "+integrated)
	d.run(1, "run", "s.yaml", "--set", "build=both").says("1 ok, 1 failed", "cannot use the GPU "+radeon)

	// Vulkan would not heed the variable, and either of its devices may be the card that is withheld.
	const rtx = "NVIDIA GeForce RTX 4090"
	twins, _ := d.withGPUs(false, nvmltest.Usual(rtx), nvmltest.Usual(rtx))
	d.standInBackend("other", "Vulkan0: "+rtx, "Vulkan1: "+rtx)
	twins.with("CUDA_VISIBLE_DEVICES=0").run(2, "plan", "s.yaml", "--set", "build=other", "--set", "devices=Vulkan1").says("not among those")
}

func TestAVulkanBuildOnAnNVIDIACard(t *testing.T) {
	t.Parallel()
	const name = "NVIDIA GeForce RTX 3090"
	d, _ := newDesk(t).withGPUs(false, nvmltest.Usual(name))
	vulkan := d.standInBackend("vulkan", "Vulkan0: Intel(R) UHD Graphics 770", "Vulkan1: "+name)
	cuda := d.standInGPU(`echo +CUDA0 >>log; trap 'echo -CUDA0 >>log' EXIT`)
	d.write("s.yaml", fmt.Sprintf("rounds: 2\nbuilds: {vulkan: %s, cuda: %s}\n", vulkan, cuda)+quick)
	other := d.start("run", "s.yaml", "--set", "devices=Vulkan1", "--set", "build=vulkan")
	rows := d.verdicts(0, "ab", "s.yaml", "build=cuda", "build=vulkan", "--max-rounds", "2")
	other.wait(0)
	d.expectNoOverlap()
	if row := rows[0]; len(rows) != 1 || row.NCandidate != 2 || len(row.Differs) > 0 || row.Conditions["gpu_uuid"] != nvmltest.UUID(0) {
		t.Errorf("the A/B gives %+v", rows)
	}
	for _, r := range d.receipts("build=vulkan") {
		if r.Status != receipts.OK || !slices.Contains(r.Command, "Vulkan1") || r.Conditions["driver"] == "" || r.Observations["max_temperature_c"] != 40.0 {
			t.Errorf("a receipt is %+v", r)
		}
	}
}

func TestTheDaemonServesAGPUThatOnlyItsBuildLists(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	build := d.standInBackend("vulkan", "Vulkan0: "+radeon, "Vulkan1: "+radeon)
	d.write("sweeps/s.yaml", fmt.Sprintf("rounds: 1\nbuilds: {vulkan: %s}\n", build)+quick)
	d.serve("sweeps")
	d.run(0, "submit", "s", "--wait")
	d.run(0, "submit", "s", "--wait", "--set", "devices=Vulkan1")
	d.expect("select gpu, conditions->>'gpu_device', status, count(*) from receipts group by 1, 2, 3 order by 2", radeon+",Vulkan0,ok,1 "+radeon+",Vulkan1,ok,2")
	d.with("BENCHD_HOST=elsewhere").run(0, "devices").says("Vulkan1")
}
