package cuda

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda/internal/child"
	"github.com/benchd-dev/benchd/runners/process"
)

// writeHeader writes a GGUF file without tensors. A key with several values is an array.
func writeHeader(t *testing.T, keys map[string][]uint32) string {
	t.Helper()
	const typeUint32, typeString, typeArray = uint32(4), uint32(8), uint32(9)
	file := []byte("GGUF")
	add := func(values ...any) {
		for _, value := range values {
			if text, ok := value.(string); ok {
				file = append(binary.LittleEndian.AppendUint64(file, uint64(len(text))), text...)
			} else {
				file, _ = binary.Append(file, binary.LittleEndian, value)
			}
		}
	}
	add(uint32(3), uint64(0), uint64(len(keys)+1), "general.architecture", typeString, "x")
	for key, values := range keys {
		if len(values) == 1 {
			add("x."+key, typeUint32, values)
		} else {
			add("x."+key, typeArray, typeUint32, uint64(len(values)), values)
		}
	}
	path := filepath.Join(t.TempDir(), "K2-Q4_K_M.gguf")
	if err := os.WriteFile(path, append(file, make([]byte, 32)...), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAShapeFillsTheHeads(t *testing.T) {
	type keys = map[string][]uint32
	const heads, kvHeads, keyLength, valueLength = "attention.head_count", "attention.head_count_kv", "attention.key_length", "attention.value_length"
	for shape, want := range map[string]string{
		"SmolLM2-360M": "SmolLM2-360M 15 5 64", "Qwen2.5-0.5B": "Qwen2.5-0.5B 14 2 64", "Llama-3.2-1B": "Llama-3.2-1B 32 8 64",
		writeHeader(t, keys{heads: {12}, "embedding_length": {960}}):                                                               "K2 12 12 80",
		writeHeader(t, keys{heads: {16}, kvHeads: {0, 8, 0, 8}, keyLength: {128}, valueLength: {128}, "embedding_length": {1024}}): "K2 16 8 128",
		writeHeader(t, keys{heads: {16}, kvHeads: {4, 8}, "embedding_length": {1024}}):                                             "its layers differ in attention.head_count_kv",
		writeHeader(t, keys{heads: {16}, keyLength: {192}, valueLength: {128}}):                                                    "not all of one length",
		writeHeader(t, keys{heads: {16}, keyLength: {576}, "attention.kv_lora_rank": {512}}):                                       "latent attention",
		writeHeader(t, keys{heads: {2}, "embedding_length": {1024}}):                                                               `head_dim is "512"`,
		writeHeader(t, keys{"embedding_length": {1024}}):                                                                           "names no attention heads",
	} {
		_, c, err := new(Runner).Problem(receipts.Conditions{"shape": shape})
		got := fmt.Sprint(c["shape"], " ", c["heads"], " ", c["kv_heads"], " ", c["head_dim"])
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTheDefaults(t *testing.T) {
	p, conditions, err := new(Runner).Problem(nil)
	const want = "attention=flash,precision=fp16,batch=1,heads=8,kv_heads=8,query_len=1,kv_len=1024,head_dim=64,causal=on,block_q=64,block_kv=64," +
		"page_size=16,max_blocks_per_seq=128,max_num_seqs=256"
	if got := child.Argument(p); err != nil || got != want || len(conditions) != strings.Count(want, "=") || p.Resolved().Scale != 0.125 {
		t.Errorf("they are %s and %v (%v)", got, conditions, err)
	}
}

func TestTheCheckReachesEveryAttentionKernel(t *testing.T) {
	unreached := slices.DeleteFunc(kernels.Entries(), func(entry string) bool {
		return slices.Contains([]string{"copy", "spin", "flush_l2", "stamp", "empty"}, entry) || strings.Contains(entry, "mma_loop")
	})
	cases := Check{Program: Program()}.Cases()
	for _, c := range cases {
		plan, err := c.problem.Plan(kernels.Device{})
		if err != nil {
			t.Fatal(err)
		}
		for _, launch := range plan.Launches {
			unreached = slices.DeleteFunc(unreached, func(entry string) bool { return entry == launch.Entry })
		}
	}
	if len(unreached) > 0 {
		t.Errorf("%d cases leave out %v", len(cases), unreached)
	}
}

func TestOnlyACheckedReportWithTimesIsOK(t *testing.T) {
	const checked = `"accuracy": {"rows": 1}`
	for output, want := range map[string]receipts.Status{
		"from printf: 7" + `{"status": "ok", "seconds": [1, 2, 2, 9], ` + checked + "}\n": receipts.OK,
		`{"status": "ok", "seconds": [1]}`:                                                receipts.Failed,
		`{"status": "ok", "seconds": [0], ` + checked + "}":                               receipts.Failed,
		`{"status": "invalid", "seconds": [1], ` + checked + "}":                          receipts.Invalid,
		`{"value": 1}`: receipts.Failed,
	} {
		r := resultOf(process.Outcome{Stdout: output}, kernels.Default(), nil)
		if r.Status != want || (r.Value != nil) != (want == receipts.OK) || r.Value != nil && *r.Value != 0.5 || r.MFUPercent != nil {
			t.Errorf("%s gives %+v", output, r.Receipt)
		}
	}
}

func FuzzResult(f *testing.F) {
	f.Add(`{"status":"ok","gpu":{"name":"x"},"seconds":[0.1],"accuracy":{"max_error":1},"peak_bytes":9,"mma_tflops":1,"copy_gb_per_sec":2,"observations":{"a":[1]}}`)
	f.Add(`{"status":"ok","seconds":[0.1],"accuracy":{},"mma_tflops":1e-320,"copy_gb_per_sec":1e308}`)
	f.Fuzz(func(t *testing.T, output string) {
		r := resultOf(process.Outcome{Stdout: output}, kernels.Default(), nil)
		if err := r.Seal(); err != nil {
			t.Errorf("the receipt would be lost: %v", err)
		}
	})
}

func TestAGoalIsJudgedByItsWorstCell(t *testing.T) {
	timed := func(build, settings string, status receipts.Status, value float64) receipts.Receipt {
		r := receipts.Receipt{Status: status, Value: &value, Conditions: receipts.Conditions{"runner": Name, "test": test, "build": build}}
		for setting := range strings.FieldsSeq(settings) {
			key, value, _ := strings.Cut(setting, "=")
			r.Conditions[key] = value
		}
		if build == "pytorch" {
			r.Conditions["backends"] = "torch 2"
		}
		r.Observations = map[string]any{"gb_per_sec": value, ObservedCopy: 1000.0}
		return r
	}
	const paged = "attention=paged batch=32 kv_len=2048 heads=32 kv_heads=8 head_dim=128"
	at := func(length int) string { return fmt.Sprintf("head_dim=128 query_len=%d kv_len=%[1]d ", length) }
	short, long := at(4096), at(16384)
	all := []receipts.Receipt{
		timed(Builtin, short+"block_q=auto", receipts.OK, 12), timed("pytorch", short, receipts.OK, 10), timed(Builtin, long, receipts.OK, 9), timed("pytorch", long, receipts.OK, 10),
		timed(Builtin, at(8192), receipts.OK, 11), timed("pytorch", at(8192), receipts.OK, 10), timed(Builtin, at(512), receipts.OK, 1), timed("pytorch", at(512), receipts.OK, 10),
		timed(Builtin, paged, receipts.OK, 870), timed(Builtin, paged+" batch=1", receipts.OK, 10), timed("mine.cu", short, receipts.OK, 1),
	}
	tall := []receipts.Receipt{timed(Builtin, short+"block_q=128", receipts.OK, 13), timed(Builtin, long+"block_q=128", receipts.OK, 11)}
	var hopper []receipts.Receipt
	for _, length := range goalLengths {
		hopper = append(hopper, timed(Builtin, at(length)+"attention=flash_hopper", receipts.OK, 21), timed("pytorch", at(length)+"attention=cudnn", receipts.OK, 20),
			timed(Builtin, at(length)+"attention=flash_hopper stages=3", receipts.OK, 2))
	}
	expect := func(when string, all []receipts.Receipt, want string) {
		t.Helper()
		var got []string
		for _, goal := range Goals(all) {
			outcome, _ := json.Marshal([]any{goal.Ratio, goal.Met, goal.Cells, goal.Missing != ""})
			got = append(got, string(outcome))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s, the goals' ratio, met, cells and missing are %s, want %s", when, got, want)
		}
	}
	expect("with every cell", slices.Concat(all, tall, hopper), "[0.9,false,3,false] [1.1,true,2,false] [0.87,true,1,false] [1.05,true,3,false]")
	expect("when time ran out before the longest", hopper[:6], "[null,null,0,true] [null,null,0,true] [null,null,0,true] [1.05,null,2,true]")
	if worst := Goals(all)[0].Cell; !strings.Contains(worst, "16384×16384") {
		t.Errorf("the worst cell is %s", worst)
	}
	expect("with no peer for one cell", all[:3], "[1.2,null,1,true] [null,null,0,true] [null,null,0,true]")
	all[0].Status, all[2].Value = receipts.Invalid, new(20.0)
	expect("with a wrong answer", all[:4], "[null,false,0,true] [null,null,0,true] [null,null,0,true]")
}

func TestAStoredCeilingOfWidenedFP8IsNotBelieved(t *testing.T) {
	r := receipts.Receipt{Observations: map[string]any{"fp8_native": false, observedMMA: 5000.0, ObservedCopy: 3000.0}}
	if roof := MeasuredRoof(r); roof.TFLOPS != 0 || roof.GBPerSec != 3000 {
		t.Errorf("the first release's receipt gives %+v", roof)
	}
	if r.Observations[observedEmpty] = 3.0; MeasuredRoof(r).TFLOPS != 5000 {
		t.Error("the ceiling that wgmma measured is dropped too")
	}
}
