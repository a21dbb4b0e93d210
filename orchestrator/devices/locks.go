package devices

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const lockPoll = 10 * time.Millisecond

// A Lease is the right to use a target. It consists of file locks, which every
// user on the host respects and which a child can inherit, so that it lasts as
// long as anything that runs under it.
type Lease struct{ files []*os.File }

// Files returns what a child has to inherit.
func (l *Lease) Files() []*os.File { return l.files }

// Release ends the lease, even if a stray descendant of the child lives on.
func (l *Lease) Release() {
	for _, file := range l.files {
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) // closing it follows anyway
		_ = file.Close()
	}
	l.files = nil
}

// Acquire waits for a placement's devices. GPUs that are pinned by UUID share the
// host with each other, unless wholeHost is set; anything else takes all of it.
// If that takes more than a moment, waiting is called once.
func Acquire(ctx context.Context, p Placement, wholeHost bool, waiting func()) (*Lease, error) {
	defer time.AfterFunc(time.Second, waiting).Stop()
	lease := &Lease{}
	hostMode := syscall.LOCK_SH
	if wholeHost || len(p.GPUs) == 0 || p.unpinned {
		hostMode = syscall.LOCK_EX
	}
	// One order for everybody rules out a deadlock.
	for _, name := range append(p.cards(), "host") {
		mode := syscall.LOCK_EX
		if name == "host" {
			mode = hostMode
		}
		file, err := lockInTurn(ctx, name, mode)
		if err != nil {
			lease.Release()
			return nil, err
		}
		lease.files = append(lease.files, file)
	}
	return lease, nil
}

// lockInTurn waits behind a gate. Without it, a run that releases a lock and
// asks again at once would never let anybody else in.
func lockInTurn(ctx context.Context, name string, mode int) (*os.File, error) {
	gate, err := lock(ctx, name+".gate", syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer (&Lease{[]*os.File{gate}}).Release()
	return lock(ctx, name+".lock", mode)
}

func lock(ctx context.Context, name string, mode int) (*os.File, error) {
	path := filepath.Join(lockDir(), "benchd-"+strings.ReplaceAll(name, "/", "_"))
	for {
		file, err := openShared(path)
		if err != nil {
			return nil, lockError(err)
		}
		for {
			if err = syscall.Flock(int(file.Fd()), mode|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
				break
			}
			if err = sleep(ctx, lockPoll); err != nil {
				break
			}
		}
		if err != nil {
			_ = file.Close()
			return nil, err
		}
		// A cleaner of temporary files may have removed it meanwhile.
		held, heldErr := file.Stat()
		if current, err := os.Stat(path); heldErr == nil && err == nil && os.SameFile(held, current) {
			return file, nil
		}
		_ = file.Close()
	}
}

func lockError(err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("devices cannot be locked in %s: %w; make that folder, or set BENCHD_LOCK_DIR to one that all of benchd's users can write to", lockDir(), err)
}

// CheckLocks returns the folder of the locks, or why no device could be locked there.
func CheckLocks() (dir string, err error) {
	file, err := openShared(filepath.Join(lockDir(), "benchd-host.lock"))
	if err != nil {
		return "", lockError(err)
	}
	return lockDir(), file.Close()
}

// openShared opens a lock file whoever made it. Reading is enough for flock,
// and in a sticky folder Linux refuses O_CREAT on another user's file.
func openShared(path string) (*os.File, error) {
	const flags = os.O_RDONLY | syscall.O_NOFOLLOW | syscall.O_NONBLOCK
	file, err := os.OpenFile(path, flags, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	// It appears with its final mode, whatever the umask.
	draft, err := os.CreateTemp(filepath.Dir(path), "benchd-new-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(draft.Chmod(0o444), draft.Close()); err != nil {
		return nil, err
	}
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.OpenFile(path, flags, 0)
}

// lockDir has to be the same for every user, so it depends on the folder's
// mode and not on who asks.
func lockDir() string {
	if dir := os.Getenv("BENCHD_LOCK_DIR"); dir != "" {
		return dir
	}
	if info, err := os.Stat("/run/lock"); err == nil && info.Mode().Perm() == 0o777 {
		return "/run/lock"
	}
	return "/tmp"
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}
