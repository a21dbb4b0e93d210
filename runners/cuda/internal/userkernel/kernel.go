// Package userkernel makes a build of a .cu or .ptx file with benchd's entry point.
package userkernel

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

const (
	entry     = "benchd_attention"
	signature = `extern "C" __global__ void ` + entry + `(const void *q, const void *k, const void *v, void *out, void *workspace, ` +
		`int batch, int heads, int kv_heads, int query_len, int kv_len, int head_dim, int pitch, int causal, float scale)`
	// parameterKinds is the signature with p for a pointer, i for an int and f for a float.
	parameterKinds = "pppppiiiiiiiif"
)

// Is reports whether a build's path names a kernel, and not a program.
func Is(path string) bool {
	return slices.Contains([]string{".cu", ".ptx"}, strings.ToLower(filepath.Ext(path)))
}

// Kernel is what a module says about its launch, in variables of type int. 0 is the default.
type Kernel struct {
	threads, rows, splits       int
	sharedBytes, workspaceBytes int
	precision, headDim          int
}

type variable struct {
	value *int
	most  int
}

func (k *Kernel) variables() map[string]variable {
	return map[string]variable{
		"benchd_threads": {&k.threads, 1024}, "benchd_rows": {&k.rows, 1 << 16}, "benchd_splits": {&k.splits, 1024},
		"benchd_shared_bytes": {&k.sharedBytes, 1 << 20}, "benchd_workspace_bytes": {&k.workspaceBytes, 1 << 30},
		"benchd_precision": {&k.precision, len(precisionCodes)}, "benchd_head_dim": {&k.headDim, 256},
	}
}

// precisionCodes are numbered from 1, in the macro BENCHD_PRECISION and the variable benchd_precision.
var precisionCodes = []kernels.Precision{kernels.FP32, kernels.FP16, kernels.BF16, kernels.FP8}

var (
	comment     = regexp.MustCompile(`(?s)//[^\n]*|/\*.*?\*/`)
	entryHeader = regexp.MustCompile(`\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?`)
	declaration = regexp.MustCompile(`\.(?:global|const)((?:\s+\.align\s+\d+)?\s+\.\w+)\s+(benchd_\w+)\s*([^;]*);`)
	intType     = regexp.MustCompile(`\.[usb]32(\s|$)`)
	pointerType = regexp.MustCompile(`\.[usb]64\s`)
)

// Parse finds the entry point and the variables in PTX. The driver would take
// any parameters, and read past those that benchd passes.
func Parse(ptx string) (*Kernel, error) {
	ptx = comment.ReplaceAllString(ptx, " ")
	headers := entryHeader.FindAllStringSubmatch(ptx, -1)
	found := slices.IndexFunc(headers, func(header []string) bool { return header[1] == entry })
	switch {
	case found < 0 && slices.ContainsFunc(headers, func(header []string) bool { return strings.Contains(header[1], entry) }):
		return nil, fmt.Errorf(`the name of %s is mangled; declare it extern "C"`, entry)
	case found < 0:
		return nil, fmt.Errorf("it has no kernel named %s; declare %s", entry, signature)
	case kindsOf(headers[found][2]) != parameterKinds:
		return nil, fmt.Errorf("%s has other parameters than benchd passes; declare %s", entry, signature)
	}
	k := &Kernel{}
	variables := k.variables()
	for _, declared := range declaration.FindAllStringSubmatch(ptx, -1) {
		name := declared[2]
		v, known := variables[name]
		// nvcc leaves out an initializer of 0.
		value, err := strconv.ParseInt(cmp.Or(strings.Trim(declared[3], "= \t\r\n"), "0"), 0, 64)
		switch {
		case !known:
			return nil, fmt.Errorf("benchd has no variable %s; %s", name, suggest.Hint(name, slices.Collect(maps.Keys(variables))))
		case !intType.MatchString(declared[1]) || err != nil || value < 0 || value > int64(v.most):
			return nil, fmt.Errorf("%s has to be an int from 0 to %d; declare it as in: __device__ int %[1]s = 1;", name, v.most)
		}
		*v.value = int(value)
	}
	return k, nil
}

func kindsOf(parameters string) string {
	var kinds strings.Builder
	for parameter := range strings.SplitSeq(parameters, ",") {
		switch {
		case strings.Contains(parameter, "["):
			kinds.WriteByte('?')
		case pointerType.MatchString(parameter):
			kinds.WriteByte('p')
		case kinds.Len() == len(parameterKinds)-1 && (strings.Contains(parameter, ".f32") || strings.Contains(parameter, ".b32")):
			kinds.WriteByte('f') // newer compilers give every parameter a type of plain bits
		case intType.MatchString(parameter):
			kinds.WriteByte('i')
		default:
			kinds.WriteByte('?')
		}
	}
	return kinds.String()
}

// Takes returns a *kernels.Unsupported if the entry point cannot express the problem.
func Takes(p kernels.Problem) error {
	if p.Backend == kernels.Paged || p.Ragged {
		return &kernels.Unsupported{Reason: "a kernel of your own takes K and V whole, for sequences of one length, so it cannot stand in for paged"}
	}
	if p.Stages != kernels.Auto {
		return &kernels.Unsupported{Reason: "only benchd's own flash_hopper has a choice of stages"}
	}
	return nil
}

const (
	workspace = "workspace"
	// mostGridRows is CUDA's limit on a grid's y and z.
	mostGridRows = 65535
)

// Plan is kernels.Problem.Plan for this kernel.
func (k *Kernel) Plan(p kernels.Problem, d kernels.Device) (*kernels.Plan, error) {
	unsupported := func(format string, args ...any) (*kernels.Plan, error) {
		return nil, &kernels.Unsupported{Reason: fmt.Sprintf(format, args...)}
	}
	p = p.Resolved()
	switch err := Takes(p); {
	case err != nil:
		return nil, err
	case k.precision != 0 && precisionCodes[k.precision-1] != p.Precision:
		return unsupported("the kernel is for %s alone, as its benchd_precision says", precisionCodes[k.precision-1])
	case k.headDim != 0 && k.headDim != p.HeadDim:
		return unsupported("the kernel is for head_dim %d alone, as its benchd_head_dim says", k.headDim)
	case p.Batch > mostGridRows:
		return unsupported("batch is %d, and a grid holds %d sequences", p.Batch, mostGridRows)
	}
	rows := cmp.Or(k.rows, p.BlockQ, kernels.DefaultBlock)
	launch := kernels.Launch{
		Entry: entry, Grid: [3]int{(p.QueryLen + rows - 1) / rows * cmp.Or(k.splits, 1), p.Heads, p.Batch},
		Block: [3]int{cmp.Or(k.threads, 128), 1, 1}, SharedBytes: k.sharedBytes,
		Args: []kernels.Arg{kernels.Pointer(kernels.Q), kernels.Pointer(kernels.K), kernels.Pointer(kernels.V), kernels.Pointer(kernels.Out), {Value: make([]byte, 8)}},
	}
	plan := &kernels.Plan{Buffers: p.Tensors()}
	if k.workspaceBytes > 0 {
		launch.Args[4] = kernels.Pointer(workspace)
		size := min(float64(k.workspaceBytes)*float64(launch.Grid[0])*float64(p.Heads*p.Batch), 1<<59)
		plan.Buffers = append(plan.Buffers, kernels.Buffer{Name: workspace, Bytes: int64(size), Fill: func(part []byte, _ int64) { clear(part) }})
	}
	causal := 0
	if p.Causal {
		causal = 1
	}
	for _, count := range []int{p.Batch, p.Heads, p.KVHeads, p.QueryLen, p.KVLen, p.HeadDim, p.Pitch(), causal} {
		launch.Args = append(launch.Args, kernels.Int(count))
	}
	launch.Args = append(launch.Args, kernels.Float(p.Scale))
	plan.Launches = []kernels.Launch{launch}
	return plan, d.Holds(plan)
}
