// Package cudatest builds a stand-in for NVIDIA's driver, which a child process
// loads through the real binding. It runs kernels in the PTX interpreter, so
// their results are real. Its clock is made up.
package cudatest

import (
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

//go:embed testdata/cuda.c
var source string

// A GPU is what the stand-in passes for.
type GPU struct {
	Name string
	kernels.Device
	// Taken is the bytes that other processes hold.
	Taken int64
	// Version is the driver's, as in 12040.
	Version int
	// LaunchCost is how long the host takes to queue a kernel.
	LaunchCost time.Duration
	// Blocking makes a launch wait for its kernel, as CUDA_LAUNCH_BLOCKING does.
	Blocking bool
	// Spoil, if set, plants a fault in the PTX that is loaded.
	Spoil func(ptx string) string
	// Takes gives a kernel's time on a cold cache. On a warm one it takes half.
	Takes func(entry string) time.Duration
}

// What every stand-in's SMs run at, and how long they take to do nothing.
const (
	ClockMHz    = 1410
	EmptyKernel = 3 * time.Microsecond
)

// kernelTime is what every kernel of Usual takes.
const kernelTime = 40 * time.Millisecond

// Usual returns a GPU that is small enough to interpret, and whose host needs
// longer for a launch than benchd allows at first.
func Usual(name string) GPU {
	return GPU{
		Name: name, Version: 12040, LaunchCost: 300 * time.Microsecond, Takes: func(string) time.Duration { return kernelTime },
		Device: kernels.Device{Capability: 86, SMs: 2, SharedPerBlock: 99 << 10, MemoryBytes: 1 << 20, L2Bytes: 4 << 10},
	}
}

// Toolkit returns the folder of the pinned CUDA toolkit.
func Toolkit(t testing.TB) string {
	t.Helper()
	for _, dir := range userdirs.ToolDirs("cuda-12.4") {
		if _, err := os.Stat(filepath.Join(dir, "nvcc")); err == nil {
			return filepath.Dir(dir)
		}
	}
	t.Fatal(`the CUDA toolkit is not installed; run "make test"`)
	return ""
}

// Headers returns the folder of cuda.h.
func Headers(t testing.TB) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(Toolkit(t), "targets", "*", "include", "cuda.h"))
	if len(found) == 0 {
		t.Fatal("the CUDA toolkit has no cuda.h")
	}
	return filepath.Dir(found[0])
}

// Install puts libcuda.so.1 in dir, which belongs in LD_LIBRARY_PATH, and serves it until the test ends.
func Install(t testing.TB, dir string, gpu GPU) {
	t.Helper()
	// A socket's path has to be short, and a test's folder is not.
	short, err := os.MkdirTemp("", "cuda-") //nolint:usetesting
	if err != nil {
		t.Fatal(err)
	}
	socket := filepath.Join(short, "socket")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	var sessions sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		sessions.Wait()
		_ = os.RemoveAll(short)
	})
	sessions.Go(func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			sessions.Go(func() { newSession(t, gpu).serve(connection) })
		}
	})

	cc := exec.Command("cc", "-shared", "-fPIC", "-Wall", "-Werror", "-Wmissing-prototypes", "-x", "c", "-", "-I", Headers(t), "-o", filepath.Join(dir, "libcuda.so.1"))
	for name, value := range map[string]any{
		"SOCKET": socket, "NAME": gpu.Name, "VERSION": gpu.Version, "CAPABILITY": gpu.Capability, "SMS": gpu.SMs,
		"SHARED": gpu.SharedPerBlock, "MEMORY": gpu.MemoryBytes, "L2": gpu.L2Bytes,
	} {
		cc.Args = append(cc.Args, fmt.Sprintf("-D%s=%#v", name, value))
	}
	cc.Stdin = strings.NewReader(source)
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("building the stand-in: %v\n%s", err, output)
	}
}
