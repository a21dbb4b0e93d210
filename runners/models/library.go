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
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/process"
)

// A Source says where a cell's model comes from. One of Path, From and Shape is set.
type Source struct {
	// Path is a file to use as it is.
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
	file := cmp.Or(s.Path, s.From)
	model, quant = SplitName(file)
	// A quant of the user's own naming is no part of the model's name either.
	if s.Path != "" && s.Quant != "" && quant == "" {
		model = strings.Trim(regexp.MustCompile(`(?i)[-._]?`+regexp.QuoteMeta(s.Quant)).ReplaceAllString(model, ""), "-._")
	}
	// As in models/K2/Q4_K_M.gguf.
	return cmp.Or(model, filepath.Base(filepath.Dir(file))), cmp.Or(s.Quant, quant)
}

// A Library finds models, and makes and keeps those that do not exist yet.
type Library struct {
	Dir    string
	Hashes *filehash.Cache
	// Working is called before work that would disturb a measurement, and what
	// it returns when the work is done.
	Working func(ctx context.Context, what string) (done func(), err error)

	// headers holds a headerInfo for each hash.
	headers sync.Map
}

// Path returns where the model is or will be. It reads a From file to hash it.
func (l *Library) Path(ctx context.Context, source Source) (string, error) {
	model, quant := source.Name()
	switch {
	case source.Shape != "":
		shape, err := ShapeNamed(source.Shape)
		return filepath.Join(l.Dir, filehash.Text(string(header(shape)))[:16], model+"-"+quant+".gguf"), err
	case source.Path != "":
		return Shards(source.Path)[0], nil
	}
	if _, own := SplitName(source.From); source.Quant == "" || source.Quant == own {
		return Shards(source.From)[0], nil
	}
	// The quantizer is no part of the key: a new build is then compared with
	// the old one on the very same file.
	sum, err := l.hash(ctx, source.From)
	if err != nil {
		return "", err
	}
	return filepath.Join(l.Dir, sum[:16], model+"-"+quant+".gguf"), nil
}

// Make creates the model unless it exists, with the first of the quantizers
// that knows the type.
func (l *Library) Make(ctx context.Context, source Source, quantizers []string) error {
	path, err := l.Path(ctx, source)
	if err != nil || source.Path != "" || exists(path) {
		return err
	}
	if source.From != "" && path == Shards(source.From)[0] {
		return nil
	}
	model, quant := source.Name()
	input := Shards(source.From)[0]
	if source.Shape != "" {
		shape, _ := ShapeNamed(source.Shape) // Path has checked it
		input = filepath.Join(filepath.Dir(path), model+"-F16.gguf")
		err := l.create(ctx, input, "writing "+model+" with random weights", func(partial string) error {
			file, err := os.Create(partial)
			if err != nil {
				return err
			}
			return errors.Join(writeSynthetic(ctx, file, shape), file.Close())
		})
		if err != nil || input == path {
			return err
		}
	}
	quantizer, err := quantizerFor(ctx, quant, quantizers)
	if err != nil {
		return err
	}
	return l.create(ctx, path, "quantizing "+model+" to "+quant, func(partial string) error {
		return quantizeFailure(process.Run(ctx, process.Spec{Argv: []string{quantizer, input, partial, quant}}))
	})
}

// Describe returns the conditions that the model at path adds to its name, and
// a warning if the file is not what its name says.
func (l *Library) Describe(ctx context.Context, source Source, path string) (_ receipts.Conditions, warnings []string, _ error) {
	sum, err := l.hash(ctx, path)
	if err != nil {
		return nil, nil, err
	}
	cached, _ := l.headers.Load(sum)
	info, known := cached.(headerInfo)
	if !known {
		info = readHeader(path)
		l.headers.Store(sum, info)
	}
	var size int64
	for _, shard := range Shards(path) {
		if stat, err := os.Stat(shard); err == nil {
			size += stat.Size()
		}
	}
	_, quant := source.Name()
	// Mixes such as Q4_K_XL have names of their own, so only the family is compared.
	family := func(quant string) string { return strings.Split(strings.TrimPrefix(quant, "UD-"), "_")[0] }
	if _, standard := SplitName(quant); strings.Contains(standard, "Q") && info.quant != "" && family(quant) != family(info.quant) {
		warnings = append(warnings, fmt.Sprintf("%s is named %s, but its header says %s", filepath.Base(path), quant, info.quant))
	}
	conditions := receipts.Conditions{"model_hash": sum, "model_size": strconv.FormatInt(size, 10)}
	conditions.Set("quant", cmp.Or(quant, info.quant))
	conditions.Set("weights", info.weights)
	return conditions, warnings, nil
}

func (l *Library) hash(ctx context.Context, path string) (string, error) {
	sum, err := l.Hashes.Files(ctx, Shards(path))
	if missing, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("the model is missing: there is no %s", missing.Path)
	}
	return sum, err
}

// create has write make a file under another name, since a quantizer that is
// killed leaves half a model where it was told to write.
func (l *Library) create(ctx context.Context, path, what string, write func(partial string) error) error {
	if exists(path) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	done, err := l.Working(ctx, what)
	if err != nil {
		return err
	}
	defer done()
	lock := flock.New(filepath.Join(filepath.Dir(path), "lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if exists(path) {
		return nil
	}
	partial := path + ".partial"
	defer os.Remove(partial)
	if err := write(partial); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	file, err := os.Open(partial)
	if err != nil {
		return err
	}
	// Without this, the writing would go on during the first launches.
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return os.Rename(partial, path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
