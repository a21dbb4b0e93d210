package kernels

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
)

// This file is the host's half of cuda/flash_hopper.cu.

const (
	// hopperCapability is the only one with wgmma: later GPUs have other instructions.
	hopperCapability = 90
	groupThreads     = 4 * warpSize
	groupRows        = 64
	// A tile lies in panels of this many bytes a row, and starts at a multiple of swizzleBytes.
	panelBytes   = 128
	swizzleBytes = 8 * panelBytes
)

// hopperWork is struct Work.
type hopperWork struct {
	Head, KVHead, FirstQuery, LastTileKey, Tiles, Range int32
	_                                                   [2]int32
}

func (p Problem) planHopper(plan *Plan, d Device) {
	pieces := p.Batch * p.Heads * ceilDiv(p.QueryLen, p.BlockQ)
	ranges := p.splitPrefill(pieces, d.SMs)
	blocks := min(pieces*ranges, d.SMs)
	// Planning alone must stay cheap, whatever the size of the problem.
	lists := sync.OnceValues(func() ([]hopperWork, []int) { return p.schedule(d, blocks, ranges) })
	workBytes := binary.Size(hopperWork{})
	plan.Buffers = append(plan.Buffers,
		Buffer{"work", product(pieces*ranges+blocks, workBytes), fillRecords(workBytes, func(record []byte, i int) {
			work, _ := lists()
			copy(record, value(work[i]).Value)
		})},
		Buffer{"lists", product(blocks, 4), fillInts(func(block int) int {
			_, starts := lists()
			return starts[block]
		})})

	tensor := func(buffer string, heads, length, boxRows int) Arg {
		rowBytes := uint64(p.Pitch() * p.Precision.Size())
		return Arg{Buffer: buffer, Map: &TensorMap{
			Sizes: []uint64{uint64(p.Pitch()), uint64(length), uint64(p.Batch * heads)}, Strides: []uint64{rowBytes, rowBytes * uint64(length)},
			Box: []uint32{uint32(panelBytes / p.Precision.Size()), uint32(boxRows), 1}, SwizzleBytes: panelBytes,
		}}
	}
	const barrierPairBytes = 16
	sharedBytes := swizzleBytes + (p.BlockQ+2*p.Stages*p.BlockKV)*p.tileRowBytes() + (1+2*p.Stages)*barrierPairBytes + workBytes
	plan.Launches = []Launch{launch(fmt.Sprintf("flash_hopper_%s_d%d_q%d_kv%d_s%d", p.Precision, p.tileWidth(), p.BlockQ, p.BlockKV, p.Stages),
		blocks, (p.BlockQ/groupRows+1)*groupThreads, sharedBytes,
		tensor(Q, p.Heads, p.QueryLen, p.BlockQ), tensor(K, p.KVHeads, p.KVLen, p.BlockKV), tensor(V, p.KVHeads, p.KVLen, p.BlockKV),
		Pointer(Out), p.shape(), Pointer("work"), Pointer("lists"), partialsOf(ranges), Int(ranges))}
	p.planCombine(plan, ranges)
}

// schedule gives each piece of work to the block that would be free first. Within
// the heads that share L2 the longest go first, so the short ones even out the
// end. It returns the blocks' lists end to end, and where each starts.
func (p Problem) schedule(d Device, blocks, ranges int) (all []hopperWork, starts []int) {
	// What starting and ending a piece cost, in tiles.
	const overhead = 1
	lists, loads := make([][]hopperWork, blocks), make([]int, blocks)
	heads, together := p.Batch*p.Heads, p.headsTogether(d)
	for first := 0; first < heads; first += together {
		var pieces []hopperWork
		for query := 0; query < p.QueryLen; query += p.BlockQ {
			tiles := ceilDiv(p.visibleKeys(0, min(query+p.BlockQ, p.QueryLen)-1), p.BlockKV)
			each := max(1, ceilDiv(tiles, ranges))
			for part := range ranges {
				// A range with no keys gets a tile that the mask hides whole, and so its zeros.
				count := max(1, min(each, tiles-part*each))
				for head := first; head < min(first+together, heads); head++ {
					pieces = append(pieces, hopperWork{
						Head: int32(head), KVHead: int32(head / (p.Heads / p.KVHeads)), FirstQuery: int32(query),
						LastTileKey: int32((part*each + count - 1) * p.BlockKV), Tiles: int32(count), Range: int32(part),
					})
				}
			}
		}
		slices.SortStableFunc(pieces, func(a, b hopperWork) int { return cmp.Compare(b.Tiles, a.Tiles) })
		for _, piece := range pieces {
			block := slices.Index(loads, slices.Min(loads))
			lists[block] = append(lists[block], piece)
			loads[block] += int(piece.Tiles) + overhead
		}
	}
	for _, list := range lists {
		starts = append(starts, len(all))
		all = append(append(all, list...), hopperWork{})
	}
	return all, starts
}
