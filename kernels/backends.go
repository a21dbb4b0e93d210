package kernels

import (
	"fmt"
	"math"
	"slices"
)

// This file is the host's half of the sources in cuda/: which kernel runs a
// problem, on what grid, with how much shared memory.

const (
	warpSize = 32
	// mmaRows is the height of a tensor-core tile, and so the fewest rows that a warp takes.
	mmaRows = 16
	// maxDecodeQueries is the longest query that the decode kernel takes.
	maxDecodeQueries = 16
	// maxSplits bounds the ranges that a sequence's keys are cut into.
	maxSplits = 128
)

// tileWidths are the compiled head sizes. A head runs in the narrowest that holds it.
var tileWidths = []int{64, 128, 256}

func (p Problem) tileWidth() int {
	return tileWidths[slices.IndexFunc(tileWidths, func(width int) bool { return width >= p.HeadDim })]
}

func (p Problem) tileRowBytes() int { return p.tileWidth() * p.Precision.Size() }

func (p Problem) decodes() bool {
	return (p.Backend == Flash || p.Backend == Paged) && p.QueryLen <= maxDecodeQueries
}

// supported returns why no device could run p on its backend.
func (p Problem) supported() error {
	switch paged := p.Backend == Paged; {
	case p.Backend == Flash && p.Precision == FP32:
		return unsupported("flash runs on tensor cores, which do not multiply fp32; math, mem_efficient and paged take it")
	case p.Backend == FlashHopper && p.Precision.Size() != 2:
		return unsupported("flash_hopper takes fp16 and bf16, not %s", p.Precision)
	case p.Backend == FlashHopper && p.HeadDim > 128:
		return unsupported("flash_hopper takes a head_dim of at most 128, not %d", p.HeadDim)
	case p.Ragged && !paged:
		return unsupported("%s takes sequences of one length; only paged takes ragged ones", p.Backend)
	case paged && !p.decodes():
		return unsupported("paged only decodes: query_len is %d, and it takes at most %d", p.QueryLen, maxDecodeQueries)
	case paged && p.Batch > p.MaxNumSeqs:
		return unsupported("batch is %d, and the page table holds %d sequences; raise max_num_seqs", p.Batch, p.MaxNumSeqs)
	case paged && p.KVLen > p.PageSize*p.MaxBlocksPerSeq:
		return unsupported("kv_len is %d, and the longest context is page_size %d × max_blocks_per_seq %d = %d; raise either",
			p.KVLen, p.PageSize, p.MaxBlocksPerSeq, p.PageSize*p.MaxBlocksPerSeq)
	}
	return nil
}

// shape is struct Shape of cuda/shape.cuh.
func (p Problem) shape() Arg {
	var causal int32
	if p.Causal {
		causal = 1
	}
	return value(struct {
		Batch, Heads, KVHeads, QueryLen, KVLen, Pitch, Causal int32
		ScaleLog2                                             float32
	}{
		int32(p.Batch), int32(p.Heads), int32(p.KVHeads), int32(p.QueryLen), int32(p.KVLen), int32(p.Pitch()), causal,
		float32(p.Scale * math.Log2E),
	})
}

func (p Problem) attentionArgs(more ...Arg) []Arg {
	return append([]Arg{Pointer(Q), Pointer(K), Pointer(V), Pointer(Out), p.shape()}, more...)
}

func (p Problem) planMath(plan *Plan) {
	const tileRows, tileColumns, threads = 128, 64, 128
	const sharedBytes = 2 * (tileRows + tileColumns) * 128 // two stages of rows of 128 bytes
	columns := roundUp(p.KVLen, 16)
	plan.Buffers = append(plan.Buffers,
		Buffer{Name: "scores", Bytes: product(p.queryRows(), columns, 4)},
		Buffer{Name: "weights", Bytes: product(p.queryRows(), columns, p.Precision.Size())},
		Buffer{Name: "sums", Bytes: product(p.queryRows(), 4)})
	rowTiles := p.Batch * p.KVHeads * ceilDiv(p.groupRows(), tileRows)
	entry := func(step string) string { return fmt.Sprintf("math_%s_%s", step, p.Precision) }
	plan.Launches = []Launch{
		launch(entry("scores"), rowTiles*ceilDiv(columns, tileColumns), threads, sharedBytes,
			Pointer(Q), Pointer(K), Pointer("scores"), p.shape()),
		launch(entry("softmax"), p.queryRows(), threads, 0,
			Pointer("scores"), Pointer("weights"), Pointer("sums"), p.shape()),
		launch(entry("values"), rowTiles*ceilDiv(p.Pitch(), tileColumns), threads, sharedBytes,
			Pointer("weights"), Pointer("sums"), Pointer(V), Pointer(Out), p.shape()),
	}
}

// blockSharedBytes holds a tile each of Q, K and V, and later the output in their place.
func (p Problem) blockSharedBytes() int {
	return max((p.BlockQ+2*p.BlockKV)*p.tileRowBytes(), p.BlockQ*p.tileWidth()*p.Precision.Output().Size())
}

func (p Problem) planMemEfficient(plan *Plan) {
	plan.Launches = []Launch{launch(fmt.Sprintf("mem_efficient_%s_d%d", p.Precision, p.tileWidth()),
		p.Batch*p.Heads*ceilDiv(p.QueryLen, p.BlockQ), p.BlockQ/mmaRows*warpSize, p.blockSharedBytes(),
		p.attentionArgs(Int(p.BlockKV))...)}
}

func (p Problem) flashWarps() int {
	if p.BlockQ == 128 && (p.BlockKV == 128 || p.Precision == FP8 && p.tileWidth() == 128) {
		return 8
	}
	return 4
}

// headsTogether is how many heads keep their K and V in half of L2.
func (p Problem) headsTogether(d Device) int {
	kvHeads := max(1, int(d.L2Bytes/2/product(2, p.KVLen, p.Pitch(), p.Precision.Size())))
	return min(kvHeads*(p.Heads/p.KVHeads), p.Batch*p.Heads)
}

func (p Problem) planFlash(plan *Plan, d Device) {
	// An SM has registers for eight such warps.
	resident := min(8/p.flashWarps(), max(1, d.blocksPerSM(p.blockSharedBytes())))
	blocks := p.Batch * p.Heads * ceilDiv(p.QueryLen, p.BlockQ)
	ranges := 1
	// This is kSplits.
	if p.BlockQ == 64 && p.BlockKV == 64 && (p.Precision != FP8 || p.tileWidth() < 256) {
		ranges = p.splitPrefill(blocks, resident*d.SMs)
	}
	flash := launch(fmt.Sprintf("flash_%s_d%d_q%d_kv%d", p.Precision, p.tileWidth(), p.BlockQ, p.BlockKV),
		blocks, p.flashWarps()*warpSize, p.blockSharedBytes(), p.attentionArgs(Int(p.headsTogether(d)), partialsOf(ranges))...)
	flash.Grid[1] = ranges
	plan.Launches = []Launch{flash}
	p.planCombine(plan, ranges)
}

// splitPrefill returns how many ranges of keys fill a GPU that runs so many
// blocks at once. A range has to be long enough to pay for merging it.
func (p Problem) splitPrefill(blocks, slots int) int {
	const leastKeys = 256
	return max(1, min(slots/blocks, p.KVLen/leastKeys, maxSplits))
}

const partials = "partial"

// partialsOf is where a kernel leaves the results of its ranges of keys: null if it has one.
func partialsOf(ranges int) Arg {
	if ranges == 1 {
		return value(uint64(0))
	}
	return Pointer(partials)
}

// planCombine merges those results.
func (p Problem) planCombine(plan *Plan, ranges int) {
	if plan.Splits = ranges; ranges == 1 {
		return
	}
	plan.Buffers = append(plan.Buffers, Buffer{Name: partials, Bytes: product(p.queryRows(), ranges, p.Pitch()+4, 4)})
	plan.Launches = append(plan.Launches, launch("combine_"+string(p.Precision), p.queryRows(), ceilDiv(p.Pitch(), 16)*warpSize, 0,
		Pointer(partials), Pointer(Out), Int(ranges), Int(p.Pitch())))
}

func (p Problem) planDecode(plan *Plan, d Device) {
	const warps = 4
	slices, stages := 4, 2
	switch p.tileWidth() {
	case 64:
		stages = 3
	case 256:
		slices = 2
	}
	tileKeys := slices * 32 / p.Precision.Size()
	rowWarps := 1
	for rowWarps < warps && rowWarps*mmaRows < p.groupRows() {
		rowWarps *= 2
	}
	tiles := (stages*2*tileKeys + rowWarps*mmaRows) * p.tileRowBytes()
	merge := warps * mmaRows * (p.tileWidth() + 4) * 4
	sharedBytes := max(tiles, merge)

	blocks := p.Batch * p.KVHeads * ceilDiv(p.groupRows(), rowWarps*mmaRows)
	// Two blocks on an SM have enough loads in flight to saturate memory.
	slots := d.SMs * min(2, max(1, d.SharedPerBlock/sharedBytes))
	splits, splitTiles := splitKeys(blocks, slots, ceilDiv(p.KVLen, tileKeys), p.Ragged)

	null := value(uint64(0))
	table, lengths, pageSize := null, null, p.KVLen
	// An unpaged sequence is one page, too long for the reciprocal to be exact. With 0, every token is on it.
	var reciprocal uint64
	if p.Backend == Paged {
		table, lengths, pageSize = Pointer(pageTable), Pointer(seqLens), p.PageSize
		reciprocal = uint64(ceilDiv(1<<40, pageSize))
	}
	// struct Split and struct Pages of cuda/decode.cu.
	split := value([3]int32{int32(splits), int32(splitTiles * tileKeys), int32(rowWarps)})
	pages := value(struct {
		Reciprocal        uint64
		Size, PerSequence int32
	}{reciprocal, int32(pageSize), int32(p.MaxBlocksPerSeq)})
	plan.Launches = []Launch{launch(fmt.Sprintf("decode_%s_d%d", p.Precision, p.tileWidth()), blocks*splits, warps*warpSize, sharedBytes,
		p.attentionArgs(partialsOf(splits), split, table, lengths, pages)...)}
	p.planCombine(plan, splits)
}

// splitKeys cuts a sequence's tiles into the ranges that should finish soonest,
// when each range multiplies the blocks and only so many run at once.
func splitKeys(blocks, slots, tiles int, ragged bool) (splits, tilesEach int) {
	// What filling the pipeline and merging cost a block, in tiles.
	const overhead = 1
	best := math.Inf(1)
	for wanted := 1; wanted <= min(tiles, maxSplits); wanted++ {
		each := ceilDiv(tiles, wanted)
		n := ceilDiv(tiles, each)
		busy := blocks * n
		if ragged {
			busy = ceilDiv(busy, 2) // half the ranges lie past their sequence's end
		}
		// More ranges must pay for the second kernel and its traffic.
		if cost := float64(ceilDiv(busy, slots) * (each + overhead)); cost < 0.95*best {
			best, splits, tilesEach = cost, n, each
		}
	}
	return splits, tilesEach
}
