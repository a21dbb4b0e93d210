//go:build heavy

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda"
	"github.com/benchd-dev/benchd/runners/cuda/cudatest"
)

// pythonDesk has real PyTorch and Triton on the CPU, behind a stand-in for the GPU and its clock.
func pythonDesk(t *testing.T) *desk {
	t.Helper()
	tools := filepath.Dir(cudatest.Toolkit(t))
	if _, err := os.Stat(filepath.Join(tools, "pytorch/bin/python3")); err != nil {
		t.Fatal(`PyTorch is not installed; run "make test-all"`)
	}
	standIn, _ := filepath.Abs("../../runners/cuda/cudatest/testdata")
	d := newDesk(t).withCUDA(cudatest.Usual("NVIDIA Stand-in"))
	d.write("bin/python3", fmt.Sprintf("#!/bin/sh\nexport LD_LIBRARY_PATH='%s/pytorch/lib'\nexec '%[1]s/pytorch/bin/python3' \"$@\"\n", tools))
	return d.with("PATH="+shared+":"+filepath.Join(d.dir, "bin")+":"+os.Getenv("PATH"), "TRITON_INTERPRET=1", "OMP_NUM_THREADS=1",
		"PYTHONPATH="+standIn+":"+filepath.Join(tools, "triton/lib/python3.12/site-packages"))
}

const plainAttention = `import torch

def plain(q, k, v, causal, scale, shift=0):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    logits = q @ k.mT * scale
    if causal:
        logits += torch.full_like(logits, -torch.inf).triu(k.shape[2] - q.shape[2] + 1 + shift)
    return logits.softmax(-1) @ v
`

func TestPyTorchsBackendsAreRankedBesideBenchds(t *testing.T) {
	t.Parallel()
	d := pythonDesk(t)
	d.write("a.yaml", "builds: [builtin, torch]\n"+small+"  query_len: 20\n  attention: [math, flash, flash_hopper, cudnn]\n")
	d.run(0, "plan", "a.yaml").says("flash_hopper is a backend of the build builtin", "add torch to")
	d.run(0, "run", "a.yaml").says("4 ok, 4 skipped", "PyTorch's cudnn cannot run it")
	d.run(0, "report").says("torch math", "builtin flash")

	r := d.receipts("build=torch,attention=math")[0]
	expectNear(t, "the latency of one operation, with no mask built", r.Observations["latency_us"], 10_000)
	expectNear(t, "empty_kernel_us", r.Observations["empty_kernel_us"], 3)
	if clocks := fmt.Sprint(r.Observations["sample_sm_mhz"]); clocks != fmt.Sprint(slices.Repeat([]int{1410}, len(r.Samples))) ||
		r.MFUPercent == nil || r.Observations["peak_source"] != "measured" || !strings.HasPrefix(r.Conditions["backends"], "torch 2.") {
		t.Errorf("the receipt is %+v", r)
	}
}

func checkedCases(d *desk, exit int, build, where string) (byStatus map[receipts.Status]int) {
	byStatus = map[receipts.Status]int{}
	for _, c := range decode[[]cuda.Case](d.run(exit, "kernels", "check", where, "--build", build, "-o", "json")) {
		byStatus[c.Status]++
	}
	return byStatus
}

func TestRightPythonBuildsPassTheHardCases(t *testing.T) {
	t.Parallel()
	d := pythonDesk(t)
	d.write("my kernels/helper.py", plainAttention)
	d.write("my kernels/mine.py", "\uFEFFfrom helper import plain as attention\r\nprint('loaded', end='')\r\n")
	d.write("with_triton.py", repositoryFile(t, "runners/cuda/example/with_triton.py")+`
# Triton's interpreter makes a loop's bound an int in a way that NumPy no longer allows.
from triton.runtime import interpreter
def patch(tensor, scope, usual=interpreter._patch_lang_tensor):
    usual(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())
interpreter._patch_lang_tensor = patch
`)
	// Of seven problems, one has queries that see no key. On the CPU, PyTorch has math and flash.
	for _, c := range []struct {
		build, where string
		right        int
	}{{"my kernels/mine.py", "head_dim=128", 3 * 6}, {"torch", "head_dim=80,precision=bf16", 2 * 6}, {"with_triton.py", "head_dim=64,precision=fp16", 6}} {
		if got := checkedCases(d, 0, c.build, c.where); got[receipts.OK] != c.right {
			t.Errorf("%s gives %v, want %d right", c.build, got, c.right)
		}
	}
	// Large logits loosen the tolerance, and must not let anything pass.
	d.write("zeros.py", "def attention(q, k, v, causal, scale):\n    return q * 0\n")
	if got := checkedCases(d, 1, "zeros.py", "head_dim=256,precision=bf16"); got[receipts.Invalid] != 6 {
		t.Errorf("zeros give %v", got)
	}
}

func TestAWrongPythonFunctionNeverGetsATime(t *testing.T) {
	t.Parallel()
	d := pythonDesk(t)
	// kv_len chooses the bug.
	d.write("mine.py", plainAttention+`
calls, kept = 0, None

def attention(q, k, v, causal, scale):
    global calls, kept
    calls, bug = calls + 1, k.shape[2]
    out = plain(q, k, v, causal, scale, shift=bug == 21)
    if bug == 22:
        kept = out if kept is None else kept
        return kept
    if bug == 23 and calls > 2: out[0, 1, 9] = torch.nan
    if bug == 24: q.zero_(), k.zero_(), v.zero_(), out.zero_()
    if bug == 25: return out.float()
    if bug == 26: raise NotImplementedError("too odd")
    if bug == 27: return 1 / 0
    if bug == 28: import os; os.abort()
    if bug == 29:
        kept = kept if kept and kept[0] == q._version else (q._version, out)
        return kept[1]
    if bug == 30: out[0, 1, 9] = 0
    return out
`)
	d.write("a.yaml", "runner: cuda\nrounds: 1\nbuilds: [./mine.py]\nmatrix: {heads: 2, head_dim: 16, query_len: 20, kv_len: [20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30]}\n")
	d.run(1, "run", "a.yaml")
	for length, want := range map[int]string{
		20: "ok ", 21: "invalid wrong output at sequence 0, head 0, query 0", 22: "invalid wrong output", 23: "invalid right at first, but not after it was timed",
		24: "invalid it changes q, k or v", 25: "invalid it returns a tensor [1, 2, 20, 16] of torch.float32", 26: "skipped the function does not take it: too odd",
		27: "failed mine.py:23: ZeroDivisionError", 28: "failed Python ended with signal: abort",
		29: "invalid wrong output", 30: "invalid wrong output at sequence 0, head 1, query 9",
	} {
		r := d.receipts(fmt.Sprint("kv_len=", length))[0]
		if got := fmt.Sprint(r.Status, " ", r.Reason); !strings.HasPrefix(got, want) || (r.Value != nil) != (length == 20) {
			t.Errorf("bug %d gives %q and %v, want %q", length, got, r.Value, want)
		}
	}

	d.write("nothing.py", "def attend(): pass\n")
	d.write("broken.py", "\ndef attention(:\n")
	d.run(1, "run", "a.yaml", "--set", "kv_len=20", "--set", "build=./nothing.py,./broken.py").says("define attention(q, k, v, causal, scale)", "broken.py, line 2")
}
