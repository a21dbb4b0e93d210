package pages

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/chart"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A timeline is the stretch of a series that is drawn.
type timeline struct {
	store.Series
	levels   []tracking.Band
	steps    []receipts.Step
	from, to time.Time
	// brief draws only the line and its steps.
	brief bool
}

func (t timeline) shows(moment time.Time) bool { return !moment.Before(t.from) && !moment.After(t.to) }

// chartOf draws the series' own metric, or receipts.PeakMemory.
func (t timeline) chartOf(metric, title string) *chart.Drawing {
	own := metric == t.Metric
	plot := chart.Plot{Title: title, X: chart.Axis{Title: "time of the run", Scale: chart.Time}, Y: chart.Axis{Title: axisTitle(metric, t.Better)}}
	if !own {
		plot.Y.Title = "GB (lower is better)"
	}
	runs := chart.Line{Name: "a run's median", Joined: true}
	for i, point := range t.Points {
		if !t.shows(point.At) {
			continue
		}
		value := point.Value
		if !own {
			value = point.PeakMemGB
		}
		if value != nil {
			tip := joined("\n", measure(value, metric), timeOf(point), labelled("build", point.Conditions["build"]))
			runs.Points = append(runs.Points, chart.Point{X: chart.At(point.At), Y: *value, Tip: tip, Link: receiptLink(point.Receipt)})
			// A flat series must not have its noise magnified until it looks like a change.
			plot.Y.Include = append(plot.Y.Include[:0], *value*0.98, *value*1.02)
		}
		if !t.brief {
			plot.Events = append(plot.Events, t.eventsAt(i)...)
		}
	}
	if runs.Bare = t.brief || len(runs.Points) > mostMarks; runs.Bare {
		plot.Events = slices.DeleteFunc(plot.Events, func(event chart.Event) bool { return event.Kind == chart.Build })
	}
	if t.brief {
		runs.Name = ""
	}
	for _, step := range t.steps {
		if step.Metric == metric && t.shows(step.At) {
			plot.Events = append(plot.Events, stepEvent(step))
		}
	}
	if plot.Lines = []chart.Line{runs}; own {
		plot.Bands = t.bands()
	}
	return plot.Draw()
}

func labelled(key, value string) string {
	if value == "" {
		return ""
	}
	return key + " " + value
}

// changesAt returns what differs between a point and the one before it.
func (t timeline) changesAt(i int) receipts.Changes {
	if i == 0 || maps.Equal(t.Points[i-1].Conditions, t.Points[i].Conditions) {
		return nil
	}
	return receipts.ChangesBetween(t.Points[i-1].Conditions, t.Points[i].Conditions)
}

func (t timeline) eventsAt(i int) (events []chart.Event) {
	point, changes := t.Points[i], t.changesAt(i)
	add := func(kind chart.EventKind, name, label, what, link string) {
		events = append(events, chart.Event{Kind: kind, Name: name, X: chart.At(point.At), Label: label, Tip: day(point.At) + ": " + what, Link: link})
	}
	if build := changes.Of(receipts.Build); len(build) > 0 {
		add(chart.Build, "new build", "", report.Changed(build), "")
	}
	if environment := changes.Of(receipts.Environment); len(environment) > 0 {
		label := slices.Min(slices.Collect(maps.Keys(environment)))
		if _, changed := environment["driver"]; changed {
			label = fmt.Sprintf("driver %.12s", point.Conditions["driver"])
		}
		add(chart.Environment, "new driver or environment", label, report.Changed(environment), "")
	}
	if point.NFailed > 0 {
		add(chart.Failure, "failed launches", "", fmt.Sprintf("%d of %d launches failed", point.NFailed, point.NFailed+point.NOK), runLink(point.Run))
	}
	return events
}

func stepEvent(step receipts.Step) chart.Event {
	event := chart.Event{
		Kind: chart.Better, Name: "step for the better", X: chart.At(step.At), Label: percent(step.DeltaPct), Link: stepLink(step, inSeries(step.Series)),
		Tip: fmt.Sprintf("%s: %s. What changed: %s", day(step.At), cmp.Or(percent(step.DeltaPct), "a step"), report.Changed(step.Changed)),
	}
	if step.Worse {
		event.Kind, event.Name = chart.Worse, "step for the worse"
	}
	if step.After == nil {
		event.Label = "fails"
	}
	return event
}

// bands joins the runs that share a level. A band ends half way to the next.
func (t timeline) bands() (bands []chart.Band) {
	for _, at := range t.levels {
		if !t.shows(at.At) {
			continue
		}
		x := chart.At(at.At)
		band := chart.Band{Name: "level, and the noise that holds 95% of runs", From: x, To: x, Low: at.Low, Level: at.Level, High: at.High}
		if len(bands) > 0 {
			last := &bands[len(bands)-1]
			if last.Level == at.Level {
				last.To = x
				continue
			}
			last.To = (last.To + x) / 2
			band.From = last.To
		}
		bands = append(bands, band)
	}
	return bands
}
