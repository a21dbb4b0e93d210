// Package stats holds the statistics of ab. It does no I/O.
package stats

import (
	"math"
	"slices"
)

// An Interval is a range for a change. Its ends are infinite while the data
// bound nothing.
type Interval struct{ Low, High float64 }

// Bounded reports whether both ends are finite.
func (i Interval) Bounded() bool { return !math.IsInf(i.Low, 0) && !math.IsInf(i.High, 0) }

// fewestValues is how many it takes to have any idea of the noise.
const fewestValues = 4

// effectPrecision sets the t bettor's prior: it expects changes of about
// 1/sqrt(effectPrecision) standard deviations of a difference.
const effectPrecision = 0.5

// signBets are the chances of a pair falling on one side that the sign bettor tries.
var signBets = []float64{0.7, 0.8, 0.9, 1}

// Change returns a confidence sequence for the centre of paired differences:
// the chance that it ever misses, however often it is computed as pairs come
// in, is at most alpha.
//
// Each candidate for the centre faces two bettors, who start with half a unit
// each and whose bets are fair if the candidate is right. It is ruled out when
// together they hold 1/alpha, which by Ville's inequality happens to the true
// centre with a chance of at most alpha. One bets on the t statistic, and is
// quick when the noise is tame. The other bets on signs alone, which random
// order makes fair under any noise, and shrugs off spikes.
func Change(differences []float64, alpha float64) Interval {
	sorted := slices.Sorted(slices.Values(differences))
	n := len(sorted)
	// Noise of one fixed size looks like none while all its coins have fallen alike.
	if n < fewestValues || math.Ldexp(1, 1-n) > alpha {
		return Interval{math.Inf(-1), math.Inf(1)}
	}
	mean, variance := moments(sorted)
	low, high := math.Inf(1), math.Inf(-1)
	// The sign bettor's wealth changes only at the differences themselves, so
	// each stretch is solved in closed form for the t bettor.
	keep := func(from, to float64, below, above int) {
		if toWin := 2/alpha - signWealth(below, above); toWin > 0 {
			radius := tRadius(n, variance, toWin)
			if from, to = max(from, mean-radius), min(to, mean+radius); from <= to {
				low, high = min(low, from), max(high, to)
			}
		}
	}
	previous := math.Inf(-1)
	for below := 0; below < n; {
		value, upTo := sorted[below], below+1
		for upTo < n && sorted[upTo] == value {
			upTo++
		}
		keep(previous, value, below, n-below)
		keep(value, value, below, n-upTo)
		previous, below = value, upTo
	}
	keep(previous, math.Inf(1), n, 0)
	// Skewed noise can set the bettors against each other, until nothing is left.
	median := Median(sorted)
	return Interval{min(low, median), max(high, median)}
}

// signWealth is what one unit becomes when it is spread over signBets on
// either side, and so many pairs fall below and above the candidate.
func signWealth(below, above int) float64 {
	total := 0.0
	for _, p := range signBets {
		win, lose := 2*p, 2-2*p
		total += power(win, above)*power(lose, below) + power(win, below)*power(lose, above)
	}
	return total / float64(2*len(signBets))
}

// power is several times quicker than math.Pow, which would be most of the work.
func power(base float64, exponent int) float64 {
	result := 1.0
	for ; exponent > 0; exponent, base = exponent/2, base*base {
		if exponent%2 == 1 {
			result *= base
		}
	}
	return result
}

// tRadius is how far from the mean a candidate has to be for the t bettor to
// multiply its stake by wealth. With x the squared distance and c the effect's
// precision, the scale-free Gaussian mixture martingale is
//
//	sqrt(c/(n+c)) · ((n+c)(variance+x) / ((n+c)·variance + c·x))^(n/2)
func tRadius(pairs int, variance, wealth float64) float64 {
	n, c := float64(pairs), effectPrecision
	ratio := math.Pow(wealth*wealth*(n+c)/c, 1/n)
	if ratio*c >= n+c {
		return math.Inf(1)
	}
	return math.Sqrt(max(0, (ratio-1)*(n+c)*variance/(n+c-ratio*c)))
}

func moments(values []float64) (mean, variance float64) {
	n := float64(len(values))
	for _, value := range values {
		mean += (value - values[0]) / n // exact when all are equal
	}
	mean += values[0]
	for _, value := range values {
		variance += (value - mean) * (value - mean) / n
	}
	return mean, variance
}
