// Package llama finds and places the programs of llama.cpp that make and score models.
package llama

import (
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/gpuname"
	"github.com/benchd-dev/benchd/runners/models/fit"
)

// Tools are those of one sweep.
type Tools struct {
	// Beside are the sweep's builds, next to which a tool is looked for first.
	Beside  []string
	Threads int
	// Place returns the variables that hold a tool to the sweep's first device,
	// llama.cpp's names for its GPUs, and their free bytes if those are known.
	Place func(ctx context.Context, tool string, env []string) (pin, gpus []string, free []int64)
	// Env is what the tools need to start, as in process.Spec.
	Env []string
}

var findsGPUs = regexp.MustCompile(`^(\w+_VISIBLE_DEVICES|VK_(DRIVER_FILES|ICD_FILENAMES)|HSA_OVERRIDE_GFX_VERSION|ONEAPI_DEVICE_SELECTOR)=`)

// UseEnv takes those of a sweep's variables that find libraries and GPUs. Paths in them are relative to dir.
func (t *Tools) UseEnv(dir string, env []string) {
	t.Env = nil
	for _, variable := range env {
		if list, ok := strings.CutPrefix(variable, "LD_LIBRARY_PATH="); ok {
			folders := filepath.SplitList(list)
			for i, folder := range folders {
				if !filepath.IsAbs(folder) {
					folders[i] = filepath.Join(dir, folder)
				}
			}
			t.Env = append(t.Env, "LD_LIBRARY_PATH="+strings.Join(folders, ":"))
		} else if findsGPUs.MatchString(variable) {
			t.Env = append(t.Env, variable)
		}
	}
}

// Find returns the copies of a program, the preferred one first.
func (t *Tools) Find(name string) (found []string) {
	for _, build := range t.Beside {
		program, _ := filepath.EvalSymlinks(build) // "" if it is missing
		if beside, err := exec.LookPath(filepath.Join(filepath.Dir(program), name)); err == nil && program != "" {
			found = append(found, beside)
		}
	}
	if onPath, ok := userdirs.LlamaTool(name); ok {
		found = append(found, onPath)
	}
	return found
}

// Placing returns the arguments and variables that put as much of a model as fits
// on the device. An original is often too large for a GPU that holds each of its quants.
func (t *Tools) Placing(ctx context.Context, tool, model string, tokens int) (arguments, env []string) {
	pin, gpus, free := t.Place(ctx, tool, t.Env)
	arguments, env = []string{"-t", strconv.Itoa(t.Threads)}, slices.Concat(pin, t.Env, Variables(nil, ""))
	if len(gpus) == 0 {
		return append(arguments, "-ngl", "0"), env
	}
	// CUDA is held to its GPUs by the variable.
	if gpuname.Backend(gpus[0]) != "CUDA" {
		arguments = append(arguments, "--device", strings.Join(gpus, ","))
	}
	// Without an estimate, the build's own default is the best there is.
	if layout, err := fit.Load(ctx, model); err == nil && free != nil {
		if estimate, err := layout.Fit(fit.Settings{Context: tokens}, free, fit.DefaultHeadroom); err == nil {
			arguments = append(arguments, "-ngl", strconv.Itoa(estimate.Layers))
		}
	}
	return arguments, env
}
