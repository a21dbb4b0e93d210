package kernels_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
)

// The assembler may merge, widen or reorder what the PTX says, so these tests read the machine code.

var (
	machineLine = regexp.MustCompile(`(?m)^\s*(?:/\*[0-9a-f]+\*/\s*(?:@\S+\s+)?([^;]*);|(\.L_\w+:))`)
	branch      = regexp.MustCompile(`^BRA.*\((\.L_\w+)\)`)
	product     = regexp.MustCompile(`^(?:[HQ]MMA\.(16)(8)(\d+)|[HQ]GMMA\.(64)x(\d+)x(\d+)|FFMA)`)
)

// machineCode holds instructions without their guards, and labels.
type machineCode []string

func disassemble(t *testing.T, ptxas, entry, arch string) (code machineCode) {
	t.Helper()
	cubin, _ := assemble(t, ptxas, entry, arch)
	for _, line := range machineLine.FindAllStringSubmatch(tool(t, "nvdisasm/bin/nvdisasm", "-c", cubin), -1) {
		code = append(code, line[1]+line[2])
	}
	return code
}

func (code machineCode) count(pattern string) (n int) {
	wanted := regexp.MustCompile(pattern)
	for _, instruction := range code {
		if !strings.HasSuffix(instruction, ":") && wanted.MatchString(instruction) {
			n++
		}
	}
	return n
}

func (code machineCode) target(at int) int {
	if found := branch.FindStringSubmatch(code[at]); found != nil {
		return slices.Index(code, found[1]+":")
	}
	return -1
}

// loop returns the shortest loop that has an instruction of the pattern, and no exit from the kernel.
func (code machineCode) loop(t *testing.T, pattern string) (shortest machineCode) {
	t.Helper()
	for end := range code {
		if start := code.target(end); start >= 0 && start < end && (shortest == nil || end-start < len(shortest)) {
			if body := code[start : end+1]; body.count(pattern) > 0 && body.count("^EXIT") == 0 {
				shortest = body
			}
		}
	}
	if shortest == nil {
		t.Fatalf("no loop has %s", pattern)
	}
	return shortest
}

// usualPath takes each branch forward within a loop: past the mask and the rescaling, which most tiles skip.
func (code machineCode) usualPath() (path machineCode) {
	for at := 0; at < len(code); at++ {
		path, at = append(path, code[at]), max(at, code.target(at))
	}
	return path
}

// warpFLOPs is what one warp multiplies and adds.
func (code machineCode) warpFLOPs() (flops int) {
	for _, instruction := range code {
		switch shape := product.FindStringSubmatch(instruction); {
		case shape == nil:
		case shape[0] == "FFMA":
			flops += 2 * 32
		default:
			columns, _ := strconv.Atoi(shape[2] + shape[5])
			depth, _ := strconv.Atoi(shape[3] + shape[6])
			flops += 2 * 16 * columns * depth
		}
	}
	return flops
}

func checkCeilingProbes(t *testing.T, ptxas string, capabilities ...int) {
	for _, capability := range capabilities {
		for _, precision := range kernels.Precisions {
			plan, flops, err := kernels.MMALoop(kernels.Device{Capability: capability, SMs: 1}, precision, 1)
			if err != nil {
				continue // it claims no ceiling
			}
			l, arch, unrolled := plan.Launches[0], fmt.Sprint("sm_", capability), 2
			if isForHopper(l.Entry) {
				arch, unrolled = "sm_90a", 1
			}
			credited := int(flops) / (l.Grid[0] * l.Block[0] / 32) * unrolled
			if done := disassemble(t, ptxas, l.Entry, arch).loop(t, product.String()).warpFLOPs(); done != credited {
				t.Errorf("%s on %s: a turn of its loop does %d FLOPs, and is credited with %d", l.Entry, arch, done, credited)
			}
		}
	}
}

func TestCeilingProbesDoInMachineCodeWhatTheyClaim(t *testing.T) {
	t.Parallel()
	checkCeilingProbes(t, pinnedPTXAS, 90)
}

// checkHoppersLoop gates the work that a warp has to hide under a tile's products.
func checkHoppersLoop(t *testing.T, ptxas, entry string) {
	var width, queries, keys int
	if _, err := fmt.Sscanf(entry[len("flash_hopper_fp16_"):], "d%d_q%d_kv%d", &width, &queries, &keys); err != nil {
		t.Fatal(err)
	}
	path := disassemble(t, ptxas, entry, "sm_90a").loop(t, "^HGMMA").usualPath()
	scores, instructions := 16*keys/32, path.count(".")
	if products, want := path.count("^HGMMA"), (width+keys)/16; products != want || path.count("^MUFU") != scores || path.count(`^(LD|ST)`) > 2 || instructions > 7*scores {
		t.Errorf("a tile takes %d instructions, with %d products, %d exponentials and %d loads or stores; want at most %d, with %d, %d and at most 2",
			instructions, products, path.count("^MUFU"), path.count(`^(LD|ST)`), 7*scores, want, scores)
	}
	lastWait := slices.IndexFunc(path, func(instruction string) bool { return strings.HasPrefix(instruction, "WARPGROUP.DEPBAR.LE gsb0, 0x0") })
	overlapped := path[:max(0, lastWait)].count("^MUFU")
	if overlapped < scores-1 {
		t.Errorf("%d of %d exponentials come before the wait for weights·V", overlapped, scores)
	}
	t.Logf("%d instructions a tile, %d of them wgmma; %d exponentials under weights·V", instructions, path.count("^HGMMA"), overlapped)
}

func TestHoppersLoopOverlapsItsSoftmax(t *testing.T) {
	t.Parallel()
	checkHoppersLoop(t, pinnedPTXAS, "flash_hopper_fp16_d128_q128_kv128_s2")
}
