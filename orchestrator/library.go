package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/gpuname"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/models/cache"
	"github.com/benchd-dev/benchd/runners/models/fit"
	"github.com/benchd-dev/benchd/runners/process"
)

// A stock is the part of a workshop that finds and makes models.
type stock struct {
	library *models.Library
	models  map[models.Source]model
	// rooms holds what is known of each target's free memory, by the target's ID.
	rooms map[string]*room
	// toolTarget is where llama-imatrix and llama-perplexity run.
	toolTarget devices.Target
	// toolEnv is the part of the sweep's variables that finds a backend's libraries and GPUs.
	toolEnv []string
	// triesAll launches even what the estimate says cannot fit.
	triesAll bool
}

type model struct {
	path, fault string
	unmade      bool
	// size, and bits for each weight, are 0 if they are not known.
	size int64
	bits float64
	// layout is nil if the model's memory cannot be estimated, and unknown then says why.
	layout  *fit.Model
	unknown string
}

// making says what it takes to make the file.
func (m model) making() string {
	text := "make " + filepath.Base(m.path)
	if m.size > 0 {
		text += " (" + cache.Size(m.size) + ")"
	}
	if models.IsCalibrated(m.path) {
		text += " with an importance matrix"
	}
	return text
}

func (w *workshop) newStock(s *sweep.Sweep) *stock {
	files := cache.In(w.Home)
	files.Notice = w.Observer.Notice
	files.Working = func(ctx context.Context, what string) ([]*os.File, func(), error) {
		lease, err := w.takeHost(ctx, what)
		if err != nil {
			return nil, nil, err
		}
		return lease.Files(), lease.Release, nil
	}
	calibration := s.Calibration
	// A text that is at hand is better than a failure, and receipts warn of it.
	if calibration == nil && s.Quality != nil {
		calibration = &models.Calibration{Text: s.Quality.Text}
	}
	return &stock{
		library: &models.Library{Cache: files, Hashes: w.hashes, Calibration: calibration, Tools: w.llamaTools, Placing: w.placing},
		models:  map[models.Source]model{}, rooms: map[string]*room{},
	}
}

func (w *workshop) modelOf(ctx context.Context, source models.Source) model {
	if known, ok := w.models[source]; ok {
		return known
	}
	find := w.library.Path
	if w.makes {
		find = w.library.Make
	}
	path, err := find(ctx, source)
	found := model{path: cmp.Or(path, source.From)}
	for _, shard := range gguf.Shards(found.path) {
		if _, missing := os.Stat(shard); err == nil && errors.Is(missing, os.ErrNotExist) {
			if found.unmade = strings.HasPrefix(path, w.library.Cache.Dir); !found.unmade {
				err = fmt.Errorf("the model is missing: there is no %s", shard)
			}
		}
	}
	if err == nil && found.unmade {
		err = w.library.CanMake(ctx, source)
	}
	if err != nil {
		found.fault = err.Error()
	} else if err := w.readLayout(ctx, source, &found); err != nil {
		found.unknown = err.Error()
	}
	w.models[source] = found
	return found
}

func (w *workshop) readLayout(ctx context.Context, source models.Source, m *model) (err error) {
	var header *gguf.Header
	if m.unmade {
		header, err = w.library.Forecast(ctx, source)
	} else {
		header, err = gguf.Read(ctx, m.path)
	}
	if err != nil {
		return err
	}
	m.size, m.bits = header.Size, models.BitsPerWeight(header.Tensors)
	m.layout, err = fit.New(header)
	return err
}

// takeStock comes before any model is made. It holds those that exist, so that
// none goes to make room for another of the same sweep, and tells of a lack of
// space that would otherwise show hours later.
func (w *workshop) takeStock(ctx context.Context, s *sweep.Sweep, cells []sweep.Cell, target devices.Target) {
	w.toolTarget, w.library.Env = target, libraryPath(s.Dir, cells[0].Env)
	w.toolEnv = slices.Concat(w.library.Env, slices.DeleteFunc(slices.Clone(cells[0].Env), func(variable string) bool { return !findsGPUs.MatchString(variable) }))
	var needed int64
	counted := map[models.Source]bool{}
	for _, cell := range cells {
		if cell.Model == nil || counted[*cell.Model] {
			continue
		}
		counted[*cell.Model] = true
		path, err := w.library.Path(ctx, *cell.Model)
		if _, missing := os.Stat(path); err != nil || missing == nil || !w.makes {
			if m := w.modelOf(ctx, *cell.Model); m.unmade {
				needed += m.size
			}
		} else if header, err := w.library.Forecast(ctx, *cell.Model); err == nil {
			needed += header.Size
		}
	}
	if err := w.library.Cache.CheckDisk(needed, 0); err != nil && needed > 0 {
		w.noticeOnce("not every model of this sweep may get made: " + err.Error())
	}
}

var findsGPUs = regexp.MustCompile(`^(\w+_VISIBLE_DEVICES|VK_(DRIVER_FILES|ICD_FILENAMES)|HSA_OVERRIDE_GFX_VERSION|ONEAPI_DEVICE_SELECTOR)=`)

// libraryPath returns the one variable of a sweep's that all its other tools need too.
func libraryPath(dir string, env []string) []string {
	for _, variable := range env {
		if list, ok := strings.CutPrefix(variable, "LD_LIBRARY_PATH="); ok {
			folders := filepath.SplitList(list)
			for i, folder := range folders {
				if !filepath.IsAbs(folder) {
					folders[i] = filepath.Join(dir, folder)
				}
			}
			return []string{"LD_LIBRARY_PATH=" + strings.Join(folders, ":")}
		}
	}
	return nil
}

// llamaTools finds one of llama.cpp's programs, first beside the sweep's builds.
func (w *workshop) llamaTools(name string) (found []string) {
	for _, p := range w.programs {
		program, _ := filepath.EvalSymlinks(p.path) // "" if it is missing
		if beside, err := exec.LookPath(filepath.Join(filepath.Dir(program), name)); err == nil && program != "" {
			found = append(found, beside)
		}
	}
	if onPath, ok := userdirs.LlamaTool(name); ok {
		found = append(found, onPath)
	}
	return found
}

// placing puts as much of a model as fits on the sweep's first device. An
// original is often too large for a GPU that holds each of its quants.
func (w *workshop) placing(ctx context.Context, tool, path string, tokens int) (arguments, env []string) {
	placed := w.catalog.Place(ctx, w.toolTarget, devices.Build{Program: tool, Env: w.toolEnv})
	if placed.Unreachable != "" {
		placed = w.Host.Pin(devices.Target{}) // the loss is the same on the CPU
	}
	arguments, env = []string{"-t", strconv.Itoa(w.Host.Cores)}, slices.Concat(placed.Env, w.toolEnv)
	// Unlike llama-bench, these tools take any of their options from the environment.
	for _, variable := range process.Environment(nil) {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "LLAMA_ARG_") || strings.HasPrefix(name, "LLAMA_LOG_") {
			env = append(env, name)
		}
	}
	if len(placed.GPUs) == 0 {
		return append(arguments, "-ngl", "0"), env
	}
	// CUDA is held to its GPUs by the variable.
	if gpuname.Backend(placed.Names[0]) != "CUDA" {
		arguments = append(arguments, "--device", strings.Join(placed.Names, ","))
	}
	// Without an estimate, the build's own default is the best there is.
	layout, err := fit.Load(ctx, path)
	if free := w.catalog.Free(ctx, placed, false); err == nil && free != nil {
		if estimate, err := layout.Fit(fit.Settings{Context: tokens}, free, fit.DefaultHeadroom); err == nil {
			arguments = append(arguments, "-ngl", strconv.Itoa(estimate.Layers))
		}
	}
	return arguments, env
}
