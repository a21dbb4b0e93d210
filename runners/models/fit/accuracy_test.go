package fit

import (
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	parser "github.com/gpustack/gguf-parser-go"

	"github.com/benchd-dev/benchd/receipts/userdirs"
)

var (
	ownModels = flag.String("models", "", "compare these GGUF files (a glob) with llama-bench, not the synthetic ones")
	vulkanICD = flag.String("vulkan", "", "the ICD file of Mesa's lavapipe, to compare the buffers of two software devices too")
)

const (
	mib = 1 << 20
	// printed is how far a size may be from what llama.cpp prints of it.
	printed = mib / 200
)

var mixes = []Settings{
	{Context: 300, UBatch: 512},
	{Context: 2048, UBatch: 128, TypeK: "q8_0"},
	{Context: 8192, UBatch: 1024},
	{Context: 4000, UBatch: 2048, FlashAttention: true},
	{Context: 8192, UBatch: 256, TypeK: "q4_0", TypeV: "q4_0", FlashAttention: true},
	{Context: 32768, UBatch: 512, TypeK: "q8_0", TypeV: "q8_0", FlashAttention: true},
}

func llamaBench(t testing.TB) string {
	t.Helper()
	for _, dir := range userdirs.ToolDirs("llama.cpp-9222") {
		if program, err := exec.LookPath(filepath.Join(dir, "llama-bench")); err == nil {
			return program
		}
	}
	t.Fatal(`llama.cpp 9222 is not installed; run "make test"`)
	return ""
}

// verboseLog makes real llama-bench reserve its buffers, and run no token.
func verboseLog(t testing.TB, path string, s Settings, env []string, more ...string) string {
	t.Helper()
	s, err := s.Check()
	if err != nil {
		t.Fatal(err)
	}
	bit := map[bool]string{false: "0", true: "1"}
	launch := exec.CommandContext(t.Context(), llamaBench(t), append([]string{
		"-v", "-r", "0", "--no-warmup", "-t", "1", "-m", path, "-n", "0", "-p", strconv.Itoa(s.Context), "-ub", strconv.Itoa(s.UBatch),
		"-ctk", s.TypeK, "-ctv", s.TypeV, "-fa", bit[s.FlashAttention], "-nkvo", bit[s.NoKVOffload], "-ncmoe", strconv.Itoa(s.CPUMoE),
	}, more...)...)
	launch.Env = append(os.Environ(), append([]string{"GGML_VK_VISIBLE_DEVICES="}, env...)...)
	log, err := launch.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", launch.Args, err, log[max(len(log)-1000, 0):])
	}
	return string(log)
}

func reported(t testing.TB, log string) Buffers {
	t.Helper()
	buffers, ok := ParseBuffers(log)
	if !ok {
		t.Fatalf("no buffers in\n%s", log)
	}
	return buffers
}

// errorRanges has the least and the greatest error of each part, in percent.
type errorRanges struct {
	count           int
	least, greatest [3]float64
}

func (r *errorRanges) add(estimate, actual Memory) {
	for i, pair := range [][2]int64{{estimate.Weights, actual.Weights}, {estimate.Context, actual.Context}, {estimate.Compute, actual.Compute}} {
		off := 0.0
		if difference := pair[0] - pair[1]; pair[1] > 0 && max(difference, -difference) > 3*printed {
			off = 100 * float64(difference) / float64(pair[1])
		}
		if r.count == 0 {
			r.least[i], r.greatest[i] = off, off
		}
		r.least[i], r.greatest[i] = math.Min(r.least[i], off), math.Max(r.greatest[i], off)
	}
	r.count++
}

func (r *errorRanges) String() string {
	return fmt.Sprintf("%d buffers: weights %+.1f%% to %+.1f%%, context %+.1f%% to %+.1f%%, compute %+.1f%% to %+.1f%%",
		r.count, r.least[0], r.greatest[0], r.least[1], r.greatest[1], r.least[2], r.greatest[2])
}

var contextLine = regexp.MustCompile(`(KV|RS) buffer size`)

// compare holds an estimate to the promise: context exact, weights within 2%,
// and compute never under and at most 25% over.
func compare(t *testing.T, what string, estimate, actual Memory, log string) {
	t.Helper()
	inMiB := func(m Memory) string {
		return fmt.Sprintf("%.2f + %.2f + %.2f", float64(m.Weights)/mib, float64(m.Context)/mib, float64(m.Compute)/mib)
	}
	var wrong []string
	if math.Abs(float64(estimate.Weights-actual.Weights)) > 0.02*float64(actual.Weights)+printed {
		wrong = append(wrong, "weights")
	}
	if math.Abs(float64(estimate.Context-actual.Context)) > float64((printed+1)*len(contextLine.FindAllString(log, -1))) {
		wrong = append(wrong, "context")
	}
	if estimate.Compute < actual.Compute || float64(estimate.Compute) > 1.25*float64(actual.Compute) {
		wrong = append(wrong, fmt.Sprintf("compute (%.2f×)", float64(estimate.Compute)/float64(actual.Compute)))
	}
	if wrong != nil {
		t.Errorf("%s: wrong %s: %s MiB, and llama.cpp has %s", what, strings.Join(wrong, ", "), inMiB(estimate), inMiB(actual))
	}
}

// eachModel runs a subtest for each synthetic model, or for each file of -models.
func eachModel(t *testing.T, test func(t *testing.T, path string, m *Model)) {
	t.Helper()
	paths, _ := filepath.Glob(*ownModels)
	if *ownModels == "" {
		for _, f := range families {
			paths = append(paths, f.write(t))
		}
	} else if paths == nil {
		t.Fatalf("no file matches %s", *ownModels)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".gguf"), func(t *testing.T) {
			m, err := Load(t.Context(), path)
			if err != nil {
				t.Fatal(err)
			}
			test(t, path, m)
		})
	}
}

func TestEstimatesMatchLlamaBench(t *testing.T) {
	t.Parallel()
	var ours, theirs errorRanges
	eachModel(t, func(t *testing.T, path string, m *Model) {
		for _, s := range mixes {
			estimate, err := m.Estimate(s, 0, nil)
			if err != nil && *ownModels != "" {
				t.Logf("%+v is left out: %v", s, err)
				continue
			} else if err != nil {
				t.Fatal(err)
			}
			log := verboseLog(t, path, s, nil, "--device", "none")
			actual := reported(t, log).Host
			compare(t, fmt.Sprintf("%+v", s), estimate.Host, actual, log)
			ours.add(estimate.Host, actual)
			theirs.add(parserEstimate(t, path, s), actual)
		}
	})
	t.Log("benchd,", &ours)
	t.Log("gguf-parser-go,", &theirs)
}

// parserEstimate returns what gguf-parser-go expects on the CPU, for the manual's comparison.
func parserEstimate(t *testing.T, path string, s Settings) Memory {
	t.Helper()
	file, err := parser.ParseGGUFFile(path, parser.SkipLargeMetadata(), parser.UseMMap())
	if err != nil {
		t.Fatal(err)
	}
	types := map[string]parser.GGMLType{"": parser.GGMLTypeF16, "q8_0": parser.GGMLTypeQ8_0, "q4_0": parser.GGMLTypeQ4_0}
	options := []parser.GGUFRunEstimateOption{
		parser.WithLLaMACppOffloadLayers(0), parser.WithLLaMACppContextSize(int32(s.Context)), parser.WithLLaMACppPhysicalBatchSize(int32(s.UBatch)),
		parser.WithLLaMACppCacheKeyType(types[s.TypeK]), parser.WithLLaMACppCacheValueType(types[s.TypeV]),
	}
	if s.FlashAttention {
		options = append(options, parser.WithFlashAttention())
	}
	host := file.EstimateLLaMACppRun(options...).Devices[0]
	return Memory{int64(host.Weight.Sum()), int64(host.KVCache.Sum()), int64(host.Computation.Sum())}
}

// Lavapipe is a Vulkan device that runs on the CPU. llama.cpp treats it as a
// GPU, with buffers of its own, so it shows where layers and copies go.
func TestEstimatesMatchLlamaBenchOnTwoSoftwareDevices(t *testing.T) {
	if *vulkanICD == "" {
		t.Skip("needs -vulkan")
	}
	// Lavapipe leaves a step to the CPU if a tensor has over 128 MiB.
	plain, flash := Settings{Context: 2048, UBatch: 256}, Settings{Context: 8192, UBatch: 256, TypeK: "q8_0", TypeV: "q8_0", FlashAttention: true}
	offloads := []struct {
		Settings
		layers int
		shares []int64
	}{
		{plain, 99, []int64{1}},
		{flash, 99, []int64{1}},
		{plain, 3, []int64{1}},
		{flash, 1, []int64{1}},
		{plain, 0, []int64{1}},
		{Settings{Context: 2048, UBatch: 256, NoKVOffload: true}, 99, []int64{1}},
		{plain, 99, []int64{1, 1}},
		{flash, 99, []int64{3, 1}},
		{flash, 4, []int64{1, 2}},
		{Settings{Context: 2048, UBatch: 256, CPUMoE: 1}, 99, []int64{1}},
		{Settings{Context: 2048, UBatch: 16, CPUMoE: 3}, 99, []int64{1}},
		{Settings{Context: 8192, UBatch: 512, FlashAttention: true, CPUMoE: 99}, 99, []int64{1}},
		{Settings{Context: 2048, UBatch: 256, FlashAttention: true, CPUMoE: 4}, 4, []int64{1}},
		{Settings{Context: 2048, UBatch: 256, FlashAttention: true, CPUMoE: 4}, 99, []int64{1, 1}},
	}
	// This build's BLAS would take the steps that a GPU build copies to its GPU.
	noBLAS := filepath.Join(t.TempDir(), "noblas.so")
	cc := exec.Command("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", noBLAS)
	cc.Stdin = strings.NewReader("void *ggml_backend_blas_reg(void) { return 0; }")
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	var ours, warned errorRanges
	eachModel(t, func(t *testing.T, path string, m *Model) {
		if m.anyLayerHas("ssm_x") {
			t.Skip("the Vulkan backend has no scan for the first Mamba, and leaves it to the CPU")
		}
		for _, o := range offloads {
			if o.CPUMoE > 0 && m.ExpertLayers() == 0 {
				continue
			}
			estimate, err := m.Estimate(o.Settings, o.layers, o.shares)
			if err != nil {
				t.Fatal(err)
			}
			env := []string{
				"VK_DRIVER_FILES=" + *vulkanICD, "GGML_VK_VISIBLE_DEVICES=" + strings.Join(slices.Repeat([]string{"0"}, len(o.shares)), ","),
				"LD_PRELOAD=" + noBLAS, "GGML_VK_DISABLE_GRAPH_OPTIMIZE=1",
			}
			split := strings.ReplaceAll(strings.Trim(fmt.Sprint(o.shares), "[]"), " ", "/")
			log := verboseLog(t, path, o.Settings, env, "-ngl", strconv.Itoa(o.layers), "-ts", split)
			actual := reported(t, log)
			if len(actual.GPUs) != len(o.shares) {
				t.Fatalf("%+v: llama.cpp used %d devices", o, len(actual.GPUs))
			}
			for i, device := range actual.GPUs {
				if m.Warnings(o.Settings) != nil {
					warned.add(estimate.GPUs[i], device)
					continue
				}
				compare(t, fmt.Sprintf("device %d of %+v", i, o), estimate.GPUs[i], device, log)
				ours.add(estimate.GPUs[i], device)
			}
		}
	})
	t.Log(&ours)
	t.Log("with a warning,", &warned)
}
