//go:build heavy

package kernels_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/ptxtest"
)

// onOneSM has a block take two pieces of work, each with more tiles than its ring has stages.
const onOneSM = "attention=flash_hopper heads=2 kv_heads=1 query_len=8 kv_len=520 head_dim=64 block_q=128"

func interpretOnOneSM(t *testing.T, text string) error {
	t.Helper()
	p := problem(t, onOneSM)
	plan, err := p.Plan(kernels.Device{SMs: 1})
	if err != nil {
		t.Fatal(err)
	}
	job := ptxtest.NewDevice().Load(plan)
	k, err := ptxtest.Compile(text, hopperEntry)
	if err != nil {
		t.Fatal(err)
	}
	job.Kernels = map[string]*ptxtest.Kernel{hopperEntry: k}
	if _, err := job.Run(); err != nil {
		return err
	}
	_, err = p.Check(kernels.SampleRows, job.ReadOutput)
	return err
}

const hopperEntry = "flash_hopper_fp16_d64_q128_kv128_s3"

// Each fault is planted at each place of the shipped PTX in turn.
func TestEveryFaultInHoppersSynchronizationIsCaught(t *testing.T) {
	text := shipped(t, hopperEntry)
	if err := interpretOnOneSM(t, text); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, right, wrong, want string
		// spare counts the places where the fault does no harm.
		spare int
	}{
		{"a missing wait for products", `wgmma\.wait_group[^;]*;`, "", "missing wait", 0},
		// The loop's second fence follows its first with no use of a register between.
		{"a missing fence", `wgmma\.fence[^;]*;`, "", "missing fence", 1},
		// One wait steers the assembler, one is the watchdog's last, and that for a piece's first K is implied by the V before.
		{"a missing wait for a barrier", `mbarrier\.try_wait\S* p, ([^;]*);`, "setp.eq.u32 p, 0, 0;", "missing|trapped|mbarrier", 3},
		// The producer's watchdog has to end each of these, or a GPU would hang.
		{"a missing arrival", `mbarrier\.arrive\.shared[^;]*;`, "", "trapped", 0},
		{"a missing turn", `bar\.arrive[^;]*;`, "", "trapped", 0},
	} {
		caught, missed, pattern := 0, 0, regexp.MustCompile(c.right)
		previous := ""
		for _, at := range pattern.FindAllStringSubmatchIndex(text, -1) {
			if len(at) > 2 {
				// The watchdog tries again, with the same operands.
				again := text[at[2]:at[3]] == previous
				if previous = text[at[2]:at[3]]; again {
					continue
				}
			}
			switch err := interpretOnOneSM(t, text[:at[0]]+c.wrong+text[at[1]:]); {
			case err == nil:
				missed++
				t.Logf("it runs with %s on line %d", c.name, 1+strings.Count(text[:at[0]], "\n"))
			case regexp.MustCompile(c.want).MatchString(err.Error()):
				caught++
			default:
				t.Errorf("%s: %v, want %q", c.name, err, c.want)
			}
		}
		if t.Logf("%s: %d caught", c.name, caught); missed != c.spare || caught == 0 {
			t.Errorf("%s: %d were caught and %d were not; want %d not", c.name, caught, missed, c.spare)
		}
	}
}

func TestStoresReachWGMMAOnlyThroughAFence(t *testing.T) {
	plan, _, err := kernels.MMALoop(kernels.Device{Capability: 90, SMs: 1}, kernels.FP16, 1)
	if err != nil {
		t.Fatal(err)
	}
	entry := plan.Launches[0].Entry
	k, err := ptxtest.Compile(strings.Replace(shipped(t, entry), "fence.proxy.async.shared::cta;", "", 1), entry)
	if err != nil {
		t.Fatal(err)
	}
	job := ptxtest.NewDevice().Load(plan)
	job.Kernels = map[string]*ptxtest.Kernel{entry: k}
	if _, err := job.Run(); err == nil || !strings.Contains(err.Error(), "no fence.proxy.async") {
		t.Errorf("without the fence: %v", err)
	}
}

func TestBugsInHoppersSourceAreCaught(t *testing.T) {
	for _, c := range []struct{ name, file, right, wrong, want string }{
		{"a wrong swizzle", "hopper.cuh", "kSwizzle128 = 1", "kSwizzle128 = 2", "wrong output|touches"},
		{"a parity that never flips", "flash_hopper.cu", "index = 0, parity ^= 1", "index = 0", "missing|trapped"},
		{"the producer's parity is the consumers'", "flash_hopper.cu", "stage.parity ^ 1", "stage.parity", "trapped"},
		{"a stage is reused early", "flash_hopper.cu", "wait_for_products<1>();\n        pin(scores);\n        k(stage).release();",
			"k(stage).release(); wait_for_products<1>(); pin(scores);", "overwrites"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			if err := os.CopyFS(dir, os.DirFS("cuda")); err != nil {
				t.Fatal(err)
			}
			source := filepath.Join(dir, "flash_hopper.cu")
			edit(t, filepath.Join(dir, c.file), regexp.QuoteMeta(c.right), c.wrong)
			edit(t, source, `(?m)^HOPPER\((128|64, 192).*$`, "")
			err := interpretOnOneSM(t, compile(t, source, kernels.FP16)[hopperEntry])
			if err == nil || !regexp.MustCompile(c.want).MatchString(err.Error()) {
				t.Fatalf("got %v, want %q", err, c.want)
			}
			t.Log(err)
		})
	}
}
