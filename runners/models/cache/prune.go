package cache

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/benchd-dev/benchd/runners/lru"
)

// An Entry is one file. Its Size includes what a killed attempt at the file left behind.
type Entry = lru.Entry

// Total adds up the entries' sizes.
func Total(entries []Entry) (size int64) {
	for _, entry := range entries {
		size += entry.Size
	}
	return size
}

// Entries returns the cache's files, the least recently used first.
func (c *Cache) Entries() ([]Entry, error) {
	found := map[string]Entry{}
	// The separator has a link to a folder on another disk followed.
	err := filepath.WalkDir(c.Dir+string(filepath.Separator), func(path string, item fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = item.Info()
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || !info.Mode().IsRegular() || !c.isOwn(path):
			return err
		}
		path = strings.TrimSuffix(strings.TrimSuffix(path, markSuffix), partialSuffix)
		entry := found[path]
		entry.Path, entry.Size = path, entry.Size+info.Size()
		if info.ModTime().After(entry.LastUsed) {
			entry.LastUsed = info.ModTime()
		}
		found[path] = entry
		return nil
	})
	entries := slices.Collect(maps.Values(found))
	lru.Sort(entries)
	for i := range entries {
		mark := flock.New(entries[i].Path+markSuffix, flock.SetFlag(os.O_RDONLY))
		free, err := mark.TryLock()
		entries[i].InUse = !free && err == nil
		_ = mark.Close()
	}
	return entries, err
}

// isOwn keeps to the folders that are named by a hash, in case the cache was
// linked to a folder that holds the user's own models too.
func (c *Cache) isOwn(path string) bool {
	relative, _ := filepath.Rel(c.Dir, path) // it was found under Dir
	folder, _, nested := strings.Cut(filepath.ToSlash(relative), "/")
	return nested && len(folder) == 16 && strings.Trim(folder, "0123456789abcdef") == ""
}

// A Rule says which files to remove.
type Rule struct {
	// Size is the most bytes that may stay.
	Size int64
	// UnusedSince, unless it is zero, also removes what was last used before it.
	UnusedSince time.Time
	// DryRun only says what would be removed.
	DryRun bool
}

// Prune removes files, the least recently used first, and returns them. Those
// that a run uses stay, whatever the rule.
func (c *Cache) Prune(rule Rule) (removed []Entry, err error) {
	entries, err := c.Entries()
	if err != nil {
		return nil, err
	}
	for i, entry := range entries {
		// What is left of a file that could not be made is of no use.
		entries[i].Expired = !exists(entry.Path) || entry.LastUsed.Before(rule.UnusedSince)
	}
	lru.Prune(entries, Total(entries), rule.Size, func(entry Entry) int64 {
		gone := rule.DryRun
		if !gone && err == nil {
			gone, err = c.remove(entry.Path)
		}
		if !gone || entry.Size == 0 {
			return 0
		}
		removed = append(removed, entry)
		return entry.Size
	})
	return removed, err
}

func (c *Cache) remove(path string) (gone bool, err error) {
	mark := flock.New(path + markSuffix)
	defer mark.Close()
	if free, err := mark.TryLock(); errors.Is(err, fs.ErrNotExist) {
		return false, nil // another benchd was quicker
	} else if !free || !isCurrent(mark) {
		return false, err
	}
	for _, file := range []string{path, path + partialSuffix, mark.Path()} {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
	}
	// This stops at the first folder that holds anything.
	for dir := filepath.Dir(path); dir != c.Dir && os.Remove(dir) == nil; {
		dir = filepath.Dir(dir)
	}
	return true, nil
}
