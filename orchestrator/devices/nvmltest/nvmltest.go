// Package nvmltest builds a stand-in for NVIDIA's management library, which a
// child process loads through the real binding. Its figures are made up.
package nvmltest

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

//go:embed testdata/nvml.c
var source string

// A GPU maps the fields in testdata/nvml.c to their values.
type GPU map[string]string

// Usual returns a GPU that supports every field, and is idle and cool.
func Usual(name string) GPU {
	return GPU{"name": name, "mib": "24576", "celsius": "40", "mhz": "1700", "limit_mw": "230000", "watts": "100", "reasons": "0x5", "processes": ""}
}

// Desktop returns a GPU that tells each process's load, and has a desktop's idle programs on it.
func Desktop(name string) GPU {
	gpu := Usual(name)
	gpu["processes"], gpu["graphics"], gpu["load"], gpu["loads"] = "4001 60", "4001 60 4002 310", "2", "4002 2"
	return gpu
}

// A Driver is a built stand-in.
type Driver struct {
	t testing.TB
	// Dir holds the library and its state. It belongs in LD_LIBRARY_PATH.
	Dir string
}

// New builds a driver for these GPUs. An old one lacks the newer functions.
func New(t testing.TB, old bool, gpus ...GPU) *Driver {
	t.Helper()
	d := &Driver{t: t, Dir: t.TempDir()}
	header, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml/pkg/nvml").Output()
	if err != nil {
		t.Fatal("finding nvml.h:", err)
	}
	cc := exec.Command("cc", "-shared", "-fPIC", "-x", "c", "-", "-I", strings.TrimSpace(string(header)),
		fmt.Sprintf("-DSTATE=%q", d.Dir), "-o", filepath.Join(d.Dir, "libnvidia-ml.so.1"))
	if old {
		cc.Args = append(cc.Args, "-DOLD_DRIVER")
	}
	cc.Stdin = strings.NewReader(source)
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("building the stand-in: %v\n%s", err, output)
	}
	for index, gpu := range gpus {
		d.Set(index, "uuid", UUID(index))
		for field, value := range gpu {
			d.Set(index, field, value)
		}
	}
	return d
}

// UUID returns the UUID of the GPU with this index.
func UUID(index int) string { return fmt.Sprintf("GPU-%08d-5747-4e44-494e-000000000000", index) }

// Set changes one field of a GPU.
func (d *Driver) Set(index int, field, value string) {
	d.t.Helper()
	if err := os.WriteFile(filepath.Join(d.Dir, fmt.Sprint(index, ".", field)), []byte(value), 0o644); err != nil {
		d.t.Fatal(err)
	}
}
