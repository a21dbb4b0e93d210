package models

import (
	"cmp"
	"context"
	"strings"

	"github.com/benchd-dev/benchd/runners/models/hub"
)

// IsRemote reports whether a model's path names one on the hub.
func IsRemote(path string) bool { return strings.HasPrefix(path, hub.Prefix) }

// remote returns the name of a source's file on the hub, if it has one.
func (s Source) remote() (name hub.Name, ok bool) {
	name, err := hub.Parse(cmp.Or(s.Path, s.From))
	if s.Path != "" {
		name.Quant = cmp.Or(name.Quant, s.Quant)
	}
	return name, err == nil
}

type download struct {
	model *hub.Model
	err   error
}

// downloaded asks the hub once in a run, so that all its launches have one revision. A dry run downloads nothing.
func (l *Library) downloaded(ctx context.Context, name hub.Name) (*hub.Model, error) {
	d, known := l.downloads[name]
	if !known {
		if d.model, d.err = hub.Resolve(ctx, name); d.err == nil && !l.DryRun {
			d.err = d.model.Download(ctx, l.Progress)
		}
		if d.err == nil && d.model.Offline != "" {
			l.Cache.Notice(d.model.Offline + "; the revision that was downloaded last is used")
		}
		if l.downloads == nil {
			l.downloads = map[hub.Name]download{}
		}
		l.downloads[name] = d
	}
	return d.model, d.err
}

// fileOf returns the path of the file that a source names.
func (l *Library) fileOf(ctx context.Context, source Source) (string, error) {
	name, ok := source.remote()
	if !ok {
		return cmp.Or(source.Path, source.From), nil
	}
	model, err := l.downloaded(ctx, name)
	if err != nil {
		return "", err
	}
	return model.Path(), nil
}
