package stats

import (
	"math"
	"slices"
)

// A Search says which changes to look for in a series.
type Search struct {
	// MarginPct is the largest change that counts as none.
	MarginPct float64
	// Repeated is set if the series is searched again after each new value,
	// which calls for more evidence.
	Repeated bool
	// Odds, if not nil, weighs each value as the place where a new level
	// begins. It moves a shift within its uncertainty, and never makes one, so
	// it is called only if there is one.
	Odds func() []float64
}

// counts reports whether a change of level is past the margin.
func (s Search) counts(before, after float64) bool {
	// The factor keeps rounding from carrying a change of exactly the margin past it.
	return math.Abs(after-before) > math.Abs(before)*s.MarginPct/100*(1+1e-9)
}

// A Shift is a lasting change of level. Its places are indexes of values.
type Shift struct {
	// From is the last value at the old level, and At the first at the new one.
	// A drift passes the margin at At, and goes on until To.
	From, At, To int
	// Earliest and Latest bound where the new level may really begin.
	Earliest, Latest int
	Before, After    float64
	Drift            bool
}

// A History is a series taken apart into levels and noise.
type History struct {
	Shifts []Shift
	// Levels holds the level at each value.
	Levels []float64
	// Noise is the standard deviation around the level, without outliers, as a
	// share of the level. It is NaN if there are too few values to tell.
	Noise float64
	// Persistence is how many times correlation inflates the variance of a long mean.
	Persistence float64
}

const (
	// shortestLevel is the fewest values that make a level. Fewer are outliers.
	shortestLevel = 3
	// leastNoise keeps a constant series from dividing by zero.
	leastNoise = 1e-6
)

// Analyse finds the shifts in a series of values, oldest first.
//
// Outliers are set aside, the rest is cut into more levels than it has, and
// cuts are then taken away for as long as a penalised likelihood under
// autocorrelated noise prefers that. Cuts that a ramp explains better become a drift.
func Analyse(values []float64, search Search) History {
	history := History{Levels: slices.Repeat([]float64{Median(values)}, len(values)), Noise: math.NaN(), Persistence: 1}
	if len(values) <= shortestLevel {
		return history
	}
	// Peak memory often never moves.
	if slices.Min(values) == slices.Max(values) {
		history.Noise = leastNoise
		return history
	}
	scaled, unscale := onEvenScale(values)
	s := withoutOutliers(scaled)
	penalty := 2*math.Log(float64(len(values))) + 5
	if search.Repeated {
		penalty += 8
	}
	cuts := s.withoutStreaks(s.bestCuts(s.candidateCuts(), penalty), scaled, penalty, search.Repeated)
	var odds []float64
	if len(cuts) > 0 && search.Odds != nil {
		odds = search.Odds()
	}
	moves := s.placed(cuts, odds)
	noise := s.noiseAround(s.levelsOf(cutsOf(moves)))
	counts := func(before, after float64) bool { return search.counts(unscale(before), unscale(after)) }
	moves, levels := s.withRamps(moves, penalty, noise, counts)
	noise = s.noiseAround(levels)

	history.Noise, history.Persistence = noise.deviation*s.recentScale(), noise.persistence()
	for i, kept := 0, 0; i < len(values); i++ {
		if kept+1 < len(s.index) && s.index[kept+1] == i {
			kept++
		}
		history.Levels[i] = unscale(levels[kept])
	}
	for _, m := range pastMargin(moves, counts, levels) {
		shift := s.shiftOf(m, scaled)
		shift.Before, shift.After = unscale(m.before), unscale(m.after)
		if !m.drift {
			for i := shift.At; i < s.index[m.at]; i++ {
				history.Levels[i] = shift.After
			}
		}
		history.Shifts = append(history.Shifts, shift)
	}
	return history
}

// onEvenScale returns values on which like changes are equally large: their
// logarithms, or if some are not positive, their shares of a typical one.
func onEvenScale(values []float64) (scaled []float64, unscale func(float64) float64) {
	scaled = make([]float64, len(values))
	for i, value := range values {
		scaled[i] = math.Abs(value)
	}
	unit := Median(scaled)
	if unit == 0 {
		unit = max(slices.Max(scaled), math.SmallestNonzeroFloat64)
	}
	positive := slices.Min(values) > 0
	for i, value := range values {
		if scaled[i] = value / unit; positive {
			scaled[i] = math.Log(scaled[i])
		}
	}
	if positive {
		return scaled, func(level float64) float64 { return unit * math.Exp(level) }
	}
	return scaled, func(level float64) float64 { return unit * level }
}

// A move is a Shift in terms of the values that were kept, on the even scale.
type move struct {
	from, at, to, earliest, latest int
	before, after                  float64
	drift                          bool
}

func cutsOf(moves []move) (cuts []int) {
	for _, m := range moves {
		cuts = append(cuts, m.at)
	}
	return cuts
}

// pastMargin keeps the moves that count. Smaller ones add up to a drift.
func pastMargin(moves []move, counts func(before, after float64) bool, levels []float64) (kept []move) {
	var small []move
	for _, m := range moves {
		if !counts(m.before, m.after) {
			small = append(small, m)
			start := slices.IndexFunc(small, func(first move) bool { return counts(first.before, m.after) })
			if start < 0 {
				continue
			}
			m.from, m.earliest, m.before, m.drift = small[start].from, small[start].earliest, small[start].before, true
		}
		for m.drift && m.at < m.to && !counts(m.before, levels[m.at]) {
			m.at++
		}
		kept, small = append(kept, m), nil
	}
	return kept
}

// shiftOf puts a move in terms of all the values. Outliers just before a step
// belong to it if they lie at its new level.
func (s *sample) shiftOf(m move, all []float64) Shift {
	shift := Shift{
		From: s.index[m.from], At: s.index[m.at], To: s.index[m.to],
		Earliest: s.index[m.earliest-1] + 1, Latest: s.index[m.latest], Drift: m.drift,
	}
	if m.drift {
		return shift
	}
	for shift.At-1 > shift.From && math.Abs(all[shift.At-1]-m.after) < math.Abs(m.after-m.before)/2 {
		shift.At--
	}
	shift.To = shift.At
	return shift
}
