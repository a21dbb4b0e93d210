package kernels_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
)

var update = flag.Bool("update", false, "write the PTX in ptx/ from the sources in cuda/")

var toolsDir = sync.OnceValues(exec.Command("sh", "../deployments/tools.sh", "dir").Output)

// tool runs a program from the folder of pinned tools, and returns all that it printed.
func tool(t *testing.T, program string, args ...string) string {
	t.Helper()
	dir, err := toolsDir()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(filepath.Join(strings.TrimSpace(string(dir)), program), args...)
	// nvcc takes more flags from the environment.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + t.TempDir()}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v (`make test-all` installs it)\n%s", cmd, err, output)
	}
	return string(output)
}

var (
	entryStart = regexp.MustCompile(`(?m)^\.visible \.entry (\w+)\(`)
	// Comments and blank lines, which are a third of the text.
	filler = regexp.MustCompile(`(?m)^[ \t]*(//.*)?\n`)
	// A label carries its kernel's place in the file, which adding a kernel would shift.
	labelPrefix = regexp.MustCompile(`\$L__BB\d+_`)
)

func isForHopper(name string) bool {
	return strings.HasPrefix(name, "flash_hopper") || strings.HasPrefix(name, "wgmma_loop")
}

// compile returns a module for each kernel in a source file.
func compile(t *testing.T, source string, p kernels.Precision) map[string]string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "out.ptx")
	arch := strconv.Itoa(p.MinCapability())
	if isForHopper(filepath.Base(source)) {
		arch = "90a"
	}
	tool(t, "cuda-12.4/bin/nvcc", "-ptx", "-std=c++17", "-Werror=all-warnings", "-arch=compute_"+arch,
		"-DPRECISION="+string(p), "-o", file, source)
	output, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	text := labelPrefix.ReplaceAllLiteralString(filler.ReplaceAllString(string(output), ""), "$L__BB_")
	starts := entryStart.FindAllStringSubmatchIndex(text, -1)
	modules := map[string]string{}
	for i, start := range starts {
		end := len(text)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		modules[text[start[2]:start[3]]] = text[:starts[0][0]] + text[start[0]:end]
	}
	return modules
}

func TestShippedPTXIsBuiltFromTheSources(t *testing.T) {
	t.Parallel()
	built := map[string]string{}
	for source, precisions := range map[string][]kernels.Precision{
		"math.cu": kernels.Precisions, "mem_efficient.cu": kernels.Precisions, "decode.cu": kernels.Precisions,
		"mma_loop.cu": kernels.Precisions, "flash.cu": {kernels.FP16, kernels.BF16, kernels.FP8}, "probes.cu": {kernels.FP32},
		"flash_hopper.cu": {kernels.FP16, kernels.BF16}, "wgmma_loop.cu": tensorCorePrecisions,
	} {
		for _, p := range precisions {
			maps.Copy(built, compile(t, filepath.Join("cuda", source), p))
		}
	}
	if *update {
		writeModules(t, built)
		return
	}
	if entries := slices.Sorted(maps.Keys(built)); !slices.Equal(entries, slices.Sorted(slices.Values(kernels.Entries()))) {
		t.Fatalf("the sources have the kernels\n%v\nand ptx/ has\n%v\nrun `make ptx`", entries, kernels.Entries())
	}
	for entry, text := range built {
		if shipped(t, entry) != text {
			t.Errorf("ptx/ has a stale %s; run `make ptx`", entry)
		}
	}
}

func shipped(t *testing.T, entry string) string {
	t.Helper()
	text, err := kernels.PTX(entry)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// writeModules leaves unchanged kernels alone, whatever this Go's gzip would make of them.
func writeModules(t *testing.T, built map[string]string) {
	path := func(entry string) string { return filepath.Join("ptx", entry+".ptx.gz") }
	for _, entry := range kernels.Entries() {
		if built[entry] == "" {
			if err := os.Remove(path(entry)); err != nil {
				t.Fatal(err)
			}
		}
	}
	for entry, text := range built {
		if old, _ := kernels.PTX(entry); old == text {
			continue
		}
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
		_, err := w.Write([]byte(text))
		if err := errors.Join(err, w.Close(), os.WriteFile(path(entry), packed.Bytes(), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

var (
	resources = regexp.MustCompile(`(?s)(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers`)
	// ptxas gives these as information, even with --warning-as-error: a wgmma serialised, or setmaxnreg ignored.
	lostOverlap = regexp.MustCompile(`.*\(C75.*`)
	maxThreads  = regexp.MustCompile(`\.maxntid (\d+)`)
)

// Every kernel assembles for every architecture that can run it, and keeps all
// its values in registers. With -v it lists how many.
func TestAssemblesWithoutSpills(t *testing.T) {
	t.Parallel()
	for _, entry := range kernels.Entries() {
		t.Run(entry, func(t *testing.T) {
			t.Parallel()
			architectures := []string{"sm_80", "sm_86", "sm_89", "sm_90"}
			if isForHopper(entry) {
				architectures = []string{"sm_90a"}
			} else if strings.Contains(entry, "fp8") {
				architectures = architectures[2:]
			}
			for _, arch := range architectures {
				_, registers := assemble(t, pinnedPTXAS, entry, arch)
				t.Logf("%s registers on %s", registers, arch)
			}
		})
	}
}

const pinnedPTXAS = "cuda-12.4/bin/ptxas"

// assemble returns the path of a kernel's machine code, and its registers for each thread.
func assemble(t *testing.T, ptxas, entry, arch string) (cubin, registers string) {
	t.Helper()
	file, text := filepath.Join(t.TempDir(), entry+".ptx"), shipped(t, entry)
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	report := tool(t, ptxas, "-v", "--warning-as-error", "-arch="+arch, "-o", file+".cubin", file)
	used := resources.FindStringSubmatch(report)
	if used == nil {
		t.Fatalf("cannot read the report for %s:\n%s", arch, report)
	}
	// On sm_90 the assembler widens FP8 operands to FP16, and at the widest head they may not fit.
	excused := arch == "sm_90" && strings.Contains(entry, "fp8_d256")
	if (used[1] != "0" || used[2] != "0") && !excused {
		t.Errorf("on %s it has a stack of %s bytes, and spills %s", arch, used[1], used[2])
	}
	if lost := lostOverlap.FindString(report); lost != "" {
		t.Error(lost)
	}
	if strings.Contains(text, "setmaxnreg") {
		// The warps trade only what the block started with. With fewer, the consumers would wait for good.
		threads, _ := strconv.Atoi(maxThreads.FindStringSubmatch(text)[1])
		if want := strconv.Itoa(64 << 10 / threads &^ 7); used[3] != want {
			t.Errorf("it starts with %s registers a thread, and setmaxnreg counts on %s", used[3], want)
		}
	}
	return file + ".cubin", used[3]
}
