package abtest

import (
	"encoding/csv"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/perf/benchmath"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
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
type score struct{ alarmed, found, same, failed, covered, toldOfCarryOver, launches, overallCovered float64 }

// A scene is what is done to a trace.
type scene struct {
	// gain multiplies the candidate's values.
	gain  float64
	cells int
	// carryOver is the share that a launch loses after one of the candidate.
	carryOver float64
	// crashes is the chance that a launch of the base, or of the candidate, fails.
	crashes [2]float64
}

// replay runs A/Bs in which each launch takes the trace's next value, from a random start.
func replay(t testing.TB, values []float64, in scene, trials int) (s score) {
	t.Helper()
	random, gain := rand.New(rand.NewPCG(1, 2)), in.gain
	var launches []float64
	for range trials {
		start := random.IntN(len(values))
		next, left := start, 1.0
		findings, err := Run(in.cells, usual, random, func(turn Turn) (results [][]Result, err error) {
			for _, candidate := range turn.Candidate {
				side := lo.Ternary(candidate, 1, 0)
				result := measured(values[next%len(values)] * left * []float64{1, gain}[side])
				if random.Float64() < in.crashes[side] {
					result[0].Receipt.Status, result[0].Receipt.Value = receipts.Failed, nil
				}
				results, next, left = append(results, result), next+1, 1-float64(side)*in.carryOver
			}
			return results, nil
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
		mean := report.Overall(lo.Map(findings, func(f receipts.Finding, _ int) receipts.Comparison { return f.Comparison }))[0]
		if mean.CILowPct == nil || *mean.CILowPct <= 100*(gain-1) && *mean.CIHighPct >= 100*(gain-1) {
			s.overallCovered += 1 / float64(trials)
		}
		count(&s.alarmed, true, func(c receipts.Comparison) bool { return c.Verdict == receipts.Faster || c.Verdict == receipts.Slower })
		count(&s.found, false, func(c receipts.Comparison) bool { return c.Verdict != receipts.Faster })
		count(&s.same, false, func(c receipts.Comparison) bool { return c.Verdict != receipts.Same })
		count(&s.failed, true, func(c receipts.Comparison) bool { return c.Verdict == receipts.CandidateFailed })
		count(&s.toldOfCarryOver, true, func(c receipts.Comparison) bool { return strings.Contains(strings.Join(c.Warnings, ""), "carry-over") })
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
			for cells, trials := range map[int]int{1: 300, 20: 25} {
				s := replay(t, values, scene{gain: 1, cells: cells}, trials)
				// So few trials show the rate only to within their own error.
				most := 0.05 + math.Sqrt(0.05*0.95/float64(trials))
				if t.Logf("%d cells: %.3f", cells, s); s.alarmed > most || min(s.covered, s.overallCovered) < 1-most || s.toldOfCarryOver > most {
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
	}{{"idle", 1.05, 0.95, 18}, {"idle", 1.2, 0.95, 14}, {"busy", 1.2, 0.90, 80}} {
		s := replay(t, trace(t, c.trace, "tg16"), scene{gain: c.gain, cells: 1}, 600)
		if t.Logf("%s ×%v: %.3f", c.trace, c.gain, s); s.found < c.found || s.launches > c.launches || s.covered < 0.95 {
			t.Errorf("%s ×%v: %+v", c.trace, c.gain, s)
		}
	}
}

func TestAQuietMachineSaysSameQuickly(t *testing.T) {
	s := replay(t, madeUp(func(_ int, r *rand.Rand) float64 { return 1 + 0.003*r.NormFloat64() }), scene{gain: 1, cells: 1}, 1000)
	if s.same < 0.95 || s.launches > 18 {
		t.Errorf("%+v", s)
	}
}

func TestWhatRanBeforeDecidesNothing(t *testing.T) {
	t.Parallel()
	quiet := madeUp(func(_ int, r *rand.Rand) float64 { return 1 + 0.001*r.NormFloat64() })
	for name, values := range map[string][]float64{"idle": trace(t, "idle", "tg16"), "quiet": quiet} {
		for _, in := range []scene{{gain: 1, cells: 1, carryOver: 0.2}, {gain: 1, cells: 4, carryOver: 0.2}, {gain: 1, cells: 1, carryOver: -0.05}} {
			s := replay(t, values, in, 300/in.cells)
			if t.Logf("%s %+v: %.3f", name, in, s); s.alarmed > 0.05 || in.carryOver == 0.2 && s.toldOfCarryOver < 0.8 {
				t.Errorf("%s %+v: %+v", name, in, s)
			}
		}
	}
}

func TestCrashesAreTheVerdict(t *testing.T) {
	idle := trace(t, "idle", "tg16")
	// A clear gain ends the A/B in a few rounds, which may all be lucky.
	for gain, least := range map[float64]float64{1: 0.99, 1.1: 0.85} {
		if s := replay(t, idle, scene{gain: gain, cells: 1, crashes: [2]float64{0, 1. / 3}}, 300); s.failed < least {
			t.Errorf("a candidate ×%v that crashes one launch in three: %+v", gain, s)
		}
	}
	if s := replay(t, idle, scene{gain: 1, cells: 1, crashes: [2]float64{0.1, 0.1}}, 500); s.failed > 0.05 || s.alarmed > 0.05 {
		t.Errorf("a machine on which one launch in ten crashes: %+v", s)
	}
}

func TestRulesEndARow(t *testing.T) {
	run := func(rule Rule, value func(candidate bool, launch int) float64) receipts.Comparison {
		launch := 0
		findings, _ := Run(1, rule, rand.New(rand.NewPCG(5, 6)), func(turn Turn) (results [][]Result, err error) {
			for _, candidate := range turn.Candidate {
				results, launch = append(results, measured(value(candidate, launch))), launch+1
			}
			return results, nil
		})
		return findings[0].Comparison
	}
	noise := madeUp(func(_ int, r *rand.Rand) float64 { return 1 + 0.01*r.NormFloat64() })
	slightlyFaster := func(candidate bool, i int) float64 { return noise[i] * lo.Ternary(candidate, 1.018, 1) }
	plain, proven := run(usual, slightlyFaster), run(Rule{MaxRounds: 40, MarginPct: 2, UntilProven: true}, slightlyFaster)
	if !RulesOutLoss(proven) || proven.NBase >= plain.NBase {
		t.Errorf("a proof took %d rounds, and a verdict %d", proven.NBase, plain.NBase)
	}
	stalls := func(candidate bool, i int) float64 { return lo.Ternary(candidate && i > 40 && i%8 == 0, 10, 100.0) }
	if c := run(Rule{MinRounds: 30, MaxRounds: 40, MarginPct: 2}, stalls); c.NBase < 30 || !strings.Contains(strings.Join(c.Warnings, ""), "of the candidate's") {
		t.Errorf("late stalls: %d rounds, %q", c.NBase, c.Warnings)
	}
	for candidate, want := range map[float64]receipts.Verdict{0: receipts.Same, 5: receipts.Faster, -5: receipts.Slower} {
		if c := run(usual, func(is bool, _ int) float64 { return lo.Ternary(is, candidate, 0) }); c.Verdict != want || c.NBase > 8 {
			t.Errorf("from 0 to %v is %s after %d rounds", candidate, c.Verdict, c.NBase)
		}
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
		for _, in := range []scene{
			{gain: 1, cells: 1}, {gain: 1, cells: 20}, {gain: 1.05, cells: 1}, {gain: 1.2, cells: 1},
			{gain: 1, cells: 1, carryOver: 0.2}, {gain: 1, cells: 1, crashes: [2]float64{0.1, 0.1}}, {gain: 1.1, cells: 1, crashes: [2]float64{0, 1. / 3}},
		} {
			b.Run(fmt.Sprintf("%s/%+.2v", name, in), func(b *testing.B) {
				values := trace(b, name, "tg16")
				s := replay(b, values, in, trials)
				if in.gain != 1 {
					s.alarmed = s.found
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(100*s.alarmed, "ab-%")
				b.ReportMetric(100*s.failed, "failed-%")
				b.ReportMetric(100*s.covered, "covered-%")
				b.ReportMetric(100*s.overallCovered, "overall-covered-%")
				b.ReportMetric(100*s.toldOfCarryOver, "carry-over-%")
				b.ReportMetric(s.launches, "launches")
				if in == (scene{gain: in.gain, cells: in.cells}) {
					b.ReportMetric(100*benchstat(values, in.gain, in.cells, trials, false), "benchstat-blocks-%")
					b.ReportMetric(100*benchstat(values, in.gain, in.cells, trials, true), "benchstat-alternating-%")
				}
			})
		}
	}
}
