package process

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func inGroup(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: id, Pdeathsig: syscall.SIGKILL}
}

// peakResident returns 0 for a child no larger than benchd: Linux counts the
// parent's peak towards a child until it execs, and that hides anything smaller.
func peakResident(usage *syscall.Rusage) int64 {
	status, _ := os.ReadFile("/proc/self/status") // without it, the peak is unknown
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	kilobytes, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	// The kernel's counters are off by a little.
	if own, err := strconv.ParseInt(kilobytes, 10, 64); err != nil || usage.Maxrss <= own+1024 {
		return 0
	}
	return usage.Maxrss * 1024
}

// ShareOneCPU moves every thread of the children to the CPU that the caller is on. Where that is not allowed, they stay.
func ShareOneCPU(children ...Child) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return
	}
	// What cannot be read has ended, and belongs to no child.
	caller, _ := proc.Thread(os.Getpid(), unix.Gettid())
	here, _ := caller.Stat()
	var only unix.CPUSet
	only.Set(int(here.Processor))
	processes, _ := proc.AllProcs()
	for _, one := range processes {
		if stat, _ := one.Stat(); stat.PGRP > 0 && slices.Contains(children, Child{stat.PGRP}) {
			threads, _ := proc.AllThreads(one.PID)
			for _, thread := range threads {
				_ = unix.SchedSetaffinity(thread.PID, &only)
			}
		}
	}
}
