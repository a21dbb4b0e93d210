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

func TestCeilingProbesHoldUnderANewerAssembler(t *testing.T) {
	t.Parallel()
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
