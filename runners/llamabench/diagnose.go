package llamabench

import (
	"regexp"
	"strings"

	"github.com/benchd-dev/benchd/runners/process"
)

const (
	outOfMemory          = "out of memory"
	quantizedVNeedsFlash = "a quantized V cache needs flash attention; set flash_attn to on, or type_v to f16"
)

// harmless matches lines of a log that is well, which look like causes: llama.cpp
// does without pinned memory, and every CUDA build says so when it is shown no GPU.
var harmless = regexp.MustCompile(`(?m)^.*(failed to allocate .* of pinned memory|Failed to allocate pinned memory|failed to initialize (CUDA|ROCm|MUSA)).*$`)

// causes are tried in order. llama-bench's own last line is the same for most
// of them; the cause stands further up in its log.
var causes = []struct {
	pattern *regexp.Regexp
	// reason may use $1.
	reason string
}{
	{regexp.MustCompile(`V cache quantization requires flash_attn|quantized V cache requires flash_attn`), quantizedVNeedsFlash},
	{regexp.MustCompile(`(tensor '.*' has invalid ggml type \d+)`), "this build does not know one of the model's tensor types; use a newer one, or the fork that made the file ($1)"},
	{regexp.MustCompile(`(tensor '.*' data is not within the file bounds|gguf_init\w*: failed to read.*)`),
		"the model file is cut short or corrupt; fetch or make it again ($1)"},
	{regexp.MustCompile(`gguf_init\w*: invalid magic`), "the model is not a GGUF file"},
	{regexp.MustCompile(`(?im)^(.*(?:out of memory|bad_alloc|failed to allocate|unable to allocate|insufficient memory|OutOfDeviceMemory|OutOfMemory|resource allocation failed|CUBLAS_STATUS_ALLOC_FAILED).*)$`),
		outOfMemory + "; use a smaller quant, test or n_ubatch, or fewer n_gpu_layers ($1)"},
	// llama.cpp divides by the free memory, and fails on what comes of that.
	{regexp.MustCompile(`using device (\S+) .* - 0 MiB free`), outOfMemory + ", since $1 has none free; end the programs that hold it"},
	{regexp.MustCompile(`unknown (?:model )?architecture: ('.*')`), "this build does not know the model's architecture, $1; use a newer one"},
	{regexp.MustCompile(`error: invalid device: (\S+)`), "this build cannot use the GPU, since it has no device $1; use a build for that GPU, or set \"devices: cpu\""},
	{regexp.MustCompile(`error: invalid parameter for argument: -ct([kv])\b`), "this build refuses the value of type_$1; the usual ones are f16, bf16, q8_0 and q4_0"},
	{regexp.MustCompile(`error: invalid parameter for argument: (\S+)`), "this build refuses $1 or its value"},
	{regexp.MustCompile(`(error while loading shared libraries: .*)`), "llama-bench cannot start: $1"},
	{regexp.MustCompile(`error loading model: (.*)`), "the model does not load: $1"},
	{regexp.MustCompile(`(GGML_ASSERT.*failed|CUDA error: .*)`), "llama-bench crashed: $1"},
	{regexp.MustCompile(`llama_init_from_model: (.*)\n.*failed to create context`), "the context cannot be made: $1"},
}

// diagnose says why a launch left tests without rows, and whether the fault may
// lie with the first of those alone.
func diagnose(outcome process.Outcome, onGPU bool) (reason string, ofOneTest bool) {
	switch {
	case outcome.TimedOut:
		return "llama-bench hung or is too slow: " + outcome.Err.Error() + `; if it needs longer, raise "timeout"`, false
	case outcome.Err == nil:
		return "llama-bench exited with 0, but printed no row for this test", false
	}
	log := harmless.ReplaceAllString(outcome.Stderr, "")
	if match := initFault.FindStringSubmatch(outcome.Stderr); match != nil && onGPU && !strings.Contains(log, "llama_model_load") {
		return "this build cannot use the GPU: " + match[1] + match[2], false
	}
	// Contexts are made test by test, after the model has loaded.
	ofOneTest = strings.Contains(log, "llama_context:") || strings.Contains(log, "llama_new_context_with_model:")
	// What an earlier test logged, and survived, is not the cause.
	if at := strings.LastIndex(log, "llama_perf_context_print"); at >= 0 {
		log = log[at:]
	}
	for _, cause := range causes {
		if match := cause.pattern.FindStringSubmatch(log); match != nil {
			return strings.ReplaceAll(cause.reason, "$1", process.LastLine(match[len(match)-1])), ofOneTest
		}
	}
	return "llama-bench failed: " + outcome.Failure().Error(), ofOneTest
}
