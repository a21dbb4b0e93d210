package devices

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/runners/gpuname"
)

// A GPU is a card, or a MIG slice of one. A nil pointer or an empty text is
// something that its source does not report.
type GPU struct {
	Name              string
	ComputeCapability *string
	MemoryGB          *float64
	// Granted is false if CUDA_VISIBLE_DEVICES keeps the GPU from benchd.
	Granted bool

	// UUID is set if NVML knows the GPU. Only then do Index, PCI and Parent mean anything.
	UUID string
	// Index is NVML's, as nvidia-smi shows it. It may change at a reboot.
	Index int
	// PCI is the card's address, as in 0000:01:00.0.
	PCI string
	// Parent is the UUID of a MIG slice's card, and Slice its number there.
	Parent string
	Slice  int

	// Device is a build's name for the GPU, such as Vulkan0, and ListedFreeGB
	// what the build found free.
	Device       string
	ListedFreeGB *float64
	Software     bool

	// byDevice is set if the GPU was asked for as Device, and so through that backend alone.
	byDevice bool
	// Among the GPUs of its backend, twins others are of its model, and
	// position of those come before it. sole is set if no other is of its vendor.
	twins, position int
	sole            bool
}

// countTwins fills in how the GPUs of one listing stand to each other.
func countTwins(gpus []GPU) {
	for i := range gpus {
		gpu := &gpus[i]
		gpu.twins, gpu.position, gpu.sole = 0, 0, true
		for j, other := range gpus {
			if i == j || gpuname.Backend(gpu.Device) != gpuname.Backend(other.Device) {
				continue
			}
			gpu.sole = gpu.sole && gpuname.Vendor(gpu.Name) != gpuname.Vendor(other.Name)
			if gpuname.Model(gpu.Name) != gpuname.Model(other.Name) {
				continue
			}
			if gpu.twins++; j < i {
				gpu.position++
			}
		}
	}
}

// isCard reports whether the two are one card. A build lists no UUIDs, so cards
// of one model are taken to come in the same order under every backend.
func (g GPU) isCard(other GPU) bool {
	sameBackend := gpuname.Backend(g.Device) == gpuname.Backend(other.Device)
	switch {
	case g.UUID != "" && other.UUID != "":
		return g.UUID == other.UUID
	case g.Name == "" || other.Name == "":
		return g.Device != "" && g.Device == other.Device
	case gpuname.Model(g.Name) == gpuname.Model(other.Name) && (sameBackend || gpuname.HasModel(g.Name)):
		return g.position == other.position
	case sameBackend || !gpuname.MayBeSame(g.Name, other.Name):
		return false
	}
	// A name without a model may be any card of its maker's. Among several, the memory tells.
	return g.sole && other.sole || g.MemoryGB != nil && other.MemoryGB != nil && math.Abs(*g.MemoryGB / *other.MemoryGB - 1) < 0.02 && g.position == other.position
}

// id is the name that selects this GPU again. Where it can, it outlasts a reordering.
func (g GPU) id() string {
	switch {
	case g.byDevice:
		return g.Device
	case g.UUID != "":
		return g.UUID
	case g.twins > 0:
		return fmt.Sprintf("%s #%d", g.Name, g.position)
	}
	return g.Name
}

// number returns NVML's index, with a MIG slice's after it as in 0:1.
func (g GPU) number() string {
	if g.Parent != "" {
		return fmt.Sprintf("%d:%d", g.Index, g.Slice)
	}
	return strconv.Itoa(g.Index)
}

// String returns what "devices" takes for the GPU, in short.
func (g GPU) String() string {
	if g.UUID != "" && !g.byDevice {
		return g.number()
	}
	return cmp.Or(g.Device, g.Name)
}

// hasNumber reports whether name is NVML's index for the GPU, or a UUID or the start of it.
// A MIG slice answers to its card's too.
func (g GPU) hasNumber(name string) bool {
	begins := func(uuid string) bool {
		return len(name) > len("GPU-") && strings.HasPrefix(strings.ToLower(uuid), strings.ToLower(name))
	}
	return g.UUID != "" && (name == strconv.Itoa(g.Index) || name == g.number() || begins(g.UUID) || begins(g.Parent))
}

// hasName reports whether the GPU's name is this one, or matches it as a glob.
func (g GPU) hasName(glob string) bool {
	// To path.Match a slash ends what * stands for, and names such as "RX 6800/6800 XT" have one.
	plain := func(text string) string { return strings.ReplaceAll(strings.ToLower(text), "/", " ") }
	whole, _ := path.Match(plain(glob), plain(g.Name)) // a broken glob matches nothing
	short, _ := path.Match(plain(glob), strings.TrimPrefix(plain(g.Name), "nvidia "))
	return whole || short || strings.EqualFold(glob, g.Name) || strings.EqualFold(glob, g.id())
}
