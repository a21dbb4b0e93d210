package chart

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"github.com/samber/lo"
)

// The server does not know a chart's size, so labels are kept apart at the least
// that it has on a wide screen, and on a narrow one. These are in pixels.
const (
	wide, narrow           = 380, 200
	plotHeight             = 215
	letterWidth, rowHeight = 8, 14
	markRadius             = 5
)

type rectangle struct{ left, top, right, bottom float64 }

func (a rectangle) overlap(b rectangle) float64 {
	return max(0, min(a.right, b.right)-max(a.left, b.left)) * max(0, min(a.bottom, b.bottom)-max(a.top, b.top))
}

func (m Mark) pixels(plotWidth float64) (x, y float64) {
	return float64(m.X) * plotWidth / 100, float64(m.Y) * plotHeight / 100
}

func (m Mark) labelArea(plotWidth float64) rectangle {
	x, y := m.pixels(plotWidth)
	width := float64(letterWidth * utf8.RuneCountInString(m.Label))
	left, baseline := x+float64(m.DX)-width*map[string]float64{"middle": 0.5, "end": 1}[m.Anchor], y+float64(m.DY)
	return rectangle{left, baseline - rowHeight + 3, left + width, baseline + 3}
}

// meets reports whether two labels touch at some width from this one up, where they may pass each other.
func (m Mark) meets(other Mark, from float64) bool {
	for width := from; width < 1200; width += 20 {
		if m.labelArea(width).overlap(other.labelArea(width)) > 0 {
			return true
		}
	}
	return false
}

// placeLabels puts each point's label on the side where it covers least, and
// leaves out one that would still cover another. Its tip stays.
func (d *Drawing) placeLabels() {
	var labelled []*Mark
	for _, layer := range d.Layers {
		for i, mark := range layer.Marks {
			if mark.Label != "" {
				labelled = append(labelled, &layer.Marks[i])
			}
		}
	}
	var placed []Mark
	covers := func(mark Mark, from float64) bool {
		// The axes' numbers begin a little outside the plot.
		area := mark.labelArea(from)
		return area.left < -markRadius || area.bottom > plotHeight+markRadius || slices.ContainsFunc(placed, func(other Mark) bool { return (from == wide || !other.Minor) && mark.meets(other, from) })
	}
	cost := func(mark Mark) float64 {
		area := mark.labelArea(narrow)
		covered := rowHeight * (max(0, -area.left) + max(0, area.right-narrow))
		for _, other := range labelled {
			x, y := other.pixels(narrow)
			covered += area.overlap(rectangle{x - markRadius, y - markRadius, x + markRadius, y + markRadius})
		}
		return covered + lo.Ternary(covers(mark, narrow), 1e3, 0) + lo.Ternary(covers(mark, wide), 1e6, 0)
	}
	for _, mark := range labelled {
		at := func(anchor string, dx, dy int) Mark {
			moved := *mark
			moved.Anchor, moved.DX, moved.DY = anchor, dx, dy
			return moved
		}
		sides := []Mark{at("start", 8, 4), at("end", -8, 4), at("middle", 0, -9), at("middle", 0, 17)}
		*mark = slices.MinFunc(sides, func(a, b Mark) int { return cmp.Compare(cost(a), cost(b)) })
		if mark.Minor = covers(*mark, narrow); covers(*mark, wide) {
			mark.Label = ""
		} else {
			placed = append(placed, *mark)
		}
	}
}

// addEvents drops a label that would run into the one before it. Its tip stays.
func (d *Drawing) addEvents(events []Event, x ruler) {
	freeFrom := map[Percent]Percent{}
	for _, event := range slices.SortedStableFunc(slices.Values(events), func(a, b Event) int { return cmp.Compare(a.X, b.X) }) {
		mark := Mark{X: x.place(event.X), Kind: event.Kind, Tip: event.Tip, Link: event.Link, Anchor: "middle", DY: -6}
		if event.Kind == Environment {
			mark.Y, mark.Anchor, mark.DX, mark.DY = 100, "start", 7, -8
		}
		if mark.X < 8 {
			mark.Anchor = "start"
		} else if mark.X > 90 {
			mark.Anchor, mark.DX = "end", -mark.DX
		}
		if event.Label != "" && mark.X >= freeFrom[mark.Y] {
			mark.Label, freeFrom[mark.Y] = event.Label, mark.X+Percent(max(15, len(event.Label)))
		}
		d.Events = append(d.Events, mark)
		d.explain(Key{Name: event.Name, Kind: event.Kind})
	}
}
