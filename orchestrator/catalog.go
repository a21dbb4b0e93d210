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
		path, _ := programPath(s, cell)
		_, missing := os.Stat(path)
		addBuild(catalog, host, s, cell, program{path: path, unbuilt: missing != nil || len(s.Prepare) > 0})
	}
	return catalog
}

// buildOf describes a cell's program to the source that asks it for its GPUs.
func buildOf(host *devices.Host, s *sweep.Sweep, cell sweep.Cell, p program) devices.Build {
	build := devices.Build{Program: p.path, Env: slices.Concat(cell.Env, p.env), Dir: s.Dir, Pending: p.unbuilt}
	if s.File != "" && !cell.Build.IsKept() {
		build.Key = fmt.Sprintf("%q %q %q %q", host.Name, s.File, cell.Build.Name, cell.Env)
	}
	return build
}

// addBuild has the llama-bench on PATH name the GPUs of a program that cannot.
func addBuild(catalog *devices.Catalog, host *devices.Host, s *sweep.Sweep, cell sweep.Cell, p program) {
	build := buildOf(host, s, cell, p)
	switch s.NewRunner().Listing(p.path) {
	case runners.NoListing:
	case runners.Steered:
		catalog.Add(build)
	case runners.Unsteered:
		build.NamedOnly = true
		catalog.Add(build)
	case runners.Unasked:
		if path, ok := userdirs.LlamaTool("llama-bench"); ok {
			catalog.Add(devices.Build{Program: path, Env: cell.Env, Dir: s.Dir, NamedOnly: true})
		}
	}
}

// place finds the target among the devices of a cell's program.
func (w *workshop) place(ctx context.Context, s *sweep.Sweep, cell sweep.Cell, p program, target devices.Target) devices.Placement {
	if w.runner.Listing(p.path) < runners.Unsteered {
		return w.Host.Pin(target)
	}
	return w.catalog.Place(ctx, target, buildOf(w.Host, s, cell, p))
}

func gpusOf(p devices.Placement) (gpus []runners.GPU) {
	for i, gpu := range p.GPUs {
		gpus = append(gpus, runners.GPU{Device: p.Names[i], Name: gpu.Name, PCI: gpu.PCI})
	}
	return gpus
}
