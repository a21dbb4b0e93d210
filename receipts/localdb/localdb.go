// Package localdb runs a private Postgres cluster for one user, on a Unix
// socket that nobody else can reach.
package localdb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// benchd's own role owns the database and is no superuser, so that SQL
	// typed by a user cannot touch the host's files.
	role      = "benchd"
	superuser = "postgres"
	// The port only names the socket file. Nothing listens on TCP.
	port = "5432"

	pollInterval = 10 * time.Millisecond
	// Recovery after a crash can be slow.
	startTimeout = 5 * time.Minute
)

// A Cluster is the private Postgres under one benchd home.
type Cluster struct {
	// dir is the user's alone. It holds the lock and the log, and in "server"
	// all that belongs to the account that Postgres runs as.
	dir string
}

// In returns the cluster under home, whether or not it exists yet.
func In(home string) Cluster { return Cluster{dir: filepath.Join(home, "postgres")} }

func (c Cluster) serverDir() string { return filepath.Join(c.dir, "server") }
func (c Cluster) dataDir() string   { return filepath.Join(c.serverDir(), "data") }
func (c Cluster) pidFile() string   { return filepath.Join(c.dataDir(), "postmaster.pid") }
func (c Cluster) logFile() string   { return filepath.Join(c.dir, "server.log") }

// Exists reports whether the cluster has been created.
func (c Cluster) Exists() bool {
	_, err := os.Stat(c.dataDir())
	return err == nil
}

// URL returns the cluster's address. It names every setting that PG* variables
// meant for another server could otherwise supply.
func (c Cluster) URL() string {
	return fmt.Sprintf("postgresql:///%s?host=%s&port=%s&user=%s&sslmode=disable", role, url.PathEscape(c.socketDir()), port, role)
}

// Start creates the cluster if need be and starts it unless it runs. Any
// number of processes may call it at once. The server outlives the caller.
func (c Cluster) Start(ctx context.Context) error {
	if c.Running(ctx) {
		return nil
	}
	unlock, err := c.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()

	// A server that is starting or stopping is alive but takes no connections.
	for c.serverPID() != 0 && !c.Running(ctx) {
		if err := pause(ctx); err != nil {
			return fmt.Errorf("the private Postgres (process %d) takes no connections; see %s, or run \"benchd db stop\": %w", c.serverPID(), c.logFile(), err)
		}
	}
	if c.Running(ctx) {
		return nil
	}
	server, err := c.prepareServer()
	if err != nil {
		return err
	}
	if !c.Exists() {
		if err := c.create(ctx, server); err != nil {
			return err
		}
	}
	return c.launch(ctx, server)
}

// Stop shuts the server down, and reports whether it was running.
func (c Cluster) Stop(ctx context.Context) (wasRunning bool, err error) {
	if !c.Exists() {
		return false, nil
	}
	unlock, err := c.lock(ctx)
	if err != nil {
		return false, err
	}
	defer unlock()
	return c.stop(ctx)
}

// SetAside stops the cluster and renames its folder, so that the next Start
// creates another. It returns the folder, or "" if there was no cluster.
func (c Cluster) SetAside(ctx context.Context) (string, error) {
	if !c.Exists() {
		return "", nil
	}
	account, err := serverAccount(c.serverDir())
	if err != nil {
		return "", err
	}
	if _, err := find("", account); err != nil {
		return "", err
	}
	unlock, err := c.lock(ctx)
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := c.stop(ctx); err != nil {
		return "", err
	}
	aside := c.dataDir() + time.Now().Format("-until-20060102-150405")
	return aside, os.Rename(c.dataDir(), aside)
}

func (c Cluster) stop(ctx context.Context) (wasRunning bool, err error) {
	pid := c.serverPID()
	if pid == 0 {
		return false, nil
	}
	// To Postgres, SIGINT means a fast, clean shutdown.
	if err := syscall.Kill(pid, syscall.SIGINT); err != nil {
		return true, fmt.Errorf("stopping the private Postgres (process %d): %w", pid, err)
	}
	for c.serverPID() != 0 {
		if err := pause(ctx); err != nil {
			return true, err
		}
	}
	return true, nil
}

// MayBeRunning reports, without connecting, whether URL leads to a socket that
// nobody else can have planted.
func (c Cluster) MayBeRunning() bool {
	_, err := os.Lstat(c.socketFile())
	return err == nil && checkPrivate(filepath.Dir(c.socketDir())) == nil
}

// Running reports whether the server takes connections. It finds out by
// making one, since the files that a killed server leaves say that it runs.
func (c Cluster) Running(ctx context.Context) bool {
	if !c.MayBeRunning() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := pgconn.Connect(ctx, c.URL())
	if err != nil {
		return false
	}
	_ = conn.Close(ctx)
	return true
}

// serverPID returns the ID of the server's process, or 0 if it is not alive.
func (c Cluster) serverPID() int {
	content, err := os.ReadFile(c.pidFile())
	if err != nil {
		return 0
	}
	first, _, _ := strings.Cut(string(content), "\n")
	pid, err := strconv.Atoi(first)
	if err != nil || pid <= 0 || !isServerOf(pid, c.dataDir()) {
		return 0
	}
	return pid
}

func (c Cluster) lock(ctx context.Context) (unlock func(), err error) {
	if err := makePrivate(c.dir); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(c.dir, "lock"))
	if _, err := lock.TryLockContext(ctx, pollInterval); err != nil {
		return nil, fmt.Errorf("waiting for another benchd to finish with the private Postgres: %w", err)
	}
	return func() { _ = lock.Unlock() }, nil
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pollInterval):
		return nil
	}
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
