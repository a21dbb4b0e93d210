package userkernel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/process"
)

const mostPTXBytes = 64 << 20

// A Compiler turns a user's file into PTX.
type Compiler struct {
	// Cache is the folder that keeps what nvcc made. With "", nothing is kept.
	Cache string
	// Log is given nvcc's messages.
	Log io.Writer
}

// FindNVCC looks on PATH, in the toolkit's usual places, and among benchd's tools.
func FindNVCC() (path string, ok bool) {
	candidates := []string{"nvcc"}
	for _, toolkit := range []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH"), "/usr/local/cuda"} {
		if toolkit != "" {
			candidates = append(candidates, filepath.Join(toolkit, "bin", "nvcc"))
		}
	}
	for _, dir := range userdirs.ToolDirs("cuda-12.4") {
		candidates = append(candidates, filepath.Join(dir, "nvcc"))
	}
	for _, candidate := range candidates {
		if found, err := exec.LookPath(candidate); err == nil {
			return found, true
		}
	}
	return "", false
}

// PTX reads a .ptx file, or compiles a .cu file for a problem and a compute capability.
func (c Compiler) PTX(ctx context.Context, path string, p kernels.Problem, capability int) (string, error) {
	if strings.EqualFold(filepath.Ext(path), ".ptx") {
		return readPTX(path)
	}
	nvcc, ok := FindNVCC()
	if !ok {
		return "", fmt.Errorf("there is no nvcc to compile %s; put one on PATH, set CUDA_HOME, or give a .ptx file", path)
	}
	flags := []string{
		"--ptx", "-O3", "-std=c++17", "-x", "cu", fmt.Sprint("-DBENCHD_PRECISION=", slices.Index(precisionCodes, p.Precision)+1),
		fmt.Sprint("-DBENCHD_HEAD_DIM=", p.HeadDim),
		fmt.Sprint("-DBENCHD_BLOCK_Q=", cmp.Or(p.BlockQ, kernels.DefaultBlock)), fmt.Sprint("-DBENCHD_BLOCK_KV=", cmp.Or(p.BlockKV, kernels.DefaultBlock)),
	}
	version := process.Run(ctx, process.Spec{Argv: []string{nvcc, "--version"}}).Stdout
	entry := filepath.Join(c.Cache, "ptx", filehash.Text(slices.Concat(flags, []string{
		nvcc, version, path, strconv.Itoa(capability), os.Getenv("NVCC_PREPEND_FLAGS"), os.Getenv("NVCC_APPEND_FLAGS"), os.Getenv("CPATH"),
	})...)[:32]+".json")
	var made compiled
	if content, err := os.ReadFile(entry); c.Cache != "" && err == nil && json.Unmarshal(content, &made) == nil && made.isCurrent() {
		return made.PTX, nil
	}
	made, err := c.compile(ctx, nvcc, append(flags, "-arch="+architecture(ctx, nvcc, capability)), path)
	if content, _ := json.Marshal(made); err == nil && c.Cache != "" && os.MkdirAll(filepath.Dir(entry), 0o700) == nil {
		_ = renameio.WriteFile(entry, content, 0o600) // without it, the file is only compiled again
	}
	return made.PTX, err
}

func readPTX(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, mostPTXBytes+1))
	switch {
	case len(content) > mostPTXBytes:
		return "", fmt.Errorf("%s is larger than %d MB; keep only %s in it", path, mostPTXBytes>>20, entry)
	case slices.Contains(content, 0):
		return "", fmt.Errorf("%s is not UTF-8 text; make it with nvcc --ptx -o FILE", path)
	}
	return strings.TrimPrefix(string(content), "\uFEFF"), err
}

var listedArchitecture = regexp.MustCompile(`compute_(\d+)`)

// architecture is the newest that both nvcc and the GPU know.
func architecture(ctx context.Context, nvcc string, capability int) string {
	best := 0
	for _, listed := range listedArchitecture.FindAllStringSubmatch(process.Run(ctx, process.Spec{Argv: []string{nvcc, "--list-gpu-arch"}}).Stdout, -1) {
		if n, _ := strconv.Atoi(listed[1]); n <= capability {
			best = max(best, n)
		}
	}
	if best == 90 && capability == 90 {
		return "compute_90a" // it adds wgmma
	}
	return fmt.Sprint("compute_", cmp.Or(best, capability))
}

// compiled is PTX, with the hash of each file that went into it. A kernel that
// was compiled before its header changed would give the verdict on other code.
type compiled struct {
	PTX     string
	Sources map[string]string
}

func hashOf(path string) string {
	content, err := os.ReadFile(path)
	if err != nil {
		return ""
	}
	return filehash.Text(string(content))
}

func (c compiled) isCurrent() bool {
	for path, hash := range c.Sources {
		if hash == "" || hashOf(path) != hash {
			return false
		}
	}
	return len(c.Sources) > 0
}

var (
	firstError = regexp.MustCompile(`(?m)^.*\b(error|fatal)\b.*$`)
	// A word of a make rule has a backslash before each space.
	ruleWord = regexp.MustCompile(`(?:\\ |[^\s\\])+`)
)

func (c Compiler) compile(ctx context.Context, nvcc string, flags []string, path string) (made compiled, err error) {
	dir, err := os.MkdirTemp("", "benchd-nvcc-")
	if err != nil {
		return made, err
	}
	defer os.RemoveAll(dir)
	if path, err = filepath.Abs(path); err != nil {
		return made, err
	}
	// nvcc hands its arguments to a shell, inside double quotes.
	if strings.ContainsAny(path, "\"$`\\") {
		return made, fmt.Errorf("nvcc cannot compile %s, since its path holds a quote, a backslash or a $; rename it", path)
	}
	ptx, rule, before := filepath.Join(dir, "kernel.ptx"), filepath.Join(dir, "kernel.d"), hashOf(path)
	outcome := process.Run(ctx, process.Spec{Argv: slices.Concat([]string{nvcc}, flags, []string{"-MD", "-MF", rule, "-o", ptx, path})})
	fmt.Fprint(c.Log, outcome.Stdout, outcome.Stderr)
	if outcome.Err != nil {
		cause := outcome.Failure()
		if line := firstError.FindString(outcome.Stderr); line != "" {
			cause = errors.New(process.LastLine(line))
		}
		return made, fmt.Errorf("nvcc cannot compile %s: %w", filepath.Base(path), cause)
	}
	made.Sources = map[string]string{}
	dependencies, err := os.ReadFile(rule)
	if err != nil {
		return made, err
	}
	_, prerequisites, _ := strings.Cut(string(dependencies), ":")
	for _, word := range ruleWord.FindAllString(prerequisites, -1) {
		source := strings.ReplaceAll(word, `\ `, " ")
		made.Sources[source] = hashOf(source)
	}
	made.Sources[path] = before
	made.PTX, err = readPTX(ptx)
	return made, err
}
