package devices

import (
	"context"
	"fmt"
	"slices"

	"github.com/benchd-dev/benchd/runners/gpuname"
)

// A Catalog holds the GPUs that a run can use: NVML's, and those that its builds
// list. It asks a build only when it has to, and once. It is not safe for concurrent use.
type Catalog struct {
	host     *Host
	builds   []Build
	listings map[string]Listing
}

// Catalog returns a catalog for a run with these builds.
func (h *Host) Catalog(builds ...Build) *Catalog {
	return &Catalog{host: h, builds: builds, listings: map[string]Listing{}}
}

// Add takes in another build, unless it is known.
func (c *Catalog) Add(build Build) {
	if !slices.ContainsFunc(c.builds, func(known Build) bool { return known.identity() == build.identity() }) {
		c.builds = append(c.builds, build)
	}
}

func (b Build) identity() string { return fmt.Sprintf("%q %q %q", b.Program, b.Env, b.Key) }

// listing gives each of a build's GPUs what NVML knows of it.
func (c *Catalog) listing(ctx context.Context, build Build) Listing {
	listing, known := c.listings[build.identity()]
	if known {
		return listing
	}
	listing = c.host.ggml.List(ctx, build)
	for _, gpus := range [][]GPU{listing.GPUs, listing.Earlier} {
		countTwins(gpus)
		for i := range gpus {
			gpus[i] = c.host.identified(gpus[i])
		}
	}
	c.listings[build.identity()] = listing
	return listing
}

// listingWithoutCUDA spares GPUs that are measuring the context that CUDA makes
// on each, to list its memory. NVML has told all that it would.
func (c *Catalog) listingWithoutCUDA(ctx context.Context, build Build) Listing {
	hidden, _ := c.host.nvml.Pin(nil)
	build.Env, build.Key = slices.Concat(build.Env, hidden), ""
	return c.listing(ctx, build)
}

// identified returns NVML's GPU under a build's name for it, if it is sure which that is.
func (h *Host) identified(listed GPU) GPU {
	model := gpuname.Model(listed.Name)
	ofModel := func(gpus []GPU) []GPU {
		return slices.DeleteFunc(slices.Clone(gpus), func(gpu GPU) bool { return gpuname.Model(gpu.Name) != model })
	}
	all, granted := ofModel(h.GPUs), ofModel(h.InCUDAOrder())
	var card GPU
	switch {
	case gpuname.Backend(listed.Device) == "CUDA" && listed.position < len(granted):
		card = granted[listed.position]
	case len(all) == 1:
		card = all[0]
	default:
		// Vulkan does not heed CUDA_VISIBLE_DEVICES, and this may be any of them.
		listed.Granted = len(granted) == len(all)
		return listed
	}
	card.Device, card.ListedFreeGB = listed.Device, listed.ListedFreeGB
	return card
}

// listed returns what the builds list, or last listed, build by build.
func (c *Catalog) listed(ctx context.Context, named bool) (gpus []GPU) {
	for _, build := range c.builds {
		if named || !build.NamedOnly {
			listing := c.listing(ctx, build)
			gpus = slices.Concat(gpus, listing.GPUs, listing.Earlier)
		}
	}
	return gpus
}

// eachCardOnce keeps the first backend's view of each card.
func eachCardOnce(gpus []GPU) (cards []GPU) {
	for _, gpu := range gpus {
		if !slices.ContainsFunc(cards, gpu.isCard) {
			cards = append(cards, gpu)
		}
	}
	return cards
}

// NoGPUs says why "auto" is the CPU, if it is.
func (c *Catalog) NoGPUs(ctx context.Context) string {
	if len(c.auto(ctx)) > 0 {
		return ""
	}
	why := ""
	for _, build := range c.builds {
		if build.NamedOnly {
			continue
		}
		switch listing := c.listing(ctx, build); {
		case slices.ContainsFunc(listing.GPUs, func(gpu GPU) bool { return gpu.Software }):
			why = ", and llama-bench lists only a software device, which has to be named"
		case build.Pending && listing.Fault != "":
			return c.host.NoGPUs + ", and other GPUs are known only once llama-bench is built"
		case listing.Fault != "":
			return c.host.NoGPUs + ", and llama-bench cannot list other GPUs (" + listing.Fault + ")"
		case why == "":
			why = ", and llama-bench lists no other GPU"
		}
	}
	return c.host.NoGPUs + why
}

// auto returns each GPU that NVML grants, else each real one that the builds list.
func (c *Catalog) auto(ctx context.Context) []GPU {
	if granted := c.host.Granted(); len(granted) > 0 {
		return granted
	}
	return eachCardOnce(slices.DeleteFunc(c.listed(ctx, false), func(gpu GPU) bool { return gpu.Software || !gpu.Granted }))
}

// DeviceOf returns what the builds call one of NVML's GPUs, or "" if they reach it through CUDA.
func (c *Catalog) DeviceOf(ctx context.Context, gpu GPU) string {
	for _, build := range c.builds {
		if placed := c.Place(ctx, Target{GPUs: []GPU{gpu}}, build); !placed.GPUs[0].throughCUDA() {
			return placed.Names[0]
		}
	}
	return ""
}
