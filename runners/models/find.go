package models

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/models/cache"
	"github.com/benchd-dev/benchd/runners/models/fit"
	"github.com/benchd-dev/benchd/runners/models/hub"
)

// A File is what a source comes to.
type File struct {
	// Fault, if set, says why it cannot be had.
	Path, Fault string
	// Unmade is set in a dry run for a file that a run would make.
	Unmade bool
	// Size, and Bits for each weight, are 0 if they are not known.
	Size int64
	Bits float64
	// Layout is nil if the model's memory cannot be estimated, and Unknown then says why.
	Layout  *fit.Model
	Unknown string
	// Origin and Revision are the repository and the commit of a file from the hub.
	Origin, Revision string
}

// Making says what it takes to make the file.
func (f File) Making() string {
	text := lo.Ternary(f.Revision != "", "download ", "make ") + filepath.Base(f.Path)
	if f.Size > 0 {
		text += " (" + cache.Size(f.Size) + ")"
	}
	if IsCalibrated(f.Path) {
		text += " with an importance matrix"
	}
	return text
}

// Find returns a source's file, which it makes if it is missing.
func (l *Library) Find(ctx context.Context, source Source) File {
	if known, ok := l.files[source]; ok {
		return known
	}
	find := l.Make
	if l.DryRun {
		find = l.Path
	}
	path, err := find(ctx, source)
	found := File{Path: cmp.Or(path, source.From, source.Path)}
	if name, ok := source.remote(); ok {
		if model, err := l.downloaded(ctx, name); err == nil {
			found.Origin, found.Revision = hub.Prefix+name.Repository, model.Commit
			if size, missing := model.Missing(); missing {
				return File{Path: model.Path(), Unmade: true, Size: size, Unknown: "it is not downloaded yet", Origin: found.Origin, Revision: found.Revision}
			}
		}
	}
	for _, shard := range gguf.Shards(found.Path) {
		if _, missing := os.Stat(shard); err == nil && errors.Is(missing, os.ErrNotExist) {
			if found.Unmade = strings.HasPrefix(path, l.Cache.Dir); !found.Unmade {
				err = fmt.Errorf("the model is missing: there is no %s", shard)
			}
		}
	}
	if err == nil && found.Unmade {
		err = l.CanMake(ctx, source)
	} else if err == nil {
		err = checkQuant(ctx, source, found.Path)
	}
	if err != nil {
		found.Fault = err.Error()
	} else if err := l.readLayout(ctx, source, &found); err != nil {
		found.Unknown = err.Error()
	}
	if l.files == nil {
		l.files = map[Source]File{}
	}
	l.files[source] = found
	return found
}

func (l *Library) readLayout(ctx context.Context, source Source, f *File) (err error) {
	var header *gguf.Header
	if f.Unmade {
		header, err = l.Forecast(ctx, source)
	} else {
		header, err = gguf.Read(ctx, f.Path)
	}
	if err != nil {
		return err
	}
	f.Size, f.Bits = header.Size, BitsPerWeight(header.Tensors)
	f.Layout, err = fit.New(header)
	return err
}

// Reserve comes before any model is made. It holds those that exist, so that none
// goes to make room for another of the same sweep, and returns a lack of space
// that would otherwise show hours later.
func (l *Library) Reserve(ctx context.Context, sources map[Source]bool) error {
	var needed int64
	for source := range sources {
		path, err := l.Path(ctx, source)
		if err != nil || exists(path) || l.DryRun {
			if f := l.Find(ctx, source); f.Unmade {
				needed += f.Size
			}
		} else if header, err := l.Forecast(ctx, source); err == nil {
			needed += header.Size
		}
	}
	if needed == 0 {
		return nil
	}
	return l.Cache.CheckDisk(needed, 0)
}
