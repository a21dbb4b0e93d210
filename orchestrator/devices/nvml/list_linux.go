//go:build linux && cgo

package nvml

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/benchd-dev/benchd/orchestrator/devices"
)

// A Source is NVIDIA's library. Calling a function that the driver lacks ends
// the process, so every call is preceded by has.
type Source struct {
	lib     nvml.Interface
	symbols sync.Map
	// handles is keyed by UUID, and not changed after List.
	handles map[string]nvml.Device
}

// has reports whether the driver exports any of the functions.
func (s *Source) has(names ...string) bool {
	for _, name := range names {
		found, known := s.symbols.Load(name)
		if !known {
			found = s.lib.Extensions().LookupSymbol(name) == nil
			s.symbols.Store(name, found)
		}
		if found == true {
			return true
		}
	}
	return false
}

func (s *Source) explain(code nvml.Return) string {
	if !s.has("nvmlErrorString") {
		return fmt.Sprintf("error %d", int(code))
	}
	return s.lib.ErrorString(code)
}

// List loads the library. It is called once, before anything else.
func (s *Source) List(context.Context, devices.Build) (found devices.Listing) {
	s.lib, s.handles = nvml.New(), map[string]nvml.Device{}
	switch code := s.lib.Init(); code {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return devices.Listing{Fault: "no NVIDIA driver was found"}
	default:
		return devices.Listing{Fault: "the NVIDIA driver does not answer (" + s.explain(code) + ")", Down: true}
	}
	if !s.has("nvmlDeviceGetCount_v2") || !s.has("nvmlDeviceGetHandleByIndex_v2") || !s.has("nvmlDeviceGetUUID") {
		return devices.Listing{Fault: "the NVIDIA driver is too old to list its GPUs"}
	}
	if s.has("nvmlSystemGetDriverVersion") {
		if version, code := s.lib.SystemGetDriverVersion(); code == nvml.SUCCESS {
			found.Driver = version
		}
	}
	if s.has("nvmlSystemGetCudaDriverVersion") {
		if version, code := s.lib.SystemGetCudaDriverVersion(); code == nvml.SUCCESS {
			found.CUDA = fmt.Sprintf("%d.%d", version/1000, version%1000/10)
		}
	}
	count, code := s.lib.DeviceGetCount()
	if code != nvml.SUCCESS {
		found.Fault = "the NVIDIA driver cannot count its GPUs (" + s.explain(code) + ")"
		return found
	}
	for index := range count {
		gpus, why := s.gpusOf(index)
		if found.GPUs = append(found.GPUs, gpus...); len(gpus) == 0 {
			found.Warnings = append(found.Warnings, fmt.Sprintf("GPU %d is left out: %s", index, why))
		}
	}
	if len(found.GPUs) == 0 {
		found.Fault = "the NVIDIA driver sees no usable GPU"
	}
	return found
}

// gpusOf returns a card, or in MIG mode its slices, or why there is neither.
func (s *Source) gpusOf(index int) (gpus []devices.GPU, why string) {
	card := devices.GPU{Index: index, Granted: true}
	device, code := s.lib.DeviceGetHandleByIndex(index)
	if code == nvml.SUCCESS {
		code = s.describe(device, &card)
	}
	if code != nvml.SUCCESS {
		return nil, s.explain(code)
	}
	if s.has("nvmlDeviceGetCudaComputeCapability") {
		if major, minor, code := device.GetCudaComputeCapability(); code == nvml.SUCCESS {
			card.ComputeCapability = new(fmt.Sprintf("%d.%d", major, minor))
		}
	}
	if s.has("nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2", "nvmlDeviceGetPciInfo") {
		if info, code := device.GetPciInfo(); code == nvml.SUCCESS {
			card.PCI = fmt.Sprintf("%04x:%02x:%02x.0", info.Domain, info.Bus, info.Device)
		}
	}
	if s.has("nvmlDeviceGetMigMode") {
		if mode, _, code := device.GetMigMode(); code == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE {
			return s.slicesOf(device, card), "it is in MIG mode, and has no slice that this process may use"
		}
	}
	return []devices.GPU{card}, ""
}

// slicesOf returns those that this process may use. A container that is given one still sees the whole card.
func (s *Source) slicesOf(device nvml.Device, card devices.GPU) (gpus []devices.GPU) {
	if !s.has("nvmlDeviceGetMaxMigDeviceCount") || !s.has("nvmlDeviceGetMigDeviceHandleByIndex") {
		return nil
	}
	count, _ := device.GetMaxMigDeviceCount() // 0 if it fails
	for position := range count {
		slice := card
		slice.Parent, slice.Slice = card.UUID, position
		handle, code := device.GetMigDeviceHandleByIndex(position)
		if code != nvml.SUCCESS || s.describe(handle, &slice) != nvml.SUCCESS {
			continue
		}
		// Under the card's name it would be set against the whole card's ceilings.
		if !strings.Contains(slice.Name, "MIG") {
			slice.Name += " MIG"
		}
		gpus = append(gpus, slice)
	}
	return gpus
}

// describe fills in what a slice has of its own.
func (s *Source) describe(device nvml.Device, gpu *devices.GPU) (code nvml.Return) {
	if gpu.UUID, code = device.GetUUID(); code != nvml.SUCCESS {
		return code
	}
	s.handles[gpu.UUID] = device
	if s.has("nvmlDeviceGetName") {
		if name, code := device.GetName(); code == nvml.SUCCESS {
			gpu.Name = name
		}
	}
	gpu.MemoryGB, _, _, _ = s.memory(device)
	return nvml.SUCCESS
}
