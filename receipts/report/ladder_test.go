package report

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/benchd-dev/benchd/receipts"
)

var finishedRun = receipts.Run{ID: "r1", Sweep: "nightly", Kind: receipts.SweepRun, FinishedAt: new(time.Now())}

// rungReceipts makes up a quant's receipts. A figure of 0 is a failure.
func rungReceipts(quant string, gb, prompt, generation, kl float64, more receipts.Conditions) (made []receipts.Receipt) {
	file := receipts.Conditions{"model": "K2", "quant": quant, "model_size": strconv.Itoa(int(gb * receipts.BytesPerGB)), "gpu": "RTX 3090"}.With(more)
	add := func(id, runner, test, metric string, value float64, observations map[string]any) {
		r := receipts.Receipt{
			ID: id, Run: "r1", Status: receipts.OK, Metric: metric, Value: &value, PeakMemGB: new(gb + 1), Observations: observations,
			Conditions: file.With(receipts.Conditions{"runner": runner, "test": test}),
		}
		if value == 0 {
			r.Status, r.Reason, r.Value = receipts.Failed, "it broke", nil
		}
		made = append(made, r)
	}
	for _, luck := range []float64{1, 0.5, 1.1} {
		observed := map[string]any{receipts.ObservedBitsPerWeight: gb, "tokens_per_joule": generation / 100, receipts.ObservedLossReceipts: []any{quant}}
		add("", "llama-bench", "tg64", receipts.TokensPerSecond, generation*luck, observed)
		add("", "llama-bench", "pp256", receipts.TokensPerSecond, prompt*luck, observed)
	}
	add(quant, "llama-perplexity", "loss", receipts.KLDivergence, kl, nil)
	return made
}

func written(t *testing.T, r Report, format Format) string {
	t.Helper()
	var out strings.Builder
	if err := r.Write(&out, format); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestALadderMarksWhatNothingBeats(t *testing.T) {
	all := slices.Concat(
		rungReceipts("Q4_0", 4.9, 2000, 110, 0.04, nil),
		rungReceipts("Q8_0", 8, 2000, 80, 0.001, nil),
		rungReceipts("Q4_K_M", 4.8, 2100, 120, 0.02, nil),
		// Each is worse than Q4_K_M in all but one thing.
		rungReceipts("Q4_1", 5, 2200, 100, 0.03, nil),
		rungReceipts("Q3_K_M", 4, 1500, 100, 0.06, nil),
		// Neither a missing loss nor a missing test counts in a quant's favour.
		rungReceipts("Q2_K", 3, 3000, 200, 0, nil),
		rungReceipts("Q1_0", 1, 3000, 0, 0.01, nil),
	)
	r := OfRun(finishedRun, all)
	const want = `nightly: unbeaten on speed, size and loss, of 7 quants: Q8_0, Q4_1, Q4_K_M, Q3_K_M, Q1_0

quant      size  bits  pp256 t/s  tg64 t/s   memory  tokens/J  KL divergence  choice
Q8_0    8.00 GB  8.00      2,000        80  9.00 GB       0.8       0.001000  unbeaten
Q4_1    5.00 GB  5.00      2,200       100  6.00 GB         1       0.030000  unbeaten
Q4_0    4.90 GB  4.90      2,000       110  5.90 GB       1.1       0.040000  beaten by Q4_K_M
Q4_K_M  4.80 GB  4.80      2,100       120  5.80 GB       1.2       0.020000  unbeaten
Q3_K_M  4.00 GB  4.00      1,500       100  5.00 GB         1       0.060000  unbeaten
Q2_K    3.00 GB  3.00      3,000       200  4.00 GB         2
Q1_0    1.00 GB  1.00      3,000            2.00 GB                 0.010000  unbeaten

K2 · RTX 3090 · run r1

Q2_K: loss failed: it broke
Q1_0: tg64 failed: it broke
speeds are medians; to see whether two differ by more than noise: benchd delta quant=Q8_0 quant=Q4_1 --where run=r1,metric=tok_per_sec
`
	if difference := cmp.Diff(want, written(t, r, Text)); difference != "" {
		t.Error(difference)
	}
	var rows []map[string]any
	if err := json.Unmarshal([]byte(written(t, r, JSON)), &rows); err != nil || rows[5]["kl_divergence"] != nil || rows[5]["unbeaten"] != nil || rows[2]["unbeaten"] != false {
		t.Errorf("the JSON is %v, %v", rows, err)
	}
	records, err := csv.NewReader(strings.NewReader(written(t, r, CSV))).ReadAll()
	if got := strings.Join(records[1], ","); err != nil || got != ",K2,Q8_0,8,8,2000,80,9,,0.8,0.001,,,,false,true,,,,,2000,80" {
		t.Errorf("the CSV has %s, %v", got, err)
	}
}

func TestRungsCompeteOnlyUnderLikeConditions(t *testing.T) {
	fitted := func(all []receipts.Receipt) []receipts.Receipt {
		for _, r := range all[:len(all)-1] {
			r.Observations[receipts.ObservedFitted] = true
		}
		return all
	}
	all := slices.Concat(
		fitted(rungReceipts("Q8_0", 8, 100, 10, 0.5, receipts.Conditions{"flash_attn": "off", "n_gpu_layers": "20", "weights": "synthetic"})),
		fitted(rungReceipts("Q4_0", 4, 200, 20, 0.1, receipts.Conditions{"flash_attn": "off", "n_gpu_layers": "33", "weights": "synthetic"})),
		fitted(rungReceipts("Q6_K", 6, 100, 10, 0.5, receipts.Conditions{"flash_attn": "on", "n_gpu_layers": "25", "weights": "synthetic"})),
	)
	retracted := rungReceipts("Q2_K", 1, 900, 90, 0.01, nil)[0]
	retracted.Retracted = "a slip"
	var got []string
	for _, rung := range Rungs(append(all, retracted)) {
		got = append(got, fmt.Sprint(rung.Group, " ", rung.Quant, rung.BeatenBy, rung.LossMeaningless))
	}
	if want := []string{"flash_attn=off Q8_0[Q4_0] true", "flash_attn=off Q4_0[] true", "flash_attn=on Q6_K[] true"}; !slices.Equal(got, want) {
		t.Errorf("the rungs are %q", got)
	}
	for _, format := range []Format{Text, Markdown, CSV, JSON} {
		if text := written(t, OfRun(finishedRun, all), format); !strings.Contains(text, "meaningless") {
			t.Errorf("%s does not label the loss:\n%s", format, text)
		}
	}
}

func TestAttentionIsShownAgainstLength(t *testing.T) {
	var all []receipts.Receipt
	for _, batch := range []int{16, 2} {
		for _, length := range []int{1024, 512} {
			for backend, speed := range map[string]int{"math": 1000, "flash": length} {
				r := receipts.Receipt{
					Run: "r1", Status: receipts.OK, Metric: receipts.TokensPerSecond, Better: receipts.Higher, Value: new(float64(speed * batch)), MFUPercent: new(10.0),
					Conditions: receipts.Conditions{
						"runner": "cuda", "test": "forward", "attention": backend, "batch": strconv.Itoa(batch), "phase": "prefill",
						"kv_len": strconv.Itoa(length), "query_len": strconv.Itoa(length), "block_q": strconv.Itoa(len(backend)),
					},
				}
				if backend == "math" && batch == 16 && length == 1024 {
					r.Status, r.Reason, r.Value = receipts.Skipped, "too large", nil
				}
				all = append(all, r)
			}
		}
	}
	const want = `nightly: flash has the best median in 2 of 4 cases, math in 2

curves    kv_len  flash t/s  math t/s  fastest   lead  its MFU
batch=2      512      1,024     2,000  math     1.95×    10.0%
batch=2     1024      2,048     2,000  flash    1.02×    10.0%
batch=16     512      8,192    16,000  math     1.95×    10.0%
batch=16    1024     16,384   skipped  flash             10.0%

run r1

batch=2: the lead passes from math at 512 tokens to flash at 1024
batch=16: the lead passes from math at 512 tokens to flash at 1024, but the two were not both timed at both lengths
math batch=16 1024: forward skipped: too large
`
	if difference := cmp.Diff(want, written(t, OfRun(finishedRun, all), Text)); difference != "" {
		t.Error(difference)
	}
}

func TestALadderOfSeveralRunsSaysWhatElseDiffers(t *testing.T) {
	beside := func(more receipts.Conditions) Report {
		r, _ := OfSelection(receipts.Selector{receipts.Is("model", "K2")},
			slices.Concat(rungReceipts("Q8_0", 8, 100, 10, 0.1, receipts.Conditions{"driver": "570"}), rungReceipts("Q4_0", 4, 200, 20, 0.5, more)))
		return r
	}
	if r := beside(receipts.Conditions{"driver": "580"}); len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "differs in driver,") {
		t.Errorf("under two drivers, the warnings are %q", r.Warnings)
	}
	if r := beside(receipts.Conditions{"driver": "570"}); len(r.Warnings) != 0 {
		t.Errorf("under one driver, the warnings are %q", r.Warnings)
	}
	if r := beside(receipts.Conditions{"gpu": "L4"}); !strings.Contains(r.Headline, "none is compared") {
		t.Errorf("on two GPUs, the headline is %q", r.Headline)
	}
}

func TestBackendsThatTieWinNothing(t *testing.T) {
	at := func(length string, flash, math float64) (made []receipts.Receipt) {
		for backend, speed := range map[string]float64{"flash": flash, "math": math} {
			r := receipts.Receipt{Run: "r1", Status: receipts.OK, Metric: receipts.TokensPerSecond, Value: &speed, Conditions: receipts.Conditions{"attention": backend, "kv_len": length}}
			if speed == 0 {
				r.Status, r.Value = receipts.Skipped, nil
			}
			made = append(made, r)
		}
		return made
	}
	for want, all := range map[string][]receipts.Receipt{
		"nightly: nothing was measured":                                       at("1", 0, 0),
		"nightly: no backend leads by 2% in any case":                         at("1", 100, 100),
		"math has the best median in 1 of 2 cases, and none leads by 2% in 1": slices.Concat(at("1", 101, 100), at("2", 100, 103), at("3", 0, 0)),
		"math ≈ flash": at("1", 100, 101),
	} {
		if text := written(t, OfRun(finishedRun, all), Text); !strings.Contains(text, want) {
			t.Errorf("want %q in\n%s", want, text)
		}
	}
}

func TestALossThatFailedIsNotTakenForOneThatWasNeverAskedFor(t *testing.T) {
	failed := slices.Concat(rungReceipts("Q8_0", 8, 100, 10, 0, nil), rungReceipts("Q4_0", 4, 200, 20, 0, nil))
	if text := written(t, OfRun(finishedRun, failed), Text); !strings.Contains(text, "no loss is known") || strings.Contains(text, "quality:") {
		t.Error(text)
	}
}
