package abtest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

// madeUpSide returns one side's receipts of a test, a round each: some fail, some read 0, and some have another driver.
func madeUpSide(random *rand.Rand, run, side, test, metric string, rounds int) (made []receipts.Receipt) {
	pick := func(choices ...float64) float64 { return choices[random.IntN(len(choices))] }
	level, failing, driver := pick(100, 100, 100, 100, 50, 200, 0), pick(0, 0, 0, 0, 0.1, 0.4, 1), "1"
	if level == 0 && receipts.IsTimeOrRate(metric) {
		failing = 1 // as a session files it
	}
	if side == "candidate" && random.IntN(5) == 0 {
		driver = "2"
	}
	for round := 1; round <= rounds; round++ {
		r := receipts.Receipt{
			Run: run, Round: &round, MeasuredAt: new(time.Unix(int64(round), 0)), Metric: metric, Value: new(level * (1 + 0.001*random.NormFloat64())),
			Conditions: receipts.Conditions{"side": side, "test": test, "report": run, "driver": driver},
		}
		if random.Float64() < failing {
			r.Status, r.Reason, r.Value = receipts.Failed, "it crashed", nil
		}
		_ = r.Seal() // the comparison would show it
		made = append(made, r)
	}
	return made
}

// ab and delta have their own intervals. Given the same launches, with changes
// that are plain or absent, they have to come to the same report.
func TestWholeReportsAgreeWithDelta(t *testing.T) {
	db, _ := storetest.Open(t)
	const rounds = 16
	seen := map[receipts.Verdict]int{}
	for seed := range uint64(40) {
		random, run := rand.New(rand.NewPCG(seed, 1)), fmt.Sprint("r", seed)
		batch := receipts.Batch{Run: receipts.Run{ID: run, Kind: receipts.SweepRun, StartedAt: time.Unix(0, 0)}}
		var tests [][2][]receipts.Receipt
		for i := range 6 {
			metric := []string{"tok_per_sec", "latency_ms", "allocs_per_op", "ms_per_token"}[random.IntN(4)]
			sides := [2][]receipts.Receipt{madeUpSide(random, run, "base", fmt.Sprint("t", i), metric, rounds), madeUpSide(random, run, "candidate", fmt.Sprint("t", i), metric, rounds)}
			tests, batch.Receipts = append(tests, sides), slices.Concat(batch.Receipts, sides[0], sides[1])
		}
		trial := trial{rule: Rule{MarginPct: 2}, rows: make([][]*row, len(tests))}
		for round := range rounds {
			for match, sides := range tests {
				result := func(r receipts.Receipt) []Result {
					return []Result{{Row: "only", Receipt: r, Fixed: r.Conditions.Of(receipts.Environment)}}
				}
				first := round % 2
				trial.record(Turn{Match: match, Candidate: []bool{first == 1, first == 0}}, [][]Result{result(sides[first][round]), result(sides[1-first][round])}, true)
			}
		}
		if err := db.Save(t.Context(), batch); err != nil {
			t.Fatal(err)
		}
		is := func(key, value string) receipts.Selector { return receipts.Selector{receipts.Is(key, value)} }
		inSQL, err := db.Delta(t.Context(), store.DeltaQuery{Base: is("side", "base"), Candidate: is("side", "candidate"), Where: is("report", run)})
		if err != nil || len(inSQL) != len(tests) {
			t.Fatalf("seed %d has %d rows, %v", seed, len(inSQL), err)
		}
		for _, finding := range trial.findings() {
			inGo := finding.Comparison
			row := inSQL[slices.IndexFunc(inSQL, func(row receipts.Comparison) bool { return row.Conditions["test"] == inGo.Conditions["test"] })]
			if inGo.Verdict == receipts.Inconclusive && inGo.Method != nil && len(inGo.Warnings) > 0 && inGo.NBase < rounds*3/4 {
				continue // so few pairs give ab no interval
			}
			if seen[inGo.Verdict]++; row.Verdict != inGo.Verdict || inGo.Verdict == receipts.Confounded && !slices.Equal(row.Differs, inGo.Differs) {
				t.Errorf("seed %d: ab says %s %q %q\nand delta %s %q %q", seed, inGo.Verdict, inGo.Differs, inGo.Warnings, row.Verdict, row.Differs, row.Warnings)
			}
		}
	}
	for _, verdict := range []receipts.Verdict{receipts.Same, receipts.Faster, receipts.Slower, receipts.CandidateFailed, receipts.Confounded, receipts.Unmatched} {
		if seen[verdict] == 0 {
			t.Errorf("no row was %s", verdict)
		}
	}
}
