package driver

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/benchd-dev/benchd/kernels"
)

// EncodeTensorMap returns the CUtensorMap that describes memory at an address
// to TMA. A kernel takes it by value.
func (c *Context) EncodeTensorMap(m kernels.TensorMap, address uint64) ([]byte, error) {
	room := make([]byte, kernels.TensorMapBytes+tensorMapAlignment)
	encoded := room[-uintptr(unsafe.Pointer(&room[0]))%tensorMapAlignment:][:kernels.TensorMapBytes]
	steps := slices.Repeat([]uint32{1}, len(m.Sizes))
	// TMA only moves the elements, so one type serves for FP16 and BF16.
	code := c.api.tensorMapEncodeTiled(unsafe.Pointer(&encoded[0]), tensorMapUint16, uint32(len(m.Sizes)), address,
		&m.Sizes[0], unsafe.SliceData(m.Strides), &m.Box[0], &steps[0],
		tensorMapNoInterleave, tensorMapSwizzles[m.SwizzleBytes], tensorMapPromoteTo128, tensorMapFillZeros)
	// Drivers up to CUDA 13.1 set a bit that is wrong for a tensor under 128 KB. NVIDIA's CuTe clears it likewise.
	if last := len(m.Strides); c.version <= 13010 && last > 0 && m.Strides[last-1]*m.Sizes[last] < 128<<10 {
		binary.LittleEndian.PutUint64(encoded[8:], binary.LittleEndian.Uint64(encoded[8:])&^(1<<21))
	}
	return encoded, c.api.check("describing a tensor to TMA", code)
}
