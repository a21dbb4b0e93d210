package models

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/models/cache"
	"github.com/benchd-dev/benchd/runners/models/hub"
)

// A Source says where a cell's model comes from. One of Path, From and Shape is set.
type Source struct {
	// Path is a file to use as it is. Like From, it may name one on the hub.
	Path string
	// From is a file to quantize.
	From string
	// Shape names a model with random weights.
	Shape string
	// Quant is what to quantize to, or for a Path what the sweep calls it. It may be empty.
	Quant string
}

// Name returns the conditions "model" and "quant" as far as they are known
// without opening a file.
func (s Source) Name() (model, quant string) {
	if s.Shape != "" {
		return s.Shape, cmp.Or(s.Quant, "F16")
	}
	if name, ok := s.remote(); ok {
		model, quant = name.Model()
		return model, cmp.Or(s.Quant, quant)
	}
	file := cmp.Or(s.Path, s.From)
	model, quant = SplitName(file)
	// A quant of the user's own naming is no part of the model's name either.
	if s.Path != "" && s.Quant != "" && quant == "" {
		model = strings.Trim(regexp.MustCompile(`(?i)[-._]?`+regexp.QuoteMeta(s.Quant)).ReplaceAllString(model, ""), "-._")
	}
	// As in models/K2/Q4_K_M.gguf.
	return cmp.Or(model, filepath.Base(filepath.Dir(file))), cmp.Or(s.Quant, quant)
}

// Original returns the model that s is quantized from, which may be s itself.
func (s Source) Original() Source {
	if s.Path == "" {
		s.Quant = ""
	}
	return s
}

func (s Source) isQuantized() bool {
	_, quant := s.Name()
	_, own := s.Original().Name()
	return quant != own
}

// A Library finds models, and makes and keeps those that do not exist yet. It
// serves one run. Only Describe is safe for concurrent use.
type Library struct {
	Cache  *cache.Cache
	Hashes *filehash.Cache
	// Calibration is nil if the sweep has no text for importance matrices.
	Calibration *Calibration
	Tools       *llama.Tools
	// DryRun keeps Find from making anything.
	DryRun bool
	// Progress is told how far a download is.
	Progress func(text string)

	downloads map[hub.Name]download
	files     map[Source]File
	// headers holds a headerInfo for each hash, and usages what each quantizer's --help says.
	headers         sync.Map
	usages          map[string]string
	shapeHeaders    map[string][]byte
	loadCalibration func() (LoadedText, error)
}

// Path returns where the model is or will be. It reads a From file to hash it.
func (l *Library) Path(ctx context.Context, source Source) (string, error) {
	if source.Shape == "" && !source.isQuantized() {
		file, err := l.fileOf(ctx, source)
		return gguf.Shards(file)[0], err
	}
	dir, err := l.Folder(ctx, source)
	if err != nil {
		return "", err
	}
	plain := fileIn(dir, source)
	if !source.isQuantized() {
		return plain, nil
	}
	dir, err = l.calibratedFolder(ctx, source)
	needed := needsMatrix(source.Quant) || l.Calibration != nil && l.Calibration.Always
	switch calibrated := fileIn(dir, source); {
	case needed && err != nil:
		return "", err
	case needed:
		return calibrated, nil
	// A type of a fork's own may have asked for a matrix. Others may lie there from a sweep with "always".
	case err == nil && !standardQuant.MatchString(source.Quant) && !exists(plain) && exists(calibrated):
		return calibrated, nil
	}
	return plain, nil
}

// Folder returns the folder for all that is made from a source's original. The
// quantizer is no part of its name: a new build is then compared with the old
// one on the very same file.
func (l *Library) Folder(ctx context.Context, source Source) (string, error) {
	if source.Shape != "" {
		header, err := l.shapeHeader(source.Shape)
		return filepath.Join(l.Cache.Dir, filehash.Text(string(header))[:16]), err
	}
	file, err := l.fileOf(ctx, source)
	if err != nil {
		return "", err
	}
	sum, err := l.hash(ctx, file)
	if err != nil {
		return "", err
	}
	return filepath.Join(l.Cache.Dir, sum[:16]), nil
}

func (l *Library) shapeHeader(name string) ([]byte, error) {
	if l.shapeHeaders[name] == nil {
		shape, err := ShapeNamed(name)
		if err != nil {
			return nil, err
		}
		if l.shapeHeaders == nil {
			l.shapeHeaders = map[string][]byte{}
		}
		l.shapeHeaders[name] = header(shape)
	}
	return l.shapeHeaders[name], nil
}

// fileIn finds a quant even if it was made when its source had another name.
func fileIn(dir string, source Source) string {
	model, quant := source.Name()
	// A dot parts them, since a quant's name may hold dashes and never a dot.
	suffix := "." + quant + ".gguf"
	entries, _ := os.ReadDir(dir) // it may not exist yet
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), suffix) {
			return filepath.Join(dir, entry.Name())
		}
	}
	return filepath.Join(dir, model+suffix)
}

// Make creates the model unless it exists, and returns its path. What is in
// the cache stays there until the cache is released.
func (l *Library) Make(ctx context.Context, source Source) (string, error) {
	path, err := l.Path(ctx, source)
	switch {
	case err != nil:
		return "", err
	case source.isQuantized():
		return l.quantized(ctx, source, path)
	case source.Shape == "":
		return path, nil
	}
	shape, _ := ShapeNamed(source.Shape) // Path has checked it
	return path, l.Cache.Keep(ctx, path, func() (cache.Recipe, error) {
		return cache.Recipe{What: "writing " + shape.Name + " with random weights", Size: shape.fileSize(), Write: func(partial string, _ []*os.File) error {
			file, err := os.Create(partial)
			if err != nil {
				return err
			}
			return errors.Join(writeSynthetic(ctx, file, shape), file.Close())
		}}, nil
	})
}

func (l *Library) hash(ctx context.Context, path string) (string, error) {
	sum, err := l.Hashes.Files(ctx, gguf.Shards(path))
	if missing, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("the model is missing: there is no %s", missing.Path)
	}
	return sum, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
