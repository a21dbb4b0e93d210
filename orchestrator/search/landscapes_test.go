package search

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

var (
	trials    = flag.Int("trials", 100, "the landscapes of each kind")
	firstSeed = flag.Uint64("seed", 1000, "the seed of the first")
)

const allowed = 200

// A terrain is a kind of landscape. Its sizes are standard deviations of logarithms.
type terrain struct {
	name string
	// key is the size of a key's effect, pair that of two keys together, and own that of a cell alone.
	key, pair, own float64
	// spikes is the share of launches that are 10 to 30% slow.
	spikes float64
	// fails makes a corner of the matrix fail, and one cell in twenty elsewhere.
	fails bool
	// cliff makes half the cells ten times slower.
	cliff bool
}

var (
	usual    = terrain{name: "keys 8%, pairs 4%", key: 0.08, pair: 0.04, own: 0.005}
	flat     = terrain{name: "nothing matters"}
	terrains = []terrain{
		usual,
		{name: "keys 3%, pairs 1.5%", key: 0.03, pair: 0.015, own: 0.005},
		{name: "keys 30%, pairs 10%", key: 0.3, pair: 0.1, own: 0.01},
		{name: "keys 2%, pairs 6%, cells 2%", key: 0.02, pair: 0.06, own: 0.02},
		{name: "keys 8%, pairs 4%, spikes, failures", key: 0.08, pair: 0.04, own: 0.005, spikes: 0.05, fails: true},
		{name: "keys 8%, pairs 4%, a cliff", key: 0.08, pair: 0.04, own: 0.005, cliff: true},
		flat,
	}
)

// A landscape is a machine with 2% noise, whose speed wanders by 3% and sinks by 5% in 200 launches.
type landscape struct {
	Space
	terrain
	// truth is the logarithm of each cell's speed, or -Inf if it fails.
	truth    []float64
	random   *rand.Rand
	wander   float64
	launches int
}

func (t terrain) landscape(seed uint64) *landscape {
	random := rand.New(rand.NewPCG(seed, 0))
	levels := [][]int{{4, 4, 4, 2, 2}, {7, 6, 3, 2}, {5, 4, 3, 2, 2}, {3, 3, 3, 3, 3}}[seed%4]
	l := &landscape{terrain: t, random: random, Space: Space{Cells: [][]int{nil}}}
	var peaks, sizes []float64
	for key, count := range levels {
		l.Ordered, peaks, sizes = append(l.Ordered, key < 2), append(peaks, random.Float64()), append(sizes, t.key*random.ExpFloat64())
		var longer [][]int
		for _, cell := range l.Cells {
			for value := range count {
				longer = append(longer, append(slices.Clone(cell), value))
			}
		}
		l.Cells = longer
	}
	draws := map[pattern]float64{}
	draw := func(p pattern) float64 {
		if _, ok := draws[p]; !ok {
			draws[p] = random.NormFloat64()
		}
		return draws[p]
	}
	for i, cell := range l.Cells {
		score := t.own * random.NormFloat64()
		for key, value := range cell {
			// An ordered key rises to a peak and falls again.
			if l.Ordered[key] {
				score -= 3 * sizes[key] * math.Abs(float64(value)/float64(levels[key]-1)-peaks[key])
			} else {
				score += sizes[key] * draw(pattern{key, value, key, value})
			}
			// Half the pairs of keys interact, with no order at all.
			for other := range key {
				if draw(pattern{key, -1, other, -1}) > 0 {
					score += t.pair * draw(pattern{key, value, other, cell[other]})
				}
			}
		}
		if t.cliff && cell[len(cell)-1] == 1 {
			score -= math.Log(10)
		}
		if t.fails && i > 0 && (cell[0] >= levels[0]/2 && cell[1] == levels[1]-1 || random.IntN(20) == 0) {
			score = math.Inf(-1)
		}
		l.truth = append(l.truth, score)
	}
	return l
}

func (l *landscape) launch(cell int) Result {
	const memory = 0.97
	l.launches++
	l.wander = memory*l.wander + 0.03*math.Sqrt(1-memory*memory)*l.random.NormFloat64()
	value := 100 * math.Exp(l.truth[cell]+l.wander-0.05*float64(l.launches)/200+0.02*l.random.NormFloat64())
	if l.random.Float64() < l.spikes {
		value *= 0.7 + 0.2*l.random.Float64()
	}
	if value == 0 {
		return Result{Status: Failed}
	}
	return Result{Value: value}
}

func (l *landscape) isNearBest(cell int) bool {
	return math.Exp(l.truth[cell]-slices.Max(l.truth)) >= 0.97
}

// tune does what the command does.
func (l *landscape) tune() (s *Search, winner int, claimsGain bool) {
	s = New(l.Space, l.random)
	for cell, ok := s.Next(); ok && l.launches < Share*allowed; cell, ok = s.Next() {
		s.Add(cell, l.launch(cell))
	}
	if winner, _ = s.Best(); winner == 0 {
		return s, 0, false
	}
	findings, _ := Confirm(1, allowed-l.launches, receipts.DefaultMarginPct, l.random, func(turn abtest.Turn) (results [][]abtest.Result, _ error) {
		for _, isWinner := range turn.Candidate {
			r := l.launch(map[bool]int{true: winner}[isWinner])
			results = append(results, []abtest.Result{{Row: "row", Receipt: receipts.Receipt{Status: receipts.OK, Better: receipts.Higher, Value: &r.Value}}})
		}
		return results, nil
	})
	if findings[0].Comparison.Verdict == receipts.Slower {
		return s, 0, false
	}
	return s, winner, findings[0].Comparison.Verdict == receipts.Faster
}

// sample launches so many cells in random order, round after round, and returns the one with the best median.
func (l *landscape) sample(count, rounds int) int {
	cells, values := l.random.Perm(len(l.Cells))[:count], map[int][]float64{}
	for range rounds {
		l.random.Shuffle(count, func(i, j int) { cells[i], cells[j] = cells[j], cells[i] })
		for _, cell := range cells {
			values[cell] = append(values[cell], l.launch(cell).Value)
		}
	}
	return slices.MaxFunc(cells, func(a, b int) int { return int(math.Copysign(1, stats.Median(values[a])-stats.Median(values[b]))) })
}

// A score counts trials.
type score struct {
	near, claims, random, grid, fiveGrids int
	// mattered counts the trials in which some key was said to.
	mattered int
	launches []float64
}

func (t terrain) score(seed uint64, trials int) (sum score) {
	count := func(counter *int, holds bool) {
		if holds {
			*counter++
		}
	}
	for i := range uint64(trials) {
		l := t.landscape(seed + i)
		s, winner, claims := l.tune()
		sum.launches = append(sum.launches, float64(l.launches))
		count(&sum.near, l.isNearBest(winner))
		count(&sum.claims, claims)
		count(&sum.mattered, slices.ContainsFunc(s.Effects(winner, receipts.DefaultMarginPct), func(e Effect) bool { return len(e.Behind) > 0 }))
		count(&sum.random, l.isNearBest(t.landscape(seed+i).sample(l.launches, 1)))
		count(&sum.grid, l.isNearBest(t.landscape(seed+i).sample(len(l.Cells), 1)))
		count(&sum.fiveGrids, l.isNearBest(t.landscape(seed+i).sample(len(l.Cells), 5)))
	}
	return sum
}

func BenchmarkLandscapes(b *testing.B) {
	fmt.Println("| Landscape | `tune` | Its launches: median, most | Random search, as many | Grid, 1 round | Grid, 5 rounds | `tune` claims a gain | It says that a key matters |")
	for _, t := range terrains {
		s := t.score(*firstSeed, *trials)
		share := func(count int) float64 { return 100 * float64(count) / float64(*trials) }
		fmt.Printf("| %s | %.1f%% | %.0f, %.0f | %.1f%% | %.1f%% | %.1f%% | %.1f%% | %.1f%% |\n", t.name,
			share(s.near), stats.Median(s.launches), slices.Max(s.launches), share(s.random), share(s.grid), share(s.fiveGrids), share(s.claims), share(s.mattered))
		// The goal is for noise, drift and interactions. Spikes are measured beside it.
		if share(s.near) < 90 && t.spikes == 0 || slices.Max(s.launches) > allowed || t == flat && share(s.claims) > 5 {
			b.Errorf("%s misses a goal", t.name)
		}
	}
}

func TestItFindsTheBestAndClaimsNoGainWhereThereIsNone(t *testing.T) {
	if s := usual.score(0, 10); s.near < 9 || slices.Max(s.launches) > allowed {
		t.Errorf("it scores %+v", s)
	}
	if s := flat.score(0, 10); s.claims > 0 {
		t.Errorf("where nothing matters, it scores %+v", s)
	}
}

func TestItKeepsToLimitsAndSaysWhatMattered(t *testing.T) {
	space := Space{Ordered: []bool{true, false}}
	for i := range 16 {
		space.Cells = append(space.Cells, []int{i / 2, i % 2})
	}
	// The first key lowers a cost, through 0, but breaks a limit from 5 on and fails at 7. The second does nothing.
	s, launches := New(space, rand.New(rand.NewPCG(1, 2))), 0
	for cell, ok := s.Next(); ok; cell, ok = s.Next() {
		s.Add(cell, Result{Status: []Status{5: Missed, 6: Missed, 7: Failed}[cell/2], Value: float64(3 - cell/2), Lower: true})
		launches++
	}
	const sweepRounds = 5
	winner, _ := s.Best()
	effects, standings := s.Effects(winner, 1), s.Standings(winner, 1)
	if got := fmt.Sprint(winner/2, effects[0].Behind, effects[0].Broken, len(effects[1].Ties)); got != "4 [0 1 2 3] [5 6 7] 1" || launches >= sweepRounds*len(space.Cells) {
		t.Errorf("after %d launches it finds %s", launches, got)
	}
	if math.Abs(standings[0].Value+1) > 0.05 || standings[len(standings)-1].Status != Failed {
		t.Errorf("the standings are %+v", standings)
	}
}
