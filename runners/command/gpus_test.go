package command

import (
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

func TestARowIsHeldToTheGPUsThatItWasGiven(t *testing.T) {
	const rtx = "NVIDIA GeForce RTX 4090"
	auto, vulkan1 := runners.Cell{NoGPUFound: true}, runners.Cell{GPUs: []runners.GPU{{Device: "Vulkan1", Name: rtx}}}
	cuda := runners.Cell{GPUs: []runners.GPU{{Device: "CUDA0", Name: rtx}}}
	for _, c := range []struct {
		cell                          runners.Cell
		backends, seen, devices, want string
	}{
		{auto, "Vulkan", "Intel Arc A770, " + rtx, "Vulkan1", "ok on 1 " + rtx},
		{auto, "Vulkan", rtx, "none", "ok on  "},
		{runners.Cell{}, "Vulkan", rtx, "auto", "to run on the CPU alone"},
		{vulkan1, "Vulkan", rtx + ", " + rtx, "Vulkan1", "ok"},
		{vulkan1, "Vulkan", rtx + ", " + rtx, "Vulkan0", "it ran on Vulkan0"},
		{vulkan1, "Vulkan", "Intel Arc A770, " + rtx, "Vulkan0", "Intel Arc A770, and was given"},
		{vulkan1, "Vulkan", rtx, "none", "it ran on the CPU"},
		{cuda, "CUDA", rtx, "auto", "ok"},
		{cuda, "Vulkan", rtx, "auto", "ok"},
		{cuda, "Vulkan", rtx + ", " + rtx, "Vulkan0", "it ran on Vulkan0"},
		{cuda, "Vulkan", rtx + ", " + rtx, "auto", "1 of the 2 GPUs"},
	} {
		row := `{"build_commit": "a", "model_filename": "m.gguf", "n_gpu_layers": 99, "n_prompt": 0, "n_gen": 8, "avg_ts": 5, ` +
			`"backends": "` + c.backends + `", "gpu_info": "` + c.seen + `", "devices": "` + c.devices + `"}`
		results, _ := Runner{}.Plan(t.Context(), c.cell)[0].Read(process.Outcome{Stdout: row + "\n"})
		got := results[0].Reason
		if r := results[0]; r.Status == "" || r.Status == receipts.OK {
			got = "ok on " + r.Conditions["gpu_count"] + " " + r.Conditions["gpu"]
		}
		if !strings.Contains(got, c.want) || strings.HasPrefix(got, "ok") != strings.HasPrefix(c.want, "ok") {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}
