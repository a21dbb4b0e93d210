package models

import (
	"errors"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/runners/process"
)

func TestSplitName(t *testing.T) {
	for path, want := range map[string][2]string{
		"models/K2-Q4_K_M.gguf":                       {"K2", "Q4_K_M"},
		"llama-2-7b.q8_0.GGUF":                        {"llama-2-7b", "Q8_0"},
		"Qwen3-235B-UD-Q2_K_XL-00002-of-00003.gguf":   {"Qwen3-235B", "UD-Q2_K_XL"},
		"Meta-Llama-3.1-8B-Instruct-IQ2_XS-imat.gguf": {"Meta-Llama-3.1-8B-Instruct-imat", "IQ2_XS"},
		"gpt-oss-20b-mxfp4.gguf":                      {"gpt-oss-20b", "MXFP4"},
		"ggml-model-f16.gguf":                         {"ggml-model", "F16"},
		"Model-BF16-Q1_0.gguf":                        {"Model-BF16", "Q1_0"},
		"model_q4_0_4_8.gguf":                         {"model", "Q4_0_4_8"},
		"QwQ-32B.gguf":                                {"QwQ-32B", ""},
	} {
		if model, quant := SplitName(path); [2]string{model, quant} != want {
			t.Errorf("%s is %q, %q; want %q", path, model, quant, want)
		}
	}
	if model, quant := (Source{Path: "/models/K2/Q4_0.gguf"}).Name(); model != "K2" || quant != "Q4_0" {
		t.Errorf("a file named by its quant alone is %q, %q", model, quant)
	}
}

func TestShapesHaveTheSizesInTheirNames(t *testing.T) {
	for name, millions := range map[string]int{"tiny": 19, "tiny-moe": 24, "smollm2-360m": 361, "Qwen2.5-0.5B": 494, "Llama-3.2-1B": 1235} {
		shape, err := ShapeNamed(name)
		if err != nil {
			t.Fatal(err)
		}
		parameters := 0
		for _, tensor := range shape.tensors() {
			size := 1
			for _, dim := range tensor.dims {
				size *= dim
			}
			parameters += size
		}
		if difference := parameters/1e6 - millions; difference < -1 || difference > 1 {
			t.Errorf("%s has %d parameters", name, parameters)
		}
	}
}

func TestAModelWithoutATokenizerIsNamedAsTheCause(t *testing.T) {
	const log = `llama-vocab.cpp:3083: GGML_ASSERT(tokenizer && "Tokenizer not initialized. Call llama_vocab::init_tokenizer() first.") failed`
	if err := ReadingFailure(process.Outcome{Err: errors.New("it was killed"), Stderr: log}); err == nil || !strings.HasPrefix(err.Error(), "the model has no tokenizer") {
		t.Errorf("the failure is %v", err)
	}
}
