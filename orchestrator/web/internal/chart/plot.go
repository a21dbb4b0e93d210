// Package chart lays out charts for the pages' SVG templates. Every place is a
// percentage, so a chart takes any width while its text keeps its size.
package chart

import (
	"slices"
	"strings"
)

// styleCount is how many pairs of colour and shape the style sheet has.
const styleCount = 7

// A Plot is a chart with two axes.
type Plot struct {
	// Title says what the chart shows, also to a reader who cannot see it.
	Title  string
	X, Y   Axis
	Lines  []Line
	Bands  []Band
	Events []Event
}

// A Line is a set of points in one style.
type Line struct {
	// Name is its entry in the legend; one without a name has none.
	Name   string
	Points []Point
	Style  int
	// Joined draws a line through the points, and Bare only that line.
	Joined, Bare bool
	// Guide draws it in grey, as a ceiling or a frontier.
	Guide bool
	// Hollow draws the outlines of the points.
	Hollow bool
}

// A Point has a Label that is always shown, and a Tip that is shown on demand.
type Point struct {
	X, Y float64
	// Low and High are the ends of its interval, if they differ.
	Low, High        float64
	Label, Tip, Link string
}

// A Band is a level, and the range around it, over a stretch of X.
type Band struct {
	Name             string
	From, To         float64
	Low, Level, High float64
}

// An EventKind says how an event is drawn.
type EventKind string

// The kinds of event, which are classes in the style sheet.
const (
	// Build is a tick under the chart, since there may be one for every point.
	Build EventKind = "build"
	// Environment is a dashed line across the chart.
	Environment EventKind = "environment"
	// Worse and Better are steps.
	Worse  EventKind = "worse"
	Better EventKind = "better"
	// Failure is a cross at the foot of the chart.
	Failure EventKind = "failure"
)

// An Event is something that happened at one X.
type Event struct {
	Kind EventKind
	// Name is the legend's entry for events of this kind.
	Name             string
	X                float64
	Label, Tip, Link string
}

// A Drawing is a Plot that has been laid out.
type Drawing struct {
	Title, XTitle, YTitle string
	XTicks, YTicks        []Tick
	Bands                 []Box
	Layers                []Layer
	Events                []Mark
	Legend                []Key
}

// A Box is a Band that has been laid out.
type Box struct{ Left, Right, Top, Width, Height, Level Percent }

// A Layer is a Line that has been laid out.
type Layer struct {
	Line
	// Path is in a square of 100 by 100.
	Path  string
	Marks []Mark
	// Dense layers have small marks.
	Dense bool
}

// A Mark is a Point or an Event that has been laid out.
type Mark struct {
	X, Y, Low, High  Percent
	Kind             EventKind
	Label, Tip, Link string
	// The label has its text-anchor DX and DY pixels from the mark.
	Anchor string
	DX, DY int
	// A Minor label is left out on a narrow screen.
	Minor bool
}

// A Key is an entry of the legend, for a line, an event, or else a band.
type Key struct {
	Name string
	Line *Line
	Kind EventKind
}

// Draw lays the plot out, without the points that its axes have no place for.
// It returns nil if that leaves nothing.
func (p Plot) Draw() *Drawing {
	var xs, ys []float64
	lines := slices.Clone(p.Lines)
	for i, line := range lines {
		lines[i].Points = slices.DeleteFunc(slices.Clone(line.Points), func(point Point) bool { return !p.X.holds(point.X) || !p.Y.holds(point.Y) })
		for _, point := range lines[i].Points {
			xs, ys = append(xs, point.X), append(ys, point.Y)
		}
	}
	if len(xs) == 0 {
		return nil
	}
	for _, band := range p.Bands {
		ys = append(ys, band.Low, band.High)
	}
	for _, event := range p.Events {
		xs = append(xs, event.X)
	}
	slack := 0.05
	if p.X.Scale == Time {
		slack = 0.015
	}
	x, y := p.X.fit(xs, slack), p.Y.fit(ys, 0.12)
	y.downward = true
	d := &Drawing{Title: p.Title, XTitle: p.X.caption(), YTitle: p.Y.caption(), XTicks: x.ticks(8), YTicks: y.ticks(7)}
	for _, line := range lines {
		if len(line.Points) > 0 {
			line.Style %= styleCount
			d.Layers = append(d.Layers, layerOf(line, x, y))
			d.explain(Key{Name: line.Name, Line: &line})
		}
	}
	for _, band := range p.Bands {
		left, right, top := x.place(band.From), x.place(band.To), y.place(band.High)
		d.Bands = append(d.Bands, Box{left, right, top, right - left, y.place(band.Low) - top, y.place(band.Level)})
		d.explain(Key{Name: band.Name})
	}
	d.addEvents(p.Events, x)
	d.placeLabels()
	return d
}

func (d *Drawing) explain(key Key) {
	if key.Name != "" && !slices.ContainsFunc(d.Legend, func(other Key) bool { return other.Name == key.Name }) {
		d.Legend = append(d.Legend, key)
	}
}

func layerOf(line Line, x, y ruler) Layer {
	layer := Layer{Line: line, Dense: len(line.Points) > 100}
	var path strings.Builder
	for _, point := range line.Points {
		mark := Mark{X: x.place(point.X), Y: y.place(point.Y), Label: point.Label, Tip: point.Tip, Link: point.Link}
		if point.Low != point.High {
			mark.Low, mark.High = y.place(point.Low), y.place(point.High)
		}
		if line.Joined || line.Bare {
			path.WriteString(" " + mark.X.number() + "," + mark.Y.number())
		}
		if !line.Bare {
			layer.Marks = append(layer.Marks, mark)
		}
	}
	if path.Len() > 0 {
		layer.Path = "M" + path.String()[1:]
	}
	return layer
}

// Spark returns the path of a small line without axes, in a square of 100 by
// 100. It spans at least a tenth of the values' size, so that noise looks flat.
func Spark(values []float64) string {
	if len(values) < 2 {
		return ""
	}
	line := Line{Bare: true}
	for i, value := range values {
		line.Points = append(line.Points, Point{X: float64(i), Y: value})
	}
	middle := (slices.Min(values) + slices.Max(values)) / 2
	y := Axis{Include: []float64{middle * 0.95, middle * 1.05}}.fit(values, 0.05)
	y.downward = true
	return layerOf(line, ruler{high: float64(len(values) - 1)}, y).Path
}
