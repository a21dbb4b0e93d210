package orchestrator

import (
	"context"
	"slices"
	"sync"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/models"
)

// freeMemory is that of a target's GPUs, read once for a whole run.
type freeMemory struct {
	bytes []int64
	// sure is set once it has been read with nothing else on the GPUs, or at least after a wait for that.
	sure bool
}

func (s *Session) memoryOf(ctx context.Context, file models.File, l *Launch) runners.Memory {
	free := func(sure bool) []int64 {
		if l.Placement.Unreachable != "" {
			return nil
		}
		known := s.freeMemory[l.Target.ID()]
		if known == nil {
			// A run that is resumed fits and skips as it did at first.
			if known = (&freeMemory{s.journal.free[l.Target.ID()], true}); known.bytes == nil {
				known = &freeMemory{s.catalog.Free(ctx, l.Placement, false), s.dryRun || len(l.Target.GPUs) == 0}
			}
			s.freeMemory[l.Target.ID()] = known
		}
		if sure && !known.sure {
			// It waits as a launch does, so that another's passing use of the GPU decides nothing.
			if lease, _, _, err := s.takeDevice(ctx, l.Placement, false); err == nil {
				defer lease.Release()
			}
			*known = freeMemory{s.catalog.Free(ctx, l.Placement, true), true}
		}
		return known.bytes
	}
	// An A/B's verdict that a side fails has to rest on a launch.
	triesAll := s.run.Kind == receipts.ABRun && s.tuning == nil
	return runners.Memory{Context: lo.FromPtr(s.tuning).Context, Model: file.Layout, Unknown: file.Unknown, Headroom: s.sweep.Headroom, TriesAll: triesAll, Host: hostMemory(), Free: free}
}

// noteFreeMemory records it in the launches that it has decided.
func (s *Session) noteFreeMemory(launches []*Launch) {
	for _, l := range launches {
		known := s.freeMemory[l.Target.ID()]
		if known != nil && known.bytes != nil && (known.sure || l.Observations[receipts.ObservedFitted] == true || l.Observations[receipts.ObservedExpertsFitted] == true) {
			l.observed[observedFree] = map[string]any{l.Target.ID(): slices.Clone(known.bytes)}
		}
	}
}

// hostMemory returns the bytes of memory and swap, or 0 if they are not known.
var hostMemory = sync.OnceValue(func() int64 { return devices.HostMemory("MemTotal") + devices.HostMemory("SwapTotal") })
