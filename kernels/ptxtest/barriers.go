package ptxtest

import (
	"math/bits"
	"slices"
	"strings"
)

// An agent writes shared memory. The first are the warps. Each of the others is
// the TMA copies that report to one mbarrier, and its clock counts that one's phases.
const (
	maxWarps  = maxBlockThreads / warpSize
	maxAgents = maxWarps + 32
)

// knowledge is a vector clock: what a warp can be sure of on any schedule, as
// against what happens to have run first here. Barriers pass it on.
type knowledge struct {
	// done is the time up to which each agent's accesses are complete.
	done [maxAgents]uint32
	// fenced is the time up to which TMA and wgmma see each warp's writes.
	fenced [maxWarps]uint32
}

func (k *knowledge) learn(from *knowledge) {
	for i, at := range from.done {
		k.done[i] = max(k.done[i], at)
	}
	for i, at := range from.fenced {
		k.fenced[i] = max(k.fenced[i], at)
	}
}

func (w *warp) now() uint32 { return w.knows.done[w.index] }

// publish tells what the warp has done so far, and nothing that it does later.
func (w *warp) publish(to *knowledge) {
	to.learn(&w.knows)
	w.knows.done[w.index]++
	w.progressed = true
}

// converge lets the warp's lanes read each other's writes.
func (w *warp) converge() {
	w.convergedAt = w.now()
	w.knows.done[w.index]++
}

// A barrier is one of the 16 that bar.sync and bar.arrive name.
type barrier struct {
	// wanted is a number of warps, or 0 for all that have not ended.
	wanted           int
	arrived, waiting []*warp
	knows            knowledge
}

// synchronization compiles barriers and fences.
func (c *compiler) synchronization(name string) action {
	switch name {
	case "membar", "fence":
		if !c.has("proxy") || !c.has("async") || c.has("global") {
			return func(*warp) {}
		}
		return func(w *warp) {
			copy(w.knows.fenced[:], w.knows.done[:])
			w.knows.done[w.index]++
		}
	case "bar", "barrier":
		return c.barrier()
	case "mbarrier":
		return c.mbarrier()
	}
	return nil
}

func (c *compiler) barrier() action {
	c.allow("sync", "arrive", "warp", "aligned", "cta")
	if c.has("warp") {
		c.memberMask(0)
		return (*warp).converge
	}
	c.current.members = wholeWarp
	number, threads, waits := c.operand(0), c.register("0"), !c.has("arrive")
	if len(c.operands) > 1 {
		threads = c.operand(1)
	}
	return func(w *warp) {
		n, wanted := uint32(w.uniform(number)), int(uint32(w.uniform(threads)))
		if n >= uint32(len(w.barriers)) || wanted%warpSize != 0 {
			failf("there is no barrier %d of %d threads", n, wanted)
		}
		b := &w.barriers[n]
		if len(b.arrived) > 0 && b.wanted != wanted/warpSize || slices.Contains(b.arrived, w) {
			failf("barrier %d is used again before it has completed", n)
		}
		b.wanted, b.arrived = wanted/warpSize, append(b.arrived, w)
		w.publish(&b.knows)
		if waits {
			w.converge()
			b.waiting, w.parked, w.yielded = append(b.waiting, w), true, true
		}
		w.release(b)
	}
}

// release lets a barrier's warps go on, if all have come.
func (l *launch) release(b *barrier) {
	wanted := b.wanted
	if wanted == 0 {
		wanted = l.unfinished
	}
	if len(b.arrived) < wanted {
		return
	}
	if b.wanted == 0 {
		b.knows.learn(&l.finished)
	}
	for _, w := range b.waiting {
		w.knows.learn(&b.knows)
		w.parked = false
	}
	*b = barrier{}
}

// uniform reads an operand that has to be the same in all the active lanes.
func (w *warp) uniform(r register) uint64 {
	value := w.registers[r][bits.TrailingZeros32(uint32(w.active))]
	for lane := range w.active.each {
		if uint32(w.registers[r][lane]) != uint32(value) {
			failf("the lanes disagree on an operand that has to be uniform")
		}
	}
	return value
}

// An mbarrier completes a phase when it has had all its arrivals, and all the bytes that it was told to expect.
type mbarrier struct {
	agent                    uint8
	arrivals, pending, bytes int
	// phase counts those that are complete.
	phase uint32
	// gathered is what the arrivals have told, and completed what a wait learns.
	gathered, completed knowledge
}

func (b *mbarrier) settle() {
	if b.pending < 0 {
		failf("an mbarrier has more arrivals than its phase takes")
	}
	if b.pending == 0 && b.bytes == 0 {
		b.phase, b.pending = b.phase+1, b.arrivals
		b.gathered.done[b.agent] = b.phase
		b.completed = b.gathered
	}
}

const mbarrierBytes = 8

// mbarrierAt counts as a read of the barrier, so that its initialization has to be known.
func (w *warp) mbarrierAt(lane int, at uint64) *mbarrier {
	w.accessShared(lane, at, mbarrierBytes, reading, generic)
	b := w.mbarriers[uint32(at)]
	if b == nil {
		failf("missing barrier: there is no mbarrier yet at byte %d of shared memory", uint32(at))
	}
	return b
}

func (c *compiler) mbarrier() action {
	c.allow("init", "inval", "arrive", "expect_tx", "try_wait", "parity", "shared", "shared::cta", "release", "acquire", "cta")
	if c.space() != "shared" {
		return nil
	}
	eachLane := func(f func(w *warp, lane int)) action {
		return func(w *warp) {
			for lane := range w.active.each {
				f(w, lane)
			}
		}
	}
	switch {
	case c.has("init"):
		at, count := c.address(0), c.operand(1)
		return eachLane(func(w *warp, lane int) {
			checkAlignment(at.of(w, lane), mbarrierBytes)
			w.accessShared(lane, at.of(w, lane), mbarrierBytes, writing, generic)
			if w.agents == maxAgents {
				failf("the interpreter takes %d mbarriers in a block", maxAgents-maxWarps)
			}
			n := int(uint32(w.registers[count][lane]))
			w.mbarriers[uint32(at.of(w, lane))] = &mbarrier{agent: w.agents, arrivals: n, pending: n}
			w.agents++
		})
	case c.has("inval"):
		at := c.address(0)
		return eachLane(func(w *warp, lane int) { delete(w.mbarriers, uint32(at.of(w, lane))) })
	case c.has("arrive"):
		at, arrivals, bytes := c.address(1), c.register("1"), c.register("0")
		if c.has("expect_tx") {
			bytes = c.operand(2)
		} else if len(c.operands) > 2 {
			arrivals = c.operand(2)
		}
		return eachLane(func(w *warp, lane int) {
			b := w.mbarrierAt(lane, at.of(w, lane))
			b.pending -= int(uint32(w.registers[arrivals][lane]))
			b.bytes += int(uint32(w.registers[bytes][lane]))
			w.publish(&b.gathered)
			b.settle()
		})
	case c.has("try_wait") && c.has("parity"):
		passed, at, parity := c.operand(0), c.address(1), c.operand(2)
		return eachLane(func(w *warp, lane int) {
			// It asks whether the phase of that parity is over, which at first is true of 1.
			b := w.mbarrierAt(lane, at.of(w, lane))
			over := b.phase%2 != uint32(w.registers[parity][lane])%2
			if w.registers[passed][lane] = boolBits(over); over {
				w.knows.learn(&b.completed)
			} else {
				w.yielded = true
			}
		})
	}
	return nil
}

// elect chooses the first of the active lanes.
func (c *compiler) elect() action {
	c.memberMask(1)
	number, predicate, _ := strings.Cut(c.text(0), "|")
	leader, chosen := c.register(number), c.register(predicate)
	return func(w *warp) {
		first := bits.TrailingZeros32(uint32(w.active))
		for lane := range w.active.each {
			w.registers[leader][lane], w.registers[chosen][lane] = uint64(first), boolBits(lane == first)
		}
	}
}
