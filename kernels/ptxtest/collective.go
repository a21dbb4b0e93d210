package ptxtest

import (
	"encoding/binary"
	"math"
	"strings"
	"sync"

	"github.com/benchd-dev/benchd/kernels"
)

// collective compiles the instructions that a warp's lanes execute together.
func (c *compiler) collective(name string) action {
	switch name {
	case "shfl":
		return c.shuffle()
	case "vote":
		return c.vote()
	case "ldmatrix":
		return c.loadMatrices()
	case "stmatrix":
		return c.storeMatrices()
	case "mma":
		return c.multiplyMatrices()
	case "wgmma":
		return c.warpGroup()
	case "elect":
		return c.elect()
	case "setmaxnreg":
		return c.setMaxRegisters()
	}
	return nil
}

func (c *compiler) shuffle() action {
	c.memberMask(4)
	result, inRange, _ := strings.Cut(c.text(0), "|")
	if inRange == "" {
		inRange = "_"
	}
	to, valid, value, selector, limits := c.register(result), c.register(inRange), c.operand(1), c.operand(2), c.operand(3)
	up, down, butterfly := c.has("up"), c.has("down"), c.has("bfly")
	return func(w *warp) {
		values := w.registers[value]
		for lane := range w.active.each {
			b := int(w.registers[selector][lane] % warpSize)
			clamp, segment := int(w.registers[limits][lane]%warpSize), int(w.registers[limits][lane]>>8%warpSize)
			bound := lane&segment | clamp&^segment
			source := lane&segment | b&^segment
			switch {
			case up:
				source = lane - b
			case down:
				source = lane + b
			case butterfly:
				source = lane ^ b
			}
			ok := up && source >= bound || !up && source <= bound
			if !ok {
				source = lane
			}
			w.registers[to][lane] = pick(w.active.has(source), values[source], math.MaxUint64)
			w.registers[valid][lane] = boolBits(ok)
		}
	}
}

func (c *compiler) vote() action {
	c.allow("sync", "all", "any", "ballot")
	c.memberMask(2)
	to, predicate, all, ballot := c.operand(0), c.operand(1), c.has("all"), c.has("ballot")
	return func(w *warp) {
		var ayes laneSet
		for lane := range w.active.each {
			ayes |= laneSet(w.registers[predicate][lane]&1) << lane
		}
		for lane := range w.active.each {
			w.registers[to][lane] = pick(ballot, uint64(ayes), boolBits(ayes == w.active || !all && ayes != 0))
		}
	}
}

func (w *warp) needAllLanes() {
	if w.active != allLanes {
		failf("only the lanes %032b are here, and the instruction needs all", w.active)
	}
}

// loadMatrices is ldmatrix: a register for each 8×8 matrix of 16-bit cells. Lanes
// 8i to 8i+7 point at the rows of matrix i. Lane 4g+t gets cells 2t and 2t+1 of
// row g, or with .trans, of column g.
func (c *compiler) loadMatrices() action {
	c.allow("sync", "aligned", "m8n8", "x1", "x2", "x4", "trans", "shared", "shared::cta")
	c.current.members = wholeWarp
	to, at, transposed := c.vector(0), c.address(1), c.has("trans")
	if len(to) > 4 {
		c.unsupported()
	}
	return func(w *warp) {
		w.needAllLanes()
		banks := newBankCounter(16)
		var rows [warpSize][]byte
		for lane := range 8 * len(to) {
			rows[lane] = w.locate("shared", lane, at.of(w, lane), 16, reading, &banks)
		}
		w.count().BankConflicts += banks.conflicts()
		if w.device.CountOnly {
			return
		}
		for i, r := range to {
			cell := func(row, column int) uint64 { return uint64(binary.LittleEndian.Uint16(rows[8*i+row][2*column:])) }
			for lane := range warpSize {
				if g, t := lane/4, lane%4; transposed {
					w.registers[r][lane] = cell(2*t, g) | cell(2*t+1, g)<<16
				} else {
					w.registers[r][lane] = cell(g, 2*t) | cell(g, 2*t+1)<<16
				}
			}
		}
	}
}

// storeMatrices is stmatrix, the reverse of ldmatrix.
func (c *compiler) storeMatrices() action {
	c.allow("sync", "aligned", "m8n8", "x1", "x2", "x4", "shared", "shared::cta")
	c.current.members = wholeWarp
	at, from := c.address(0), c.vector(1)
	if len(from) > 4 {
		c.unsupported()
	}
	return func(w *warp) {
		w.needAllLanes()
		banks := newBankCounter(16)
		for lane := range 8 * len(from) {
			row := w.locate("shared", lane, at.of(w, lane), 16, writing, &banks)
			for t := range 4 {
				binary.LittleEndian.PutUint32(row[4*t:], uint32(w.registers[from[lane/8]][lane%8*4+t]))
			}
		}
		w.count().BankConflicts += banks.conflicts()
	}
}

// decoded holds the value of every bit pattern of the narrow precisions.
var decoded = sync.OnceValue(func() map[kernels.Precision][]float64 {
	tables := map[kernels.Precision][]float64{}
	for _, p := range []kernels.Precision{kernels.FP16, kernels.BF16, kernels.FP8} {
		table := make([]float64, 1<<(8*p.Size()))
		for bits := range table {
			table[bits] = p.Decode(uint32(bits))
		}
		tables[p] = table
	}
	return tables
})

// multiplyMatrices is mma.sync: D = A·B + C, where A is 16×k and B is k×8, and k
// elements make 32 bytes. With e elements in a register, lane 4g+t holds:
//
//	A, register i: row g + 8·(i%2), e columns from e·t + (k/2)·(i/2)
//	B, register i: column g, e rows from e·t + (k/2)·i
//	C and D, register i: row g + 8·(i/2), column 2t + i%2
//
// Tensor cores truncate their sums instead of rounding, and Ada's keep only 13
// bits of the fraction for FP8. So does this, to put the tolerances to the test.
func (c *compiler) multiplyMatrices() action {
	c.current.members, c.current.arithmetic = wholeWarp, true
	fractionBits := 23
	switch c.current.opcode {
	case "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32":
	case "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32":
		fractionBits = 13
	default:
		return nil
	}
	result, left, right, addend := c.vector(0), c.vector(1), c.vector(2), c.vector(3)
	if len(result) != 4 || len(left) != 4 || len(right) != 2 || len(addend) != 4 {
		failf("the operands must have 4, 4, 2 and 4 registers")
	}
	width, values := c.dataType(1).bits, decoded()[c.dataType(1).precision]
	perRegister := 32 / width
	depth, dropped := 8*perRegister, uint64(1)<<(52-fractionBits)-1
	unpack := func(to []float64, packed uint64) {
		for j := range perRegister {
			to[j] = values[packed>>(j*width)&(1<<width-1)]
		}
	}
	return func(w *warp) {
		w.needAllLanes()
		var a [16][32]float64
		var b [8][32]float64 // by column
		for lane := range warpSize {
			g, t := lane/4, lane%4
			for i, r := range left {
				unpack(a[g+8*(i%2)][perRegister*t+depth/2*(i/2):], w.registers[r][lane])
			}
			for i, r := range right {
				unpack(b[g][perRegister*t+depth/2*i:], w.registers[r][lane])
			}
		}
		for lane := range warpSize {
			g, t := lane/4, lane%4
			upper, lower, even, odd := &a[g], &a[g+8], &b[2*t], &b[2*t+1]
			var s0, s1, s2, s3 float64
			for k := range depth {
				s0 += upper[k] * even[k]
				s1 += upper[k] * odd[k]
				s2 += lower[k] * even[k]
				s3 += lower[k] * odd[k]
			}
			sums := [4]float64{s0, s1, s2, s3}
			for i, r := range addend {
				sums[i] += single(w.registers[r][lane])
			}
			for i, r := range result {
				w.registers[r][lane] = singleBits(math.Float64frombits(math.Float64bits(sums[i]) &^ dropped))
			}
		}
	}
}
