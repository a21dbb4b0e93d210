package kernels_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/benchd-dev/benchd/kernels"
)

func TestWrongSettingsNameTheirKey(t *testing.T) {
	for _, setting := range []string{
		"batch=0", "heads=-1", "kv_heads=0", "head_dim=257", "kv_len=1e3", "query_len=99999999999999999999", "block_q=0",
		"scale=0", "scale=NaN", "scale=inf", "precision=int8", "attention=cudnn", "causal=maybe", "page_size=", "stages=0", "batch=auto",
	} {
		key, value, _ := strings.Cut(setting, "=")
		var wrong *kernels.SettingError
		if err := new(kernels.Problem).Set(key, value); !errors.As(err, &wrong) || wrong.Key != key {
			t.Errorf("%s: %v", setting, err)
		}
	}
	if err := problem(t, "heads=8 kv_heads=3").Validate(); err == nil || !strings.Contains(err.Error(), "divisor of heads") {
		t.Errorf("8 heads in 3 groups: %v", err)
	}
}

func TestWhatCannotRunSaysWhy(t *testing.T) {
	a10 := kernels.Device{Capability: 86, SMs: 80, SharedPerBlock: 99 << 10, MemoryBytes: 22 << 30}
	for settings, reason := range map[string]string{
		"precision=fp32":                                      "do not multiply fp32",
		"precision=fp8":                                       "need compute capability 8.9",
		"ragged=on":                                           "only paged",
		"attention=paged query_len=17":                        "only decodes",
		"attention=paged batch=257":                           "raise max_num_seqs",
		"attention=paged kv_len=2049":                         "= 2048",
		"attention=math block_q=128":                          "fixed tiles",
		"query_len=512 block_kv=48":                           "or 128 × 128, not 64 × 48",
		"query_len=512 head_dim=256 block_q=128":              "of 64 × 64, not",
		"attention=flash_hopper":                              "only compute capability 9.0",
		"attention=flash_hopper precision=fp8":                "takes fp16 and bf16",
		"attention=flash_hopper head_dim=256":                 "at most 128",
		"attention=flash_hopper stages=5":                     "not 64 × 64 in 5 stages",
		"stages=2":                                            "only flash_hopper",
		"attention=mem_efficient precision=fp32 head_dim=256": "192 KB of shared memory",
		"attention=math query_len=32768 kv_len=32768":         "needs 48.13 GB",
		"attention=math batch=65536 heads=1024 query_len=4194304 kv_len=4194304": "GB of GPU memory",
	} {
		var skip *kernels.Unsupported
		if _, err := problem(t, settings).Plan(a10); !errors.As(err, &skip) || !strings.Contains(skip.Reason, reason) {
			t.Errorf("%s: got %v, want %q", settings, err, reason)
		}
	}
	for _, settings := range []string{"attention=paged batch=256 kv_len=2048 head_dim=256", "query_len=32768 kv_len=32768 head_dim=256"} {
		if _, err := problem(t, settings).Plan(a10); err != nil {
			t.Errorf("%s: %v", settings, err)
		}
	}
}

// The decode kernel divides by multiplying, which is least exact at the end of the last page.
func TestLongContextsFindTheirPages(t *testing.T) {
	for settings, want := range map[string]uint64{
		"attention=flash kv_len=4000000":                 0,
		"attention=paged kv_len=4194240 page_size=65535": 63,
	} {
		p := problem(t, settings)
		args := plan(t, p).Launches[0].Args
		reciprocal := binary.LittleEndian.Uint64(args[len(args)-1].Value)
		if got := uint64(p.KVLen-1) * reciprocal >> 40; got != want {
			t.Errorf("%s: the last token is on page %d, want %d", settings, got, want)
		}
	}
}

func TestWorkAndTraffic(t *testing.T) {
	for _, c := range []struct {
		settings       string
		pairs, traffic float64
	}{
		{"query_len=10 kv_len=30 causal=off", 300, 2*10 + 2*30},
		{"query_len=10 kv_len=30", 10 * (20 + 30) / 2, 2*10 + 2*30},
		{"query_len=30 kv_len=10", 10 * 10 / 2, 2*30 + 2*10},
		{"attention=paged batch=2 kv_len=30 ragged=on causal=off", 30 + 15, 2*2 + 2*45},
	} {
		p := problem(t, "heads=1 head_dim=64 "+c.settings)
		if p.FLOPs() != 4*64*c.pairs || p.Traffic() != 2*64*c.traffic {
			t.Errorf("%s: %v FLOPs and %v bytes", c.settings, p.FLOPs(), p.Traffic())
		}
	}
}

func TestElementsRoundTrip(t *testing.T) {
	for _, c := range []struct {
		precision kernels.Precision
		x         float64
		bits      uint32
	}{
		{kernels.FP16, 1, 0x3c00}, {kernels.FP16, -65504, 0xfbff}, {kernels.FP16, 65520, 0x7c00}, {kernels.FP16, 0x1p-24, 1},
		{kernels.FP16, 1 + 0x1p-11, 0x3c00}, {kernels.FP16, 1 + 3*0x1p-11, 0x3c02}, {kernels.BF16, -2.5, 0xc020},
		{kernels.FP8, 1, 0x38}, {kernels.FP8, 448, 0x7e}, {kernels.FP8, 1e9, 0x7e}, {kernels.FP8, 0x1p-9, 1},
		{kernels.FP32, 0.1, math.Float32bits(0.1)},
	} {
		if got := c.precision.Encode(c.x); got != c.bits {
			t.Errorf("%v in %s is %#x, want %#x", c.x, c.precision, got, c.bits)
		}
	}
	for _, p := range tensorCorePrecisions {
		for bits := range uint32(1) << (8 * p.Size()) {
			if x := p.Decode(bits); !math.IsNaN(x) && p.Encode(x) != bits {
				t.Fatalf("%s: %#x is %v, which is %#x", p, bits, x, p.Encode(x))
			}
		}
	}
}

func TestBuffersFillTheSameInPieces(t *testing.T) {
	for _, b := range problem(t, "attention=paged batch=3 heads=2 head_dim=20 kv_len=50 ragged=on").Tensors() {
		whole, pieces := make([]byte, b.Bytes), make([]byte, b.Bytes)
		b.Fill(whole, 0)
		for start := 0; start < len(pieces); start += 37 {
			b.Fill(pieces[start:min(start+37, len(pieces))], int64(start))
		}
		if !bytes.Equal(whole, pieces) {
			t.Errorf("%s differs", b.Name)
		}
	}
}

// Long rows average toward zero, so a loose check would pass an output of zeros.
func TestCheckRefusesZerosAndNaN(t *testing.T) {
	for _, precision := range kernels.Precisions {
		for _, settings := range []string{"kv_len=65536", "kv_len=100 scale=1000"} {
			for _, fill := range []byte{0, 0xff} {
				p := problem(t, "heads=1 precision="+string(precision)+" "+settings)
				_, err := p.Check(kernels.SampleRows, func(dst []byte, _ int64) error {
					copy(dst, bytes.Repeat([]byte{fill}, len(dst)))
					return nil
				})
				if mismatch := new(kernels.Mismatch); !errors.As(err, &mismatch) {
					t.Errorf("%s %s: an output of %#x gives %v", precision, settings, fill, err)
				}
			}
		}
	}
}

var randomProblems = flag.Int("problems", 10, "how many seeded problems TestRandomProblems runs")

func TestRandomProblems(t *testing.T) {
	problems := rapid.Custom(func(t *rapid.T) kernels.Problem {
		p := kernels.Default()
		p.Backend = rapid.SampledFrom(kernels.Backends).Draw(t, "attention")
		p.Precision = rapid.SampledFrom(kernels.Precisions).Draw(t, "precision")
		p.Batch, p.KVHeads = rapid.IntRange(1, 3).Draw(t, "batch"), rapid.IntRange(1, 2).Draw(t, "kv_heads")
		p.Heads = p.KVHeads * rapid.IntRange(1, 3).Draw(t, "group")
		p.QueryLen, p.KVLen = rapid.IntRange(1, 140).Draw(t, "query_len"), 301-rapid.IntRange(1, 300).Draw(t, "kv_len")
		p.HeadDim, p.PageSize = rapid.IntRange(1, 256).Draw(t, "head_dim"), rapid.IntRange(3, 40).Draw(t, "page_size")
		p.Causal, p.Ragged = rapid.Bool().Draw(t, "causal"), p.Backend == kernels.Paged
		p.Scale = rapid.SampledFrom([]float64{0, 1e-6, 1, 1000}).Draw(t, "scale")
		return p.WithTile(rapid.SampledFrom(append(p.Tiles(), kernels.Tile{})).Draw(t, "tile"))
	}).Filter(func(p kernels.Problem) bool {
		_, err := p.Plan(smallGPU)
		return err == nil
	})
	for seed := range *randomProblems {
		p := problems.Example(seed)
		if _, err := interpret(t, p, nil); err != nil {
			t.Errorf("%+v: %v", p, err)
		}
	}
}

// FuzzSet plans whatever Set accepts.
func FuzzSet(f *testing.F) {
	f.Add("attention=paged batch=3 kv_len=77 page_size=5 ragged=on")
	f.Add("attention=math batch=65536 heads=1024 query_len=4194304 kv_len=4194304 scale=1e3")
	f.Fuzz(func(t *testing.T, settings string) {
		p := kernels.Default()
		for _, setting := range strings.Fields(settings) {
			if key, value, _ := strings.Cut(setting, "="); p.Set(key, value) != nil {
				return
			}
		}
		plan, err := p.Plan(kernels.Device{})
		if err != nil {
			return
		}
		for _, l := range plan.Launches {
			if l.Grid[0] < 1 || plan.Bytes() <= 0 || !slices.Contains(kernels.Entries(), l.Entry) {
				t.Errorf("%+v: %s on %v with %d bytes", p, l.Entry, l.Grid, plan.Bytes())
			}
		}
	})
}

func TestAutoFitsTheTileToTheGPUAndTheShape(t *testing.T) {
	h100, rtx4090 := kernels.Device{Capability: 90}, kernels.Device{Capability: 89, SMs: 128, SharedPerBlock: 99 << 10}
	for _, c := range []struct {
		gpu            kernels.Device
		settings, want string
	}{
		{h100, "query_len=8192", "128 × 64, keys in 1"},
		{rtx4090, "query_len=8192", "64 × 64, keys in 1"}, // an SM would hold one block of 128
		{h100, "query_len=64", "64 × 64, keys in 8"},
		{h100, "query_len=8192 attention=flash_hopper", "128 × 128 in 2 stages, keys in 1"},
		{h100, "query_len=8192 attention=flash_hopper causal=off", "128 × 176 in 2 stages, keys in 1"},
		{h100, "query_len=8192 attention=flash_hopper head_dim=64", "192 × 128 in 3 stages, keys in 1"},
		{h100, "query_len=64 attention=flash_hopper", "128 × 128 in 2 stages, keys in 4"},
	} {
		plan, err := problem(t, "heads=32 head_dim=128 kv_len=8192 block_q=auto block_kv=auto "+c.settings).Plan(c.gpu)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(plan.Tile, ", keys in ", plan.Splits); got != c.want {
			t.Errorf("%s on %d: %s, want %s", c.settings, c.gpu.Capability, got, c.want)
		}
	}
}
