package pages_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/kernels/roofline"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// Everything here is made up: no figure was measured, on a GPU or anywhere.

// The nights, counted back from the last, on which the made-up year changes.
const (
	fasterBuildAgo = 252
	newDriverAgo   = 130
	slowerBuildAgo = 9
	failedNightAgo = 4
)

var rig = receipts.Conditions{
	"host": "rig-1", "cpu": "Made-up 16-Core CPU", "gpu": "Made-up GPU 24GB", "gpu_uuid": "GPU-0", "gpu_count": "1",
	"driver": "580.65", "cuda": "13.0", "power_limit_w": "350", "os": "Debian GNU/Linux 12",
}

// A scribe makes up runs and stores them.
type scribe struct {
	testing.TB
	db     *store.Store
	random *rand.Rand
	// lastNight is when the newest nightly run began.
	lastNight time.Time
}

func newScribe(t testing.TB, db *store.Store) scribe {
	return scribe{t, db, rand.New(rand.NewPCG(1, 2)), time.Now().Add(-5 * time.Hour).Truncate(30 * time.Minute)}
}

func (s scribe) noisy(value, share float64) *float64 {
	return new(value * (1 + share*s.random.NormFloat64()))
}

func (s scribe) run(id, sweep string, start time.Time, rounds int) receipts.Run {
	return receipts.Run{
		ID: id, Kind: receipts.SweepRun, Sweep: sweep, Host: rig["host"], Rounds: &rounds, StartedAt: start, FinishedAt: new(start.Add(23 * time.Minute)),
		Command: []string{"benchd", "run", sweep + ".yaml"}, Source: "name: " + sweep + "\nrounds: " + strconv.Itoa(rounds) + "\n",
	}
}

func (s scribe) save(run receipts.Run, all []receipts.Receipt, findings ...receipts.Finding) {
	s.Helper()
	for i := range all {
		all[i].Run = run.ID
		if all[i].MeasuredAt == nil {
			all[i].MeasuredAt = new(run.StartedAt.Add(time.Duration(i) * 7 * time.Second))
		}
		if err := all[i].Seal(); err != nil {
			s.Fatal(err)
		}
	}
	if err := s.db.Save(s.Context(), receipts.Batch{Run: run, Receipts: all, Findings: findings}); err != nil {
		s.Fatal(err)
	}
}

func llama(quant, test, flash string) receipts.Conditions {
	return rig.With(receipts.Conditions{
		"runner": "llama-bench", "model": "K2-8B", "quant": quant, "test": test, "flash_attn": flash, "n_gpu_layers": "99", "n_batch": "2048", "n_ubatch": "512",
		"type_k": "f16", "type_v": "f16", "backends": "CUDA",
	})
}

func nightlyRun(ago int) string { return fmt.Sprintf("nightly-%03d", 365-ago) }

// nightly stores a year of one sweep, with a build every third night.
func (s scribe) nightly() {
	for ago := 364; ago >= 0; ago-- {
		var all []receipts.Receipt
		for _, cell := range []struct {
			quant, test   string
			speed, memory float64
		}{{"Q8_0", "pp512", 4300, 8.6}, {"Q8_0", "tg128", 88, 8.4}, {"Q4_K_M", "pp512", 4050, 5.3}, {"Q4_K_M", "tg128", 131, 5.1}} {
			conditions := llama(cell.quant, cell.test, "on")
			build := (364 - ago + 2) / 3
			conditions["build"] = fmt.Sprint("b", 8100+11*build)
			conditions["commit"] = fmt.Sprintf("%07x", (build+77)*2654435761%(1<<28))
			level := cell.speed
			if ago <= fasterBuildAgo && cell.test == "tg128" {
				level *= 1.085
			}
			if ago > newDriverAgo {
				conditions["driver"] = "570.86"
			} else {
				level *= 1.04
			}
			if ago <= slowerBuildAgo && cell.test == "tg128" {
				level *= 0.93
			}
			level = *s.noisy(level, 0.006)
			for round := 1; round <= 2; round++ {
				r := receipts.Receipt{Round: new(round), Label: cell.quant, Value: s.noisy(level, 0.003), PeakMemGB: &cell.memory, Conditions: conditions}
				if ago <= slowerBuildAgo {
					s.addDetail(&r)
				}
				if (ago == failedNightAgo || ago == 200) && cell.quant == "Q8_0" && round == 2 {
					r.Status, r.Reason, r.Value, r.Samples, r.PeakMemGB = receipts.Failed, "out of GPU memory", nil, nil, nil
					r.Stderr += "cudaMalloc failed: out of memory\n"
				}
				all = append(all, r)
			}
		}
		s.save(s.run(nightlyRun(ago), "nightly", s.lastNight.AddDate(0, 0, -ago), 2), all)
	}
}

// addDetail gives a receipt all that a real launch on a GPU leaves.
func (s scribe) addDetail(r *receipts.Receipt) {
	for range 5 {
		r.Samples = append(r.Samples, *s.noisy(*r.Value, 0.002))
	}
	for i := range 60 {
		seconds := float64(i) / 4
		load := 1 - math.Exp(-max(0, seconds-2)*2)
		r.Telemetry = append(r.Telemetry, receipts.Reading{
			Seconds: seconds, TemperatureC: new(math.Round(44 + 22*(1-math.Exp(-seconds/7)))), ClockMHz: new(1395 + 15*math.Round(32*load-seconds/5)),
			PowerW: s.noisy(60+270*load, 0.015), MemoryGB: new(min(1, seconds/2) * *r.PeakMemGB),
		})
	}
	r.Observations = map[string]any{"wall_seconds": 15.1, "cpu_seconds": 14.8, "max_temperature_c": 63, "energy_j": 4310.5, "tokens_per_joule": 0.41}
	r.Command = []string{"/builds/" + r.Conditions["build"] + "/llama-bench", "-m", "/models/K2-8B-" + r.Label + ".gguf", "-p", "512", "-n", "128", "-fa", "1", "-ngl", "99", "-o", "jsonl"}
	r.Env = []string{"CUDA_VISIBLE_DEVICES=GPU-0"}
	r.Stdout, r.Stderr = fmt.Sprintf(`{"avg_ts": %f}`+"\n", *r.Value), "loading the model\noffloaded 33/33 layers to GPU\n"
}

// ladder stores a run of eight quants, with and without flash attention, and their loss.
func (s scribe) ladder() {
	var all []receipts.Receipt
	for _, rung := range []struct {
		quant                    string
		gb, prompt, generate, kl float64
	}{
		{"Q8_0", 7.95, 4400, 92, 0.0011}, {"Q6_K", 6.14, 3900, 108, 0.0046}, {"Q5_K_M", 5.34, 4100, 124, 0.011}, {"Q4_K_M", 4.58, 4200, 139, 0.029},
		{"Q4_1", 4.78, 4120, 131, 0.047}, {"Q3_K_M", 3.74, 3750, 120, 0.098}, {"Q2_K", 2.96, 3100, 143, 0.41}, {"IQ2_XS", 2.43, 3500, 165, 0.72},
	} {
		file := receipts.Conditions{"build": "b9431", "model_size": strconv.Itoa(int(rung.gb * receipts.BytesPerGB))}
		for i, flash := range []string{"off", "on"} {
			for _, test := range []string{"pp512", "tg128"} {
				speed := map[string]float64{"pp512": rung.prompt * (1 + 0.12*float64(i)), "tg128": rung.generate * (1 + (rung.gb-4)/150*float64(i))}[test]
				for round := 1; round <= 5; round++ {
					all = append(all, receipts.Receipt{
						Round: new(round), Label: rung.quant, Value: s.noisy(speed, 0.004), PeakMemGB: new(rung.gb + 0.6 - 0.2*float64(i)),
						Conditions:   llama(rung.quant, test, flash).With(file, receipts.Conditions{"n_threads": "8"}),
						Observations: map[string]any{receipts.ObservedBitsPerWeight: rung.gb * 1.07},
					})
				}
			}
		}
		all = append(all, receipts.Receipt{
			Metric: receipts.KLDivergence, Better: receipts.Lower, Value: &rung.kl,
			Conditions: rig.With(file, receipts.Conditions{"runner": "llama-perplexity", "test": "loss", "model": "K2-8B", "quant": rung.quant}),
		})
	}
	s.save(s.run("ladder-1", "quant-ladder", s.lastNight.Add(time.Hour), 5), all)
}

// attention stores a run of three backends at five lengths.
func (s scribe) attention(id string, batches, rounds int) {
	var all []receipts.Receipt
	for round := 1; round <= rounds; round++ {
		for batch := 1; batch <= batches; batch++ {
			all = append(all, attentionRound(round, batch)...)
		}
	}
	s.save(s.run(id, "attention", s.lastNight.AddDate(0, 0, -1-batches), rounds), all)
}

func attentionRound(round, batch int) (all []receipts.Receipt) {
	for i, backend := range []string{"math", "mem_efficient", "flash"} {
		for _, phase := range []string{"prefill", "decode"} {
			for length := 512; length <= 8192; length *= 2 {
				queries := map[string]int{"prefill": length, "decode": 1}[phase]
				cells, scores := float64(queries*length), 0.0
				if backend == "math" {
					scores = cells * 32 * 4
				}
				work := roofline.Work{FLOPs: 4 * 32 * 64 * cells, Bytes: float64(2*64*(64*queries+16*length)) + scores}
				seconds := max(work.FLOPs/70e12, work.Bytes/900e9)/[]float64{0.55, 0.4, 0.78}[i] + 3e-6
				r := receipts.Receipt{
					Round: &round, Label: fmt.Sprint(backend, " ", phase, " ", length), Value: new(float64(queries) / seconds), PeakMemGB: new(work.Bytes / receipts.BytesPerGB),
					Observations: roofline.Place(work, seconds, roofline.Roof{TFLOPS: 70, GBPerSec: 900, Source: "measured"}).Observations(),
					Conditions: rig.With(receipts.Conditions{
						"runner": "cuda", "test": "forward", "attention": backend, "precision": "fp16", "phase": phase, "batch": strconv.Itoa(batch),
						"query_len": strconv.Itoa(queries), "kv_len": strconv.Itoa(length), "build": "builtin",
					}),
				}
				if backend == "math" && queries == 8192 {
					r.Status, r.Reason, r.Value, r.PeakMemGB, r.Observations = receipts.Skipped, "its scores would not fit in memory", nil, nil, nil
				}
				all = append(all, r)
			}
		}
	}
	return all
}

// ab stores an A/B of the last two builds, and returns its rows.
func (s scribe) ab() (rows []receipts.Comparison) {
	var all []receipts.Receipt
	var findings []receipts.Finding
	for _, test := range []struct {
		name         string
		base, change float64
	}{{"pp512", 4212, 0.2}, {"tg128", 147.8, -7.1}} {
		row := receipts.Comparison{
			Conditions: llama("Q4_K_M", test.name, "on"), Metric: receipts.TokensPerSecond, Better: receipts.Higher, MarginPct: 2, NBase: 6, NCandidate: 6,
			Base: &test.base, Candidate: new(test.base * (1 + test.change/100)), DeltaPct: &test.change, CILowPct: new(test.change - 1.1), CIHighPct: new(test.change + 1.1),
			BaseOnly: receipts.Conditions{"build": "b9398"}, CandidateOnly: receipts.Conditions{"build": "b9409"},
			Method: new(receipts.Sequential), BaseRun: new("ab-1"), CandidateRun: new("ab-1"),
		}
		row.Verdict = receipts.Judge(test.change, *row.CILowPct, *row.CIHighPct, 2, receipts.Higher)
		all = append(all,
			receipts.Receipt{Value: row.Base, Conditions: row.Conditions.With(row.BaseOnly)},
			receipts.Receipt{Value: row.Candidate, Conditions: row.Conditions.With(row.CandidateOnly)})
		rows, findings = append(rows, row), append(findings, receipts.Finding{Comparison: row})
	}
	run := s.run("ab-1", "nightly", s.lastNight.AddDate(0, 0, -slowerBuildAgo).Add(time.Hour), 40)
	run.Kind = receipts.ABRun
	s.save(run, all, findings...)
	return rows
}
