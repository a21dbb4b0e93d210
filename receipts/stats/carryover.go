package stats

import (
	"math"
	"slices"
)

// A Succession is the change from one launch to the next, and the Signs of the
// last three, newest first. Before is 0 if that launch was of other work.
type Succession struct{ Change, Side, Previous, Before float64 }

// CarryOver estimates by least squares how much higher a launch reads after the
// candidate than after the base. seen is set if chance would hardly show as much.
func CarryOver(successions []Succession, alpha float64) (effect float64, seen bool) {
	const fewest = 8
	n := len(successions)
	if n < fewest {
		return 0, false
	}
	sizes := make([]float64, n)
	for i, s := range successions {
		sizes[i] = math.Abs(s.Change)
	}
	slices.Sort(sizes)
	spike := sizes[n*9/10]
	var dd, dc, cc, dy, cy, yy float64
	for _, s := range successions {
		direct, carried, y := (s.Side-s.Previous)/2, (s.Previous-s.Before)/2, min(max(s.Change, -spike), spike)
		dd, dc, cc = dd+direct*direct, dc+direct*carried, cc+carried*carried
		dy, cy, yy = dy+direct*y, cy+carried*y, yy+y*y
	}
	// What the sides' own difference explains is taken out of each.
	cc, cy, yy = cc-dc*dc/dd, cy-dc*dy/dd, yy-dy*dy/dd
	// Neighbouring changes share a launch, which makes the likelihood ratio half as large again.
	ratio := -float64(n-3) * math.Log(max(0, 1-cy*cy/cc/yy)) / 1.5
	return cy / cc, cc > 1 && ratio > 2-2*math.Log(alpha)
}

// A Turn is one launch of a cell, and the logarithm of its value, or NaN if it has none.
type Turn[Cell comparable] struct {
	Of    Cell
	Level float64
}

// Aftermath finds the cell after which launches lie furthest from their own cell's usual level.
// seen is set if chance would hardly show as much, even to one who asks after every round.
func Aftermath[Cell comparable](turns []Turn[Cell]) (culprit Cell, effect float64, seen bool) {
	const fewest, alpha = 3, 0.0005
	type sums struct{ n, total float64 }
	cells := map[Cell]sums{}
	after := map[Cell]map[Cell]sums{}
	squares, n := 0.0, 0
	for i := 1; i < len(turns); i++ {
		turn, previous := turns[i], turns[i-1].Of
		if math.IsNaN(turn.Level) {
			continue
		}
		if after[previous] == nil {
			after[previous] = map[Cell]sums{}
		}
		own, following := cells[turn.Of], after[previous][turn.Of]
		if own.n > 0 {
			off := turn.Level - own.total/own.n
			squares += own.n / (own.n + 1) * off * off
		}
		cells[turn.Of], after[previous][turn.Of] = sums{own.n + 1, own.total + turn.Level}, sums{following.n + 1, following.total + turn.Level}
		n++
	}
	// Least squares, with a level for each cell.
	best, df := 0.0, float64(n-len(cells)-1)
	for previous, followers := range after {
		var xx, xy, count float64
		for cell, s := range followers {
			own := cells[cell]
			xx, xy, count = xx+s.n*(1-s.n/own.n), xy+s.total-s.n*own.total/own.n, count+s.n
		}
		if explained := xy * xy / xx; count >= fewest && xx > 0 && explained > best {
			culprit, effect, best = previous, xy/xx, explained
		}
	}
	return culprit, effect, best > 0 && df >= fewest && -df*math.Log(max(0, 1-best/squares)) > -2*math.Log(alpha/float64(len(after)))
}
