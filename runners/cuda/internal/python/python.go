// Package python makes builds of PyTorch, and of a .py file with a function "attention".
package python

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/filehash"
)

//go:embed torch_sdpa.py
var script []byte

// Torch is the path of the build that is PyTorch's backends. Like any build it
// is a file, so that it has a hash and can be kept. Unpack writes it.
var Torch = filepath.Join(home, "cache", "python", filehash.Text(string(script))[:12], "torch_sdpa.py")

var home, errNoHome = userdirs.Home()

// Unpack writes a build's file if it is Torch.
func Unpack(path string) error {
	if path != Torch || KindOf(path) == PyTorch {
		return nil
	}
	if errNoHome != nil {
		return errNoHome
	}
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = renameio.WriteFile(path, script, 0o700)
	}
	if err != nil {
		return fmt.Errorf("the build torch cannot be unpacked (%w); set BENCHD_HOME to a folder that can be written", err)
	}
	return nil
}

// A Kind says how a build's file is run.
type Kind int

const (
	// None is any file but a .py.
	None Kind = iota
	// PyTorch is benchd's script, wherever it lies.
	PyTorch
	// Function is a file whose function "attention" that script times.
	Function
	// Program answers as the script does, like an earlier version or an edited copy of it.
	Program
)

var (
	definesAttention = regexp.MustCompile(`(?m)^(def attention\b|attention\s*[=:]|from \S+ import .*\battention\b)`)
	takesChildVerbs  = regexp.MustCompile(`\bchild\b|\bsys\.argv\b|\bargparse\b`)
)

// KindOf reads a build's file. One that cannot be read is a Function, for Python to report.
func KindOf(path string) Kind {
	if !strings.EqualFold(filepath.Ext(path), ".py") {
		return None
	}
	text, _ := os.ReadFile(path)
	_, notExecutable := exec.LookPath(path)
	switch {
	case bytes.Equal(text, script):
		return PyTorch
	case notExecutable == nil && takesChildVerbs.Match(text) && !definesAttention.Match(text):
		return Program
	}
	return Function
}

// Command has a .py build work on problems.
func Command(ctx context.Context, path, verb string, problems []string) *exec.Cmd {
	kind, args := KindOf(path), []string{"kernels", "child", verb}
	if kind == Function {
		args = append(args, "--function", path)
	}
	if args = append(args, problems...); kind == Program {
		return exec.CommandContext(ctx, path, args...)
	}
	// It leaves no __pycache__ beside the user's file, and imports nothing from the working folder.
	cmd := exec.CommandContext(ctx, "python3", append([]string{"-B", "-"}, args...)...)
	cmd.Stdin, cmd.Env = bytes.NewReader(script), append(os.Environ(), "PYTHONSAFEPATH=1")
	return cmd
}
