package stats

import "math"

const (
	// shortestRamp keeps a step with one odd run before it from being called a drift.
	shortestRamp = 3
	// rampKnots is how many places are tried at first for each end of a ramp.
	rampKnots = 24
	// rampHandicap is how much better than a single step a ramp has to fit, in
	// units of the noise's variance.
	rampHandicap = 12
)

// withRamps replaces steps in one direction by a drift, wherever a ramp
// between two levels explains the values better. It returns the levels too.
func (s *sample) withRamps(steps []move, penalty float64, noise noise, counts func(before, after float64) bool) (moves []move, levels []float64) {
	cuts := cutsOf(steps)
	levels = s.levelsOf(cuts)
	variance := noise.deviation * noise.deviation * noise.persistence()
	rises := func(m move) bool { return m.after > m.before }
	for first := 0; first < len(steps); {
		last := first
		for last+1 < len(steps) && rises(steps[last+1]) == rises(steps[first]) {
			last++
		}
		from, _ := s.around(cuts, first)
		if len(moves) > 0 {
			from = max(from, moves[len(moves)-1].to)
		}
		for ; last >= first; last-- {
			_, to := s.around(cuts, last)
			stairs := s.explained(from, cuts[first])
			for i := first; i <= last; i++ {
				_, end := s.around(cuts, i)
				stairs += s.explained(cuts[i], end)
			}
			handicap := rampHandicap - penalty*float64(last-first)
			// One step through a drift has half its height, and might hide it within the margin.
			if !counts(steps[first].before, steps[last].after) {
				handicap = min(handicap, 0)
			}
			if ramp, explained := s.bestRamp(from, to); ramp.to-ramp.from >= shortestRamp && explained > stairs+variance*handicap {
				for i := from; i < to; i++ {
					levels[i] = ramp.before + (ramp.after-ramp.before)*share(i, ramp.from, ramp.to)
				}
				moves = append(moves, ramp)
				break
			}
		}
		if last < first {
			moves, last = append(moves, steps[first]), first
		}
		first = last + 1
	}
	return moves, levels
}

// share is how much of a ramp lies behind an index.
func share(i, from, to int) float64 { return min(max(float64(i-from)/float64(to-from), 0), 1) }

// bestRamp fits a level, a straight line and another level, by least squares.
func (s *sample) bestRamp(from, to int) (best move, explained float64) {
	// The sums of w·i, w·i² and w·i·value before each index make a fit cost nothing.
	sums := make([][3]float64, to-from+1)
	for i := from; i < to; i++ {
		x, w, sum := float64(i-from), s.weights[i], sums[i-from]
		sums[i-from+1] = [3]float64{sum[0] + w*x, sum[1] + w*x*x, sum[2] + w*x*s.values[i]}
	}
	weight, mean := s.weightBefore[to]-s.weightBefore[from], s.mean(from, to)
	explained = math.Inf(-1)
	try := func(start, end int) {
		if start >= end {
			return
		}
		origin, length, low, high := float64(start-from), float64(end-start), sums[start-from], sums[end-from]
		on, past := s.weightBefore[end]-s.weightBefore[start], s.weightBefore[to]-s.weightBefore[end]
		shares := (high[0]-low[0]-origin*on)/length + past
		squares := (high[1]-low[1]-2*origin*(high[0]-low[0])+origin*origin*on)/(length*length) + past
		products := (high[2]-low[2]-origin*(s.sumBefore[end]-s.sumBefore[start]))/length + s.sumBefore[to] - s.sumBefore[end]
		covariance := products - shares*mean
		height := covariance / (squares - shares*shares/weight)
		if fit := s.explained(from, to) + height*covariance; fit > explained {
			before := mean - height*shares/weight
			best = move{from: start, at: start + 1, to: end, earliest: start + 1, latest: end, before: before, after: before + height, drift: true}
			explained = fit
		}
	}
	knot := func(k int) int { return from + k*(to-1-from)/rampKnots }
	for a := range rampKnots {
		for b := a + 1; b <= rampKnots; b++ {
			try(knot(a), knot(b))
		}
	}
	// A steep ramp lies between the knots, so each end is then moved while that helps.
	for last := math.Inf(-1); explained > last; {
		last = explained
		for start, end := from, best.to; start < end; start++ {
			try(start, end)
		}
		for start, end := best.from, best.from+1; end < to; end++ {
			try(start, end)
		}
	}
	return best, explained
}
