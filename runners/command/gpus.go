package command

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/gpuname"
)

// checkGPUs compares the GPUs that a row names with those that the command was
// given. Only CUDA can be held to them; any other backend takes what it finds.
func checkGPUs(result *runners.Result, given []runners.GPU) {
	printed := result.Conditions
	count, err := strconv.Atoi(printed["gpu_count"])
	if err != nil {
		return // it does not say
	}
	if printed["devices"] == "none" {
		count = 0
	}
	isGiven := func(name string) bool {
		return slices.ContainsFunc(given, func(gpu runners.GPU) bool { return gpu.Name == "" || gpuname.MayBeSame(gpu.Name, name) })
	}
	var fault string
	switch {
	case len(given) == 0:
		result.FoundGPU = count > 0
	case count == 0 && printed["n_gpu_layers"] != "0" && printed["devices"] != "none":
		fault = `it ran on the CPU, though it was given a GPU; use a build for that GPU, or set "devices: cpu"`
	case count > 0 && !slices.ContainsFunc(strings.Split(printed["gpu"], "+"), isGiven):
		fault = fmt.Sprintf(`it ran on %s, and was given %s; name that GPU in "devices"`, printed["gpu"], given[0].Name)
	case count > len(given) && printed["devices"] == "":
		fault = fmt.Sprintf("it was given %d of the %d GPUs that it used (%s); add --device to the command", len(given), count, printed["gpu"])
	}
	if fault != "" && result.Value != nil && (result.Status == "" || result.Status == receipts.OK) {
		result.Status, result.Reason = receipts.Invalid, fault
	}
}
