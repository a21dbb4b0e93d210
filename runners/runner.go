// Package runners defines what it takes to measure something: turning a cell
// of a sweep into launches, and a launch's output into results. A runner knows
// no database and starts no measurement itself.
package runners

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/models/fit"
	"github.com/benchd-dev/benchd/runners/process"
)

// A Runner knows one kind of benchmark program.
type Runner interface {
	// Setting checks a matrix value, and returns it as its condition spells it.
	Setting(key, value string) (string, error)
	// Test checks the name of a test, and returns its usual spelling.
	Test(name string) (string, error)
	// Check finds what is wrong with a cell as the sweep's file has it: its
	// Program, Model and Command are only set or not, and it has no device yet.
	Check(Cell) *Fault
	Planner
}

// A Planner turns a cell into launches.
type Planner interface {
	// Plan returns the launches that measure the cell's tests. It does so even
	// if the program or the model is missing, since that failure needs receipts
	// with the cell's conditions.
	Plan(ctx context.Context, cell Cell) []Launch
}

// A Scorer measures what a model loses against a reference, for a sweep with "quality".
type Scorer interface {
	CheckText(models.Text) error
	Planner
}

// A Checker tells whether the candidate of an A/B still computes what the base does.
type Checker interface {
	// Plan returns the launches that check one pair of cells, in order. They may keep files in dir.
	Plan(ctx context.Context, base, candidate Cell, dir string) []Check
	// Judge compares the values of a test's two launches, given those of all the base's.
	// It returns what is wrong, or "".
	Judge(base, candidate float64, ofBase []float64) string
}

// A Resident measures the tests of a runner with both sides of an A/B loaded at once, and taking turns.
type Resident interface {
	// Plan returns what takes the place of a launch, and the program that it starts. Its Skip says if that cannot be.
	Plan(ctx context.Context, cell Cell, like Launch) (launch Launch, program string, err error)
	// Round returns the base's and the candidate's launch of one round. The first of them
	// to start has loaded when the other's Prepare returns. Their Drives then work together.
	Round(launches [2]Launch, first int, random *rand.Rand) [2]Side
}

// A Side is one of a Resident's launches. Leave is called when it has ended, or could not start.
type Side struct {
	Launch
	Leave func()
}

// A Check is one of a Checker's launches.
type Check struct {
	Launch
	OfCandidate bool
}

// A Tuner knows which of a runner's settings are worth searching, and how to use the best.
type Tuner interface {
	// Test is the one to tune for if none is named.
	Test() string
	// Space returns the matrix to search on the cell's device. Each key's first value is its default.
	Space(Cell) []Axis
	// Serve returns the command that serves the cell's model with the conditions
	// that it ran under. An error comes with the command, and names a flag that may be refused.
	Serve(ctx context.Context, cell Cell, ran receipts.Conditions) (env, argv []string, err error)
}

// An Axis is a key of a matrix, and its values.
type Axis struct {
	Key    string
	Values []string
}

// A Fault is a mistake in a sweep's file.
type Fault struct {
	// Key is the one to blame, of the matrix or of the file.
	Key, Message string
	// Skippable is set if crossing two lists makes such cells. They are a mistake only if there are no others.
	Skippable bool
}

// ObservedAddress is the observation that holds the PCI address of the GPU that a program says it used.
const ObservedAddress = "gpu_address"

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
	Command []string
	// URL is that of a server that is running already. Model is then its name there, as it may be with a Command.
	URL string
	// Placeholders are the keys that the command takes. They are set only for Check.
	Placeholders []string
	// SLO holds the limit on each metric that has one.
	SLO      map[string]float64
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
	// Library is set for a Scorer and a Checker, and Quality for a Scorer.
	Library *models.Library
	Quality *Quality
}

// Devices returns llama.cpp's names for the cell's GPUs.
func (c Cell) Devices() (names []string) {
	for _, gpu := range c.GPUs {
		names = append(names, gpu.Device)
	}
	return names
}

// Placed returns the settings with those that follow from the device: its threads, and all layers on a GPU or none.
func (c Cell) Placed() receipts.Conditions {
	settings := receipts.Conditions{"n_threads": strconv.Itoa(c.Cores), "n_gpu_layers": "999"}.With(c.Settings)
	if len(c.GPUs) == 0 {
		settings["n_gpu_layers"] = "0"
	}
	return settings
}

// ConditionsOf returns the conditions that record some settings.
func ConditionsOf(settings receipts.Conditions) receipts.Conditions {
	conditions := receipts.Conditions{}
	for key, value := range settings {
		conditions[ConditionOf(key)] = value
	}
	return conditions
}

// Quality says what a cell's model is scored on.
type Quality struct {
	Model, Reference models.Source
	Text             models.Text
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
	// Context, if not 0, is the tokens that the settings have to hold, with their headroom, even if the tests are shorter.
	Context int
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
	// Test is that of a launch that has no Rows to tell it from the cell's others.
	Test string
	// Rows are the results that it promises; one that is missing is a failed
	// receipt. Without any, it promises those that its other rounds print.
	Rows []Row
	// Once is for a result that does not vary: the launch comes before the rounds, and is not timed.
	// It says what the launch is doing, for the reason of a failure.
	Once string
	// OfModel is set if the result belongs to the model and not to a build. The
	// launch is then spared if receipts with the same Identity are stored.
	OfModel  bool
	Identity string
	// Prepare, if set, makes what the launch needs, and returns it as it is to be started.
	Prepare func(context.Context) (Launch, error)
	// Drive is as in process.Spec. A launch that has it may lack Argv, for a server that is running already.
	Drive func(context.Context, process.Child)
	// Timeout, if not 0, replaces the sweep's.
	Timeout time.Duration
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
	// Notice is something to tell the user once, which no receipt needs.
	Notice string
	// Read makes results of what the process did. rest measures
	// the tests that a failure kept it from reaching.
	Read func(process.Outcome) (results []Result, rest []Launch)
	// Smaller are the launches to try in its place, in turn, if it runs out of memory.
	Smaller []Launch
	// Narrowed, if set, returns a launch that promises only the rows of these
	// receipts. An A/B then spends no time on the rows that it has decided.
	Narrowed func([]receipts.Receipt) Launch
}

// A Row names one result of a launch. With no Metric, any will do.
type Row struct {
	Metric     string
	Better     receipts.Direction
	Conditions receipts.Conditions
}

// TestRow returns the row of a test.
func TestRow(test string) Row { return Row{Conditions: receipts.Conditions{"test": test}} }

// Holds reports whether the receipt is this row's.
func (row Row) Holds(r receipts.Receipt) bool {
	return (row.Metric == "" || row.Metric == r.Metric) && len(receipts.Shared(row.Conditions, r.Conditions)) == len(row.Conditions)
}

// Tests returns those of the launch's rows.
func (l Launch) Tests() (tests []string) {
	for _, row := range l.Rows {
		tests = append(tests, row.Conditions["test"])
	}
	if len(tests) == 0 && l.Test != "" {
		return []string{l.Test}
	}
	return slices.Compact(tests)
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
