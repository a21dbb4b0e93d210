package process

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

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
	// The fields of stat that follow the program's name begin with the third.
	field := func(file string, number int) int {
		stat, _ := os.ReadFile(file) // its process may have ended
		if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > number-3 {
			value, _ := strconv.Atoi(fields[number-3])
			return value
		}
		return -1
	}
	const group, processor = 5, 39
	var only unix.CPUSet
	only.Set(max(0, field("/proc/thread-self/stat", processor)))
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range processes {
		if id := field(folder+"/stat", group); id > 0 && slices.Contains(children, Child{id}) {
			threads, _ := os.ReadDir(folder + "/task")
			for _, thread := range threads {
				if id, err := strconv.Atoi(thread.Name()); err == nil {
					_ = unix.SchedSetaffinity(id, &only)
				}
			}
		}
	}
}
