//go:build heavy

package main

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda"
)

// cudaDesk has a real CUDA build first on PATH, over stand-ins for NVML and for CUDA's libraries.
func cudaDesk(t *testing.T, gpus int) (*desk, *nvmltest.Driver) {
	t.Helper()
	gpu := nvmltest.Desktop("NVIDIA GeForce RTX 4090")
	d, driver := newDesk(t).withGPUs(false, []nvmltest.GPU{gpu, gpu}[:gpus]...)
	build := llama(t, "7880-cuda")
	source, err := os.ReadFile("testdata/cudart.c")
	if err != nil {
		t.Fatal(err)
	}
	backend, err := elf.Open(filepath.Join(build, "../lib/libggml-cuda.so"))
	if err != nil {
		t.Fatal(err)
	}
	defer backend.Close()
	imported, err := backend.ImportedSymbols()
	if err != nil {
		t.Fatal(err)
	}
	for _, symbol := range imported {
		if strings.HasPrefix(strings.TrimLeft(symbol.Name, "_"), "cu") && !regexp.MustCompile(`\b`+symbol.Name+`\b`).Match(source) {
			source = fmt.Appendf(source, "SUCCEEDS(%s)\n", symbol.Name)
		}
	}
	nvcc, ok := cuda.FindNVCC()
	if !ok {
		t.Fatal(`CUDA's headers are not installed; run "make test-all"`)
	}
	headers, _ := filepath.Glob(filepath.Join(nvcc, "../../targets/*/include")) // cc reports that there are none
	versions := d.write("versions", "libcudart.so.12 { cuda*; __cuda*; }; libcublas.so.12 { cublas*; };")
	cc := exec.Command("cc", "-shared", "-fPIC", "-I"+strings.Join(headers, ""), "-Wl,--version-script="+versions,
		"-o", filepath.Join(driver.Dir, "libcuda.so.1"), d.write("cudart.c", string(source)))
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("building the stand-in: %v\n%s", err, output)
	}
	links := map[string]string{"libcudart.so.12": "libcuda.so.1", "libcublas.so.12": "libcuda.so.1"}
	for _, name := range []string{"libstdc++.so.6", "libgomp.so.1", "libgcc_s.so.1"} {
		links[name] = filepath.Join(llama(t, "9222"), "../lib", name)
	}
	for name, target := range links {
		if err := os.Symlink(target, filepath.Join(driver.Dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	return d.with("PATH=" + shared + ":" + build + ":" + os.Getenv("PATH")), driver
}

// withFree gives both stand-ins the same free memory. NVML's reserves 512 MiB.
func withFree(d *desk, driver *nvmltest.Driver, mib int) *desk {
	driver.Set(0, "mib", strconv.Itoa(mib+512))
	return d.with("STAND_IN_MIB=" + strconv.Itoa(mib))
}

func TestACUDABuildRunsALadderAndAnAB(t *testing.T) {
	t.Parallel()
	d, _ := cudaDesk(t, 2)
	d.run(0, "doctor").says("2 of 2 granted")
	d.write("s.yaml", "rounds: 2\ndevices: [1, [0, 1], cpu]\n"+quick+"  quant: [Q8_0, Q4_K_M]\n")
	run := decode[[]receipts.Receipt](d.run(0, "run", "s.yaml", "-o", "json"))[0].Run
	d.expect(`select conditions->>'gpu_count', conditions->>'backends', status, count(*), bool_or(warnings::text ~ 'GPU|layer'),
		bool_and((observations->>'reported_gb')::float > 0) from receipts group by 1, 2, 3 order by 1`,
		"0,CUDA,ok,4,false,true 1,CUDA,ok,4,false,true 2,CUDA,ok,4,false,true")
	d.run(0, "report", run).says("Q8_0", "Q4_K_M", "RTX 4090")

	rows := d.verdicts(0, "ab", "s.yaml", "flash_attn=off", "flash_attn=on", "--set", "devices=0", "--set", "quant=Q8_0", "--max-rounds", "4")
	if len(rows) != 1 || rows[0].NBase != 4 || rows[0].DeltaPct == nil || len(rows[0].Differs) > 0 {
		t.Errorf("the A/B gives %+v", rows)
	}
}

func TestACUDABuildSaysWhereAttentionRan(t *testing.T) {
	t.Parallel()
	d, _ := cudaDesk(t, 2)
	const warning = "attention ran on the CPU"
	d.write("s.yaml", "rounds: 1\ndevices: [0, [0, 1]]\n"+quick+"  flash_attn: on\n  type_k: q8_0\n  type_v: [q8_0, q4_0]\n  n_gpu_layers: [3, 99]\n")
	d.run(0, "run", "s.yaml").says(warning, "q8_0/q4_0")
	d.expect("select conditions->>'type_v', observations->>'attention_on_cpu', count(*) from receipts group by 1, 2 order by 1", "q4_0,true,4 q8_0,,4")
	d.run(0, "report", d.receipts("type_v=q4_0")[0].Run).says(warning)
	narrow := []string{"--set", "devices=0", "--set", "n_gpu_layers=99"}
	d.run(0, append([]string{"ab", "s.yaml", "type_v=q8_0", "type_v=q4_0", "--max-rounds", "2"}, narrow...)...).says(warning)
	ladder := decode[[]receipts.Receipt](d.run(0, append([]string{"run", "s.yaml", "--set", "quant=Q8_0,Q4_K_M", "--set", "type_v=q4_0", "-o", "json"}, narrow...)...))
	d.run(0, "report", ladder[0].Run).says(warning)
}

func TestACUDABuildFitsItsLayersBesideItsContext(t *testing.T) {
	t.Parallel()
	d, driver := cudaDesk(t, 1)
	d.write("s.yaml", "rounds: 2\n"+quick+"  quant: Q8_0\n  n_gpu_layers: fit\n")
	roomy := withFree(d, driver, 1024+16).with("STAND_IN_CONTEXT_MIB=472")
	roomy.run(0, "run", "s.yaml", "--tag", "case=usual")
	d.expect("select status, (conditions->>'n_gpu_layers')::int between 1 and 6, count(*) from receipts group by 1, 2", "ok,true,2")
	model := d.receipts("case=usual")[0].Command[2]
	answer := roomy.fit(model, "--ctx", "256", "--ubatch", "8")
	if answer.RecommendedLayers == 0 || answer.RecommendedLayers == answer.TotalLayers {
		t.Errorf("fit gives %+v", answer)
	}
	roomy.shell(fmt.Sprint("llama-bench -p 8 -n 0 -r 1 -t 1 -m ", model, " -ngl ", answer.RecommendedLayers))

	// The context takes 8 MiB more than this headroom.
	d.write("tight.yaml", "headroom: 0.25\n"+d.read("s.yaml"))
	withFree(d, driver, 256+22).run(0, "run", "tight.yaml", "--tag", "case=tight").says("the fitted layers ran out of memory")
	d.expect(`select status, count(distinct round), count(distinct conditions->>'n_gpu_layers') = 1 or status = 'invalid', bool_and(reason ~ 'out of memory')
		from receipts where conditions->>'case' = 'tight' group by 1 order by 1`, "invalid,1,true,true ok,2,true,")
	if alerts := d.run(0, "alerts", "check", "-o", "json").stdout.String(); strings.Contains(alerts, "failed") {
		t.Errorf("the tries raise %s", alerts)
	}
}

func TestACUDABuildOnTheCPUNamesTheRealCause(t *testing.T) {
	t.Parallel()
	d, _ := cudaDesk(t, 1)
	d.write("s.yaml", "rounds: 1\ndevices: cpu\n"+quick)
	d.run(0, "run", "s.yaml")
	d.shell("sed '0,/llama/s//llamb/' " + d.receipts("status=ok")[0].Command[2] + " >new.gguf")
	d.run(1, "run", "s.yaml", "--set", "model=new.gguf").says("does not know the model's architecture, 'llamb'")
}
