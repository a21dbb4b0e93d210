package stats

import (
	"math"
	"slices"
)

// Centre returns the Hodges-Lehmann estimate: the median of the means of all
// pairs of values. It is nearly as precise as the mean, and ignores spikes.
func Centre(values []float64) float64 {
	means := make([]float64, 0, len(values)*(len(values)+1)/2)
	for i, a := range values {
		for _, b := range values[i:] {
			means = append(means, (a+b)/2)
		}
	}
	return Median(means)
}

// Median returns the middle value, or NaN if there is none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// MedianOf returns the median of the values that read knows, or nil if it knows none.
func MedianOf[T any](items []T, read func(T) *float64) *float64 {
	return summarize(items, read, Median)
}

// LargestOf is MedianOf for the largest value.
func LargestOf[T any](items []T, read func(T) *float64) *float64 {
	return summarize(items, read, slices.Max)
}

func summarize[T any](items []T, read func(T) *float64, summary func([]float64) float64) *float64 {
	var known []float64
	for _, item := range items {
		if value := read(item); value != nil {
			known = append(known, *value)
		}
	}
	if len(known) == 0 {
		return nil
	}
	return new(summary(known))
}
