// Package process supervises child processes: it bounds them in time and
// output, keeps secrets from them, and leaves none of them behind.
package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// gracePeriod is how long a child has between SIGTERM and SIGKILL.
	gracePeriod = 2 * time.Second
	// drainPeriod bounds the wait for pipes that an escaped descendant holds.
	drainPeriod = time.Second
	// lingerPeriod is how long after a child's exit its pipes may stay open
	// before a descendant is taken to hold them.
	lingerPeriod = 50 * time.Millisecond
	// deathPeriod bounds the wait for a child that is stuck in a driver.
	deathPeriod = 10 * time.Second
)

// A Spec says what to run.
type Spec struct {
	Argv []string
	// Env holds NAME=value pairs, which go on top of the inherited variables
	// that are no secrets. A bare NAME removes one.
	Env []string
	Dir string
	// Timeout is no limit when zero.
	Timeout time.Duration
	// Locks are inherited by the child, so that they stay held while it lives
	// even if benchd is killed.
	Locks []*os.File
	// Started, if set, is given the ID of the child's process group.
	Started func(group int)
	// Drive, if set, runs while the child lives, and its context ends with the child.
	// When it returns, the child is stopped, which is no failure.
	Drive func(context.Context, Child)
}

// A Child is one that is running. The zero value stands for none.
type Child struct{ group int }

// Pause keeps the child and its descendants from using the CPU. The watchdog that leads their group goes on.
func (c Child) Pause() {
	if c.group != 0 {
		_, _ = syscall.Kill(-c.group, syscall.SIGSTOP), syscall.Kill(c.group, syscall.SIGCONT) // they may have ended
	}
}

// Resume undoes Pause.
func (c Child) Resume() {
	if c.group != 0 {
		_ = syscall.Kill(-c.group, syscall.SIGCONT)
	}
}

// An Outcome is how a child ended.
type Outcome struct {
	// Stdout and Stderr keep the start and the end of output past OutputLimit.
	Stdout, Stderr string
	// StdoutCut reports that the middle of Stdout is missing.
	StdoutCut bool
	// LineTimes says when each of the first lines of Stdout arrived.
	LineTimes []time.Time
	// Err is nil if the child exited with 0, and otherwise says how it ended.
	Err      error
	TimedOut bool
	Started  time.Time
	Wall     time.Duration
	CPU      time.Duration
	// PeakResident is in bytes, and 0 if it is not known.
	PeakResident int64
}

// Run runs a child and everything that it starts to their end. Ending ctx ends them.
// Without a child, it runs only Drive.
func Run(ctx context.Context, spec Spec) Outcome {
	// The death signal is tied to the thread that started the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	if spec.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, spec.Timeout, errTimedOut)
		defer cancel()
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	if len(spec.Argv) == 0 {
		outcome := Outcome{Started: time.Now()}
		spec.Drive(ctx, Child{})
		outcome.Wall = time.Since(outcome.Started)
		return outcome.stoppedBy(context.Cause(ctx), spec)
	}
	cmd := exec.Command(spec.Argv[0], spec.Argv[1:]...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = spec.Dir, Environment(spec.Env), spec.Locks
	group := newGroup()
	cmd.SysProcAttr, cmd.Env = inGroup(group.id), append(cmd.Env, group.marker)
	outcome := Outcome{Started: time.Now()}
	stdout, stderr, err := startCaptured(cmd, func() { stop(errFlood) })
	if err != nil {
		group.end(false)
		outcome.Err = fmt.Errorf("it could not be started: %w", err)
		return outcome
	}
	group.id = cmp.Or(group.id, cmd.Process.Pid)
	if spec.Started != nil {
		spec.Started(group.id)
	}

	if spec.Drive != nil {
		var driving sync.WaitGroup
		driving.Go(func() {
			spec.Drive(ctx, Child{group.id})
			stop(errDriven)
		})
		defer driving.Wait()
		defer stop(nil)
	}

	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	stopped := false
	select {
	case err = <-exited:
		outcome.Wall = time.Since(outcome.Started)
		group.end(!stdout.endsWithin(lingerPeriod) || !stderr.endsWithin(lingerPeriod))
	case <-ctx.Done():
		stopped, err = true, terminate(cmd, group, exited)
		outcome.Wall = time.Since(outcome.Started)
	}
	deadline := time.Now().Add(drainPeriod)
	outcome.Stdout, outcome.StdoutCut = stdout.finish(deadline)
	outcome.Stderr, _ = stderr.finish(deadline)
	outcome.LineTimes = stdout.lineTimes
	outcome.Err = describeExit(err)
	if stopped {
		outcome = outcome.stoppedBy(context.Cause(ctx), spec)
	}
	if errors.Is(err, errUndying) {
		outcome.Err = fmt.Errorf("%w, and %w", cmp.Or(outcome.Err, errDriven), err)
	} else if cmd.ProcessState != nil {
		outcome.CPU = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
			outcome.PeakResident = peakResident(usage)
		}
	}
	return outcome
}

func (o Outcome) stoppedBy(cause error, spec Spec) Outcome {
	switch o.Err, o.TimedOut = cause, errors.Is(cause, errTimedOut); {
	case o.TimedOut:
		o.Err = fmt.Errorf("it was still running after %s and was stopped", spec.Timeout)
	case errors.Is(cause, errDriven):
		o.Err = nil
	}
	return o
}

var (
	errDriven   = errors.New("its work was done")
	errTimedOut = errors.New("timed out")
	errUndying  = errors.New("did not end even when it was killed, as happens when a driver hangs")
	errFlood    = fmt.Errorf("it printed more than %d MB and was stopped", floodLimit>>20)
)

// terminate signals the whole group, because a child may be a wrapper script.
func terminate(cmd *exec.Cmd, group *group, exited <-chan error) error {
	group.signal(syscall.SIGTERM)
	group.signal(syscall.SIGCONT)
	select {
	case err := <-exited:
		group.end(true)
		return err
	case <-time.After(gracePeriod):
	}
	group.end(true)
	_ = cmd.Process.Kill() // it may have left the group and dropped the marker
	select {
	case err := <-exited:
		return err
	case <-time.After(deathPeriod):
		return errUndying
	}
}

func describeExit(err error) error {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	status, ok := exit.Sys().(syscall.WaitStatus)
	switch {
	case !ok || !status.Signaled():
		return fmt.Errorf("it exited with status %d", exit.ExitCode())
	case status.Signal() == syscall.SIGKILL:
		return errors.New("it was killed by SIGKILL, which the kernel sends when memory runs out")
	}
	return fmt.Errorf("it was killed by %s (%s)", unix.SignalName(status.Signal()), status.Signal())
}

// Failure describes how the child ended together with its last words, or
// returns nil if it succeeded.
func (o Outcome) Failure() error {
	if o.Err == nil {
		return nil
	}
	for _, stream := range []string{o.Stderr, o.Stdout} {
		if line := LastLine(stream); line != "" {
			return fmt.Errorf("%w; its last line was: %s", o.Err, line)
		}
	}
	return o.Err
}

// LastLine returns the last line of output that is not blank, cut to fit a message.
func LastLine(output string) string {
	const longest = 300
	output = strings.TrimSpace(output)
	line := strings.TrimSpace(output[strings.LastIndexAny(output, "\r\n")+1:])
	if len(line) > longest {
		line = strings.ToValidUTF8(line[:longest], "") + "…"
	}
	return line
}
