package devices

import (
	"context"
	"time"
)

// A Source is one way of knowing GPUs. It is safe for concurrent use.
type Source interface {
	// List returns the GPUs that the source knows. Only a source that asks
	// llama.cpp looks at the build.
	List(ctx context.Context, build Build) Listing
	// Pin returns the variables that show a child these GPUs, and what llama.cpp then calls each.
	Pin(gpus []GPU) (env, names []string)
	// Read returns a GPU's present state, with the load of its processes after
	// since. It is empty without telemetry.
	Read(gpu GPU, since time.Time) Reading
	// WatchXids starts collecting a GPU's Xid errors. The function that it returns ends that.
	WatchXids(gpu GPU) (collect func() []uint64)
}

// A Build is one of llama.cpp's programs, as a sweep would start it.
type Build struct {
	// Program is "" for one that is yet to be made.
	Program string
	// Env and Dir are as in process.Spec.
	Env []string
	Dir string
	// Key is the same from one run of a sweep to the next, whatever the commit.
	// Without one, nothing is remembered of the build.
	Key string
	// Pending is set if the program is going to be made, or made again.
	Pending bool
	// NamedOnly keeps the build's GPUs out of "auto".
	NamedOnly bool
}

// A Listing is what a source knows.
type Listing struct {
	GPUs []GPU
	// Fault says why the source could not list any, if it could not.
	Fault string
	// Down is set if a driver is installed but does not answer.
	Down bool
	// Driver is NVIDIA's version, and CUDA the newest version that it supports.
	Driver, CUDA string
	Warnings     []string

	// HasCUDA is set for a build with that backend, whether or not it found a GPU.
	HasCUDA bool
	// Earlier holds the GPUs that a build last listed, and does not list now.
	Earlier []GPU
}

// A Reading is the state of a GPU at one moment. A nil pointer or map is
// something that the device or its driver does not report.
type Reading struct {
	MemoryUsedGB *float64
	// MemoryFreeGB is less than the total minus that: the driver reserves some.
	MemoryFreeGB *float64
	TemperatureC *float64
	ClockMHz     *float64
	EnergyJ      *float64
	// PowerLimitW is the limit that is set. EnforcedLimitW is the one in force,
	// which a laptop moves with the load.
	PowerLimitW, EnforcedLimitW *float64
	// Throttled names the reasons, other than idling and the power cap, for a lowered clock.
	Throttled []string
	// Idle is set if the clock is lowered for want of work.
	Idle bool
	// LoadPct is the share of the last moments in which the GPU ran anything.
	LoadPct *float64
	// Processes maps the IDs of compute and graphics processes to the bytes that
	// they use, or to 0 if that is unknown.
	Processes map[int]uint64
	// ProcessLoadPct is LoadPct for each process that has run anything. It may
	// hold some that have ended since.
	ProcessLoadPct map[int]float64
	// Lost is set if the GPU no longer answers.
	Lost bool
}

// HardwareSlowdown is the reason for throttling that NVML also gives, for a moment, while clocks change.
const HardwareSlowdown = "hardware slowdown"
