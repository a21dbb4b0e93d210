package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
)

// A file this young may still be being written, and half a sweep can be valid.
const stillWriting = 200 * time.Millisecond

// sweepFiles holds the last good version of each sweep file.
type sweepFiles struct {
	paths []string
	log   *slog.Logger

	mutex sync.Mutex
	files map[string]*sweepFile
}

type sweepFile struct {
	// info describes the version that was read last, and err says why that is not sweep.
	info      os.FileInfo
	sweep     *sweep.Sweep
	err       error
	nameTaken bool
}

func (s *sweepFiles) open() error {
	s.files = map[string]*sweepFile{}
	for i, path := range s.paths {
		if _, err := os.Stat(path); err != nil {
			return &sweep.Error{File: path, Message: "there is no such file or folder; name sweep files, or folders of them"}
		}
		s.paths[i] = filepath.Clean(path)
	}
	s.refresh(true)
	if len(s.all()) > 0 {
		return nil
	}
	var faults []error
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		faults = append(faults, s.files[path].err)
	}
	return errors.Join(faults...)
}

// list returns the files that should be served. A folder that cannot be
// read, as on a mount that is away, keeps those that it had.
func (s *sweepFiles) list() (files []string) {
	for _, path := range s.paths {
		entries, err := os.ReadDir(path)
		for _, entry := range entries {
			name := entry.Name()
			if extension := strings.ToLower(filepath.Ext(name)); (extension == ".yaml" || extension == ".yml") && !strings.HasPrefix(name, ".") {
				files = append(files, filepath.Join(path, name))
			}
		}
		if err != nil {
			inside := slices.DeleteFunc(slices.Sorted(maps.Keys(s.files)), func(file string) bool { return filepath.Dir(file) != path })
			if files = append(files, inside...); len(inside) == 0 {
				files = append(files, path)
			}
		}
	}
	return files
}

// refresh reads the files that have changed, or all of them, and reports whether there were any.
func (s *sweepFiles) refresh(all bool) (changed bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	files := s.list()
	for path := range s.files {
		if !slices.Contains(files, path) {
			s.log.Info("sweep file removed", "file", path)
			delete(s.files, path)
			changed = true
		}
	}
	for _, path := range files {
		file, known := s.files[path]
		if !known {
			file = &sweepFile{}
		}
		info, _ := os.Stat(path) // Load reports why there is none
		if !all && (known && sameVersion(file.info, info) || info != nil && time.Since(info.ModTime()).Abs() < stillWriting) {
			continue
		}
		s.files[path], file.info, changed = file, info, true
		s.load(path, file)
	}
	for _, path := range files {
		// The file that had its name may have gone, or taken another.
		if file := s.files[path]; changed && !all && file != nil && file.nameTaken {
			s.load(path, file)
		}
	}
	return changed
}

func sameVersion(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
}

func (s *sweepFiles) load(path string, file *sweepFile) {
	loaded, err := sweep.Load(path)
	file.nameTaken = false
	for otherPath, other := range s.files {
		if err == nil && otherPath != path && other.sweep != nil && other.sweep.Name == loaded.Name {
			file.nameTaken = true
			err = loaded.ErrorAt("name", fmt.Errorf("%s is also named %q; give each sweep a name of its own", otherPath, loaded.Name))
		}
	}
	if file.err = err; err != nil {
		s.log.Error("sweep file is broken", "error", err, "last_good_version_stays", file.sweep != nil)
		return
	}
	file.sweep = loaded
	attributes := []any{"sweep", loaded.Name, "file", path}
	if loaded.Schedule != nil {
		attributes = append(attributes, "next", loaded.Schedule.Next(time.Now()))
	}
	s.log.Info("sweep loaded", attributes...)
}

// all returns the sweeps by name. They are never changed; a reload replaces them.
func (s *sweepFiles) all() map[string]*sweep.Sweep {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	sweeps := map[string]*sweep.Sweep{}
	for _, file := range s.files {
		if file.sweep != nil {
			sweeps[file.sweep.Name] = file.sweep
		}
	}
	return sweeps
}

// offer leaves out the sweeps that have no device on the host, so that no submission is sent here in vain.
func (s *sweepFiles) offer(ctx context.Context, host *devices.Host) queue.Offer {
	offer := queue.Offer{Sweeps: map[string]queue.Served{}, Broken: map[string]string{}}
	// Asking builds for their GPUs takes too long to hold the lock.
	s.mutex.Lock()
	files := map[string]sweepFile{}
	for path, file := range s.files {
		files[path] = *file
	}
	s.mutex.Unlock()
	var catalogs []*devices.Catalog
	for _, path := range slices.Sorted(maps.Keys(files)) {
		file := files[path]
		if file.sweep != nil {
			catalog := orchestrator.CatalogOf(host, file.sweep)
			catalogs = append(catalogs, catalog)
			if targets, err := catalog.Available(ctx, file.sweep.Devices); len(targets) == 0 {
				offer.Broken[path] = receipts.Storable(file.sweep.ErrorAt("devices", err).Error())
			} else {
				offer.Sweeps[file.sweep.Name] = queue.Served{File: file.sweep.File, Source: file.sweep.Source}
			}
		}
		if file.err != nil {
			consequence := " (it is not served)"
			if _, unusable := offer.Broken[path]; file.sweep != nil && !unusable {
				consequence = " (its last good version is still served)"
			}
			offer.Broken[path] = receipts.Storable(file.err.Error()) + consequence
		}
	}
	offer.Devices = host.Inventory(ctx, catalogs...)
	return offer
}
