package models

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/process"
)

// Forecast returns the header that a model which is not made yet will about
// have: its original's, with the sizes of the matrices scaled.
func (l *Library) Forecast(ctx context.Context, source Source) (*gguf.Header, error) {
	input, err := l.Path(ctx, source.Original())
	if err != nil {
		return nil, err
	}
	if source.Shape != "" && !exists(input) {
		if input, err = l.hollow(source.Shape); err != nil {
			return nil, err
		}
		defer os.Remove(input)
	}
	if !source.isQuantized() {
		return gguf.Read(ctx, input)
	}
	return l.forecast(ctx, input, source.Quant)
}

// CanMake says which program is missing for a model that is not made yet, if any.
func (l *Library) CanMake(ctx context.Context, source Source) error {
	if !source.isQuantized() {
		return nil
	}
	path, _ := l.Path(ctx, source) // the caller has seen its error
	if IsCalibrated(path) && !exists(filepath.Join(filepath.Dir(path), matrixName)) && len(l.Tools.Find("llama-imatrix")) == 0 {
		return MissingTool("llama-imatrix")
	}
	_, err := l.quantizerFor(ctx, source.Quant)
	return err
}

// hollow writes a temporary file with a shape's header, and a hole for its weights.
func (l *Library) hollow(name string) (string, error) {
	shape, _ := ShapeNamed(name) // Path has checked it
	file, err := os.CreateTemp("", "benchd-*.gguf")
	if err != nil {
		return "", err
	}
	_, err = file.Write(l.shapeHeaders[name])
	if err := errors.Join(err, file.Truncate(shape.fileSize()), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

var plannedSize = regexp.MustCompile(`quant size\s*=\s*([\d.]+) MiB`)

func (l *Library) forecast(ctx context.Context, input, quant string) (*gguf.Header, error) {
	header, err := gguf.Read(ctx, input)
	if err != nil {
		return nil, err
	}
	var matrices []*gguf.Tensor
	var elements, otherBytes, planned float64
	for i, t := range header.Tensors {
		if len(t.Dims) < 2 {
			otherBytes += float64(t.Bytes)
			continue
		}
		matrices, elements = append(matrices, &header.Tensors[i]), elements+float64(t.Elements())
		planned += float64(t.Elements()) * roughBits(quant, t) / 8
	}
	// A recent quantizer can tell exactly.
	if quantizer, err := l.quantizerFor(ctx, quant); err != nil {
		return nil, err
	} else if strings.Contains(l.usageOf(ctx, quantizer), "--dry-run") {
		outcome := process.Run(ctx, process.Spec{Argv: []string{quantizer, "--dry-run", input, quant}, Env: l.withoutGPUs(), Timeout: time.Minute})
		if match := plannedSize.FindStringSubmatch(outcome.Stderr); match != nil {
			mib, _ := strconv.ParseFloat(match[1], 64) // 0 if it is none
			planned = max(mib*(1<<20)-otherBytes, 0)
		}
	}
	for _, t := range matrices {
		bytes := int64(planned * float64(t.Elements()) / max(elements, 1))
		header.Size, t.Bytes = header.Size+bytes-t.Bytes, bytes
	}
	return header, nil
}

var bitsInName = regexp.MustCompile(`\d+`)

// roughBits goes by the number in a type's name, and errs on the large side.
// Scales and the tensors that a mix keeps finer add up to 1.5 bits a weight.
func roughBits(quant string, t gguf.Tensor) float64 {
	bits, err := strconv.ParseFloat(bitsInName.FindString(quant), 64)
	switch block := blockOf(quant); {
	case err != nil:
		return 16
	case bits >= 16:
		return bits
	case block == 0 || t.Dims[0]%32 != 0:
		return 16
	case !strings.HasPrefix(t.Name, "blk."):
		return 8.5
	case t.Dims[0]%block != 0:
		return min(max(bits+2.5, 5.5), 8.5)
	}
	return min(bits+1.5, 8.5)
}

// matrixSize is that of an importance matrix: a number for each column of each expert.
func matrixSize(ctx context.Context, model string) (size int64) {
	header, err := gguf.Read(ctx, model)
	if err != nil {
		return 0
	}
	for _, t := range slices.DeleteFunc(header.Tensors, func(t gguf.Tensor) bool { return len(t.Dims) < 2 }) {
		size += 4 * t.Elements() / max(t.Dims[1], 1)
	}
	return size
}
