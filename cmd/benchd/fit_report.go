package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts/report"
)

// A fitAnswer is the JSON of fit.
type fitAnswer struct {
	RecommendedLayers int `json:"recommended_layers"`
	TotalLayers       int `json:"total_layers"`
	fitVRAM
	HeadroomGB float64 `json:"headroom_gb"`
	MaxContext int     `json:"max_ctx"`

	FreeGB  float64 `json:"free_vram_gb"`
	WholeGB float64 `json:"all_layers_vram_gb"`
	fitHost

	Model           string `json:"model"`
	Architecture    string `json:"architecture"`
	TrainedContext  int    `json:"trained_ctx"`
	Context         int    `json:"ctx"`
	UBatch          int    `json:"ubatch"`
	FlashAttention  bool   `json:"flash_attn"`
	TypeK           string `json:"type_k"`
	TypeV           string `json:"type_v"`
	NoKVOffload     bool   `json:"no_kv_offload"`
	FullWindowCache bool   `json:"swa_full"`
	CPUMoE          int    `json:"n_cpu_moe"`

	GPUs      []fitGPU `json:"gpus"`
	Arguments []string `json:"arguments"`
	Warnings  []string `json:"warnings"`

	// hostOnly is set if the GPUs lack room even to compute with weights that stay on the host.
	hostOnly bool
	// safeContext is MaxContext with safeHeadroomGB, if the headroom is less.
	safeContext int
	// expertLayers is 0 for a dense model. movesExperts is set if CPUMoE was found, and not given.
	expertLayers int
	movesExperts bool
}

type fitVRAM struct {
	TotalGB   float64 `json:"estimated_vram_gb"`
	WeightsGB float64 `json:"model_vram_gb"`
	ContextGB float64 `json:"context_vram_gb"`
	ComputeGB float64 `json:"compute_vram_gb"`
}

type fitHost struct {
	TotalGB   float64 `json:"estimated_host_gb"`
	WeightsGB float64 `json:"model_host_gb"`
	ContextGB float64 `json:"context_host_gb"`
	ComputeGB float64 `json:"compute_host_gb"`
}

type fitGPU struct {
	Index int `json:"index"`
	// device is llama.cpp's name for it, if that has to be given.
	device string
	// Name is unknown for a GPU of --vram.
	Name   *string `json:"name"`
	FreeGB float64 `json:"free_vram_gb"`
	Layers int     `json:"layers"`
	fitVRAM
}

func onOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

func shortGB(gb float64) string {
	if gb == 0 {
		return "0"
	}
	if gb < 0.1 {
		return strconv.FormatFloat(max(gb, 0.001), 'f', 3, 64)
	}
	return strconv.FormatFloat(gb, 'f', 2, 64)
}

func (f *fitAnswer) report() report.Report {
	numeric := []string{"layers", "weights_gb", "context_gb", "compute_gb", "total_gb", "free_gb"}
	table := report.Table{Columns: append([]string{"device"}, numeric...), Numeric: numeric}
	row := func(device string, layers int, memory fitVRAM, free string) {
		table.Rows = append(table.Rows, []string{
			device, strconv.Itoa(layers), shortGB(memory.WeightsGB), shortGB(memory.ContextGB), shortGB(memory.ComputeGB), shortGB(memory.TotalGB), free,
		})
	}
	for _, gpu := range f.GPUs {
		row(strings.TrimSpace(fmt.Sprintf("GPU %d %s", gpu.Index, lo.FromPtr(gpu.Name))), gpu.Layers, gpu.fitVRAM, shortGB(gpu.FreeGB))
	}
	row("host", f.TotalLayers-f.RecommendedLayers, fitVRAM(f.fitHost), "")
	return report.Report{
		Headline: f.headline(), Table: table, Warnings: f.Warnings, Notes: f.notes(), Records: f.records(), Data: f,
		Context: strings.Join([]string{
			f.Model, f.Architecture, fmt.Sprint("ctx ", f.Context), fmt.Sprint("ubatch ", f.UBatch), "flash attention " + onOrOff(f.FlashAttention),
			"cache " + f.TypeK + "/" + f.TypeV, fmt.Sprintf("headroom %g GB", f.HeadroomGB),
		}, " · "),
		Listings: []report.Listing{{Title: "For llama-server or llama-cli:", Text: report.Shell(f.Arguments...)}},
	}
}

func (f *fitAnswer) headline() string {
	used := fmt.Sprintf("%s of %s GB", shortGB(f.fitVRAM.TotalGB), shortGB(f.FreeGB))
	if f.CPUMoE > 0 {
		used += fmt.Sprintf(", with the experts of %s on the host", report.Count(f.CPUMoE, "layer"))
	}
	switch f.RecommendedLayers {
	case f.TotalLayers:
		return fmt.Sprintf("All %d layers fit, in %s", f.TotalLayers, used)
	case 0:
		return fmt.Sprintf("None of the %d layers fits in %s GB; all would take %s GB", f.TotalLayers, shortGB(f.FreeGB), shortGB(f.WholeGB))
	}
	return fmt.Sprintf("%d of %d layers fit, in %s; all would take %s GB", f.RecommendedLayers, f.TotalLayers, used, shortGB(f.WholeGB))
}

func (f *fitAnswer) notes() []string {
	notes := []string{fmt.Sprintf("The longest context with every layer on a GPU is %d tokens.", f.MaxContext)}
	switch f.MaxContext {
	case 0:
		notes[0] = "No context is short enough for every layer to fit."
	case f.TrainedContext:
		notes[0] = fmt.Sprintf("Every layer fits up to the %d tokens of context that the model was trained for.", f.MaxContext)
	}
	if f.safeContext > 0 && f.safeContext < f.MaxContext {
		notes = append(notes, fmt.Sprintf("With %d GB left for CUDA itself, it is %d tokens.", safeHeadroomGB, f.safeContext))
	}
	if f.CPUMoE < f.expertLayers && f.RecommendedLayers < f.TotalLayers {
		notes = append(notes, "It is a mixture of experts: --n-cpu-moe auto leaves experts on the host before whole layers.")
	}
	return notes
}

// records has the JSON's single values, in one row.
func (f *fitAnswer) records() [][]string {
	records := make([][]string, 2)
	for _, field := range []struct {
		name  string
		value any
	}{
		{"recommended_layers", f.RecommendedLayers}, {"total_layers", f.TotalLayers},
		{"estimated_vram_gb", f.fitVRAM.TotalGB}, {"model_vram_gb", f.fitVRAM.WeightsGB}, {"context_vram_gb", f.fitVRAM.ContextGB}, {"compute_vram_gb", f.fitVRAM.ComputeGB},
		{"headroom_gb", f.HeadroomGB}, {"max_ctx", f.MaxContext}, {"free_vram_gb", f.FreeGB}, {"all_layers_vram_gb", f.WholeGB},
		{"estimated_host_gb", f.fitHost.TotalGB}, {"model_host_gb", f.fitHost.WeightsGB}, {"context_host_gb", f.fitHost.ContextGB}, {"compute_host_gb", f.fitHost.ComputeGB},
		{"model", f.Model}, {"architecture", f.Architecture}, {"trained_ctx", f.TrainedContext}, {"ctx", f.Context}, {"ubatch", f.UBatch},
		{"flash_attn", f.FlashAttention}, {"type_k", f.TypeK}, {"type_v", f.TypeV}, {"no_kv_offload", f.NoKVOffload}, {"swa_full", f.FullWindowCache},
		{"arguments", report.Shell(f.Arguments...)}, {"warnings", strings.Join(f.Warnings, "; ")}, {"n_cpu_moe", f.CPUMoE},
	} {
		text := fmt.Sprint(field.value)
		if number, ok := field.value.(float64); ok {
			text = report.Exact(&number)
		}
		records[0], records[1] = append(records[0], field.name), append(records[1], text)
	}
	return records
}
