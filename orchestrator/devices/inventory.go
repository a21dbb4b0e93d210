package devices

import (
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/runners/gpuname"
)

// A Device is a GPU or the CPU, as it is shown to users. What does not apply or
// is not known is nil.
type Device struct {
	Kind  string `json:"kind"`
	Host  string `json:"host"`
	Index *int   `json:"index"`
	// Device is what a sweep's "devices" takes for it.
	Device            string   `json:"device"`
	Name              string   `json:"name"`
	UUID              *string  `json:"uuid"`
	Cores             *int     `json:"cores"`
	ComputeCapability *string  `json:"compute_capability"`
	MemoryGB          *float64 `json:"memory_gb"`
	Driver            *string  `json:"driver"`
	CUDA              *string  `json:"cuda"`
	Granted           bool     `json:"granted"`
	Software          bool     `json:"software"`
}

// Inventory returns NVML's GPUs, in the order of Host.GPUs, then the others that
// the catalogs' builds list, and then the CPU.
func (h *Host) Inventory(ctx context.Context, catalogs ...*Catalog) (all []Device) {
	for _, gpu := range h.GPUs {
		all = append(all, Device{
			Kind: "gpu", Host: h.Name, Index: &gpu.Index, Device: gpu.String(), Name: gpu.Name, UUID: &gpu.UUID, ComputeCapability: gpu.ComputeCapability,
			MemoryGB: gpu.MemoryGB, Driver: lo.EmptyableToPtr(h.Driver), CUDA: lo.EmptyableToPtr(h.CUDA), Granted: gpu.Granted,
		})
	}
	for _, c := range catalogs {
		var listed []GPU
		for _, build := range c.builds {
			listed = append(listed, c.Listed(ctx, build).GPUs...)
		}
		for _, gpu := range listed {
			ofNVML := slices.ContainsFunc(h.GPUs, func(card GPU) bool { return gpuname.Model(card.Name) == gpuname.Model(gpu.Name) })
			shown := slices.ContainsFunc(all, func(d Device) bool { return d.Device == gpu.Device && d.Name == gpu.Name })
			if !ofNVML && !shown {
				all = append(all, Device{Kind: "gpu", Host: h.Name, Device: gpu.Device, Name: gpu.Name, MemoryGB: gpu.MemoryGB, Granted: true, Software: gpu.Software})
			}
		}
	}
	return append(all, Device{Kind: "cpu", Host: h.Name, Device: "cpu", Name: h.CPU, Cores: &h.Cores, Granted: true})
}

// Listed returns what a build lists besides the GPUs that NVML and CUDA share.
func (c *Catalog) Listed(ctx context.Context, build Build) Listing {
	if len(c.host.Granted()) > 0 {
		// The variable that hides CUDA's GPUs hides ROCm's too.
		if listing := c.listingWithoutCUDA(ctx, build); listing.HasCUDA {
			return listing
		}
	}
	return c.listing(ctx, build)
}
