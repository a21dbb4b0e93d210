package pages

import (
	"bytes"
	"errors"
	"html/template"
	"io"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// A file is a report that stands alone.
type file struct {
	report.Report
	Verdicts *verdictsView
	Table    table
	Charts   []*chart.Drawing
	Facts    []fact
	Style    template.CSS
	Script   template.JS
	// These lay out an SVG, in pixels. Tops has one for each chart, or each row of a forest.
	Tops   []int
	Height int
}

// mostCharts bounds a file, and these are the heights in an SVG that its template draws to.
const (
	mostCharts                               = 48
	headlineHeight, chartHeight, entryHeight = 64, 330, 20
	forestRowHeight                          = 48
)

// Publish writes a report as HTML or as SVG.
func Publish(w io.Writer, r report.Report, format report.Format) error {
	asset := func(name string) string { return string(lo.Must(files.ReadFile("static/" + name))) }
	f := file{Report: r, Facts: factsOf(r.Details), Style: template.CSS(asset("site.css") + asset("charts.css")), Script: template.JS(asset("site.js")), Height: headlineHeight} //nolint:gosec // these are embedded
	f.Table = tableOf("Results", r.Table)
	if note := cutNote(len(r.Table.Rows)); note != "" {
		f.Notes = append(slices.Clip(f.Notes), note)
	}
	if _, compares := r.Drawn.([]receipts.Comparison); compares {
		f.Verdicts = verdictsOf(r, 0)
		for range lo.FromPtr(f.Verdicts.Forest).Rows {
			f.Tops, f.Height = append(f.Tops, f.Height), f.Height+forestRowHeight
		}
	}
	undrawn := 0
	for _, group := range chartGroups(r, func(receipts.Conditions) string { return "" }) {
		for _, plot := range group.plots {
			plot.Title = joined(": ", plot.Title, group.name)
			if drawing := plot.Draw(); drawing != nil && len(f.Charts) == mostCharts {
				undrawn++
			} else if drawing == nil && len(plot.Events) > 0 {
				f.Warnings = append([]string{"nothing worked, so there is no chart of " + plot.Title}, f.Warnings...)
			} else if drawing != nil {
				f.Charts, f.Tops, f.Height = append(f.Charts, drawing), append(f.Tops, f.Height), f.Height+chartHeight+entryHeight*len(drawing.Legend)
			}
		}
	}
	// These are warnings, since an SVG shows no notes.
	if undrawn > 0 {
		f.Warnings = append([]string{"left out for want of room: " + report.Count(undrawn, "chart") + "; narrow the report with a selector"}, f.Warnings...)
	}
	if format == report.SVG && len(f.Tops) == 0 {
		return errors.New("this report has no chart; choose an axis with --x, or write it with -o html")
	}
	var drawn bytes.Buffer
	if err := templates()["report"].ExecuteTemplate(&drawn, "file."+string(format), f); err != nil {
		return err
	}
	_, err := w.Write(spelledOut(drawn.Bytes()))
	return err
}
