package stats

import (
	"math"
	"slices"

	"github.com/samber/lo"
	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// logMoments returns the mean of the logarithms and its variance, or false if the values are too few or have none.
func logMoments(values []float64) (mean, variance float64, ok bool) {
	if len(values) < 2 || slices.Min(values) <= 0 {
		return 0, 0, false
	}
	mean, variance = stat.MeanVariance(lo.Map(values, func(value float64, _ int) float64 { return math.Log(value) }), nil)
	return mean, variance / float64(len(values)), true
}

func studentsT(alpha, freedom float64) float64 {
	return distuv.StudentsT{Sigma: 1, Nu: freedom}.Quantile(1 - alpha/2)
}

// Level returns Student's 95% interval on the logarithms of a cell's launches, widened to hold their median.
func Level(values []float64) (low, high *float64) {
	mean, variance, ok := logMoments(values)
	if !ok {
		return nil, nil
	}
	reach, median := studentsT(0.05, float64(len(values)-1))*math.Sqrt(variance), Median(values)
	return new(min(math.Exp(mean-reach), median)), new(max(math.Exp(mean+reach), median))
}

// Apart reports whether Welch's test tells two cells' launches apart.
func Apart(a, b []float64, alpha float64) bool {
	meanA, varianceA, okA := logMoments(a)
	meanB, varianceB, okB := logMoments(b)
	both := varianceA + varianceB
	if !okA || !okB || both == 0 {
		return okA && okB && meanA != meanB
	}
	freedom := both * both / (varianceA*varianceA/float64(len(a)-1) + varianceB*varianceB/float64(len(b)-1))
	return math.Abs(meanA-meanB) > studentsT(alpha, freedom)*math.Sqrt(both)
}
