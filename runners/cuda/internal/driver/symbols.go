package driver

import (
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
)

// A result is a CUresult, and a handle a pointer that only the driver follows.
type (
	result = int32
	handle = uintptr
)

// Values of cuda.h's enums. A test holds them, and the table below, against that header.
const (
	errorOutOfMemory           = 2
	errorNoDevice              = 100
	errorUnsupportedPTXVersion = 222
	errorNotReady              = 600

	attributeMultiprocessorCount    = 16
	attributeComputeMode            = 20
	attributeL2CacheSize            = 38
	attributeComputeCapabilityMajor = 75
	attributeComputeCapabilityMinor = 76
	attributeMaxSharedPerBlockOptIn = 97

	computeModeDefault = 0

	functionMaxDynamicSharedBytes = 8

	jitErrorLogBuffer     = 5
	jitErrorLogBufferSize = 6

	streamDefault = 0
	eventDefault  = 0

	tensorMapUint16       = 1
	tensorMapNoInterleave = 0
	tensorMapPromoteTo128 = 2
	tensorMapFillZeros    = 0
	tensorMapAlignment    = 64
)

// tensorMapSwizzles is CUtensorMapSwizzle, by the bytes that a swizzle spans.
var tensorMapSwizzles = map[int]int32{0: 0, 32: 1, 64: 2, 128: 3}

// An api holds the driver's functions.
type api struct {
	driverGetVersion func(version *int32) result
	getErrorName     func(code result, name *unsafe.Pointer) result
	getErrorString   func(code result, text *unsafe.Pointer) result
	init             func(flags uint32) result

	deviceGetCount     func(count *int32) result
	deviceGet          func(device *int32, ordinal int32) result
	deviceGetName      func(name *byte, size, device int32) result
	deviceGetAttribute func(value *int32, attribute, device int32) result
	deviceTotalMem     func(bytes *uint64, device int32) result

	primaryCtxRetain func(context *handle, device int32) result
	ctxSetCurrent    func(context handle) result

	memGetInfo func(free, total *uint64) result
	memAlloc   func(address *uint64, bytes uint64) result
	memFree    func(address uint64) result
	memcpyHtoD func(to uint64, from *byte, bytes uint64) result
	memcpyDtoH func(to *byte, from, bytes uint64) result
	memsetD8   func(to uint64, value uint8, bytes uint64) result

	moduleLoadDataEx  func(module *handle, image *byte, options uint32, names *int32, values *uintptr) result
	moduleGetFunction func(function *handle, module handle, name string) result
	funcSetAttribute  func(function handle, attribute, value int32) result
	launchKernel      func(function handle, gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes uint32, stream handle, parameters, extra *unsafe.Pointer) result

	streamCreate      func(stream *handle, flags uint32) result
	streamSynchronize func(stream handle) result
	eventCreate       func(event *handle, flags uint32) result
	eventRecord       func(event, stream handle) result
	eventQuery        func(event handle) result
	eventElapsedTime  func(milliseconds *float32, start, end handle) result

	tensorMapEncodeTiled func(encoded unsafe.Pointer, element int32, rank uint32, address uint64, sizes, strides *uint64, box, steps *uint32,
		interleave, swizzle, promotion, fill int32) result
}

// symbols names each function as cuda.h does after its macros. The library keeps
// the names without _v2 for old programs, and those take 32-bit sizes.
func (a *api) symbols() map[string]any {
	return map[string]any{
		"cuDriverGetVersion": &a.driverGetVersion, "cuGetErrorName": &a.getErrorName, "cuGetErrorString": &a.getErrorString, "cuInit": &a.init,

		"cuDeviceGetCount": &a.deviceGetCount, "cuDeviceGet": &a.deviceGet, "cuDeviceGetName": &a.deviceGetName,
		"cuDeviceGetAttribute": &a.deviceGetAttribute, "cuDeviceTotalMem_v2": &a.deviceTotalMem,
		"cuDevicePrimaryCtxRetain": &a.primaryCtxRetain, "cuCtxSetCurrent": &a.ctxSetCurrent,

		"cuMemGetInfo_v2": &a.memGetInfo, "cuMemAlloc_v2": &a.memAlloc, "cuMemFree_v2": &a.memFree,
		"cuMemcpyHtoD_v2": &a.memcpyHtoD, "cuMemcpyDtoH_v2": &a.memcpyDtoH, "cuMemsetD8_v2": &a.memsetD8,

		"cuModuleLoadDataEx": &a.moduleLoadDataEx, "cuModuleGetFunction": &a.moduleGetFunction,
		"cuFuncSetAttribute": &a.funcSetAttribute, "cuLaunchKernel": &a.launchKernel,

		"cuStreamCreate": &a.streamCreate, "cuStreamSynchronize": &a.streamSynchronize,
		"cuEventCreate": &a.eventCreate, "cuEventRecord": &a.eventRecord, "cuEventQuery": &a.eventQuery, "cuEventElapsedTime": &a.eventElapsedTime,

		"cuTensorMapEncodeTiled": &a.tensorMapEncodeTiled,
	}
}

// bind asks for the version first, so that an old driver is told to be old and
// not to lack some symbol.
func bind(library handle) (_ *api, version int, _ error) {
	a := &api{}
	symbols := a.symbols()
	register := func(name string) error {
		address, err := purego.Dlsym(library, name)
		if err != nil {
			return &Unavailable{fmt.Sprintf("%s has no %s; reinstall the NVIDIA driver", libraryName, name)}
		}
		purego.RegisterFunc(symbols[name], address)
		return nil
	}
	if err := register("cuDriverGetVersion"); err != nil {
		return nil, 0, err
	}
	var reported int32
	if a.driverGetVersion(&reported) != 0 {
		return nil, 0, &Unavailable{libraryName + " does not tell its version, like the stub in a CUDA toolkit; install the NVIDIA driver, and keep lib/stubs out of LD_LIBRARY_PATH"}
	}
	if reported < oldestVersion {
		return nil, 0, &Unavailable{fmt.Sprintf("the NVIDIA driver supports CUDA %s, and the kernels need %s; install driver 550 or later", versionName(int(reported)), versionName(oldestVersion))}
	}
	for name := range symbols {
		if err := register(name); err != nil {
			return nil, 0, err
		}
	}
	return a, int(reported), nil
}

func versionName(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }
