package pages

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

func curvePlots(link linker, points []report.CurvePoint) []chart.Plot {
	first := points[0]
	plot := chart.Plot{
		Title: report.Unit(first.Metric) + " against " + first.Key,
		X:     chart.Axis{Title: first.Axis(), Whole: !slices.ContainsFunc(points, func(p report.CurvePoint) bool { return p.X != math.Trunc(p.X) })}, Y: chart.Axis{Title: axisTitle(first.Metric, first.Better), Include: []float64{0}},
	}
	// Values that double would crowd the left of a linear axis.
	if xs := lo.Uniq(mapped(points, func(p report.CurvePoint) float64 { return p.X })); len(xs) > 2 && xs[0] > 0 && xs[len(xs)-1]-xs[len(xs)-2] > 2*(xs[1]-xs[0]) {
		plot.X.Scale = chart.Doubling
	}
	for i, own := range lo.PartitionBy(points, func(p report.CurvePoint) string { return p.Curve }) {
		line := chart.Line{Name: own[0].Curve, Style: i, Joined: true}
		for _, p := range own {
			tip := joined(", ", p.Curve, p.Key+"="+report.Exact(&p.X))
			if p.Value == nil {
				plot.Events = append(plot.Events, chart.Event{Kind: chart.Failure, Name: "no result", X: p.X, Tip: tip + ": " + lo.FirstOrEmpty(p.Failures), Link: link(p.Conditions)})
				continue
			}
			line.Points = append(line.Points, chart.Point{
				X: p.X, Y: *p.Value, Low: lo.FromPtr(p.Low), High: lo.FromPtr(p.High), Link: link(p.Conditions),
				Tip: fmt.Sprintf("%s: %s in %s", tip, measure(p.Value, p.Metric), report.Count(p.Launches, "launch")),
			})
		}
		plot.Lines = append(plot.Lines, line)
	}
	return []chart.Plot{plot}
}

// peakPlots draws a tuning, with a chart for each setting.
func peakPlots(link linker, peaks []report.Peak) []chart.Plot {
	return mapped(lo.PartitionBy(peaks, func(p report.Peak) string { return p.Key }), func(own []report.Peak) chart.Plot {
		plot := curvePlots(link, mapped(own, func(p report.Peak) report.CurvePoint { p.Curve = ""; return p.CurvePoint }))[0]
		plot.Title = "The best " + report.Unit(own[0].Metric) + " found at each " + own[0].Key
		for i, p := range lo.Filter(own, func(p report.Peak, _ int) bool { return p.Value != nil }) {
			// The best of several lucky draws has no interval that would hold.
			point := &plot.Lines[0].Points[i]
			point.Low, point.High, point.Tip = 0, 0, joined("\n", point.Tip, p.Curve)
		}
		return plot
	})
}

// loadPlots draws each latency against throughput, with a curve for each server and the slo's limit.
func loadPlots(link linker, loads []report.Load) []chart.Plot {
	throughput := report.ServingMetrics()[0]
	return mapped(report.ServingMetrics()[1:], func(metric string) chart.Plot {
		plot := chart.Plot{
			Title: metric + " against throughput",
			X:     chart.Axis{Title: axisTitle(throughput, receipts.Higher)}, Y: chart.Axis{Title: axisTitle(metric, receipts.Lower), Include: []float64{0}},
		}
		var rates []float64
		for i, own := range lo.PartitionBy(loads, func(l report.Load) string { return l.Group }) {
			line := chart.Line{Name: own[0].Group, Style: i, Joined: true}
			for _, l := range lo.Filter(own, func(l report.Load, _ int) bool { return l.Medians[metric] > 0 && l.Medians[throughput] > 0 }) {
				name := l.Key + "=" + report.Exact(&l.Amount)
				rates, line.Points = append(rates, l.Medians[throughput]), append(line.Points, chart.Point{
					X: l.Medians[throughput], Y: l.Medians[metric], Label: name, Link: link(l.Conditions),
					Tip: joined("\n", joined(", ", l.Group, name), measure(new(l.Medians[metric]), metric), measure(new(l.Medians[throughput]), throughput)),
				})
			}
			plot.Lines = append(plot.Lines, line)
		}
		if limit := cmp.Or(mapped(loads, func(l report.Load) float64 { return l.Limits[metric] })...); limit > 0 && len(rates) > 0 {
			plot.Lines = append(plot.Lines, chart.Line{Name: "the slo", Guide: true, Bare: true, Style: 1, Points: []chart.Point{{X: 0.95 * slices.Min(rates), Y: limit}, {X: 1.05 * slices.Max(rates), Y: limit}}})
		}
		return plot
	})
}
