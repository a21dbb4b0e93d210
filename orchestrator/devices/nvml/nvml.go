// Package nvml knows NVIDIA's GPUs, with their telemetry, through the driver's management library.
package nvml

import (
	"fmt"
	"strings"

	"github.com/benchd-dev/benchd/orchestrator/devices"
)

// Pin names the GPUs by UUID, because CUDA's indexes are not NVML's. With none, it hides them all.
func (*Source) Pin(gpus []devices.GPU) (env, names []string) {
	var uuids []string
	for i, gpu := range gpus {
		uuids, names = append(uuids, gpu.UUID), append(names, fmt.Sprint("CUDA", i))
	}
	return []string{"CUDA_VISIBLE_DEVICES=" + strings.Join(uuids, ",")}, names
}
