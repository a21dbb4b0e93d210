package ptxtest

import (
	"encoding/binary"
	"strings"
)

// address is an operand of the form [base+offset].
type address struct {
	base   register
	offset uint64
}

func (c *compiler) address(operand int) address {
	base, offset, hasOffset := strings.Cut(strings.ReplaceAll(strings.Trim(c.text(operand), "[]"), " ", ""), "+")
	a := address{base: c.register(base)}
	if hasOffset {
		a.offset = parseNumber(offset)
	}
	return a
}

func (a address) of(w *warp, lane int) uint64 { return w.registers[a.base][lane] + a.offset }

// space is the instruction's state space: "generic" if it names none.
func (c *compiler) space() string {
	for _, m := range c.modifiers {
		switch name := strings.TrimSuffix(m, "::cta"); name {
		case "param", "shared", "local", "global", "const":
			return name
		}
	}
	return "generic"
}

// memory compiles loads, stores and copies.
func (c *compiler) memory(name string) action {
	switch name {
	case "ld", "ldu":
		return c.transfer(c.vector(0), c.address(1), reading)
	case "st":
		return c.transfer(c.vector(1), c.address(0), writing)
	case "cvta":
		window := map[string]uint64{"shared": sharedWindow, "local": localWindow, "param": paramWindow}[c.space()]
		if c.has("to") {
			window = -window
		}
		return c.elementwise(func(a, _, _ uint64) uint64 { return a + window })
	case "prefetch":
		return func(*warp) {}
	case "cp":
		if c.has("tensor") {
			return c.copyTensor()
		}
		return c.copyAsync()
	}
	return nil
}

type direction bool

const reading, writing direction = false, true

// transfer moves a vector of registers from or to memory.
func (c *compiler) transfer(registers []register, at address, way direction) action {
	t, space := c.dataType(0), c.space()
	size := t.bits / 8
	return func(w *warp) {
		banks := newBankCounter(size * len(registers))
		for lane := range w.active.each {
			data := w.locate(space, lane, at.of(w, lane), size*len(registers), way, &banks)
			for i, r := range registers {
				var word [8]byte
				if way == writing {
					binary.LittleEndian.PutUint64(word[:], w.registers[r][lane])
					copy(data[i*size:], word[:size])
				} else {
					copy(word[:size], data[i*size:])
					w.registers[r][lane] = t.extend(binary.LittleEndian.Uint64(word[:]))
				}
			}
		}
		w.count().BankConflicts += banks.conflicts()
	}
}

// locate checks and counts one lane's access, and returns the bytes.
func (w *warp) locate(space string, lane int, at uint64, size int, way direction, banks *bankCounter) []byte {
	if space == "generic" {
		switch at &^ (1<<32 - 1) {
		case sharedWindow:
			space = "shared"
		case localWindow:
			space = "local"
		case paramWindow:
			space = "param"
		}
	}
	checkAlignment(at, size)
	switch space {
	case "param":
		return within(w.params, space, at, size)
	case "local":
		return within(w.local[lane], space, at, size)
	case "shared":
		banks.add(lane, uint32(at))
		return w.accessShared(lane, at, size, way, generic)
	}
	return w.accessGlobal(at, size, way)
}

func checkAlignment(at uint64, size int) {
	if at&uint64(size-1) != 0 {
		failf("misaligned: %d bytes at %#x", size, at)
	}
}

// within cuts a range from one of the spaces that have 32-bit addresses.
func within(memory []byte, space string, at uint64, size int) []byte {
	start := int(uint32(at))
	if start+size > len(memory) {
		failf("out of bounds: %d bytes at offset %d of %d bytes of %s memory", size, start, len(memory), space)
	}
	return memory[start : start+size]
}

func (w *warp) accessGlobal(at uint64, size int, way direction) []byte {
	a, offset, err := w.device.find(at, int64(size))
	if err != nil {
		failf("%v", err)
	}
	w.count().GlobalAccesses++
	w.count().GlobalBytes += int64(size)
	if way == reading && a.reads != nil {
		for i := range size {
			a.reads[int(offset)+i]++
		}
	}
	return a.data[offset:][:size]
}

// copyQueue is a thread's cp.async copies that it has not yet waited for. A GPU
// may finish one at any time; here each lands at the last moment allowed.
type copyQueue struct {
	pending   []pendingCopy
	committed int // groups
}

type pendingCopy struct {
	to          uint64
	size, group int
	data        [16]byte
}

func (c *compiler) copyAsync() action {
	switch {
	case !c.has("async") || c.has("bulk", "mbarrier"):
		return nil
	case c.has("commit_group"):
		return func(w *warp) {
			for lane := range w.active.each {
				w.copies[lane].committed++
			}
		}
	case c.has("wait_all"):
		return func(w *warp) { w.landCopies(-1) }
	case c.has("wait_group"):
		inFlight := int(parseNumber(c.text(0)))
		return func(w *warp) { w.landCopies(inFlight) }
	}
	to, from, size := c.address(0), c.address(1), int(parseNumber(c.text(2)))
	if size != 4 && size != 8 && size != 16 {
		failf("cp.async copies 4, 8 or 16 bytes")
	}
	// An optional last operand says how many bytes to read. The rest become zeros.
	bytesRead := c.operand(min(3, len(c.operands)-1))
	return func(w *warp) {
		banks := newBankCounter(size)
		for lane := range w.active.each {
			queue := &w.copies[lane]
			pending := pendingCopy{to: to.of(w, lane), size: size, group: queue.committed}
			if n := int(uint32(w.registers[bytesRead][lane])); n > size {
				failf("cp.async reads %d bytes to write %d", n, size)
			} else if n > 0 {
				checkAlignment(from.of(w, lane), size)
				copy(pending.data[:], w.accessGlobal(from.of(w, lane), n, reading))
			}
			w.locate("shared", lane, pending.to, size, writing, &banks)
			if !w.device.CountOnly {
				w.shared.setInFlight(pending.to, size, true)
				queue.pending = append(queue.pending, pending)
			}
		}
		w.count().BankConflicts += banks.conflicts()
	}
}

// landCopies completes all of each thread's committed groups but the newest few.
func (w *warp) landCopies(inFlight int) {
	for lane := range w.active.each {
		queue := &w.copies[lane]
		left := queue.pending[:0]
		for _, p := range queue.pending {
			if p.group >= queue.committed-inFlight {
				left = append(left, p)
				continue
			}
			w.shared.setInFlight(p.to, p.size, false)
			copy(w.accessShared(lane, p.to, p.size, writing, generic), p.data[:])
		}
		queue.pending = left
	}
}
