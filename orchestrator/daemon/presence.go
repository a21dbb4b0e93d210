package daemon

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// A presence is a file in the home that a daemon keeps locked. The kernel drops
// the lock the moment it dies, which no heartbeat can match for speed or
// certainty: a silent daemon may only have lost its connection.
type presence struct {
	*os.File
	id string
}

// presenceDir is the host's own, since hosts may share a home but not its locks.
func presenceDir(home, host string) string {
	return filepath.Join(home, "daemons", url.PathEscape(host))
}

func announce(dir string) (*presence, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// It gets its name once it is locked, so that nobody takes it for dead.
	file, err := os.CreateTemp(dir, ".new")
	if err != nil {
		return nil, err
	}
	p := &presence{file, strings.ToLower(rand.Text()[:12])}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, err
	}
	return p, os.Rename(file.Name(), filepath.Join(dir, p.id))
}

// present reports whether a daemon with this home is known to be alive.
func present(dir, id string) bool {
	file, err := os.Open(filepath.Join(dir, filepath.Base(id)))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
}

// departed returns the daemons with this home that have died or stopped.
func departed(dir string) (ids []string) {
	entries, _ := os.ReadDir(dir) // then none is known to have
	for _, entry := range entries {
		if id := entry.Name(); !strings.HasPrefix(id, ".") && !present(dir, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func forget(dir string, ids []string) {
	for _, id := range ids {
		_ = os.Remove(filepath.Join(dir, id)) // else it is found again
	}
}
