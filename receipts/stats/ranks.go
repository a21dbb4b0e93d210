package stats

import (
	"cmp"
	"math"
	"slices"
)

// A ranking compares the two sides of a cut by the order of their values alone.
// That holds for noise of any shape, and it sees the sharp edges of skewed or
// two-speed noise move where a mean sees nothing.
type ranking struct {
	values []float64
	// order holds the indexes of the values, from the least to the greatest.
	order         []int
	logFactorials []float64
}

func rank(values []float64) ranking {
	r := ranking{values: values, order: make([]int, len(values)), logFactorials: make([]float64, len(values)+1)}
	for i := range values {
		r.order[i], r.logFactorials[i+1] = i, r.logFactorials[i]+math.Log(float64(i+1))
	}
	slices.SortStableFunc(r.order, func(a, b int) int { return cmp.Compare(values[a], values[b]) })
	return r
}

func (r ranking) logChoose(n, k int) float64 {
	return r.logFactorials[n] - r.logFactorials[k] - r.logFactorials[n-k]
}

// evidence says how surely the values rise, or else fall, at a cut. It is -log p
// of Fisher's exact test, at the threshold that parts the two sides best.
func (r ranking) evidence(cut int, rises bool) (most float64) {
	n, early := len(r.values), 0
	for below := 1; below < n; below++ {
		if r.order[below-1] < cut {
			early++
		}
		if r.values[r.order[below-1]] == r.values[r.order[below]] {
			continue
		}
		late := below - early
		agree, disagree := float64(early*(n-cut-late)), float64(late*(cut-early))
		if !rises {
			agree, disagree = disagree, agree
		}
		if agree > disagree {
			// The tail falls off faster than a geometric series with this ratio.
			tail := 1 / (1 - disagree/agree)
			most = max(most, r.logChoose(n, below)-r.logChoose(cut, early)-r.logChoose(n-cut, late)-math.Log(tail))
		}
	}
	return most
}

// persistence is how many times the correlation of consecutive ranks inflates
// the variance of a long mean.
func (r ranking) persistence() float64 {
	ranks := make([]float64, len(r.order))
	for place, i := range r.order {
		ranks[i] = float64(place) - float64(len(ranks)-1)/2
	}
	var squares, products, last float64
	for _, rank := range ranks {
		squares, products, last = squares+rank*rank, products+rank*last, rank
	}
	return noise{correlation: max(products/squares, 0)}.persistence()
}

// medianShift is the median difference between a value after a cut and one
// before it (Hodges and Lehmann, 1963). With two speeds, it compares like with like.
func medianShift(values []float64, cut int) float64 {
	differences := make([]float64, 0, cut*(len(values)-cut))
	for _, before := range values[:cut] {
		for _, after := range values[cut:] {
			differences = append(differences, after-before)
		}
	}
	return Median(differences)
}
