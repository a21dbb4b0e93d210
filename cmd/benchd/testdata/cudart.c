// A stand-in for CUDA's runtime, cuBLAS and driver, on which a real CUDA build of
// llama.cpp runs. Devices exist and memory is counted, but kernels do nothing, so
// logs, buffers and errors are real, and times mean nothing.
//
// STAND_IN_MIB is a GPU's free memory, and STAND_IN_CONTEXT_MIB what a context takes of it.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver_types.h"

enum { MOST_GPUS = 8, MOST_BUFFERS = 4096 };

static __thread int current;
static size_t used[MOST_GPUS];
static struct { void *start; size_t size; int gpu; } buffers[MOST_BUFFERS];

static size_t mib(const char *name, size_t usual) { return (getenv(name) ? (size_t)atol(getenv(name)) : usual) << 20; }
static size_t total(void) { return mib("STAND_IN_MIB", 24000); }
static size_t taken(void) { return used[current] + mib("STAND_IN_CONTEXT_MIB", 264); }
static void *untouched(size_t size) { return mmap(0, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); }

int cudaGetDeviceCount(int *count) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  *count = !visible || *visible;
  for (; visible && *visible; visible++) *count += *visible == ',';
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

// The address follows from the UUID, as in the stand-in for NVML.
static int bus_of(int gpu) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  for (; visible && gpu > 0; gpu--) visible = strchr(visible, ',') + 1;
  return 1 + (visible ? atoi(visible + strlen("GPU-")) : 0);
}

int cudaGetDeviceProperties_v2(struct cudaDeviceProp *p, int gpu) {
  *p = (struct cudaDeviceProp){
      .name = "NVIDIA GeForce RTX 4090", .major = 8, .minor = 9, .totalGlobalMem = total(), .warpSize = 32, .multiProcessorCount = 128,
      .sharedMemPerBlock = 49152, .sharedMemPerBlockOptin = 101376, .pciBusID = bus_of(gpu)};
  return cudaSuccess;
}

int cudaGetDevice(int *gpu) { *gpu = current; return cudaSuccess; }
int cudaSetDevice(int gpu) { current = gpu; return cudaSuccess; }
int cudaMemGetInfo(size_t *free, size_t *all) { *all = total(), *free = taken() < total() ? total() - taken() : 0; return cudaSuccess; }
int cudaMallocHost(void **start, size_t size) { *start = untouched(size); return cudaSuccess; }

int cudaMalloc(void **start, size_t size) {
  for (int i = 0; i < MOST_BUFFERS && taken() + size <= total(); i++) {
    if (buffers[i].start) continue;
    buffers[i].start = *start = untouched(size), buffers[i].size = size, buffers[i].gpu = current;
    used[current] += size;
    return cudaSuccess;
  }
  return cudaErrorMemoryAllocation;
}

int cudaFree(void *start) {
  for (int i = 0; i < MOST_BUFFERS && start; i++) {
    if (buffers[i].start != start) continue;
    munmap(start, buffers[i].size + 1);
    used[buffers[i].gpu] -= buffers[i].size, buffers[i].start = NULL;
  }
  return cudaSuccess;
}

const char *cudaGetErrorString(int code) { return code == cudaErrorMemoryAllocation ? "out of memory" : "no CUDA-capable device is detected"; }
int cuDeviceGet(int *device, int gpu) { *device = gpu; return cudaSuccess; }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 2; return cudaSuccess; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return cudaSuccess; }
int cudaStreamEndCapture(void *stream, void **graph) { *graph = malloc(1); return cudaSuccess; }
void *__cudaRegisterFatBinary(void) { return malloc(1); }

#define ANSWERS_NO(name) int name(int *answer) { *answer = 0; return cudaSuccess; }
ANSWERS_NO(cudaDeviceGetAttribute) ANSWERS_NO(cuDeviceGetAttribute) ANSWERS_NO(cudaDeviceCanAccessPeer)

#define MAKES_HANDLE(name) int name(void **handle) { *handle = malloc(1); return cudaSuccess; }
MAKES_HANDLE(cudaStreamCreateWithFlags) MAKES_HANDLE(cudaEventCreateWithFlags) MAKES_HANDLE(cublasCreate_v2) MAKES_HANDLE(cudaGraphInstantiate)

// The test appends one of these for every other function that the build imports.
#define SUCCEEDS(name) int name(void) { return cudaSuccess; }
