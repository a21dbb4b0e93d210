package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
)

func unlikeGPUs() []nvmltest.GPU {
	// An integrated GPU supports next to nothing.
	return []nvmltest.GPU{nvmltest.Usual("NVIDIA L4"), nvmltest.Usual("NVIDIA L40S"), {"name": "Orin"}}
}

func TestDevicesThroughTheRealBinding(t *testing.T) {
	t.Parallel()
	d, driver := newDesk(t).withGPUs(false, unlikeGPUs()...)
	rows := decode[[]deviceRow](d.with("CUDA_VISIBLE_DEVICES="+nvmltest.UUID(1)[:14]+",2").run(0, "devices", "-o", "json"))
	if len(rows) != 4 || rows[3].Kind != "cpu" || rows[0].Granted || !rows[1].Granted || !rows[2].Granted {
		t.Fatalf("rows are %+v", rows)
	}
	if gpu := rows[1]; gpu.Name != "NVIDIA L40S" || *gpu.MemoryGB != 24 || *gpu.MemoryUsedGB != 0 || *gpu.PowerLimitW != 230 || *gpu.Driver != "580.10" || *gpu.CUDA != "13.0" {
		t.Errorf("GPU 1 is %+v", gpu)
	}
	if gpu := rows[2]; gpu.MemoryGB != nil || gpu.TemperatureC != nil || gpu.PowerLimitW != nil || gpu.Processes != nil {
		t.Errorf("unsupported fields are not null: %+v", gpu)
	}
	driver.Set(0, "lost", "")
	d.run(0, "devices").says("GPU 0 is left out: GPU is lost", "L40S")
	if err := os.WriteFile(filepath.Join(driver.Dir, "no-driver"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	d.run(0, "devices").says("Driver Not Loaded", "cpu")
}

func TestADriverThatLacksSymbolsStillMeasures(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(true, unlikeGPUs()...)
	if gpu := decode[[]deviceRow](d.run(0, "devices", "-o", "json"))[0]; *gpu.MemoryGB != 24 || gpu.CUDA != nil || gpu.Processes != nil {
		t.Errorf("GPU 0 is %+v", gpu)
	}
	d.write("s.yaml", `{runner: command, rounds: 1, command: [echo, '{"value": 1}']}`)
	d.run(0, "run", "s.yaml")
	d.expect("select gpu, driver, conditions->>'power_limit_w', peak_mem_gb, observations->'energy_j' from receipts order by 1",
		"NVIDIA L4,580.10,230,, NVIDIA L40S,580.10,230,, Orin,580.10,,,")
}

func TestTheExampleSweepPlansTheShellLoop(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, unlikeGPUs()...)
	example, err := os.ReadFile("../../deployments/sweeps/quant-ladder.yaml")
	if err != nil {
		t.Fatal(err)
	}
	d.write("ladder.yaml", string(example))
	plan := d.run(0, "plan", "ladder.yaml").says("5 rounds of 9 launches", "up to 15m0s", "will fail: the model is missing")
	for quant := range strings.FieldsSeq("Q8_0 Q6_K Q5_K_M Q4_K_M Q3_K_M Q2_K IQ2_XS IQ1_M Q1_0") {
		plan.says("models/K2-" + quant + ".gguf -p 256 -n 64 -r 3 -b 512 -ub 512 -t 64 -ngl 99 --device CUDA0 ")
	}
	if n := strings.Count(plan.stdout.String(), "CUDA_VISIBLE_DEVICES="+nvmltest.UUID(1)+" "); n != 9 {
		t.Errorf("%d launches are pinned to GPU 1", n)
	}
	for devices, want := range map[string]string{"auto": "gpu0 gpu1 gpu2", "*L4": "gpu0", "l4*,cpu": "gpu0 gpu1 cpu", "0+2": "gpu0+2", nvmltest.UUID(2): "gpu2"} {
		var got []string
		for _, launch := range decode[[]plannedLaunch](d.run(0, "plan", "ladder.yaml", "--set", "quant=Q8_0", "--set", "devices="+devices, "-o", "json")) {
			got = append(got, launch.Device)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("devices=%s gives %v, want %s", devices, got, want)
		}
	}
	d.with("CUDA_VISIBLE_DEVICES=0").run(2, "plan", "ladder.yaml").says("ladder.yaml:3: GPU 1 is not among those that CUDA_VISIBLE_DEVICES grants")
}

func TestAGPURunOnTheCPUEntersNoStatistic(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, unlikeGPUs()...)
	d.write("s.yaml", bothBuilds(t)+"devices: [1]\nrounds: 1\n"+quick+"  n_gpu_layers: 99\n")
	d.run(1, "run", "s.yaml").says("invalid: it fell back to the CPU", "failed: this build cannot use the GPU")
	d.expect("select build, status, value is not null from receipts order by 1", "new,failed,false old,invalid,true")
}

func TestAGPULaunchRecordsWhatTheGPUWasDoing(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, unlikeGPUs()...)
	build := d.standInGPU(`echo "$$ 3072" >"$NVML/$gpu.processes"; trap ': >"$NVML/$gpu.processes"' EXIT`)
	d.write("s.yaml", fmt.Sprintf("builds: {cuda: %s}\ndevices: [1]\npool: l40s\nrounds: 1\n", build)+quick)
	d.run(0, "run", "s.yaml", "--set", "tests=tg64")
	r := d.receipts("pool=l40s")[0]
	if *r.PeakMemGB != 3 || r.Conditions["gpu"] != "NVIDIA L40S" || r.Conditions["host"] != "" || r.Observations["gpu_uuid"] != nvmltest.UUID(1) ||
		r.Observations["max_temperature_c"] != 40.0 || r.Observations["throttled"] != nil {
		t.Errorf("receipt is %+v", r)
	}
	// The stand-in draws a steady 100 W. Energy needs half a second, so a quick machine runs more.
	if seconds := 64 / *r.Value; seconds < 1 {
		d.run(0, "run", "s.yaml", "--set", "tests=tg64", "--set", fmt.Sprint("repetitions=", int(2/seconds)))
		r = d.receipts("pool=l40s")[0]
	}
	if perJoule, _ := r.Observations["tokens_per_joule"].(float64); perJoule < 0.8**r.Value/100 || perJoule > 1.2**r.Value/100 {
		t.Errorf("%v tokens a joule at %v a second", perJoule, *r.Value)
	}
}

func TestADisturbedLaunchIsMadeAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ script, want, warning string }{
		"an Xid once":        {`[ -e once ] || { : >once; echo 79 >"$NVML/0.xid"; }`, "invalid,1 ok,1", ""},
		"throttled for good": {`echo 0x20 >"$NVML/0.reasons"`, "invalid,2 ok,1", "the GPU was throttled (heat)"},
		"a neighbour":        {`echo "$$ 100 1 100" >"$NVML/0.processes"; echo 1 50 >"$NVML/0.loads"; sleep 0.6`, "invalid,2 ok,1", "another process used the GPU"},
	} {
		t.Run(name, func(t *testing.T) {
			d, _ := newDesk(t).withGPUs(false, nvmltest.Usual("A"))
			d.write("bench", "#!/bin/sh\n"+c.script+"\necho '{\"value\": 1}'\n")
			d.write("s.yaml", "{runner: command, rounds: 1, command: [./bench], quiet: {wait: 200ms}}")
			d.run(0, "run", "s.yaml", "--tag", "side=a").says(c.warning)
			d.expect("select status, count(value) from receipts group by 1 order by 1", c.want)
			d.run(0, "run", "s.yaml", "--tag", "side=b")
			d.run(0, "delta", "side=a", "side=b").says(c.warning)
		})
	}
}

func TestAGPUThatVanishesFailsItsOwnCellsOnly(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, nvmltest.Usual("A"), nvmltest.Usual("B"))
	d.write("bench", "#!/bin/sh\ncase $CUDA_VISIBLE_DEVICES in GPU-00000001*) : >\"$NVML/1.lost\"; exit 1; esac\necho '{\"value\": 1}'\n")
	d.write("s.yaml", "{runner: command, rounds: 3, command: [./bench]}")
	d.run(1, "run", "s.yaml").says("the GPU stopped answering", "no longer answers")
	d.expect("select gpu, status, count(*) from receipts group by 1, 2 order by 1", "A,ok,3 B,failed,3")
}

func TestOneLaunchPerDeviceAcrossCommands(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, nvmltest.Usual("A"), nvmltest.Usual("B"))
	d.write("bench", "#!/bin/sh\necho \"+${CUDA_VISIBLE_DEVICES:-cpu}\" >>log\n"+
		// The first launch on a GPU ends only once one has begun on the other.
		"[ -z \"$CUDA_VISIBLE_DEVICES\" ] || [ -e met ] || { until [ $(grep +GPU log | sort -u | wc -l) = 2 ]; do sleep 0.01; done; : >met; }\n"+
		"sleep 0.05\necho \"-${CUDA_VISIBLE_DEVICES:-cpu}\" >>log\necho '{\"value\": 1}'\n")
	d.write("s.yaml", "{runner: command, rounds: 5, command: [./bench]}")
	first := d.start("run", "s.yaml")
	d.until("the GPUs have run side by side", func() bool { _, err := os.Stat(filepath.Join(d.dir, "met")); return err == nil })
	for _, run := range []*running{first, d.start("run", "s.yaml"), d.start("run", "s.yaml"), d.start("run", "s.yaml", "--set", "devices=cpu")} {
		run.wait(0)
	}
	busy, sideBySide := map[string]bool{}, false
	for event := range strings.FieldsSeq(d.read("log")) {
		device := event[1:]
		if event[0] == '-' {
			delete(busy, device)
			continue
		}
		if busy[device] || busy["cpu"] || device == "cpu" && len(busy) > 0 {
			t.Errorf("%s started while %v ran", device, busy)
		}
		busy[device], sideBySide = true, sideBySide || len(busy) > 0
	}
	if got := d.receipts("status=" + string(receipts.OK)); !sideBySide || len(got) != 35 {
		t.Errorf("%d receipts; GPUs ran side by side: %v", len(got), sideBySide)
	}
}
