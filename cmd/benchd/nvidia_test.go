package main

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
)

// scripted returns a desk whose s.yaml runs a script on a stand-in GPU. The script changes that with "put FIELD VALUE".
func scripted(t testing.TB, gpu nvmltest.GPU, script string) (*desk, *nvmltest.Driver) {
	d, driver := newDesk(t).withGPUs(false, gpu)
	d.write("bench", "#!/bin/sh\nput() { echo \"$2\" >\"$NVML/new\"; mv \"$NVML/new\" \"$NVML/0.$1\"; }\nvalue=$1\n"+script+"\necho \"{\\\"value\\\": $value}\"\n")
	d.write("s.yaml", "{runner: command, rounds: 1, command: [./bench, '{value}'], matrix: {value: 100}, quiet: {wait: 300ms, retries: 1}}")
	return d, driver
}

func TestNeighboursAreJudgedByWhatTheyDo(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		gpu    nvmltest.GPU
		script string
		caught bool
	}{
		"an idle desktop":                  {nil, `put processes "4001 60 $$ 900"; put loads "4002 3 $$ 97"; sleep 0.6`, false},
		"an idle one, with no loads told":  {nvmltest.GPU{"loads": "none"}, `put processes "4001 60 $$ 900"; sleep 0.6`, false},
		"a window that opens":              {nil, `put graphics "4002 310 4003 20"; put processes "4001 60 $$ 900"; sleep 0.6`, false},
		"one that computes":                {nil, `put processes "4001 60 $$ 900"; put loads "4001 45 $$ 50"; sleep 0.6`, true},
		"a game":                           {nil, `put processes "4001 60 $$ 900"; put loads "4002 60 $$ 35"; sleep 0.6`, true},
		"a busy one, with no loads told":   {nvmltest.GPU{"loads": "none", "load": "80"}, "", true},
		"a newcomer, with no loads told":   {nvmltest.GPU{"loads": "none"}, `put processes "4001 60 $$ 900 $(($$+9000000)) 800"; sleep 0.6`, true},
		"a second process, in a container": {nil, `put processes "4001 60 9000001 512 9000002 512"; put loads "9000001 50 9000002 50"; sleep 0.6; put processes "4001 60"`, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gpu := nvmltest.Desktop("A")
			maps.Copy(gpu, c.gpu)
			maps.DeleteFunc(gpu, func(_, value string) bool { return value == "none" })
			d, _ := scripted(t, gpu, c.script)
			run := d.run(0, "run", "s.yaml")
			all := d.receipts("runner=command")
			if warned := strings.Contains(strings.Join(all[0].Warnings, " "), "another process"); warned != c.caught || (len(all) > 1) != c.caught {
				t.Errorf("there are %d receipts, with the warnings %q\n%s", len(all), all[0].Warnings, run.stderr.String())
			}
			if strings.Contains(name, "container") && *all[0].PeakMemGB != 1 {
				t.Errorf("its two processes used %v GB", *all[0].PeakMemGB)
			}
		})
	}
}

func TestAPowerLimitThatMovesHidesNoSlowdown(t *testing.T) {
	t.Parallel()
	for _, field := range []string{"enforced_mw", "limit_mw"} {
		gpu := nvmltest.Usual("NVIDIA GeForce RTX 4080 Laptop GPU")
		gpu["limit_mw"], gpu[field] = "115000", "115000"
		d, driver := scripted(t, gpu, fmt.Sprintf(`echo >>count; put %s $((115000 + $(wc -l <count) %% 3 * 5000)); value=$((value + $(wc -l <count) %% 2))`, field))
		d.run(exitGate, "ab", "s.yaml", "value=1000", "value=500", "--fail-on", "slower").says("power limit moved")
		d.expect("select distinct conditions->>'power_limit_w' from receipts", "115")
		d.expect("select max((observations->>'max_power_limit_w')::int) from receipts", "125")
		// A limit that somebody sets in mid-run is no drift.
		driver.Set(0, "limit_mw", "115000")
		d.write("bench", strings.Replace(d.read("bench"), "value=$1", "value=$1; trap 'put limit_mw 60000' EXIT", 1))
		if row := d.verdicts(0, "ab", "s.yaml", "value=1000", "value=500")[0]; row.Verdict != receipts.Confounded {
			t.Errorf("a halved limit gives %s", row.Verdict)
		}
	}
}

func TestAChangeOfClocksIsNoThrottling(t *testing.T) {
	t.Parallel()
	gpu := nvmltest.Desktop("A")
	gpu["mhz"], gpu["reasons"] = "210", "0x9"
	d, driver := scripted(t, gpu, `put reasons 0x1; sleep 0.3; put mhz 1900; put reasons 0x4; put load 99; sleep 0.8; put load 0; put reasons 0x1; put mhz 210`)
	d.run(0, "run", "s.yaml")
	d.expect("select status, observations->'min_clock_mhz', observations->'throttled' from receipts", "ok,1900,")
	driver.Set(0, "reasons", "0x8")
	d.write("bench", "#!/bin/sh\nsleep 0.8; echo '{\"value\": 1}'")
	d.run(0, "run", "s.yaml").says("throttled (hardware slowdown)")
}

func TestAMIGSliceIsAGPUOfItsOwn(t *testing.T) {
	t.Parallel()
	card := nvmltest.Usual("NVIDIA A100-SXM4-80GB")
	card["slices"] = "7"
	d, driver := scripted(t, card, `echo "$CUDA_VISIBLE_DEVICES" >visible`)
	for field, value := range map[string]string{"uuid": "MIG-5eed", "name": "NVIDIA A100-SXM4-80GB MIG 1g.10gb", "mib": "9728"} {
		driver.Set(102, field, value)
	}
	if gpu := decode[[]deviceRow](d.run(0, "devices", "-o", "json"))[0]; gpu.Device.Device != "0:2" || *gpu.MemoryGB != 9.5 {
		t.Errorf("the slice is %+v", gpu)
	}
	d.run(0, "run", "s.yaml")
	d.expect("select gpu, gpu_uuid, observations->'energy_j' from receipts", "NVIDIA A100-SXM4-80GB MIG 1g.10gb,MIG-5eed,")
	if visible := d.read("visible"); visible != "MIG-5eed\n" {
		t.Errorf("the launch saw %q", visible)
	}
}

func TestLayersFitAGPUThatSharesTheHostsMemory(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, nvmltest.GPU{"name": "NVIDIA GB10"})
	d.write("s.yaml", fmt.Sprintf("builds: {cuda: %s}\nrounds: 1\n", d.standInGPU(""))+quick+"  n_gpu_layers: fit\n")
	d.run(0, "run", "s.yaml")
	d.expect("select status, conditions->>'n_gpu_layers' from receipts", "ok,7")
}

func TestFittedLayersGiveWayUntilTheLaunchWorks(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, nvmltest.Usual("A"))
	build := d.standInGPU(`layers=$(echo "$@" | sed 's/.*-ngl \([0-9]*\).*/\1/'); echo $layers >>tried
[ $layers -gt $(cat most) ] && echo 'cudaMalloc failed: out of memory' >&2 && exit 1`)
	d.write("s.yaml", fmt.Sprintf("builds: {cuda: %s}\nrounds: 2\n", build)+quick+"  n_gpu_layers: fit\n")
	for _, c := range []struct {
		most, tried, final string
		status             int
	}{{"4", "7 6 5 3 3", "3,ok,2", 0}, {"-1", "7 6 5 3 0 7 7 6 5 3 0 7", "7,failed,2", 1}} {
		d.write("most", c.most)
		d.write("tried", "")
		d.run(c.status, "run", "s.yaml", "--tag", "most="+c.most)
		if tried := strings.Join(strings.Fields(d.read("tried")), " "); tried != c.tried {
			t.Errorf("it tried %s layers, want %s", tried, c.tried)
		}
		d.expect("select conditions->>'n_gpu_layers', status, count(*) from find('most="+c.most+"') where not observations ? 'retried' group by 1, 2", c.final)
	}
}

func TestAMissingLockFolderStopsAllBeforeAnyReceipt(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", quick)
	missing := d.with("BENCHD_LOCK_DIR=" + d.dir + "/nowhere")
	for _, command := range [][]string{{"doctor"}, {"run", "s.yaml"}, {"ab", "s.yaml", "--self"}, {"serve", "s.yaml", "--listen", "127.0.0.1:0"}} {
		missing.run(1, command...).says("nowhere", "BENCHD_LOCK_DIR")
	}
	missing.run(0, "plan", "s.yaml").says("a run would fail")
	d.expect("select count(*) from receipts", "0")
}

func TestAQuantizedVCacheWithoutFlashAttentionIsSkipped(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", "rounds: 1\n"+quick+"  type_v: q8_0\n  flash_attn: [off, on]\n")
	d.run(0, "plan", "s.yaml").says("skipped: a quantized V cache needs flash attention")
	d.run(0, "run", "s.yaml")
	d.expect("select conditions->>'flash_attn', status from receipts order by 1", "off,skipped on,ok")
}
