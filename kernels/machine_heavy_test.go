//go:build heavy

package kernels_test

import (
	"path"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
)

// A driver assembles the PTX with its own version of ptxas.
const newerPTXAS = "ptxas-13.0/bin/ptxas"

func TestCeilingProbesHoldOnEveryArchitecture(t *testing.T) {
	t.Parallel()
	checkCeilingProbes(t, pinnedPTXAS, 80, 86, 89)
	checkCeilingProbes(t, newerPTXAS, 80, 86, 89, 90, 100, 120)
}

func TestEveryHopperLoopHoldsUnderBothAssemblers(t *testing.T) {
	for _, entry := range kernels.Entries() {
		for _, ptxas := range []string{pinnedPTXAS, newerPTXAS} {
			if strings.HasPrefix(entry, "flash_hopper") {
				t.Run(path.Join(entry, path.Dir(path.Dir(ptxas))), func(t *testing.T) {
					t.Parallel()
					checkHoppersLoop(t, ptxas, entry)
				})
			}
		}
	}
}

// The receipts' warning about FP8 rests on this.
func TestWidenedFP8TakesMoreInstructionsThanFP16(t *testing.T) {
	t.Parallel()
	perTile := func(precision string) int {
		return disassemble(t, newerPTXAS, "flash_"+precision+"_d128_q64_kv64", "sm_90").loop(t, "^HMMA").usualPath().count(".")
	}
	fp8, fp16 := perTile("fp8"), perTile("fp16")
	if t.Logf("%d instructions a tile in FP8, and %d in FP16", fp8, fp16); fp8 <= fp16 {
		t.Error("FP8 no longer takes more")
	}
}
