package child

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/benchd-dev/benchd/kernels"
)

const (
	mostCopyBytes = 512 << 20
	// mmaIterations take a few milliseconds.
	mmaIterations = 4096
)

// ceilings measures what the GPU does on a plain copy, and on multiplying alone.
func (p *process) ceilings(ctx context.Context, problem kernels.Problem, report *Report) error {
	if err := p.open(); err != nil {
		return err
	}
	device, err := p.gpu.asItIsNow()
	if err != nil {
		return err
	}
	if err := p.gpu.measureCopy(ctx, device, report); err != nil {
		return err
	}
	plan, flops, err := kernels.MMALoop(device, problem.Precision, mmaIterations)
	if err != nil {
		return err
	}
	seconds, err := p.gpu.timeOf(ctx, plan, mmaRule, report)
	if err == nil {
		report.MMATFLOPS = flops / seconds / 1e12
	}
	return err
}

// addLimits sets a right kernel's time between its floor and its ceilings. They
// come last, so that their heat is not the kernel's to bear.
func (p *process) addLimits(ctx context.Context, problem kernels.Problem, report *Report) {
	err := p.open()
	if err == nil {
		report.EmptySeconds, err = p.gpu.timeOf(ctx, &kernels.Plan{Launches: []kernels.Launch{kernels.Empty()}}, emptyRule, report)
	}
	if err == nil {
		err = p.ceilings(ctx, problem, report)
	}
	if err != nil {
		report.Warnings = append(report.Warnings, "the GPU's ceilings could not be measured: "+err.Error())
	}
}

// timeOf returns the typical seconds of a built-in plan.
func (g *gpu) timeOf(ctx context.Context, plan *kernels.Plan, rule rule, report *Report) (float64, error) {
	l, err := g.load(plan, kernels.PTX)
	if err != nil {
		return 0, err
	}
	defer l.free()
	samples, err := g.sample(ctx, l.launches, rule, report)
	if err != nil {
		return 0, err
	}
	return Typical(samples), nil
}

func (g *gpu) measureCopy(ctx context.Context, device kernels.Device, report *Report) error {
	size := min(mostCopyBytes, device.MemoryBytes/4)
	if size < 2*device.L2Bytes {
		return &kernels.Unsupported{Reason: fmt.Sprintf("only %d MB of the GPU's memory is free, and a copy of that would stay in its cache", device.MemoryBytes>>20)}
	}
	plan, traffic := kernels.Copy(size)
	// Filling on the host would take longer than all the rest of a launch.
	source := &plan.Buffers[0]
	source.Fill = nil
	copying, err := g.load(plan, kernels.PTX)
	if err != nil {
		return err
	}
	defer copying.free()
	const pattern = 0x5a
	if err := g.Fill(copying.buffers[source.Name].address, pattern, source.Bytes); err != nil {
		return err
	}
	samples, err := g.sample(ctx, copying.launches, copyRule, report)
	if err != nil {
		return err
	}
	end := make([]byte, 16)
	if err := copying.readOutput(end, source.Bytes-int64(len(end))); err != nil {
		return err
	}
	if bytes.Count(end, []byte{pattern}) != len(end) {
		return errors.New("the copy kernel did not reach the end of its buffer")
	}
	report.CopyGBPerSec = traffic / Typical(samples) / 1e9
	return nil
}
