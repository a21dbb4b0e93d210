//go:build heavy

package main

import (
	"math"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

func TestTheWholeLadderFromOneFile(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("BENCHD_HOME=" + t.TempDir()).withTools("")
	quants := []string{"Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K", "IQ2_XS", "IQ1_M", "Q1_0"}
	layers := d.shortModel("tiny-f16.gguf")
	d.run(0, "cache", "prune", "--all")
	d.write("calibration.txt", strings.Repeat("Other words, from which to learn what matters.\n", 20))
	d.write("ladder.yaml", "builds: [./tools/llama-bench]\nrounds: 1\ncalibration: {text: calibration.txt, context: 64, chunks: 2}\n"+scoredOnText+
		strings.NewReplacer("pp8", "pp8, tg2", "shape: tiny", "from: tiny-f16.gguf").Replace(quick)+"  quant: ["+strings.Join(quants, ", ")+"]\n")
	d.run(0, "plan", "ladder.yaml").says("will first make tiny.IQ1_M.gguf", "with an importance matrix", "the loss of 9 files")
	if d.run(0, "cache").says("in 0 files"); d.read("calls") != "" {
		t.Error("the plan called", d.read("calls"))
	}
	d.run(0, "run", "ladder.yaml").says("KL (meaningless)", receipts.MeaninglessLoss)
	calls := d.read("calls")
	if strings.Count(calls, "quantize") != 9 || strings.Count(calls, "imatrix") != 1 {
		t.Error("the first run called", calls)
	}
	first := decode[[]report.Rung](d.run(0, "report", "-o", "json"))

	d.run(0, "run", "ladder.yaml")
	if again := strings.TrimPrefix(d.read("calls"), calls); again != "" {
		t.Error("the second run called", again)
	}
	d.expect("select metric, status, count(*), count(distinct run) from receipts group by 1, 2 order by 1", "kl_divergence,ok,9,1 perplexity,ok,9,1 tok_per_sec,ok,36,2")
	rungs := decode[[]report.Rung](d.run(0, "report", "ladder", "-o", "json"))
	if len(rungs) != len(quants) {
		t.Fatalf("the rungs are %+v", rungs)
	}
	for i, rung := range rungs {
		// Besides its weights, a file holds only a small header.
		bitsOfFile := *rung.SizeGB * receipts.BytesPerGB * 8 / float64(524_800+layers*3_146_752)
		if rung.Quant != quants[i] || *rung.Prompt <= 0 || *rung.Generation <= 0 || *rung.Perplexity <= 1 || !rung.LossMeaningless || rung.Unbeaten == nil ||
			math.Abs(*rung.BitsPerWeight-bitsOfFile) > 0.05 || *rung.KLDivergence != *first[i].KLDivergence || i > 0 && *rung.KLDivergence <= *rungs[i-1].KLDivergence {
			t.Errorf("rung %d is %s", i, d.run(0, "report").stdout.String())
		}
	}
	d.expect(`select count(*) from receipts where observations->'estimated_context_gb' = observations->'reported_context_gb'
		and (observations->>'estimated_gb')::float8 / (observations->>'reported_gb')::float8 between 0.98 and 1.1`, "36")

	// What was pruned is made again as it was, so its loss is still known.
	d.run(0, "cache", "prune", "--all", "--dry-run").says("would remove 11 files")
	d.run(0, "cache", "prune", "--all").says("removed 11 files", "leaves 0.0 MB")
	d.run(0, "run", "ladder.yaml", "--set", "quant=Q8_0")
	if again := strings.TrimPrefix(d.read("calls"), calls); again != "llama-quantize\n" {
		t.Error("after pruning, it called", again)
	}
}
