package child

import (
	"encoding/binary"
	"runtime"
	"slices"
	"sync"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/runners/cuda/internal/driver"
)

// chunkBytes bounds the host memory that a tensor of any size takes.
const chunkBytes = 32 << 20

// A gpu executes plans.
type gpu struct {
	*driver.Context
	// modules holds what has been compiled, by its text.
	modules map[string]*driver.Module
	// flush is nil until something is timed.
	flush *loaded
}

func newGPU(device *driver.Device) (*gpu, error) {
	context, err := device.NewContext()
	if err != nil {
		return nil, err
	}
	return &gpu{Context: context, modules: map[string]*driver.Module{}}, nil
}

// asItIsNow describes the GPU with the memory that is free.
func (g *gpu) asItIsNow() (kernels.Device, error) {
	device := DeviceOf(g.Properties)
	free, err := g.FreeBytes()
	device.MemoryBytes = max(free, 1) // 0 would be unknown
	return device, err
}

// A loaded plan has its buffers on the GPU.
type loaded struct {
	gpu      *gpu
	buffers  map[string]buffer
	launches []driver.Launch
}

type buffer struct {
	address uint64
	bytes   int64
}

// load takes each kernel's PTX from source.
func (g *gpu) load(plan *kernels.Plan, source func(entry string) (string, error)) (_ *loaded, err error) {
	l := &loaded{gpu: g, buffers: map[string]buffer{}}
	defer func() {
		if err != nil {
			l.free()
		}
	}()
	// What does not fit or compile is found out before any time goes into filling.
	for _, b := range plan.Buffers {
		address, err := g.Alloc(b.Bytes)
		if err != nil {
			return nil, err
		}
		l.buffers[b.Name] = buffer{address, b.Bytes}
	}
	for _, launch := range plan.Launches {
		prepared, err := l.prepare(launch, source)
		if err != nil {
			return nil, err
		}
		l.launches = append(l.launches, prepared)
	}
	for _, b := range plan.Buffers {
		if err := l.fill(b); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func (l *loaded) prepare(launch kernels.Launch, source func(entry string) (string, error)) (driver.Launch, error) {
	prepared := driver.Launch{Entry: launch.Entry, SharedBytes: uint32(launch.SharedBytes)}
	for i := range 3 {
		prepared.Grid[i], prepared.Block[i] = uint32(launch.Grid[i]), uint32(launch.Block[i])
	}
	for _, argument := range launch.Args {
		value, err := l.valueOf(argument)
		if err != nil {
			return prepared, err
		}
		prepared.Arguments = append(prepared.Arguments, value)
	}
	ptx, err := source(launch.Entry)
	if err != nil {
		return prepared, err
	}
	if l.gpu.modules[ptx] == nil {
		if l.gpu.modules[ptx], err = l.gpu.Load(ptx); err != nil {
			return prepared, err
		}
	}
	return l.gpu.modules[ptx].Prepare(prepared)
}

func (l *loaded) valueOf(argument kernels.Arg) ([]byte, error) {
	switch address := l.buffers[argument.Buffer].address; {
	case argument.Map != nil:
		return l.gpu.EncodeTensorMap(*argument.Map, address)
	case argument.Buffer != "":
		return binary.LittleEndian.AppendUint64(nil, address), nil
	}
	return argument.Value, nil
}

// notANumber in every byte is a NaN in every precision.
const notANumber = 0xff

func (l *loaded) fill(b kernels.Buffer) error {
	address := l.buffers[b.Name].address
	if b.Fill == nil {
		// Fresh memory is often zero, which would hide a read that comes before the write.
		return l.gpu.Fill(address, notANumber, b.Bytes)
	}
	chunk := make([]byte, min(b.Bytes, chunkBytes))
	for offset := int64(0); offset < b.Bytes; offset += chunkBytes {
		chunk = chunk[:min(b.Bytes-offset, chunkBytes)]
		var fillers sync.WaitGroup
		at := offset
		for part := range slices.Chunk(chunk, chunkBytes/runtime.GOMAXPROCS(0)+1) {
			from := at
			fillers.Go(func() { b.Fill(part, from) })
			at += int64(len(part))
		}
		fillers.Wait()
		if err := l.gpu.Write(address+uint64(offset), chunk); err != nil {
			return err
		}
	}
	return nil
}

func (l *loaded) free() {
	for _, b := range l.buffers {
		_ = l.gpu.Free(b.address) // it fails only after an error that has been reported
	}
}
