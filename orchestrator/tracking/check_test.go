package tracking

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
	_ "github.com/benchd-dev/benchd/runners/all"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

// A lab stores made-up nights, the first of them two years ago.
type lab struct {
	t     testing.TB
	db    *store.Store
	next  time.Time
	count int
	// changing goes into every receipt.
	changing receipts.Conditions
	source   string
	sweep    string
}

func newLab(t testing.TB) *lab {
	db, _ := storetest.Open(t)
	return &lab{t: t, db: db, next: time.Now().AddDate(-2, 0, 0), changing: receipts.Conditions{"host": "rig"}}
}

func measured(test string, value float64) receipts.Receipt {
	return receipts.Receipt{Value: &value, Conditions: receipts.Conditions{"test": test}}
}

// nights stores some runs of the same receipts.
func (l *lab) nights(n int, made ...receipts.Receipt) {
	l.t.Helper()
	for range n {
		l.count++
		run := fmt.Sprint("night-", l.count)
		batch := receipts.Batch{Run: receipts.Run{
			ID: run, Kind: receipts.SweepRun, Sweep: cmp.Or(l.sweep, "nightly"), Host: l.changing["host"], File: "/nightly.yaml", Source: l.source, StartedAt: l.next, FinishedAt: &l.next,
		}}
		for i, r := range made {
			r.Run, r.MeasuredAt, r.Conditions = run, new(l.next.Add(time.Duration(i)*time.Minute)), l.changing.With(r.Conditions)
			if err := r.Seal(); err != nil {
				l.t.Fatal(err)
			}
			batch.Receipts = append(batch.Receipts, r)
		}
		if err := l.db.Save(l.t.Context(), batch); err != nil {
			l.t.Fatal(err)
		}
		l.next = l.next.Add(24 * time.Hour)
	}
}

func (l *lab) check() Result {
	l.t.Helper()
	result, err := Check(l.t.Context(), l.db, Options{})
	if err != nil {
		l.t.Fatal(err)
	}
	return result
}

// expect checks, and compares "kind state series" of each alert, oldest first.
func (l *lab) expect(want string) (newest receipts.Alert) {
	l.t.Helper()
	l.check()
	var got string
	var id int64
	err := l.db.Pool().QueryRow(l.t.Context(), `
		select coalesce(string_agg(concat_ws(' ', kind, state, cardinality(series)), ', ' order by id), ''), coalesce(max(id), 0) from benchd.alerts`).Scan(&got, &id)
	if err != nil || got != want {
		l.t.Fatalf("after night %d the alerts are %q, want %q (%v)", l.count, got, want, err)
	}
	newest, _ = Alert(l.t.Context(), l.db, id)
	return newest
}

func (l *lab) says(alert receipts.Alert, parts ...string) {
	l.t.Helper()
	for _, part := range parts {
		if !strings.Contains(alert.Summary, part) {
			l.t.Errorf("%q does not say %q", alert.Summary, part)
		}
	}
}

func TestSeriesThatStepTogetherShareAnAlertUntilAllRecover(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.changing["driver"] = "580"
	l.nights(10, measured("a", 100), measured("b", 50), measured("c", 10))
	l.changing["driver"] = "590"
	l.nights(1, measured("a", 90), measured("b", 40), measured("c", 10))
	l.nights(1, measured("a", 90), measured("b", 40), measured("c", 9))
	l.expect("")
	l.nights(1, measured("a", 90), measured("c", 9))
	l.expect("slower open 1")
	l.nights(1, measured("a", 90), measured("b", 40), measured("c", 9))
	l.says(l.expect("slower open 2, slower open 1"), "c on rig is slower by 10.0%", "nothing that was recorded")
	first, _ := Alert(t.Context(), l.db, 1)
	if l.says(first, "b on rig is slower by 20.0%, along with 1 more series", "driver 580 → 590"); *first.Blame != receipts.BlameMachine || first.Commit != nil {
		t.Errorf("the alert is %+v", first)
	}

	if _, err := SetAlertState(t.Context(), l.db, 2, receipts.AlertAccepted, "it is worth it", "ada"); err != nil {
		t.Fatal(err)
	}
	l.nights(4, measured("a", 100), measured("b", 40), measured("c", 9))
	l.expect("slower open 2, slower accepted 1")
	l.nights(1, measured("b", 50), measured("c", 10))
	l.expect("slower open 2, slower accepted 1")
	l.nights(1, measured("b", 50), measured("c", 10))
	l.expect("slower fixed 2, slower accepted 1")
	l.nights(3, measured("b", 50), measured("c", 10))
	if _, err := Check(t.Context(), l.db, Options{All: true}); err != nil {
		t.Fatal(err)
	}
	if accepted := l.expect("slower fixed 2, slower accepted 1"); *accepted.Note != "it is worth it" || accepted.History[1].By != "ada" {
		t.Errorf("the alert is %+v", accepted)
	}
}

func TestEachKindOfAlert(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	latency := func(test string, ms, gb float64) receipts.Receipt {
		r := measured(test, ms)
		r.Metric, r.PeakMemGB = "latency_ms", &gb
		return r
	}
	l.nights(6, latency("a", 10, 1), latency("b", 10, 1), latency("c", 10, 0.010))
	l.nights(3, latency("a", 12, 1), latency("b", 8, 1), latency("c", 10, 0.015))
	l.says(l.expect("slower open 1, faster accepted 1"), "b on rig is faster by 20.0%")
	l.nights(3, latency("a", 12, 1), latency("b", 8, 1.5), latency("c", 10, 0.015))
	l.says(l.expect("slower open 1, faster accepted 1, memory open 1"), "more memory by 50.0%")

	// A launch that fails prints neither its tests nor its metric.
	const before = "slower open 1, faster accepted 1, memory open 1, "
	l.nights(1, latency("a", 12, 1), receipts.Receipt{Status: receipts.Failed, Reason: "out of memory"})
	l.says(l.expect(before+"failed open 2"), "began to fail (out of memory)")
	l.nights(2, latency("a", 12, 1), receipts.Receipt{Status: receipts.Failed, Reason: "out of memory"})
	l.expect(before + "failed open 2")
	l.nights(1, latency("a", 12, 1), latency("b", 8, 1.5), latency("c", 10, 0.015))
	l.expect(before + "failed fixed 2")

	// A cell that never ran, one that is skipped and one that mostly runs did not begin to fail.
	timedOut, skipped, never := latency("a", 0, 0), latency("b", 0, 0), latency("d", 0, 0)
	timedOut.Status, skipped.Status, never.Status = receipts.Timeout, receipts.Skipped, receipts.Failed
	l.nights(1, latency("a", 12, 1), timedOut, skipped, never)
	l.expect(before + "failed fixed 2")
	l.nights(1, timedOut)
	l.expect(before + "failed fixed 2, failed open 1")
}

func TestRetractedReceiptsRaiseNothingAndWithdrawTheirAlert(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.nights(8, measured("a", 100))
	l.changing["governor"] = "powersave"
	l.nights(3, measured("a", 80))
	l.expect("slower open 1")
	selector := receipts.Selector{receipts.Is("governor", "powersave")}
	if _, err := l.db.Retract(t.Context(), selector, "the wrong governor", "ada"); err != nil {
		t.Fatal(err)
	}
	l.expect("slower dismissed 1")
	if steps, err := Steps(t.Context(), l.db, nil, 2); err != nil || len(steps) > 0 {
		t.Errorf("steps are %+v (%v)", steps, err)
	}
	if _, err := l.db.Reinstate(t.Context(), selector); err != nil {
		t.Fatal(err)
	}
	l.expect("slower dismissed 1, slower open 1")
	l.nights(1, measured("a", 80))
	l.expect("slower dismissed 1, slower open 1")
}

func TestASweepSetsItsOwnMarginOrTurnsAlertsOff(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for _, c := range [][3]string{{"a", "alerts: off", ""}, {"b", "alerts: {margin: 15%}", ""}, {"c", "alerts: {margin: 5}", "slower open 1"}} {
		l.source = "model: m.gguf\n" + c[1]
		l.nights(4, measured(c[0], 100))
		l.nights(3, measured(c[0], 90))
		l.expect(c[2])
	}
}

func TestACheckReadsOnlyNewRunsSeriesAndTheirRecentPoints(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.nights(140, measured("a", 100), measured("b", 100))
	if result := l.check(); result.Series != 2 || result.Points != 280 {
		t.Errorf("the first check read %+v", result)
	}
	if due, _ := Due(t.Context(), l.db); due || l.check().Series != 0 {
		t.Error("a check with nothing new read series")
	}
	// Whichever day a week's first run falls on, its check looks far back.
	for l.next = l.next.AddDate(0, 0, 7); l.next.UTC().Weekday() != time.Wednesday; {
		l.next = l.next.Add(24 * time.Hour)
	}
	for _, want := range []int{141, recentRuns + 1} {
		l.nights(1, measured("a", 100), measured("a", 101))
		if result := l.check(); result.Series != 1 || result.Points != want {
			t.Errorf("a nightly check read %+v, want %d points", result, want)
		}
	}
}

func TestChecksAtOnceRaiseOneAlertAndIgnoreABs(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.nights(5, measured("a", 100), measured("b", 100))
	l.nights(3, measured("a", 90))
	for i := range 3 {
		r := measured("b", 50)
		r.Run, r.MeasuredAt, r.Conditions["host"] = fmt.Sprint("ab-", i), &l.next, "rig"
		if err := r.Seal(); err != nil {
			t.Fatal(err)
		}
		run := receipts.Run{ID: r.Run, Kind: receipts.ABRun, StartedAt: l.next, FinishedAt: &l.next}
		if err := l.db.Save(t.Context(), receipts.Batch{Run: run, Receipts: []receipts.Receipt{r}}); err != nil {
			t.Fatal(err)
		}
	}
	var checks sync.WaitGroup
	for range 3 {
		checks.Go(func() {
			if _, err := Check(t.Context(), l.db, Options{}); err != nil {
				t.Error(err)
			}
		})
	}
	checks.Wait()
	l.expect("slower open 1")
}

func TestASweepThatKeptARhythmAndAHostThatHasSchedulesGoSilent(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.changing["host"], l.next = "archive", time.Now().AddDate(0, 0, -60)
	l.nights(10, measured("a", 100))
	l.changing["host"], l.next = "punctual", time.Now().AddDate(0, 0, -11)
	l.nights(10, measured("a", 100))
	l.changing["host"], l.next = "by-hand", time.Now().AddDate(0, 0, -8)
	l.nights(3, measured("a", 100))
	l.expect("")
	l.changing["host"], l.next = "rig", time.Now().AddDate(0, 0, -14)
	l.nights(10, measured("a", 100))
	l.says(l.expect("silent open 0"), "the sweep nightly on rig has been silent", "every 24h")
	l.nights(1, measured("a", 100)) // four days late
	l.expect("silent open 0")
	l.next = time.Now()
	l.nights(1, measured("a", 100))
	l.expect("silent fixed 0")

	execute := func(sql string) {
		if _, err := l.db.Pool().Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	execute(`insert into benchd_private.daemons (id, host, home, pid, devices, broken, schema_version, started_at, heartbeat_at, sweeps)
		select host, host, '/', 1, '[]', '{}', 999, now() - interval '9 days', now() - interval '2 hours',
			jsonb_build_object('hourly', jsonb_build_object('file', '/hourly.yaml', 'source', source))
		from (values ('scheduled', '{model: m.gguf, schedule: "@hourly"}'), ('on-request', '{model: m.gguf}')) as hosts (host, source)`)
	l.says(l.expect("silent fixed 0, silent open 0"), "the daemon on scheduled has been silent")
	execute(`update benchd_private.daemons set schema_version = 999, heartbeat_at = now() + interval '1 hour'`)
	l.says(l.expect("silent fixed 0, silent fixed 0, silent open 0"), "the sweep hourly on scheduled", "its schedule is @hourly")
	l.expect("silent fixed 0, silent fixed 0, silent open 0")
}

// BenchmarkCheck checks series of 100 nights: all of them, and then one sweep's new night.
func BenchmarkCheck(b *testing.B) {
	for _, series := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("series=", series), func(b *testing.B) {
			db, _ := storetest.Open(b)
			storetest.History{Models: series / storetest.SeriesPerModel, Nights: 100, Rounds: 1}.Fill(b, db)
			for _, c := range [][2]string{{"all", "true"}, {"night", "name like '%-100'"}, {"sweep", "name = 'model-1-100'"}} {
				b.Run("new="+c[0], func(b *testing.B) { benchmarkCheck(b, db, c[1]) })
			}
		})
	}
}

func benchmarkCheck(b *testing.B, db *store.Store, isNew string) {
	var result Result
	for b.Loop() {
		_, err := db.Pool().Exec(b.Context(), `insert into benchd_private.unchecked_runs select id from benchd_private.runs where `+isNew+` on conflict do nothing`)
		if err == nil {
			result, err = Check(b.Context(), db, Options{})
		}
		if err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(result.Points), "points")
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*result.Series), "µs/series")
}

func TestAScheduleThatHasNeverWorkedIsReported(t *testing.T) {
	t.Parallel()
	const sweep = "runner: command\ncommand: [x]\n"
	broken := receipts.Receipt{Status: receipts.Failed, Reason: "it does not build"}
	for source, want := range map[string]string{sweep: "", sweep + "schedule: '@daily'\nalerts: off": "", sweep + "schedule: '@daily'": "silent open 0"} {
		l := newLab(t)
		l.next, l.source = time.Now().AddDate(0, 0, -4), source
		l.nights(1, broken)
		l.expect("")
		l.nights(1, broken)
		if alert := l.expect(want); want != "" {
			l.says(alert, "nightly on rig has given no result in its last 2 runs: it does not build")
			l.nights(1, broken)
			l.expect(want)
			l.nights(1, measured("a", 1))
			l.expect("silent fixed 0")
		}
	}
}

func TestAnEditAfterWhichNothingWorksIsReported(t *testing.T) {
	t.Parallel()
	for _, pool := range []string{"", "ci"} {
		l := newLab(t)
		l.next, l.source = time.Now().AddDate(0, 0, -10), "{runner: command, command: [x], schedule: '@daily'}"
		l.changing.Set("pool", pool)
		broken := receipts.Receipt{Status: receipts.Failed, Reason: "the model is missing", Conditions: receipts.Conditions{"model": "typo"}}
		l.nights(3, measured("a", 1))
		l.nights(1, broken)
		l.expect("")
		if pool != "" {
			l.changing["host"] = "other"
		}
		l.nights(1, broken)
		l.says(l.expect("silent open 0"), "on "+cmp.Or(pool, "rig")+" has given no result in its last 2 runs")
		if _, err := l.db.Pool().Exec(t.Context(), `update benchd_private.alerts set state = 'fixed', updated_at = $1`, l.next.Add(-time.Hour)); err != nil {
			t.Fatal(err)
		}
		l.nights(2, broken)
		l.expect("silent fixed 0")
		l.nights(1, broken)
		l.expect("silent open 0")
		l.nights(1, measured("a", 1))
		l.expect("silent fixed 0")

		// A series that stops has an alert of its own, and needs no second.
		l.nights(2, receipts.Receipt{Status: receipts.Failed, Reason: "it crashed", Conditions: receipts.Conditions{"test": "a"}})
		l.expect("silent fixed 0, failed open 1")
	}
}

func TestOneFailureHasOneAlert(t *testing.T) {
	t.Parallel()
	cell := func(status receipts.Status, test string) receipts.Receipt {
		return receipts.Receipt{Status: status, Reason: "why", Conditions: lo.OmitByValues(receipts.Conditions{"test": test}, []string{""})}
	}
	// A night works (+), fails (-), fails before it names a test (?), fails in an edited cell (e) or is
	// skipped (s). Between nights, a person marks all as fixed (F), retracts the oldest failure (R) or turns to another sweep (O).
	for story, want := range map[string]string{
		"++-+-+--+--": "failed fixed 1, failed open 1",
		"++??F":       "failed fixed 1",
		"++-Fee":      "failed fixed 1, silent open 0",
		"++-ee":       "failed open 1",
		"ees":         "silent open 0",
		"eRe":         "",
		"++?R":        "failed dismissed 1",
		"++?O??":      "failed open 1, silent open 0",
		"++?FO???":    "failed fixed 1, silent open 0",
		"++?O?R":      "failed dismissed 1",
		"++??R":       "failed open 1",
	} {
		t.Run(story, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			l.next, l.source = time.Now().Add(-time.Hour), "{runner: command, command: [x], schedule: '@daily'}"
			for _, event := range story {
				if statement, ok := map[rune]string{
					'F': `update benchd_private.alerts set state = 'fixed', updated_at = (select max(started_at) + interval '1 second' from benchd.runs)`,
					'R': `insert into benchd_private.retractions (receipt_id, reason, retracted_by)
						select id, 'why', 'test' from benchd.receipts where status = 'failed' order by measured_at limit 1`,
				}[event]; ok {
					lo.Must(l.db.Pool().Exec(t.Context(), statement))
				} else if event == 'O' {
					l.sweep = "other"
				} else {
					l.nights(1, map[rune]receipts.Receipt{
						'+': measured("a", 1), '-': cell(receipts.Failed, "a"), '?': cell(receipts.Failed, ""), 'e': cell(receipts.Failed, "b"), 's': cell(receipts.Skipped, "b"),
					}[event])
					l.next = l.next.Add(time.Minute - 24*time.Hour) // so that none is overdue
				}
				l.check()
			}
			l.expect(want)
		})
	}
}
