package builds

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/benchd-dev/benchd/runners/lru"
)

// Limit returns the most bytes that checkouts may take, and copies as many. With an error it returns the default.
func Limit() (int64, error) { return lru.Limit("BENCHD_KEEP_GB", 20) }

// markUsed keeps a commit's build from being pruned for a while.
func (r *Repository) markUsed(commit string) {
	_ = os.Chtimes(r.checkout(commit)+".log", time.Now(), time.Now()) // there may be none yet
}

// A nightly sweep adds a build a night. Last night's is needed for a confirmation,
// and a run under way needs its own, so the limit spares those in recent use.
const (
	buildsKept = 20
	idleTime   = 7 * 24 * time.Hour
	recentUse  = 36 * time.Hour
)

// objects is the folder of the files' contents, to which copies are hard links.
const objects = "objects"

// foldersOf returns the folders in dir, each last used when the file beside it with this suffix was.
func foldersOf(dir, suffix string) (folders []lru.Entry) {
	entries, _ := os.ReadDir(dir) // what cannot be pruned waits for the next time
	for _, entry := range entries {
		folder := lru.Entry{Path: filepath.Join(dir, entry.Name())}
		if info, err := os.Stat(folder.Path + suffix); err == nil {
			folder.LastUsed = info.ModTime()
		}
		if entry.IsDir() && entry.Name() != objects {
			folders = append(folders, folder)
		}
	}
	lru.Sort(folders)
	return folders
}

func removeAll(path string, suffixes ...string) {
	for _, suffix := range suffixes {
		_ = os.RemoveAll(path + suffix)
	}
}

func pruneCheckouts(dir string, limit int64, now time.Time) {
	// A mirror has no log, nor has a checkout that is being built.
	checkouts := slices.DeleteFunc(foldersOf(dir, ".log"), func(e lru.Entry) bool { return e.LastUsed.IsZero() })
	var total int64
	for i := range checkouts {
		c, idle := &checkouts[i], now.Sub(checkouts[i].LastUsed)
		c.Size, c.InUse, c.Expired = sizeOf(c.Path), idle <= recentUse, i < len(checkouts)-buildsKept && idle > idleTime
		total += c.Size
	}
	lru.Prune(checkouts, total, limit, func(e lru.Entry) int64 {
		removeAll(e.Path, ".done", "", ".log")
		return e.Size
	})
}

// pruneCopies also removes those that were left unfinished.
func pruneCopies(dir string, limit int64) {
	copies := foldersOf(dir, ".json")
	for i := range copies {
		copies[i].Expired = copies[i].LastUsed.IsZero()
	}
	total := removeUnlinked(dir)
	lru.Prune(copies, total, limit, func(e lru.Entry) (freed int64) {
		removeAll(e.Path, ".json", "")
		left := removeUnlinked(dir)
		freed, total = total-left, left
		return freed
	})
}

// removeUnlinked removes the contents that no copy links to, and returns the size of the rest.
func removeUnlinked(dir string) (size int64) {
	entries, _ := os.ReadDir(filepath.Join(dir, objects))
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			continue
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); !ok || stat.Nlink > 1 || os.Remove(filepath.Join(dir, objects, entry.Name())) != nil {
			size += info.Size()
		}
	}
	return size
}

func sizeOf(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, _ error) error {
		if info != nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil // what cannot be read is not counted
	})
	return size
}
