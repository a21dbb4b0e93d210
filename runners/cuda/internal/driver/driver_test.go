package driver

import (
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/runners/cuda/cudatest"
)

// compile gives a C++ compiler the real header and then source.
func compile(t *testing.T, source string, flags ...string) string {
	t.Helper()
	cc := exec.Command("c++", append(flags, "-x", "c++", "-", "-I", cudatest.Headers(t))...)
	cc.Stdin = strings.NewReader("#include <cuda.h>\n" + source)
	output, err := cc.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return string(output)
}

func TestTheConstantsAreTheHeaders(t *testing.T) {
	var source strings.Builder
	for name, value := range map[string]int{
		"CUDA_VERSION":             oldestVersion,
		"CUDA_ERROR_OUT_OF_MEMORY": errorOutOfMemory, "CUDA_ERROR_NO_DEVICE": errorNoDevice, "CUDA_ERROR_NOT_READY": errorNotReady,
		"CUDA_ERROR_UNSUPPORTED_PTX_VERSION":                    errorUnsupportedPTXVersion,
		"CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT":              attributeMultiprocessorCount,
		"CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE":                     attributeL2CacheSize,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR":          attributeComputeCapabilityMajor,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR":          attributeComputeCapabilityMinor,
		"CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": attributeMaxSharedPerBlockOptIn,
		"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES":       functionMaxDynamicSharedBytes,
		"CU_JIT_ERROR_LOG_BUFFER":                               jitErrorLogBuffer, "CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES": jitErrorLogBufferSize,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_MODE": attributeComputeMode, "CU_COMPUTEMODE_DEFAULT": computeModeDefault,
		"CU_STREAM_DEFAULT": streamDefault, "CU_EVENT_DEFAULT": eventDefault,
		"sizeof(CUtensorMap)": kernels.TensorMapBytes, "alignof(CUtensorMap)": tensorMapAlignment,
		"CU_TENSOR_MAP_DATA_TYPE_UINT16": tensorMapUint16, "CU_TENSOR_MAP_INTERLEAVE_NONE": tensorMapNoInterleave,
		"CU_TENSOR_MAP_L2_PROMOTION_L2_128B": tensorMapPromoteTo128, "CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE": tensorMapFillZeros,
		"CU_TENSOR_MAP_SWIZZLE_NONE": int(tensorMapSwizzles[0]), "CU_TENSOR_MAP_SWIZZLE_32B": int(tensorMapSwizzles[32]),
		"CU_TENSOR_MAP_SWIZZLE_64B": int(tensorMapSwizzles[64]), "CU_TENSOR_MAP_SWIZZLE_128B": int(tensorMapSwizzles[128]),
	} {
		fmt.Fprintf(&source, "static_assert(%s == %d, \"\");\n", name, value)
	}
	compile(t, source.String(), "-fsyntax-only")
}

// What the preprocessor makes of a function's plain name is what a C program would call.
func TestEachSymbolIsTheVersionThatTheHeaderChooses(t *testing.T) {
	var source strings.Builder
	for symbol := range new(api).symbols() {
		fmt.Fprintf(&source, "%q %s;\n", symbol, strings.TrimSuffix(symbol, "_v2"))
	}
	chosen := compile(t, source.String(), "-E", "-P")
	for symbol := range new(api).symbols() {
		if !strings.Contains(chosen, fmt.Sprintf("%q %[1]s;", symbol)) {
			t.Errorf("cuda.h calls another version than %s", symbol)
		}
	}
}

// shapes numbers a type by its size, with 50 more for a float and 100 for each pointer to it.
const shapes = `
#include <type_traits>
template <class T, class = void> constexpr int shape = 0;  // void, or a struct of the driver's own
template <class T> constexpr int shape<T, std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>>> = sizeof(T) + 50 * std::is_floating_point_v<T>;
template <class T> constexpr int shape<T *> = shape<std::remove_cv_t<T>> ? 100 + shape<std::remove_cv_t<T>> : 8;
template <int...> struct list {};
template <class... T> list<shape<T>...> parameters(CUresult (*)(T...));
`

func shapeOf(t reflect.Type) int {
	switch t.Kind() {
	case reflect.String:
		return 101
	case reflect.Pointer:
		return 100 + shapeOf(t.Elem())
	case reflect.Float32:
		return 54
	default:
		return int(t.Size())
	}
}

func TestEachSignatureIsTheHeaders(t *testing.T) {
	// These take void *, where the binding says what it points to.
	untyped := map[string]int{"cuMemcpyHtoD_v2": 1, "cuMemcpyDtoH_v2": 0, "cuModuleLoadDataEx": 1}
	// And these a pointer to text, which the binding leaves untyped.
	texts := map[string]int{"cuGetErrorName": 1, "cuGetErrorString": 1}
	source := shapes
	for symbol, function := range new(api).symbols() {
		var parameters []string
		for i, signature := 0, reflect.TypeOf(function).Elem(); i < signature.NumIn(); i++ {
			shape := shapeOf(signature.In(i))
			if at, ok := untyped[symbol]; ok && at == i && shape == 101 {
				shape = 8
			}
			if at, ok := texts[symbol]; ok && at == i && shape == 108 {
				shape = 201
			}
			parameters = append(parameters, fmt.Sprint(shape))
		}
		source += fmt.Sprintf("static_assert(std::is_same_v<decltype(parameters(%s)), list<%s>>, %[1]q);\n", symbol, strings.Join(parameters, ", "))
	}
	compile(t, source, "-fsyntax-only", "-std=c++17")
}
