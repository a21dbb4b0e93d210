package devices

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// readText returns "" for a file that this system does not have.
func readText(path string) string {
	content, _ := os.ReadFile(path)
	return strings.TrimSpace(string(content))
}

func field(text, pattern string) string {
	if match := regexp.MustCompile(`(?m)^` + pattern + `$`).FindStringSubmatch(text); match != nil {
		return strings.Join(strings.Fields(match[1]), " ")
	}
	return ""
}

func sysctl(name string) string {
	if runtime.GOOS != "darwin" {
		return ""
	}
	output, _ := exec.Command("/usr/sbin/sysctl", "-n", name).Output() // unknown if it fails
	return strings.TrimSpace(string(output))
}

func cpuName() string {
	info := readText("/proc/cpuinfo")
	// Arm processors give no name, only the numbers of their maker and part.
	if part := field(info, `CPU part\s*: (.*)`); part != "" {
		return cmp.Or(field(info, `model name\s*: (.*)`), "Arm "+field(info, `CPU implementer\s*: (.*)`)+"/"+part)
	}
	return cmp.Or(field(info, `model name\s*: (.*)`), sysctl("machdep.cpu.brand_string"))
}

// cores counts physical performance cores, within the process's affinity and
// its container's quota. More threads than that slow llama.cpp down.
func cores() int {
	siblings := map[string]bool{}
	files, _ := filepath.Glob("/sys/devices/system/cpu/cpu*/topology/thread_siblings_list") // well formed
	for _, file := range files {
		siblings[readText(file)] = true
	}
	physical := len(siblings)
	// Intel's efficiency cores have one thread each, and are listed as one range.
	if first, last, ok := strings.Cut(readText("/sys/devices/cpu_atom/cpus"), "-"); ok {
		from, _ := strconv.Atoi(first)
		to, _ := strconv.Atoi(last)
		physical -= max(0, to-from+1)
	}
	if physical <= 0 {
		physical, _ = strconv.Atoi(sysctl("hw.perflevel0.physicalcpu"))
	}
	return min(cmp.Or(physical, runtime.NumCPU()), runtime.GOMAXPROCS(0))
}

func osName() string {
	var system unix.Utsname
	if unix.Uname(&system) != nil {
		return runtime.GOOS
	}
	kernel := unix.ByteSliceToString(system.Sysname[:]) + " " + unix.ByteSliceToString(system.Release[:])
	if distribution := field(readText("/etc/os-release"), `PRETTY_NAME="?([^"]*)"?`); distribution != "" {
		return distribution + " / " + kernel
	}
	return kernel
}

// Governor returns the CPU's frequency governor, or "" if the system shows none.
func Governor() string {
	return readText("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
}

// cpuTimes are the whole host's since it booted.
type cpuTimes struct {
	busy, stolen time.Duration
	cpus         int
}

func readCPUTimes() (times cpuTimes) {
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every architecture that Go runs on
	stat := readText("/proc/stat")
	first, _, _ := strings.Cut(stat, "\n")
	for i, text := range strings.Fields(first) {
		ticks, _ := strconv.ParseInt(text, 10, 64)
		switch i {
		case 1, 2, 3, 6, 7: // user, nice, system, irq, softirq
			times.busy += time.Duration(ticks) * tick
		case 8:
			times.stolen = time.Duration(ticks) * tick
		}
	}
	times.cpus = strings.Count(stat, "\ncpu")
	return times
}

// HostMemory returns the bytes of a line of /proc/meminfo, or 0 on a system without it.
func HostMemory(name string) int64 {
	kilobytes, _ := strconv.ParseInt(field(readText("/proc/meminfo"), name+`:\s*(\d+) kB`), 10, 64)
	return kilobytes << 10
}
