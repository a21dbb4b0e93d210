// Package ggml knows any GPU that a build of llama.cpp can use, by asking the
// build. That gives names and memory, and no UUIDs or telemetry.
package ggml

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/gpuname"
	"github.com/benchd-dev/benchd/runners/process"
)

// listTimeout allows for a driver that has to wake its GPUs.
const listTimeout = 30 * time.Second

// Source implements devices.Source.
type Source struct {
	// Dir, if set, keeps what each sweep's build last listed. On a night when the
	// build is broken or finds no driver, its failures then belong to the GPU's
	// series, where otherwise the CPU would be measured in silence.
	Dir string
}

// List runs the build with --list-devices.
func (s Source) List(ctx context.Context, build devices.Build) devices.Listing {
	listing, printed := ask(ctx, build)
	if s.Dir == "" || build.Key == "" {
		return listing
	}
	path := filepath.Join(s.Dir, filehash.Text(build.Key)[:16])
	content, _ := os.ReadFile(path) // there is none before the first listing
	earlier, now := parse(string(content)), realOnes(listing.GPUs)
	switch info, _ := os.Stat(path); {
	case listing.Fault != "":
		listing.Earlier = earlier
	// A card that was replaced, or that a new driver names otherwise, is not missing.
	case len(now) < len(realOnes(earlier)) && (len(now) == 0 || info != nil && time.Since(info.ModTime()) < missedFor):
		listing.Earlier = slices.DeleteFunc(realOnes(earlier), func(gpu devices.GPU) bool {
			return slices.ContainsFunc(now, func(other devices.GPU) bool { return other.Name == gpu.Name })
		})
	}
	if len(listing.GPUs) > 0 && len(listing.Earlier) == 0 && os.MkdirAll(s.Dir, 0o700) == nil {
		_ = renameio.WriteFile(path, []byte(printed), 0o600) // a run can do without
	}
	return listing
}

// missedFor is how long one of several cards is missed. After that it was taken out.
const missedFor = 7 * 24 * time.Hour

func realOnes(gpus []devices.GPU) []devices.GPU {
	return slices.DeleteFunc(slices.Clone(gpus), func(gpu devices.GPU) bool { return gpu.Software })
}

var cudaBackend = regexp.MustCompile(`failed to initialize CUDA|found \d+ CUDA devices|loaded CUDA backend|(?m:^\s*CUDA\d+: )`)

func ask(ctx context.Context, build devices.Build) (listing devices.Listing, printed string) {
	if _, err := os.Stat(build.Program); err != nil {
		return devices.Listing{Fault: "it is not built"}, ""
	}
	outcome := process.Run(ctx, process.Spec{Argv: []string{build.Program, "--list-devices"}, Env: build.Env, Dir: build.Dir, Timeout: listTimeout})
	listing.HasCUDA = cudaBackend.MatchString(outcome.Stderr + outcome.Stdout)
	_, printed, answered := strings.Cut(outcome.Stdout, "Available devices:")
	switch {
	case answered:
		listing.GPUs = parse(printed)
	case outcome.Err == nil || strings.Contains(outcome.Stderr, "--list-devices"):
		listing.Fault = "it has no --list-devices, which came with build 6522"
	default:
		listing.Fault = outcome.Failure().Error()
	}
	return listing, printed
}

var (
	deviceLine = regexp.MustCompile(`(?m)^[ \t]*([A-Za-z][\w.-]*): (.*) \((\d{1,12}) MiB, (\d{1,20}) MiB free\)\r?$`)
	// These help the CPU, or are on another host.
	notGPU = regexp.MustCompile(`(?i)^(CPU|BLAS|AMX|ZenDNN|zDNN|RPC)`)
)

func parse(printed string) (gpus []devices.GPU) {
	for _, line := range deviceLine.FindAllStringSubmatch(printed, -1) {
		gpu := devices.GPU{Device: line[1], Name: receipts.Storable(strings.TrimSpace(line[2])), Granted: true, Software: gpuname.IsSoftware(line[2])}
		total, _ := strconv.ParseFloat(line[3], 64) // the pattern admits only numbers
		free, _ := strconv.ParseFloat(line[4], 64)
		// A backend that does not know its memory prints 0.
		if total > 0 {
			gpu.MemoryGB = new(total / 1024)
		}
		// Vulkan subtracts its use from its budget, which can wrap around.
		if total > 0 && free <= total {
			gpu.ListedFreeGB = new(free / 1024)
		}
		if !notGPU.MatchString(gpu.Device) && (total > 0 || gpuname.Backend(gpu.Device) != gpu.Device || strings.Contains(gpu.Device, "GPU")) {
			gpus = append(gpus, gpu)
		}
	}
	return gpus
}

// Pin sets no variable: each backend has its own, with other indexes than these names.
func (Source) Pin(gpus []devices.GPU) (env, names []string) {
	for _, gpu := range gpus {
		names = append(names, gpu.Device)
	}
	return nil, names
}

// Read returns nothing.
func (Source) Read(devices.GPU, time.Time) devices.Reading { return devices.Reading{} }

// WatchXids collects nothing.
func (Source) WatchXids(devices.GPU) func() []uint64 { return func() []uint64 { return nil } }
