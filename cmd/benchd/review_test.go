package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

const hubCommit, hubToken = "0123456789abcdef0123456789abcdef01234567", "hf_abcdefghijklmnopqrstuvwxyz"

// A hubServer offers the files of one repository, lab/K2-GGUF, to those who have the token.
type hubServer struct {
	// cutAt, if not 0, is the offset past which it sends nothing. spoiled changes what it sends.
	cutAt, sent atomic.Int64
	spoiled     atomic.Bool
}

func (d *desk) withHub(files map[string]string) (*desk, *hubServer) {
	hub := &hubServer{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, isFile := strings.CutPrefix(r.URL.Path, "/lab/K2-GGUF/resolve/"+hubCommit+"/")
		switch {
		case r.Header.Get("Authorization") != "Bearer "+hubToken:
			w.WriteHeader(http.StatusUnauthorized)
		case isFile:
			content := files[name]
			if hub.spoiled.Load() {
				content = strings.ToLower(content[:4]) + content[4:]
			}
			var from int64
			_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from)
			end := int64(len(content))
			if w.Header().Set("Content-Length", fmt.Sprint(end-from)); from > 0 {
				w.WriteHeader(http.StatusPartialContent)
			}
			if cut := hub.cutAt.Load(); cut > 0 {
				end = max(cut, from)
			}
			n, _ := w.Write([]byte(content[from:end]))
			hub.sent.Add(int64(n))
		case r.URL.Path == "/api/models/lab/K2-GGUF/revision/main":
			var siblings []any
			for name, content := range files {
				siblings = append(siblings, map[string]any{"rfilename": name, "lfs": map[string]any{"sha256": fmt.Sprintf("%x", sha256.Sum256([]byte(content))), "size": len(content)}})
			}
			_ = json.NewEncoder(w).Encode(map[string]any{"sha": hubCommit, "siblings": siblings})
		default:
			http.NotFound(w, r)
		}
	}))
	d.t.Cleanup(server.Close)
	return d.with("HF_ENDPOINT="+server.URL, "HF_TOKEN="+hubToken, "HF_HOME="+d.dir+"/hf"), hub
}

var briefly = []string{"--set", "tests=pp8,tg2", "--set", "n_threads=1", "--set", "repetitions=1"}

// llamaRepository has a branch for each way to start real builds. Its CMake project writes them.
func (d *desk) llamaRepository(branches ...[2]string) *desk {
	d.write("llama.cpp/CMakeLists.txt", `cmake_minimum_required(VERSION 3.20)
project(wrappers NONE)
foreach(tool llama-bench llama-perplexity)
  add_custom_target(${tool} COMMAND sh ${CMAKE_SOURCE_DIR}/make.sh ${CMAKE_SOURCE_DIR}/line ${tool})
endforeach()
`)
	d.write("llama.cpp/make.sh", `grep -q . $1 || exit 1; mkdir -p bin; { echo '#!/bin/sh'; echo "tool=$2"; cat $1; } >bin/$2; chmod +x bin/$2`)
	d.shell("git init -q -b master llama.cpp")
	for _, branch := range branches {
		d.write("llama.cpp/line", branch[1]+"\n")
		d.shell("cd llama.cpp; git checkout -qB " + branch[0] + "; git add .; git -c user.name=test -c user.email=test@example.invalid commit -q --allow-empty -m " + branch[0])
	}
	return d.with("PATH=" + strings.Join(userdirs.ToolDirs("cmake"), ":") + ":" + shared + ":" + os.Getenv("PATH"))
}

// withFault starts a build whose llama-perplexity computes as these flags say.
func withFault(build, flags string) string {
	return fmt.Sprintf(`[ $tool = llama-perplexity ] && [ "$1" != --help ] && set -- "$@" %s; exec %s/$tool "$@"`, flags, build)
}

func TestOneCommandReviewsABranch(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d, _ = d.withHub(map[string]string{"K2-Q4_K_M.gguf": d.read(filepath.Base(d.tinyModel("m.gguf"))), "mmproj-K2-Q4_K_M.gguf": "", "README.md": ""})
	d = d.llamaRepository([2]string{"master", withFault(llama(t, "6441"), "")}, [2]string{"my-branch", withFault(llama(t, "9222"), "")}, [2]string{"broken", ""})
	review := append([]string{"ab", "--repo", "llama.cpp", "-m", "hf:lab/K2-GGUF:Q4_K_M", "--max-rounds", "6", "-o", "md"}, briefly...)
	comment := d.run(0, append(review, "master", "my-branch")...).says(
		"builds are for the CPU", "downloading K2-Q4_K_M.gguf", "the output matches", "| t/s master | t/s my-branch |", "| overall |", "| check:token |")
	t.Log(comment.stdout.String())
	d.expect("select distinct model, quant, observations ->> 'model_revision' from receipts", "K2,Q4_K_M,"+hubCommit)
	if strings.Contains(d.run(0, "export").stdout.String()+comment.stderr.String(), hubToken) {
		t.Error("the token was kept")
	}
	rows := d.verdicts(0, "delta", "build=master", "build=my-branch", "--overall")
	inSQL := decode[[]receipts.Comparison](d.run(0, "sql", "select * from overall('build=master', 'build=my-branch')", "-o", "json"))
	if diff := cmp.Diff(rows[4:], inSQL, cmpopts.EquateApprox(1e-9, 1e-9)); diff != "" || rows[0].Metric != receipts.KLDivergence || rows[0].Verdict != receipts.Same {
		t.Errorf("the rows are %+v\n%s", rows, diff)
	}

	d.run(3, append(review, "master", "broken", "--no-check", "--fail-on", "unproven")...).says("does not build")
	d.run(2, append(review, "master", "my-branch", "broken")...).says("two sides, and 3 are given")
	if said := d.run(2, append(review, "broken", "my-brnach")...).says(`did you mean "my-branch"?`).stderr.String(); strings.Contains(said, "building") {
		t.Errorf("it built before it found the slip: %s", said)
	}
	d.write("nightly.yaml", d.run(0, append(review, "master", "my-branch", "--print-sweep")...).stdout.String())
	d.run(0, "plan", "nightly.yaml", "--set", "build=master").says("nightly: 5 rounds of 1 launch", "ready")
}

func TestTheCheckFindsPlantedFaults(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	for name, flags := range map[string]string{
		"norm": "--override-kv llama.attention.layer_norm_rms_epsilon=float:0.001", "rope": "--rope-freq-base 5000", "cache": "-ctk q4_0 -ctv q4_0 -fa on",
		"token": `$(echo "$*" | grep -q -- '-ub 1 ' && echo --rope-freq-base 5000)`,
	} {
		for _, tool := range []string{"llama-bench", "llama-perplexity"} {
			d.write(name+"/"+tool, "#!/bin/sh\ntool="+tool+"\n"+withFault(llama(t, "9222"), flags)+"\n")
		}
	}
	d.write("alone/llama-bench", "#!/bin/sh\nexec llama-bench \"$@\"\n")
	// Two layers keep the one-token path short.
	model := d.write("m.gguf", "")
	d.shell(fmt.Sprintf("llama-quantize --prune-layers 2,3,4,5 --allow-requantize %s %s Q8_0 1 2>&1", d.tinyModel("whole.gguf"), model))
	for name, want := range map[string]string{"norm": "failed failed", "rope": "failed failed", "cache": "failed failed", "token": "same failed", "alone": "failed failed"} {
		rows := d.verdicts(3, append([]string{"ab", "-m", model, "build=llama-bench", "build=./" + name + "/llama-bench", "--check", "--max-rounds", "1", "--fail-on", "failed"}, briefly...)...)
		t.Log(name, rows[3].Warnings)
		wantVerdicts(t, rows[2:], want)
	}
}

func TestADownloadGoesOnWhereItWasCutAndIsChecked(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.shell("mkdir split; llama-gguf-split --split-max-tensors 40 " + d.tinyModel("m.gguf") + " split/K2-Q4_K_M 2>&1")
	files := map[string]string{}
	for _, shard := range []string{"K2-Q4_K_M-00001-of-00002.gguf", "K2-Q4_K_M-00002-of-00002.gguf"} {
		files["Q4_K_M/"+shard] = d.read("split/" + shard)
	}
	d, hub := d.withHub(files)
	run := append([]string{"run", "-m", "hf:lab/K2-GGUF", "--rounds", "1"}, briefly...)
	d.run(0, "plan", "-m", "hf:lab/K2-GGUF").says("will first download K2-Q4_K_M-00001")
	d.run(0, "plan", "-m", "hf:lab/K2-GGUF:Q8_0").says("has no Q8_0; choose from Q4_K_M")
	d.with("HF_TOKEN").run(1, run...).says("set HF_TOKEN")
	hub.spoiled.Store(true)
	d.run(1, run...).says("does not have the SHA-256 hash")
	hub.spoiled.Store(false)
	hub.sent.Store(0)
	hub.cutAt.Store(1 << 20)
	d.run(1, run...).says("it was cut off at", "goes on from there")
	hub.cutAt.Store(0)
	d.run(0, run...).says("2 ok")
	d.with("HF_HUB_OFFLINE=1").run(0, run...)
	whole := 0
	for name, content := range files {
		if whole += len(content); d.read("hf/hub/models--lab--K2-GGUF/snapshots/"+hubCommit+"/"+name) != content {
			t.Errorf("%s is not in the shared cache", name)
		}
	}
	if hub.sent.Load() != int64(whole) {
		t.Errorf("%d bytes were sent for %d", hub.sent.Load(), whole)
	}
}

func TestBatchedBenchGivesBothPhasesThoughItLosesItsOutput(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("lossy", "#!/bin/sh\ncase $1 in -m) [ -e lost ] || { : >lost; exit 0; };; esac\nexec llama-batched-bench \"$@\"\n")
	d.write("s.yaml", "{runner: batched-bench, rounds: 1, builds: [./lossy], model: {shape: tiny}, tests: [pp8+tg2], matrix: {batch: [1, 3], n_threads: 1}}")
	d.run(0, "run", "s.yaml")
	d.expect("select metric, string_agg(conditions ->> 'batch', '' order by label) from receipts where value > 0 group by 1 order by 1", "pp_tok_per_sec,13 tg_tok_per_sec,13")
	d.run(2, "plan", "s.yaml", "--set", "tests=tg8").says("pp128+tg32")
}

func TestBisectFindsACrashThatComesNowAndThen(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	works, crashes := `echo '{"value": 1}'`, `echo >>`+d.dir+`/count; [ $(($(wc -l <`+d.dir+`/count) % 2)) = 0 ] && exit 139; echo '{"value": 1}'`
	d = d.llamaRepository([2]string{"c0", works}, [2]string{"c1", works}, [2]string{"c2", works}, [2]string{"c3", crashes}, [2]string{"c4", ""}, [2]string{"c5", crashes})
	d.write("s.yaml", `{runner: command, command: ["{build}"], repository: {path: llama.cpp, build: sh make.sh line bench, makes: bin/bench}}`)
	d.run(0, "bisect", "s.yaml", "c0", "c5", "--for", "failed").says(`"c3", is the first commit that fails`)
	d.run(1, "bisect", "s.yaml", "c0", "c2", "--for", "failed").says("does not fail")
}

func TestTheDaemonBisectsACrashAndWebhooksCanBeTested(t *testing.T) {
	t.Parallel()
	var messages buffer
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _ = r.Write(&messages) }))
	defer hook.Close()
	d, works := newDesk(t).with("BENCHD_WEBHOOK="+hook.URL), `echo '{"value": 1}'`
	d = d.llamaRepository([2]string{"c0", works}, [2]string{"c1", works}, [2]string{"c2", "exit 1"}, [2]string{"c3", "exit 1"})
	d.write("s.yaml", `{runner: command, rounds: 1, alerts: {bisect: true}, command: ["{build}"], repository: {path: llama.cpp, build: sh make.sh line bench, makes: bin/bench}}`)
	d.run(0, "alerts", "test").says("sent")
	d.serve("s.yaml")
	d.run(0, "submit", "s", "--set", "build=c0", "--wait")
	d.run(1, "submit", "s", "--wait")
	d.until("the cause is sent", func() bool { return strings.Contains(messages.String(), `\"c2\"`) })
	if !strings.Contains(messages.String(), `"event":"test"`) {
		t.Error(messages.String())
	}
}

func TestALadderScoresEachBuildAndCacheByItself(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.write("text", strings.Repeat("the quick brown fox jumps over the lazy dog ", 40))
	d.write("alone", "#!/bin/sh\nexec llama-bench \"$@\"\n")
	d.write("s.yaml", quick+"  quant: Q8_0\n  type_k: [f16, q4_0]\nrounds: 1\nbuilds: [llama-bench, ./alone]\nquality: {text: text, context: 256, chunks: 1}\n")
	d.run(0, "run", "s.yaml")
	d.expect("select lane, coalesce(type_k, 'f16'), status from receipts where metric = 'kl_divergence' order by 1, 2",
		"./alone,f16,skipped ./alone,q4_0,skipped llama-bench,f16,ok llama-bench,q4_0,ok")
	d.expect("select count(distinct observations -> 'loss_receipts') from receipts where metric = 'tok_per_sec'", "4")
}
