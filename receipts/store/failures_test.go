package store_test

import (
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

func TestFailuresOnEitherSideAreInTheVerdict(t *testing.T) {
	l := newLab(t)
	crashes := func(quant string, n int) []receipts.Receipt {
		return l.cell("status=failed,quant="+quant, make([]float64, n)...)
	}
	l.run(l.cell("quant=sound", slow...), l.cell("quant=flaky", slow...), crashes("flaky", 1),
		l.cell("quant=once", fast...), crashes("once", 1), l.cell("quant=often", fast[:2]...), crashes("often", 6),
		l.cell("quant=zero", 120, 0, 121), l.cell("quant=busy", fast...), l.cell("quant=busy,status=invalid", 0))
	wantWarning(t, l.expect(l.delta("quant=sound", "quant=once"), "failed"), "1 of the candidate's 6 launches")
	wantWarning(t, l.expect(l.delta("quant=flaky", "quant=once"), "faster"), "1 of the base's 6 launches")
	l.expect(l.delta("quant=flaky", "quant=often"), "failed")
	wantWarning(t, l.expect(l.delta("quant=sound", "quant=zero"), "failed"), "it measured 0")
	l.expect(l.delta("quant=sound", "quant=busy"), "faster")
}

func TestACrashCountsOnWhicheverNightItCame(t *testing.T) {
	l := newLab(t)
	for night := range 14 {
		switch {
		case night < 4:
			l.run(l.cell("commit=a", slow[night:]...))
		case night == 12:
			l.run(l.cell("commit=b,status=timeout", 0, 0))
		default:
			l.run(l.cell("commit=b", fast[night%3]))
		}
	}
	wantWarning(t, l.expect(l.delta("commit=a", "commit=b"), "failed"), "2 of the candidate's 11 launches")
	wantWarning(t, l.expect(l.delta("commit=b", "commit=a"), "slower"), "2 of the base's 11 launches")
}

func TestACrashBeforeTheTestsWereKnownCountsBesideTheLaunchesThatWorked(t *testing.T) {
	l := newLab(t)
	blind := l.cell("quant=B,status=failed", 0)
	blind[0].Observations = map[string]any{"tests_unknown": true}
	delete(blind[0].Conditions, "test")
	worked := append(l.cell("quant=A", slow...), l.cell("quant=B", fast...)...)
	for i := range worked {
		worked[i].Observations = map[string]any{"printed": []string{"test"}}
	}
	l.run(blind, worked)
	l.expect(l.delta("quant=A", "quant=B"), "failed")
}

func TestATestThatWasDueAndIsLeftOutIsFailed(t *testing.T) {
	l := newLab(t)
	l.save(l.batch(receipts.ImportedRun, l.cell("commit=a,model=m", 1), l.cell("commit=a,model=m,test=pp8", 1), l.cell("commit=a,model=n", 1), l.cell("commit=a,model=n,test=pp8", 1)))
	l.save(l.batch(receipts.ImportedRun, l.cell("commit=b,model=m", 1), l.cell("commit=b,model=n", 1), l.cell("commit=b,model=n,test=pp8", 1)))
	l.expect(l.delta("commit=a", "commit=b"), "failed", "unreplicated", "unreplicated", "unreplicated")

	// benchd asks llama-bench for each test, so one that is missing was not asked for.
	l.run(l.cell("commit=c", 1), l.cell("commit=c,test=pp8", 1))
	l.run(l.cell("commit=d", 1))
	l.expect(l.delta("commit=c", "commit=d"), "unmatched", "unreplicated")

	printed := func(conditions string) []receipts.Receipt {
		made := l.cell(conditions, slow...)
		for i := range made {
			made[i].Observations = map[string]any{"printed": []string{"test"}}
		}
		return made
	}
	l.run(printed("v=old"), printed("v=old,test=pp8"), printed("v=new"), printed("v=new,test=pp8"))
	l.expect(l.delta("v=old", "v=new"), "same", "same")
	l.run(printed("v=old"), printed("v=old,test=pp8"), printed("v=new"))
	l.expect(l.delta("v=old", "v=new"), "same", "failed")

	l.run(printed("v=first"), printed("v=first,test=pp8"))
	l.run(printed("v=later"), printed("v=later,test=pp8"))
	l.run(printed("v=later"))
	l.expect(l.delta("v=first", "v=later"), "same", "failed")
	l.run(printed("v=later"), printed("v=later,test=pp8"))
	l.expect(l.delta("v=first", "v=later"), "same", "same")
}

func TestACountMayBeZero(t *testing.T) {
	l := newLab(t)
	count := func(conditions string, values ...float64) []receipts.Receipt {
		made := l.cell("metric=allocs/op,"+conditions, values...)
		for i := range made {
			made[i].Better = receipts.Lower
		}
		return made
	}
	l.run(count("v=none", 0, 0, 0), count("v=five", 5, 5, 5), count("v=also", 0, 0, 0), count("v=rare", 0, 1, 0))
	l.expect(l.delta("v=none", "v=five"), "slower")
	l.expect(l.delta("v=five", "v=none"), "faster")
	l.expect(l.delta("v=none", "v=also"), "same")
	l.expect(l.delta("v=none", "v=rare"), "inconclusive")
	l.run(count("commit=a", 0, 0))
	l.run(count("commit=b", 5, 5))
	l.expect(l.delta("commit=a", "commit=b"), "slower")

	// The run nearest the change is the only one that is not zero.
	for night, value := range []float64{0, 0, 0, 0, 5, 5, 5, 5, 5, 5} {
		l.run(count([]string{"commit=c", "commit=d"}[night/5], value))
	}
	near(t, "base", l.expect(l.delta("commit=c", "commit=d"), "slower").Base, 0)
	l.expect(l.delta("commit=d", "commit=c"), "faster")
}

func TestABuildsCrashesCountUnderAnotherDriverUnlessThatIsTheTreatment(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("commit=a,driver=1", slow...))
	l.run(l.cell("commit=a,driver=1", slow...))
	l.run(l.cell("commit=b,driver=2", 120), l.cell("commit=b,driver=2,status=failed", 0, 0))
	l.run(l.cell("commit=b,driver=1", fast...))
	l.run(l.cell("commit=b,driver=1", fast...))
	wantWarning(t, l.expect(l.delta("commit=a", "commit=b"), "failed"), "2 of the candidate's 13 launches")
	l.run(l.cell("commit=b,driver=3", fast...))
	l.expect(l.delta("driver=1", "driver=*"), "inconclusive") // of drivers 1 and 3, where nothing crashed
}

func TestAnOlderCommitsCrashesAreNotTheBuildsOwn(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("build=b,commit=1,status=failed", 0, 0))
	l.run(l.cell("build=a,commit=0", slow...))
	l.run(l.cell("build=b,commit=2", fast...))
	l.expect(l.delta("build=a", "build=b"), "unreplicated")
}

func TestACandidateThatHasMovedSinceTheChangeIsPointedOut(t *testing.T) {
	l := newLab(t)
	for night := range 10 {
		l.run(l.cell([]string{"commit=a", "commit=b"}[night/5], 100+float64(night%3)/10))
	}
	l.run(l.cell("commit=b", 100.3))
	if row := l.expect(l.delta("commit=a", "commit=b"), "same"); len(row.Warnings) != 1 {
		t.Errorf("the warnings are %q", row.Warnings)
	}
	l.run(l.cell("commit=b", 50.05))
	wantWarning(t, l.expect(l.delta("commit=a", "commit=b"), "same"), "newest run is -50.0% from")
}

func TestDeltaAndTheViewsShareTheMedian(t *testing.T) {
	l := newLab(t)
	for night := range 10 {
		if night < 5 {
			l.run(l.cell("commit=a", 100, 65, 100+float64(night)/10))
		} else {
			l.run(l.cell("commit=b", 95, 95, 95.1))
		}
	}
	row := l.expect(l.delta("commit=a", "commit=b"), "slower")
	near(t, "base", row.Base, 100)
	near(t, "delta_pct", row.DeltaPct, -5)
}

func TestAGuessedDirectionIsCorrected(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("quant=A,metric=ms_per_token", slow...), l.cell("quant=B,metric=ms_per_token", fast...))
	if row := l.expect(l.delta("quant=A", "quant=B"), "slower"); row.Better != receipts.Lower || len(row.Warnings) > 0 {
		t.Errorf("the row is %+v", row)
	}
}

func TestARunFromAWrongClockHidesNoLaterFailure(t *testing.T) {
	l := newLab(t)
	l.run(l.cell("build=a", slow...), l.cell("build=b", fast...))
	l.runs = 100 * 365
	l.run(l.cell("build=a", slow...), l.cell("build=b", fast...))
	l.runs = 1
	l.run(l.cell("build=a", slow...), l.cell("build=b,status=failed", 0))
	l.expect(l.delta("build=a", "build=b"), "failed")
}

func TestSQLReadsAMetricsNameAsGoDoes(t *testing.T) {
	conn := newLab(t).conn()
	for _, metric := range []string{
		"tok_per_sec", "ms_per_token", "ns/op", "allocs/op", "B/op", "tflops", "fps", "errors_per_sec", "kl_divergence", "score", "s/iter", "µs",
		"tokens_s", "tokens_per_ms", "real_time_factor", "TTFT_ms_p99", "time_saved", "tok_per_joule", "MB/s", "per_token_ms", "elapsed_s", "p99",
	} {
		r := receipts.Receipt{Metric: metric, Value: new(1.0)}
		if err := r.Seal(); err != nil {
			t.Fatal(err)
		}
		var isTime, isCost bool
		err := conn.QueryRow(t.Context(), `select benchd_private.is_time_or_rate($1), benchd_private.is_cost($1)`, metric).Scan(&isTime, &isCost)
		if guessed := len(r.Warnings) > 0; err != nil || isTime != receipts.IsTimeOrRate(metric) || guessed && isCost != (r.KnownDirection() == receipts.Lower) {
			t.Errorf("%s: SQL has %t and %t (%v)", metric, isTime, isCost, err)
		}
	}
}
