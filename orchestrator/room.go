package orchestrator

import (
	"context"
	"slices"
	"sync"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
)

// observedFree holds the free bytes of each GPU by which a run was planned.
const observedFree = "free_bytes"

// A room is the free memory of a target's GPUs, read once for a whole run.
type room struct {
	free []int64
	// sure is set once it has been read with nothing else on the GPUs, or at least after a wait for that.
	sure bool
}

func (w *workshop) memoryOf(ctx context.Context, s *sweep.Sweep, m model, target devices.Target, placed devices.Placement) runners.Memory {
	return runners.Memory{Model: m.layout, Unknown: m.unknown, Headroom: s.Headroom, TriesAll: w.triesAll, Host: hostMemory(), Free: func(sure bool) []int64 {
		if placed.Unreachable != "" {
			return nil
		}
		known := w.rooms[target.ID()]
		if known == nil {
			known = &room{free: w.catalog.Free(ctx, placed, false), sure: !w.makes || len(target.GPUs) == 0}
			w.rooms[target.ID()] = known
		}
		if sure && !known.sure {
			known.free, known.sure = w.freeWhenIdle(ctx, s, placed), true
		}
		return known.free
	}}
}

// freeWhenIdle waits as a launch does, so that another's passing use of the GPU decides nothing.
func (w *workshop) freeWhenIdle(ctx context.Context, s *sweep.Sweep, placed devices.Placement) []int64 {
	lease, err := devices.Acquire(ctx, placed, false, func() {
		w.Observer.Working("waiting for " + placed.String() + ", which another benchd is using")
	})
	if err != nil {
		return w.catalog.Free(ctx, placed, false) // the launch will meet the same fault
	}
	defer lease.Release()
	w.Host.Settle(ctx, placed.Target, s.Quiet.MaxTemperatureC, s.Quiet.Wait, func(why string) {
		w.Observer.Working("waiting up to " + s.Quiet.Wait.String() + ": " + why)
	})
	return w.catalog.Free(ctx, placed, true)
}

// recallRooms has a run that is taken up again fit and skip as it did at first.
func (w *workshop) recallRooms(stored []receipts.Receipt) {
	for _, r := range stored {
		byTarget, _ := r.Observations[observedFree].(map[string]any)
		for id, listed := range byTarget {
			known := &room{sure: true}
			items, _ := listed.([]any)
			for _, item := range items {
				bytes, _ := item.(float64)
				known.free = append(known.free, int64(bytes))
			}
			w.rooms[id] = known
		}
	}
}

// noteRooms records the free memory in the launches that it has decided.
func (w *workshop) noteRooms(launches []*Launch) {
	for _, l := range launches {
		known := w.rooms[l.Target.ID()]
		if known != nil && known.free != nil && (known.sure || l.Observations[receipts.ObservedFitted] == true) {
			l.observed[observedFree] = map[string]any{l.Target.ID(): slices.Clone(known.free)}
		}
	}
}

// hostMemory returns the bytes of memory and swap, or 0 if they are not known.
var hostMemory = sync.OnceValue(func() int64 { return devices.HostMemory("MemTotal") + devices.HostMemory("SwapTotal") })
