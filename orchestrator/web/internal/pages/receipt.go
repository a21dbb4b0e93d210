package pages

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

type receiptView struct {
	receipts.Receipt
	About     string
	Badge     *badge
	Actions   []link
	Tiles     []tile
	Facts     []fact
	Samples   *chart.Drawing
	Telemetry []*chart.Drawing
	Groups    []group
	Observed  []fact
	Command   string
	Streams   []stream
}

type stream struct{ Title, Size, Text string }

func (v visit) receipt() (page, error) {
	r, err := v.db.Get(v.Context(), v.named("id"))
	if err != nil {
		return page{}, orNotFound(err)
	}
	if v.query.Has("o") {
		return v.downloadOf(report.Show(r, true))
	}
	series, err := v.db.SeriesOfReceipt(v.Context(), r.ID)
	if err != nil {
		return page{}, err
	}
	view := receiptView{
		Receipt: r, About: joined(" · ", settingsOf(r.Conditions), machineOf(r.Conditions)), Badge: statusOf(r), Tiles: receiptTiles(r),
		Samples: samplesChart(r), Telemetry: telemetryCharts(r.Telemetry), Groups: groupsOf(r.Conditions), Observed: observedFacts(r.Observations),
	}
	if series != "" {
		view.Actions = append(view.Actions, link{Text: "Series", Link: seriesLink(series)})
	}
	if compare, err := v.compareWithRunBefore(r, series); err != nil {
		return page{}, err
	} else if compare != "" {
		view.Actions = append(view.Actions, link{Text: "Compare with the run before", Link: compare})
	}
	view.Actions = append(view.Actions, link{Text: "JSON", Link: v.here("o", "json")})
	var round string
	if r.Round != nil {
		round = strconv.Itoa(*r.Round)
	}
	view.Facts = known(
		fact{"id", cell{Text: r.ID, Code: true}}, fact{"run", cell{Text: r.Run, Link: runLink(r.Run), Code: true}}, fact{"round", cell{Text: round}},
		fact{"measured", cell{Text: cmp.Or(clock(r.MeasuredAt), "undated")}}, fact{"label", cell{Text: r.Label}}, fact{"metric", cell{Text: r.Metric}},
		fact{"value", cell{Text: report.Exact(r.Value)}}, fact{"note", cell{Text: r.Note}})
	if len(r.Command) > 0 {
		view.Command = report.CommandLine(r.Env, r.Command)
	}
	for _, s := range []stream{{Title: "Standard output", Text: r.Stdout}, {Title: "Standard error", Text: r.Stderr}} {
		if s.Text = strings.TrimRight(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(s.Text), "\n"); s.Text != "" {
			s.Size = report.Count(strings.Count(s.Text, "\n")+1, "line")
			view.Streams = append(view.Streams, s)
		}
	}
	return page{template: "receipt", Title: cmp.Or(titleOf(r.Conditions), r.Label, r.ID), Body: view}, nil
}

// compareWithRunBefore returns the address of the comparison of a receipt's
// series with the same in the run before, or "" if there is no such run.
func (v visit) compareWithRunBefore(r receipts.Receipt, series string) (string, error) {
	before, err := v.db.RunBefore(v.Context(), r.Run)
	if before == "" {
		return "", err
	}
	return compareLink(receipts.Conditions{"run": before}, receipts.Conditions{"run": r.Run}, inSeries(series)), nil
}

func statusOf(r receipts.Receipt) *badge {
	if r.Retracted != "" {
		return badgeOf("retracted")
	}
	return badgeOf(string(r.Status))
}

func receiptTiles(r receipts.Receipt) (tiles []tile) {
	add := func(name string, value *float64, unit, detail string) {
		if value != nil {
			tiles = append(tiles, tile{Name: name, Value: report.Number(value) + unit, Detail: detail})
		}
	}
	add("Result", r.Value, " "+report.Unit(r.Metric), string(r.Better)+" is better")
	if r.PeakMemGB != nil {
		tiles = append(tiles, tile{Name: "Peak memory", Value: report.Size(r.PeakMemGB)})
	}
	add("MFU", r.MFUPercent, "%", "of the peak FLOPS")
	for _, shown := range [][3]string{{"Latency", "latency_us", " µs"}, {"Efficiency", "tokens_per_joule", " tokens/J"}, {"The launch took", "wall_seconds", " s"}} {
		if value, ok := r.Observations[shown[1]].(float64); ok {
			add(shown[0], &value, shown[2], "")
		}
	}
	return tiles
}

func observedFacts(observations map[string]any) []fact {
	return mapped(slices.Sorted(maps.Keys(observations)), func(name string) fact {
		text, isText := observations[name].(string)
		if !isText {
			var encoded strings.Builder
			encoder := json.NewEncoder(&encoded)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(observations[name]) // it came from JSON
			text = strings.TrimSpace(encoded.String())
		}
		return fact{name, cell{Text: text}}
	})
}

// mostMarks is how many points of a line are drawn one by one. More make a bare line.
const mostMarks = 1200

func samplesChart(r receipts.Receipt) *chart.Drawing {
	if len(r.Samples) == 0 {
		return nil
	}
	samples := chart.Line{Name: "sample", Bare: len(r.Samples) > mostMarks}
	for i, sample := range r.Samples {
		samples.Points = append(samples.Points, chart.Point{X: float64(i + 1), Y: sample, Tip: fmt.Sprintf("Sample %d: %s", i+1, measure(&sample, r.Metric))})
	}
	plot := chart.Plot{
		Title: "Samples", X: chart.Axis{Title: "repetition within the launch", Whole: true}, Y: chart.Axis{Title: axisTitle(r.Metric, r.Better)},
		Lines: []chart.Line{samples},
	}
	if r.Value != nil {
		plot.Y.Include = []float64{*r.Value * 0.99, *r.Value * 1.01}
		plot.Lines = slices.Insert(plot.Lines, 0, chart.Line{
			Name: "the receipt's value", Bare: true, Guide: true, Style: 4, Points: []chart.Point{{X: 1, Y: *r.Value}, {X: float64(len(r.Samples)), Y: *r.Value}},
		})
	}
	return plot.Draw()
}

func telemetryCharts(readings []receipts.Reading) (charts []*chart.Drawing) {
	gpus := lo.PartitionBy(readings, func(r receipts.Reading) int { return r.GPU })
	for _, quantity := range []struct {
		title, unit string
		of          func(receipts.Reading) *float64
	}{
		{"Temperature", "°C", func(r receipts.Reading) *float64 { return r.TemperatureC }},
		{"Clock", "MHz", func(r receipts.Reading) *float64 { return r.ClockMHz }},
		{"Power", "W", func(r receipts.Reading) *float64 { return r.PowerW }},
		{"Memory in use", "GB", func(r receipts.Reading) *float64 { return r.MemoryGB }},
	} {
		plot := chart.Plot{Title: quantity.title, X: chart.Axis{Title: "seconds from the launch's start", Include: []float64{0}}, Y: chart.Axis{Title: quantity.unit}}
		for i, own := range gpus {
			line := chart.Line{Style: i, Joined: true, Bare: len(own) > 20}
			if len(gpus) > 1 {
				line.Name = fmt.Sprint("GPU ", own[0].GPU)
			}
			for _, reading := range own {
				if value := quantity.of(reading); value != nil {
					tip := fmt.Sprintf("%s %s at %.1f s", report.Number(value), quantity.unit, reading.Seconds)
					line.Points = append(line.Points, chart.Point{X: reading.Seconds, Y: *value, Tip: tip})
				}
			}
			plot.Lines = append(plot.Lines, line)
		}
		if drawing := plot.Draw(); drawing != nil {
			charts = append(charts, drawing)
		}
	}
	return charts
}
