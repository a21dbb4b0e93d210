package stats

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/samber/lo"
)

var (
	historyFile = flag.String("history", "", "a data.js of github-action-benchmark, whose shuffled runs replace the made-up noise")
	historyRuns = flag.String("runs", "0:100", "the stretch of -history to shuffle, as FROM:TO")
)

// A suite draws nights without a step, for series that share their runs. It
// returns times, by series and then by night.
type suite func(random *rand.Rand, nights int) [][]float64

// madeUp has 56 series with skewed noise of 0.3% to 3%, partly common to a
// night. Every seventh also flips between two speeds by itself. On the given
// share of nights the machine is slow, which costs two series in three 4% to 16%.
func madeUp(slowNights float64) suite {
	return func(random *rand.Rand, nights int) [][]float64 {
		common, slow := make([]float64, nights), make([]bool, nights)
		for night := range nights {
			common[night], slow[night] = random.ExpFloat64(), random.Float64() < slowNights
		}
		all := make([][]float64, 56)
		for i := range all {
			spread, cost, flip := 0.3*math.Pow(10, random.Float64()), 4+12*random.Float64(), 6+12*random.Float64()
			for night := range nights {
				value := 100 + spread*(0.5*common[night]+0.7*random.ExpFloat64()+0.5*random.NormFloat64())
				if slow[night] && i%3 > 0 {
					value += cost * (1 + random.NormFloat64()/8)
				}
				if i%7 == 0 && random.Float64() < 0.35 {
					value += flip
				}
				all[i] = append(all[i], value)
			}
		}
		return all
	}
}

// shuffled deals out whole runs of -history, so that what was common to a run
// stays so. A stretch that is too short is dealt more than once.
func shuffled(t *testing.T) suite {
	text, err := os.ReadFile(*historyFile)
	if err != nil {
		t.Fatal(err)
	}
	var file struct {
		Entries map[string][]struct {
			Benches []struct {
				Name  string
				Value float64
			}
		}
	}
	if err := json.Unmarshal(text[max(0, bytes.IndexByte(text, '{')):], &file); err != nil {
		t.Fatal(err)
	}
	var from, to int
	if _, err := fmt.Sscanf(*historyRuns, "%d:%d", &from, &to); err != nil || from < 0 || from >= to {
		t.Fatalf("-runs %s is not FROM:TO", *historyRuns)
	}
	byName := map[string][]float64{}
	for _, runs := range file.Entries {
		for _, run := range runs[min(from, len(runs)):min(to, len(runs))] {
			for _, bench := range run.Benches {
				byName[bench.Name] = append(byName[bench.Name], bench.Value)
			}
		}
	}
	maps.DeleteFunc(byName, func(_ string, values []float64) bool { return len(values) != to-from })
	if len(byName) == 0 {
		t.Fatalf("no benchmark has all of the runs %s", *historyRuns)
	}
	return func(random *rand.Rand, nights int) (all [][]float64) {
		var order []int
		for len(order) < nights {
			order = append(order, random.Perm(to-from)...)
		}
		order = order[:nights]
		random.Shuffle(nights, func(i, j int) { order[i], order[j] = order[j], order[i] })
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			values := make([]float64, nights)
			for night, run := range order {
				values[night] = byName[name][run]
			}
			all = append(all, values)
		}
		return all
	}
}

// together analyses the first nights of series that share all their runs.
func together(all [][]float64, nights int, search Search) []History {
	runs := make([]string, nights)
	for night := range runs {
		runs[night] = strconv.Itoa(night)
	}
	series := make([]Series, len(all))
	for i, values := range all {
		series[i] = Series{Values: values[:nights], Runs: runs, Search: search}
	}
	return AnalyseTogether(series)
}

func scaleFrom(values []float64, night int, factor float64) {
	for ; night < len(values); night++ {
		values[night] *= factor
	}
}

func risesNear(history History, night int) bool {
	return slices.ContainsFunc(history.Shifts, func(s Shift) bool { return s.After > s.Before && s.At >= night-5 && s.At <= night+5 })
}

// alertsOf feeds series night by night, and counts the alerts that they raise,
// in either direction. As in a check, a shift that is undone raises none, and
// shifts in one direction whose places overlap share one.
func alertsOf(all [][]float64) int {
	var raised []Shift
	for nights := 1; nights <= len(all[0]); nights++ {
		for _, history := range together(all, nights, Search{MarginPct: 2, Repeated: true}) {
			for _, s := range history.Shifts {
				undone := (history.Levels[nights-1]-s.Before)/(s.After-s.Before) < 0.5
				if !undone && !slices.ContainsFunc(raised, func(r Shift) bool {
					return (r.After > r.Before) == (s.After > s.Before) && s.Earliest <= r.Latest && r.Earliest <= s.Latest
				}) {
					raised = append(raised, s)
				}
			}
		}
	}
	return len(raised)
}

func TestASuiteWithSkewedAndTwoSpeedNoise(t *testing.T) {
	t.Parallel()
	const nights = 120
	suites := map[string]suite{"calm": madeUp(0), "two-speed": madeUp(0.35)}
	if *historyFile != "" {
		suites = map[string]suite{*historyRuns: shuffled(t)}
	}
	for name, draw := range suites {
		var placed, series, invented int
		var alerts []int
		for seed := range *seeds {
			random := rand.New(rand.NewPCG(uint64(seed), 1))
			all, at := draw(random, nights), 30+random.IntN(60)
			alerts = append(alerts, alertsOf(all))
			// Half of the series step first, and must not take the others along.
			for half, some := range [][][]float64{all[:len(all)/2], all[len(all)/2:]} {
				for _, values := range some {
					scaleFrom(values, at, 1.05)
				}
				for i, history := range together(all, nights, Search{MarginPct: 2, Repeated: true}) {
					switch {
					case half == 1 && risesNear(history, at):
						placed++
					case half == 0 && i >= len(all)/2 && len(history.Shifts) > 0:
						invented++
					}
				}
			}
			series += len(all)
		}
		mean := float64(lo.Sum(alerts)) / float64(*seeds)
		t.Logf("%s: %.2f false alerts %v; of %d series, %.1f%% have the step placed, and %d get one that only others have",
			name, mean, alerts, series, 100*float64(placed)/float64(series), invented)
		if mean > 1 || placed < series*9/10 || invented > series/100 {
			t.Fail()
		}
	}
}

func TestASteepDeclineIsOneShiftOfItsWholeSize(t *testing.T) {
	for _, c := range []struct {
		nights int
		loss   float64
	}{{3, 30}, {4, 12}, {6, 30}, {10, 30}, {25, 50}} {
		random, values := rand.New(rand.NewPCG(1, 3)), make([]float64, 40+c.nights+5)
		for i := range values {
			values[i] = (100 - c.loss*share(i, 39, 39+c.nights)) * (1 + random.NormFloat64()/100)
		}
		if shifts := Analyse(values, Search{MarginPct: 2}).Shifts; len(shifts) != 1 || math.Abs(shifts[0].Before-shifts[0].After-c.loss) > c.loss/8 {
			t.Errorf("%+v gives %+v", c, shifts)
		}
	}
}
