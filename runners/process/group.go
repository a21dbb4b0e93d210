package process

import (
	"io"
	"os/exec"
	"syscall"
)

// A group is the process group that a child and its descendants run in.
//
// Its leader is a shell that waits for a pipe from benchd to close, and then
// kills the group. So nothing outlives benchd even after kill -9, when the
// kernel's death signal would reach the child but not a wrapper script's children.
type group struct {
	// id is 0 if there is no shell. The child then leads a group of its own.
	id       int
	watchdog *exec.Cmd
	leash    io.Closer
}

func newGroup() *group {
	watchdog := exec.Command("/bin/sh", "-c", "trap '' TERM HUP; read _; kill -KILL 0")
	watchdog.Env, watchdog.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	leash, err := watchdog.StdinPipe()
	if err != nil || watchdog.Start() != nil {
		return &group{}
	}
	return &group{id: watchdog.Process.Pid, watchdog: watchdog, leash: leash}
}

func (g *group) signal(signal syscall.Signal) {
	_ = syscall.Kill(-g.id, signal) // the group may be empty already
}

func (g *group) end() {
	if g.watchdog != nil {
		_ = g.leash.Close()
		_ = g.watchdog.Wait() // it always ends by a signal
	}
}
