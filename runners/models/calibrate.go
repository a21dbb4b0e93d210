package models

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/models/cache"
	"github.com/benchd-dev/benchd/runners/process"
)

const (
	matrixName       = "imatrix.gguf"
	calibratedPrefix = "calibrated-"
)

// needsMatrix lists the types whose mix holds a tensor that llama.cpp refuses
// to quantize without one. Older builds accept some of them, with a poor result.
func needsMatrix(quant string) bool {
	return slices.Contains([]string{"IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "IQ3_XXS", "IQ3_XS", "Q2_K_S"}, quant)
}

// standardQuant matches the types of llama.cpp itself, of which needsMatrix knows.
var standardQuant = regexp.MustCompile(`^(T?Q\d_[01]|Q\d_K(_[SML])?|IQ\d_(X{0,2}S|M|NL)|B?F16|F32|MXFP4_MOE)$`)

// IsCalibrated reports whether a library makes the model at path with an importance matrix.
func IsCalibrated(path string) bool {
	return strings.HasPrefix(filepath.Base(filepath.Dir(path)), calibratedPrefix)
}

// calibratedFolder holds a matrix and the quants that are made with it.
func (l *Library) calibratedFolder(ctx context.Context, source Source) (string, error) {
	dir, err := l.Folder(ctx, source)
	if err != nil {
		return "", err
	}
	text, err := l.CalibrationText(source)
	return filepath.Join(dir, calibratedPrefix+text.Key()), err
}

// CalibrationText returns the text from which a source's importance matrix is
// made. For random weights any is as good as another, so they need none of the sweep's.
func (l *Library) CalibrationText(source Source) (LoadedText, error) {
	if l.Calibration != nil {
		if l.loadCalibration == nil {
			l.loadCalibration = sync.OnceValues(l.Calibration.Load)
		}
		return l.loadCalibration()
	}
	if source.Shape == "" {
		return LoadedText{}, fmt.Errorf(`%s needs an importance matrix; add "calibration: FILE" to the sweep, with a text like those that the model will see`, source.Quant)
	}
	letters, random := make([]byte, 4096), rand.NewPCG(1, 2)
	for i := range letters {
		letters[i] = 'a' + byte(random.Uint64()%26)
	}
	return LoadedText{Text{File: "random letters", Context: 128, Chunks: 2, Timeout: time.Hour}, letters, filehash.Text(string(letters))}, nil
}

var tooFewTokens = regexp.MustCompile(`you need at least \d+ tokens`)

// calibrate makes the importance matrix of the model at input.
func (l *Library) calibrate(ctx context.Context, source Source, input, path string) error {
	return l.Cache.Keep(ctx, path, func() (recipe cache.Recipe, err error) {
		tool, err := l.ToolFor(ctx, "llama-imatrix", source.Quant)
		if err != nil {
			return recipe, err
		}
		text, err := l.CalibrationText(source)
		model, _ := source.Name()
		return cache.Recipe{What: "making an importance matrix for " + model, Size: matrixSize(ctx, input), Write: func(partial string, locks []*os.File) error {
			// Its name ends up in every quant, where a path of this host has no place.
			const textName = "calibration.txt"
			dir := filepath.Dir(path)
			defer os.Remove(filepath.Join(dir, textName))
			if err := os.WriteFile(filepath.Join(dir, textName), text.Content, 0o600); err != nil {
				return err
			}
			placing, env := l.Tools.Placing(ctx, tool, input, text.Context)
			argv := slices.Concat([]string{tool, "-m", input, "-f", textName, "-o", partial, "--no-ppl"}, text.Arguments(), placing)
			outcome := process.Run(ctx, process.Spec{Argv: argv, Env: env, Dir: dir, Timeout: text.Timeout, Locks: locks})
			if tooFewTokens.MatchString(outcome.Stdout + outcome.Stderr) {
				return text.TooShort()
			}
			return ReadingFailure(outcome)
		}}, err
	})
}
