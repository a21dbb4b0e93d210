// Package filehash identifies models and builds by their content.
package filehash

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// settleTime is longer than a tick of the clock that stamps files. A file
// younger than that could change again and keep its stamp.
const settleTime = 50 * time.Millisecond

// A Cache remembers hashes on disk, so that a file is read once however many
// commands ask about it.
type Cache struct {
	Dir string
	// Reading, if set, is called before a file has to be read, and what it
	// returns when the reading is done.
	Reading func(ctx context.Context, path string, size int64) (done func(), err error)

	// programs spares each launch the search for its libraries.
	programs sync.Map
}

// File returns the SHA-256 of a file, in hex.
func (c *Cache) File(ctx context.Context, path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	before, changed, err := stamp(path)
	if err != nil {
		return "", err
	}
	entry := filepath.Join(c.Dir, Text(path))
	if cached, err := os.ReadFile(entry); err == nil {
		if sum, ok := strings.CutPrefix(string(cached), before); ok && len(sum) == 2*sha256.Size {
			return sum, nil
		}
	}
	if c.Reading != nil {
		done, err := c.Reading(ctx, path, info.Size())
		if err != nil {
			return "", err
		}
		defer done()
	}
	time.Sleep(min(settleTime, settleTime-time.Since(changed)))
	sum, err := read(ctx, path)
	if err != nil {
		return "", err
	}
	if after, _, _ := stamp(path); after != before {
		return "", fmt.Errorf("%s changed while it was being read; wait until it is complete", path)
	}
	// Without the cache the file is only read again.
	if os.MkdirAll(c.Dir, 0o700) == nil {
		_ = renameio.WriteFile(entry, []byte(before+sum), 0o600)
	}
	return sum, nil
}

// Files returns one hash for the files' contents in order. Where they lie plays
// no part, and for a single file it is that file's SHA-256.
func (c *Cache) Files(ctx context.Context, paths []string) (string, error) {
	sums := make([]string, len(paths))
	for i, path := range paths {
		var err error
		if sums[i], err = c.File(ctx, path); err != nil {
			return "", err
		}
	}
	if len(sums) == 1 {
		return sums[0], nil
	}
	return Text(sums...), nil
}

// Text returns the SHA-256 of a list of texts, in hex.
func Text(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

func read(ctx context.Context, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return "", err
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

// stamp describes one version of a file. It includes the inode's change time,
// which, unlike the modification time, no tool can set back.
func stamp(path string) (version string, changed time.Time, err error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", changed, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return fmt.Sprintf("%d %d %d %d ", stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()), time.Unix(stat.Ctim.Unix()), nil
}
