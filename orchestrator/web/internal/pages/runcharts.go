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

// A chartGroup holds the charts of one ladder, or of one set of curves.
type chartGroup struct {
	name  string
	plots []chart.Plot
}

// A linker returns the address of a point's receipts.
type linker func(receipts.Conditions) string

func groupsBy[T any](items []T, nameOf func(T) string, link linker, plot func(linker, []T) []chart.Plot) []chartGroup {
	return mapped(lo.PartitionBy(items, nameOf), func(own []T) chartGroup { return chartGroup{nameOf(own[0]), plot(link, own)} })
}

func chartGroups(r report.Report, link linker) []chartGroup {
	switch rows := lo.Ternary(r.Drawn != nil, r.Drawn, r.Data).(type) {
	case []report.AttentionPoint:
		return groupsBy(rows, func(p report.AttentionPoint) string { return p.Group }, link, attentionPlots)
	case []report.Rung:
		return groupsBy(rows, func(r report.Rung) string { return r.Group }, link, ladderPlots)
	case []report.CurvePoint:
		return groupsBy(rows, func(p report.CurvePoint) string { return p.Group }, link, curvePlots)
	case []report.Peak:
		return groupsBy(rows, func(p report.Peak) string { return p.Group }, link, peakPlots)
	case []report.Load:
		return []chartGroup{{plots: loadPlots(link, rows)}}
	}
	return nil
}

// chartsOf draws the wanted group of a report's charts, or else the first. Its points link to their receipts within a scope.
func chartsOf(r report.Report, scope receipts.Conditions, wanted string) (choice *facet, charts []*chart.Drawing) {
	groups := chartGroups(r, func(point receipts.Conditions) string {
		return address("/receipts", "q", selectorOf(cellOf(point).With(scope)))
	})
	if len(groups) == 0 {
		return nil, nil
	}
	names := mapped(groups, func(g chartGroup) string { return g.name })
	chosen := max(0, slices.Index(names, wanted))
	if len(groups) > 1 {
		choice = &facet{Key: "group", Chosen: names[chosen], Values: names}
	}
	return choice, slices.DeleteFunc(mapped(groups[chosen].plots, chart.Plot.Draw), func(d *chart.Drawing) bool { return d == nil })
}

func ladderPlots(link linker, rungs []report.Rung) []chart.Plot {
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
			line.Points = append(line.Points, chart.Point{X: *x, Y: *y, Label: rung.Quant, Tip: rungTip(rung), Link: link(rung.Conditions)})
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
	// The source model's loss is 0, for which the axis has no place.
	lossless := ""
	if rung, found := lo.Find(rungs, func(r report.Rung) bool { return r.KLDivergence != nil && *r.KLDivergence <= 0 }); found {
		lossless = " (" + rung.Quant + " has none)"
	}
	return []chart.Plot{
		plot("Generation speed against size", size, speed, func(r report.Rung) (x, y *float64) { return sizeOf(r), r.Generation }),
		plot("Prompt speed against size", size, speed, func(r report.Rung) (x, y *float64) { return sizeOf(r), r.Prompt }),
		plot("Generation speed against loss"+lossless, loss, speed, func(r report.Rung) (x, y *float64) { return r.KLDivergence, r.Generation }),
		plot("Loss against size"+lossless, size, loss, func(r report.Rung) (x, y *float64) { return sizeOf(r), r.KLDivergence }),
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

func attentionPlots(link linker, points []report.AttentionPoint) []chart.Plot {
	slices.SortStableFunc(points, func(a, b report.AttentionPoint) int { return cmp.Compare(a.Backend, b.Backend) })
	plot := func(title string, y chart.Axis, of func(report.AttentionPoint) *float64, unit string) chart.Plot {
		p := chart.Plot{Title: title, X: chart.Axis{Title: "KV length (tokens)", Scale: chart.Doubling}, Y: y}
		for i, own := range lo.PartitionBy(points, func(p report.AttentionPoint) string { return p.Backend }) {
			line := chart.Line{Name: own[0].Backend, Style: i, Joined: true}
			for _, point := range own {
				if value := of(point); value != nil {
					tip := fmt.Sprintf("%s at %d tokens: %s", point.Backend, point.KVLen, measure(value, unit))
					line.Points = append(line.Points, chart.Point{X: float64(point.KVLen), Y: *value, Tip: tip, Link: link(point.Conditions)})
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
