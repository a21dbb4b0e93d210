package devices

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/gpuname"
)

// A Placement is a target as one build reaches it.
type Placement struct {
	Target
	// Env shows a child the target's GPUs, and Names are llama.cpp's for them.
	Env, Names []string
	// Unreachable, if set, says why the build cannot use the target.
	Unreachable string
	// OtherBackend is set if that is only because the build lacks the GPUs' backend.
	OtherBackend bool

	build Build
	// ambiguous is set if only Names tell this placement from another of the same build.
	ambiguous bool
	// unpinned is set if the child may see other GPUs too, whatever Env says.
	unpinned bool
}

// Pin places a program that is none of llama.cpp's, and so can only be shown NVML's GPUs.
func (h *Host) Pin(target Target) Placement {
	p := Placement{Target: target}
	throughCUDA := slices.DeleteFunc(slices.Clone(target.GPUs), func(gpu GPU) bool { return gpu.UUID == "" })
	env, cudaNames := h.nvml.Pin(throughCUDA)
	// ROCm heeds CUDA's variable too, so it stays as it was when the GPUs were listed.
	if len(throughCUDA) > 0 || len(target.GPUs) == 0 {
		p.Env = env
	}
	_, p.Names = h.ggml.Pin(target.GPUs)
	for i, gpu := range target.GPUs {
		if gpu.throughCUDA() {
			p.Names[i] = cudaNames[slices.Index(throughCUDA, gpu)]
		} else {
			p.unpinned = true
		}
	}
	return p
}

// IsSame reports whether the two reach the same GPUs in the same way.
func (p Placement) IsSame(other Placement) bool {
	return p.Unreachable+other.Unreachable == "" && slices.Equal(p.Names, other.Names) && slices.Equal(p.Env, other.Env) && p.SameCards(other.Target)
}

func (g GPU) throughCUDA() bool {
	return g.UUID != "" && (g.Device == "" || gpuname.Backend(g.Device) == "CUDA")
}

// Place finds the target among a build's devices. A build that cannot list them
// is given the benefit of the doubt: its log will show what it ran on.
func (c *Catalog) Place(ctx context.Context, target Target, build Build) Placement {
	if len(target.GPUs) == 0 {
		return c.host.Pin(target)
	}
	var listing Listing
	if target.ByUUID() {
		listing = c.listingWithoutCUDA(ctx, build)
	} else {
		listing = c.listing(ctx, build)
	}
	reached := Target{GPUs: slices.Clone(target.GPUs)}
	var missing []GPU
	ambiguous := false
	for i, gpu := range target.GPUs {
		if gpu.throughCUDA() && listing.HasCUDA {
			continue
		}
		at := slices.IndexFunc(listing.GPUs, gpu.isListedAs)
		if at < 0 {
			missing = append(missing, gpu)
			ambiguous = ambiguous || gpu.twins > 0 && gpu.UUID == ""
			continue
		}
		found := listing.GPUs[at]
		if reached.GPUs[i] = found; gpu.UUID != "" && !gpu.byDevice {
			// Among twins it is a guess, which the address in the build's log will confirm or not.
			reached.GPUs[i] = gpu
			reached.GPUs[i].Device = found.Device
		}
		reached.GPUs[i].byDevice = gpu.byDevice
		ambiguous = ambiguous || reached.GPUs[i].UUID == "" && found.twins > 0 || slices.ContainsFunc(listing.GPUs, func(other GPU) bool {
			return other.Device != found.Device && other.isCard(found)
		})
	}
	p := c.host.Pin(reached)
	p.build, p.ambiguous, p.unpinned = build, ambiguous, p.unpinned || !listing.HasCUDA
	// A build without any GPU backend is launched all the same, and says so itself.
	if len(missing) > 0 && listing.Fault == "" && (!target.ByUUID() || len(listing.GPUs) > 0) {
		p.Unreachable, p.OtherBackend = unreachable(missing[0], listing)
	}
	return p
}

func (g GPU) isListedAs(listed GPU) bool {
	if g.byDevice {
		return strings.EqualFold(g.Device, listed.Device)
	}
	return g.isCard(listed)
}

func unreachable(gpu GPU, listing Listing) (why string, otherBackend bool) {
	var names []string
	otherBackend = len(listing.GPUs) > 0
	for _, listed := range listing.GPUs {
		names = append(names, fmt.Sprintf("%s (%s)", listed.Device, listed.Name))
		otherBackend = otherBackend && gpuname.Backend(listed.Device) != gpuname.Backend(gpu.Device)
	}
	asked := cmp.Or(gpu.Name, gpu.Device)
	if gpu.byDevice {
		asked = gpu.Device
	}
	return fmt.Sprintf(`this build cannot use the GPU %s, since it lists %s; check its backend and the driver, or set "devices: cpu"`,
		asked, cmp.Or(strings.Join(names, ", "), "no GPU")), otherBackend
}

// Free returns the free bytes of each GPU, or nil if one does not report them.
// Without telemetry they are those of the build's listing, which again makes anew.
func (c *Catalog) Free(ctx context.Context, p Placement, again bool) (free []int64) {
	if again && len(p.uuids()) < len(p.GPUs) {
		delete(c.listings, p.build.identity())
		p = c.Place(ctx, p.Target, p.build)
	}
	for _, gpu := range p.GPUs {
		gb := cmp.Or(c.host.Read(gpu).MemoryFreeGB, gpu.ListedFreeGB)
		if gb == nil {
			return nil
		}
		free = append(free, int64(*gb*receipts.BytesPerGB))
	}
	return free
}
