package llamabench

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/llama"
)

type tuner struct{}

func (tuner) Test() string { return "pp512+tg128" }

// lengths returns the most tokens that a test gives at once, and the most that one holds.
func lengths(tests []string) (prompt, context int) {
	for _, name := range lo.CoalesceSliceOrEmpty(tests, defaultTests) {
		t, _ := formats.ParseLlamaBenchTest(name) // Test has checked it
		prompt, context = max(prompt, t.Prompt), max(context, t.Prompt+t.Generated+t.Depth)
	}
	return prompt, context
}

// Space leaves out what cannot change the work: all batches that hold the whole prompt are one.
func (tuner) Space(cell runners.Cell) []runners.Axis {
	prompt, _ := lengths(cell.Tests)
	sizes := func(all ...int) []int {
		return lo.UniqBy(all, func(size int) int { return min(size, prompt) })
	}
	axis := func(key string, values ...int) runners.Axis {
		return runners.Axis{Key: key, Values: lo.Map(lo.Uniq(lo.Without(values, 0)), func(n, _ int) string { return strconv.Itoa(n) })}
	}
	space := []runners.Axis{
		// Nearly all noise lies between launches, so more of them are worth more than longer ones.
		axis("repetitions", 2),
		axis("n_threads", cell.Cores, cell.Cores-1, cell.Cores*3/4, cell.Cores/2, cell.Cores/4),
		axis("n_batch", sizes(2048, 512, 4096)...),
		axis("n_ubatch", sizes(512, 64, 128, 256, 1024, 2048, 4096)...),
		{Key: "flash_attn", Values: []string{"off", "on"}},
	}
	if len(cell.GPUs) == 0 {
		return space
	}
	// The CPU can beat a GPU that shares its memory. Between none and the most that fit, fewer layers are only slower.
	model := cell.Memory.Model
	if (&request{cell: cell, asked: cell.Settings}).unfittable() != "" {
		return append(space, runners.Axis{Key: "n_gpu_layers", Values: []string{allLayers, "0"}})
	}
	space = append(space, runners.Axis{Key: "n_gpu_layers", Values: []string{whatFits, "0"}})
	if model.ExpertLayers() > 0 {
		space = append(space, runners.Axis{Key: "n_cpu_moe", Values: []string{"0", whatFits}})
	}
	return space
}

// Serve spells the settings as the llama-server of the same build reads them.
func (tuner) Serve(ctx context.Context, cell runners.Cell, ran receipts.Conditions) (env, argv []string, err error) {
	const name = "llama-server"
	settings := cell.Settings.With(lo.PickBy(ran, func(key, _ string) bool { return llama.IsShared(key) }))
	program, _ := llama.Beside(cell.Program, name) // without it, the flags are those of recent builds
	var usage llama.Usage
	if program != "" {
		usage = llama.Usages{}.Of(ctx, program, cell.Env)
	}
	arguments, err := usage.Arguments(settings)
	_, longest := lengths(cell.Tests)
	// Left alone, it may choose several sequences, each with a state or a window of its own.
	argv = slices.Concat([]string{cmp.Or(program, name), "-m", cell.Model, "-c", strconv.Itoa(max(cell.Memory.Context, longest)), "-np", "1"}, arguments, usage.Pinning(cell.Devices()))
	return slices.Concat(cell.Env, llama.Variables(cell.Env, settings["n_threads"])), argv, err
}
