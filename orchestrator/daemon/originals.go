package daemon

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/runners/filehash"
)

// A run is resumed with the file that it began with, so that it does not
// mix two versions. The copy is kept in the home: the one in the database could
// have been written by anybody.

func (d *Daemon) originalPath(run string) string {
	return filepath.Join(d.Home, "open-runs", filehash.Text(run)[:32])
}

func (d *Daemon) keepOriginal(run string, s *sweep.Sweep) error {
	content, err := json.Marshal(queue.Served{File: s.File, Source: s.Source})
	if err == nil {
		err = os.MkdirAll(filepath.Dir(d.originalPath(run)), 0o700)
	}
	if err != nil {
		return err
	}
	return renameio.WriteFile(d.originalPath(run), content, 0o600)
}

// sweepFor returns nil if the daemon has no such sweep.
func (d *Daemon) sweepFor(run, name string, started bool) *sweep.Sweep {
	if !started {
		return d.sweeps.all()[name]
	}
	var original queue.Served
	if content, err := os.ReadFile(d.originalPath(run)); err == nil && json.Unmarshal(content, &original) == nil {
		if s, err := sweep.Parse(original.File, []byte(original.Source)); err == nil {
			return s
		}
	}
	return d.sweeps.all()[name]
}
