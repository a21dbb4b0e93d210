package store_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

var (
	slow = []float64{100, 101, 99, 100, 102}
	fast = []float64{120, 122, 118, 121, 122}
)

func near(t *testing.T, what string, got *float64, want float64) {
	t.Helper()
	if got == nil || math.Abs(*got-want) > 1e-6*math.Max(1, math.Abs(want)) {
		t.Errorf("%s is %v, want %v", what, cmp.Diff(got, &want), want)
	}
}

func TestPairedRoundsGiveTheTextbookInterval(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("quant=A,model_hash=a", slow...), l.cell("quant=B,model_hash=b", fast...),
		l.cell("quant=A,test=pp8", slow...), l.cell("quant=B,test=pp8", slow...))
	rows := l.delta("quant=A", "quant=B")
	l.expect(rows, "same", "faster")

	var sum, squares float64
	for i := range slow {
		d := math.Log(fast[i] / slow[i])
		sum, squares = sum+d, squares+d*d
	}
	mean := sum / 5
	// Two rows share the 5%.
	half := distuv.StudentsT{Sigma: 1, Nu: 4}.Quantile(1-0.05/2/2) * math.Sqrt((squares-5*mean*mean)/4/5)
	near(t, "delta_pct", rows[1].DeltaPct, 21) // of the medians
	near(t, "ci_low_pct", rows[1].CILowPct, 100*math.Expm1(mean-half))
	near(t, "ci_high_pct", rows[1].CIHighPct, 100*math.Expm1(mean+half))
	want := receipts.Conditions{"quant": "B", "model_hash": "b"}
	if diff := cmp.Diff(want, rows[1].CandidateOnly); diff != "" || rows[1].Conditions["host"] != "rig" || rows[1].NBase != 5 {
		t.Errorf("row is %+v", rows[1])
	}
}

func TestCriticalValuesMatchGonum(t *testing.T) {
	conn := newLab(t).conn()
	for _, df := range []int{1, 2, 3, 4, 9, 30, 199, 200} {
		for _, alpha := range []float64{0.05, 0.0025, 5e-6} {
			var got float64
			if err := conn.QueryRow(t.Context(), "select benchd_private.t_critical($1, $2)", df, alpha).Scan(&got); err != nil {
				t.Fatal(err)
			}
			near(t, fmt.Sprint("t for ", df, alpha), &got, distuv.StudentsT{Sigma: 1, Nu: float64(df)}.Quantile(1-alpha/2))
		}
	}
}

func TestSQLJudgesAsGoDoes(t *testing.T) {
	conn := newLab(t).conn()
	edges := []float64{-5, -2, -1, 0, 1, 2, 5}
	for i, low := range edges {
		for j, estimate := range edges[i:] {
			for _, high := range edges[i+j:] {
				for _, better := range []receipts.Direction{receipts.Higher, receipts.Lower} {
					var got receipts.Verdict
					err := conn.QueryRow(t.Context(), "select benchd_private.judge($1, $2, $3, 2, $4)", estimate, low, high, better).Scan(&got)
					if want := receipts.Judge(estimate, low, high, 2, better); err != nil || got != want {
						t.Errorf("%v in [%v, %v], %s: SQL says %s (%v), Go %s", estimate, low, high, better, got, err, want)
					}
				}
			}
		}
	}
}

func TestPairingRules(t *testing.T) {
	l := newLab(t)
	for _, c := range []struct{ name, base, candidate, baseSelector, candidateSelector, want string }{
		{"another setting", "quant=A,n_batch=512", "quant=B,n_batch=1024", "quant=A", "quant=B", "confounded n_batch"},
		{"a ubatch cut down by the batch", "quant=A,n_batch=512,n_ubatch=512", "quant=B,n_batch=64,n_ubatch=64", "quant=A", "quant=B", "confounded n_batch"},
		{"the batch as treatment", "n_batch=512,n_ubatch=512", "n_batch=64,n_ubatch=64", "n_batch=512", "n_batch=64", "faster"},
		{"a ubatch of its own", "n_batch=512,n_ubatch=512", "n_batch=64,n_ubatch=32", "n_batch=512", "n_batch=64", "confounded n_ubatch"},
		{"a ubatch as large as a large batch", "quant=A,n_batch=2048,n_ubatch=512", "quant=B,n_batch=2048,n_ubatch=2048", "quant=A", "quant=B", "confounded n_ubatch"},
		{"a tag on one side", "quant=A,cache=warm", "quant=B", "quant=A", "quant=B", "confounded cache"},
		{"the file follows the quant", "quant=A,model_hash=a,weights=synthetic", "quant=B,model_hash=b", "quant=A", "quant=B", "faster"},
		{"the file does not follow a setting", "flash_attn=off,model_hash=a", "flash_attn=on,model_hash=b", "flash_attn=off", "flash_attn=on", "confounded model_hash"},
		{"the quant does not follow the model", "model=X,quant=A", "model=Y,quant=B", "model=X", "model=Y", "confounded quant"},
		{"build keys go together", "build=a,commit=1,build_hash=x", "build=b,commit=2,build_hash=y", "commit=1", "commit=2", "faster"},
		{"the driver does not follow the build", "build=a,driver=1", "build=b,driver=2", "build=a", "build=b", "confounded driver"},
		{"cuda follows the driver", "driver=1,cuda=12", "driver=2,cuda=13", "driver=1", "driver=2", "faster"},
		{"a machine brings its environment", "gpu=A,driver=1", "gpu=B,host=other,driver=2", "gpu=A", "gpu=B", "faster"},
		{"but not another build", "gpu=A,commit=1", "gpu=B,commit=2", "gpu=A", "gpu=B", "confounded commit"},
		{"a shared term only filters", "quant=A,gpu=G,driver=1", "quant=B,gpu=G,driver=2", "quant=A,gpu=G", "quant=B,gpu=G", "confounded driver"},
		{"a label brings its swept keys", "label=a,quant=A,model_hash=a", "label=b,quant=B,model_hash=b", "a", "b", "faster"},
		{"and no others", "label=a,quant=A,poll=0", "label=b,quant=B", "a", "b", "confounded poll"},
		{"a lacking setting matches its default", "build=a", "build=b,n_cpu_moe=0,no_host=off", "build=a", "build=b", "faster"},
		{"and no other value", "build=a", "build=b,n_cpu_moe=4", "build=a", "build=b", "confounded n_cpu_moe"},
		{"lower can be better", "quant=A,metric=latency_ms", "quant=B,metric=latency_ms", "quant=A", "quant=B", "slower"},
		{"a failure that never learned its commit", "quant=A,commit=1", "quant=B,status=failed", "quant=A", "quant=B", "failed"},
		{"an invalid candidate", "quant=A", "quant=B,status=invalid", "quant=A", "quant=B", "failed"},
		{"a failed base", "quant=A,status=timeout", "quant=B", "quant=A", "quant=B", "unmatched"},
		{"a wider candidate", "quant=A", "quant=B", "quant=A", "quant=*", "faster"},
		{"a wider base", "quant=A", "quant=B", "quant=*", "quant=B", "faster"},
	} {
		t.Run(c.name, func(t *testing.T) {
			l.t = t
			run := l.run(l.cell(c.base, slow...), l.cell(c.candidate, fast...)).Run.ID
			l.expect(l.delta(c.baseSelector, c.candidateSelector, func(q *store.DeltaQuery) { q.Where = selector(t, "run="+run) }), c.want)
		})
	}
}

func TestNothingIsDroppedOrMerged(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("quant=A,n_batch=1", slow...), l.cell("quant=B,n_batch=1", fast...),
		l.cell("quant=B,n_batch=2", fast...), l.cell("quant=A,n_batch=3,poll=0,cache=cold", slow...),
		l.cell("quant=A,test=pp8", slow...))
	rows := l.delta("quant=A", "quant=B")
	got := map[string]int{}
	for _, row := range rows {
		got[fmt.Sprint(row.Verdict, row.Differs)]++
	}
	want := map[string]int{"faster[]": 1, "confounded[n_batch]": 1, "confounded[cache n_batch poll]": 1, "unmatched[]": 1}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestIgnoreAcceptsADifferenceAndSaysSo(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("quant=A,n_batch=512", slow...), l.cell("quant=B,n_batch=1024", fast...))
	row := l.expect(l.delta("quant=A", "quant=B", func(q *store.DeltaQuery) { q.Ignore = []string{"n_batch"} }), "faster")
	wantWarning(t, row, "n_batch differs and is ignored: 512 against 1024")
	_, err := l.Delta(t.Context(), store.DeltaQuery{Base: selector(t, "quant=A"), Candidate: selector(t, "quant=B"), Ignore: []string{"nbatch"}})
	wantError(t, err, "nearest keys are: n_batch")
	_, err = l.Delta(t.Context(), store.DeltaQuery{Base: selector(t, "quant=A"), Candidate: selector(t, "quant=A")})
	wantError(t, err, "both selectors match the same receipts")
}

func TestTheNewestRunWithBothSidesDecides(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("quant=A,commit=1", fast...), l.cell("quant=B,commit=1", slow...))
	l.run(l.cell("quant=A,commit=2", slow...), l.cell("quant=B,commit=2", fast...))
	l.run(l.cell("quant=A,commit=3", fast...))
	row := l.expect(l.delta("quant=A", "quant=B"), "faster")
	if *row.BaseRun != "r2" || row.RunsLeftOut != 2 {
		t.Errorf("from run %s with %d left out", *row.BaseRun, row.RunsLeftOut)
	}
	l.expect(l.delta("quant=A", "quant=B", func(q *store.DeltaQuery) { q.Where = selector(t, "commit=1") }), "slower")
	l.run(l.cell("quant=A,commit=4", fast...), l.cell("quant=B,status=failed", 0))
	wantWarning(t, l.expect(l.delta("quant=A", "quant=B"), "failed"), "it broke")
}

func TestRoundsAreNoReplicatesUnlessBenchdShuffledThem(t *testing.T) {
	l := newLab(t)
	l.save(l.batch(receipts.ImportedRun, l.cell("quant=A", slow...), l.cell("quant=B", fast...)))
	l.expect(l.delta("quant=A", "quant=B"), "unreplicated")
	l.save(l.batch(receipts.ABRun, l.cell("quant=C", slow...), l.cell("quant=D", fast...)))
	l.expect(l.delta("quant=C", "quant=D"), "unreplicated")
	l.run(l.cell("quant=E", slow...))
	l.run(l.cell("quant=F", fast...))
	if row := l.expect(l.delta("quant=E", "quant=F"), "unreplicated"); row.CILowPct != nil || row.NBase != 1 || row.DeltaPct == nil {
		t.Errorf("row is %+v", row)
	}
}

func TestSingleValuesStayExactAndZeroHasNoPercentage(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("quant=A", 295000), l.cell("quant=B", 155000), l.cell("quant=C,metric=allocs", 0), l.cell("quant=D,metric=allocs", 5))
	if row := l.expect(l.delta("quant=A", "quant=B"), "unreplicated"); *row.Delta != -140000 {
		t.Errorf("delta is %v", *row.Delta)
	}
	if row := l.expect(l.delta("quant=C", "quant=D"), "unreplicated"); row.DeltaPct != nil || *row.Delta != 5 {
		t.Errorf("row is %+v", row)
	}
}

func TestNoiseComesFromBothSidesOrFromHistory(t *testing.T) {
	l := newLab(t)
	for night, value := range []float64{100, 101, 99, 100.5, 99.5, 100, 101, 100, 99, 100, 85} {
		l.run(l.cell(fmt.Sprint("commit=c", night), value))
	}
	if row := l.expect(l.delta("commit=c9", "commit=c10"), "slower"); *row.Method != receipts.History {
		t.Errorf("method is %s", *row.Method)
	}
	l.expect(l.delta("commit=c1", "commit=c2"), "inconclusive")
	l.expect(l.delta("run=r10", "run=r11"), "slower")

	for _, value := range []float64{500, 500, 100, 101, 99, 100, 100} {
		l.run(l.cell("model=M,driver=1", value))
	}
	for _, value := range []float64{110, 111, 109} {
		l.run(l.cell("model=M,driver=2", value))
	}
	row := l.expect(l.delta("driver=1", "driver=2"), "faster")
	if *row.Method != receipts.RunsOfSides || row.NBase != 5 || row.NCandidate != 3 || row.RunsLeftOut != 2 {
		t.Errorf("row is %+v", row)
	}
	wantWarning(t, row, "not interleaved")
}

func TestStoredVerdictOfABIsReturnedUntilAReceiptIsRetracted(t *testing.T) {
	l := newLab(t)
	batch := l.batch(receipts.ABRun, l.cell("build=a", slow...), l.cell("build=b", fast...))
	finding := receipts.Finding{Comparison: receipts.Comparison{
		Base: new(100.0), Candidate: new(125.0), Delta: new(25.0), DeltaPct: new(25.0), CILowPct: new(0.1 + 0.2), CIHighPct: new(60.0),
		NBase: 5, NCandidate: 5, Verdict: receipts.Faster, MarginPct: 3, Method: new(receipts.Sequential), Warnings: []string{}, Differs: []string{},
	}}
	for i := range slow {
		finding.BaseReceipts = append(finding.BaseReceipts, batch.Receipts[i].ID)
		finding.CandidateReceipts = append(finding.CandidateReceipts, batch.Receipts[5+i].ID)
	}
	batch.Findings = []receipts.Finding{finding}
	l.save(batch)

	if row := l.expect(l.delta("build=a", "build=b"), "faster"); *row.CILowPct != *finding.Comparison.CILowPct || row.MarginPct != 3 {
		t.Errorf("row is %+v", row)
	}
	reversed := l.expect(l.delta("build=b", "build=a"), "slower")
	near(t, "delta_pct", reversed.DeltaPct, -20)
	near(t, "ci_low_pct", reversed.CILowPct, -37.5)
	l.expect(l.delta("build=a", "build=b", func(q *store.DeltaQuery) { q.MarginPct = new(70.0) }), "same")

	if _, err := l.Retract(t.Context(), selector(t, "id="+batch.Receipts[0].ID), "disturbed", "me"); err != nil {
		t.Fatal(err)
	}
	l.expect(l.delta("build=a", "build=b"), "unreplicated")
}

// Each of 300 unchanged series is judged as a report of its own would be, by
// taking the share of the 5% back out of its interval.
func TestFalseAlarmsAcrossNights(t *testing.T) {
	const series, nights = 300, 16
	for _, correlation := range []float64{0, 0.5} {
		l := newLab(t)
		random := rand.New(rand.NewPCG(1, 2))
		levels := make([]float64, series)
		for night := -10; night < nights; night++ {
			var cells [][]receipts.Receipt
			for i := range levels {
				levels[i] = correlation*levels[i] + 0.03*random.NormFloat64()
				cells = append(cells, l.cell(fmt.Sprintf("model=m%d,driver=d%d", i, night/8), 100*math.Exp(levels[i])))
			}
			if night >= 0 {
				l.run(cells...)
			}
		}
		// The degrees of freedom follow from the numbers of runs.
		for _, c := range []struct {
			base, candidate string
			df              float64
		}{{"driver=d0", "driver=d1", 8}, {"run=r6", "run=r7", 9}, {"run=r2", "run=r8", 6}} {
			alarms := alarmsIn(l.delta(c.base, c.candidate), c.df)
			t.Logf("correlation %v, %s against %s: %d of %d", correlation, c.candidate, c.base, alarms, series)
			if alarms > series*5/100 {
				t.Errorf("correlation %v, %s against %s: %d false alarms in %d", correlation, c.candidate, c.base, alarms, series)
			}
		}
	}
}

func TestACandidateThatNoLongerRunsIsFailed(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("build=a,build_hash=1", slow...), l.cell("build=b,build_hash=2", fast...))
	l.run(l.cell("build=b,build_hash=3", slow...))
	wantWarning(t, l.expect(l.delta("build=a", "build=b"), "faster"), "the candidate has since been measured under another build")
	l.run(l.cell("build=b,build_hash=4,status=failed", 0))
	l.expect(l.delta("build=a", "build=b"), "failed")
}

// Runs of a few launches each take their values and times from recorded noise.
// Each row is judged as a report of its own, as in TestFalseAlarmsAcrossNights.
func TestFalseAlarmsOfRunsMadeBackToBack(t *testing.T) {
	const trials, launches = 100, 3
	for _, name := range []string{"idle", "busy"} {
		content, err := os.ReadFile("../../orchestrator/abtest/testdata/" + name + ".csv")
		if err != nil {
			t.Fatal(err)
		}
		lines := strings.Split(strings.TrimSpace(string(content)), "\n")[1:]
		for _, c := range []struct{ runs, gap int }{{3, 0}, {5, 0}, {3, 30}, {3, 100}, {5, 100}} {
			l := newLab(t)
			random := rand.New(rand.NewPCG(1, 2))
			starts := make([]int, trials)
			for i := range starts {
				starts[i] = random.IntN(len(lines) - 2*c.runs*launches - c.gap)
			}
			for run := range 2 * c.runs {
				batch, side := l.batch(receipts.SweepRun), run/c.runs
				for trial, start := range starts {
					for _, line := range lines[start+run*launches+side*c.gap:][:launches] {
						fields := strings.Split(line, ",")
						second, _ := strconv.ParseFloat(fields[0], 64)
						value, _ := strconv.ParseFloat(fields[4], 64)
						r := l.cell(fmt.Sprintf("model=m%d,driver=d%d", trial, side), value)[0]
						r.Run, r.MeasuredAt = batch.Run.ID, new(time.UnixMilli(int64(second*1000)))
						if err := r.Seal(); err != nil {
							t.Fatal(err)
						}
						batch.Receipts = append(batch.Receipts, r)
					}
				}
				l.save(batch)
			}
			alarms := alarmsIn(l.delta("driver=d0", "driver=d1"), float64(2*c.runs-2))
			if t.Logf("%s, %+v: %d of %d", name, c, alarms, trials); alarms > trials*5/100 {
				t.Errorf("%s, %+v: %d false alarms in %d", name, c, alarms, trials)
			}
		}
	}
}

// alarmsIn counts the rows whose interval, with all of the 5% to itself, would exclude 0.
func alarmsIn(rows []receipts.Comparison, df float64) (alarms int) {
	student := distuv.StudentsT{Sigma: 1, Nu: df}
	for _, row := range rows {
		low, high := math.Log1p(*row.CILowPct/100), math.Log1p(*row.CIHighPct/100)
		if math.Abs(low+high) > (high-low)*student.Quantile(1-0.025)/student.Quantile(1-0.025/float64(len(rows))) {
			alarms++
		}
	}
	return alarms
}

func TestARunawayNumberOfPairsIsRefused(t *testing.T) {
	l := newLab(t)
	var cells [][]receipts.Receipt
	for i := range 500 {
		cells = append(cells, l.cell(fmt.Sprintf("model=m%d-%d", i%2, i), 1))
	}
	l.run(cells...)
	_, err := l.Delta(t.Context(), store.DeltaQuery{Base: selector(t, "model=m0*"), Candidate: selector(t, "model=m1*")})
	wantError(t, err, "more than 50000 pairs")
}
