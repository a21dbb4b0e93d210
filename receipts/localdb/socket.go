package localdb

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
)

// A socket's path has room for 103 bytes on macOS and 107 on Linux, and its
// file name takes 14. Commas and the like mean something to clients.
const longestSocketDir = 88

var plainPath = regexp.MustCompile(`^[A-Za-z0-9_./\-]+$`)

// socketDir returns the folder of the socket. Its parent is the user's alone.
func (c Cluster) socketDir() string {
	// Every spelling of the home has to lead to the same socket.
	dir := c.dir
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	if own := filepath.Join(dir, "socket"); len(own) <= longestSocketDir && plainPath.MatchString(own) {
		return own
	}
	// Not TMPDIR, which differs between a user's shells and services.
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("/tmp/benchd-%d/%x", os.Geteuid(), sum[:8])
}

func (c Cluster) socketFile() string { return filepath.Join(c.socketDir(), ".s.PGSQL."+port) }

func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("%w; set BENCHD_HOME to a folder that you can write to", err)
	}
	return checkPrivate(dir)
}

// checkPrivate refuses a folder that another user could enter or have planted.
func checkPrivate(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || ownerOf(info) != os.Geteuid() {
		return fmt.Errorf("%s is not a folder that belongs to you; run benchd as its owner, or set BENCHD_HOME to another place", dir)
	}
	if info.Mode().Perm()&0o077 != 0 {
		return fmt.Errorf("other users can enter %s; run: chmod 700 %s", dir, dir)
	}
	return nil
}

func ownerOf(info os.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid)
	}
	return -1
}
