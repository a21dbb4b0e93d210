package devices

import (
	"cmp"
	"slices"
	"strings"
)

// A Target is what one launch runs on: some GPUs, or with none the CPU.
type Target struct {
	GPUs []GPU
	// NoGPUFound is set if the CPU was chosen only for want of a GPU.
	NoGPUFound bool
}

// String returns "cpu", NVML's indexes as in "gpu0+1", or a build's names as in "Vulkan0".
func (t Target) String() string {
	names := make([]string, len(t.GPUs))
	for i, gpu := range t.GPUs {
		if names[i] = gpu.String(); i == 0 && names[i] == gpu.number() {
			names[i] = "gpu" + names[i]
		}
	}
	return cmp.Or(strings.Join(names, "+"), "cpu")
}

// ID names the target in a way that survives a reboot: "cpu", or with + between
// them the GPUs' UUIDs, or for want of those their names.
func (t Target) ID() string { return cmp.Or(strings.Join(t.ids(), "+"), "cpu") }

// Entry returns the entry that Select resolves to this target.
func (t Target) Entry() []string {
	switch {
	case t.NoGPUFound:
		return []string{"auto"}
	case len(t.GPUs) == 0:
		return []string{"cpu"}
	}
	return t.ids()
}

func (t Target) ids() (ids []string) {
	for _, gpu := range t.GPUs {
		ids = append(ids, gpu.id())
	}
	return ids
}

// uuids leaves out the GPUs that NVML does not know.
func (t Target) uuids() (uuids []string) {
	for _, gpu := range t.GPUs {
		if gpu.UUID != "" {
			uuids = append(uuids, gpu.UUID)
		}
	}
	return uuids
}

// cards returns the UUIDs of the whole cards, in order. MIG slices share a card's power and cooling.
func (t Target) cards() (uuids []string) {
	for _, gpu := range t.GPUs {
		if gpu.UUID != "" {
			uuids = append(uuids, cmp.Or(gpu.Parent, gpu.UUID))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(uuids)))
}

// ByUUID reports whether the target is the CPU, or GPUs that were chosen through NVML.
func (t Target) ByUUID() bool { return slices.Equal(t.ids(), t.uuids()) }

// SameCards reports whether the two are the same hardware, through whichever backend.
func (t Target) SameCards(other Target) bool { return slices.EqualFunc(t.GPUs, other.GPUs, GPU.isCard) }

// needsWholeHost is true of the CPU, whose load would slow the threads that feed
// any GPU, and of a GPU without a UUID, which may be any other's card.
func (t Target) needsWholeHost() bool { return len(t.GPUs) == 0 || !t.ByUUID() }

// Overlaps reports whether launches on the two have to take turns.
func (t Target) Overlaps(other Target) bool {
	return t.needsWholeHost() || other.needsWholeHost() ||
		slices.ContainsFunc(t.cards(), func(uuid string) bool { return slices.Contains(other.cards(), uuid) })
}
