package command

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/gpuname"
)

// checkGPUs compares the GPUs that a row names with those that the command was
// given. Only CUDA can be held to them; any other backend takes what it finds.
func checkGPUs(result *runners.Result, cell runners.Cell) {
	printed := result.Conditions
	seen, err := strconv.Atoi(printed["gpu_count"])
	if err != nil {
		return // it does not say
	}
	names := strings.Split(printed["gpu"], "+")
	if len(names) != seen {
		names = slices.Repeat([]string{printed["gpu"]}, seen) // like ones are named once
	}
	if listed, ok := result.Observations[formats.ObservedListedGPUs].(string); ok {
		names = strings.Split(listed, "+")
		seen = len(names)
	}
	used := usedOf(names, printed["devices"])
	if result.FoundGPU = len(cell.GPUs) == 0 && len(used) > 0; result.FoundGPU && len(used) < seen {
		printed["gpu"], printed["gpu_count"] = strings.Join(slices.Compact(slices.Clone(used)), "+"), strconv.Itoa(len(used))
	}
	// A sweep may well vary these itself.
	isSwept := slices.ContainsFunc(slices.Collect(maps.Values(cell.Settings)), func(value string) bool { return value == printed["devices"] })
	if isSwept || printed["n_gpu_layers"] == "0" || result.Value == nil || cmp.Or(result.Status, receipts.OK) != receipts.OK {
		return
	}
	if fault := misplaced(cell, names, used, printed); fault != "" {
		result.Status, result.Reason = receipts.Invalid, fault
	}
}

// usedOf picks, from the GPUs that a build saw, those that its --device named.
func usedOf(seen []string, devices string) (used []string) {
	if devices == "none" {
		return nil
	}
	for device := range strings.SplitSeq(devices, "/") {
		at, err := strconv.Atoi(strings.TrimPrefix(device, gpuname.Backend(device)))
		if err != nil || at >= len(seen) {
			return seen
		}
		used = append(used, seen[at])
	}
	return used
}

func misplaced(cell runners.Cell, seen, used []string, printed receipts.Conditions) string {
	given := cell.GPUs
	switch {
	case len(given) == 0 && len(used) > 0 && !cell.NoGPUFound:
		return fmt.Sprintf("it was to run on the CPU alone, and used %s; add --device none to the command", used[0])
	case len(given) == 0:
		return ""
	case len(used) == 0:
		return `it ran on the CPU, though it was given a GPU; use a build for that GPU, or set "devices: cpu"`
	case len(used) > len(given):
		return fmt.Sprintf("it was given %d of the %d GPUs that it used (%s); add --device to the command", len(given), len(used), printed["gpu"])
	case gpuname.Backend(given[0].Device) == "CUDA" && strings.Contains(printed["backends"], "CUDA"):
		return ""
	}
	for i, name := range used {
		isTwin := len(slices.DeleteFunc(slices.Clone(seen), func(other string) bool { return other != name })) > 1
		isNamed := len(used) == len(seen) || strings.Split(printed["devices"], "/")[i] == given[i].Device
		if given[i].Name != "" && !gpuname.MayBeSame(given[i].Name, name) || isTwin && !isNamed {
			return fmt.Sprintf(`it ran on %s, and was given %s (%s); name the same device in "devices" and in the command`,
				strings.TrimSpace(printed["devices"]+" "+name), given[i].Device, given[i].Name)
		}
	}
	return ""
}
