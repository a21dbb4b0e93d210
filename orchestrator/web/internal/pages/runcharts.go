package pages

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/kernels/roofline"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// runCharts draws one group of a run's attention curves or ladders: the wanted
// one, or else the first. data is that of the run's report.
func runCharts(run string, data any, wanted string) (groups *facet, charts []*chart.Drawing) {
	var plots []chart.Plot
	switch rows := data.(type) {
	case []report.AttentionPoint:
		groups, rows = choose(slices.Clone(rows), func(p report.AttentionPoint) string { return p.Group }, wanted)
		plots = attentionPlots(run, rows)
	case []report.Rung:
		groups, rows = choose(rows, func(r report.Rung) string { return r.Group }, wanted)
		plots = ladderPlots(run, rows)
	}
	return groups, slices.DeleteFunc(mapped(plots, chart.Plot.Draw), func(d *chart.Drawing) bool { return d == nil })
}

func choose[T any](items []T, groupOf func(T) string, wanted string) (*facet, []T) {
	groups := lo.PartitionBy(items, groupOf)
	if len(groups) == 1 {
		return nil, items
	}
	names := mapped(groups, func(own []T) string { return groupOf(own[0]) })
	chosen := max(0, slices.Index(names, wanted))
	return &facet{Key: "group", Chosen: names[chosen], Values: names}, groups[chosen]
}

func receiptsLink(run string, conditions receipts.Conditions) string {
	return address("/receipts", "q", selectorOf(cellOf(conditions).With(receipts.Conditions{"run": run})))
}

func ladderPlots(run string, rungs []report.Rung) []chart.Plot {
	plot := func(title string, x, y chart.Axis, place func(report.Rung) (x, y *float64)) chart.Plot {
		lines := []chart.Line{{Name: "unbeaten"}, {Name: "beaten by another quant", Guide: true, Hollow: true}, {Name: "not judged", Style: 1, Guide: true, Hollow: true}}
		for _, rung := range rungs {
			x, y := place(rung)
			if x == nil || y == nil {
				continue
			}
			line := &lines[0]
			if rung.Unbeaten == nil {
				line = &lines[2]
			} else if !*rung.Unbeaten {
				line = &lines[1]
			}
			line.Points = append(line.Points, chart.Point{X: *x, Y: *y, Label: rung.Quant, Tip: rungTip(rung), Link: receiptsLink(run, rung.Conditions)})
		}
		return chart.Plot{Title: title, X: x, Y: y, Lines: lines}
	}
	size, perGB := chart.Axis{Title: "file size (GB)"}, 1.0
	if lo.FromPtr(rungs[0].SizeGB) < 1 {
		size.Title, perGB = "file size (MB)", 1024
	}
	sizeOf := func(r report.Rung) *float64 {
		if r.SizeGB == nil {
			return nil
		}
		return new(*r.SizeGB * perGB)
	}
	speed := chart.Axis{Title: axisTitle(receipts.TokensPerSecond, receipts.Higher)}
	loss := chart.Axis{Title: "KL divergence (nats; lower is better)", Scale: chart.Log}
	if slices.ContainsFunc(rungs, func(r report.Rung) bool { return r.LossMeaningless }) {
		loss.Title = "KL divergence (nats; meaningless on random weights)"
	}
	// A logarithmic axis would lose the source model, whose loss is 0.
	if slices.ContainsFunc(rungs, func(r report.Rung) bool { return r.KLDivergence != nil && *r.KLDivergence <= 0 }) {
		loss.Scale = chart.Linear
	}
	return []chart.Plot{
		plot("Generation speed against size", size, speed, func(r report.Rung) (x, y *float64) { return sizeOf(r), r.Generation }),
		plot("Prompt speed against size", size, speed, func(r report.Rung) (x, y *float64) { return sizeOf(r), r.Prompt }),
		plot("Generation speed against loss", loss, speed, func(r report.Rung) (x, y *float64) { return r.KLDivergence, r.Generation }),
		plot("Loss against size", size, loss, func(r report.Rung) (x, y *float64) { return sizeOf(r), r.KLDivergence }),
	}
}

func rungTip(r report.Rung) string {
	lines := []string{joined(", ", r.Quant, report.Size(r.SizeGB))}
	for _, test := range report.RungTests([]report.Rung{r}) {
		lines = append(lines, test+": "+measure(new(r.Speeds[test]), receipts.TokensPerSecond))
	}
	if r.KLDivergence != nil {
		lines = append(lines, "KL divergence: "+report.Number(r.KLDivergence))
	}
	return joined("\n", lines...)
}

func attentionPlots(run string, points []report.AttentionPoint) []chart.Plot {
	slices.SortStableFunc(points, func(a, b report.AttentionPoint) int { return cmp.Compare(a.Backend, b.Backend) })
	plot := func(title string, y chart.Axis, of func(report.AttentionPoint) *float64, unit string) chart.Plot {
		p := chart.Plot{Title: title, X: chart.Axis{Title: "KV length (tokens)", Scale: chart.Doubling}, Y: y}
		for i, own := range lo.PartitionBy(points, func(p report.AttentionPoint) string { return p.Backend }) {
			line := chart.Line{Name: own[0].Backend, Style: i, Joined: true}
			for _, point := range own {
				if value := of(point); value != nil {
					tip := fmt.Sprintf("%s at %d tokens: %s", point.Backend, point.KVLen, measure(value, unit))
					line.Points = append(line.Points, chart.Point{X: float64(point.KVLen), Y: *value, Tip: tip, Link: receiptsLink(run, point.Conditions)})
				}
			}
			p.Lines = append(p.Lines, line)
		}
		return p
	}
	speed := chart.Axis{Title: axisTitle(points[0].Metric, points[0].Better), Scale: chart.Log}
	return []chart.Plot{
		plot("Speed against length", speed, func(p report.AttentionPoint) *float64 { return p.Value }, points[0].Metric),
		plot("Peak memory against length", chart.Axis{Title: "GB", Scale: chart.Log}, func(p report.AttentionPoint) *float64 { return p.PeakMemGB }, "GB"),
	}
}

// A dot is a receipt's place under a roof.
type dot struct {
	receipts.Receipt
	roofline.Point
}

// rooflines draws a chart for each roof, with each cell's median launch.
func rooflines(all []receipts.Receipt) (charts []*chart.Drawing) {
	tflops := func(r receipts.Receipt) float64 {
		observed, _ := r.Observations["tflops"].(float64)
		return observed
	}
	all = slices.DeleteFunc(slices.Clone(all), func(r receipts.Receipt) bool { return r.Status != receipts.OK || r.Retracted != "" || tflops(r) == 0 })
	var dots []dot
	for _, own := range report.Cells(all) {
		slices.SortFunc(own, func(a, b receipts.Receipt) int { return cmp.Compare(tflops(a), tflops(b)) })
		median := own[len(own)/2]
		if point, ok := roofline.Observed(median.Observations); ok {
			dots = append(dots, dot{median, point})
		}
	}
	// Measured ceilings vary a little from launch to launch, so a roof is known by what it belongs to.
	for _, own := range lo.PartitionBy(dots, func(d dot) string { return roofName(d.Conditions) }) {
		if drawing := rooflinePlot(own).Draw(); drawing != nil {
			charts = append(charts, drawing)
		}
	}
	return charts
}

func roofName(conditions receipts.Conditions) string {
	return joined(", ", conditions["gpu"], conditions["precision"])
}

func rooflinePlot(dots []dot) chart.Plot {
	plot := chart.Plot{
		Title: joined(": ", "Roofline", roofName(dots[0].Conditions)),
		X:     chart.Axis{Title: "arithmetic intensity (FLOPs per byte)", Scale: chart.Log}, Y: chart.Axis{Title: "TFLOPS", Scale: chart.Log},
	}
	if roof := dots[0].Point; lo.FromPtr(roof.PeakTFLOPS) > 0 && lo.FromPtr(roof.PeakGBPerSec) > 0 {
		intensities := mapped(dots, func(d dot) float64 { return d.Intensity })
		slope := *roof.PeakGBPerSec / 1000
		ridge := *roof.PeakTFLOPS / slope
		left, right := min(slices.Min(intensities), ridge/2)/1.5, max(slices.Max(intensities), ridge*2)*1.5
		plot.Lines = append(plot.Lines, chart.Line{
			Name: fmt.Sprintf("roof: %s GB/s, %s TFLOPS", report.Number(roof.PeakGBPerSec), report.Number(roof.PeakTFLOPS)), Guide: true, Bare: true,
			Points: []chart.Point{{X: left, Y: left * slope}, {X: ridge, Y: *roof.PeakTFLOPS}, {X: right, Y: *roof.PeakTFLOPS}},
		})
	}
	kind := func(d dot) string { return cmp.Or(d.Conditions["attention"], d.Conditions["test"]) }
	slices.SortStableFunc(dots, func(a, b dot) int { return cmp.Compare(kind(a), kind(b)) })
	for i, own := range lo.PartitionBy(dots, kind) {
		plot.Lines = append(plot.Lines, chart.Line{Name: kind(own[0]), Style: i, Points: mapped(own, func(d dot) chart.Point {
			tip := fmt.Sprintf("%s\n%s TFLOPS", cmp.Or(d.Label, titleOf(d.Conditions)), report.Number(d.TFLOPS))
			if d.CeilingPercent != nil {
				tip += fmt.Sprintf(", %.0f%% of the roof", *d.CeilingPercent)
			}
			return chart.Point{X: d.Intensity, Y: *d.TFLOPS, Tip: tip, Link: receiptLink(d.ID)}
		})})
	}
	return plot
}
