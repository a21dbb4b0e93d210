package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

var residentAB = []string{"ab", "-m", "tiny", "--set", "n_threads=1"}

// A recording is an A/B of identical sides, with each launch's value in order. Resident rounds have the base first.
type recording struct {
	values         []float64
	paired         bool
	secondsPerEach float64
}

func recordAB(d *desk, paired bool, rounds int) recording {
	args := append(slices.Clip(residentAB), "--self", "--set", "quant=Q8_0", "--set", "tests=tg32", "--resident="+strconv.FormatBool(paired))
	d.run(0, append(args, "--max-rounds", "1")...) // this makes the model
	began := time.Now()
	run := *d.verdicts(0, append(args, "--min-rounds", strconv.Itoa(rounds), "--max-rounds", strconv.Itoa(rounds))...)[0].BaseRun
	seconds := time.Since(began).Seconds()
	values := lo.Map(strings.Fields(d.ask("select value from receipts where status = 'ok' and run = '"+run+"' order by round, "+lo.Ternary(paired, "label", "measured_at"))),
		func(text string, _ int) float64 { return lo.Must(strconv.ParseFloat(text, 64)) })
	return recording{values, paired, seconds / float64(len(values))}
}

// replay draws resident rounds at random, and walks launches in order from a random place. It returns the row, and the seconds that it would have taken.
func (r recording) replay(rule abtest.Rule, effect float64, random *rand.Rand) (receipts.Comparison, float64) {
	rule.Paired, rule.MarginPct = []bool{r.paired}, 2
	at, launches := random.IntN(len(r.values)), 0
	findings, _ := abtest.Run(1, rule, random, func(turn abtest.Turn) ([][]abtest.Result, error) {
		if r.paired {
			at = 2 * random.IntN(len(r.values)/2)
		}
		return lo.Map(turn.Candidate, func(candidate bool, _ int) []abtest.Result {
			value := r.values[at%len(r.values)] * lo.Ternary(candidate, 1+effect, 1)
			at, launches = at+1, launches+1
			return []abtest.Result{{Row: "tg", Receipt: receipts.Receipt{Status: receipts.OK, Metric: "m", Better: receipts.Higher, Value: &value}}}
		}), nil
	})
	return findings[0].Comparison, float64(launches) * r.secondsPerEach
}

// BenchmarkResident records both ways of measuring on real llama.cpp, and replays them.
func BenchmarkResident(b *testing.B) {
	for _, host := range []string{"idle", "busy"} {
		b.Run(host, func(b *testing.B) {
			d, random := newDesk(b), rand.New(rand.NewPCG(1, 2))
			for i := range lo.Ternary(host == "busy", 2, 0) {
				// Each neighbour works for seconds at a time, and then rests.
				d.spawn("sh", "-c", `while :; do timeout $0 sh -c 'while :; do :; done'; sleep $1; done`, strconv.Itoa(7+4*i), strconv.Itoa(3+2*i))
			}
			launches, rounds := recordAB(d, false, 15), recordAB(d, true, 25)
			share := func(rule abtest.Rule, effect float64, of ...receipts.Verdict) float64 {
				return float64(lo.Count(lo.Times(1000, func(int) bool {
					row, _ := rounds.replay(rule, effect, random)
					return slices.Contains(of, row.Verdict)
				}), true)) / 10
			}
			const patience = 600
			toTwoPercent := func(r recording) float64 {
				return stats.Median(lo.Times(21, func(int) float64 {
					_, seconds := r.replay(abtest.Rule{MaxRounds: patience, PrecisionPct: 2}, 0, random)
					return seconds
				}))
			}
			level := stats.Median(launches.values)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*math.Sqrt(lo.MeanBy(launches.values, func(v float64) float64 { return (v/level - 1) * (v/level - 1) })), "launch-spread-%")
			b.ReportMetric(share(abtest.Rule{MaxRounds: abtest.DefaultMaxRounds}, 0, receipts.Faster, receipts.Slower), "false-%")
			b.ReportMetric(share(abtest.Rule{MaxRounds: int(60 / (2 * rounds.secondsPerEach))}, -0.03, receipts.Slower), "3%-found-in-60s-%")
			b.ReportMetric(toTwoPercent(launches), "launches-to-2%-s")
			b.ReportMetric(toTwoPercent(rounds), "resident-to-2%-s")
		})
	}
}

// BenchmarkResidentAgrees gives what both ways make of real changes.
func BenchmarkResidentAgrees(b *testing.B) {
	for _, change := range [][]string{
		{"quant=F16", "quant=Q4_0", "--set", "tests=tg32"}, {"n_ubatch=512", "n_ubatch=4", "--set", "tests=pp64"}, {"type_k=f16", "type_k=q4_0", "--set", "tests=tg16@d512"},
	} {
		b.Run(change[1], func(b *testing.B) {
			d := newDesk(b)
			b.ReportMetric(0, "ns/op")
			for way, resident := range map[string]string{"launches-%": "--resident=false", "resident-%": "--resident"} {
				b.ReportMetric(*d.verdicts(0, slices.Concat(residentAB, change, []string{resident, "--max-rounds", "6"})...)[0].DeltaPct, way)
			}
		})
	}
}
