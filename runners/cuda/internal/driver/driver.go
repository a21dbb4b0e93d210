// Package driver calls NVIDIA's libcuda.so.1, with or without cgo. Many of its
// errors stick to the process, so only benchd's short-lived children use it.
package driver

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

const libraryName = "libcuda.so.1"

// oldestVersion is that of the toolkit which made the embedded PTX. An older driver cannot compile it.
const oldestVersion = 12040

// Unavailable says why this host cannot run CUDA at all, and what to do about it.
type Unavailable struct{ Reason string }

func (u *Unavailable) Error() string { return u.Reason }

// An Error is a call that the driver refused.
type Error struct {
	code    result
	message string
}

func (e *Error) Error() string { return e.message }

func hasCode(err error, code result) bool {
	failed, ok := errors.AsType[*Error](err)
	return ok && failed.code == code
}

// IsOutOfMemory reports whether a call failed for want of memory on the device.
func IsOutOfMemory(err error) bool { return hasCode(err, errorOutOfMemory) }

func (a *api) check(doing string, code result) error {
	if code == 0 {
		return nil
	}
	var name, text unsafe.Pointer
	if a.getErrorName(code, &name) != 0 || a.getErrorString(code, &text) != 0 {
		return &Error{code, fmt.Sprintf("%s: CUDA error %d", doing, code)}
	}
	return &Error{code, fmt.Sprintf("%s: %s (%s)", doing, unix.BytePtrToString((*byte)(text)), unix.BytePtrToString((*byte)(name)))}
}

// Properties describe a GPU.
type Properties struct {
	Name string `json:"name"`
	// Capability is 86 for compute capability 8.6.
	Capability int `json:"capability"`
	SMs        int `json:"sms"`
	// SharedBytes is the most that one block can have, if its kernel opts in.
	SharedBytes int   `json:"shared_bytes"`
	L2Bytes     int   `json:"l2_bytes"`
	MemoryBytes int64 `json:"memory_bytes"`
	// Exclusive is set if the compute mode admits one process at most, as on many clusters.
	Exclusive bool `json:"exclusive"`
	// CUDA is the newest version that the driver supports.
	CUDA string `json:"cuda"`
}

// A Device is a GPU on which nothing has been created yet.
type Device struct {
	Properties
	api     *api
	id      int32
	version int
}

// Open returns the first GPU that CUDA_VISIBLE_DEVICES shows. It takes none of the GPU's memory.
func Open() (*Device, error) {
	library, err := purego.Dlopen(libraryName, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, &Unavailable{fmt.Sprintf("the NVIDIA driver cannot be loaded (%s); install driver 550 or later, and in a container have NVIDIA_DRIVER_CAPABILITIES include compute", err)}
	}
	a, version, err := bind(library)
	if err != nil {
		return nil, err
	}
	var count int32
	if err = a.check("starting the NVIDIA driver", a.init(0)); err == nil {
		err = a.check("counting the GPUs", a.deviceGetCount(&count))
	}
	switch {
	case hasCode(err, errorNoDevice), err == nil && count == 0:
		return nil, &Unavailable{`the NVIDIA driver shows CUDA no GPU; see "benchd devices" and CUDA_VISIBLE_DEVICES`}
	case err != nil:
		return nil, err
	}
	d := &Device{api: a, version: version, Properties: Properties{CUDA: versionName(version)}}
	if err := a.check("opening the GPU", a.deviceGet(&d.id, 0)); err != nil {
		return nil, err
	}
	return d, d.describe()
}

func (d *Device) describe() (err error) {
	ask := func(code result) {
		if err == nil {
			err = d.api.check("asking about the GPU", code)
		}
	}
	attribute := func(which int32) int {
		var value int32
		ask(d.api.deviceGetAttribute(&value, which, d.id))
		return int(value)
	}
	name := make([]byte, 256)
	ask(d.api.deviceGetName(&name[0], int32(len(name)), d.id))
	name, _, _ = bytes.Cut(name, []byte{0})
	var memory uint64
	ask(d.api.deviceTotalMem(&memory, d.id))
	d.Name, d.MemoryBytes = string(name), int64(memory)
	d.Capability = 10*attribute(attributeComputeCapabilityMajor) + attribute(attributeComputeCapabilityMinor)
	d.SMs, d.L2Bytes, d.SharedBytes = attribute(attributeMultiprocessorCount), attribute(attributeL2CacheSize), attribute(attributeMaxSharedPerBlockOptIn)
	d.Exclusive = attribute(attributeComputeMode) != computeModeDefault
	return err
}
