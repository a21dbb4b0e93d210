package main

import (
	"os"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts/report"
)

// costs is a command whose cost is lowest at a=3 with b=y, falls with a only if b is y, ignores c, and fails at a=4.
const costs = `runner: command
command: [sh, -c, '[ $0 != 4 ] && echo "{\"test\": \"t\", \"metric\": \"ms\", \"better\": \"lower\", \"value\": $((1000 - $0 * $1 + $$ % 7))}"', "{a}", "{b}", "{c}"]
matrix: {a: [0, 1, 2, 3, 4], b: [0, 100], c: [p, q]}
`

func TestTuneSearchesAnyMatrix(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", costs)
	tried := decode[[]report.TunedCell](d.run(0, "tune", "s.yaml", "-o", "json"))
	if best := tried[0]; best.Conditions["a"] != "3" || best.Conditions["b"] != "100" || *best.Value < 690 || *best.Value > 715 || best.Launches < 8 {
		t.Errorf("the best is %+v", best)
	}
	if last := tried[len(tried)-1]; last.Settings["a"] != "4" || last.Value != nil || last.Status != "failed" {
		t.Errorf("the last is %+v", last)
	}
	d.expect("select distinct run_kind, sweep from receipts", "ab,tune:s")
	d.expect("select count(*) from latest", "0")
	d.run(0, "report", d.receipts("status=ok")[0].Run).says("faster")
	t.Log(d.run(0, "tune", "s.yaml", "--for", "t").says("is better than the defaults: -", "what mattered: a; b", "no difference was seen from: c", "failed; see").stdout.String())

	if text := d.run(0, "tune", "s.yaml", "--set", "a=0", "--launches", "60").stdout.String(); strings.Contains(text, "is better than") {
		t.Errorf("where nothing matters, it says\n%s", text)
	}
	d.run(1, "tune", "s.yaml", "--set", "a=4").says("No cell has worked")
	d.run(2, "tune", "s.yaml", "--set", "a=1", "--set", "b=0", "--set", "c=p").says("only one cell")
	d.run(2, "tune", "s.yaml", "--metric", "mss").says(`no metric "mss"`)
	d.run(2, "tune", "s.yaml", "--for", "u").says(`no test "u"`)
	d.run(2, "tune", "s.yaml", "--ctx", "512").says("--ctx is for the llama-bench runner")
}

func TestTuneGivesTheBestSoFar(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", strings.Replace(costs, "'[", "'echo >>calls; sleep 0.1; [", 1))
	tuning := d.start("tune", "s.yaml")
	d.until("a few launches", func() bool { return len(d.read("calls")) > 3 })
	tuning.signal(os.Interrupt).wait(1).says("it was interrupted", "Its command:")
	d.run(0, "tune", "s.yaml", "--budget", "1s").says("its share of --budget", "Its command:")
}

func TestTuneDropsAWinnerThatFailsWhenMeasuredAgain(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", `runner: command
command: [sh, -c, 'echo >>calls$0; [ $0 = 300 -a $(wc -l <calls$0) -gt 6 ] || echo "{\"value\": $0}"', "{a}"]
matrix: {a: [100, 200, 300]}
`)
	d.run(0, "tune", "s.yaml").says("a=200 is better than the defaults: +100.0%", "300 led the search, and was dropped")
}
