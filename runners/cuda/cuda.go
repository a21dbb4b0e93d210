// Package cuda measures attention kernels on a GPU: benchd's own, PyTorch's, a
// user's .cu, .ptx or .py file, or a program that answers as benchd's child process does.
package cuda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/roofline"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/cuda/internal/child"
	"github.com/benchd-dev/benchd/runners/cuda/internal/python"
	"github.com/benchd-dev/benchd/runners/cuda/internal/userkernel"
	"github.com/benchd-dev/benchd/runners/process"
)

const (
	// Name is the runner's name in a sweep.
	Name = "cuda"
	// Builtin names the build that is benchd's own kernels.
	Builtin = "builtin"
	// Torch names the build that is PyTorch's backends.
	Torch = "torch"
	// NoGPU is why every cell is skipped on a host without one.
	NoGPU = `the cuda runner needs an NVIDIA GPU and driver 550 or later, and benchd finds none that it may use; see "benchd doctor"`

	// test is the one test of every cell.
	test = "forward"
	// describeTimeout allows for a driver that has to wake its GPUs.
	describeTimeout = 2 * time.Minute
)

// Kind is the runner of sweeps with "runner: cuda".
var Kind = runners.Kind{
	Name: Name, New: func() runners.Runner { return &Runner{} }, Program: Builtin, Keys: keys,
	Builtin: map[string]string{Builtin: Program(), Torch: python.Torch}, Unpack: python.Unpack,
	IsPath: func(key, value string) bool { return key == "shape" && isShapeFile(value) },
}

// Program returns the file of the build Builtin, which is benchd itself.
var Program = sync.OnceValue(func() string {
	path, err := os.Executable()
	if err != nil {
		return os.Args[0]
	}
	return path
})

// RunChild is the child process: what benchd does when it is given "kernels child" and then args.
func RunChild(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return child.Main(ctx, args, stdout, stderr)
}

// FindNVCC returns the compiler that a .cu build would be given to.
func FindNVCC() (path string, ok bool) { return userkernel.FindNVCC() }

// childCommand returns the command line that has a build work on problems.
func childCommand(program, cache, verb string, problems ...kernels.Problem) []string {
	argv := []string{program, "kernels", "child", verb}
	if userkernel.Is(program) || python.KindOf(program) != python.None {
		argv = []string{Program(), "kernels", "child", verb, "--kernel", program, "--cache", cache}
	}
	for _, p := range problems {
		argv = append(argv, child.Argument(p))
	}
	return argv
}

// Runner implements runners.Runner. It remembers the files and GPUs that it has looked at.
type Runner struct {
	mutex  sync.Mutex
	shapes map[string]shapeOrError
	// gpus holds what the child says of a GPU, by the variables that it ran under.
	gpus  map[string]child.Report
	table func() (roofline.Table, error)
}

// Plan returns the cell's one launch.
func (r *Runner) Plan(ctx context.Context, cell runners.Cell) []runners.Launch {
	r.mutex.Lock()
	if r.table == nil {
		r.table = sync.OnceValues(roofline.LoadTable)
	}
	r.mutex.Unlock()
	table, tableFault := r.table()
	problem, conditions, err := r.Problem(cell.Settings)
	launch := runners.Launch{
		Argv: childCommand(cell.Program, cell.Scratch, child.Time, problem), Rows: []runners.Row{runners.TestRow(test)}, Conditions: conditions,
		Read: func(outcome process.Outcome) ([]runners.Result, []runners.Launch) {
			return []runners.Result{resultOf(outcome, problem, table)}, nil
		},
	}
	if err == nil {
		err = r.obstacle(ctx, cell, problem)
	}
	if err != nil {
		launch.Skip = err.Error()
	}
	if tableFault != nil {
		launch.Warnings = []string{tableFault.Error()}
	}
	return []runners.Launch{launch}
}

// obstacle says why a cell cannot run, as far as that is known without using the GPU.
func (r *Runner) obstacle(ctx context.Context, cell runners.Cell, problem kernels.Problem) error {
	isTorch := python.KindOf(cell.Program) == python.PyTorch
	switch {
	case cell.NoGPUFound:
		return errors.New(NoGPU)
	case len(cell.GPUs) != 1:
		return fmt.Errorf(`the cuda runner uses one GPU at a time, and "devices" gives this cell %d`, len(cell.GPUs))
	case cell.Program != Program() && !isUsers(cell.Program) && !isTorch:
		return nil // another program knows its own limits
	}
	// A driver that fails is no reason to skip: the launch will fail, and say how.
	gpu := r.describe(ctx, cell.Env)
	switch {
	case gpu.Status == receipts.Skipped:
		return errors.New(gpu.Reason)
	case isTorch && (problem.Backend == kernels.FlashHopper || problem.Backend == kernels.Paged):
		return fmt.Errorf("%s is a backend of the build %s, and not of PyTorch", problem.Backend, Builtin)
	case isTorch:
		return nil
	case problem.Backend == child.CuDNN:
		return errors.New("cudnn is a backend of the PyTorch build alone; add " + Torch + ` to "builds"`)
	case isUsers(cell.Program):
		return userkernel.Takes(problem)
	}
	_, err := problem.Plan(child.DeviceOf(gpu.GPU))
	return err
}

// isUsers reports whether a build is one kernel or function, which stands in for every backend.
func isUsers(program string) bool {
	return userkernel.Is(program) || python.KindOf(program) == python.Function
}

func (r *Runner) describe(ctx context.Context, env []string) child.Report {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	key := strings.Join(env, "\x00")
	if _, known := r.gpus[key]; !known {
		if r.gpus == nil {
			r.gpus = map[string]child.Report{}
		}
		r.gpus[key] = ask(ctx, env, child.Describe)
	}
	return r.gpus[key]
}

// ask starts benchd's own child for something short.
func ask(ctx context.Context, env []string, verb string, problems ...kernels.Problem) child.Report {
	return onlyReport(process.Run(ctx, process.Spec{Argv: childCommand(Program(), "", verb, problems...), Env: slices.Clip(env), Timeout: describeTimeout}))
}

// Device describes the first GPU that a child with these variables sees.
func Device(ctx context.Context, env []string) (kernels.Device, error) {
	report := ask(ctx, env, child.Describe)
	return child.DeviceOf(report.GPU), faultOf(report)
}

// MeasureRoof runs the copy kernel and the MMA loop on that GPU. With an error, it may still have one ceiling.
func MeasureRoof(ctx context.Context, env []string, precision kernels.Precision) (roofline.Roof, error) {
	problem := kernels.Default()
	problem.Precision = precision
	report := ask(ctx, env, child.Ceilings, problem)
	return measuredRoof(report), faultOf(report)
}

func faultOf(report child.Report) error {
	if report.Status == receipts.OK {
		return nil
	}
	return errors.New(cmp.Or(report.Reason, string(report.Status)))
}

// Usable says why a build cannot use the GPU, or returns nil.
func Usable(ctx context.Context, env []string, program string) error {
	if err := python.Unpack(program); err != nil {
		return err
	}
	return faultOf(onlyReport(process.Run(ctx, process.Spec{Argv: childCommand(program, "", child.Describe), Env: env, Timeout: describeTimeout})))
}
