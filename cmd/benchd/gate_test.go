package main

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts"
)

// sides writes a sweep whose command is a shell text. There $1 is the side, and "o VALUE [TEST]" prints a result with a little noise.
func (d *desk) sides(script string) {
	d.write("bench", `#!/bin/sh
echo >>count.$1; n=$(($(wc -l <count.$1)))
o() { echo "{\"test\": \"${2:-t}\", \"value\": $1.$(($(od -An -N1 -tu1 /dev/urandom) % 3))}"; }
`+script+"\n")
	d.write("s.yaml", `{runner: command, command: [./bench, "{v}"], matrix: {v: [base]}}`)
}

func TestAGatePassesNothingThatItCouldNotJudge(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.sides(`case $1 in base|twin) o 1000; o 1000 u;; drops) o 1000;; other) o 1000 w;; gains) o 1100; o 1010 u;;
low|high) echo "{\"metric\": \"ttft\", \"value\": ${#1}}";; esac`)
	d.run(3, "ab", "s.yaml", "v=base", "v=drops", "--fail-on", "slower,failed").says("failed in 1 of 2")
	d.run(3, "delta", "v=base", "v=drops", "--fail-on", "slower,failed")
	d.run(0, "ab", "s.yaml", "v=base", "v=twin", "--max-rounds", "1", "--fail-on", "slower,failed").says("2 of 2 rows had no verdict")
	d.run(3, "ab", "s.yaml", "v=base", "v=twin", "--max-rounds", "1", "--fail-on", "unproven")
	d.run(0, "ab", "s.yaml", "v=base", "v=gains", "--fail-on", "unproven")
	d.run(3, "ab", "s.yaml", "v=low", "v=high", "--fail-on", "unproven").says("is taken to be better")
	d.run(0, "run", "s.yaml", "--set", "v=other")
	d.run(1, "delta", "v=gains", "v=other", "--fail-on", "slower,failed").says("no row to judge")
	if rows := d.verdicts(0, "ab", "s.yaml", "v=base", "v=twin", "--min-rounds", "45"); rows[0].NBase != 45 {
		t.Errorf("rows are %+v", rows)
	}
}

func TestWhatAProgramPrintsIsNeitherMergedNorKeptApartByMistake(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.sides(`echo '{"label": "prefill", "value": 5000}'; echo "{\"label\": \"decode\", \"value\": $1}"`)
	d.run(3, "ab", "s.yaml", "v=50", "v=25", "--fail-on", "slower").says("decode", "-50.0%", "same in 1")

	d.sides(`echo "{\"value\": $([ $1 = on ] && echo 200 || echo 100), \"conditions\": {\"flash_attn\": \"$1\"}}"`)
	d.run(0, "ab", "s.yaml", "v=off", "v=on").says("faster (+100.0%)")
	d.run(0, "run", "s.yaml", "--set", "v=off,on")
	d.run(0, "delta", "v=off", "v=on").says("faster (+100.0%)", "interleaved rounds")
}

func TestHeatLeftByOneCellFallsOnAllAlike(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.sides(`last=$(cat last 2>/dev/null); echo $1 >last; if [ "$last" = hot ]; then o 80; else o 100; fi`)
	d.run(0, "run", "s.yaml", "--set", "v=base,hot", "--rounds", "20").says("carry-over")
	if row := d.verdicts(0, "delta", "v=base", "v=hot")[0]; row.Verdict == "faster" || row.Verdict == "slower" {
		t.Errorf("the row is %+v", row)
	}
}

func TestCrashesInMostLaunchesRaiseAnAlertThoughTheyComeBeforeAnyResult(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.sides(`[ $n -gt 12 ] && [ $((n % 3)) != 0 ] && exit 139; o 100`)
	for night := range 7 {
		d.run(min(night/4, 1), "run", "s.yaml", "--rounds", "3", "--note", fmt.Sprint(night))
	}
	d.run(3, "alerts", "check", "--fail-on", "failed").says("began to fail in 6 of 9 launches", "139")
}

func TestAGateForSlowdownsDoesNotPassACrashUnsaid(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("t.csv", "label,test,tok_per_sec\nc,a,100\nd,a,OOM\nc,b,100\nd,b,100\n")
	d.run(0, "import", "t.csv")
	d.run(1, "delta", "c", "d", "--where", "test=a", "--fail-on", "slower").says("since the candidate failed")
	d.run(0, "delta", "c", "d", "--fail-on", "slower").says("2 of 2 rows had no verdict")
}

func TestAGateForAlertsLooksAtNewRunsAndCanTrip(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	nights := "label,date,tok_per_sec\n"
	for day := 10; day < 24; day++ {
		nights += fmt.Sprintf("a,2020-01-%d,%d\n", day, 100-day/20*50)
	}
	d.write("t.csv", nights)
	d.run(0, "import", "t.csv")
	d.run(0, "alerts").says("have not been checked")
	d.run(3, "alerts", "--fail-on", "slower")
	d.run(2, "alerts", "--kind", "failed", "--fail-on", "slower").says("could never trip")
	d.run(2, "alerts", "--state", "fixed", "--fail-on", "open")
	d.run(3, "alerts", "--kind", "slower", "--fail-on", "slower,failed").says("--fail-on failed cannot trip")
	d.run(0, "alerts", "--fail-on", "").says("everything passes", "a is slower by 50.0%")
	d.run(0, "alerts", "--state", "confirmed", "--fail-on", "slower").says("of those asked for, no alert")
}

func TestOnlyTimedRowsGiveAGateSomethingToJudge(t *testing.T) {
	t.Parallel()
	a := &app{console: newConsole(os.Stderr)}
	for _, c := range []struct {
		timed, check receipts.Verdict
		passes       bool
	}{
		{receipts.Same, receipts.CandidateFailed, true},
		{receipts.Same, receipts.Unmatched, true},
		{receipts.CandidateFailed, receipts.Same, false},
		{receipts.Unmatched, receipts.Unmatched, false},
	} {
		err := a.gate(verdictFlags{failOn: []string{"slower"}}, []receipts.Comparison{
			{Conditions: receipts.Conditions{"test": "tg8"}, Verdict: c.timed},
			{Conditions: receipts.Conditions{"test": "check:token"}, Verdict: c.check},
		})
		if (err == nil) != c.passes {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAGateForSilenceNeedsNoNewRun(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	nights := "label,date,tok_per_sec\n"
	for day := range 8 {
		nights += fmt.Sprintf("a,%d,100\n", time.Now().AddDate(0, 0, -5-day).Unix())
	}
	d.write("t.csv", nights)
	d.run(0, "import", "t.csv", "--sweep", "nightly")
	d.execute(d.url, "delete from benchd_private.unchecked_runs") // as if they had been checked when they came
	d.run(3, "alerts", "--fail-on", "silent")
}
