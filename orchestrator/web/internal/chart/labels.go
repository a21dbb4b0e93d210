package chart

import (
	"cmp"
	"slices"
	"unicode/utf8"
)

// The server does not know a chart's size, so labels are kept apart as if it
// were a narrow one's. These are in pixels.
const (
	plotWidth, plotHeight  = 400, 220
	letterWidth, rowHeight = 7, 12
	markRadius             = 5
)

type rectangle struct{ left, top, right, bottom float64 }

func (a rectangle) overlap(b rectangle) float64 {
	return max(0, min(a.right, b.right)-max(a.left, b.left)) * max(0, min(a.bottom, b.bottom)-max(a.top, b.top))
}

func (m Mark) pixels() (x, y float64) {
	return float64(m.X) * plotWidth / 100, float64(m.Y) * plotHeight / 100
}

func (m Mark) labelArea() rectangle {
	x, y := m.pixels()
	width := float64(letterWidth * utf8.RuneCountInString(m.Label))
	left, baseline := x+float64(m.DX)-width*map[string]float64{"middle": 0.5, "end": 1}[m.Anchor], y+float64(m.DY)
	return rectangle{left, baseline - rowHeight + 2, left + width, baseline + 2}
}

// placeLabels puts each point's label on the side where it covers least.
func (d *Drawing) placeLabels() {
	var taken []rectangle
	var labelled []*Mark
	for _, layer := range d.Layers {
		for i, mark := range layer.Marks {
			if x, y := mark.pixels(); mark.Label != "" {
				taken, labelled = append(taken, rectangle{x - markRadius, y - markRadius, x + markRadius, y + markRadius}), append(labelled, &layer.Marks[i])
			}
		}
	}
	cost := func(mark Mark) (covered float64) {
		area := mark.labelArea()
		for _, other := range taken {
			covered += area.overlap(other)
		}
		return covered + rowHeight*(max(0, -area.left)+max(0, area.right-plotWidth))
	}
	for _, mark := range labelled {
		at := func(anchor string, dx, dy int) Mark {
			moved := *mark
			moved.Anchor, moved.DX, moved.DY = anchor, dx, dy
			return moved
		}
		sides := []Mark{at("middle", 0, -9), at("middle", 0, 17), at("start", 8, 4), at("end", -8, 4)}
		*mark = slices.MinFunc(sides, func(a, b Mark) int { return cmp.Compare(cost(a), cost(b)) })
		taken = append(taken, mark.labelArea())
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
