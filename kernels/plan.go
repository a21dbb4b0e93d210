package kernels

import (
	"encoding/binary"
	"math"
)

// Plan is work for a GPU. To execute it, allocate and fill the buffers, then
// make the launches in order on one stream. The launches may be repeated.
type Plan struct {
	Buffers  []Buffer
	Launches []Launch
	// Tile is zero for a kernel with no choice of tiles.
	Tile Tile
	// Splits is how many ranges the keys are cut into, or 0 for a kernel that never cuts them.
	Splits int
}

// Buffer is an allocation on the device, aligned to 256 bytes.
type Buffer struct {
	Name  string
	Bytes int64
	// Fill writes to dst the buffer's first contents, from any byte offset. It
	// is nil for scratch space, which the kernels write before they read it.
	Fill func(dst []byte, offset int64)
}

// Launch is one call of a kernel.
type Launch struct {
	// Entry names the kernel, and [PTX] returns the module that holds it.
	Entry       string
	Grid, Block [3]int
	// SharedBytes is dynamic shared memory. Past 48 KB the driver wants the
	// function's attribute MAX_DYNAMIC_SHARED_SIZE_BYTES raised first.
	SharedBytes int
	Args        []Arg
}

// Arg is a kernel's argument: the address of the named buffer, or else Value.
type Arg struct {
	Buffer string
	Value  []byte
	// Map, if set, is passed in place of the address, as the driver encodes it.
	Map *TensorMap
}

// TensorMap describes a buffer of 16-bit elements to TMA. Dimensions are listed
// innermost first. What lies outside them reads as zeros.
type TensorMap struct {
	Sizes []uint64
	// Strides are in bytes, for each dimension but the first.
	Strides []uint64
	// Box is the size of one copy.
	Box []uint32
	// SwizzleBytes is 32, 64 or 128, or 0 for none.
	SwizzleBytes int
}

// TensorMapBytes is the size of an encoded [TensorMap].
const TensorMapBytes = 128

// Pointer is the address of a buffer.
func Pointer(buffer string) Arg { return Arg{Buffer: buffer} }

// Int is a C int.
func Int(n int) Arg { return value(int32(n)) }

// Float is a C float.
func Float(x float64) Arg { return value(float32(x)) }

// value passes a number, or a struct of numbers that C lays out without padding.
func value(v any) Arg {
	encoded, err := binary.Append(nil, binary.LittleEndian, v)
	if err != nil {
		panic(err) // v's type has no fixed size
	}
	return Arg{Value: encoded}
}

// Bytes is the device memory that the plan takes.
func (plan *Plan) Bytes() int64 {
	var total int64
	for _, b := range plan.Buffers {
		total += b.Bytes
	}
	return total
}

// maxIndex bounds what the kernels count in an int: blocks, and rows of a tensor.
const maxIndex = math.MaxInt32

// product multiplies sizes. It saturates far above any device's memory, and
// low enough that a few such sizes can be added.
func product(factors ...int) int64 {
	total := 1.0
	for _, f := range factors {
		total *= float64(f)
	}
	return int64(min(total, 1<<59))
}

func launch(entry string, blocks, threads, sharedBytes int, args ...Arg) Launch {
	return Launch{entry, [3]int{blocks, 1, 1}, [3]int{threads, 1, 1}, sharedBytes, args}
}

// Plan returns the work that computes p on a device. The error is a
// *[SettingError] if p is wrong, and an *[Unsupported] if the backend or the
// device cannot run it.
func (p Problem) Plan(d Device) (*Plan, error) {
	plan, err := p.plan(d)
	if err != nil {
		return nil, err
	}
	if err := d.runs(p.Precision); err != nil {
		return nil, err
	}
	if p.Backend == FlashHopper && d.Capability != 0 && d.Capability != hopperCapability {
		return nil, unsupported("flash_hopper needs wgmma, which only compute capability 9.0 has (H100, H200), and this GPU has %d.%d; flash runs here", d.Capability/10, d.Capability%10)
	}
	if err := d.Holds(plan); err != nil {
		return nil, err
	}
	if rows := max(p.queryRows(), p.Resolved().cacheRows()); rows > maxIndex {
		return nil, unsupported("a tensor has %d rows, and the kernels index at most %d", rows, maxIndex)
	}
	return plan, nil
}

// Memory is the number of bytes that p needs on a device, whether or not they fit.
func (p Problem) Memory(d Device) (int64, error) {
	plan, err := p.plan(d)
	if err != nil {
		return 0, err
	}
	return plan.Bytes(), nil
}

func (p Problem) plan(d Device) (*Plan, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	p, d = p.Resolved(), d.withDefaults()
	if err := p.supported(); err != nil {
		return nil, err
	}
	tile, err := p.tile(d)
	if err != nil {
		return nil, err
	}
	p = p.WithTile(tile)
	plan := &Plan{Buffers: p.Tensors(), Tile: tile}
	switch {
	case p.Backend == FlashHopper:
		p.planHopper(plan, d)
	case p.Backend == Math:
		p.planMath(plan)
	case p.Backend == MemEfficient:
		p.planMemEfficient(plan)
	case p.decodes():
		p.planDecode(plan, d)
	default:
		p.planFlash(plan, d)
	}
	return plan, nil
}
