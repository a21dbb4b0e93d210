package pages

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

type seriesView struct {
	About         string
	Actions       []link
	Ranges        []link
	Tiles         []tile
	Chart, Memory *chart.Drawing
	// Hint says why the chart has no band, or no marks.
	Hint        string
	Alerts      []alertRow
	Steps, Runs table
	Pages       []link
	Groups      []group
}

func (v visit) series() (page, error) {
	series, err := v.db.Series(v.Context(), v.named("id"))
	if err != nil {
		return page{}, orNotFound(err)
	}
	alerts, err := tracking.BrowseAlerts(v.Context(), v.db, tracking.AlertFilter{Series: series.ID}, 0, rowsShown)
	if err != nil {
		return page{}, err
	}
	t := timeline{Series: series, levels: tracking.BandsOf(series), steps: tracking.StepsOf(series, receipts.DefaultMarginPct)}
	latest := series.Conditions
	if len(series.Points) > 0 {
		newest := series.Points[len(series.Points)-1]
		t.to, latest = newest.At, latest.With(newest.Conditions)
	}
	if days := v.param("days"); days != "" {
		n, err := strconv.ParseUint(days, 10, 16)
		if err != nil {
			return page{}, refuse("days is %q; write how many days to show, such as 90", days)
		}
		t.from = t.to.AddDate(0, 0, -int(n))
	}
	view := seriesView{
		About:   joined(" · ", machineOf(latest), settingsOf(series.Conditions)),
		Actions: []link{{Text: "Receipts", Link: address("/receipts", "q", selectorOf(inSeries(series.ID)))}},
		Ranges:  v.tabs("days", "All", "365", "90", "30"), Tiles: t.tiles(), Alerts: mapped(alerts, alertRowOf), Steps: t.stepTable(), Groups: groupsOf(series.Conditions),
		Chart: t.chartOf(series.Metric, "Through time"),
	}
	for i := 1; i < len(view.Ranges); i++ {
		view.Ranges[i].Text += " days"
	}
	if brief := t; series.Metric != receipts.PeakMemory && len(series.Points) > 1 {
		brief.brief = true
		view.Memory = brief.chartOf(receipts.PeakMemory, "Peak memory")
	}
	switch {
	case view.Chart == nil:
	case len(view.Chart.Layers[0].Marks) == 0:
		view.Hint = "These are too many runs to mark each one. Choose fewer days to open a run from the chart."
	case len(view.Chart.Bands) == 0:
		view.Hint = "There are too few runs to know the noise. Run the sweep on more days, or give it a schedule."
	}

	var shown []int
	for i, point := range slices.Backward(series.Points) {
		if t.shows(point.At) {
			shown = append(shown, i)
		}
	}
	shown, view.Pages, err = paged(v, func(offset, limit int) ([]int, error) {
		return shown[min(offset, len(shown)):min(offset+limit, len(shown))], nil
	})
	view.Runs = t.runTable(shown)
	return page{template: "series", Title: cmp.Or(titleOf(withLane(series.Conditions, series.Lane)), series.Conditions["condition"], "A series"), Body: view}, err
}

func (t timeline) tiles() (tiles []tile) {
	if len(t.Points) == 0 {
		return nil
	}
	latest := t.Points[len(t.Points)-1]
	tiles = append(tiles, tile{Name: "Latest run", Value: cmp.Or(measure(latest.Value, t.Metric), "Failed"), Detail: lo.Ternary(latest.Undated, "undated", ago(latest.At)), Link: receiptLink(latest.Receipt)})
	if bands := t.bands(); len(bands) > 0 && bands[len(bands)-1].Level != 0 {
		band := bands[len(bands)-1]
		noise := fmt.Sprintf("±%.1f%% from run to run", 100*(band.High-band.Level)/max(band.Level, -band.Level))
		tiles = append(tiles, tile{Name: "Level", Value: measure(&band.Level, t.Metric), Detail: noise})
	}
	last := tile{Name: "Latest step", Value: "None", Detail: fmt.Sprintf("past the margin of %g%%", receipts.DefaultMarginPct)}
	if len(t.levels) == 0 {
		last.Value, last.Detail = "Not known", "there are too few runs"
	}
	for _, step := range t.steps {
		if step.Metric == t.Metric {
			event := stepEvent(step)
			way := badgeOf(string(event.Kind))
			last = tile{Name: last.Name, Value: event.Label, Detail: way.Text + ", on " + day(step.At), Tone: way.Tone, Link: event.Link}
		}
	}
	history := tile{Name: "History", Value: report.Count(len(t.Points), "run")}
	if first, dated := lo.Find(t.Points, func(p store.Point) bool { return !p.Undated }); dated {
		history.Detail = "since " + day(first.At)
	}
	return append(tiles, last, history)
}

func timeOf(point store.Point) string {
	if point.Undated {
		return "undated, imported " + day(point.At)
	}
	return clock(&point.At)
}

func (t timeline) stepTable() table {
	steps := table{Title: "Steps", Columns: columns([]string{"when", "step", "before", "after", "change", "what changed", "comparison"}, "before", "after", "change")}
	for _, step := range slices.Backward(t.steps) {
		if !t.shows(step.At) {
			continue
		}
		kind := cell{Badge: badgeOf(string(stepEvent(step).Kind))}
		if step.Metric != t.Metric {
			kind.Text = "in memory"
		}
		if step.Drift {
			kind.Text = joined(", ", kind.Text, "gradually")
		}
		steps.Rows = append(steps.Rows, slices.Concat(
			[]cell{{Text: day(step.At), Link: receiptLink(step.Receipt)}, kind},
			texts(measure(step.Before, step.Metric), measure(step.After, step.Metric), percent(step.DeltaPct)),
			[]cell{{Detail: report.Changed(step.Changed)}, {Text: "Compare", Link: stepLink(step, inSeries(step.Series))}}))
	}
	return steps
}

func (t timeline) runTable(shown []int) table {
	runs := table{Title: "Runs", Columns: columns([]string{"measured", "median", "peak memory", "launches", "build", "what else changed", "run"}, "median", "peak memory")}
	for _, i := range shown {
		point := t.Points[i]
		launches := cell{Text: fmt.Sprintf("%d ok", point.NOK)}
		if point.NFailed > 0 {
			launches = cell{Badge: badgeOf("failed"), Text: fmt.Sprintf("%d of %d", point.NFailed, point.NOK+point.NFailed)}
		}
		var changed cell
		if environment := t.changesAt(i).Of(receipts.Environment); len(environment) > 0 {
			changed.Detail = report.Changed(environment)
		}
		runs.Rows = append(runs.Rows, []cell{
			{Text: timeOf(point), Link: receiptLink(point.Receipt)}, {Text: measure(point.Value, t.Metric)}, {Text: report.Size(point.PeakMemGB)}, launches,
			{Text: point.Conditions["build"]}, changed, {Text: point.Run, Link: runLink(point.Run), Code: true},
		})
	}
	return runs.withoutEmptyColumns()
}
