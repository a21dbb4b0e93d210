//go:build !linux || !cgo

package nvml

import (
	"context"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices"
)

// A Source finds no GPU in this build, and so is asked about none.
type Source struct{}

// List says why there are no GPUs.
func (*Source) List(context.Context, devices.Build) devices.Listing {
	return devices.Listing{Fault: "this benchd cannot use NVIDIA's library (that takes Linux, and a C compiler when it is built)"}
}

// Read returns nothing.
func (*Source) Read(devices.GPU, time.Time) devices.Reading { return devices.Reading{} }

// WatchXids collects nothing.
func (*Source) WatchXids(devices.GPU) func() []uint64 { return func() []uint64 { return nil } }
