package kernels

import (
	"encoding/binary"
	"slices"
	"time"
)

const probeThreads = 256

// Copy returns a plan that copies a number of bytes, rounded up to 16, from the
// buffer "source" to [Out], and the bytes that it moves: read plus written.
// Timed on buffers far larger than L2, it gives the device's real bandwidth.
func Copy(bytes int64) (plan *Plan, traffic float64) {
	const chunksPerThread = 4
	chunks := ceilDiv(int(bytes), 16)
	bytes = int64(chunks) * 16
	return &Plan{
		Buffers: []Buffer{
			{"source", bytes, fillInts(func(i int) int { return int(mix(uint64(i))) })},
			{Name: Out, Bytes: bytes},
		},
		Launches: []Launch{launch("copy", ceilDiv(chunks, chunksPerThread*probeThreads), probeThreads, 0,
			Pointer("source"), Pointer(Out), value(int64(chunks)))},
	}, 2 * float64(bytes)
}

// MMALoop returns a plan that does nothing but multiply, with the
// fastest instruction that benchd has for the device and the precision, and its FLOPs.
// 4096 iterations take some milliseconds. The error is an *[Unsupported].
func MMALoop(d Device, p Precision, iterations int) (plan *Plan, flops float64, err error) {
	if err := d.runs(p); err != nil {
		return nil, 0, err
	}
	// A warp's sums are tiles of 16×8, and an iteration takes them so many steps along k.
	entry, tiles, steps, operandBytes, sharedBytes := "mma_loop_", 8, 1, warpSize*32, 0
	switch {
	case d.Capability == hopperCapability && p != FP32:
		const tileBytes = 128 * panelBytes
		entry, tiles, steps, operandBytes, sharedBytes = "wgmma_loop_", 16, 4, tileBytes, swizzleBytes+tileBytes
	case p == FP8 && !d.NativeFP8():
		// The assembler would widen the operands, and merge the equal products that this leaves.
		return nil, 0, unsupported("benchd has no kernel that reaches this GPU's FP8 tensor cores; put its fp8_tflops in the table of GPUs")
	}
	depth := 32 / p.Size()
	blocks := 2 * d.withDefaults().SMs
	operands := Problem{Precision: p, HeadDim: depth}
	return &Plan{
		Buffers: []Buffer{
			{"operands", int64(operandBytes), operands.fillRows(Q, sameRow)},
			{Name: Out, Bytes: product(blocks, probeThreads, 4)},
		},
		Launches: []Launch{launch(entry+string(p), blocks, probeThreads, sharedBytes, Pointer("operands"), Pointer(Out), Int(iterations))},
	}, float64(product(blocks, probeThreads/warpSize, iterations, tiles, steps, 2*mmaRows*8*depth)), nil
}

// FlushL2 returns a plan that evicts other data from the L2 cache. It reads
// twice the cache's size. Writing would leave dirty lines, and the next kernel
// would be charged for writing them back.
func FlushL2(d Device) *Plan {
	chunks := ceilDiv(int(2*d.withDefaults().L2Bytes), 16)
	return &Plan{
		Buffers:  []Buffer{{"flush", int64(chunks) * 16, fillInts(func(i int) int { return int(mix(uint64(i)) &^ 1) })}},
		Launches: []Launch{launch("flush_l2", ceilDiv(chunks, probeThreads), probeThreads, 0, Pointer("flush"), value(int64(chunks)))},
	}
}

// Spin returns a launch that keeps the stream busy for a time. Events and
// kernels that are queued meanwhile run back to back, free of launch cost.
func Spin(d time.Duration) Launch { return launch("spin", 1, 1, 0, value(d.Nanoseconds())) }

// Empty returns a launch that does nothing. Its time is the floor under every other.
func Empty() Launch { return launch("empty", 1, 1, 0) }

const stampBytes = 24

// Stamps returns a plan of two launches, between which [SMClockMHz] finds the
// clock. Each reaches every SM, since their counters need not agree.
func Stamps(d Device) *Plan {
	sms := d.withDefaults().SMs
	return &Plan{
		Buffers:  []Buffer{{Name: Out, Bytes: product(2, sms, stampBytes)}},
		Launches: []Launch{launch("stamp", sms, 1, 0, Pointer(Out), Int(0)), launch("stamp", sms, 1, 0, Pointer(Out), Int(sms))},
	}
}

// SMClockMHz reads the buffer of [Stamps]. It gives the median over the SMs that
// both launches reached, if there are any.
func SMClockMHz(buffer []byte) (mhz float64, ok bool) {
	stamps := make([]struct{ SM, Cycles, Nanoseconds int64 }, len(buffer)/stampBytes)
	_, _ = binary.Decode(buffer, binary.LittleEndian, stamps) // they are as many as it holds
	var rates []float64
	for _, before := range stamps[:len(stamps)/2] {
		for _, after := range stamps[len(stamps)/2:] {
			if after.SM == before.SM && after.Cycles > before.Cycles && after.Nanoseconds > before.Nanoseconds {
				rates = append(rates, 1e3*float64(after.Cycles-before.Cycles)/float64(after.Nanoseconds-before.Nanoseconds))
			}
		}
	}
	if len(rates) == 0 {
		return 0, false
	}
	slices.Sort(rates)
	return rates[len(rates)/2], true
}
