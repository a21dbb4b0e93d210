package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/models/fit"
)

const (
	maxFitGB   = 1 << 20
	maxFitGPUs = 16 // llama.cpp's LLAMA_MAX_DEVICES
	// safeHeadroomGB covers CUDA's own memory. givenHeadroomGB is the default with --vram.
	safeHeadroomGB  = fit.DefaultHeadroom / (1 << 30)
	givenHeadroomGB = 0.1
)

func (a *app) fitCommand() *cobra.Command {
	var (
		settings            fit.Settings
		vram, builds, names []string
		headroomGB          float64
		cpuMoE              string
	)
	cmd := &cobra.Command{
		Use:   "fit MODEL",
		Short: "Say how many layers of a GGUF model fit on the GPUs, and the longest context",
		Long: `Say how many layers of a GGUF model fit on the GPUs, what memory llama.cpp will
take for them, and the longest context with which all of them fit.

MODEL is a path or an http(s) URL, of a whole file or of any shard. Only the
header is read. A GB is 2^30 bytes. Beside what was asked, the JSON has:

  recommended_layers, total_layers
        counted as -ngl counts: the blocks, and one for the output
  model_vram_gb, context_vram_gb, compute_vram_gb
        weights, KV cache with recurrent state, and compute buffers, on all
        GPUs, with the recommended layers
  estimated_vram_gb
        their sum, without headroom_gb
  all_layers_vram_gb, free_vram_gb
        what every layer would take, and what there is
  max_ctx
        the longest context with which every layer fits, up to trained_ctx;
        0 if there is none
  model_host_gb, context_host_gb, compute_host_gb, estimated_host_gb
        what stays on the host, as the embedding tables always do
  gpus  the layers and sizes on each GPU; CSV leaves it out
  arguments, warnings
        flags for llama-server or llama-cli; reasons for doubt`,
		Example: "  benchd fit model.gguf --vram 24 --ctx 32768 --flash-attn",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if settings.UBatch == 0 {
				return usageErrorf("--ubatch must be 1 or more")
			}
			settings, err := settings.Check()
			if err != nil {
				return usageErrorf("%s", err)
			}
			if !(headroomGB >= 0 && headroomGB <= maxFitGB) {
				return usageErrorf("--headroom must be 0 to %d GB, not %g", maxFitGB, headroomGB)
			}
			movesExperts := strings.EqualFold(cpuMoE, "auto") || strings.EqualFold(cpuMoE, "fit")
			if settings.CPUMoE, err = strconv.Atoi(cpuMoE); !movesExperts && (err != nil || settings.CPUMoE < 0) {
				return usageErrorf("--n-cpu-moe takes a number of layers, or auto, not %q", cpuMoE)
			}
			model, err := loadToFit(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			gpus, err := givenGPUs(vram)
			if !cmd.Flags().Changed("vram") {
				gpus, err = a.presentGPUs(cmd.Context(), builds, names)
			}
			if err != nil {
				return err
			}
			// A figure that is typed may allow for the driver already; one that is read does not.
			if cmd.Flags().Changed("vram") && !cmd.Flags().Changed("headroom") {
				headroomGB = givenHeadroomGB
			}
			answer, err := answerFit(model, settings, gpus, headroomGB, movesExperts)
			if err != nil {
				return usageErrorf("%s", err)
			}
			return a.print(answer.report())
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&vram, "vram", nil, "free `GB` of a GPU, or of several as 24,12 (default: what the GPUs report)")
	flags.StringSliceVar(&names, "device", nil, "the `GPUs` to fit on, as a sweep names them (default: all)")
	registerBuilds(cmd, &builds)
	flags.IntVar(&settings.Context, "ctx", 4096, "the context, in `tokens`")
	flags.BoolVar(&settings.FlashAttention, "flash-attn", false, "with flash attention")
	flags.StringVar(&settings.TypeK, "type-k", "f16", "the `type` of the K cache")
	flags.StringVar(&settings.TypeV, "type-v", "f16", "the `type` of the V cache; a quantized one needs --flash-attn")
	flags.IntVar(&settings.UBatch, "ubatch", 512, "`tokens` computed at once")
	flags.Float64Var(&headroomGB, "headroom", safeHeadroomGB, "`GB` to leave free on each GPU; with --vram, the default is 0.1")
	flags.StringVar(&cpuMoE, "n-cpu-moe", "0", "keep the experts of the first `N` layers on the host; auto finds the fewest")
	flags.BoolVar(&settings.NoKVOffload, "no-kv-offload", false, "keep the context on the host")
	flags.BoolVar(&settings.FullWindowCache, "swa-full", false, "give sliding-window layers a cache of the whole context")
	return cmd
}

// loadToFit takes a bad model for bad input, and a bad server for a failure.
func loadToFit(ctx context.Context, location string) (*fit.Model, error) {
	model, err := fit.Load(ctx, location)
	if _, server := errors.AsType[*gguf.ServerError](err); err == nil || server {
		return model, err
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, usageErrorf("%s", err)
}

func givenGPUs(vram []string) (gpus []fitGPU, err error) {
	if len(vram) == 0 || len(vram) > maxFitGPUs {
		return nil, usageErrorf("--vram takes the GB of 1 to %d GPUs, such as 24 or 24,12", maxFitGPUs)
	}
	for i, text := range vram {
		free, err := strconv.ParseFloat(text, 64)
		if err != nil || !(free >= 0 && free <= maxFitGB) {
			return nil, usageErrorf("--vram takes a number of GB for each GPU, such as 24 or 24,11.5, not %q", text)
		}
		gpus = append(gpus, fitGPU{Index: i, FreeGB: free})
	}
	return gpus, nil
}

// presentGPUs returns the named GPUs, or all that "auto" is, in llama.cpp's order.
func (a *app) presentGPUs(ctx context.Context, builds, names []string) (gpus []fitGPU, err error) {
	host := a.host()
	catalog, err := catalogOf(host, builds)
	if err != nil {
		return nil, err
	}
	chosen := host.InCUDAOrder()
	if len(chosen) == 0 || len(names) > 0 {
		entry := names
		if len(names) == 0 {
			entry = []string{"auto"}
		}
		targets, err := catalog.Select(ctx, [][]string{entry})
		if err != nil {
			return nil, usageErrorf("--device: %s", err)
		}
		chosen = nil
		for _, target := range targets {
			chosen = append(chosen, target.GPUs...)
		}
	}
	for i, gpu := range chosen {
		free := cmp.Or(host.Read(gpu).MemoryFreeGB, gpu.ListedFreeGB)
		if free == nil {
			return nil, usageErrorf("GPU %s (%s) does not report its free memory; give it with --vram GB", gpu, gpu.Name)
		}
		gpus = append(gpus, fitGPU{Index: i, Name: &gpu.Name, FreeGB: *free, device: gpu.Device})
		if gpu.UUID != "" {
			gpus[i].Index, gpus[i].device = gpu.Index, cmp.Or(gpu.Device, catalog.DeviceOf(ctx, gpu))
		}
		if at := slices.IndexFunc(host.InCUDAOrder(), func(card devices.GPU) bool { return card.UUID == gpu.UUID }); len(names) > 0 && gpus[i].device == "" {
			gpus[i].device = fmt.Sprint("CUDA", at)
		}
	}
	if len(gpus) == 0 {
		return nil, usageErrorf("%s; give the memory to fit in with --vram GB", cmp.Or(catalog.NoGPUs(ctx), "--device names no GPU"))
	}
	return gpus, nil
}

func answerFit(model *fit.Model, settings fit.Settings, gpus []fitGPU, headroomGB float64, movesExperts bool) (*fitAnswer, error) {
	answer := &fitAnswer{
		TotalLayers: model.TotalLayers(), HeadroomGB: headroomGB, TrainedContext: model.TrainedContext, Model: model.Header.Name, Architecture: model.Architecture,
		Context: settings.Context, UBatch: settings.UBatch, FlashAttention: settings.FlashAttention, TypeK: settings.TypeK, TypeV: settings.TypeV,
		NoKVOffload: settings.NoKVOffload, FullWindowCache: settings.FullWindowCache, GPUs: gpus, Warnings: append([]string{}, model.Warnings(settings)...),
	}
	var free []int64
	for _, gpu := range gpus {
		free = append(free, int64(gpu.FreeGB*receipts.BytesPerGB))
		answer.FreeGB += gpu.FreeGB
	}
	headroom := int64(headroomGB * receipts.BytesPerGB)
	if model.ExpertLayers() == 0 && settings.CPUMoE > 0 {
		answer.Warnings = append(answer.Warnings, "the model has no experts, so --n-cpu-moe changes nothing")
	}
	answer.expertLayers, answer.movesExperts = model.ExpertLayers(), movesExperts
	if movesExperts {
		var err error
		if settings.CPUMoE, err = model.FewestCPUMoE(settings, model.TotalLayers(), free, free, headroom); err != nil {
			return nil, err
		}
	}
	settings.CPUMoE = min(settings.CPUMoE, model.ExpertLayers())
	answer.CPUMoE = settings.CPUMoE
	best, err := model.Fit(settings, free, headroom)
	if err == nil && !best.Fits(free, headroom) {
		answer.hostOnly = true
		best, err = model.Estimate(settings, 0, nil)
	}
	if err != nil {
		return nil, err
	}
	whole, err := model.Estimate(settings, model.TotalLayers(), free)
	if err != nil {
		return nil, err
	}
	if answer.MaxContext, err = model.MaxContext(settings, free, headroom); err != nil {
		return nil, err
	}
	answer.RecommendedLayers, answer.fitVRAM, answer.WholeGB = best.Layers, inGB(best.VRAM()), inGB(whole.VRAM()).TotalGB
	answer.fitHost = fitHost(inGB(best.Host))
	for i, memory := range best.GPUs {
		gpus[i].Layers, gpus[i].fitVRAM = best.LayersOn[i], inGB(memory)
	}
	answer.Arguments = answer.arguments()
	if headroomGB < safeHeadroomGB {
		err = answer.allowForCUDA(model, settings, free)
	}
	return answer, err
}

// allowForCUDA says how the answer changes with room for what CUDA itself takes,
// which no header tells and a small headroom does not cover.
func (f *fitAnswer) allowForCUDA(model *fit.Model, settings fit.Settings, free []int64) error {
	const headroom = safeHeadroomGB * receipts.BytesPerGB
	safe, err := model.Fit(settings, free, headroom)
	if err != nil {
		return err
	}
	safer := report.Count(safe.Layers, "layer")
	if f.movesExperts {
		moved := settings
		moved.CPUMoE, _ = model.FewestCPUMoE(settings, model.TotalLayers(), free, free, headroom) // Fit has checked the settings
		if with, _ := model.Fit(moved, free, headroom); moved.CPUMoE > 0 {
			safer = fmt.Sprintf("%s with --n-cpu-moe %d", report.Count(with.Layers, "layer"), moved.CPUMoE)
		}
	}
	if safe.Layers < f.RecommendedLayers {
		f.Warnings = append(f.Warnings, fmt.Sprintf(
			"CUDA's own context and scratch memory are not counted, so loading may fail; with --headroom %d, which llama.cpp's own --fit leaves, it is %s",
			safeHeadroomGB, safer))
	}
	f.safeContext, err = model.MaxContext(settings, free, headroom)
	return err
}

func inGB(m fit.Memory) fitVRAM {
	gb := func(bytes int64) float64 { return float64(bytes) / receipts.BytesPerGB }
	return fitVRAM{gb(m.Total()), gb(m.Weights), gb(m.Context), gb(m.Compute)}
}

// arguments are for llama-server and llama-cli.
func (f *fitAnswer) arguments() []string {
	arguments := []string{"-ngl", strconv.Itoa(f.RecommendedLayers)}
	if f.hostOnly {
		arguments = append(arguments, "--device", "none")
	} else if len(f.GPUs) > 1 && f.RecommendedLayers > 0 {
		split := strconv.Itoa(f.GPUs[0].Layers)
		for _, gpu := range f.GPUs[1:] {
			split += fmt.Sprint(",", gpu.Layers)
		}
		arguments = append(arguments, "-ts", split)
	}
	if !f.hostOnly && f.GPUs[0].device != "" {
		var names []string
		for _, gpu := range f.GPUs {
			names = append(names, gpu.device)
		}
		arguments = append(arguments, "--device", strings.Join(names, ","))
	}
	// Left alone, llama-server may choose several sequences, each with a state or a window of its own.
	arguments = slices.Concat(arguments, []string{"-c", strconv.Itoa(f.Context), "-np", "1", "-ub", strconv.Itoa(f.UBatch), "-fa", onOrOff(f.FlashAttention)})
	for _, optional := range []struct {
		set       bool
		arguments []string
	}{
		{f.UBatch > 2048, []string{"-b", strconv.Itoa(f.UBatch)}}, // the default batch would cut it down
		{f.TypeK != "f16", []string{"-ctk", f.TypeK}},
		{f.TypeV != "f16", []string{"-ctv", f.TypeV}},
		{f.CPUMoE > 0, []string{"--n-cpu-moe", strconv.Itoa(f.CPUMoE)}},
		{f.NoKVOffload, []string{"-nkvo"}},
		{f.FullWindowCache, []string{"--swa-full"}},
	} {
		if optional.set {
			arguments = append(arguments, optional.arguments...)
		}
	}
	return arguments
}
