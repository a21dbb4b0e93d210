// A stand-in for libnvidia-ml.so.1, built against the real nvml.h. It reads the
// GPUs from the folder STATE at every call, so that a test can change them:
// the file "2.name" holds GPU 2's name. A missing file is an unsupported field.
// With OLD_DRIVER, the newer functions do not exist.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "nvml.h"

#define MIB (1ull << 20)
#define TRY(call) do { nvmlReturn_t code = (call); if (code != NVML_SUCCESS) return code; } while (0)

static int index_of(nvmlDevice_t device) { return (int)(intptr_t)device.handle - 1; }

static const char *path_of(char path[1024], int gpu, const char *field) {
  snprintf(path, 1024, "%s/%d.%s", STATE, gpu, field);
  return path;
}

static nvmlReturn_t text(int gpu, const char *field, char *out, unsigned size) {
  char path[1024];
  if (access(path_of(path, gpu, "lost"), F_OK) == 0) return NVML_ERROR_GPU_IS_LOST;
  FILE *file = fopen(path_of(path, gpu, field), "r");
  if (!file) return NVML_ERROR_NOT_SUPPORTED;
  out[fread(out, 1, size - 1, file)] = 0;
  fclose(file);
  return NVML_SUCCESS;
}

static nvmlReturn_t number(nvmlDevice_t device, const char *field, unsigned *out) {
  char digits[32];
  TRY(text(index_of(device), field, digits, sizeof digits));
  *out = strtoul(digits, NULL, 0);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) { return access(STATE "/no-driver", F_OK) == 0 ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t code) { return code == NVML_ERROR_DRIVER_NOT_LOADED ? "Driver Not Loaded" : "GPU is lost"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) { snprintf(version, size, "%s", access(STATE "/newer-driver", F_OK) == 0 ? "590.20" : "580.10"); return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
  char path[1024];
  for (*count = 0; access(path_of(path, *count, "uuid"), F_OK) == 0;) ++*count;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
  device->handle = (void *)(intptr_t)(index + 1);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *uuid, unsigned size) { return text(index_of(d), "uuid", uuid, size); }
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *name, unsigned size) { return text(index_of(d), "name", name, size); }
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t d, nvmlTemperatureSensors_t s, unsigned *c) { return number(d, "celsius", c); }
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t d, nvmlClockType_t type, unsigned *mhz) { return number(d, "mhz", mhz); }
nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t d, unsigned *limit) { return number(d, "limit_mw", limit); }

// Version 1 counts the driver's reserve as used.
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
  unsigned total;
  TRY(number(device, "mib", &total));
  *memory = (nvmlMemory_t){.total = total * MIB, .used = 512 * MIB, .free = (total - 512) * MIB};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
  unsigned bits;
  TRY(number(device, "reasons", &bits));
  *reasons = bits;
  return NVML_SUCCESS;
}

#ifndef OLD_DRIVER
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) { *version = 13000; return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  unsigned total;
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  TRY(number(device, "mib", &total));
  memory->total = total * MIB, memory->reserved = 512 * MIB, memory->used = 0, memory->free = (total - 512) * MIB;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
  unsigned watts;
  struct timespec now;
  TRY(number(device, "watts", &watts));
  clock_gettime(CLOCK_MONOTONIC, &now);
  *millijoules = watts * (now.tv_sec * 1000ull + now.tv_nsec / 1000000);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t d, unsigned *limit) { return number(d, "enforced_mw", limit); }
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t d, nvmlUtilization_t *rates) { return number(d, "load", &rates->gpu); }

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
  *pci = (nvmlPciInfo_t){.bus = index_of(device) + 1};
  return NVML_SUCCESS;
}

// "processes" and "graphics" hold a process ID and its MiB for each.
static nvmlReturn_t running(nvmlDevice_t device, const char *field, unsigned *count, nvmlProcessInfo_t *processes) {
  char list[1024];
  unsigned found = 0, room = *count, pid, mib;
  TRY(text(index_of(device), field, list, sizeof list));
  for (int at = 0, length; sscanf(list + at, "%u %u%n", &pid, &mib, &length) == 2; at += length, found++)
    if (found < room) processes[found] = (nvmlProcessInfo_t){.pid = pid, .usedGpuMemory = mib * MIB};
  *count = found;
  return found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t d, unsigned *count, nvmlProcessInfo_t *p) { return running(d, "processes", count, p); }
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t d, unsigned *count, nvmlProcessInfo_t *p) { return running(d, "graphics", count, p); }

// "loads" holds a process ID and its percentage for each that works.
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples, unsigned *count, unsigned long long since) {
  char list[1024];
  unsigned found = 0, room = samples ? *count : 0, pid, percent;
  TRY(text(index_of(device), "loads", list, sizeof list));
  for (int at = 0, length; sscanf(list + at, "%u %u%n", &pid, &percent, &length) == 2; at += length, found++)
    if (found < room) samples[found] = (nvmlProcessUtilizationSample_t){.pid = pid, .smUtil = percent};
  *count = found;
  return found == 0 ? NVML_ERROR_NOT_FOUND : found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

// With "slices", a GPU is in MIG mode, and slice S of GPU G has the files of GPU 100 + 10 G + S.
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t d, unsigned *count) { return number(d, "slices", count); }

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
  TRY(number(device, "slices", current));
  *current = *pending = NVML_DEVICE_MIG_ENABLE;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *slice) {
  char path[1024];
  int state = 100 + 10 * index_of(device) + index;
  slice->handle = (void *)(intptr_t)(state + 1);
  return access(path_of(path, state, "uuid"), F_OK) == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) { set->handle = calloc(1, sizeof(nvmlDevice_t)); return NVML_SUCCESS; }
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { free(set.handle); return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
  *(nvmlDevice_t *)set.handle = device;
  return NVML_SUCCESS;
}

// The file "xid" is one event, and is gone once it has been delivered.
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout) {
  char path[1024];
  unsigned xid;
  nvmlDevice_t device = *(nvmlDevice_t *)set.handle;
  if (number(device, "xid", &xid) != NVML_SUCCESS) return NVML_ERROR_TIMEOUT;
  unlink(path_of(path, index_of(device), "xid"));
  *event = (nvmlEventData_t){.device = device, .eventType = nvmlEventTypeXidCriticalError, .eventData = xid};
  return NVML_SUCCESS;
}
#endif
