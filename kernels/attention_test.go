package kernels_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/ptxtest"
)

// smallGPU is small enough that tiny problems take the paths of large ones:
// several ranges of keys with several tiles in each, and heads in several waves.
var smallGPU = kernels.Device{SMs: 4, L2Bytes: 80 << 10}

// problem reads "key=value key=value …" over the defaults.
func problem(t testing.TB, settings string) kernels.Problem {
	t.Helper()
	p := kernels.Default()
	for _, setting := range strings.Fields(settings) {
		key, value, _ := strings.Cut(setting, "=")
		if err := p.Set(key, value); err != nil {
			t.Fatal(err)
		}
	}
	return p
}

func plan(t testing.TB, p kernels.Problem) *kernels.Plan {
	t.Helper()
	plan, err := p.Plan(smallGPU)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// interpret runs a problem and checks every row of its output.
func interpret(t testing.TB, p kernels.Problem, replaced map[string]*ptxtest.Kernel) (kernels.Accuracy, error) {
	t.Helper()
	job := ptxtest.NewDevice().Load(plan(t, p))
	job.Kernels = replaced
	if _, err := job.Run(); err != nil {
		return kernels.Accuracy{}, err
	}
	return p.Check(math.MaxInt, job.ReadOutput)
}

// prefillCases run on all but paged, in each precision.
var prefillCases = []string{
	"head_dim=64 batch=3 heads=1 query_len=70 kv_len=70",
	"head_dim=64 heads=1 query_len=128 kv_len=128 causal=off",
	"head_dim=40 heads=4 kv_heads=2 query_len=19 kv_len=77 causal=off",
	"head_dim=80 heads=2 kv_heads=1 query_len=33 kv_len=131",
	"head_dim=128 heads=1 query_len=150 kv_len=67", // the first queries see no key
	"head_dim=128 heads=1 query_len=17 kv_len=100 causal=off scale=8",
	"head_dim=256 heads=1 query_len=35 kv_len=81",
	"head_dim=64 heads=1 query_len=40 kv_len=200 scale=30", // logits near ±700, past exp's range in FP32
	"head_dim=3 heads=1 query_len=21 kv_len=1",
	"head_dim=40 heads=1 query_len=20 kv_len=800", // too few blocks, so the keys are split
}

// decodeCases run on every backend, in each precision.
var decodeCases = []string{
	"head_dim=64 heads=3 kv_heads=1 kv_len=1100",
	"head_dim=40 batch=4 heads=2 kv_len=37 causal=off",
	"head_dim=80 heads=6 kv_heads=1 query_len=5 kv_len=131",
	"head_dim=128 heads=4 kv_heads=1 kv_len=300 scale=20",
	"head_dim=256 heads=2 kv_heads=1 query_len=2 kv_len=99 causal=off",
	"head_dim=64 heads=12 kv_heads=1 query_len=2 kv_len=70",
	"head_dim=64 heads=7 kv_heads=1 query_len=11 kv_len=9",
}

var pagedCases = []string{
	"head_dim=128 batch=5 heads=4 kv_heads=2 kv_len=203 ragged=on",
	"head_dim=64 batch=2 heads=2 kv_heads=1 query_len=3 kv_len=700 ragged=on page_size=7",
	"head_dim=256 batch=8 heads=1 kv_len=130 ragged=on page_size=1 max_blocks_per_seq=130 max_num_seqs=8",
	"head_dim=64 batch=8 heads=1 kv_len=600 ragged=on page_size=256", // one range, longer than the pipeline
}

// hopperCases have each tile go round its ring, and on to further work.
var hopperCases = []string{
	"head_dim=64 heads=1 query_len=520 kv_len=530 block_q=128",
	"head_dim=64 heads=3 kv_heads=1 query_len=200 kv_len=400 block_q=192",
	"head_dim=128 batch=3 heads=2 kv_heads=1 query_len=30 kv_len=400 stages=3 scale=8",
	"head_dim=120 heads=3 query_len=130 kv_len=360 block_kv=176",
	"head_dim=128 heads=1 query_len=530 kv_len=300",
	"head_dim=64 heads=1 query_len=150 kv_len=513", // split, and the first queries' last range is short
}

func casesOf(backend kernels.Backend) []string {
	cases := append([]string{}, decodeCases...)
	if backend == kernels.Paged {
		return append(cases, pagedCases...)
	}
	cases = append(cases, prefillCases...)
	if backend == kernels.FlashHopper {
		return append(slices.DeleteFunc(cases, func(c string) bool { return strings.Contains(c, "head_dim=256") }), hopperCases...)
	}
	for _, blocks := range map[kernels.Backend][]string{
		kernels.Flash:        {"block_q=64 block_kv=128", "block_q=128 block_kv=64", "block_q=128 block_kv=128"},
		kernels.MemEfficient: {"block_q=32 block_kv=128", "block_q=128 block_kv=32"},
	}[backend] {
		cases = append(cases, "head_dim=64 heads=1 query_len=135 kv_len=150 "+blocks, "head_dim=120 heads=1 query_len=100 kv_len=140 "+blocks)
	}
	return cases
}

func TestKernelsAgreeWithFloat64(t *testing.T) {
	ran := map[string]bool{}
	for _, precision := range kernels.Precisions {
		var worst kernels.Accuracy
		cases := 0
		for _, backend := range kernels.Backends {
			if backend == kernels.Flash && precision == kernels.FP32 || backend == kernels.FlashHopper && precision.Size() != 2 {
				continue
			}
			for _, settings := range casesOf(backend) {
				settings = fmt.Sprintf("attention=%s precision=%s %s", backend, precision, settings)
				p := problem(t, settings)
				accuracy, err := interpret(t, p, nil)
				if err != nil {
					t.Errorf("%s: %v", settings, err)
				}
				worst.MaxError, worst.ToleranceUsed = max(worst.MaxError, accuracy.MaxError), max(worst.ToleranceUsed, accuracy.ToleranceUsed)
				cases++
				for _, l := range plan(t, p).Launches {
					ran[l.Entry] = true
				}
			}
		}
		t.Logf("%s: %d cases, largest error %.1e, at most %.0f%% of a tolerance", precision, cases, worst.MaxError, 100*worst.ToleranceUsed)
	}
	for _, entry := range kernels.Entries() {
		probe := slices.Contains([]string{"copy", "flush_l2", "spin", "stamp", "empty"}, entry) || strings.Contains(entry, "mma_loop")
		if !ran[entry] && !probe {
			t.Errorf("no case runs %s", entry)
		}
	}
}
