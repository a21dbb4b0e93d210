package ptxtest

import (
	"math"
	"math/bits"
	"slices"
)

const warpSize = 32

// laneSet has a bit for each lane of a warp.
type laneSet uint32

const allLanes laneSet = math.MaxUint32

func (s laneSet) each(yield func(lane int) bool) {
	for s != 0 && yield(bits.TrailingZeros32(uint32(s))%warpSize) {
		s &= s - 1
	}
}

func (s laneSet) has(lane int) bool { return s>>lane&1 == 1 }

// lanes is one register across a warp. The bits above an instruction's type are
// junk, so whoever reads a value cuts it to size.
type lanes [warpSize]uint64

// path is lanes that are at the same instruction. A branch splits a path, and
// paths that meet again become one.
type path struct {
	pc    int
	lanes laneSet
	// blocked is set while it waits for other lanes at a warp-wide instruction.
	blocked bool
}

type warp struct {
	*launch
	index     int
	registers []lanes
	local     [warpSize][]byte
	copies    [warpSize]copyQueue

	alive laneSet
	paths []path
	steps int

	knows knowledge
	// convergedAt is the time of its last barrier, of any kind.
	convergedAt uint32
	// parked is set while it waits at a barrier.
	parked         bool
	wgmma          wgmmaState
	extraRegisters int

	// The instruction at work, the lanes that execute it, and what it asks for next.
	pc      int
	active  laneSet
	jumping laneSet
	target  int
	yielded bool
}

// maxSteps stops a warp that would never end.
const maxSteps = 50_000_000

func newWarp(l *launch, index int) *warp {
	w := &warp{launch: l, index: index, registers: make([]lanes, len(l.kernel.registers))}
	var poison lanes
	for lane := range poison {
		poison[lane] = math.MaxUint64
	}
	for r := range w.registers {
		w.registers[r] = poison
	}
	return w
}

func (w *warp) thread(lane int) int { return w.index*warpSize + lane }

func (w *warp) count() *Count { return &w.counts[w.pc] }

func (w *warp) start() {
	w.alive = allLanes >> max(0, w.thread(warpSize)-volume(w.threads))
	w.paths, w.steps = []path{{lanes: w.alive}}, 0
	w.knows, w.convergedAt, w.wgmma, w.extraRegisters = knowledge{}, 0, wgmmaState{}, 0
	w.knows.done[w.index] = 1
	if w.kernel.hasWGMMA && !w.device.CountOnly {
		w.wgmma.uses = make([]registerUse, len(w.registers))
	}
	for r, value := range w.kernel.presets {
		for lane := range w.alive.each {
			w.registers[r][lane] = value(w, lane)
		}
	}
	for lane := range warpSize {
		w.local[lane], w.copies[lane] = poisoned(w.kernel.sizes["local"]), copyQueue{}
	}
}

// run executes until the warp has to wait, or ends. Of several paths the
// earliest in the text goes first, so that it can catch up with the others.
func (w *warp) run() {
	for w.yielded = false; w.alive != 0 && !w.yielded; {
		next := slices.IndexFunc(w.paths, func(p path) bool { return !p.blocked })
		if next < 0 {
			failf("deadlock: lanes of one warp wait for each other at different instructions")
		}
		before := w.alive
		if w.step(&w.paths[next]); len(w.paths) > 1 {
			w.regroup(w.alive != before)
		}
	}
	if w.alive == 0 {
		w.unfinished--
		w.publish(&w.finished)
		for i := range w.barriers {
			w.release(&w.barriers[i])
		}
	}
}

func (w *warp) step(p *path) {
	w.pc, w.active = p.pc, p.lanes
	in := &w.kernel.code[w.pc]
	if in.guarded {
		for lane := range p.lanes.each {
			if (w.registers[in.guard][lane]&1 == 1) == in.guardNegated {
				w.active &^= 1 << lane
			}
		}
	}
	if w.active == 0 {
		p.pc++
		return
	}
	if in.members != nil && in.members(w)&w.alive&^w.active != 0 {
		p.blocked = true
		return
	}
	if w.steps++; w.steps > maxSteps {
		failf("the warp has not ended after %d instructions", maxSteps)
	}
	w.count().Executed++
	w.jumping = 0
	if w.wgmma.uses != nil {
		w.trackRegisters(in)
	}
	if !in.arithmetic || !w.device.CountOnly {
		in.run(w)
	}

	p.pc++
	p.lanes &= w.alive
	switch w.jumping {
	case 0:
	case p.lanes:
		p.pc = w.target
	default:
		p.lanes &^= w.jumping
		w.paths = append(w.paths, path{pc: w.target, lanes: w.jumping})
	}
}

// regroup sorts the paths, and joins those that have met. Blocked lanes get
// another try when others join them or exit.
func (w *warp) regroup(someExited bool) {
	slices.SortFunc(w.paths, func(a, b path) int { return a.pc - b.pc })
	joined := w.paths[:0]
	for _, p := range w.paths {
		switch last := len(joined) - 1; {
		case p.lanes == 0:
		case last >= 0 && joined[last].pc == p.pc:
			joined[last] = path{pc: p.pc, lanes: joined[last].lanes | p.lanes}
		default:
			p.blocked = p.blocked && !someExited
			joined = append(joined, p)
		}
	}
	w.paths = joined
}

func wholeWarp(*warp) laneSet { return allLanes }

// memberMask makes an instruction wait for the lanes that an operand names.
func (c *compiler) memberMask(operand int) {
	mask := c.operand(operand)
	c.current.members = func(w *warp) laneSet {
		return laneSet(w.registers[mask][bits.TrailingZeros32(uint32(w.active))])
	}
}

// control compiles branches.
func (c *compiler) control(name string) action {
	switch name {
	case "bra":
		target := c.label(c.text(0))
		return func(w *warp) { w.jumping, w.target = w.active, target }
	case "ret", "exit":
		return func(w *warp) { w.alive &^= w.active }
	case "trap":
		return func(*warp) { failf("the kernel trapped") }
	case "nanosleep":
		return func(*warp) {}
	}
	return nil
}

// label looks from the innermost braces outward.
func (c *compiler) label(name string) int {
	for scope := c.current.scope; scope != ""; scope = outerScope(scope) {
		if target, ok := c.labels[scope+" "+name]; ok {
			return target
		}
	}
	failf("no such label")
	return 0
}
