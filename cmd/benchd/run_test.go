package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

func bothBuilds(t testing.TB) string {
	return fmt.Sprintf("builds: {old: %s/llama-bench, new: %s/llama-bench}\n", llama(t, "6441"), llama(t, "9222"))
}

// tinyModel puts a real model file on the desk.
func (d *desk) tinyModel(name string) string {
	d.t.Helper()
	d.write("make.yaml", quick+"  quant: Q8_0\n")
	made := decode[[]receipts.Receipt](d.with("BENCHD_DB="+newDesk(d.t).url).run(0, "run", "make.yaml", "--rounds", "1", "-o", "json"))
	content, err := os.ReadFile(made[0].Command[slices.Index(made[0].Command, "-m")+1])
	if err != nil {
		d.t.Fatal(err)
	}
	return d.write(name, string(content))
}

// The child has to be larger than benchd, even under the race detector.
func TestPeakMemoryOnTheCPUIsTheChildsResidentSet(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench", "#!/bin/sh\ndd if=/dev/zero of=/dev/null bs=524288000 count=1 && echo '{\"value\": 1}'\n")
	d.run(0, "run", d.write("s.yaml", "runner: command\nrounds: 1\ncommand: [./bench]\n"))
	d.expect("select round(peak_mem_gb::numeric, 1) from receipts", "0.5")
}

func TestOneSweepOnAnOldAndANewBuild(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("OMP_WAIT_POLICY=passive")
	d.write("s.yaml", bothBuilds(t)+"rounds: 2\ntags: {cache: warm}\n"+quick+"  quant: [Q8_0, q4_k_m]\n  flash_attn: [off, on]\nexclude: [{quant: Q8_0, flash_attn: 0}]\n")
	ran := d.run(0, "run", "s.yaml", "--set", "tests=pp8,tg2", "--note", "first").says("24 receipts (24 ok)", "round 2/2", "s left")
	if n := strings.Count(ran.stderr.String(), "so this runs on the CPU"); n != 1 {
		t.Errorf("the want of a GPU is mentioned %d times", n)
	}
	// The log is llama.cpp's own word on what it ran with.
	d.expect(`select build, flash_attn, substring(stderr from 'flash_attn += (\w+)'), count(*) from receipts join outputs using (id) group by 1, 2, 3 order by 1, 2`,
		"new,off,disabled,4 new,on,enabled,8 old,off,disabled,4 old,on,enabled,8")
	d.expect("select count(distinct measured_at), count(distinct series), count(distinct conditions->>'build_hash'), count(distinct conditions->>'model_hash') from receipts", "12,12,2,2")

	r := decode[receipts.Receipt](d.run(0, "show", d.receipts("old/Q4_K_M/on,test=tg2")[0].ID[:8], "-o", "json"))
	for key, want := range map[string]string{
		"runner": "llama-bench", "model": "tiny", "quant": "Q4_K_M", "weights": "synthetic", "n_gpu_layers": "0", "gpu_count": "0", "type_v": "f16",
		"build": "old", "commit": "052ddfa", "backends": "BLAS", "cache": "warm", "inherited.omp_wait_policy": "passive", "gpu": "", "driver": "",
	} {
		if r.Conditions[key] != want {
			t.Errorf("%s is %q, want %q", key, r.Conditions[key], want)
		}
	}
	if r.Conditions["host"] == "" || r.Conditions["cpu"] == "" || r.Conditions["os"] == "" || len(r.Samples) != 1 ||
		r.Note != "first" || !strings.Contains(r.Stdout, "avg_ts") || r.Observations["cpu_seconds"] == nil {
		t.Errorf("receipt is %+v", r)
	}
	// The older build lacks several settings, and pairs all the same.
	for _, row := range d.verdicts(0, "delta", "build=old", "build=new") {
		if row.CILowPct == nil || row.NBase != 2 {
			t.Errorf("row is %+v", row)
		}
	}
	d.run(0, "plan", "s.yaml", "--set", "tests=pp8,tg2").says("going by earlier runs")
}

func TestEachFailureHasItsOwnReasonAndTheRestGoOn(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	model := d.tinyModel("a,b/good.gguf")
	d.write("cut.gguf", d.read("a,b/good.gguf")[:3_000_000])
	d.write("text.gguf", "this is no model at all, though it is long enough")
	d.write("s.yaml", bothBuilds(t)+fmt.Sprintf("rounds: 1\nmodel: [missing.gguf, cut.gguf, text.gguf, %q]\ntests: [pp8, tg2]\n", model)+
		"matrix: {type_v: [f16, q9_9], flash_attn: on, n_threads: 1, repetitions: 1}\nexclude: [{type_v: q9_9, model: [cut, text]}]\n")
	d.run(1, "run", "s.yaml").says("4 ok, 20 failed")
	for selector, want := range map[string]string{
		"model=missing": "the model is missing", "model=cut": "cut short", "model=text": "not a GGUF file",
		"model=good,type_v=q9_9": "this build refuses the value of type_v",
	} {
		for _, r := range d.receipts(selector) {
			if r.Status != receipts.Failed || !strings.Contains(r.Reason, want) || r.Value != nil {
				t.Errorf("%s: %s: %s", selector, r.Status, r.Reason)
			}
		}
	}
	d.run(3, "delta", "type_v=f16", "type_v=q9_9", "--where", "model=good", "--fail-on", "slower,failed").says("failed in all 4 tests")
}

func TestATestThatFailsDoesNotTakeTheOthersWithIt(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("small", "#!/bin/sh\nulimit -v 6000000\nexec llama-bench \"$@\"\n")
	d.write("s.yaml", "builds: {small: ./small}\nrounds: 1\n"+quick)
	d.run(1, "run", "s.yaml", "--set", "tests=pp8,pp900000000,tg2")
	d.expect("select test, status, reason like 'out of memory%' from receipts order by 1", "pp8,ok, pp900000000,failed,true tg2,ok,")
}

func TestAHungChildTimesOutWithItsFamily(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("hangs", "#!/bin/sh\ncase $1 in --*) exec llama-bench $1; esac\ntrap '' TERM\ntimeout 600 sleep 600 &\necho $! >pid\nwait\n")
	d.write("s.yaml", "builds: {hangs: ./hangs}\nrounds: 1\ntimeout: 1\n"+quick)
	d.run(1, "run", "s.yaml").says("1 timeout", "still running after 1s")
	d.until("the grandchild is gone", func() bool { return !alive(strings.TrimSpace(d.read("pid"))) })
}

func TestSettingsThatWereIgnoredAreInvalid(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	// This is how a build that takes 0|1 reads "on".
	d.write("deaf", "#!/bin/sh\nexec llama-bench $(echo \"$@\" | sed 's/-fa 1/-fa on/')\n")
	d.write("s.yaml", "rounds: 1\n"+quick)
	d.run(1, "run", "s.yaml", "--set", "build=./deaf", "--set", "flash_attn=on").says("invalid: flash_attn was set to on, but it ran with off")
	d.run(1, "run", "s.yaml", "--set", "n_batch=32", "--set", "n_ubatch=512").says("invalid: n_ubatch 512 is ignored")
	d.run(1, "run", "s.yaml", "--set", "n_gpu_layers=99").says("invalid: n_gpu_layers is 99, but there is no GPU")
	d.expect("select status, count(value) from receipts group by 1", "invalid,3")
	d.expect("select count(*) from latest", "0")
	d.run(0, "run", "s.yaml", "--set", "n_gpu_layers=99", "--set", "devices=cpu", "--set", "n_batch=4")
	d.expect("select n_gpu_layers, n_ubatch from receipts where status = 'ok'", "0,4")
	d.run(1, "run", "s.yaml", "--set", "flash_attn=auto", "--rounds", "3").says("1 skipped", "takes only 0|1")
}

func TestQuantizingOnDemandIsDoneOnce(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("BENCHD_HOME=" + t.TempDir())
	d.write("s.yaml", "rounds: 1\n"+quick)
	made := decode[[]receipts.Receipt](d.run(0, "run", "s.yaml", "-o", "json").says("writing tiny"))
	if err := os.Link(made[0].Command[2], filepath.Join(d.dir, "Mine-f16.gguf")); err != nil {
		t.Fatal(err)
	}
	d.write("s.yaml", "rounds: 1\n"+strings.Replace(quick, "shape: tiny", "from: Mine-f16.gguf", 1)+"  quant: [F16, Q4_0, IQ2_XS, Q9_9]\n")
	d.run(0, "plan", "s.yaml").says("will first make Mine.Q4_0.gguf")
	d.run(1, "run", "s.yaml").says("quantizing Mine to Q4_0", "needs an importance matrix", "has no type Q9_9")
	if again := d.run(0, "run", "s.yaml", "--set", "quant=Q4_0"); strings.Contains(again.stderr.String(), "quantizing") {
		t.Error("it quantized again")
	}
	d.expect("select quant, weights, count(distinct conditions->>'model_hash') from find('model=Mine,status=ok') group by 1, 2", "F16,synthetic,1 Q4_0,synthetic,1")
}

func TestCtrlCKeepsWhatWasMeasuredAndLeavesNoChild(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	// It prints the first test's row, and then hangs on the second.
	d.write("slow", "#!/bin/sh\ncase $1 in --*) exec llama-bench $1; esac\nllama-bench \"$@\" | head -1\nsleep 600 &\necho $! >pid\nwait\n")
	d.write("s.yaml", "builds: {slow: ./slow}\n"+quick)
	run := d.start("run", "s.yaml", "--set", "tests=pp8,tg2")
	d.until("it hangs", func() bool { return d.read("pid") != "" })
	run.signal(os.Interrupt).wait(1).says("1 receipt (1 ok), interrupted")
	d.until("the grandchild is gone", func() bool { return !alive(strings.TrimSpace(d.read("pid"))) })
	d.expect("select state, n_receipts, n_ok from runs", "interrupted,1,1")
}

func TestEveryRoundHasEachCellInAFreshOrder(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", `{runner: command, rounds: 6, command: [echo, '{"value": {n}}'], matrix: {n: [1, 2, 3, 4, 5, 6, 7, 8]}}`)
	d.run(0, "run", "s.yaml")
	d.expect(`select count(distinct taken) > 3, min(total), max(total) from (
		select string_agg(label, '' order by measured_at) as taken, sum(value) as total from receipts group by round) rounds`, "true,36,36")
}

func TestNoSecretReachesAChildOrAReceipt(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("HF_TOKEN=hunter2", "PGPASSWORD=hunter2", "PROXY=http://me:hunter2@proxy", "LLAMA_API_KEY=hunter2", "KEPT=yes")
	d.write("s.yaml", `{runner: command, rounds: 1, command: [sh, -c, 'env; echo "{\"value\": 1}"']}`)
	d.run(0, "run", "s.yaml", "--db", d.url+"&password=hunter2")
	stored := d.ask("select r, o, runs from receipts r join outputs o using (id) join runs using (run)")
	if strings.Contains(stored, "hunter2") || strings.Contains(stored, "BENCHD_DB") || !strings.Contains(stored, "KEPT=yes") {
		t.Errorf("stored: %s", stored)
	}
	if url := d.run(0, "db", "url", "--db", d.url+"&password=hunter2").stdout.String(); strings.Contains(url, "hunter2") {
		t.Error(url)
	}
}

func TestUsersTextStaysTextInEveryFormat(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", `{runner: command, rounds: 2, command: [printf, '%s', '{"value": 1, "warnings": ["\u001b[2J<b>"]}'], tags: {x: "=cmd()"},
  matrix: {side: [a, b], v: ["<script>|$(touch hit)", "'; drop table receipts; --"]}}`)
	d.run(0, "run", "s.yaml", "--note", "\x1b[31m @everyone")
	id := d.receipts("")[0].ID
	for _, command := range [][]string{{"ls"}, {"show", id}, {"delta", "side=a", "side=b"}, {"plan", "s.yaml"}, {"sql", "select note, conditions->>'x', conditions->>'v' from receipts"}} {
		for format, forbidden := range map[string][]string{"table": nil, "json": nil, "csv": {",=cmd", "\n=cmd"}, "md": {"<script>", "<b>", "@everyone"}} {
			out := d.run(0, append(command, "-o", format)...).stdout.String()
			if format == "md" {
				out, _, _ = strings.Cut(out, "```")
			}
			if out == "" || slices.ContainsFunc(append(forbidden, "\x1b"), func(bad string) bool { return strings.Contains(out, bad) }) {
				t.Errorf("%q as %s:\n%s", command, format, out)
			}
		}
	}
}

func TestBadUsageExitsWith2(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", quick)
	d.write("typo.yaml", quick+"  flash_atn: on\n")
	for command, want := range map[string]string{
		"runn":                                  "Did you mean",
		"run":                                   "needs a sweep file, or a model with -m",
		"run nothing.yaml":                      "nothing.yaml: no such file",
		"plan typo.yaml":                        `typo.yaml:6: unknown key "flash_atn"; did you mean "flash_attn"?`,
		"run s.yaml --rounds 0":                 "from 1 to 1000",
		"run s.yaml --set devices=1":            "there is no GPU 1",
		"run s.yaml --tag host=x":               "would overwrite",
		"ls -o xml":                             "choose from table",
		"ls --since soon":                       "7d",
		"show nothing":                          "no receipt has the ID",
		"retract x":                             "needs a reason",
		"sql selec":                             "syntax error",
		"delta a b":                             "no receipts yet",
		"delta a b --fail-on slow":              `did you mean "slower"?`,
		"ab s.yaml a b":                         "has no key",
		"ab s.yaml flash_attn=on flash_attn=1":  "use --self",
		"ab s.yaml build=./nothing build=./nix": "is no file",
		"ab build=a build=b":                    "or a model with -m",
		"ab s.yaml --self --max-rounds 0":       "from 1 to 1000",
		"retract z= --reason x":                 "empty value",
		"delta , a=b":                           "a side is empty",
		"run s.yaml --tag hf_token=abcdefgh":    "a password or a token",
		"db stop":                               "only the private Postgres",
	} {
		d.run(2, strings.Fields(command)...).says(want)
	}
	d.expect("select count(*) from runs", "0")
}

func TestLabelsAndIgnoreCompareLikeWithLike(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	const sweep = `{runner: command, command: [echo, '{"value": {b}00}'], matrix: {a: [p, q], b: [1, 2]}, %s}`
	d.write("default.yaml", fmt.Sprintf(sweep, ""))
	d.write("own.yaml", fmt.Sprintf(sweep, `label: "{a}", tags: {own: x}`))
	d.run(0, "run", "default.yaml")
	d.run(0, "run", "own.yaml")
	wantVerdicts(t, d.verdicts(0, "delta", "p/*", "q/*"), "same same")
	wantVerdicts(t, d.verdicts(0, "delta", "p/1", "q/2"), "faster")
	wantVerdicts(t, d.verdicts(0, "delta", "p", "q"), "same same")
	wantVerdicts(t, d.verdicts(0, "delta", "p,b=1", "q,b=*"), "same faster")
	wantVerdicts(t, d.verdicts(0, "delta", "a=p", "a=q", "--ignore", "b,own"), "same same same same")
}

func TestABuildThatIsReplacedDuringARunIsInvalid(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("bench", gated)
	d.write("hold", "")
	d.write("s.yaml", "{runner: command, rounds: 3, command: [./bench]}")
	run := d.start("run", "s.yaml")
	d.until("it measures", func() bool { return d.read("pids") != "" })
	d.write("bench", gated+"# rebuilt\n")
	d.release()
	run.wait(1).says("its files changed while it ran", "build_hash changed during the run", "3 invalid")
}

func TestARunOutlivesTheReaderOfItsProgress(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("s.yaml", `{runner: command, rounds: 30, command: [echo, '{"value": 1}']}`)
	d.shell("benchd run s.yaml 2>&1 | head -1")
	d.expect("select state, n_ok from runs", "finished,30")
}

func TestARowThatACommandDropsIsAFailedReceipt(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	// As llama-batched-bench does, it leaves out its last row now and then, and exits with 0.
	d.write("bench", `#!/bin/sh
echo >>count; n=$(wc -l <count)
echo '{"test": "pp", "value": 1, "conditions": {"batch": "1"}}'
[ $n = 1 ] || [ $n = 3 ] || echo '{"test": "pp", "value": 2, "conditions": {"batch": "2"}}'
echo '{"test": "seeded", "value": 3, "conditions": {"seed": "'$n'"}}'`)
	d.write("s.yaml", "{runner: command, rounds: 4, command: [./bench]}")
	d.run(1, "run", "s.yaml").says("10 ok, 2 failed", "left out this result")
	d.expect("select round, test, conditions->>'batch' from receipts where status = 'failed' order by 1", "1,pp,2 3,pp,2")
}
