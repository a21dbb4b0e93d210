package process

import "syscall"

func inGroup(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: id}
}

func peakResident(usage *syscall.Rusage) int64 { return usage.Maxrss }

// ShareOneCPU does nothing, since macOS lets no program choose.
func ShareOneCPU(...Child) {}
