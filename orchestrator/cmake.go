package orchestrator

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/devices"
)

// CMakeLine returns the command that builds llama.cpp's targets for this host's GPU, and the backend's name.
// The error says that CMake is missing.
func CMakeLine(host *devices.Host, targets []string) (line, backend string, err error) {
	has := func(program string) bool { _, err := exec.LookPath(program); return err == nil }
	_, noROCm := os.Stat("/dev/kfd")
	cards, _ := filepath.Glob("/dev/dri/renderD*")
	const usualCompiler = "/usr/local/cuda/bin/nvcc"
	backend, option := "the CPU", ""
	switch nvidia := len(host.GPUs) > 0; {
	case runtime.GOOS == "darwin":
		backend, option = "Metal", " -DGGML_METAL=ON"
	case nvidia && !has("nvcc") && has(usualCompiler):
		backend, option = "CUDA", " -DGGML_CUDA=ON -DCMAKE_CUDA_COMPILER="+usualCompiler
	// Without any toolkit, CMake says what to install. A build for the CPU would only hide the lack.
	case nvidia && (has("nvcc") || !has("glslc")):
		backend, option = "CUDA", " -DGGML_CUDA=ON"
	case noROCm == nil && has("hipconfig"):
		backend, option = "ROCm", " -DGGML_HIP=ON"
	case (nvidia || len(cards) > 0) && has("glslc"):
		backend, option = "Vulkan", " -DGGML_VULKAN=ON"
	}
	if !has("cmake") {
		err = errors.New("--repo builds with CMake, and there is no cmake on PATH; install it, or give a --build-command")
	}
	// Without a number of jobs, nvcc exhausts the memory.
	return fmt.Sprintf("cmake -B build -DCMAKE_BUILD_TYPE=Release -DLLAMA_CURL=OFF%s && cmake --build build -j %d --target %s",
		option, min(host.Cores, 16), strings.Join(lo.Uniq(targets), " ")), backend, err
}
