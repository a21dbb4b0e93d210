package stats

import (
	"math"

	"gonum.org/v1/gonum/stat/combin"
)

// ChanceOfSoMany is the chance that n tries have at least so many hits, if their
// rate is that of the other tries. It is Fisher's exact test, on one side.
func ChanceOfSoMany(hits, n, otherHits, others int) (chance float64) {
	ways := func(n, k int) float64 { return combin.LogGeneralizedBinomial(float64(n), float64(k)) }
	allHits := hits + otherHits
	for k := hits; k <= min(n, allHits); k++ {
		chance += math.Exp(ways(n, k) + ways(others, allHits-k) - ways(n+others, allHits))
	}
	return min(chance, 1)
}
