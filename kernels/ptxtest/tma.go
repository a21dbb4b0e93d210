package ptxtest

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/kernels"
)

// tensorMap stands in for the driver's opaque CUtensorMap, for elements of 16 bits.
// Dimensions past the tensor's rank have size 1.
type tensorMap struct {
	Address uint64
	// The host may change the second word, as it may the driver's.
	_                   uint64
	Mark, Rank, Span    uint8
	Sizes, Strides, Box [3]uint64
}

const (
	tensorMapMark      = 0x7a
	tensorElementBytes = 2
)

// EncodeTensorMap does for the interpreter what cuTensorMapEncodeTiled does for
// a GPU, and refuses what cuda.h says that it does.
func EncodeTensorMap(t kernels.TensorMap, address uint64) ([]byte, error) {
	rank := len(t.Sizes)
	m := tensorMap{Address: address, Mark: tensorMapMark, Rank: uint8(rank), Span: uint8(max(t.SwizzleBytes, chunkBytes)), Sizes: [3]uint64{1, 1, 1}, Box: [3]uint64{1, 1, 1}}
	if rank < 1 || rank > len(m.Sizes) || len(t.Strides) != rank-1 || len(t.Box) != rank || address%16 != 0 {
		return nil, fmt.Errorf("no tensor map has %d sizes, %d strides and a box of %d at %#x", rank, len(t.Strides), len(t.Box), address)
	}
	m.Strides[0] = tensorElementBytes
	copy(m.Sizes[:], t.Sizes)
	copy(m.Strides[1:], t.Strides)
	for i, size := range t.Sizes {
		m.Box[i] = uint64(t.Box[i])
		switch stride := m.Strides[i]; {
		case size < 1 || size > 1<<32 || t.Box[i] < 1 || t.Box[i] > 256:
			return nil, fmt.Errorf("a dimension of %d with a box of %d is not allowed", size, t.Box[i])
		case i > 0 && (stride%16 != 0 || stride >= 1<<40 || stride < m.Strides[i-1]*m.Sizes[i-1]):
			return nil, fmt.Errorf("a stride of %d bytes is not allowed", stride)
		}
	}
	// cuda.h allows a row narrower than the swizzle too, whose layout no test has seen.
	if row := int(t.Box[0]) * tensorElementBytes; row%16 != 0 || t.SwizzleBytes != 0 && (row != t.SwizzleBytes || !slices.Contains([]int{32, 64, 128}, row)) {
		return nil, fmt.Errorf("a box's row of %d bytes does not go with a swizzle of %d", row, t.SwizzleBytes)
	}
	encoded := make([]byte, kernels.TensorMapBytes)
	_, err := binary.Encode(encoded, binary.LittleEndian, m)
	return encoded, err
}

// swizzle permutes the chunks within each span of bytes. It goes by the whole
// address, so a tile has to start where the pattern does.
func swizzle(address, span uint32) uint32 { return address ^ address>>7&(span/chunkBytes-1)<<4 }

// copyTensor is TMA's copy of a box from global to shared memory. The bytes
// arrive at once, but whoever touches them has to know that the mbarrier's phase is over.
func (c *compiler) copyTensor() action {
	c.allow("async", "bulk", "tensor", "1d", "2d", "3d", "tile", "shared::cluster", "shared::cta", "global", "mbarrier::complete_tx::bytes", "L2::cache_hint")
	parts := splitOperands(strings.Trim(c.text(1), "[]"))
	if len(parts) != 2 || len(c.operands) < 3 {
		return nil
	}
	to, described, corner, reportTo := c.address(0), c.register(parts[0]), c.registersIn(parts[1]), c.address(2)
	return func(w *warp) {
		for lane := range w.active.each {
			var m tensorMap
			at := w.registers[described][lane]
			if checkAlignment(at, 64); at&^(1<<32-1) != paramWindow {
				failf("the interpreter takes a tensor map only as a parameter, by its generic address")
			}
			_, err := binary.Decode(within(w.params, "param", at, kernels.TensorMapBytes), binary.LittleEndian, &m)
			if err != nil || m.Mark != tensorMapMark || int(m.Rank) != len(corner) {
				failf("the operand is no tensor map of %d dimensions", len(corner))
			}
			var first [3]int64
			for i, r := range corner {
				first[i] = int64(int32(w.registers[r][lane]))
			}
			checkAlignment(to.of(w, lane), 128)
			w.copyBox(lane, &m, first, uint32(to.of(w, lane)), w.mbarrierAt(lane, reportTo.of(w, lane)))
		}
	}
}

func (w *warp) copyBox(lane int, m *tensorMap, first [3]int64, to uint32, b *mbarrier) {
	const perChunk = chunkBytes / tensorElementBytes
	elements := m.Box[0] * m.Box[1] * m.Box[2]
	if first[0]%perChunk != 0 {
		failf("misaligned: a box starts at column %d", first[0])
	}
	for i := uint64(0); i < elements; i += perChunk {
		at := uint64(swizzle(to+uint32(i)*tensorElementBytes, uint32(m.Span)))
		chunk := w.accessShared(lane, at, chunkBytes, writing, async)
		for j := range uint64(chunkBytes) {
			w.shared.history[at+j] = byteHistory{writer: b.agent, writtenAt: b.phase + 1}
		}
		// What lies outside the tensor is zeros, and counts as copied.
		clear(chunk)
		column, row, plane := uint64(first[0])+i%m.Box[0], uint64(first[1])+i/m.Box[0]%m.Box[1], uint64(first[2])+i/m.Box[0]/m.Box[1]
		if column < m.Sizes[0] && row < m.Sizes[1] && plane < m.Sizes[2] {
			size := int(min(perChunk, m.Sizes[0]-column)) * tensorElementBytes
			copy(chunk, w.accessGlobal(m.Address+column*m.Strides[0]+row*m.Strides[1]+plane*m.Strides[2], size, reading))
		}
	}
	b.bytes -= int(elements) * tensorElementBytes
	w.progressed = true
	b.settle()
}
