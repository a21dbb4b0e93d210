// Package search finds the best cell of a matrix in few launches: it says which
// cell to launch next, and when enough is known. It starts nothing itself.
package search

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"
)

// A Space is the cells to choose from. The first is launched first.
type Space struct {
	// Cells holds, for each cell, the number of its value of each key, from 0.
	Cells [][]int
	// Ordered says for each key whether values with close numbers are alike.
	Ordered []bool
}

// A Status says how a launch went.
type Status int

const (
	// Worked is a launch with a value.
	Worked Status = iota
	// Missed has a value too, but broke a limit. A cell has to keep its limits in most launches.
	Missed
	// Failed has no value, and rules its cell out.
	Failed
)

// A Result is one launch of a cell.
type Result struct {
	Status Status
	Value  float64
	// Lower is set if a lower value is better.
	Lower bool
}

const (
	// Share is the part of the launches, and of the time, that a search may take. The rest is for confirming its winner.
	Share = 0.7
	// negligible is the expected gain, as a log ratio, that is not worth a launch.
	negligible = 0.0003
	// caution widens the model's doubts when it chooses a launch, since no machine is quite as it assumes.
	caution = 1.5
	// fewestLaunches of the winner keep one lucky launch from ending the search.
	fewestLaunches = 3
	// mostPerCell ends the search of a small space whose cells tie.
	mostPerCell = 12
)

// A Search holds the launches so far.
type Search struct {
	space Space
	// order breaks ties between cells.
	order   []int
	tallies [][Failed + 1]int
	// patterns counts, for each value and each pair of values, the launches that had it.
	patterns map[pattern][Failed + 1]int
	launches int
	model    *model
}

// A pattern is two keys with a value each. They may be the same key.
type pattern struct{ key, value, otherKey, otherValue int }

// New begins a search of at least one cell.
func New(space Space, random *rand.Rand) *Search {
	return &Search{
		space: space, order: random.Perm(len(space.Cells)), tallies: make([][Failed + 1]int, len(space.Cells)),
		patterns: map[pattern][Failed + 1]int{}, model: newModel(space),
	}
}

// Add records a launch. They have to come in the order in which they were made.
func (s *Search) Add(cell int, r Result) {
	s.tallies[cell][r.Status]++
	s.eachPattern(cell, func(p pattern) {
		tally := s.patterns[p]
		tally[r.Status]++
		s.patterns[p] = tally
	})
	if s.launches++; r.Status != Failed {
		s.model.add(cell, s.launches, r)
	}
}

// RuleOut keeps a cell from winning.
func (s *Search) RuleOut(cell int, why Status) {
	s.tallies[cell][why] += s.tallies[cell][Worked] + 2
}

func (s *Search) eachPattern(cell int, visit func(pattern)) {
	values := s.space.Cells[cell]
	for key := range values {
		for other := range key + 1 {
			visit(pattern{key, values[key], other, values[other]})
		}
	}
}

// Status is Worked for a cell that may win, and Missed for one that has not been launched.
func (s *Search) Status(cell int) Status {
	switch tally := s.tallies[cell]; {
	case tally[Failed] > 0:
		return Failed
	case tally[Worked] > tally[Missed]:
		return Worked
	}
	return Missed
}

// chance is a rough one that the cell works. It falls with each failure of a
// value, or a pair of them, that has never worked, so that few launches go to a
// corner in which memory runs out.
func (s *Search) chance(cell int) float64 {
	const afterOneFailure = 0.25
	tally := s.tallies[cell]
	if tally[Failed] > 0 || tally[Missed] >= tally[Worked]+2 {
		return 0
	}
	failures := max(0, tally[Missed]-tally[Worked])
	s.eachPattern(cell, func(p pattern) {
		if seen := s.patterns[p]; seen[Worked] == 0 {
			failures = max(failures, seen[Missed]+seen[Failed])
		}
	})
	return math.Pow(afterOneFailure, float64(min(failures, 100)))
}

// Next returns the cell to launch, or false if no launch is likely to change the winner.
func (s *Search) Next() (cell int, ok bool) {
	if s.launches == 0 {
		return 0, true
	}
	best, found := s.Best()
	belief := s.model.belief()
	// A survey, which spreads its launches, comes first: until then the model knows neither the noise nor what matters.
	if !found || s.launches < s.surveySize() {
		cell, worth := s.most(func(cell int) float64 {
			// A cell that is out of the race may also be many times slower to launch.
			if lead, doubt := belief.difference(cell, best); found && lead < -2*caution*doubt {
				return 0
			}
			return belief.variance(cell) * s.chance(cell) / float64(1+s.tallies[cell][Worked]+s.tallies[cell][Missed])
		})
		return cell, worth > 0
	}
	rival, gain := s.most(func(cell int) float64 {
		lead, doubt := belief.difference(cell, best)
		if doubt *= caution; cell == best {
			return 0
		}
		return s.chance(cell) * (lead*distuv.UnitNormal.CDF(lead/doubt) + doubt*distuv.UnitNormal.Prob(lead/doubt))
	})
	switch {
	case gain < negligible || s.launches >= mostPerCell*len(s.space.Cells):
		return best, s.tallies[best][Worked] < fewestLaunches
	// Of the two, a launch of the less known tells more about their difference.
	case s.Status(rival) == Worked && belief.variance(best) > belief.variance(rival):
		return best, true
	}
	return rival, true
}

func (s *Search) surveySize() int {
	values := 0
	for _, count := range s.model.levels {
		values += min(count, 6)
	}
	return min(2*values, 2*len(s.space.Cells))
}

func (s *Search) most(worth func(cell int) float64) (chosen int, most float64) {
	most = math.Inf(-1)
	for _, cell := range s.order {
		if w := worth(cell); w > most {
			chosen, most = cell, w
		}
	}
	return chosen, most
}

// Best returns the best of the cells that have worked, if any has.
func (s *Search) Best() (cell int, ok bool) {
	belief := s.model.belief()
	cell, mean := s.most(func(cell int) float64 {
		if s.Status(cell) != Worked {
			return math.Inf(-1)
		}
		return belief.means[cell]
	})
	return cell, !math.IsInf(mean, -1)
}

// A Standing is what is known of a cell that was launched.
type Standing struct {
	Cell   int
	Status Status
	// Value is its estimate, freed of drift and drawn towards those of like cells. It means nothing if the cell has Failed.
	Value float64
	// Ties is set if it works, and cannot be told from the winner.
	Ties bool
}

// Standings returns the cells that were launched: the winner, and then the best first.
// A cell within the margin of the winner ties with it.
func (s *Search) Standings(winner int, marginPct float64) (standings []Standing) {
	belief := s.model.belief()
	for cell, tally := range s.tallies {
		if tally != [Failed + 1]int{} {
			status := s.Status(cell)
			standings = append(standings, Standing{cell, status, belief.value(cell), status == Worked && !belief.isBehind(cell, winner, marginPct)})
		}
	}
	rank := func(s Standing) []float64 {
		if s.Cell == winner {
			return nil
		}
		return []float64{float64(s.Status), -belief.means[s.Cell]}
	}
	slices.SortFunc(standings, func(a, b Standing) int { return slices.Compare(rank(a), rank(b)) })
	return standings
}

// An Effect is what comes of giving one key of the winner another value.
type Effect struct {
	// Ties, Behind and Broken divide the other values: those that cannot be told from the winner's, those
	// that are worse, and those that failed or missed a limit. A value that was never launched is in none.
	Ties, Behind, Broken []int
	// WorstPct is the change in the metric with the worst of Behind.
	WorstPct float64
}

// Effects returns one for each key. Where the matrix lacks the cell that differs in that key alone, the nearest stands in.
func (s *Search) Effects(winner int, marginPct float64) []Effect {
	belief, own := s.model.belief(), s.space.Cells[winner]
	effects := make([]Effect, len(own))
	for key := range effects {
		e := &effects[key]
		for value := range s.model.levels[key] {
			seen := s.patterns[pattern{key, value, key, value}]
			if value == own[key] || seen == [Failed + 1]int{} {
				continue
			}
			switch cell := s.nearest(own, key, value); {
			case s.Status(cell) != Worked && s.chance(cell) < 1:
				e.Broken = append(e.Broken, value)
			case belief.isBehind(cell, winner, marginPct):
				e.Behind = append(e.Behind, value)
				if change := 100 * (belief.value(cell) - belief.value(winner)) / math.Abs(belief.value(winner)); math.Abs(change) > math.Abs(e.WorstPct) {
					e.WorstPct = change
				}
			default:
				e.Ties = append(e.Ties, value)
			}
		}
	}
	return effects
}

// nearest returns, of the cells with this value of the key, the one that is most like the given values.
func (s *Search) nearest(like []int, key, value int) int {
	cell, _ := s.most(func(cell int) (alike float64) {
		if s.space.Cells[cell][key] != value {
			return math.Inf(-1)
		}
		for other, v := range s.space.Cells[cell] {
			if v == like[other] {
				alike++
			}
		}
		return alike
	})
	return cell
}
