package orchestrator

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/models"
)

func TestARunThatIsResumedKeepsItsFreeMemory(t *testing.T) {
	target, free := devices.Target{GPUs: []devices.GPU{{UUID: "GPU-a"}, {UUID: "GPU-b"}}}, []int64{80<<30 + 1, 7}
	launch := &Launch{Target: target, observed: map[string]any{}, Launch: runners.Launch{Observations: map[string]any{receipts.ObservedFitted: true}}}
	first := &Session{freeMemory: map[string]*freeMemory{target.ID(): {bytes: free}}}
	first.noteFreeMemory([]*Launch{launch})

	var stored receipts.Receipt
	if encoded, err := json.Marshal(receipts.Receipt{Observations: launch.observed}); err != nil || json.Unmarshal(encoded, &stored) != nil {
		t.Fatal(err)
	}
	// It has no host, so it cannot read the GPUs anew.
	again := &Session{sweep: &sweep.Sweep{}, journal: newJournal([]receipts.Receipt{stored}), freeMemory: map[string]*freeMemory{}}
	if got := again.memoryOf(t.Context(), models.File{}, launch).Free(true); !slices.Equal(got, free) {
		t.Errorf("it plans with %v free", got)
	}
}
