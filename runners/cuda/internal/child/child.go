package child

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda/internal/driver"
	"github.com/benchd-dev/benchd/runners/cuda/internal/python"
	"github.com/benchd-dev/benchd/runners/cuda/internal/userkernel"
	"github.com/benchd-dev/benchd/runners/filehash"
)

// What the child can be asked to do.
const (
	// Describe reports on the GPU without using it. It takes no problem.
	Describe = "describe"
	// Ceilings measures the GPU's ceilings for the problem's precision.
	Ceilings = "ceilings"
	// Check compares the output with float64.
	Check = "check"
	// Time checks, times, checks again, and measures the ceilings.
	Time = "time"
)

// CuDNN is a value of attention that only PyTorch runs.
const CuDNN = "cudnn"

// A process holds what the problems of one child share.
type process struct {
	device *driver.Device
	// unopened says why there is no device.
	unopened error
	gpu      *gpu
	// kernel is a user's file, or "" for the built-in kernels.
	kernel   string
	compiler userkernel.Compiler
}

// Main takes VERB [--kernel FILE --cache DIR] PROBLEM…. It stops after a problem
// that failed, since a CUDA error sticks to the process. An error is one of usage.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	p := &process{compiler: userkernel.Compiler{Log: stderr}}
	flags := flag.NewFlagSet("child", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&p.kernel, "kernel", "", "")
	flags.StringVar(&p.compiler.Cache, "cache", "", "")
	if len(args) == 0 {
		return errors.New("this is how benchd starts its own child processes, and is not meant to be typed")
	}
	work, known := map[string]func(context.Context, kernels.Problem, *Report) error{
		Describe: func(context.Context, kernels.Problem, *Report) error { return nil },
		Ceilings: p.ceilings, Check: p.check, Time: p.time,
	}[args[0]]
	if !known {
		return fmt.Errorf("this benchd's child cannot %q; both builds need to be of a version that can", args[0])
	}
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	arguments := flags.Args()
	if len(arguments) == 0 {
		arguments = []string{Argument(kernels.Default())}
	}
	p.device, p.unopened = driver.Open()
	if python.KindOf(p.kernel) != python.None {
		return p.inPython(ctx, args[0], arguments, stdout, stderr)
	}
	for _, argument := range arguments {
		problem, err := parseProblem(argument)
		if err != nil {
			return err
		}
		report := Report{Observations: map[string]any{}}
		if err = p.unopened; err == nil {
			report.GPU = p.device.Properties
			err = work(ctx, problem, &report)
		}
		report.conclude(err)
		if err := json.NewEncoder(stdout).Encode(report); err != nil || report.Status == receipts.Failed || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
	}
	return nil
}

// open creates the context when it is first needed.
func (p *process) open() (err error) {
	if err = p.unopened; err == nil && p.gpu == nil {
		p.gpu, err = newGPU(p.device)
	}
	return err
}

// load puts a problem on the GPU, with the built-in kernels or the user's.
func (p *process) load(ctx context.Context, problem kernels.Problem, report *Report) (*loaded, error) {
	planner, source := problem.Plan, kernels.PTX
	if p.kernel != "" {
		ptx, err := p.compiler.PTX(ctx, p.kernel, problem, p.device.Capability)
		if err != nil {
			return nil, err
		}
		kernel, err := userkernel.Parse(ptx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.kernel, err)
		}
		report.Observations["ptx_hash"] = filehash.Text(ptx)
		planner = func(d kernels.Device) (*kernels.Plan, error) { return kernel.Plan(problem, d) }
		source = func(string) (string, error) { return ptx, nil }
	}
	if err := p.open(); err != nil {
		return nil, err
	}
	device, err := p.gpu.asItIsNow()
	if err != nil {
		return nil, err
	}
	plan, err := planner(device)
	if err != nil {
		return nil, err
	}
	if p.kernel == "" {
		noteArithmetic(device, problem.Precision, report)
	}
	if plan.Tile != (kernels.Tile{}) {
		report.Observations["tile"] = plan.Tile.String()
	}
	if plan.Splits > 0 {
		report.Observations["key_splits"] = plan.Splits
	}
	var entries []string
	for _, launch := range plan.Launches {
		entries = append(entries, launch.Entry)
	}
	report.Observations["kernels"], report.PeakBytes = entries, plan.Bytes()
	return p.gpu.load(plan, source)
}

const widenedFP8Warning = "on this GPU benchd's kernels widen FP8 to FP16 before they multiply, so this speed is their limit and not FP8's"

func noteArithmetic(device kernels.Device, precision kernels.Precision, report *Report) {
	report.Observations["accumulation"] = device.Accumulation(precision)
	if precision != kernels.FP8 {
		return
	}
	if report.Observations["fp8_native"] = device.NativeFP8(); !device.NativeFP8() {
		report.Warnings = append(report.Warnings, widenedFP8Warning)
	}
}

// checked loads a problem, runs it once, and hands it to next if the output is right.
func (p *process) checked(ctx context.Context, problem kernels.Problem, report *Report, next func(*loaded) error) error {
	attention, err := p.load(ctx, problem, report)
	if err != nil {
		return err
	}
	defer attention.free()
	if err := p.gpu.Run(attention.launches...); err != nil {
		return err
	}
	if err := attention.verify(problem, kernels.SampleRows, report); err != nil {
		return err
	}
	return next(attention)
}

func (p *process) check(ctx context.Context, problem kernels.Problem, report *Report) error {
	return p.checked(ctx, problem, report, func(*loaded) error { return nil })
}

func (p *process) time(ctx context.Context, problem kernels.Problem, report *Report) error {
	err := p.checked(ctx, problem, report, func(attention *loaded) (err error) {
		if report.Seconds, err = p.gpu.sample(ctx, attention.launches, attentionRule, report); err != nil {
			return err
		}
		// A kernel may be right only once, if it leaves a counter behind, or right by luck.
		if err := attention.spoilOutput(); err != nil {
			return err
		}
		if err := p.gpu.Run(attention.launches...); err != nil {
			return err
		}
		if err := attention.verify(problem, kernels.SampleRows/4, report); err != nil {
			return fmt.Errorf("right at first, but not after it was timed: %w", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	p.addLimits(ctx, problem, report)
	return context.Cause(ctx)
}
