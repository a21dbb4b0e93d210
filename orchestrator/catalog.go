package orchestrator

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/devices/ggml"
	"github.com/benchd-dev/benchd/orchestrator/devices/nvml"
	"github.com/benchd-dev/benchd/orchestrator/internal/builds"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners"
)

// Discover looks at this host. Without a home, no build's GPUs are remembered.
func Discover(home string) *devices.Host {
	listed := ggml.Source{}
	if home != "" {
		listed.Dir = filepath.Join(home, "cache", "devices")
	}
	return devices.Discover(&nvml.Source{}, listed)
}

// CatalogOf returns the GPUs of a sweep whose builds are taken as they are: nothing is fetched or built.
func CatalogOf(host *devices.Host, s *sweep.Sweep) *devices.Catalog {
	catalog := host.Catalog()
	cells, _, _ := s.Cells() // its run will report a fault
	for _, cell := range cells {
		path, _ := builds.Path(s, cell)
		_, missing := os.Stat(path)
		addBuild(catalog, host, s, cell, builds.Program{Path: path, Unbuilt: missing != nil || len(s.Prepare) > 0})
	}
	return catalog
}

// buildOf describes a cell's program to the source that asks it for its GPUs. One
// that is broken today may have had the device, and its failure needs receipts.
func buildOf(host *devices.Host, s *sweep.Sweep, cell sweep.Cell, p builds.Program) devices.Build {
	build := devices.Build{Program: p.Path, Env: slices.Concat(cell.Env, p.Env), Dir: s.Dir, Pending: p.Unbuilt || p.Fault != ""}
	if s.File != "" && !cell.Build.IsKept() {
		build.Key = fmt.Sprintf("%q %q %q %q", host.Name, s.File, cell.Build.Name, cell.Env)
	}
	return build
}

// addBuild has the default runner's program name the GPUs of a program that cannot.
func addBuild(catalog *devices.Catalog, host *devices.Host, s *sweep.Sweep, cell sweep.Cell, p builds.Program) {
	build := buildOf(host, s, cell, p)
	switch s.Runner.ListingOf(p.Path) {
	case runners.NoListing:
	case runners.Steered:
		catalog.Add(build)
	case runners.Unsteered:
		build.NamedOnly = true
		catalog.Add(build)
	case runners.Unasked:
		if path, ok := userdirs.LlamaTool(runners.Kinds()[0].Program); ok {
			catalog.Add(devices.Build{Program: path, Env: cell.Env, Dir: s.Dir, NamedOnly: true})
		}
	}
}

// place finds the target among the devices of a cell's program.
func (s *Session) place(ctx context.Context, cell sweep.Cell, p builds.Program, target devices.Target) devices.Placement {
	if s.sweep.Runner.ListingOf(p.Path) < runners.Unsteered {
		return s.host.Pin(target)
	}
	return s.catalog.Place(ctx, target, buildOf(s.host, s.sweep, cell, p))
}

// placeTool is as llama.Tools has it. A tool that cannot reach the GPU gives the same result on the CPU.
func (s *Session) placeTool(ctx context.Context, tool string, env []string) (pin, gpus []string, free []int64) {
	placed := s.catalog.Place(ctx, s.toolTarget, devices.Build{Program: tool, Env: env})
	if placed.Unreachable != "" {
		placed = s.host.Pin(devices.Target{})
	}
	return placed.Env, placed.Names, s.catalog.Free(ctx, placed, false)
}

func gpusOf(p devices.Placement) (gpus []runners.GPU) {
	for i, gpu := range p.GPUs {
		gpus = append(gpus, runners.GPU{Device: p.Names[i], Name: gpu.Name, PCI: gpu.PCI})
	}
	return gpus
}
