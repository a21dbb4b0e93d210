package cache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const folder = "0123456789abcdef"

func newCache(dir string) *Cache {
	return &Cache{Dir: dir, Notice: func(string) {}, Working: func(context.Context, string) ([]*os.File, func(), error) { return nil, func() {}, nil }}
}

func (c *Cache) keepWith(ctx context.Context, name string, size int64, write func(partial string) error) error {
	return c.Keep(ctx, filepath.Join(c.Dir, folder, name), func() (Recipe, error) {
		return Recipe{What: "making " + name, Size: size, Write: func(partial string, _ []*os.File) error { return write(partial) }}, nil
	})
}

func writeMegabyte(partial string) error { return os.WriteFile(partial, make([]byte, 1<<20), 0o600) }

// use keeps each file in turn, as runs some time apart would.
func use(t *testing.T, c *Cache, names ...string) {
	t.Helper()
	for _, name := range names {
		earlier, _ := filepath.Glob(filepath.Join(c.Dir, folder, "*")) // the pattern is well formed
		for _, path := range earlier {
			if info, err := os.Stat(path); err == nil {
				_ = os.Chtimes(path, time.Time{}, info.ModTime().Add(-time.Second))
			}
		}
		if err := c.keepWith(t.Context(), name, 1<<20, writeMegabyte); err != nil {
			t.Fatal(err)
		}
	}
}

func expect(t *testing.T, c *Cache, want ...string) {
	t.Helper()
	entries, err := c.Entries()
	var got []string
	for _, entry := range entries {
		if entry.Size > 0 {
			got = append(got, filepath.Base(entry.Path))
		}
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("the cache holds %q (%v), want %q", got, err, want)
	}
}

func TestTheLeastRecentlyUsedGoFirstAndThoseInUseNever(t *testing.T) {
	t.Setenv(LimitVariable, "0.003") // three of the files
	running := newCache(t.TempDir())
	later := newCache(running.Dir)
	use(t, running, "held")
	use(t, later, "a", "b", "a")
	later.Release()
	use(t, later, "c")
	expect(t, later, "held", "a", "c")
	use(t, later, "d", "e")
	expect(t, later, "held", "c", "d", "e")

	later.Release()
	if removed, err := later.Prune(Rule{DryRun: true}); len(removed) != 3 || err != nil {
		t.Errorf("a dry run gives %v, %v", removed, err)
	}
	entries, _ := later.Entries()
	if _, err := later.Prune(Rule{Size: 1 << 40, UnusedSince: entries[2].LastUsed}); err != nil {
		t.Fatal(err)
	}
	expect(t, later, "held", "d", "e")

	running.Release()
	own := filepath.Join(running.Dir, "mine", "model.gguf")
	if err := errors.Join(os.Mkdir(filepath.Dir(own), 0o700), writeMegabyte(own)); err != nil {
		t.Fatal(err)
	}
	if _, err := later.Prune(Rule{}); err != nil || exists(filepath.Join(running.Dir, folder)) || !exists(own) {
		t.Errorf("pruning all gives %v, and has to remove benchd's folder and no other", err)
	}
}

func TestAFileIsWholeOrAbsent(t *testing.T) {
	c := newCache(t.TempDir())
	use(t, c, "old")
	c.Release()
	defer c.Release()
	err := c.keepWith(t.Context(), "huge", 1<<60, func(string) error { return errors.New("it began to write") })
	if err == nil || !strings.Contains(err.Error(), "free some space") {
		t.Errorf("a file larger than the disk gives %v", err)
	}
	if err := c.keepWith(t.Context(), "half", 1, func(partial string) error { return errors.Join(writeMegabyte(partial), errors.New("killed")) }); err == nil {
		t.Error("a failure was taken for success")
	}
	if err := c.keepWith(t.Context(), "none", 1, func(string) error { return nil }); err == nil {
		t.Error("writing nothing was taken for success")
	}
	expect(t, c, "old")
}

func TestUsersAndPrunersSideBySide(t *testing.T) {
	dir := t.TempDir()
	var writing atomic.Int32
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			c := newCache(dir)
			for range 10 {
				err := c.keepWith(t.Context(), "shared", 1, func(partial string) error {
					if writing.Add(1) > 1 {
						t.Error("two are writing")
					}
					defer writing.Add(-1)
					return os.WriteFile(partial, []byte("whole"), 0o600)
				})
				_, pruneErr := newCache(dir).Prune(Rule{})
				if content, _ := os.ReadFile(filepath.Join(dir, folder, "shared")); err != nil || pruneErr != nil || string(content) != "whole" {
					t.Errorf("a file in use holds %q: %v, %v", content, err, pruneErr)
				}
				c.Release()
				if _, err := c.Prune(Rule{}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}
