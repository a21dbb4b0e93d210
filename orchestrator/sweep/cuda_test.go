package sweep

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda"
)

func TestACUDASettingIsWrongAtItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"  batch: [1, 0]":                      `:4: batch is "0"; it must be a whole number from 1`,
		"  head_dim: 257":                      `:4: head_dim is "257"; it must be a whole number from 1 to 256`,
		"  kv_len: 99999999999999999999":       `:4: kv_len is`,
		"  scale: 0":                           `:4: scale is "0"`,
		"  page_size: -16":                     `:4: page_size is "-16"`,
		"  precision: int4":                    `:4: precision is "int4"; it must be fp32, fp16, bf16 or fp8`,
		"  kvlen: 5":                           `:4: unknown key "kvlen"; did you mean "kv_len"?`,
		"  shape: Llama-3.2":                   `:4: unknown shape "Llama-3.2"; did you mean "Llama-3.2-1B"?`,
		"  shape: none.gguf":                   `:4: `,
		"  causal: [on, true]":                 `:4: causal has the value "on" twice`,
		"  heads: 8\n  kv_heads: [3, 5]":       `:5: kv_heads is "5"; it must be a divisor of heads`,
		"  shape: SmolLM2-360M\n  kv_heads: 5": ":5: shape already sets kv_heads",
		"  query_len: 2\n  phase: decode":      ":4: phase already sets query_len",
		"model: {shape: tiny}":                 ":4: the cuda runner loads no model",
		"tests: [pp512]":                       ":4: the cuda runner has no tests",
		"tags: {batch: large}":                 `:4: the tag "batch" would overwrite`,
	} {
		_, err := Parse("a.yaml", []byte("runner: cuda\nmatrix:\n  attention: flash\n"+text))
		if err == nil || !strings.Contains(err.Error(), "a.yaml"+want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

func TestTheShippedCUDASweepsHaveNoCellThatAGPUWouldSkip(t *testing.T) {
	for path, want := range map[string]int{"sweeps/attention.yaml": 192, "sweeps/paged.yaml": 18, "gpu-bundle/goals.yaml": 13, "gpu-bundle/tiles.yaml": 14, "gpu-bundle/backends.yaml": 34} {
		s, err := Load(filepath.Join("../../deployments", path))
		if err != nil {
			t.Fatal(err)
		}
		cells, _, err := s.Cells()
		if err != nil || len(cells) != want {
			t.Fatalf("%s has %d cells, want %d (%v)", path, len(cells), want, err)
		}
		for _, cell := range cells {
			p, _, err := new(cuda.Runner).Problem(cell.Settings)
			if cell.Build.Name == cuda.Builtin && err == nil {
				gpu := kernels.Device{Capability: 86, SMs: 80, SharedPerBlock: 99 << 10, MemoryBytes: 40 << 30}
				if p.Backend == kernels.FlashHopper {
					gpu = kernels.Device{Capability: 90, MemoryBytes: 40 << 30}
				}
				_, err = p.Plan(gpu)
			}
			if err != nil {
				t.Errorf("%s, %s: %v", path, cell.Label, err)
			}
		}
	}
}

func TestTheBundlesSweepHasTheCellsOfEveryGoal(t *testing.T) {
	s, err := Load("../../deployments/gpu-bundle/goals.yaml")
	if err != nil {
		t.Fatal(err)
	}
	cells, _, err := s.Cells()
	if err != nil {
		t.Fatal(err)
	}
	var made []receipts.Receipt
	for _, cell := range cells {
		_, conditions, _ := new(cuda.Runner).Problem(cell.Settings)
		r := receipts.Receipt{
			Status: receipts.OK, Value: new(3.0), Observations: map[string]any{"gb_per_sec": 1.0, cuda.ObservedCopy: 2.0},
			Conditions: cell.Conditions.With(conditions, receipts.Conditions{"test": "forward", "build": cell.Build.Name}),
		}
		if cell.Build.Name == "pytorch" {
			r.Value, r.Conditions["backends"] = new(2.0), "torch 2"
		}
		made = append(made, r)
	}
	var met []string
	for _, goal := range cuda.Goals(made) {
		if goal.Met != nil {
			met = append(met, fmt.Sprint(goal.Name, " ", *goal.Ratio))
		}
	}
	if got := strings.Join(met, ", "); got != "flash 1.5, paged 0.5, flash_hopper 1.5" {
		t.Errorf("the goals that are judged are %s", got)
	}
}
