// Package devices finds a host's CPU and GPUs, keeps launches apart on them,
// and watches them during a launch. It changes no setting of theirs.
package devices

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Host is the machine that benchd runs on. It is safe for concurrent use.
type Host struct {
	Name string
	CPU  string
	// Cores is how many threads the CPU runs at full speed for this process.
	Cores int
	OS    string
	// GPUs are those that NVML knows, and NoGPUs says why none of them is usable,
	// if none is. Other GPUs are known through a Catalog.
	GPUs   []GPU
	NoGPUs string
	// DriverDown is set if a driver is installed but does not answer.
	DriverDown bool
	Driver     string
	// CUDA is the newest version that the driver supports.
	CUDA     string
	Warnings []string

	nvml, ggml Source
}

// Discover looks at the host through NVIDIA's library, and keeps the source that
// asks llama.cpp's builds for later. A missing driver is no error.
func Discover(nvml, ggml Source) *Host {
	found := nvml.List(context.Background(), Build{})
	countTwins(found.GPUs)
	host := &Host{
		CPU: cpuName(), Cores: cores(), OS: osName(), nvml: nvml, ggml: ggml,
		GPUs: found.GPUs, NoGPUs: found.Fault, DriverDown: found.Down, Driver: found.Driver, CUDA: found.CUDA, Warnings: found.Warnings,
	}
	// A container's own name may be new at each start.
	if host.Name = os.Getenv("BENCHD_HOST"); host.Name == "" {
		host.Name, _ = os.Hostname() // unknown if it fails
	}
	if visible, limited := os.LookupEnv("CUDA_VISIBLE_DEVICES"); limited {
		host.grantOnly(visible)
	}
	return host
}

// grantOnly reads CUDA_VISIBLE_DEVICES as CUDA does: the first entry that names
// no single card ends the list, and a card in MIG mode stands for its first slice.
func (h *Host) grantOnly(visible string) {
	for i := range h.GPUs {
		h.GPUs[i].Granted = false
	}
	byIndex := false
	for entry := range strings.SplitSeq(visible, ",") {
		entry = strings.TrimSpace(entry)
		named := slices.DeleteFunc(slices.Clone(h.GPUs), func(gpu GPU) bool { return !gpu.hasNumber(entry) })
		if len(named) == 0 || named[0].Index != named[len(named)-1].Index {
			break
		}
		h.GPUs[slices.Index(h.GPUs, named[0])].Granted = true
		byIndex = byIndex || entry == strconv.Itoa(named[0].Index)
	}
	unlike := slices.ContainsFunc(h.GPUs, func(gpu GPU) bool { return gpu.Name != h.GPUs[0].Name })
	if byIndex && unlike && os.Getenv("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" {
		h.Warnings = append(h.Warnings, "the indexes in CUDA_VISIBLE_DEVICES are read as nvidia-smi numbers the GPUs, and CUDA may number unlike ones otherwise; "+
			"use UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID")
	}
	if len(h.GPUs) > 0 && len(h.Granted()) == 0 {
		h.NoGPUs = fmt.Sprintf("CUDA_VISIBLE_DEVICES=%q grants none of the %d GPUs", visible, len(h.GPUs))
	}
}

// Granted returns those of NVML's GPUs that benchd may use.
func (h *Host) Granted() []GPU {
	return slices.DeleteFunc(slices.Clone(h.GPUs), func(gpu GPU) bool { return !gpu.Granted })
}

// InCUDAOrder returns the granted GPUs as a program that inherits
// CUDA_VISIBLE_DEVICES numbers them. Without that variable the order is NVML's.
func (h *Host) InCUDAOrder() []GPU {
	entries := strings.Split(os.Getenv("CUDA_VISIBLE_DEVICES"), ",")
	position := func(gpu GPU) int {
		return slices.IndexFunc(entries, func(entry string) bool { return gpu.hasNumber(strings.TrimSpace(entry)) })
	}
	gpus := h.Granted()
	slices.SortStableFunc(gpus, func(a, b GPU) int { return position(a) - position(b) })
	return gpus
}

// sourceOf returns the source that knows most of a GPU.
func (h *Host) sourceOf(gpu GPU) Source {
	if gpu.UUID != "" {
		return h.nvml
	}
	return h.ggml
}

// Read returns the present state of one of the host's GPUs.
func (h *Host) Read(gpu GPU) Reading {
	// The driver samples the load between once and six times a second.
	return h.sourceOf(gpu).Read(gpu, time.Now().Add(-time.Second))
}
