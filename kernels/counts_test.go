package kernels_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/ptxtest"
)

// These tests gate the counts that predict speed. With -v they print them.
// Spills are in build_test.go.

var tensorCorePrecisions = []kernels.Precision{kernels.FP16, kernels.BF16, kernels.FP8}

func count(t *testing.T, plan *kernels.Plan) ptxtest.Counts {
	t.Helper()
	device := ptxtest.NewDevice()
	device.CountOnly = true
	counts, err := device.Load(plan).Run()
	if err != nil {
		t.Fatal(err)
	}
	return counts
}

func flashTiles() []string {
	var tiles []string
	for _, width := range []int{64, 128} {
		for _, q := range []int{64, 128} {
			for _, kv := range []int{64, 128} {
				tiles = append(tiles, fmt.Sprintf("head_dim=%d block_q=%d block_kv=%d", width, q, kv))
			}
		}
	}
	return tiles
}

// mmaFLOPs is the work of one 16×8 MMA, whose inner dimension is 32 bytes.
func mmaFLOPs(p kernels.Precision) float64 { return float64(2 * 16 * 8 * 32 / p.Size()) }

func TestFlashHasNoBankConflictsAndWideAccesses(t *testing.T) {
	for _, precision := range tensorCorePrecisions {
		for _, tile := range flashTiles() {
			settings := fmt.Sprintf("precision=%s heads=1 query_len=256 kv_len=256 %s", precision, tile)
			counts := count(t, plan(t, problem(t, settings)))
			if counts.Sum("ldmatrix").Executed == 0 || counts.Sum("cp.async").GlobalBytes == 0 {
				t.Errorf("%s: no ldmatrix or no cp.async", settings)
			}
			for opcode, c := range counts {
				// FP8 stages its interleaved output with two-way conflicts, once, after the main loop.
				if afterLoop := precision == kernels.FP8 && strings.HasPrefix(opcode, "st.shared"); c.BankConflicts != 0 && !afterLoop {
					t.Errorf("%s: %s has %d bank conflicts", settings, opcode, c.BankConflicts)
				}
				if c.GlobalBytes != 16*c.GlobalAccesses {
					t.Errorf("%s: %s moves %d bytes in %d global accesses, want 16 in each", settings, opcode, c.GlobalBytes, c.GlobalAccesses)
				}
			}
		}
	}
}

func TestFlashSkipsMaskedTiles(t *testing.T) {
	for _, settings := range append(flashTiles(), "precision=fp8 head_dim=128") {
		p := problem(t, "heads=1 query_len=4096 kv_len=4096 "+settings)
		counts := count(t, plan(t, p))
		mmas := float64(counts.Sum("mma").Executed)
		// Two products over the 4096·4097/2 pairs that the mask leaves.
		least := 2 * 2 * (4096 * 4097 / 2) * float64(p.HeadDim) / mmaFLOPs(p.Precision)
		t.Logf("%-40s %.3f× the least MMAs, %.2f ldmatrix for each", settings, mmas/least, float64(counts.Sum("ldmatrix").Executed)/mmas)
		if mmas < least || mmas > 1.1*least {
			t.Errorf("%s: %.0f MMAs, want 1 to 1.1 times %.0f", settings, mmas, least)
		}
	}
}

func TestDecodeReadsEachKVByteOnce(t *testing.T) {
	for _, precision := range kernels.Precisions {
		for _, shape := range []string{
			"attention=flash head_dim=128 heads=8 kv_heads=2 kv_len=777",
			"attention=flash head_dim=64 heads=64 kv_heads=1 kv_len=300",
			"attention=paged head_dim=128 batch=2 heads=32 kv_heads=8 kv_len=256",
			"attention=paged head_dim=80 batch=3 heads=14 kv_heads=2 query_len=4 kv_len=203 ragged=on",
			"attention=paged head_dim=256 heads=2 kv_heads=1 kv_len=100 page_size=7",
		} {
			settings := fmt.Sprintf("precision=%s %s", precision, shape)
			if p := problem(t, settings); p.Backend == kernels.Paged || precision != kernels.FP32 {
				t.Run(settings, func(t *testing.T) { checkReadsOnce(t, p) })
			}
		}
	}
}

func checkReadsOnce(t *testing.T, p kernels.Problem) {
	device := ptxtest.NewDevice()
	device.CountOnly = true
	job := device.Load(plan(t, p))
	reads := map[string][]uint16{}
	for _, buffer := range []string{kernels.K, kernels.V} {
		var err error
		if reads[buffer], err = device.WatchReads(job.Address(buffer)); err != nil {
			t.Fatal(err)
		}
	}
	counts, err := job.Run()
	if err != nil {
		t.Fatal(err)
	}
	want := 0
	for sequence := range p.Batch {
		want += p.SeqLen(sequence) * p.KVHeads * p.Pitch() * p.Precision.Size()
	}
	for buffer, times := range reads {
		total := 0
		for offset, n := range times {
			if n > 1 {
				t.Fatalf("byte %d of %s is read %d times", offset, buffer, n)
			}
			total += int(n)
		}
		if total != want {
			t.Errorf("%d bytes of %s are read, and the sequences have %d", total, buffer, want)
		}
	}
	copies := counts.Sum("cp.async")
	if conflicts := copies.BankConflicts + counts.Sum("ldmatrix").BankConflicts; conflicts != 0 || copies.GlobalBytes != 16*copies.GlobalAccesses {
		t.Errorf("%d bank conflicts, and %d bytes in %d copies", conflicts, copies.GlobalBytes, copies.GlobalAccesses)
	}
}

// The host deals out flash_hopper's work, so the slowest SM is known beforehand.
func TestHoppersSMsGetEvenWork(t *testing.T) {
	for _, length := range []int{4096, 8192, 16384} {
		plan, err := problem(t, fmt.Sprintf("attention=flash_hopper batch=2 heads=32 kv_heads=8 head_dim=128 query_len=%d kv_len=%[1]d", length)).Plan(kernels.Device{})
		if err != nil {
			t.Fatal(err)
		}
		list := plan.Buffers[slices.IndexFunc(plan.Buffers, func(b kernels.Buffer) bool { return b.Name == "work" })]
		work := make([]byte, list.Bytes)
		list.Fill(work, 0)
		longest, own := 0, 0
		for piece := range slices.Chunk(work, 32) {
			tiles := int(binary.LittleEndian.Uint32(piece[16:]))
			if own += tiles; tiles == 0 {
				longest, own = max(longest, own), 0
			}
		}
		least := float64(64*length*(length+1)/2) / (128 * 128) / float64(plan.Launches[0].Grid[0])
		if t.Logf("%d tokens: the busiest SM has %.3f× the least tiles", length, float64(longest)/least); float64(longest) > 1.1*least || float64(longest) < least {
			t.Errorf("it has %d, want 1 to 1.1 times %.0f", longest, least)
		}
	}
}
