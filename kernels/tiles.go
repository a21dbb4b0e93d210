package kernels

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// Auto in BlockQ, BlockKV or Stages leaves the choice to [Problem.Plan].
const Auto = 0

// Tile is the part of a problem that a block holds at once.
type Tile struct {
	Q, KV int
	// Stages counts the tiles of K, and of V, in flash_hopper's ring. Other kernels have 0.
	Stages int
}

func (t Tile) String() string {
	size := func(n int) string {
		if n == Auto {
			return "auto"
		}
		return strconv.Itoa(n)
	}
	if t.Stages == 0 {
		return size(t.Q) + " × " + size(t.KV)
	}
	return fmt.Sprintf("%s × %s in %d stages", size(t.Q), size(t.KV), t.Stages)
}

// Tiles lists those that p's kernel is compiled for: none if it has no choice.
func (p Problem) Tiles() (tiles []Tile) {
	var sizes []int
	switch {
	case p.Backend == FlashHopper && p.HeadDim <= 64:
		return []Tile{{128, 128, 3}, {192, 128, 3}}
	case p.Backend == FlashHopper:
		return []Tile{{128, 128, 2}, {128, 128, 3}, {128, 176, 2}}
	case p.Backend == MemEfficient:
		sizes = []int{64, 32, 128}
	case p.Backend == Flash && !p.decodes() && p.HeadDim <= 128:
		sizes = []int{64, 128}
	case p.Backend == Flash && !p.decodes():
		sizes = []int{64}
	}
	for _, q := range sizes {
		for _, kv := range sizes {
			tiles = append(tiles, Tile{Q: q, KV: kv})
		}
	}
	return tiles
}

// WithTile returns p with its tile set.
func (p Problem) WithTile(t Tile) Problem {
	p.BlockQ, p.BlockKV, p.Stages = t.Q, t.KV, t.Stages
	return p
}

// LeavesTileOpen reports whether p suits a kernel that has its own tiles: it
// asks for auto, or for the default, which every cell has unless it says otherwise.
func (p Problem) LeavesTileOpen() bool {
	return isOpen(p.BlockQ) && isOpen(p.BlockKV) && p.Stages == Auto
}

func isOpen(size int) bool { return size == Auto || size == DefaultBlock }

// tile returns the best of the compiled tiles that p's settings allow.
func (p Problem) tile(d Device) (Tile, error) {
	asked, compiled := Tile{p.BlockQ, p.BlockKV, p.Stages}, p.Tiles()
	switch {
	case p.Stages != Auto && p.Backend != FlashHopper:
		return Tile{}, unsupported("only %s has a choice of stages", FlashHopper)
	case len(compiled) == 0 && !p.LeavesTileOpen():
		return Tile{}, unsupported("block_q and block_kv size the tiles of mem_efficient, flash_hopper and flash's prefill; this kernel has fixed tiles, and runs with both at %d or auto", DefaultBlock)
	case len(compiled) == 0:
		return Tile{}, nil
	}
	allows := func(setting, size int) bool {
		return setting == Auto || setting == size || p.Backend == FlashHopper && isOpen(setting)
	}
	allowed := slices.DeleteFunc(slices.Clone(compiled), func(t Tile) bool {
		return !allows(asked.Q, t.Q) || !allows(asked.KV, t.KV) || !allows(asked.Stages, t.Stages)
	})
	if len(allowed) == 0 {
		return Tile{}, unsupported("%s at head_dim %d is compiled for block_q × block_kv of %s, not %s", p.Backend, p.HeadDim, oneOf(compiled), asked)
	}
	best := p.preferredTile(d)
	distance := func(t Tile) int { return max(t.Q-best.Q, best.Q-t.Q) + max(t.KV-best.KV, best.KV-t.KV) }
	return slices.MinFunc(allowed, func(a, b Tile) int { return cmp.Compare(distance(a), distance(b)) }), nil
}

// preferredTile rests on counts, and on what FlashAttention chooses. No timing has confirmed it.
func (p Problem) preferredTile(d Device) Tile {
	fillsGPU := func(queries int) bool {
		return p.QueryLen > queries/2 && p.Batch*p.Heads*ceilDiv(p.QueryLen, queries) >= d.SMs
	}
	switch p.Backend {
	case FlashHopper:
		// A narrow head has less to multiply for each exponential, so it takes a third consumer to hide them.
		if p.HeadDim <= 64 && p.QueryLen >= 1024 && fillsGPU(192) {
			return Tile{Q: 192, KV: 128}
		}
		// Wider tiles spend less on barriers, but waste more on the diagonal.
		if p.HeadDim > 64 && !p.Causal && p.KVLen >= 2048 {
			return Tile{Q: 128, KV: 176}
		}
		return Tile{Q: 128, KV: 128}
	case Flash:
		// Warps of 32 queries read shared memory 40% less for each MMA. That pays
		// only if an SM holds two such blocks: one, of four warps, hides no latency.
		tall := p.WithTile(Tile{Q: 128, KV: 64})
		if tall.flashWarps() == 4 && d.blocksPerSM(tall.blockSharedBytes()) >= 2 && fillsGPU(tall.BlockQ) {
			return Tile{Q: tall.BlockQ, KV: tall.BlockKV}
		}
	}
	return Tile{Q: DefaultBlock, KV: DefaultBlock}
}
