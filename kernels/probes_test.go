package kernels_test

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/ptxtest"
)

func run(t *testing.T, plan *kernels.Plan) (*ptxtest.Job, ptxtest.Counts) {
	t.Helper()
	job := ptxtest.NewDevice().Load(plan)
	counts, err := job.Run()
	if err != nil {
		t.Fatal(err)
	}
	return job, counts
}

func TestCopyMovesWhatItClaims(t *testing.T) {
	plan, traffic := kernels.Copy(40_001)
	job, counts := run(t, plan)
	want, got := make([]byte, plan.Buffers[0].Bytes), make([]byte, plan.Buffers[0].Bytes)
	plan.Buffers[0].Fill(want, 0)
	if err := job.ReadOutput(got, 0); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the copy differs from its source (%v)", err)
	}
	if all := counts.Sum(""); float64(all.GlobalBytes) != traffic || all.GlobalBytes != 16*all.GlobalAccesses {
		t.Errorf("moved %d bytes in %d accesses, and claims %v", all.GlobalBytes, all.GlobalAccesses, traffic)
	}
}

func TestMMALoopDoesWhatItClaims(t *testing.T) {
	for _, capability := range []int{89, 90} {
		for _, precision := range kernels.Precisions {
			plan, flops, err := kernels.MMALoop(kernels.Device{Capability: capability, SMs: 1}, precision, 5)
			if err != nil {
				t.Fatal(err)
			}
			job, counts := run(t, plan)
			// A warp's part of a wgmma with 128 columns is 16 MMAs.
			mmas := counts.Sum("mma").Executed + 16*counts.Sum("wgmma.mma_async.sync.aligned.m64n128").Executed
			if done := float64(mmas)*mmaFLOPs(precision) + float64(counts.Sum("fma").Executed)*2*32; done != flops {
				t.Errorf("%s on %d: did %v FLOPs, and claims %v", precision, capability, done, flops)
			}
			first := make([]byte, 4)
			if err := job.ReadOutput(first, 0); err != nil || math.IsNaN(kernels.FP32.Element(first, 0)) {
				t.Errorf("%s on %d: the result is NaN (%v)", precision, capability, err)
			}
		}
	}
	if _, _, err := kernels.MMALoop(kernels.Device{Capability: 100}, kernels.FP8, 1); err == nil {
		t.Error("10.0 widens FP8, and yet gets an FP8 ceiling")
	}
}

func TestStampsGiveTheClock(t *testing.T) {
	plan := kernels.Stamps(kernels.Device{SMs: 3})
	job, _ := run(t, plan)
	stamps := make([]byte, plan.Buffers[0].Bytes)
	if _, ok := kernels.SMClockMHz(stamps); ok {
		t.Error("stamps that were never made give a clock")
	}
	if err := job.ReadOutput(stamps, 0); err != nil {
		t.Fatal(err)
	}
	// The interpreter counts a cycle for each nanosecond.
	if mhz, _ := kernels.SMClockMHz(stamps); mhz != 1000 {
		t.Errorf("the clock is %v MHz", mhz)
	}
}

func TestFlushReadsTwiceL2AndWritesNothing(t *testing.T) {
	_, counts := run(t, kernels.FlushL2(kernels.Device{L2Bytes: 10_000}))
	if read, written := counts.Sum("ld").GlobalBytes, counts.Sum("st").GlobalBytes; read != 20_000 || written != 0 {
		t.Errorf("read %d bytes and wrote %d", read, written)
	}
}

func TestSpinWaitsForTheClock(t *testing.T) {
	turns := func(d time.Duration) int64 {
		_, counts := run(t, &kernels.Plan{Launches: []kernels.Launch{kernels.Spin(d)}})
		return counts.Sum("setp").Executed
	}
	if short, long := turns(time.Millisecond), turns(10*time.Millisecond); long != 10*short {
		t.Errorf("1 ms takes %d turns, and 10 ms %d", short, long)
	}
}
