package stats

import (
	"math"
	"slices"
)

// A sample is the part of a series that is no outlier.
type sample struct {
	values []float64
	// index says where each value is in the whole series.
	index []int
	// weights are 1 where the noise is as usual, and less where it is greater.
	weights []float64
	// deviation is a first estimate of the usual noise.
	deviation float64
	// shortest is the fewest values that make a level in this series.
	shortest int
	// These are the sums of the weights, and of the weighted values, before each index.
	weightBefore, sumBefore []float64
}

// withoutOutliers drops the values that are far from the median of their
// neighbours. Where those are common, a few in a row are no new level either.
func withoutOutliers(all []float64) *sample {
	const mostShortest, chanceOfRow = 15, 0.01
	n := float64(len(all))
	deviation := usualDeviation(all)
	scales := localScales(all, deviation)
	// A short series says little about its noise.
	limit := 4 * deviation * (1 + 10/n)
	index := make([]int, len(all))
	for i := range index {
		index[i] = i
	}
	filtered := func(index []int, shortest int) (kept []int) {
		// Where outliers are common, it takes many neighbours to outvote them.
		width := min(4*shortest-7, len(index))
		window := make([]float64, width)
		for at, i := range index {
			first := min(max(0, at-width/2), len(index)-width)
			for j, neighbour := range index[first:][:width] {
				window[j] = all[neighbour]
			}
			// At either end the neighbours lie to one side, and their median lags behind a decline.
			lag := 0.0
			if offset := at - first - width/2; offset != 0 {
				lag = slopeOf(window) * float64(offset)
			}
			slices.Sort(window)
			if off := all[i] - window[width/2]; min(0, lag)-limit*scales[i] <= off && off <= max(0, lag)+limit*scales[i] {
				kept = append(kept, i)
			}
		}
		return kept
	}
	s := &sample{deviation: deviation, shortest: shortestLevel, index: filtered(index, shortestLevel)}
	if dropped := n - float64(len(s.index)); dropped > 0 {
		if row := int(math.Ceil(math.Log(chanceOfRow/n) / math.Log(dropped/(n+20)))); row > shortestLevel {
			s.shortest = min(row, mostShortest)
			s.index = filtered(index, s.shortest)
		}
		// Outliers that stood together have shielded each other.
		s.index = filtered(s.index, s.shortest)
	}
	if len(s.index) < shortestLevel {
		s.index = index
	}
	s.values, s.weights = make([]float64, len(s.index)), make([]float64, len(s.index))
	s.weightBefore, s.sumBefore = make([]float64, len(s.index)+1), make([]float64, len(s.index)+1)
	for at, i := range s.index {
		weight := 1 / (scales[i] * scales[i])
		s.values[at], s.weights[at] = all[i], weight
		s.weightBefore[at+1], s.sumBefore[at+1] = s.weightBefore[at]+weight, s.sumBefore[at]+weight*all[i]
	}
	return s
}

// slopeOf is a change from one value to the next that most of them reach, or 0.
func slopeOf(values []float64) float64 {
	changes := make([]float64, len(values)-1)
	for i := range changes {
		changes[i] = values[i+1] - values[i]
	}
	slices.Sort(changes)
	return max(changes[(len(changes)-1)/2], 0) + min(changes[len(changes)/2], 0)
}

// medianDistance is that between two independent standard normal values.
const medianDistance = 0.9539

// distances returns those between consecutive values, in order of size. Neither
// steps nor outliers move their median much.
func distances(values []float64) []float64 {
	sorted := make([]float64, len(values)-1)
	for i := range sorted {
		sorted[i] = math.Abs(values[i+1] - values[i])
	}
	slices.Sort(sorted)
	return sorted
}

// usualDeviation is a first estimate of the noise. Values that flicker between
// rounded figures are noisy even if most equal their neighbour.
func usualDeviation(values []float64) float64 {
	sorted := distances(values)
	deviation := max(Median(sorted)/medianDistance, leastNoise)
	if ties := slices.IndexFunc(sorted, func(d float64) bool { return d > 0 }); ties > 0 && len(sorted)-ties > 6+len(sorted)/10 {
		deviation = max(deviation, sorted[ties]/2)
	}
	return max(deviation, commonJump(values)/2)
}

// commonJump is a distance that a fifth of consecutive values reach in every
// part of a series. A machine with two speeds makes it that between the two,
// and neither is then an outlier. In normal noise it is under two deviations.
func commonJump(values []float64) float64 {
	const fewestInPart, mostParts = 20, 3
	parts := min(len(values)/fewestInPart, mostParts)
	if parts == 0 {
		return 0
	}
	least := math.Inf(1)
	for part := range parts {
		sorted := distances(values[part*len(values)/parts : (part+1)*len(values)/parts])
		least = min(least, sorted[(len(sorted)-1)*4/5])
	}
	return least
}

// localScales says by how much the noise around each value exceeds the usual,
// where it plainly does.
func localScales(values []float64, usual float64) []float64 {
	const stride, reach, plainly, mostScale = 8, 24, 2.2, 1e3
	scales := slices.Repeat([]float64{1}, len(values))
	for from := 0; len(values) > reach && from < len(values); from += stride {
		start := min(from, len(values)-reach)
		sorted := distances(values[start : start+reach])
		if sorted[len(sorted)/2]/medianDistance > plainly*usual {
			// Such a stretch keeps its outliers, so its scale has to count them.
			scale := sorted[len(sorted)*3/4] / medianDistance / usual
			for i := start; i < start+reach; i++ {
				scales[i] = min(max(scales[i], scale), mostScale)
			}
		}
	}
	return scales
}

// recentScale is how many times the usual noise the newest values have.
func (s *sample) recentScale() float64 { return 1 / math.Sqrt(s.weights[len(s.weights)-1]) }

// mean is that of the values from one index up to another.
func (s *sample) mean(from, to int) float64 {
	return (s.sumBefore[to] - s.sumBefore[from]) / (s.weightBefore[to] - s.weightBefore[from])
}

// explained is by how much a level of their own lowers the values' sum of squares.
func (s *sample) explained(from, to int) float64 {
	sum := s.sumBefore[to] - s.sumBefore[from]
	return sum * sum / (s.weightBefore[to] - s.weightBefore[from])
}
