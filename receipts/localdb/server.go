package localdb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

// A server runs Postgres's programs for one cluster.
type server struct {
	binDir string
	// account is nil unless benchd is root, as which Postgres refuses to run.
	account *syscall.Credential
	// folders are the server's own folder and that of its socket.
	folders [2]string
}

func (c Cluster) prepareServer() (server, error) {
	s := server{folders: [2]string{c.serverDir(), c.socketDir()}}
	var err error
	if s.account, err = serverAccount(c.serverDir()); err != nil {
		return s, err
	}
	installation, err := c.Installation()
	if err != nil {
		return s, err
	}
	s.binDir = installation.BinDir
	for _, folder := range s.folders {
		if err := makePrivate(filepath.Dir(folder)); err != nil {
			return s, err
		}
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return s, err
		}
		if s.account != nil {
			if err := os.Lchown(folder, int(s.account.Uid), int(s.account.Gid)); err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

// serverAccount returns the account that Postgres runs as when benchd is root:
// the one that owns the cluster already, or else an unprivileged one.
func serverAccount(serverDir string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	if info, err := os.Stat(serverDir); err == nil && ownerOf(info) > 0 {
		if owner, err := user.LookupId(strconv.Itoa(ownerOf(info))); err == nil {
			return credentialOf(owner)
		}
	}
	for _, name := range []string{"postgres", "nobody"} {
		if account, err := user.Lookup(name); err == nil {
			return credentialOf(account)
		}
	}
	return nil, errors.New(`the private Postgres cannot run as root, and there is no account "postgres" or "nobody" for it; run: useradd --system postgres`)
}

func credentialOf(account *user.User) (*syscall.Credential, error) {
	uid, uidErr := strconv.ParseInt(account.Uid, 10, 64)
	gid, gidErr := strconv.ParseInt(account.Gid, 10, 64)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

// paths returns the folders as the server has to name them. Under root they
// lie below folders that its account cannot enter, so it inherits them open.
func (s server) paths() (serverDir, socketDir string) {
	if s.account != nil && runtime.GOOS == "linux" {
		return "/proc/self/fd/3", "/proc/self/fd/4"
	}
	return s.folders[0], s.folders[1]
}

// start starts one of Postgres's programs, which may outlive benchd.
func (s server) start(cmd *exec.Cmd) error {
	for _, folder := range s.folders {
		dir, err := os.Open(folder)
		if err != nil {
			return err
		}
		defer dir.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, dir)
	}
	return cmd.Start()
}

// command leaves out the user's PG*, TZ and locale, which would shape the cluster.
func command(ctx context.Context, binDir, program string, account *syscall.Credential, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(binDir, program), args...)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LC_ALL=C", "TZ=UTC"}
	if libraries := os.Getenv("LD_LIBRARY_PATH"); libraries != "" {
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+libraries)
	}
	// A session of its own keeps the terminal's Ctrl-C from it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: account, Setsid: true}
	return cmd
}

func (s server) run(ctx context.Context, input, program string, args ...string) error {
	var output bytes.Buffer
	cmd := command(ctx, s.binDir, program, s.account, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &output, &output
	err := s.start(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("creating the private Postgres: %s: %w: %s", program, err, lastLines(output.String()))
	}
	return nil
}

// create builds the cluster under another name, so that an attempt that is cut
// short leaves nothing that looks finished.
func (c Cluster) create(ctx context.Context, s server) error {
	unfinished := filepath.Join(c.serverDir(), "unfinished")
	if err := os.RemoveAll(unfinished); err != nil {
		return err
	}
	serverDir, _ := s.paths()
	data := filepath.Join(serverDir, "unfinished")
	err := s.run(ctx, "", "initdb", "-D", data, "-U", superuser, "--locale=C", "-E", "UTF8", "--data-checksums",
		"--auth-local=trust", "--auth-host=reject")
	if err != nil {
		return err
	}
	setup := fmt.Sprintf("create role %[1]s login\ncreate database %[1]s owner %[1]s\nalter database %[1]s set search_path = benchd, public\n", role)
	if err := s.run(ctx, setup, "postgres", "--single", "-D", data, "-c", "exit_on_error=on", "postgres"); err != nil {
		return err
	}
	return os.Rename(unfinished, c.dataDir())
}

func (c Cluster) launch(ctx context.Context, s server) error {
	// The server is known to be dead, but Postgres would take a zombie or a
	// stranger with its process ID for a rival. It still refuses to start
	// while any of the old server's workers hold their shared memory.
	err := errors.Join(removeIfPresent(c.pidFile()), removeIfPresent(c.socketFile()+".lock"))
	if err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		err := c.launchOnce(ctx, s)
		if err == nil || attempt == 50 || !strings.Contains(err.Error(), "is still in use") {
			return err
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

func (c Cluster) launchOnce(ctx context.Context, s server) error {
	_ = os.Rename(c.logFile(), c.logFile()+".old") // there is none the first time
	log, err := os.OpenFile(c.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	serverDir, socketDir := s.paths()
	cmd := command(context.WithoutCancel(ctx), s.binDir, "postgres", s.account, "-D", filepath.Join(serverDir, "data"), "-p", port, "-k", socketDir,
		"-c", "listen_addresses=", "-c", "unix_socket_permissions=0700", "-c", "log_checkpoints=off", "-c", "jit=off")
	cmd.Stdout, cmd.Stderr = log, log
	if err := s.start(cmd); err != nil {
		return fmt.Errorf("starting the private Postgres: %w", err)
	}
	alive, exited := context.WithCancelCause(ctx)
	defer exited(nil)
	go func() { exited(fmt.Errorf("it exited: %w", cmd.Wait())) }()
	for !c.Running(ctx) {
		if err := pause(alive); err != nil {
			said, _ := os.ReadFile(c.logFile())
			return fmt.Errorf("starting the private Postgres: %w: %s (see %s)", err, lastLines(string(said)), c.logFile())
		}
	}
	return nil
}

// isServerOf reports whether the process is a live Postgres on this data
// folder, and not a zombie or a stranger that was given its ID.
func isServerOf(pid int, dataDir string) bool {
	if runtime.GOOS != "linux" {
		name, err := exec.Command("ps", "-o", "comm=", "-p", strconv.Itoa(pid)).Output()
		return err == nil && strings.Contains(string(name), "postgres")
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil || !strings.Contains(string(stat), "(postgres) ") || strings.Contains(string(stat), ") Z ") {
		return false
	}
	// In a container, root may not be allowed to see another account's folder.
	cwd, err := os.Stat(fmt.Sprintf("/proc/%d/cwd", pid))
	data, dataErr := os.Stat(dataDir)
	return dataErr == nil && (os.IsPermission(err) && os.Geteuid() == 0 || err == nil && os.SameFile(cwd, data))
}

func lastLines(output string) string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return strings.Join(lines[max(0, len(lines)-3):], " / ")
}
