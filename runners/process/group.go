package process

import (
	"crypto/rand"
	"io"
	"os/exec"
	"syscall"
	"time"
)

// A group is a child and its descendants.
//
// Its leader is a shell that waits for a pipe from benchd to close, and then
// kills them all. So nothing outlives benchd even after kill -9, when the
// kernel's death signal would reach the child but not a wrapper script's children.
type group struct {
	// id is 0 if there is no shell. The child then leads a group of its own.
	id int
	// marker is a variable that descendants inherit. It finds those that leave
	// the process group, as anything under timeout(1) does.
	marker   string
	watchdog *exec.Cmd
	leash    io.Closer
}

const watchdogScript = `trap '' TERM HUP; read _
for pass in 1 2 3; do
	found=$(grep -lszxF "$1" /proc/[0-9]*/environ)
	[ -n "$found" ] || break
	for path in $found; do pid=${path#/proc/}; kill -KILL "${pid%/*}"; done
done
kill -KILL 0`

func newGroup() *group {
	marker := "BENCHD_LAUNCH=" + rand.Text()
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, "benchd-watchdog", marker)
	watchdog.Env, watchdog.SysProcAttr = []string{"PATH=/usr/bin:/bin"}, &syscall.SysProcAttr{Setpgid: true}
	leash, err := watchdog.StdinPipe()
	if err != nil || watchdog.Start() != nil {
		return &group{marker: marker}
	}
	return &group{id: watchdog.Process.Pid, marker: marker, watchdog: watchdog, leash: leash}
}

func (g *group) signal(signal syscall.Signal) {
	if g.id != 0 {
		_ = syscall.Kill(-g.id, signal) // the group may be empty already
	}
}

// end kills the process group, and if thorough also searches the host for
// descendants that have left it, which is too slow to do after every launch.
func (g *group) end(thorough bool) {
	if !thorough || g.watchdog == nil {
		g.signal(syscall.SIGKILL)
	}
	if g.watchdog != nil {
		_ = g.leash.Close()
		// It ends by a signal. Reading a stuck process's variables can block it.
		giveUp := time.AfterFunc(gracePeriod, func() { g.signal(syscall.SIGKILL) })
		_ = g.watchdog.Wait()
		giveUp.Stop()
	}
}
