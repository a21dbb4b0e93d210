package ptxtest

import (
	"fmt"
	"slices"
	"strings"
)

// Count is what one kind of instruction did in a launch.
type Count struct {
	// Executed counts once for a warp, however many of its lanes took part.
	Executed int64
	// GlobalAccesses counts lanes that touched global memory, and GlobalBytes what they moved.
	GlobalAccesses, GlobalBytes int64
	// BankConflicts counts the extra turns that shared memory needed.
	BankConflicts int64
}

// Counts holds a Count for each opcode with its modifiers, such as "ld.global.v4.u32".
type Counts map[string]Count

// Sum adds the counts of the opcodes that start with a prefix.
func (counts Counts) Sum(prefix string) Count {
	var sum Count
	for opcode, c := range counts {
		if strings.HasPrefix(opcode, prefix) {
			sum = sum.plus(c)
		}
	}
	return sum
}

func (c Count) plus(o Count) Count {
	return Count{c.Executed + o.Executed, c.GlobalAccesses + o.GlobalAccesses, c.GlobalBytes + o.GlobalBytes, c.BankConflicts + o.BankConflicts}
}

// launch is the state that a kernel's warps share. Blocks run one after another.
type launch struct {
	device        *Device
	kernel        *Kernel
	grid, threads [3]int
	params        []byte
	counts        []Count // by instruction

	block  int
	shared sharedMemory
	warps  []*warp
	// running is the warp at work, for the text of an error.
	running *warp

	barriers  [16]barrier
	mbarriers map[uint32]*mbarrier // by address
	agents    uint8
	// unfinished counts the warps that have not ended, and finished is what the others did.
	unfinished int
	finished   knowledge
	// progressed is set by whatever could end another warp's wait.
	progressed bool
}

const (
	maxBlockThreads = 1024
	maxSharedBytes  = 227 << 10
)

func volume(extent [3]int) int { return extent[0] * extent[1] * extent[2] }

// Launch runs a kernel to its end. Each argument is the bytes of one parameter.
func (d *Device) Launch(k *Kernel, grid, block [3]int, sharedBytes int, args [][]byte) (counts Counts, err error) {
	if err := k.accepts(grid, block, sharedBytes, args); err != nil {
		return nil, fmt.Errorf("%s: %w", k.name, err)
	}
	l := &launch{device: d, kernel: k, grid: grid, threads: block, params: make([]byte, k.sizes["param"]), counts: make([]Count, len(k.code))}
	for i, param := range k.entry.params {
		copy(l.params[k.offsets[param]:], args[i])
	}
	if sharedBytes == 0 {
		l.shared = newSharedMemory(k.sizes["shared"])
	} else {
		l.shared = newSharedMemory(k.dynamicSharedStart() + sharedBytes)
	}
	for index := range roundUp(volume(block), warpSize) / warpSize {
		l.warps = append(l.warps, newWarp(l, index))
	}

	defer catch(&err, func() string {
		in := k.code[l.running.pc]
		return fmt.Sprintf("%s, block %d, warp %d, line %d: %s", k.name, l.block, l.running.index, in.line, in.text)
	})
	for l.block = range volume(grid) {
		l.runBlock()
	}
	counts = Counts{}
	for i, c := range l.counts {
		if c.Executed > 0 {
			counts[k.code[i].opcode] = counts[k.code[i].opcode].plus(c)
		}
	}
	return counts, nil
}

func (k *Kernel) accepts(grid, block [3]int, sharedBytes int, args [][]byte) error {
	limit := maxBlockThreads
	if k.entry.maxThreads != 0 {
		limit = k.entry.maxThreads
	}
	sizes := make([]int, len(args))
	for i, arg := range args {
		sizes[i] = len(arg)
	}
	switch {
	case slices.Min(grid[:]) < 1 || max(grid[1], grid[2]) > 65535:
		return fmt.Errorf("a grid of %v is not allowed", grid)
	case slices.Min(block[:]) < 1 || volume(block) > limit:
		return fmt.Errorf("a block of %v is not allowed: the kernel takes 1 to %d threads", block, limit)
	case sharedBytes < 0 || k.sizes["shared"]+sharedBytes > maxSharedBytes:
		return fmt.Errorf("no GPU has %d bytes of shared memory for a block", k.sizes["shared"]+sharedBytes)
	case !slices.Equal(sizes, k.ParamSizes()):
		return fmt.Errorf("the arguments have %v bytes, and the parameters %v", sizes, k.ParamSizes())
	}
	return nil
}

// runBlock lets each warp in turn run until it has to wait.
func (l *launch) runBlock() {
	l.shared.reset()
	l.barriers, l.mbarriers, l.agents = [len(l.barriers)]barrier{}, map[uint32]*mbarrier{}, maxWarps
	l.unfinished, l.finished = len(l.warps), knowledge{}
	for _, w := range l.warps {
		w.start()
	}
	// A warp that passes one wait and stops at the next has told nobody, so one idle round proves nothing.
	const mostIdleRounds = 2
	for idle := 0; l.unfinished > 0; idle++ {
		for _, w := range l.warps {
			if w.alive == 0 {
				continue
			}
			if l.running = w; !w.parked {
				w.run()
			}
		}
		if l.progressed {
			l.progressed, idle = false, 0
		} else if idle > mostIdleRounds {
			failf("deadlock: every warp of the block is waiting")
		}
	}
}
