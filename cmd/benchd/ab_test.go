package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
)

// steady prints a value with a little made-up noise.
func steady(value string) string {
	return `#!/bin/sh
noise=$(($(od -An -N1 -tu1 /dev/urandom) % 9))
echo "{\"test\": \"a\", \"metric\": \"ops_per_sec\", \"value\": $((` + value + ` * 1000 + noise))}"
`
}

func wantVerdicts(t *testing.T, rows []receipts.Comparison, want string) {
	t.Helper()
	var got []string
	for _, row := range rows {
		got = append(got, string(row.Verdict))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("verdicts are %v, want %s: %+v", got, want, rows)
	}
}

func TestABOnRealBuildsAndDeltaGivesItsVeryVerdicts(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	base, candidate := "build="+llama(t, "6441")+"/llama-bench", "build="+llama(t, "9222")+"/llama-bench"
	rows := d.verdicts(0, "ab", "-m", d.tinyModel("m.gguf"), base, candidate, "--max-rounds", "6",
		"--set", "flash_attn=off,on", "--set", "tests=pp8,tg2", "--set", "n_threads=1", "--set", "repetitions=1")
	if len(rows) != 4 || rows[0].Method == nil {
		t.Fatalf("rows are %+v", rows)
	}
	if diff := cmp.Diff(rows, d.verdicts(0, "delta", base, candidate)); diff != "" {
		t.Error(diff)
	}
}

func TestACopyIsTheSameBytesAndACrashTripsTheGate(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.shell(fmt.Sprintf("mkdir -p copy/bin; cp %[1]s/llama-bench copy/bin; ln -s %[1]s/../lib copy/lib", llama(t, "9222")))
	d.write("crashes", "#!/bin/sh\n[ \"$1\" = --help ] && exec llama-bench --help\nkill -SEGV $$\n")
	d.write("s.yaml", quick)
	d.run(0, "ab", "s.yaml", "build=llama-bench", "build=./copy/bin/llama-bench", "--max-rounds", "2").says("warning: both builds are the same bytes")
	d.run(3, "ab", "s.yaml", "build=llama-bench", "build=./crashes", "--fail-on", "slower,failed").says(": failed", "SIGSEGV")
	d.run(1, "ab", "s.yaml", "build=llama-bench", "build=./crashes")
	wantVerdicts(t, d.verdicts(3, "delta", "build=llama-bench", "build=./crashes", "--fail-on", "failed"), "failed")
	wantVerdicts(t, d.verdicts(1, "ab", "s.yaml", "build=./crashes", "build=llama-bench"), "unmatched")
}

func TestABTakesAnyTreatment(t *testing.T) {
	t.Parallel()
	d, _ := newDesk(t).withGPUs(false, nvmltest.Usual("A"), nvmltest.Usual("B"))
	d.write("bench", steady(`(100 + ${Boost:-0} + $1 + $(expr "$CUDA_VISIBLE_DEVICES" : 'GPU-0000000\(.\)') * 20)`))
	d.write("s.yaml", `{runner: command, devices: [0], command: [./bench, "{size}"], matrix: {size: [0]}}`)
	for sides, want := range map[[2]string]string{
		{"env.Boost=", "env.Boost=10"}: "faster", {"size=50", "size=10"}: "slower", {"size=1", "size=2"}: "same", {"gpu=A", "gpu=B"}: "faster",
	} {
		rows := d.verdicts(0, "ab", "s.yaml", sides[0], sides[1])
		wantVerdicts(t, rows, want)
		if diff := cmp.Diff(rows, d.verdicts(0, "delta", sides[0], sides[1], "--where", "run="+*rows[0].BaseRun)); diff != "" {
			t.Error(diff)
		}
	}
	d.run(3, "ab", "s.yaml", "size=50", "size=10", "--fail-on", "slower", "-o", "md").says(
		"**size=10 against size=50: slower (-26.7%)**", "| 95% interval |", "<details><summary>Conditions</summary>",
		"benchd ab s.yaml size=50 size=10 --fail-on slower -o md")
	d.run(0, "ab", "s.yaml", "--self", "--max-rounds", "20").says("this machine can see a change of about 0.0")
	d.expect("select count(*) from latest", "0")
}

func TestADecidedCellStopsAndTheOthersGoOn(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench", "#!/bin/sh\necho \"{\\\"value\\\": $(($1 * 1000 + $(od -An -N1 -tu1 /dev/urandom) * $2))}\"\n")
	d.write("s.yaml", `{runner: command, command: [./bench, "{level}", "{noise}"], matrix: {level: 100, noise: [1, 9000]}}`)
	rows := d.verdicts(0, "ab", "s.yaml", "level=100", "level=110", "--max-rounds", "25")
	if rows[0].Verdict != receipts.Faster || rows[0].NBase >= 25 {
		t.Errorf("the quiet cell is %+v", rows[0])
	}
	// A verdict no longer ends a cell, and no cell can get this precise.
	if rows = d.verdicts(0, "ab", "s.yaml", "level=100", "level=110", "--max-rounds", "25", "--precision", "0.0001%"); rows[0].NBase != 25 || rows[1].NBase != 25 {
		t.Errorf("rows are %+v", rows)
	}
	d.run(0, "ab", "s.yaml", "level=100", "level=110", "--max-rounds", "1000", "--precision", "0.0001", "--budget", "1s").says("the budget of 1s ran out")
	d.run(0, "ab", "s.yaml", "level=100", "level=110", "--max-rounds", "2").says("inconclusive", "benchd ab s.yaml level=100 level=110 --max-rounds 40")
}

func TestCtrlCPrintsTheVerdictSoFar(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench", steady("$1")+"echo >>count\n[ $(wc -l <count) -le 50 ] || sleep 600\n")
	d.write("s.yaml", `{runner: command, command: [./bench, "{level}"], matrix: {level: 100}}`)
	ab := d.start("ab", "s.yaml", "level=100", "level=110", "--precision", "0.000001")
	d.until("it hangs", func() bool { return len(d.read("count")) > 50 })
	ab.signal(os.Interrupt).wait(1).says("faster (+10.0%)", "interrupted")
	d.expect("select verdict, n_base > 5 from delta('level=100', 'level=110')", "faster,true")
}

func TestACommandThatCrashesFailsInItsOwnSeries(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("good", steady("100"))
	d.write("bad", "#!/bin/sh\necho 'no such device' >&2\nexit 7\n")
	d.write("s.yaml", `{runner: command, rounds: 1, builds: {good: ./good, bad: ./bad}, command: ["{build}"]}`)
	d.run(1, "run", "s.yaml").says("status 7; its last line was: no such device")
	wantVerdicts(t, d.verdicts(0, "delta", "build=good", "build=bad"), "failed")
	wantVerdicts(t, d.verdicts(3, "ab", "s.yaml", "build=good", "build=bad", "--fail-on", "failed"), "failed")
}

func (d *desk) repository() {
	d.write("repo/bench.in", steady("100"))
	d.shell(`cd repo; git init -q -b main; git add .
		commit() { git -c user.name=test -c user.email=test@example.invalid commit -qam "$1" --allow-empty; }
		commit first
		git checkout -qb same; commit nothing
		git checkout -qb slow; sed -i.old 's/((100/((90/' bench.in; commit slower
		git checkout -qb broken; git rm -q bench.in; commit broken
		git checkout -q main; echo '# not committed' >>bench.in`)
}

func TestBuildsFromGit(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("BENCHD_HOME=" + t.TempDir())
	d.repository()
	const state = "cd repo; find . -type f -exec cksum {} + | sort"
	before := d.shell(state)
	sweep := `{runner: command, command: ["{build}"], repository: {%s, build: 'cp bench.in bench; echo >>` + d.dir + `/builds', makes: bench}}`
	d.write("s.yaml", fmt.Sprintf(sweep, "path: repo"))
	d.run(0, "plan", "s.yaml").says("will first build HEAD")
	d.run(3, "ab", "s.yaml", "build=main", "build=slow", "--fail-on", "slower").says("slower (-10.0%)", "without the changes in your checkout")
	d.run(0, "ab", "s.yaml", "build=main", "build=same").says(": same", "warning: both builds are the same bytes")
	d.run(3, "ab", "s.yaml", "build=main", "build=broken", "--fail-on", "failed").says("does not build", "bench.in")
	d.run(2, "ab", "s.yaml", "build=main", "build=slwo").says(`did you mean "slow"?`)
	d.run(2, "ab", "s.yaml", "build=main", "build=--all").says("has no branch")
	if builds := len(d.read("builds")); builds != 3 || d.shell(state) != before {
		t.Errorf("%d builds were made, want 3; the checkout is untouched: %v", builds, d.shell(state) == before)
	}
	commit := d.shell("git -C repo rev-parse slow")[:12]
	wantVerdicts(t, d.verdicts(0, "delta", "build=main", "commit="+commit), "slower")

	d.write("s.yaml", fmt.Sprintf(sweep, `url: "file://`+d.dir+`/repo"`))
	d.run(0, "run", "s.yaml", "--rounds", "1")
	d.run(0, "run", "s.yaml", "--rounds", "1", "--set", "build="+commit)
	// The command that delta prints has to work as it stands.
	advice := d.run(0, "delta", "commit="+d.shell("git -C repo rev-parse main")[:12], "commit="+commit, "--where", "label=").says("unreplicated")
	_, command, _ := strings.Cut(advice.stdout.String(), "To settle it:")
	if settled := d.shell(command); !strings.Contains(settled, "slower") {
		t.Errorf("%s gives %s", command, settled)
	}
}

func TestACrashInARunOfItsOwnFailsEachOfTheBasesTests(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("good", steady("100")+`echo '{"test": "b", "value": 1}'`)
	d.write("new", "#!/bin/sh\nexit 1\n")
	d.write("s.yaml", `{runner: command, rounds: 2, builds: {good: ./good, new: ./new}, command: ["{build}"]}`)
	d.run(0, "run", "s.yaml", "--set", "build=good")
	d.run(1, "run", "s.yaml", "--set", "build=new")
	d.run(3, "delta", "build=good", "build=new", "--fail-on", "failed").says("failed in both tests")
	d.write("new", d.read("good"))
	d.run(0, "run", "s.yaml")
	d.run(0, "delta", "build=good", "build=new", "--fail-on", "failed,unmatched")
	d.write("new", "#!/bin/sh\nexit 2\n")
	d.run(1, "run", "s.yaml", "--set", "build=new")
	wantVerdicts(t, d.verdicts(0, "delta", "build=good", "build=new"), "failed failed")
}

func TestWhatKeepsAnABFromAPlainVerdict(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ candidate, verdict, says string }{
		"another driver":    {`echo '{"value": 200, "conditions": {"driver": "570"}}'`, "confounded", "driver is 570"},
		"another direction": {`echo '{"value": 200, "better": "lower"}'`, "confounded", "by better"},
		"a changing commit": {`echo "{\"value\": 200, \"conditions\": {\"commit\": \"c$n\"}}"`, "confounded", "commit"},
		"nothing a second":  {`echo '{"value": 0}'`, "failed", "it measured 0"},
		"a test left out":   {`[ $n = 1 ] && echo '{"value": 100}'; echo '{"value": 1, "test": "x"}'`, "unmatched failed", "did not print this test"},
		"slow now and then": {`echo "{\"value\": $((n % 4 ? 100 : 30))}"`, "same", "far from the rest"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			d.write("a", "#!/bin/sh\necho '{\"value\": 100}'\n")
			d.write("b", "#!/bin/sh\necho >>count; n=$(($(wc -l <count)))\n"+c.candidate+"\n")
			d.write("s.yaml", `{runner: command, builds: {a: ./a, b: ./b}, command: ["{build}"]}`)
			d.run(-1, "ab", "s.yaml", "build=a", "build=b", "--max-rounds", "120").says(c.says, strings.Fields(c.verdict)[0])
			if name != "another direction" { // those are different series to delta
				wantVerdicts(t, d.verdicts(0, "delta", "build=a", "build=b"), c.verdict)
			}
		})
	}
}

func TestDeltaTakesAnABsVerdictOnlyForItsOwnQuestion(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench", steady("$1"))
	d.write("s.yaml", `{runner: command, builds: {a: ./bench, b: ./bench}, command: ["{build}", "{size}"], matrix: {size: 1, k: [x, y]}, exclude: [{build: b, k: y}]}`)
	d.run(0, "ab", "s.yaml", "build=a,size=100", "build=b,size=200").says("faster", "left these out, for want of a partner on the other side: y")
	d.run(0, "delta", "build=a", "build=b").says("confounded by size")
	d.run(0, "delta", "build=a", "build=b", "--ignore", "size").says("faster (+100.0%)", "size differs and is ignored")
}

func TestTheCommandThatSettlesItKeepsAVariablesCase(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench", steady("$Level"))
	d.write("s.yaml", `{runner: command, rounds: 1, command: [./bench]}`)
	d.run(0, "run", "s.yaml", "--set", "env.Level=70")
	d.run(0, "run", "s.yaml", "--set", "env.Level=30")
	_, command, _ := strings.Cut(d.run(0, "delta", "env.level=70", "env.level=30").stdout.String(), "To settle it:")
	if settled := d.shell(command); !strings.Contains(settled, "slower (-57.1%)") {
		t.Errorf("%s gives %s", command, settled)
	}
}

func TestAFailureCountsForItsOwnCellAndTest(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("a", steady("100")+`echo '{"test": "b", "value": 1}'`)
	d.write("b", d.read("a"))
	d.write("s.yaml", `{runner: command, builds: {a: ./a, b: ./b}, command: ["{build}"], matrix: {size: 1}}`)
	d.write("other.yaml", `{runner: command, rounds: 1, builds: {a: "false", b: "false"}, command: ["{build}"]}`)
	d.run(0, "run", "s.yaml")
	d.run(1, "run", "other.yaml")
	d.expect("select verdict, count(*) from delta('build=a', 'build=b') group by 1 order by 1", "same,2 unmatched,1")

	d.write("b", steady("100"))
	d.run(0, "run", "s.yaml")
	d.run(3, "delta", "build=a", "build=b", "--fail-on", "failed").says("the candidate has no receipt of this test")

	d.write("b", `#!/bin/sh
echo '{"test": "a", "status": "failed", "reason": "out of memory"}'; echo '{"test": "b", "value": 1}'`)
	d.run(1, "run", "s.yaml", "--rounds", "1")
	d.expect("select test, verdict = 'failed' from delta('build=a', 'build=b', 'size=1') order by 1", "a,true b,false")
	d.run(3, "ab", "s.yaml", "build=a", "build=b", "--fail-on", "failed").says("out of memory")
}

func TestAFlakyBuildFailsWhicheverWayItIsAsked(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("good", steady("100"))
	d.write("flaky", steady("100")+"echo >>count; [ $(($(wc -l <count) % 2)) = 1 ]\n")
	d.write("s.yaml", `{runner: command, builds: {good: ./good, flaky: ./flaky}, command: ["{build}"]}`)
	d.run(1, "ab", "s.yaml", "build=flaky", "build=good")
	wantVerdicts(t, d.verdicts(0, "delta", "build=good", "build=flaky"), "failed")
	d.write("count", "")
	run := *d.verdicts(3, "ab", "s.yaml", "build=good", "build=flaky", "--fail-on", "failed")[0].BaseRun
	d.run(0, "retract", "status=failed", "--reason", "the disk was full")
	wantVerdicts(t, d.verdicts(0, "delta", "build=good", "build=flaky", "--where", "run="+run), "unreplicated")
}
