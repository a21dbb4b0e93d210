package ptxtest

import (
	"encoding/binary"
	"math"
	"regexp"
	"slices"
	"strconv"
)

// wgmmaState is a warp's part in its warp group's asynchronous products. Each is
// worked out when it is issued, but its registers and its shared memory stay in
// use until a wait covers it.
type wgmmaState struct {
	// Groups are numbered from 1.
	fences, committed, completed uint32
	reading                      []pendingRead
	uses                         []registerUse // by register; nil if the kernel has no wgmma
}

type pendingRead struct {
	group  uint32
	chunks []uint32
}

type registerUse struct {
	// group is that of the last wgmma with this register.
	group uint32
	// fence numbers the wgmma.fence that has to come before the next.
	fence uint32
}

// trackRegisters keeps other instructions off the registers of a wgmma in flight.
func (w *warp) trackRegisters(in *instruction) {
	uses := w.wgmma.uses
	if in.renames {
		// Compilers put moves around inline assembly, and ptxas removes them or warns.
		uses[in.registers[0]] = uses[in.registers[1]]
		return
	}
	for _, r := range in.registers {
		if uses[r].group > w.wgmma.completed {
			failf("missing wait: a register is in use by a wgmma")
		}
		if w.kernel.presets[r] == nil {
			uses[r].fence = w.wgmma.fences + 1
		}
	}
}

func (c *compiler) warpGroup() action {
	c.current.members, c.hasWGMMA = wholeWarp, true
	switch {
	case c.has("fence"):
		return func(w *warp) { w.wgmma.fences++ }
	case c.has("commit_group"):
		return func(w *warp) { w.wgmma.committed++ }
	case c.has("wait_group"):
		inFlight := uint32(parseNumber(c.text(0)))
		return func(w *warp) { w.waitForProducts(inFlight) }
	}
	return c.multiplyAsync()
}

func (w *warp) waitForProducts(inFlight uint32) {
	state := &w.wgmma
	state.completed = max(state.completed, max(state.committed, inFlight)-inFlight)
	for ; len(state.reading) > 0 && state.reading[0].group <= state.completed; state.reading = state.reading[1:] {
		// The reads may have lasted until now, so only what the warp publishes from now on covers them.
		for _, at := range state.reading[0].chunks {
			w.shared.multiplying[at/chunkBytes]--
			w.accessShared(0, uint64(at), chunkBytes, reading, async)
		}
	}
}

// A descriptor says where an operand lies in shared memory.
type descriptor struct{ start, leading, stride, span uint32 }

func decodeDescriptor(bits uint64) descriptor {
	const fields = 0xc000_3fff_3fff_3fff
	if bits&^fields != 0 {
		failf("the descriptor %#x has a base offset or reserved bits", bits)
	}
	field := func(at int) uint32 { return uint32(bits>>at&0x3fff) * chunkBytes }
	return descriptor{field(0), field(16), field(32), [4]uint32{chunkBytes, 128, 64, 32}[bits>>62]}
}

// chunk locates 16 adjacent bytes. In a K-major operand a line is a row of A or
// a column of B, and its chunks run along k. In an MN-major one a line is one k.
func (d descriptor) chunk(mnMajor bool, line, chunk uint32) uint32 {
	perSpan := d.span / chunkBytes
	eightLines, nextSpan := d.stride, d.leading
	if mnMajor && d.span == chunkBytes {
		eightLines, nextSpan = d.leading, d.stride
	}
	return swizzle(d.start+line/8*eightLines+line%8*d.span+chunk/perSpan*nextSpan+chunk%perSpan*chunkBytes, d.span)
}

// An operandRow holds the 32 bytes along k of a row of A or a column of B.
type operandRow [32]float64

// sharedOperand is how one operand of an instruction is read.
type sharedOperand struct {
	descriptor register
	mnMajor    bool
	values     []float64 // by bit pattern
	size       int       // of an element
}

// load fills rows, from the operand's row first on, and returns the chunks that it read.
func (o sharedOperand) load(w *warp, first int, rows []operandRow) (chunks []uint32) {
	d, perChunk := decodeDescriptor(w.uniform(o.descriptor)), chunkBytes/o.size
	lines, across := len(rows), 2
	if o.mnMajor {
		lines, across = 2*perChunk, len(rows)/perChunk
	}
	for line := range lines {
		for chunk := range across {
			at := d.chunk(false, uint32(first+line), uint32(chunk))
			if o.mnMajor {
				at = d.chunk(true, uint32(line), uint32(first/perChunk+chunk))
			}
			data := w.accessShared(0, uint64(at), chunkBytes, reading, async)
			w.shared.multiplying[at/chunkBytes]++
			chunks = append(chunks, at)
			for i := range perChunk {
				switch along := chunk*perChunk + i; {
				case o.size == 1:
					rows[line][along] = o.values[data[i]]
				case o.mnMajor:
					rows[along][line] = o.values[binary.LittleEndian.Uint16(data[2*i:])]
				default:
					rows[line][along] = o.values[binary.LittleEndian.Uint16(data[2*i:])]
				}
			}
		}
	}
	return chunks
}

var wgmmaOpcode = regexp.MustCompile(`^wgmma\.mma_async\.sync\.aligned\.m64n(\d{1,3})(k16\.f32\.f16\.f16|k16\.f32\.bf16\.bf16|k32\.f32\.e4m3\.e4m3)$`)

// multiplyAsync is wgmma.mma_async: D = A·B, plus D if asked. Warp i of the four
// has rows 16i to 16i+15. D, and A if it is in registers, lie as for mma.sync.
func (c *compiler) multiplyAsync() action {
	match := wgmmaOpcode.FindStringSubmatch(c.current.opcode)
	if match == nil {
		return nil
	}
	c.current.arithmetic = true
	columns, _ := strconv.Atoi(match[1])
	t := c.dataType(1)
	sums, left, accumulates := c.vector(0), c.vector(1), c.operand(3)
	b := sharedOperand{descriptor: c.operand(2), values: decoded()[t.precision], size: t.bits / 8}
	a, inRegisters := b, len(left) == 4
	a.descriptor = left[0]
	if b.size == 2 {
		a.mnMajor, b.mnMajor = !inRegisters && c.text(6) == "1", c.text(len(c.operands)-1) == "1"
	}
	if len(sums) != columns/2 || columns%8 != 0 || len(left) != 1 && !inRegisters || c.text(4) != "1" || c.text(5) != "1" {
		return nil
	}
	held := sums
	if inRegisters {
		held = slices.Concat(left, sums)
	}
	c.current.registers = nil // one wgmma may follow another on the same sums
	depth, perRegister := 32/b.size, 4/b.size
	return func(w *warp) {
		w.needAllLanes()
		state := &w.wgmma
		for _, r := range held {
			if state.fences < max(1, state.uses[r].fence) {
				failf("missing fence: no wgmma.fence follows the last use of one of its registers")
			}
			state.uses[r].group = state.committed + 1
		}
		var rows [16]operandRow
		right := make([]operandRow, columns)
		chunks := b.load(w, 0, right)
		if !inRegisters {
			chunks = append(chunks, a.load(w, w.index%4*len(rows), rows[:])...)
		}
		state.reading = append(state.reading, pendingRead{state.committed + 1, chunks})
		for i := 0; inRegisters && i < len(left); i++ {
			for lane, packed := range w.registers[left[i]] {
				for j := range perRegister {
					rows[lane/4+8*(i%2)][perRegister*(lane%4)+depth/2*(i/2)+j] = a.values[packed>>(j*t.bits)&(1<<t.bits-1)]
				}
			}
		}
		adds := w.uniform(accumulates)&1 == 1
		for i, r := range sums {
			for lane := range warpSize {
				row, column, sum := rows[lane/4+i/2%2*8][:depth], right[i/4*8+lane%4*2+i%2][:depth], 0.0
				for k, x := range row {
					sum += x * column[k]
				}
				if adds {
					sum += single(w.registers[r][lane])
				}
				const dropped = 1<<(52-23) - 1 // tensor cores truncate
				w.registers[r][lane] = singleBits(math.Float64frombits(math.Float64bits(sum) &^ dropped))
			}
		}
	}
}

// setMaxRegisters moves registers between a block's warps. Asking for more waits
// until others have given them up, so a block that asks for too many would hang.
func (c *compiler) setMaxRegisters() action {
	c.allow("inc", "dec", "sync", "aligned")
	c.current.members = wholeWarp
	count := int(parseNumber(c.text(0)))
	return func(w *warp) {
		const registerFile = 64 << 10
		atLaunch := registerFile / (len(w.warps) * warpSize) &^ 7
		w.extraRegisters = count - atLaunch
		total, asked := 0, 0
		for _, other := range w.warps {
			total, asked = total+other.extraRegisters, asked+int(boolBits(other.extraRegisters != 0))
		}
		if asked == len(w.warps) && total > 0 {
			failf("deadlock: the warps ask for more registers than an SM has")
		}
	}
}
