package cuda

import (
	"maps"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/roofline"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/cuda/internal/child"
	"github.com/benchd-dev/benchd/runners/process"
)

// Observations that are read back from receipts.
const (
	ObservedLatency = "latency_us"
	ObservedCopy    = "copy_gb_per_sec"
	observedMMA     = "mma_tflops"
	observedEmpty   = "empty_kernel_us"
)

func reportsIn(output string) (reports []child.Report) {
	for line := range strings.Lines(output) {
		if report, ok := child.ParseReport(line); ok {
			reports = append(reports, report)
		}
	}
	return reports
}

// onlyReport returns what a child said of its one problem, or a report of how it failed to.
func onlyReport(outcome process.Outcome) child.Report {
	reports := reportsIn(outcome.Stdout)
	switch {
	case outcome.TimedOut:
		return child.Report{Status: receipts.Timeout, Reason: outcome.Err.Error()}
	case outcome.Err != nil:
		return child.Report{Status: receipts.Failed, Reason: "the child process failed: " + outcome.Failure().Error()}
	case len(reports) == 0:
		return child.Report{Status: receipts.Failed, Reason: "the build printed no report; a build of the cuda runner is builtin, torch, a .cu, .ptx or .py file, or another benchd"}
	}
	return reports[len(reports)-1]
}

// WorkOf returns the least that any backend has to do for a problem.
func WorkOf(p kernels.Problem) roofline.Work {
	return roofline.Work{FLOPs: p.FLOPs(), Bytes: p.Traffic()}
}

func measuredRoof(report child.Report) roofline.Roof {
	return roofline.Roof{TFLOPS: plausible(report.MMATFLOPS), GBPerSec: plausible(report.CopyGBPerSec), Source: roofline.Measured}
}

// plausible returns 0 for a figure so far out that what is made from it could overflow, and cost the receipt.
func plausible(figure float64) float64 {
	if figure < 1e-9 || figure > 1e9 {
		return 0
	}
	return figure
}

// MeasuredRoof returns the ceilings that a receipt's launch measured, for its precision.
func MeasuredRoof(r receipts.Receipt) roofline.Roof {
	tflops, _ := r.Observations[observedMMA].(float64)
	// Receipts from before the empty kernel was timed credited widened FP8 with products that the assembler had merged.
	if r.Observations["fp8_native"] == false && r.Observations[observedEmpty] == nil {
		tflops = 0
	}
	bandwidth, _ := r.Observations[ObservedCopy].(float64)
	return roofline.Roof{TFLOPS: plausible(tflops), GBPerSec: plausible(bandwidth), Source: roofline.Measured}
}

func resultOf(outcome process.Outcome, p kernels.Problem, table roofline.Table) runners.Result {
	report := onlyReport(outcome)
	if report.Status == receipts.OK && (report.Accuracy == nil || len(report.Seconds) == 0 || slices.ContainsFunc(report.Seconds, func(s float64) bool { return plausible(s) == 0 })) {
		report.Status, report.Reason = receipts.Failed, "the build's report lacks the check of its output, or its times"
	}
	r := receipts.Receipt{
		Status: report.Status, Reason: report.Reason, Metric: receipts.TokensPerSecond, Better: receipts.Higher, Warnings: report.Warnings,
		Conditions: receipts.Conditions{"test": test}, Observations: map[string]any{},
	}
	r.Conditions.Set("backends", report.Backends)
	maps.Copy(r.Observations, report.Observations)
	if accuracy := report.Accuracy; accuracy != nil {
		r.Observations["max_error"], r.Observations["tolerance_used"], r.Observations["rows_checked"] = accuracy.MaxError, accuracy.ToleranceUsed, accuracy.Rows
	}
	if report.Status != receipts.OK {
		return runners.Result{Receipt: r}
	}

	seconds, tokens := child.Typical(report.Seconds), float64(p.Batch)*float64(p.QueryLen)
	r.Value = new(tokens / seconds)
	for _, sample := range report.Seconds {
		r.Samples = append(r.Samples, tokens/sample)
	}
	if len(report.ClocksMHz) == len(report.Seconds) {
		r.Observations["sample_sm_mhz"] = report.ClocksMHz
	}
	if report.PeakBytes > 0 {
		r.PeakMemGB = new(float64(report.PeakBytes) / receipts.BytesPerGB)
	}
	gpu, _ := table.Named(report.GPU.Name)
	point := roofline.Place(WorkOf(p), seconds, gpu.Roof(string(p.Precision)).Or(measuredRoof(report)))
	r.MFUPercent = point.MFUPercent()
	maps.Copy(r.Observations, point.Observations())
	for key, value := range map[string]float64{
		ObservedLatency: seconds * 1e6, ObservedCopy: report.CopyGBPerSec, observedMMA: report.MMATFLOPS,
		observedEmpty: 1e6 * plausible(report.EmptySeconds),
	} {
		if value > 0 {
			r.Observations[key] = value
		}
	}
	if point.CeilingPercent != nil && *point.CeilingPercent > 100 && gpu.Name != "" {
		r.Warnings = append(r.Warnings, "it ran faster than the table's ceilings allow; check this GPU's figures")
	}
	return runners.Result{Receipt: r}
}
