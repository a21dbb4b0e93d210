package stats

import (
	"cmp"
	"math"
	"slices"
)

// A Series is one of several that are analysed together.
type Series struct {
	// Values are oldest first, and Runs name the run that measured each.
	Values []float64
	Runs   []string
	Search Search
}

const (
	// near is by how many values a step may be off, and still count as placed.
	near = 5
	// fewestWitnesses is how many series have to step at a run before others heed it.
	fewestWitnesses = 3
	// sharedOdds favours a run at which all series step as the place of a step.
	// They are modest, since the series may only share that night's noise.
	sharedOdds = 10
	// sharedReach is how many values on each side of a shared step are compared.
	sharedReach = 100
	// shortestSharedLevel keeps a streak of slow nights from spreading to other series.
	shortestSharedLevel = 8
	// sharedChance is the p-value that a series needs at a step that all the others have.
	sharedChance = 0.002
	// betterElsewhere is how much more evidence, as -log p, shows that it stepped at another time.
	betterElsewhere = 5
)

// AnalyseTogether finds the shifts in series that may share runs, in time linear
// in their number.
//
// Each is analysed alone first. A run at which several then step is a place to
// look in the others, and one known place takes far less evidence than a search
// of all. That is all they lend each other. Their evidence is never added up,
// because a slow night slows them all, and a series steps only if its own values do.
func AnalyseTogether(all []Series) []History {
	histories := make([]History, len(all))
	measured, stepped := map[string]int{}, map[string]int{}
	for i, series := range all {
		histories[i] = Analyse(series.Values, series.Search)
		for _, run := range series.Runs {
			measured[run]++
		}
		for _, shift := range histories[i].Shifts {
			if !shift.Drift {
				stepped[series.Runs[shift.At]]++
			}
		}
	}
	for i, series := range all {
		if series.Search.Repeated {
			histories[i].Shifts = series.withoutFlukes(histories[i].Shifts, measured, stepped)
		}
		if shared := series.sharedSteps(histories[i], measured, stepped); len(shared) > 0 {
			histories[i] = series.heeding(shared, histories[i])
		}
	}
	return histories
}

// withoutFlukes holds a step that few series show to a higher standard, the more
// series there are: among many, one is bound to have a streak on any night.
func (s Series) withoutFlukes(shifts []Shift, measured, stepped map[string]int) []Shift {
	const manySeries, fewShare, plainChange, flukeOdds = 20, 0.25, 0.35, 5
	return slices.DeleteFunc(slices.Clone(shifts), func(shift Shift) bool {
		others := float64(measured[s.Runs[shift.At]])
		if others < manySeries || float64(stepped[s.Runs[shift.At]]) >= fewShare*others || math.Abs(shift.After-shift.Before) > plainChange*math.Abs(shift.Before) {
			return false
		}
		from, to := 0, len(s.Values)
		for _, other := range shifts {
			if other.At < shift.At {
				from = other.At
			} else if other.At > shift.At {
				to = min(to, other.At)
			}
		}
		return rank(s.Values[from:to]).evidence(shift.At-from, shift.After > shift.Before) < math.Log(flukeOdds*others*float64(to-from))
	})
}

// A sharedStep is a value of a series at whose run a share of the others step.
type sharedStep struct {
	at    int
	share float64
}

// sharedSteps returns those of a series, the most widely shared first. Noise
// scatters the places of one step, so the commonest gathers its neighbours.
func (s Series) sharedSteps(own History, measured, stepped map[string]int) (shared []sharedStep) {
	const scatter = 2
	others := make([]int, len(s.Runs))
	for i, run := range s.Runs {
		others[i] = stepped[run]
	}
	for _, shift := range own.Shifts {
		if !shift.Drift {
			others[shift.At]--
		}
	}
	for at := 1; at < len(others); at++ {
		first := max(0, at-scatter)
		around, witnesses := others[first:min(at+scatter+1, len(others))], 0
		for _, n := range around {
			witnesses += n
		}
		if witnesses >= fewestWitnesses && first+slices.Index(around, slices.Max(around)) == at {
			shared = append(shared, sharedStep{at, float64(witnesses) / float64(max(witnesses, measured[s.Runs[at]]-1))})
		}
	}
	slices.SortStableFunc(shared, func(a, b sharedStep) int { return cmp.Compare(b.share, a.share) })
	return shared
}

// heeding revises the history of a series in the light of the steps it may share.
func (s Series) heeding(shared []sharedStep, h History) History {
	inDoubt := func(shift Shift) bool {
		return !shift.Drift && slices.ContainsFunc(shared, func(step sharedStep) bool {
			return step.at != shift.At && shift.Earliest <= step.at && step.at <= shift.Latest
		})
	}
	if slices.ContainsFunc(h.Shifts, inDoubt) {
		h = Analyse(s.Values, s.favouring(shared))
	}
	r := revision{History: h, search: s.Search, shared: shared}
	r.values, r.unscale = onEvenScale(s.Values)
	for _, step := range shared {
		if !slices.ContainsFunc(r.Shifts, func(shift Shift) bool { return shift.isNear(step.at) }) && !r.move(step) {
			r.add(step)
		}
	}
	return r.History
}

func (s Shift) isNear(at int) bool { return s.At-near <= at && at <= s.At+near }

// favouring returns the series' search with odds for the shared steps. The other
// series were placed with the search's own odds, so the two are not multiplied.
func (s Series) favouring(shared []sharedStep) Search {
	search := s.Search
	search.Odds = func() []float64 {
		odds := slices.Repeat([]float64{1}, len(s.Values))
		if s.Search.Odds != nil {
			copy(odds, s.Search.Odds())
		}
		for _, step := range shared {
			odds[step.at] = max(odds[step.at], 1+sharedOdds*step.share)
		}
		return odds
	}
	return search
}

// A revision is a history that is being changed to agree with shared steps.
type revision struct {
	History
	search Search
	shared []sharedStep
	// values are on the even scale.
	values  []float64
	unscale func(float64) float64
}

// levelAround returns the ends of the level that holds a value.
func (r *revision) levelAround(at int) (from, to int) {
	for from = at; from > 0 && r.Levels[from-1] == r.Levels[at]; {
		from--
	}
	for to = at + 1; to < len(r.Levels) && r.Levels[to] == r.Levels[at]; {
		to++
	}
	return from, to
}

// add splits the level that holds a shared step, if the series steps there too.
func (r *revision) add(step sharedStep) {
	from, to := r.levelAround(step.at)
	if slices.ContainsFunc(r.Shifts, func(s Shift) bool { return s.From < step.at && step.at <= s.To }) {
		return
	}
	if shift, ok := r.stepAt(step, from, to); ok {
		i, _ := slices.BinarySearchFunc(r.Shifts, step.at, func(s Shift, at int) int { return cmp.Compare(s.At, at) })
		r.Shifts = slices.Insert(r.Shifts, i, shift)
		r.setLevels(i, from, to)
	}
}

// move brings a shift from further off to a shared step, if that fits as well.
// Two speeds mislead a fit by least squares: slow runs before a step pull it forward.
func (r *revision) move(step sharedStep) bool {
	for i, old := range r.Shifts {
		from, _ := r.levelAround(old.From)
		_, to := r.levelAround(old.To)
		if i > 0 {
			from = max(from, r.Shifts[i-1].To)
		}
		if i+1 < len(r.Shifts) {
			to = min(to, r.Shifts[i+1].From+1)
		}
		if old.Drift || step.at <= from || step.at >= to || slices.ContainsFunc(r.shared, func(other sharedStep) bool { return old.isNear(other.at) }) {
			continue
		}
		ranks, rises := rank(r.values[from:to]), old.After > old.Before
		if ranks.evidence(step.at-from, rises) < ranks.evidence(old.At-from, rises) {
			continue
		}
		if shift, ok := r.stepAt(step, from, to); ok && shift.After > shift.Before == rises {
			r.Shifts[i] = shift
			r.setLevels(i, from, to)
			return true
		}
	}
	return false
}

// stepAt tests the values from one index up to another for a step at a shared place.
func (r *revision) stepAt(step sharedStep, from, to int) (shift Shift, ok bool) {
	from, to = max(from, step.at-sharedReach), min(to, step.at+sharedReach)
	values, cut := r.values[from:to], step.at-from
	if min(cut, len(values)-cut) < shortestSharedLevel {
		return shift, false
	}
	ranks, needed := rank(values), -math.Log(sharedChance*step.share)
	rises := ranks.evidence(cut, true) > ranks.evidence(cut, false)
	evidence := ranks.evidence(cut, rises)
	if evidence < needed {
		return shift, false
	}
	size, levelled := medianShift(values, cut), slices.Clone(values)
	for i := cut; i < len(levelled); i++ {
		levelled[i] -= size
	}
	level := Median(levelled)
	before, after := r.unscale(level), r.unscale(level+size)
	persistence := rank(levelled).persistence()
	if size > 0 != rises || !r.search.counts(before, after) || evidence/persistence < needed {
		return shift, false
	}
	// A series that changed at another time differs between the two sides as well.
	for other := 1; other < len(values); other++ {
		if (other < cut-near || other > cut+near) && ranks.evidence(other, rises) > evidence+betterElsewhere {
			return shift, false
		}
	}
	return Shift{From: step.at - 1, At: step.at, To: step.at, Earliest: step.at - near, Latest: step.at + near, Before: before, After: after}, true
}

// setLevels makes the levels, and the shifts next to one, agree with that shift.
func (r *revision) setLevels(i, from, to int) {
	shift := r.Shifts[i]
	for at := from; at < to; at++ {
		if r.Levels[at] = shift.Before; at >= shift.At {
			r.Levels[at] = shift.After
		}
	}
	if i > 0 && r.Shifts[i-1].To >= from {
		r.Shifts[i-1].After = shift.Before
	}
	if i+1 < len(r.Shifts) && r.Shifts[i+1].From < to {
		r.Shifts[i+1].Before = shift.After
	}
}
