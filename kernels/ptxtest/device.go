// Package ptxtest interprets PTX on the CPU, so that tests can run the shipped
// kernels without a GPU. It is for tests only, and says nothing about time.
//
// It is stricter than a GPU. These are errors, with the line of PTX at fault:
// an access out of bounds or misaligned, a race in shared memory, a touch of
// what cp.async, TMA or wgmma has not been waited for, a missing fence, and a
// barrier that cannot complete.
// Fresh memory and registers hold NaN.
//
// To read it, start with parse.go (text to statements), compile.go (statements
// to Go functions) and warp.go (who runs next). The instructions are in
// integer.go, float.go, memory.go, collective.go and barriers.go, Hopper's in
// tma.go and wgmma.go, and the race detector in shared.go.
package ptxtest

import (
	"bytes"
	"fmt"
)

// Each kind of memory has its own range of generic addresses. Allocations lie
// far apart, so that running off one cannot land in another.
const (
	sharedWindow   = 1 << 32
	localWindow    = 2 << 32
	paramWindow    = 3 << 32
	allocationBits = 36
)

// Device is global memory, and runs kernels on it. It is not safe for concurrent use.
type Device struct {
	// CountOnly skips floating-point arithmetic and the contents of shared
	// memory. The results are wrong, but the counts of a kernel that does not
	// branch on its data are right, and come several times sooner.
	CountOnly bool

	allocations map[uint64]*allocation // by address >> allocationBits
	allocated   uint64
	variables   map[*variable]uint64
	nanoseconds uint64 // %globaltimer
}

type allocation struct {
	data  []byte
	reads []uint16 // of each byte, if watched
}

// NewDevice returns a device with nothing allocated.
func NewDevice() *Device {
	return &Device{allocations: map[uint64]*allocation{}, variables: map[*variable]uint64{}}
}

func poisoned(n int) []byte { return bytes.Repeat([]byte{0xff}, n) }

// Alloc returns the address of new memory, full of NaN.
func (d *Device) Alloc(size int64) uint64 {
	d.allocated++
	d.allocations[d.allocated] = &allocation{data: poisoned(int(size))}
	return d.allocated << allocationBits
}

// Free releases what Alloc returned.
func (d *Device) Free(address uint64) error {
	if _, offset, err := d.find(address, 0); err != nil || offset != 0 {
		return fmt.Errorf("%#x is not the start of an allocation", address)
	}
	delete(d.allocations, address>>allocationBits)
	return nil
}

// Bytes returns a live view of a range within one allocation.
func (d *Device) Bytes(address uint64, size int64) ([]byte, error) {
	a, offset, err := d.find(address, size)
	if err != nil {
		return nil, err
	}
	return a.data[offset : offset+size], nil
}

// WatchReads returns live counts of how often kernels read each byte of an
// allocation from now on.
func (d *Device) WatchReads(address uint64) ([]uint16, error) {
	a, _, err := d.find(address, 0)
	if err != nil {
		return nil, err
	}
	a.reads = make([]uint16, len(a.data))
	return a.reads, nil
}

func (d *Device) find(address uint64, size int64) (*allocation, int64, error) {
	a, offset := d.allocations[address>>allocationBits], int64(address%(1<<allocationBits))
	if a == nil {
		return nil, 0, fmt.Errorf("out of bounds: %#x is in no allocation", address)
	}
	if size < 0 || offset+size > int64(len(a.data)) {
		return nil, 0, fmt.Errorf("out of bounds: %d bytes at offset %d of an allocation of %d", size, offset, len(a.data))
	}
	return a, offset, nil
}

// Address returns where a module's __device__ or __constant__ variable is on this device.
func (d *Device) Address(m *Module, name string) (address uint64, size int, ok bool) {
	v := m.variables[name]
	if v == nil || !v.inGlobalMemory() {
		return 0, 0, false
	}
	return d.place(v), v.size, true
}

func (d *Device) place(v *variable) uint64 {
	if d.variables[v] == 0 {
		d.variables[v] = d.Alloc(int64(v.size))
		copy(d.allocations[d.allocated].data, v.contents())
	}
	return d.variables[v]
}

// fault is what the parser and the instructions panic with. It becomes an error
// at the package's edge, which keeps each instruction to its meaning.
type fault string

func failf(format string, args ...any) { panic(fault(fmt.Sprintf(format, args...))) }

// catch is deferred, and turns a fault into an error that starts with where it happened.
func catch(err *error, where func() string) {
	switch r := recover().(type) {
	case nil:
	case fault:
		*err = fmt.Errorf("%s: %s", where(), r)
	default:
		panic(r)
	}
}
