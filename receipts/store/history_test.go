package store_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// untidyHistory stores nights with missing cells, failures, retractions, new
// drivers and runs that were stored late, for models that have nothing to do with each other.
func (l *lab) untidyHistory(random *rand.Rand, models int) {
	var batches []receipts.Batch
	for night := range 6 {
		var cells [][]receipts.Receipt
		for model := range models {
			for _, quant := range []string{"A", "B", "C"} {
				conditions := fmt.Sprintf("model=m%d,quant=%s,driver=%d,commit=c%d", model, quant, (night+model+random.IntN(8)/7)/4, night/3)
				switch random.IntN(12) {
				case 0, 1:
				case 2:
					cells = append(cells, l.cell(conditions+",status=failed", 0, 0))
				default:
					cells = append(cells, l.cell(conditions, 100+random.Float64(), 100+random.Float64(), 100+random.Float64()))
				}
			}
		}
		batches = append(batches, l.batch(receipts.SweepRun, cells...))
	}
	random.Shuffle(len(batches), func(i, j int) { batches[i], batches[j] = batches[j], batches[i] })
	for _, batch := range batches {
		l.save(batch)
	}
	_, err := l.conn().Exec(l.t.Context(), `insert into benchd_private.retractions (receipt_id, reason, retracted_by)
		select id, 'drawn', 'test' from benchd_private.receipts where id < '3'`)
	if err != nil {
		l.t.Fatal(err)
	}
}

var untidyQuestions = [][2]string{{"quant=A", "quant=B"}, {"quant=A", "quant=*"}, {"commit=c0", "commit=c1"}, {"driver=1", "driver=2"}, {"run=r5", "run=r6"}}

func (l *lab) untidyAnswers() (rows []receipts.Comparison) {
	for _, question := range untidyQuestions {
		rows = append(rows, l.delta(question[0], question[1])...)
	}
	return rows
}

func TestAHugeTableOfRetractionsChangesNoRow(t *testing.T) {
	l := newLab(t)
	l.untidyHistory(rand.New(rand.NewPCG(3, 4)), 8)
	before := l.untidyAnswers()
	var test string
	_, err := l.conn().Exec(t.Context(), `insert into benchd_private.retractions (receipt_id, reason, retracted_by, undone_at)
		select (select max(id) from benchd_private.receipts), repeat('x', 1800), 'test', now() from generate_series(1, 9000)`)
	if err == nil {
		err = l.conn().QueryRow(t.Context(), `select benchd_private.counting('true', null)`).Scan(&test)
	}
	if err != nil || strings.Contains(test, "not in") {
		t.Fatalf("the retractions are still hashed (%v): %s", err, test)
	}
	if diff := cmp.Diff(before, l.untidyAnswers()); diff != "" || len(before) < 50 {
		t.Errorf("of %d rows:\n%s", len(before), diff)
	}
}

func TestLeavingOldRunsUnreadChangesNoRow(t *testing.T) {
	l := newLab(t)
	l.untidyHistory(rand.New(rand.NewPCG(1, 2)), 40)
	quick := l.untidyAnswers()
	_, err := l.conn().Exec(t.Context(), `
		create or replace function benchd_private.unsettled(bases benchd_private.point[], candidates benchd_private.point[]) returns uuid[]
		language sql as 'select array(select workload_key from unnest(bases || candidates))'`)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(l.untidyAnswers(), quick); diff != "" || len(quick) < 300 {
		t.Errorf("of %d rows, -read in full +as shipped:\n%s", len(quick), diff)
	}
}

func TestUntilKeepsAnAnswerWhileRunsGoOn(t *testing.T) {
	l := newLab(t)
	for night, value := range []float64{100, 101, 99, 100, 101, 100, 110} {
		l.run(l.cell(fmt.Sprint("commit=c", night), value, value), l.cell(fmt.Sprint("quant=B,commit=c", night), 2*value, 2.01*value))
	}
	then := [][]receipts.Comparison{l.delta("commit=c5", "commit=c6"), l.delta("quant=", "quant=B")}
	l.run(l.cell("commit=c7", 50, 50), l.cell("quant=B,commit=c7", 51, 50))

	until := func(day int) func(*store.DeltaQuery) {
		return func(q *store.DeltaQuery) { q.Until = time.Date(2026, 1, day, 12, 0, 0, 0, time.UTC) }
	}
	if diff := cmp.Diff(then, [][]receipts.Comparison{l.delta("commit=c5", "commit=c6", until(7)), l.delta("quant=", "quant=B", until(7))}); diff != "" {
		t.Error(diff)
	}
	if cmp.Equal(then[0], l.delta("commit=c5", "commit=c6")) || cmp.Equal(then[1], l.delta("quant=", "quant=B")) {
		t.Error("the later run changes nothing even without until")
	}
	query := store.DeltaQuery{Base: selector(t, "commit=c5"), Candidate: selector(t, "commit=c6")}
	until(6)(&query)
	_, err := l.Delta(t.Context(), query)
	wantError(t, err, "no receipt of the candidate counts until 2026-01-06")
}

func TestUntilIgnoresWhatALabelCameToMeanLater(t *testing.T) {
	l := newLab(t)
	for _, keys := range [][]string{{"quant"}, {"quant", "n_threads"}} {
		batch := l.batch(receipts.SweepRun, l.cell("label=a,quant=A,n_threads=1", 100, 101, 100), l.cell("label=b,quant=B,n_threads=2", 200, 201, 200))
		batch.Run.LabelKeys = keys
		l.save(batch)
	}
	firstDay := func(q *store.DeltaQuery) { q.Until = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC) }
	if then, now := l.delta("a", "b", firstDay)[0].Verdict, l.delta("a", "b")[0].Verdict; then != receipts.Confounded || now != receipts.Faster {
		t.Errorf("the verdict was %s and is %s", then, now)
	}
}

func TestSummariesAndShowingFewRowsChangeNoRow(t *testing.T) {
	l := newLab(t)
	l.untidyHistory(rand.New(rand.NewPCG(5, 6)), 12)
	for night := range 6 {
		warned := l.cell(fmt.Sprint("model=w,quant=A,commit=n", night), 100, 100.1+float64(night%3))
		warned[0].Warnings = []string{"it ran hot"}
		l.run(warned, l.cell(fmt.Sprint("model=p,quant=A,commit=n", night), 100+float64(night/5*9), 100.2+float64(night%2+night/5*9)),
			l.cell(fmt.Sprint("model=z,metric=stalls,quant=A,commit=n", night), float64(night%2), float64(night%2)))
	}
	queries := lo.Map(append(untidyQuestions, [2]string{"commit=n4", "commit=n5"}, [2]string{"commit=n5", "commit=n1"}, [2]string{"run=r2", "run=r3"}),
		func(sides [2]string, _ int) store.DeltaQuery {
			return store.DeltaQuery{Base: selector(t, sides[0]), Candidate: selector(t, sides[1])}
		})
	queries = append(queries, store.DeltaQuery{Base: selector(t, "commit=n2"), Candidate: selector(t, "commit=n3"), Until: time.Date(2026, 1, 11, 0, 0, 30, 0, time.UTC)})
	conn := l.conn()
	useSummaries := func(use bool) {
		lo.Must(conn.Exec(t.Context(), fmt.Sprintf(`create or replace function benchd_private.is_worth_summaries(predicate text) returns boolean language sql as 'select %t'`, use)))
	}
	check := func(when string) {
		for _, q := range queries {
			useSummaries(false)
			want := lo.Must(l.Delta(t.Context(), q))
			useSummaries(true)
			all, _ := lo.Must2(l.DeltaHead(t.Context(), q, len(want)))
			if diff := cmp.Diff(want, all) + cmp.Diff(want, lo.Must(l.Delta(t.Context(), q))); diff != "" {
				t.Errorf("%s, %s against %s:\n%s", when, q.Candidate, q.Base, diff)
			}
			head, rest := lo.Must2(l.DeltaHead(t.Context(), q, 2))
			figures := func(rows []receipts.Comparison) map[string]int {
				return lo.CountValuesBy(rows, func(r receipts.Comparison) string {
					return fmt.Sprint(r.Verdict, lo.FromPtr(r.Base), lo.FromPtr(r.Candidate), lo.FromPtr(r.CILowPct), lo.FromPtr(r.CIHighPct), r.Warnings)
				})
			}
			isFailed := func(r receipts.Comparison) bool { return r.Verdict == receipts.CandidateFailed }
			if diff := cmp.Diff(figures(want), figures(append(rest, head...))); diff != "" || len(head) != 2 || lo.CountBy(head, isFailed) != min(2, lo.CountBy(want, isFailed)) {
				t.Errorf("%s, %s against %s, with the head %v:\n%s", when, q.Candidate, q.Base, head, diff)
			}
		}
	}
	l.Summarise(t.Context())
	var plain int
	lo.Must0(conn.QueryRow(t.Context(), `select sum(cardinality(medians)) from benchd_private.summaries`).Scan(&plain))
	if plain < 50 {
		t.Fatalf("only %d results are summarised", plain)
	}
	check("at first")
	lo.Must(l.Retract(t.Context(), selector(t, "commit=n3,model=p"), "drawn", "test"))
	lo.Must(l.Reinstate(t.Context(), selector(t, "quant=A,commit=c1")))
	check("with runs due")
}

func TestTheHeadHasEveryCheckAndFailedLaunchesBeforePlainRows(t *testing.T) {
	l := newLab(t)
	var cells [][]receipts.Receipt
	for _, test := range []string{"check:a", "check:b", "pp1", "pp2"} {
		cells = append(cells, l.cell("quant=A,test="+test, slow...), l.cell("quant=B,test="+test, slow...))
	}
	l.run(append(cells, l.cell("quant=A,test=pp2,status=failed", 0))...)
	head, rest := lo.Must2(l.DeltaHead(t.Context(), store.DeltaQuery{Base: selector(t, "quant=A"), Candidate: selector(t, "quant=B")}, 1))
	if tests := lo.Map(head, func(r receipts.Comparison, _ int) string { return r.Conditions["test"] }); fmt.Sprint(tests) != "[check:a check:b pp2]" || len(rest) != 1 {
		t.Errorf("the head is %v, and %d rows are left", tests, len(rest))
	}
}
