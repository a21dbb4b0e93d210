// Package runners defines what it takes to measure something: turning a cell
// of a sweep into launches, and a launch's output into results. A runner knows
// no database and starts no measurement itself.
package runners

import (
	"context"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/models/fit"
	"github.com/benchd-dev/benchd/runners/process"
)

// A Runner knows one kind of benchmark program.
type Runner interface {
	// Setting checks a matrix value, and returns it as its condition spells it.
	Setting(key, value string) (string, error)
	// Test checks the name of a test, and returns its usual spelling.
	Test(name string) (string, error)
	// Listing says whether a program of the runner's can be asked for its GPUs.
	Listing(program string) Listing
	// Plan returns the launches that measure the cell's tests. It does so even
	// if the program or the model is missing, since that failure needs receipts
	// with the cell's conditions.
	Plan(ctx context.Context, cell Cell) []Launch
}

// A Listing says what a program's --list-devices is good for.
type Listing int

const (
	// NoListing is for a program that can use NVIDIA's GPUs alone.
	NoListing Listing = iota
	// Unasked is for one that cannot be asked, and may use any GPU.
	Unasked
	// Unsteered is for one that lists its GPUs, and chooses among them itself.
	Unsteered
	// Steered is for one that lists its GPUs, and uses those that the runner names.
	Steered
)

// A GPU is one that a launch may use. What is not known of it is "".
type GPU struct {
	// Device is llama.cpp's name for it, such as CUDA0 or Vulkan1.
	Device    string
	Name, PCI string
}

// A Cell is one point of a sweep's matrix on one device.
type Cell struct {
	// Program and Model are paths.
	Program, Model string
	// Command is the sweep's own argument list, if it has one, filled in.
	Command  []string
	Settings receipts.Conditions
	Tests    []string
	// Env is the sweep's and the device's, as in process.Spec.
	Env  []string
	GPUs []GPU
	// NoGPUFound is set if the cell is on the CPU only for want of a GPU.
	NoGPUFound bool
	// Cores is how many threads the CPU runs at full speed.
	Cores int
	// Scratch is a folder in which the runner may keep small files.
	Scratch string
	Memory  Memory
}

// Memory is what it takes to tell whether a cell fits.
type Memory struct {
	// Model is nil if there is no estimate for the model, and Unknown then says why.
	Model   *fit.Model
	Unknown string
	// Free returns the free bytes of each of the cell's GPUs, or nil if they are not
	// known. To be sure of them may take a wait for other processes to end.
	Free func(sure bool) []int64
	// TriesAll skips nothing for want of memory.
	TriesAll bool
	// Headroom is the bytes that a fitted cell leaves free on each GPU.
	Headroom int64
	// Host is the bytes of the host's memory and swap, or 0 if that is not known.
	Host int64
}

// A Launch is one process to start.
type Launch struct {
	Argv []string
	// Env goes on top of the cell's.
	Env []string
	// Tests is empty if only the program's output can tell.
	Tests []string
	// Conditions are those that the runner adds to every result.
	Conditions receipts.Conditions
	// Observations are those that it adds, such as an estimate of the memory.
	Observations map[string]any
	// Fault, if set, says why the launch is bound to fail.
	Fault string
	// Skip, if set, says why the launch cannot be made as asked.
	Skip string
	// Invalid, if set, says why its results will not be what was asked for.
	Invalid  string
	Warnings []string
	// Read makes results of what the process did. rest measures
	// the tests that a failure kept it from reaching.
	Read func(process.Outcome) (results []Result, rest []Launch)
	// Smaller are the launches to try in its place, in turn, if it runs out of memory.
	Smaller []Launch
}

// A Result is a receipt with only what the output tells filled in.
type Result struct {
	receipts.Receipt
	// Tokens were processed from From to To, with nothing else going on. It is
	// 0 if that is not known.
	Tokens   int
	From, To time.Time
	// OutOfMemory is set on a failure for want of it.
	OutOfMemory bool
	// FoundGPU is set if a program that was given no GPU says that it used one.
	// Its gpu and gpu_count then stand.
	FoundGPU bool
}

// Failure returns the result of a test that the process left without one.
func Failure(test string, outcome process.Outcome, reason string) Result {
	result := Result{Receipt: receipts.Receipt{Status: receipts.Failed, Reason: reason, Conditions: receipts.Conditions{}}}
	result.Conditions.Set("test", test)
	if outcome.TimedOut {
		result.Status = receipts.Timeout
	}
	return result
}
