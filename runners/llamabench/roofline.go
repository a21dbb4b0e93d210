package llamabench

import (
	"maps"
	"strconv"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/roofline"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/models/fit"
)

// addShare gives a result its share of its GPU's ceilings, if that one GPU did all the work.
func (r *request) addShare(result *runners.Result, t test) {
	model := r.cell.Memory.Model
	if model == nil || result.Status != receipts.OK || r.invalid != "" || len(r.cell.GPUs) != 1 || r.layers() < model.TotalLayers() {
		return
	}
	for _, movesWork := range []string{"n_cpu_moe", "no_kv_offload", "tensor_buft_overrides", "fit_target", "fit_min_ctx", "embeddings"} {
		if r.setting(movesWork) != receipts.LlamaBenchDefault(movesWork) {
			return
		}
	}
	work, err := r.workOf(t)
	if err != nil {
		return
	}
	table, err := roofline.LoadTable()
	if err != nil {
		result.Warnings = append(result.Warnings, err.Error())
	}
	gpu, _ := table.Named(r.cell.GPUs[0].Name)
	point := roofline.Place(work, float64(t.Prompt+t.Generated) / *result.Value, gpu.Roof(string(kernels.FP16)))
	result.MFUPercent = point.MFUPercent()
	maps.Copy(result.Observations, point.Observations())
	// These vary, so each receipt stores them. llama-bench's samples have six digits too.
	for _, name := range []string{"tflops", "gb_per_sec", "ceiling_percent"} {
		if figure, ok := result.Observations[name].(float64); ok {
			result.Observations[name], _ = strconv.ParseFloat(strconv.FormatFloat(figure, 'g', 6, 64), 64)
		}
	}
}

func (r *request) workOf(t test) (work roofline.Work, _ error) {
	settings := fit.Settings{TypeK: r.setting("type_k"), TypeV: r.setting("type_v"), FlashAttention: true} // which changes no count
	for _, part := range []struct{ depth, tokens, atOnce int }{
		{t.Depth, t.Prompt, r.ubatch()},
		{t.Depth + t.Prompt, t.Generated, 1},
	} {
		if part.tokens == 0 {
			continue
		}
		settings.UBatch = part.atOnce
		flops, bytes, err := r.cell.Memory.Model.Work(settings, part.depth, part.tokens)
		if err != nil {
			return work, err
		}
		work.FLOPs, work.Bytes = work.FLOPs+flops, work.Bytes+bytes
	}
	return work, nil
}
