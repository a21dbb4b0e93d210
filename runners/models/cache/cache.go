// Package cache keeps the large files that benchd makes: quantized models,
// importance matrices and logits. A file is whole or absent, is made once
// however many processes want it, and is never removed while a run uses it.
package cache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/runners/lru"
)

const (
	// LimitVariable sets the cache's size, in GB.
	LimitVariable = "BENCHD_CACHE_GB"
	// reserve stays free, because the private database may share the disk.
	reserve = 256 << 20
	poll    = 50 * time.Millisecond

	// Beside each file is one with markSuffix. Its users lock it, and its time is
	// that of the last use. Touching the file itself would have it hashed again.
	markSuffix = ".used"
	// Tools that are killed leave half a file where they were told to write. This
	// name ends as llama-imatrix expects it to.
	partialSuffix = ".partial.gguf"
)

// A Cache is one user of a folder of files. It is not safe for concurrent use.
type Cache struct {
	Dir string
	// Working is called before work that would disturb a measurement. It returns
	// the locks that a child has to inherit, and what to call when the work is done.
	Working func(ctx context.Context, what string) (locks []*os.File, done func(), err error)
	// Notice is told what is removed to make room.
	Notice func(text string)

	held map[string]*flock.Flock
}

// In returns the cache under benchd's home.
func In(home string) *Cache { return &Cache{Dir: filepath.Join(home, "cache", "models")} }

// Limit returns the size in bytes to which the cache is held.
func Limit() (int64, error) { return lru.Limit(LimitVariable, 200) }

// Size shows a number of bytes.
func Size(bytes int64) string { return report.Size(new(float64(bytes) / receipts.BytesPerGB)) }

// A Recipe says how to make a file.
type Recipe struct {
	// What is said of the work, as in "quantizing K2 to Q4_0".
	What string
	// Size is about how many bytes it takes, or 0 if that is not known.
	Size int64
	// Write makes the file under another name. Its children inherit locks.
	Write func(partial string, locks []*os.File) error
}

// Keep sees to it that the file at path exists until Release. It asks for the
// recipe, which may keep other files, only if it has to make the file.
func (c *Cache) Keep(ctx context.Context, path string, recipeOf func() (Recipe, error)) error {
	if err := c.hold(ctx, path); err != nil || exists(path) {
		return err
	}
	recipe, err := recipeOf()
	if err != nil {
		return err
	}
	locks, done, err := c.Working(ctx, recipe.What)
	if err != nil {
		return err
	}
	defer done()
	// Containers may share a home and not their locks on the host.
	making := flock.New(filepath.Join(c.Dir, "lock"))
	if _, err := making.TryLockContext(ctx, poll); err != nil {
		return err
	}
	defer making.Close()
	if exists(path) {
		return nil
	}
	if err := c.write(path, recipe, locks); err != nil {
		return fmt.Errorf("%s: %w", recipe.What, err)
	}
	return nil
}

func (c *Cache) write(path string, recipe Recipe, locks []*os.File) error {
	partial := path + partialSuffix
	_ = os.Remove(partial) // what a benchd that was killed left
	defer os.Remove(partial)
	if err := c.makeRoom(recipe.Size); err != nil {
		return err
	}
	if err := recipe.Write(partial, locks); err != nil {
		if free, known := c.Free(); known && free < reserve/16 {
			return fmt.Errorf("the disk is full; %s (%w)", diskAdvice, err)
		}
		return err
	}
	file, err := os.Open(partial)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("the program reported success and wrote no file")
	} else if err != nil {
		return err
	}
	// Without this, the writing would go on during the first launches.
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

const diskAdvice = `free some space, as "benchd cache prune --all" does, or set BENCHD_HOME to a larger disk`

func (c *Cache) makeRoom(size int64) error {
	limit, err := Limit()
	if err != nil {
		return err
	}
	// What the disk cannot take even after pruning should cost no other file.
	removable, err := c.Prune(Rule{Size: limit - size, DryRun: true})
	if err != nil {
		return err
	}
	if err := c.CheckDisk(size, Total(removable)); err != nil {
		return err
	}
	removed, err := c.Prune(Rule{Size: limit - size})
	if len(removed) > 0 {
		c.Notice(fmt.Sprintf("removed %s (%s) to keep the cache within %s; %s sets its size", report.Count(len(removed), "file"), Size(Total(removed)), Size(limit), LimitVariable))
	}
	return err
}

// CheckDisk says if the disk has no room for size bytes once freed bytes are removed.
func (c *Cache) CheckDisk(size, freed int64) error {
	if free, known := c.Free(); known && size+reserve > free+freed {
		return fmt.Errorf("it needs about %s and %s to spare, and the disk of %s has %s free; %s", Size(size), Size(reserve), c.Dir, Size(free), diskAdvice)
	}
	return nil
}

// Free returns the bytes that are free on the disk where the cache is or will be.
func (c *Cache) Free() (bytes int64, known bool) {
	dir := c.Dir
	for !exists(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	var stat unix.Statfs_t
	// Some network file systems report no blocks at all.
	if err := unix.Statfs(dir, &stat); err != nil || stat.Blocks == 0 {
		return 0, false
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), true
}

// hold takes a shared lock on the file's mark. Prune may remove the mark, and
// its folder, at any moment before that.
func (c *Cache) hold(ctx context.Context, path string) error {
	for c.held[path] == nil {
		mark := flock.New(path + markSuffix)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err == nil {
			_, err = mark.TryRLockContext(ctx, poll)
		}
		switch {
		case err == nil && isCurrent(mark):
			if c.held == nil {
				c.held = map[string]*flock.Flock{}
			}
			c.held[path] = mark
		case err == nil, errors.Is(err, fs.ErrNotExist) && exists(c.Dir) && ctx.Err() == nil:
			_ = mark.Close()
		default:
			return err
		}
	}
	now := time.Now()
	return os.Chtimes(path+markSuffix, now, now)
}

// isCurrent reports whether a lock is on the file that now has its name.
func isCurrent(mark *flock.Flock) bool {
	locked, lockedErr := mark.Stat()
	named, err := os.Stat(mark.Path())
	return lockedErr == nil && err == nil && os.SameFile(locked, named)
}

// Release lets the files that were kept be removed again.
func (c *Cache) Release() {
	for _, mark := range c.held {
		_ = mark.Close() // the lock goes with the process at the latest
	}
	c.held = nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
