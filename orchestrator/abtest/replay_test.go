package abtest

import (
	"encoding/csv"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/perf/benchmath"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

// trace returns one column of a recording of one llama-bench command, launched
// again and again on a shared 2-core machine.
func trace(t testing.TB, name, column string) (values []float64) {
	t.Helper()
	file, err := os.Open("testdata/" + name + ".csv")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		value, err := strconv.ParseFloat(row[slices.Index(rows[0], column)], 64)
		if err != nil {
			t.Fatal(err)
		}
		values = append(values, value)
	}
	return values
}

func madeUp(value func(launch int, random *rand.Rand) float64) []float64 {
	random := rand.New(rand.NewPCG(3, 4))
	values := make([]float64, 20_000)
	for i := range values {
		values[i] = value(i, random)
	}
	return values
}

func measured(value float64) []Result {
	return []Result{{Row: "tg16", Receipt: receipts.Receipt{Status: receipts.OK, Better: receipts.Higher, Value: &value}}}
}

var usual = Rule{MaxRounds: 40, MarginPct: receipts.DefaultMarginPct}

// A score holds shares of reports, and the median of their launches.
type score struct{ alarmed, found, same, covered, launches float64 }

// replay runs A/Bs in which each launch takes the trace's next value, from a
// random start, and the candidate's is multiplied by gain.
func replay(t testing.TB, values []float64, gain float64, cells, trials int) (s score) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	var launches []float64
	for range trials {
		start := random.IntN(len(values))
		next := start
		findings, err := Run(cells, usual, random, func(turn Turn) (base, candidate []Result, err error) {
			b, c := values[next%len(values)], values[(next+1)%len(values)]
			if next += 2; turn.CandidateFirst {
				b, c = c, b
			}
			return measured(b), measured(c * gain), nil
		})
		if err != nil {
			t.Fatal(err)
		}
		launches = append(launches, float64(next-start))
		count := func(share *float64, wanted bool, holds func(receipts.Comparison) bool) {
			if slices.ContainsFunc(findings, func(f receipts.Finding) bool { return holds(f.Comparison) }) == wanted {
				*share += 1 / float64(trials)
			}
		}
		count(&s.alarmed, true, func(c receipts.Comparison) bool { return c.Verdict == receipts.Faster || c.Verdict == receipts.Slower })
		count(&s.found, false, func(c receipts.Comparison) bool { return c.Verdict != receipts.Faster })
		count(&s.same, false, func(c receipts.Comparison) bool { return c.Verdict != receipts.Same })
		count(&s.covered, false, func(c receipts.Comparison) bool {
			return c.CILowPct != nil && (*c.CILowPct > 100*(gain-1) || *c.CIHighPct < 100*(gain-1))
		})
	}
	s.launches = stats.Median(launches)
	return s
}

func TestNoChangeRaisesFewAlarms(t *testing.T) {
	level := 0.0
	for name, values := range map[string][]float64{
		"idle tg16": trace(t, "idle", "tg16"), "idle pp64": trace(t, "idle", "pp64"),
		"busy tg16": trace(t, "busy", "tg16"), "busy pp64": trace(t, "busy", "pp64"),
		"gaussian": madeUp(func(_ int, r *rand.Rand) float64 { return math.Exp(0.1 * r.NormFloat64()) }),
		"a penalty for every other launch": madeUp(func(i int, r *rand.Rand) float64 {
			return 1 + 0.05*float64(i%2) + 0.002*r.NormFloat64()
		}),
		"two speeds": madeUp(func(_ int, r *rand.Rand) float64 { return 1 + 0.3*float64(r.IntN(2)) + 0.002*r.NormFloat64() }),
		"a steady decline": madeUp(func(i int, r *rand.Rand) float64 {
			return math.Exp(-0.03*float64(i%200) + 0.002*r.NormFloat64())
		}),
		"a random walk with spikes": madeUp(func(_ int, r *rand.Rand) float64 {
			level = 0.99*level + 0.03*r.NormFloat64()
			return math.Exp(level - float64(r.IntN(5)/4)*r.ExpFloat64())
		}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for cells, trials := range map[int]int{1: 1000, 20: 150} {
				s := replay(t, values, 1, cells, trials)
				if t.Logf("%d cells: %.3f", cells, s); s.alarmed > 0.05 || s.covered < 0.95 {
					t.Errorf("%d cells: false alarms in %.1f%% of reports, coverage %.1f%%", cells, 100*s.alarmed, 100*s.covered)
				}
			}
		})
	}
}

func TestRealChangesAreFoundQuickly(t *testing.T) {
	for _, c := range []struct {
		trace                 string
		gain, found, launches float64
	}{{"idle", 1.05, 0.95, 16}, {"idle", 1.2, 0.95, 10}, {"busy", 1.2, 0.90, 80}} {
		s := replay(t, trace(t, c.trace, "tg16"), c.gain, 1, 2000)
		if t.Logf("%s ×%v: %.3f", c.trace, c.gain, s); s.found < c.found || s.launches > c.launches || s.covered < 0.95 {
			t.Errorf("%s ×%v: %+v", c.trace, c.gain, s)
		}
	}
}

func TestAQuietMachineSaysSameQuickly(t *testing.T) {
	s := replay(t, madeUp(func(_ int, r *rand.Rand) float64 { return 1 + 0.003*r.NormFloat64() }), 1, 1, 1000)
	if s.same < 0.95 || s.launches > 16 {
		t.Errorf("%+v", s)
	}
}

// benchstat returns the share of trials in which benchstat's test, at its
// defaults, calls any cell changed, with ten launches a side.
func benchstat(values []float64, gain float64, cells, trials int, alternate bool) (alarmed float64) {
	random := rand.New(rand.NewPCG(1, 2))
	for range trials {
		next, changed := random.IntN(len(values)), false
		for range cells {
			var sides [2][]float64
			for i := range 20 {
				side := i / 10
				if alternate {
					side = i % 2
				}
				sides[side] = append(sides[side], values[next%len(values)]*math.Pow(gain, float64(side)))
				next++
			}
			result := benchmath.AssumeNothing.Compare(
				benchmath.NewSample(sides[0], &benchmath.DefaultThresholds), benchmath.NewSample(sides[1], &benchmath.DefaultThresholds))
			changed = changed || result.P <= result.Alpha && (gain == 1 || stats.Median(sides[1]) > stats.Median(sides[0]))
		}
		if changed {
			alarmed += 1 / float64(trials)
		}
	}
	return alarmed
}

// BenchmarkErrorRates gives the table of error rates in the manual.
func BenchmarkErrorRates(b *testing.B) {
	const trials = 2000
	for _, name := range []string{"idle", "busy"} {
		for _, c := range []struct {
			gain  float64
			cells int
		}{{1, 1}, {1, 20}, {1.05, 1}, {1.2, 1}} {
			b.Run(fmt.Sprintf("%s/gain=%v/cells=%d", name, c.gain, c.cells), func(b *testing.B) {
				values := trace(b, name, "tg16")
				s := replay(b, values, c.gain, c.cells, trials)
				if c.gain != 1 {
					s.alarmed = s.found
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(100*s.alarmed, "ab-%")
				b.ReportMetric(100*s.covered, "covered-%")
				b.ReportMetric(s.launches, "launches")
				b.ReportMetric(100*benchstat(values, c.gain, c.cells, trials, false), "benchstat-blocks-%")
				b.ReportMetric(100*benchstat(values, c.gain, c.cells, trials, true), "benchstat-alternating-%")
			})
		}
	}
}
