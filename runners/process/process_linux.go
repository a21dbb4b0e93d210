package process

import (
	"os"
	"strconv"
	"strings"
	"syscall"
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
