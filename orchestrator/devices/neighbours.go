package devices

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A desktop's programs stay on the GPU all day, so a process is judged by its load.
const (
	// busyPct is the least load that counts as work. A compositor's repaints stay below it.
	busyPct = 10
	// A neighbour has been busy in two samples, or at heavyPct in one.
	heavyPct = 30
)

// InUse reports whether a process is working on the GPU, at a time when benchd
// runs none there. It is false if the driver does not tell.
func (r Reading) InUse() bool {
	if r.ProcessLoadPct == nil {
		return len(r.Processes) > 0 && r.LoadPct != nil && *r.LoadPct >= busyPct
	}
	// The driver still reports the load of a launch that has just ended.
	load := 0.0
	for pid := range r.Processes {
		load += r.ProcessLoadPct[pid]
	}
	return load >= busyPct
}

func (r Reading) tellsLoad() bool { return r.ProcessLoadPct != nil || r.LoadPct != nil }

// Settle waits until no other process works on the target's GPUs and they are no
// warmer than maxC, but no longer than patience. It says what was still amiss, or
// which GPU is gone.
func (h *Host) Settle(ctx context.Context, target Target, maxC float64, patience time.Duration, waiting func(why string)) (amiss, gone string) {
	deadline := time.Now().Add(patience)
	for attempt := 0; ; attempt++ {
		amiss = ""
		doubt := ""
		for _, gpu := range target.GPUs {
			switch reading := h.Read(gpu); {
			case reading.Lost:
				return "", fmt.Sprintf("GPU %d (%s) no longer answers; see the kernel's log", gpu.Index, gpu.UUID)
			case reading.InUse():
				amiss = "another process is using the GPU"
			case reading.TemperatureC != nil && *reading.TemperatureC > maxC && amiss == "":
				amiss = fmt.Sprintf("the GPU is warmer than %g °C", maxC)
			case len(reading.Processes) > 0 && !reading.tellsLoad():
				doubt = "another process had the GPU open, and the driver does not tell whether it works"
			}
		}
		if amiss == "" {
			return doubt, ""
		}
		if !time.Now().Before(deadline) || sleep(ctx, sampleInterval) != nil {
			return amiss, ""
		}
		if attempt == int(time.Second/sampleInterval) {
			waiting(amiss)
		}
	}
}

// A tenant is a process that was on a GPU before or during a launch.
type tenant struct {
	// earlier is set if it was there before the launch, and inGroup if it is in the launch's process group.
	earlier, inGroup bool
	// order counts the processes that came before it.
	order                 int
	firstBytes, mostBytes uint64
	busySamples           int
	mostLoadPct           float64
}

// tenants holds them by process ID.
type tenants map[int]*tenant

func (ts tenants) note(reading Reading, earlier bool, inGroup func(pid int) bool) {
	for _, pid := range slices.Sorted(maps.Keys(reading.Processes)) {
		bytes := reading.Processes[pid]
		if ts[pid] == nil {
			ts[pid] = &tenant{earlier: earlier, order: len(ts), firstBytes: bytes}
		}
		t := ts[pid]
		t.inGroup, t.mostBytes = t.inGroup || !t.earlier && inGroup(pid), max(t.mostBytes, bytes)
	}
	for pid, load := range reading.ProcessLoadPct {
		if t := ts[pid]; t != nil && !earlier && load >= busyPct {
			t.busySamples, t.mostLoadPct = t.busySamples+1, max(t.mostLoadPct, load)
		}
	}
}

// own returns the launch's processes. In a container NVML gives the host's IDs,
// which match no process group: there they are those that came and went with the launch.
func (ts tenants) own(after Reading) map[int]bool {
	inGroup, cameAndWent, first := map[int]bool{}, map[int]bool{}, 0
	for pid, t := range ts {
		if t.earlier {
			continue
		}
		if t.inGroup {
			inGroup[pid] = true
		}
		if _, stayed := after.Processes[pid]; !stayed {
			cameAndWent[pid] = true
		}
		if first == 0 || t.order < ts[first].order {
			first = pid
		}
	}
	switch {
	case len(inGroup) > 0:
		return inGroup
	case len(cameAndWent) > 0 || first == 0:
		return cameAndWent
	}
	// The driver may take a moment to drop a process that has ended.
	return map[int]bool{first: true}
}

// neighbours counts the processes that worked beside the launch's own. Where the
// driver gives no load for each, work shows as a GPU that was busy beforehand, a
// process that arrives, or one that takes more memory.
func (ts tenants) neighbours(own map[int]bool, before Reading) (count int) {
	const growth = 256 << 20
	for pid, t := range ts {
		worked := t.busySamples >= 2 || t.mostLoadPct >= heavyPct
		if before.ProcessLoadPct == nil {
			worked = !t.earlier || t.mostBytes >= t.firstBytes+growth
		}
		if worked && !own[pid] {
			count++
		}
	}
	if before.ProcessLoadPct == nil && before.InUse() {
		return max(count, 1)
	}
	return count
}
