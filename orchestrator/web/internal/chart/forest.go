package chart

import "slices"

// An Estimate is a change in percent. A nil pointer is not known.
type Estimate struct {
	Change, Low, High *float64
	// Aside is set for one of another kind, which is not to stretch the axis of the rest.
	Aside bool
}

// A Forest is a forest plot: a row for each estimate, on one axis.
type Forest struct {
	Ticks []Tick
	// The margin is the stretch around Zero that counts as no change.
	Zero, MarginLeft, MarginWidth Percent
	Rows                          []Whisker
}

// A Whisker is an Estimate that has been laid out.
type Whisker struct {
	Known, HasInterval bool
	At, From, To       Percent
	// An open end runs on past the edge of the plot.
	OpenLeft, OpenRight bool
}

// NewForest lays out estimates. One vast interval is cut short, so that it
// does not squeeze the others into a line.
func NewForest(estimates []Estimate, marginPct float64) Forest {
	values := []float64{-1.5*marginPct - 1, 1.5*marginPct + 1}
	fitted := slices.DeleteFunc(slices.Clone(estimates), func(e Estimate) bool { return e.Aside })
	if len(fitted) == 0 {
		fitted = estimates
	}
	for _, estimate := range fitted {
		if estimate.Change != nil {
			values = append(values, *estimate.Change)
		}
	}
	low, high := slices.Min(values), slices.Max(values)
	reach := max(high-low, 25)
	for _, estimate := range fitted {
		if estimate.Low != nil && estimate.High != nil {
			values = append(values, max(*estimate.Low, low-reach), min(*estimate.High, high+reach))
		}
	}
	x := Axis{}.fit(values, 0.04)
	forest := Forest{Ticks: x.ticks(8), Zero: x.place(0), MarginLeft: x.place(-marginPct), MarginWidth: x.place(marginPct) - x.place(-marginPct)}
	for i, tick := range forest.Ticks {
		if tick.At > forest.Zero {
			forest.Ticks[i].Text = "+" + tick.Text
		}
	}
	for _, estimate := range estimates {
		var row Whisker
		if estimate.Change != nil {
			row.Known, row.At = true, x.place(*estimate.Change)
		}
		if estimate.Low != nil && estimate.High != nil {
			row.HasInterval, row.From, row.To = true, x.place(*estimate.Low), x.place(*estimate.High)
			row.OpenLeft, row.OpenRight = *estimate.Low < x.low, *estimate.High > x.high
		}
		// An arrow at the edge stands for one that lies beyond it.
		if row.Known && (*estimate.Change < x.low || *estimate.Change > x.high) {
			left := *estimate.Change < x.low
			row = Whisker{HasInterval: true, From: min(row.At, 97), To: max(row.At, 3), OpenLeft: left, OpenRight: !left}
		}
		forest.Rows = append(forest.Rows, row)
	}
	return forest
}
