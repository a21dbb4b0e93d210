package stats

import (
	"math"
	"slices"
)

// A cut is the index of the first value of a new level.

// candidateCuts returns the best cuts under a penalty so low that it misses
// nothing, by optimal partitioning with pruning (Killick, Fearnhead and Eckley, 2012).
func (s *sample) candidateCuts() (cuts []int) {
	n := len(s.values)
	penalty := 1.5 * math.Log(float64(n)) * s.deviation * s.deviation
	gain, previous := make([]float64, n+1), make([]int, n+1)
	starts := []int{0}
	for end := s.shortest; end <= n; end++ {
		if start := end - s.shortest; start >= s.shortest {
			// A start that is this far behind can never be the best again.
			starts = slices.DeleteFunc(starts, func(old int) bool { return gain[old]+s.explained(old, start) < gain[start]-penalty/1e6 })
			starts = append(starts, start)
		}
		gain[end] = math.Inf(-1)
		for _, start := range starts {
			if total := gain[start] + s.explained(start, end) - penalty; total > gain[end] {
				gain[end], previous[end] = total, start
			}
		}
	}
	for cut := previous[n]; cut > 0; cut = previous[cut] {
		cuts = append(cuts, cut)
	}
	slices.Reverse(cuts)
	return cuts
}

// bestCuts takes away the weakest cut until none is left, and returns the set
// on the way that has the best penalised likelihood.
func (s *sample) bestCuts(cuts []int, penalty float64) (best []int) {
	lowest := math.Inf(1)
	// Fitting levels and correlation makes a short series look quieter than it is.
	freedom := float64(len(s.values) - 3)
	for {
		noise := s.noiseAround(s.levelsOf(cuts))
		if cost := freedom*math.Log(noise.innovation) + penalty*float64(len(cuts)); cost <= lowest {
			lowest, best = cost, slices.Clone(cuts)
		}
		if len(cuts) == 0 {
			return best
		}
		weakest, least := 0, math.Inf(1)
		for i, cut := range cuts {
			from, to := s.around(cuts, i)
			if strength := s.explained(from, cut) + s.explained(cut, to) - s.explained(from, to); strength < least {
				weakest, least = i, strength
			}
		}
		cuts = slices.Delete(cuts, weakest, weakest+1)
		for i := max(0, weakest-1); i <= weakest && i < len(cuts); i++ {
			cuts[i] = s.bestCutBetween(s.around(cuts, i))
		}
	}
}

// around returns the ends of the two levels that meet at a cut.
func (s *sample) around(cuts []int, i int) (from, to int) {
	if to = len(s.values); i+1 < len(cuts) {
		to = cuts[i+1]
	}
	if i > 0 {
		from = cuts[i-1]
	}
	return from, to
}

func (s *sample) bestCutBetween(from, to int) (best int) {
	most := math.Inf(-1)
	for cut := from + s.shortest; cut <= to-s.shortest; cut++ {
		if explained := s.explained(from, cut) + s.explained(cut, to); explained > most {
			best, most = cut, explained
		}
	}
	return best
}

func (s *sample) levelsOf(cuts []int) []float64 {
	levels := make([]float64, len(s.values))
	from := 0
	for _, to := range append(slices.Clip(cuts), len(levels)) {
		for level := s.mean(from, to); from < to; from++ {
			levels[from] = level
		}
	}
	return levels
}

// noise describes residuals as a first-order autoregression.
type noise struct {
	deviation, correlation float64
	// innovation is the variance of what one residual does not foretell of the next.
	innovation float64
}

func (n noise) persistence() float64 { return (1 + n.correlation) / (1 - n.correlation) }

func (s *sample) noiseAround(levels []float64) noise {
	var squares, products, first, last float64
	for i, value := range s.values {
		residual := (value - levels[i]) * math.Sqrt(s.weights[i])
		if i == 0 {
			first = residual
		}
		squares, products, last = squares+residual*residual, products+residual*last, residual
	}
	n := float64(len(s.values))
	if squares < n*leastNoise*leastNoise {
		return noise{deviation: leastNoise, innovation: leastNoise * leastNoise}
	}
	// With a correlation near 1, any step would pass for noise, and only a
	// long series can tell the two apart.
	correlation := min(max(products/squares, 0), 0.85, 0.35+n/300, n/40)
	innovations := squares - 2*correlation*products + correlation*correlation*(squares-first*first-last*last)
	return noise{deviation: math.Sqrt(squares / (n - 1)), correlation: correlation, innovation: max(innovations/n, leastNoise*leastNoise)}
}

// placed moves each cut to the best guess under its posterior. A cut that then
// leaves too short a level is dropped.
func (s *sample) placed(cuts []int, odds []float64) []move {
	noise := s.noiseAround(s.levelsOf(cuts))
	moves := make([]move, len(cuts))
	for i := range cuts {
		from, to := s.around(cuts, i)
		chances := s.posterior(from, cuts[i], to, noise, odds)
		quantile := func(share float64) int {
			at, _ := slices.BinarySearch(chances, share*chances[len(chances)-1])
			return from + 1 + at
		}
		at := from + 1 + bestGuess(chances, s.index[from:to])
		if at-from < s.shortest || to-at < s.shortest {
			return s.placed(slices.Delete(cuts, i, i+1), odds)
		}
		cuts[i], moves[i] = at, move{from: at - 1, at: at, to: at, earliest: min(quantile(0.01), at), latest: max(quantile(0.99), at)}
	}
	for i, cut := range cuts {
		from, to := s.around(cuts, i)
		moves[i].before, moves[i].after = s.mean(from, cut), s.mean(cut, to)
	}
	return moves
}

// bestGuess returns the place that is likeliest to be near the truth, and among
// places that are about as good, to be right. Nearness counts the outliers too,
// so it takes the index of the value before each place, and of the last.
func bestGuess(cumulative []float64, index []int) (best int) {
	const worthOfExact = 0.15
	between := func(first, last int) float64 {
		if first == 0 {
			return cumulative[last]
		}
		return cumulative[last] - cumulative[first-1]
	}
	most, first, last := 0.0, 0, 0
	for at := range cumulative {
		for first < at && index[first]+1 < index[at+1]-near {
			first++
		}
		for last+1 < len(cumulative) && index[last+2] <= index[at+1]+near {
			last++
		}
		if score := between(first, last) + worthOfExact*between(at, at); score > most {
			best, most = at, score
		}
	}
	return best
}

// posterior returns the cumulative chances, not normalised, that the cut is at
// from+1, from+2 and so on.
func (s *sample) posterior(from, cut, to int, noise noise, odds []float64) []float64 {
	before, after := s.mean(from, cut), s.mean(cut, to)
	misfit := func(i int, earlier, level float64) float64 {
		surprise := s.values[i] - level - noise.correlation*(s.values[i-1]-earlier)
		return s.weights[i] * surprise * surprise / (2 * noise.innovation)
	}
	chances := make([]float64, to-from-1)
	passed := 0.0
	for i := from + 1; i < to; i++ {
		chances[i-from-1] = -passed - misfit(i, before, after) + misfit(i, after, after)
		passed += misfit(i, before, before) - misfit(i, after, after)
	}
	likeliest, total := slices.Max(chances), 0.0
	for j := range chances {
		prior := 1.0
		if i := from + 1 + j; odds != nil {
			prior = slices.Max(odds[s.index[i-1]+1 : s.index[i]+1])
		}
		total += prior * math.Exp(chances[j]-likeliest)
		chances[j] = total
	}
	return chances
}
