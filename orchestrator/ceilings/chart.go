// Package ceilings sets the cells of a sweep, and receipts, against a GPU's roofline.
package ceilings

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/roofline"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
	"github.com/benchd-dev/benchd/runners/cuda"
	"github.com/benchd-dev/benchd/runners/llamabench"
)

// A Chart is one kind of GPU, and what is known of it.
type Chart struct {
	// GPU has only its name if the table lacks it.
	GPU    roofline.GPU
	Device kernels.Device
	// Receipts are from that GPU, ok, and newest first.
	Receipts []receipts.Receipt
	// Measure is nil unless the GPU is at hand.
	Measure  func(kernels.Precision) (roofline.Roof, error)
	Warnings []string

	// hint is set if the table lacks the GPU.
	hint  string
	roofs map[kernels.Precision]roofline.Roof
}

// Named returns the chart of a GPU, whether or not the table has it.
func Named(table roofline.Table, name string) *Chart {
	gpu, known := table.Named(name)
	chart := &Chart{GPU: gpu, roofs: map[kernels.Precision]roofline.Roof{}, Device: kernels.Device{
		Capability: int(math.Round(10 * gpu.ComputeCapability)), SMs: int(gpu.SMs), MemoryBytes: int64(gpu.MemoryGB * receipts.BytesPerGB),
		// The driver keeps 1 KB of an SM's shared memory for each block.
		SharedPerBlock: max(0, int(gpu.SharedKBPerSM)-1) << 10,
	}}
	if !known && name != "" {
		chart.GPU.Name, chart.hint = name, table.Hint(name)
	}
	return chart
}

// roof prefers the table, then what the newest receipt measured, then measuring now.
func (c *Chart) roof(precision kernels.Precision) roofline.Roof {
	roof, known := c.roofs[precision]
	if known {
		return roof
	}
	roof = c.GPU.Roof(string(precision))
	for _, r := range c.Receipts {
		measured := cuda.MeasuredRoof(r)
		if r.Conditions["precision"] != string(precision) {
			measured.TFLOPS = 0
		}
		if r.Retracted == "" {
			roof = roof.Or(measured)
		}
	}
	if (roof.TFLOPS == 0 || roof.GBPerSec == 0) && c.Measure != nil {
		measured, err := c.Measure(precision)
		if roof = roof.Or(measured); err != nil {
			c.Warnings = append(c.Warnings, fmt.Sprintf("the %s ceilings could not be measured: %s", precision, err))
		}
	}
	c.roofs[precision] = roof
	return roof
}

// A Row is a piece of work under the roof, with one build's newest run of it if there is one.
type Row struct {
	GPU        *string             `json:"gpu"`
	Conditions receipts.Conditions `json:"conditions"`
	roofline.Point
	// LeastLatencyUS is what the work would take at the ceiling.
	LeastLatencyUS *float64 `json:"least_latency_us"`
	// MemoryGB is what the backend needs, or for llama-bench what it took.
	MemoryGB *float64 `json:"memory_gb"`
	// Skipped says why the cell would be skipped on this GPU.
	Skipped *string `json:"skipped"`

	LatencyUS  *float64 `json:"latency_us"`
	MFUPercent *float64 `json:"mfu_percent"`
	Run        *string  `json:"run"`
}

// Rows returns the cells of a cuda sweep, and then llama-bench's tests.
func (c *Chart) Rows(s *sweep.Sweep) (rows []Row, _ error) {
	cells, _, err := s.Cells()
	if err != nil {
		return nil, err
	}
	measured := map[kernels.Problem][]receipts.Receipt{}
	for _, r := range c.Receipts {
		if p, ok := cuda.ProblemOf(r); ok {
			measured[p] = append(measured[p], r)
		}
	}
	runner, seen := &cuda.Runner{}, map[string]bool{}
	for _, cell := range cells {
		p, conditions, err := runner.Problem(cell.Settings)
		key := fmt.Sprintf("%q", conditions)
		if err != nil { // heads that do not divide
			if warning := "cells are left out: " + err.Error(); !slices.Contains(c.Warnings, warning) {
				c.Warnings = append(c.Warnings, warning)
			}
			continue
		}
		if seen[key] { // with another build
			continue
		}
		seen[key], conditions["runner"] = true, cuda.Name
		rows = append(rows, c.rowsOf(p, conditions, measured[p.Resolved()])...)
	}
	return append(rows, c.llamaBenchRows()...), nil
}

func (c *Chart) newRow(conditions receipts.Conditions) Row {
	row := Row{Conditions: conditions}
	if c.GPU.Name != "" {
		row.GPU = &c.GPU.Name
	}
	return row
}

func (c *Chart) rowsOf(p kernels.Problem, conditions receipts.Conditions, measured []receipts.Receipt) (rows []Row) {
	work, roof, row := cuda.WorkOf(p), c.roof(p.Precision), c.newRow(conditions)
	if row.Point = roofline.Place(work, 0, roof); row.CeilingTFLOPS != nil {
		row.LeastLatencyUS = new(work.FLOPs / *row.CeilingTFLOPS / 1e6)
	}
	if slices.Contains(kernels.Backends, p.Backend) {
		if bytes, err := p.Memory(c.Device); err == nil {
			row.MemoryGB = new(float64(bytes) / receipts.BytesPerGB)
		}
		if _, err := p.Plan(c.Device); err != nil {
			row.Skipped = new(err.Error())
		}
	}
	for _, run := range newestRuns(measured, func(r receipts.Receipt) string { return r.Conditions["build"] }) {
		tokensPerSecond := stats.MedianOf(run, func(r receipts.Receipt) *float64 { return r.Value })
		if tokensPerSecond == nil || *tokensPerSecond <= 0 {
			continue
		}
		timed, seconds := row, float64(p.Batch)*float64(p.QueryLen) / *tokensPerSecond
		timed.Conditions = conditions.With()
		timed.Conditions.Set("build", run[0].Conditions["build"])
		timed.Point, timed.LatencyUS, timed.Run = roofline.Place(work, seconds, roof), new(seconds*1e6), &run[0].Run
		if timed.MFUPercent = timed.Point.MFUPercent(); timed.Conditions["build"] != cuda.Builtin {
			timed.MemoryGB, timed.Skipped = run[0].PeakMemGB, nil
		}
		rows = append(rows, timed)
	}
	if len(rows) == 0 {
		return []Row{row}
	}
	return rows
}

// llamaBenchRows stand under the FP16 roof, whatever their quant.
func (c *Chart) llamaBenchRows() (rows []Row) {
	placed := slices.DeleteFunc(slices.Clone(c.Receipts), func(r receipts.Receipt) bool {
		_, ok := roofline.Observed(r.Observations)
		return !ok || r.Conditions["runner"] != llamabench.Name
	})
	for _, run := range newestRuns(placed, func(r receipts.Receipt) string {
		return fmt.Sprintf("%q %q", r.Lane, r.Conditions.Of(receipts.Workload).Significant())
	}) {
		point, _ := roofline.Observed(run[0].Observations)
		point.TFLOPS = stats.MedianOf(run, func(r receipts.Receipt) *float64 {
			own, _ := roofline.Observed(r.Observations)
			return own.TFLOPS
		})
		row := c.newRow(run[0].Conditions.Of(receipts.Workload).Significant())
		row.Conditions.Set("build", run[0].Conditions["build"])
		row.Point, row.MemoryGB, row.Run = point.Under(c.roof(kernels.FP16)), run[0].PeakMemGB, &run[0].Run
		row.MFUPercent = row.Point.MFUPercent()
		rows = append(rows, row)
	}
	return rows
}

// newestRuns groups receipts by a key, and keeps of each group those of its newest run on one card.
func newestRuns(newestFirst []receipts.Receipt, keyOf func(receipts.Receipt) string) (runs [][]receipts.Receipt) {
	positions := map[string]int{}
	for _, r := range newestFirst {
		switch at, seen := positions[keyOf(r)]; {
		case r.Retracted != "":
		case !seen:
			positions[keyOf(r)], runs = len(runs), append(runs, []receipts.Receipt{r})
		case runs[at][0].Run == r.Run && len(receipts.Varying(runs[at][0].Conditions, r.Conditions)) == 0:
			runs[at] = append(runs[at], r)
		}
	}
	slices.SortStableFunc(runs, func(a, b []receipts.Receipt) int { return cmp.Compare(keyOf(a[0]), keyOf(b[0])) })
	return runs
}
