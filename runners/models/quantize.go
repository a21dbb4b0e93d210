package models

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners/models/cache"
	"github.com/benchd-dev/benchd/runners/process"
)

// quantizeTimeout only ends a hang: the smallest types of a large model take hours.
const quantizeTimeout = 48 * time.Hour

var (
	listedType    = regexp.MustCompile(`(?m)^\s*\d+\s+or\s+(\S+)\s*:`)
	quantizeError = regexp.MustCompile(`(?m)failed to quantize: (.*)$`)
	wantsMatrix   = regexp.MustCompile(`(?i)(missing|without|requires?) (an )?(importance matrix|imatrix)`)

	errWantsMatrix = errors.New("this type needs an importance matrix")
)

// quantized makes the file at path, or one beside an importance matrix if a
// type that is not known to need one asks for it.
func (l *Library) quantized(ctx context.Context, source Source, path string) (string, error) {
	err := l.quantize(ctx, source, path)
	if !errors.Is(err, errWantsMatrix) || IsCalibrated(path) {
		return path, err
	}
	dir, err := l.calibratedFolder(ctx, source)
	if err != nil {
		return path, err
	}
	path = fileIn(dir, source)
	return path, l.quantize(ctx, source, path)
}

func (l *Library) quantize(ctx context.Context, source Source, path string) error {
	return l.Cache.Keep(ctx, path, func() (recipe cache.Recipe, err error) {
		model, quant := source.Name()
		quantizer, err := l.quantizerFor(ctx, quant)
		if err != nil {
			return recipe, err
		}
		input, err := l.Make(ctx, source.Original())
		if err != nil {
			return recipe, err
		}
		argv := []string{quantizer}
		if IsCalibrated(path) {
			if err := l.calibrate(ctx, source, input, filepath.Join(filepath.Dir(path), matrixName)); err != nil {
				return recipe, err
			}
			// The name goes into the file, where a path of this host has no place.
			argv = append(argv, "--imatrix", matrixName)
		}
		recipe = cache.Recipe{What: "quantizing " + model + " to " + quant, Write: func(partial string, locks []*os.File) error {
			return quantizeFailure(process.Run(ctx, process.Spec{Argv: append(argv, input, partial, quant), Env: l.withoutGPUs(), Dir: filepath.Dir(path), Timeout: quantizeTimeout, Locks: locks}))
		}}
		// If the source is unreadable, the quantizer will say how.
		if forecast, err := l.forecast(ctx, input, quant); err == nil {
			recipe.Size = forecast.Size
		}
		return recipe, nil
	})
}

// quantizerFor returns the first llama-quantize that lists the type.
func (l *Library) quantizerFor(ctx context.Context, quant string) (string, error) {
	var known []string
	for _, quantizer := range l.Tools.Find("llama-quantize") {
		if known = append(known, l.typesOf(ctx, quantizer)...); slices.Contains(known, quant) {
			return quantizer, nil
		}
	}
	if len(known) == 0 {
		return "", MissingTool("llama-quantize")
	}
	return "", fmt.Errorf("llama-quantize has no type %s; %s", quant, suggest.Hint(quant, known))
}

func (l *Library) typesOf(ctx context.Context, quantizer string) (types []string) {
	for _, match := range listedType.FindAllStringSubmatch(l.usageOf(ctx, quantizer), -1) {
		types = append(types, strings.ToUpper(match[1]))
	}
	return types
}

// ToolFor returns the first copy of a program that comes with a quantizer for
// the type, since an older build cannot load it. If none does, it returns the first.
func (l *Library) ToolFor(ctx context.Context, name, quant string) (string, error) {
	tools := l.Tools.Find(name)
	if len(tools) == 0 {
		return "", MissingTool(name)
	}
	return tools[max(0, slices.IndexFunc(tools, func(tool string) bool {
		return slices.Contains(l.typesOf(ctx, filepath.Join(filepath.Dir(tool), "llama-quantize")), quant)
	}))], nil
}

// MissingTool returns the error for one of llama.cpp's programs that is not installed.
func MissingTool(name string) error {
	return fmt.Errorf("no %s was found beside llama-bench or on PATH; build that target of llama.cpp too", name)
}

func (l *Library) usageOf(ctx context.Context, quantizer string) string {
	if _, asked := l.usages[quantizer]; !asked {
		if l.usages == nil {
			l.usages = map[string]string{}
		}
		// It exits with 1 after its usage.
		outcome := process.Run(ctx, process.Spec{Argv: []string{quantizer, "--help"}, Env: l.withoutGPUs(), Timeout: time.Minute})
		l.usages[quantizer] = outcome.Stdout + outcome.Stderr
	}
	return l.usages[quantizer]
}

// withoutGPUs keeps a quantizer, which has no use for one, from disturbing a GPU.
func (l *Library) withoutGPUs() []string {
	return append(slices.Clip(l.Tools.Env), "CUDA_VISIBLE_DEVICES=")
}

func quantizeFailure(outcome process.Outcome) error {
	if outcome.Err == nil {
		return nil
	}
	log := outcome.Stdout + outcome.Stderr
	match := quantizeError.FindStringSubmatch(log)
	switch {
	case strings.Contains(log, "requantizing from type"):
		return errors.New(`the source is quantized already; name an F16, BF16 or F32 file in "from"`)
	case wantsMatrix.MatchString(log) && slices.Contains(strings.Fields(log), "load_imatrix:"):
		return errors.New("the importance matrix leaves out a tensor, such as an expert that the calibration text never reached; use a longer and more varied text")
	case wantsMatrix.MatchString(log):
		return errWantsMatrix
	case match != nil:
		return errors.New(process.LastLine(match[1]))
	}
	return outcome.Failure()
}
