package devices

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

// Conditions returns the machine and environment of a launch, as they are now.
func (h *Host) Conditions(p Placement) receipts.Conditions {
	conditions := receipts.Conditions{"gpu_count": strconv.Itoa(len(p.GPUs))}
	conditions.Set("host", h.Name)
	conditions.Set("cpu", h.CPU)
	conditions.Set("os", h.OS)
	conditions.Set("governor", Governor())
	if len(p.GPUs) == 0 {
		return conditions
	}
	var names, limits []string
	for _, gpu := range p.GPUs {
		names = append(names, gpu.Name)
		if watts := h.Read(gpu).PowerLimitW; watts != nil {
			limits = append(limits, strconv.FormatFloat(*watts, 'f', -1, 64))
		}
	}
	if !slices.Contains(names, "") {
		conditions.Set("gpu", joinUnlessAlike(names))
	}
	if p.ambiguous {
		conditions.Set("gpu_device", strings.Join(p.Names, "+"))
	}
	if uuids := p.uuids(); len(uuids) == len(p.GPUs) {
		conditions.Set("gpu_uuid", strings.Join(uuids, "+"))
		conditions.Set("driver", h.Driver)
		conditions.Set("cuda", h.CUDA)
	}
	if len(limits) == len(p.GPUs) {
		conditions.Set("power_limit_w", joinUnlessAlike(limits))
	}
	return conditions
}

func joinUnlessAlike(values []string) string {
	if len(slices.Compact(slices.Clone(values))) == 1 {
		return values[0]
	}
	return strings.Join(values, "+")
}

// Named returns the value of "devices" that measures again on the GPUs of a
// receipt with these conditions, or "" if it ran on none.
func Named(conditions receipts.Conditions) string {
	name := conditions["gpu"]
	if conditions["gpu_count"] == "1" {
		name = strings.ReplaceAll(name, "+", "?") // as a glob, since + joins GPUs
	}
	return cmp.Or(conditions["gpu_device"], conditions["gpu_uuid"], name)
}
