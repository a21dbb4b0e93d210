//go:build linux && cgo

package nvml

import (
	"cmp"
	"math"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
)

// Read takes a MIG slice's memory and processes from the slice, and its heat and
// clock from the card. The card's energy and load are not the slice's, and are left out.
func (s *Source) Read(gpu devices.GPU, since time.Time) (reading devices.Reading) {
	device, card := s.handles[gpu.UUID], s.handles[cmp.Or(gpu.Parent, gpu.UUID)]
	var code nvml.Return
	_, reading.MemoryUsedGB, reading.MemoryFreeGB, code = s.memory(device)
	reading.Lost = code == nvml.ERROR_GPU_IS_LOST || code == nvml.ERROR_RESET_REQUIRED
	// That is the answer of a GPU that shares the host's memory, of which llama.cpp then counts what is available.
	if code == nvml.ERROR_NOT_SUPPORTED && gpu.Parent == "" {
		if available := devices.HostMemory("MemAvailable"); available > 0 {
			reading.MemoryFreeGB = new(float64(available) / receipts.BytesPerGB)
		}
	}
	if s.has("nvmlDeviceGetTemperature") {
		celsius, code := card.GetTemperature(nvml.TEMPERATURE_GPU)
		reading.TemperatureC = known(celsius, code, 1)
	}
	if s.has("nvmlDeviceGetClockInfo") {
		megahertz, code := card.GetClockInfo(nvml.CLOCK_SM)
		reading.ClockMHz = known(megahertz, code, 1)
	}
	if s.has("nvmlDeviceGetPowerManagementLimit") {
		milliwatts, code := card.GetPowerManagementLimit()
		reading.PowerLimitW = known(milliwatts, code, 1000)
	}
	if s.has("nvmlDeviceGetEnforcedPowerLimit") {
		milliwatts, code := card.GetEnforcedPowerLimit()
		reading.EnforcedLimitW = known(milliwatts, code, 1000)
	}
	reading.Throttled, reading.Idle = s.throttled(card)
	reading.Processes = s.processes(device)
	if gpu.Parent != "" {
		return reading
	}
	// The power reading is an average over a second; the counter is exact.
	if s.has("nvmlDeviceGetTotalEnergyConsumption") {
		millijoules, code := device.GetTotalEnergyConsumption()
		reading.EnergyJ = known(millijoules, code, 1000)
	}
	if s.has("nvmlDeviceGetUtilizationRates") {
		rates, code := device.GetUtilizationRates()
		reading.LoadPct = known(rates.Gpu, code, 1)
	}
	reading.ProcessLoadPct = s.processLoad(device, since)
	return reading
}

func known[T uint32 | uint64](value T, code nvml.Return, unit float64) *float64 {
	if code != nvml.SUCCESS {
		return nil
	}
	return new(float64(value) / unit)
}

// memory prefers the second version, as the first counts what the driver reserves as used.
func (s *Source) memory(device nvml.Device) (totalGB, usedGB, freeGB *float64, code nvml.Return) {
	code = nvml.ERROR_FUNCTION_NOT_FOUND
	var total, used, free uint64
	if s.has("nvmlDeviceGetMemoryInfo_v2") {
		var memory nvml.Memory_v2
		memory, code = device.GetMemoryInfo_v2()
		total, used, free = memory.Total, memory.Used, memory.Free
	}
	if code != nvml.SUCCESS && s.has("nvmlDeviceGetMemoryInfo") {
		var memory nvml.Memory
		memory, code = device.GetMemoryInfo()
		total, used, free = memory.Total, memory.Used, memory.Free
	}
	return known(total, code, receipts.BytesPerGB), known(used, code, receipts.BytesPerGB), known(free, code, receipts.BytesPerGB), code
}

func (s *Source) throttled(device nvml.Device) (names []string, idle bool) {
	reasons, code := uint64(0), nvml.ERROR_FUNCTION_NOT_FOUND
	if s.has("nvmlDeviceGetCurrentClocksEventReasons") {
		reasons, code = device.GetCurrentClocksEventReasons()
	} else if s.has("nvmlDeviceGetCurrentClocksThrottleReasons") {
		reasons, code = device.GetCurrentClocksThrottleReasons()
	}
	if code != nvml.SUCCESS {
		return nil, false
	}
	for _, reason := range []struct {
		bit  uint64
		name string
	}{{0x8, devices.HardwareSlowdown}, {0x20, "heat"}, {0x40, "overheating"}, {0x80, "power brake"}} {
		if reasons&reason.bit != 0 {
			names = append(names, reason.name)
		}
	}
	return names, reasons&nvml.ClocksEventReasonGpuIdle != 0
}

// processes merges two lists. A game is in that of graphics alone, and a Vulkan program may be in both.
func (s *Source) processes(device nvml.Device) (processes map[int]uint64) {
	for name, list := range map[string]func() ([]nvml.ProcessInfo, nvml.Return){
		"nvmlDeviceGetComputeRunningProcesses":  device.GetComputeRunningProcesses,
		"nvmlDeviceGetGraphicsRunningProcesses": device.GetGraphicsRunningProcesses,
	} {
		if !s.has(name+"_v3", name+"_v2", name) {
			continue
		}
		running, code := list()
		if code == nvml.SUCCESS && processes == nil {
			processes = map[int]uint64{}
		}
		for _, process := range running {
			if process.UsedGpuMemory == math.MaxUint64 { // NVML_VALUE_NOT_AVAILABLE
				process.UsedGpuMemory = 0
			}
			processes[int(process.Pid)] = max(processes[int(process.Pid)], process.UsedGpuMemory)
		}
	}
	return processes
}

func (s *Source) processLoad(device nvml.Device, since time.Time) map[int]float64 {
	if !s.has("nvmlDeviceGetProcessUtilization") {
		return nil
	}
	samples, code := device.GetProcessUtilization(uint64(since.UnixMicro()))
	switch code {
	case nvml.SUCCESS:
	case nvml.ERROR_NOT_FOUND, nvml.ERROR_INSUFFICIENT_SIZE: // nothing ran, or more did between the binding's two calls
		return map[int]float64{}
	default:
		return nil
	}
	load := map[int]float64{}
	for _, sample := range samples {
		load[int(sample.Pid)] = max(load[int(sample.Pid)], float64(sample.SmUtil))
	}
	return load
}

// WatchXids has to come first, since NVML reports errors only to those who asked beforehand.
func (s *Source) WatchXids(gpu devices.GPU) (collect func() []uint64) {
	none := func() []uint64 { return nil }
	if !s.has("nvmlEventSetCreate") || !s.has("nvmlDeviceRegisterEvents") || !s.has("nvmlEventSetWait_v2", "nvmlEventSetWait") || !s.has("nvmlEventSetFree") {
		return none
	}
	set, code := s.lib.EventSetCreate()
	if code != nvml.SUCCESS {
		return none
	}
	if s.handles[cmp.Or(gpu.Parent, gpu.UUID)].RegisterEvents(nvml.EventTypeXidCriticalError, set) != nvml.SUCCESS {
		_ = set.Free()
		return none
	}
	return func() (xids []uint64) {
		defer func() { _ = set.Free() }()
		for range 100 {
			event, code := set.Wait(0)
			if code != nvml.SUCCESS {
				break
			}
			xids = append(xids, event.EventData)
		}
		return xids
	}
}
