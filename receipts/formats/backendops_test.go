package formats

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

const backendOpsText = "Testing 2 devices\n\nBackend 1/2: Vulkan0\n  Device description: Card A\n  Device memory: 8000 MB (8000 MB free)\n\n" +
	"  MUL_MAT(type_a=q4_0,m=64,bs=[1,1]):      5000 runs -    21.50 us/run -   2.00 MFLOP/run - \x1b[1;34m 93.02 GFLOPS\x1b[0m\n" +
	"  MUL_MAT(type_a=bf16,m=64,bs=[1,1]): not supported\n" +
	"  ADD(type=f32,ne=[8,1]): ggml_vulkan: compiling\n     900 runs -     2.25 us/run -       12 kB/run -    5.09 GB/s\n" +
	"  Backend Vulkan0: OK\nBackend 2/2: CPU\n  Device description: Some CPU\n" +
	"  ADD(type=f32,ne=[8,1]):      100 runs -     7.00 us/run -       12 kB/run -    1.63 GB/s\n"

func TestParseBackendOps(t *testing.T) {
	want := []BackendOp{
		{"Vulkan0", "Card A", "MUL_MAT", "type_a=q4_0,m=64,bs=[1,1]", true, 5000, 21.5},
		{"Vulkan0", "Card A", "MUL_MAT", "type_a=bf16,m=64,bs=[1,1]", false, 0, 0},
		{"Vulkan0", "Card A", "ADD", "type=f32,ne=[8,1]", true, 900, 2.25},
		{"CPU", "Some CPU", "ADD", "type=f32,ne=[8,1]", true, 100, 7},
	}
	if diff := cmp.Diff(want, ParseBackendOps(backendOpsText+"  ADD(type=f16):   100 runs -   1")); diff != "" {
		t.Error(diff)
	}
}

func TestAnOpWhoseTimeCannotBeReadIsCounted(t *testing.T) {
	check(t, []reading{{"a comma", " ADD(n=1): 5 runs - 1,200.50 us/run\n MUL(n=1): 5 runs - 2.00 us/run\n", "test", "2 MUL", 1}})
}

func FuzzBackendOps(f *testing.F) { fuzz(f, backendOpsText) }
