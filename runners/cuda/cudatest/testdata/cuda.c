// A stand-in for libcuda.so.1, built against the real cuda.h, whose macros give
// the functions their versioned names. It keeps the driver's rules about
// initializing, threads and contexts. The rest goes over the socket SOCKET to the
// test's process, since a process can hold only one Go runtime.
#include <cuda.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define TRY(call) do { CUresult code = (call); if (code != CUDA_SUCCESS) return code; } while (0)
#define REQUIRE(condition, code) do { if (!(condition)) return CUDA_ERROR_##code; } while (0)

#define ERROR(name) {CUDA_ERROR_##name, "CUDA_ERROR_" #name}
static const struct { CUresult code; const char *name; } errors[] = {
    ERROR(INVALID_VALUE), ERROR(OUT_OF_MEMORY), ERROR(NOT_INITIALIZED), ERROR(NO_DEVICE), ERROR(INVALID_DEVICE),
    ERROR(INVALID_CONTEXT), ERROR(INVALID_PTX), ERROR(UNSUPPORTED_PTX_VERSION), ERROR(INVALID_HANDLE), ERROR(NOT_FOUND),
    ERROR(NOT_READY), ERROR(ILLEGAL_ADDRESS), ERROR(SYSTEM_DRIVER_MISMATCH), ERROR(DEVICE_UNAVAILABLE), ERROR(UNKNOWN),
};
#define ERRORS (sizeof errors / sizeof *errors)

static int initialized, server;
static char context;  // only its address matters
static __thread CUcontext current;

// These two are the types of the same names in server.go.
struct request { char function[32]; uint64_t numbers[10], bytes; };
struct reply { char error[32]; uint64_t number, bytes; };

static void transfer(int sending, void *data, size_t size) {
  for (ssize_t done; size > 0; data = (char *)data + done, size -= done)
    if ((done = sending ? write(server, data, size) : read(server, data, size)) <= 0) abort();
}

// forward sends the bytes in, and takes those of the reply into out.
static CUresult forward(struct request request, const void *in, uint64_t *number, void *out) {
  REQUIRE(initialized, NOT_INITIALIZED);
  REQUIRE(current, INVALID_CONTEXT);
  struct reply reply;
  transfer(1, &request, sizeof request);
  transfer(1, (void *)in, request.bytes);
  transfer(0, &reply, sizeof reply);
  transfer(0, out, reply.bytes);
  if (number) *number = reply.number;
  for (size_t i = 0; i < ERRORS; i++)
    if (!strcmp(errors[i].name + strlen("CUDA_ERROR_"), reply.error)) return errors[i].code;
  return reply.error[0] ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

#define REQUEST(name, size, ...) (struct request){name, {__VA_ARGS__}, size}
#define CALL(name, result, ...) forward(REQUEST(name, 0, __VA_ARGS__), NULL, (uint64_t *)(result), NULL)

CUresult cuGetErrorName(CUresult error, const char **name) {
  for (size_t i = 0; i < ERRORS; i++)
    if (errors[i].code == error) return *name = errors[i].name, CUDA_SUCCESS;
  return *name = NULL, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) { return *text = "the stand-in refuses", CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = VERSION, CUDA_SUCCESS; }

CUresult cuInit(unsigned flags) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  REQUIRE(flags == 0, INVALID_VALUE);
  REQUIRE(!getenv("STAND_IN_MISMATCH"), SYSTEM_DRIVER_MISMATCH);
  REQUIRE(visible && !strncmp(visible, "GPU-", 4), NO_DEVICE);  // benchd pins by UUID
  initialized = 1;
  return CUDA_SUCCESS;
}

static int is_exclusive(void) { return getenv("STAND_IN_EXCLUSIVE") != NULL; }

static CUresult is_device(CUdevice device) {
  REQUIRE(initialized, NOT_INITIALIZED);
  REQUIRE(device == 7, INVALID_DEVICE);  // a handle need not be the ordinal
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = 1, is_device(7); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return is_device(*device = ordinal + 7); }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { return snprintf(name, size, "%s", NAME), is_device(device); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { return *bytes = MEMORY, is_device(device); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = CAPABILITY / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = CAPABILITY % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = SMS; break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = L2; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = SHARED; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: *value = is_exclusive() ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return is_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *made, CUdevice device) {
  struct sockaddr_un address = {AF_UNIX, SOCKET};
  TRY(is_device(device));
  if (is_exclusive()) REQUIRE(flock(open(SOCKET ".lock", O_CREAT | O_RDWR | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB) == 0, DEVICE_UNAVAILABLE);
  server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  REQUIRE(connect(server, (struct sockaddr *)&address, sizeof address) == 0, UNKNOWN);
  *made = (CUcontext)&context;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext next) {
  REQUIRE(next == (CUcontext)&context, INVALID_CONTEXT);
  current = next;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) { return *total = MEMORY, CALL("free bytes", free, 0); }
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { return CALL("alloc", address, bytes); }
CUresult cuMemFree(CUdeviceptr address) { return CALL("free", NULL, address); }
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes) { return CALL("fill", NULL, to, bytes, value); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return forward(REQUEST("write", bytes, to, bytes), from, NULL, NULL); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return forward(REQUEST("read", 0, from, bytes), NULL, NULL, to); }

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
  char *log = NULL;
  size_t room = 0;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = values[i];
    else if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) room = (uintptr_t)values[i];
    else return CUDA_ERROR_INVALID_VALUE;
  }
  return forward(REQUEST("load", strlen(image), log ? room : 0), image, (uint64_t *)module, log);
}

// The driver knows each parameter's size from the module, and reads that much.
struct CUfunc_st { uint64_t handle; uint16_t sizes[64]; };

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = calloc(1, sizeof **function);
  return forward(REQUEST("function", strlen(name), (uintptr_t)module), name, &(*function)->handle, (*function)->sizes);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0, INVALID_VALUE);
  return CALL("opt in", NULL, function->handle, value);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **parameters, void **extra) {
  char packed[4096];
  size_t size = 0;
  REQUIRE(parameters && !extra, INVALID_VALUE);
  for (int i = 0; function->sizes[i]; size += function->sizes[i++]) {
    REQUIRE(parameters[i], INVALID_VALUE);
    memcpy(packed + size, parameters[i], function->sizes[i]);
  }
  return forward(REQUEST("launch", size, function->handle, (uintptr_t)stream, gx, gy, gz, bx, by, bz, shared), packed, NULL, NULL);
}

// It takes what the interpreter models: three dimensions of 16-bit elements, every one copied, and zeros outside.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, const cuuint64_t *sizes,
                                const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  static const int spans[] = {[CU_TENSOR_MAP_SWIZZLE_32B] = 32, [CU_TENSOR_MAP_SWIZZLE_64B] = 64, [CU_TENSOR_MAP_SWIZZLE_128B] = 128};
  REQUIRE(CAPABILITY >= 90 && (uintptr_t)map % 64 == 0 && type == CU_TENSOR_MAP_DATA_TYPE_UINT16 && rank == 3, INVALID_VALUE);
  REQUIRE(steps[0] == 1 && steps[1] == 1 && steps[2] == 1 && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE, INVALID_VALUE);
  REQUIRE(swizzle <= CU_TENSOR_MAP_SWIZZLE_128B && promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B, INVALID_VALUE);
  REQUIRE(fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, INVALID_VALUE);
  return forward(REQUEST("tensor map", 0, (uintptr_t)address, sizes[0], sizes[1], sizes[2], strides[0], strides[1], box[0], box[1], box[2], spans[swizzle]),
                 NULL, NULL, map);
}

// A stream that does not block would race with the copies, which go to the null stream.
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { REQUIRE(flags == CU_STREAM_DEFAULT, INVALID_VALUE); return CALL("stream", stream, 0); }
CUresult cuStreamSynchronize(CUstream stream) { return CALL("wait", NULL, (uintptr_t)stream); }
CUresult cuEventCreate(CUevent *event, unsigned flags) { REQUIRE(flags == CU_EVENT_DEFAULT, INVALID_VALUE); return CALL("event", event, 0); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return CALL("record", NULL, (uintptr_t)event, (uintptr_t)stream); }
CUresult cuEventQuery(CUevent event) { return CALL("query", NULL, (uintptr_t)event); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  uint64_t nanoseconds;
  TRY(CALL("elapsed", &nanoseconds, (uintptr_t)start, (uintptr_t)end));
  *milliseconds = nanoseconds / 1e6;
  return CUDA_SUCCESS;
}
