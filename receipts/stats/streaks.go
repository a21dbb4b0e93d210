package stats

import (
	"math"
	"slices"
)

// longestStreak is the most values that noise is suspected of putting in a row.
const longestStreak = 20

// withoutStreaks takes away the cuts around what only looks like a short level:
// a few slow runs in a row, in a series that has such runs now and then. The
// likelihood takes noise to be normal, and so thinks these far rarer than they are.
func (s *sample) withoutStreaks(cuts []int, all []float64, penalty float64, repeated bool) []int {
	chance := 3.0
	if repeated {
		chance = 0.1
	}
	for i := 0; i < len(cuts); i++ {
		if s.isStreak(cuts, i, all, chance) {
			cuts, i = s.bestCuts(slices.Delete(cuts, i, i+1), penalty), -1
		}
	}
	return cuts
}

// isStreak reports whether the shorter level at a cut has values that the longer
// one has too, outliers included, and so often that chance may have lined them up.
func (s *sample) isStreak(cuts []int, i int, all []float64, chance float64) bool {
	from, to := s.around(cuts, i)
	// Outliers between two levels may belong to either, so they count for neither.
	early, late := all[s.index[from]:s.index[cuts[i]-1]+1], all[s.index[cuts[i]]:s.index[to-1]+1]
	if from == 0 {
		early = all[:s.index[cuts[i]-1]+1]
	}
	short, long, level, usual := late, early, s.mean(cuts[i], to), s.mean(from, cuts[i])
	if len(early) < len(late) {
		short, long, level, usual = early, late, usual, level
	}
	if len(short) > longestStreak {
		return false
	}
	// A run that was far slower still is another kind of accident.
	values := slices.DeleteFunc(slices.Clone(long), func(value float64) bool { return (value-usual)/(level-usual) > 2.5 })
	if !slices.ContainsFunc(values, func(value float64) bool { return (value-usual)/(level-usual) > 0.8 }) {
		return false
	}
	n := float64(len(early) + len(late))
	return rank(append(values, short...)).evidence(len(values), level > usual) < math.Log(n*n/chance)
}
