package storetest

import (
	"crypto/sha256"
	"fmt"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// SeriesPerModel is 5 quants, with and without flash attention, in 4 tests.
const SeriesPerModel = 40

// A History is made-up nightly runs, of one sweep for each model. The models are
// model-1, model-2 and so on, and are spread over the hosts rig-0 to rig-9.
// Each night has a new build, night-1 being the oldest and the newest today.
type History struct{ Models, Nights, Rounds int }

// The histories of the benchmarks: 1,000 and 10,000 series of 100 receipts.
var (
	HundredThousand = History{Models: 25, Nights: 20, Rounds: 5}
	Million         = History{Models: 250, Nights: 20, Rounds: 5}
)

// Fill stores the history in an empty database. The first round goes through
// Save. The others are copies of it with 1% noise, made in SQL to save minutes,
// so their digests are not those of their content. There is no raw output.
func (h History) Fill(t testing.TB, db *store.Store) {
	t.Helper()
	first := time.Now().UTC().Truncate(24*time.Hour).AddDate(0, 0, 1-h.Nights)
	for model := 1; model <= h.Models; model++ {
		if err := db.Save(t.Context(), h.firstRound(t, model, first.Add(time.Duration(model)*time.Second))); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := db.Pool().Exec(t.Context(), fmt.Sprintf(copyRounds, h.Nights, h.Rounds)); err != nil {
		t.Fatal(err)
	}
	db.Summarise(t.Context())
	if _, err := db.Pool().Exec(t.Context(), "vacuum analyze"); err != nil {
		t.Fatal(err)
	}
}

func (h History) firstRound(t testing.TB, model int, at time.Time) receipts.Batch {
	name, host := fmt.Sprint("model-", model), fmt.Sprint("rig-", model%10)
	batch := receipts.Batch{Run: receipts.Run{
		ID: name + "-1", Kind: receipts.SweepRun, Sweep: name, Host: host, Rounds: &h.Rounds,
		LabelKeys: []string{"quant", "flash_attn"}, StartedAt: at, FinishedAt: new(at.Add(time.Hour)),
	}}
	hash := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	for rank, quant := range []string{"Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M"} {
		for gain, flash := range []string{"off", "on"} {
			for i, test := range []string{"pp512", "pp2048", "tg128", "tg128@d4096"} {
				value := []float64{4200, 3900, 120, 95}[i] * (1 + 0.1*float64(rank) + 0.04*float64(gain))
				r := receipts.Receipt{
					Run: batch.Run.ID, Round: new(1), MeasuredAt: new(at.Add(time.Duration(2*rank+gain) * time.Minute)),
					Label: quant + "/" + flash, Value: &value, Samples: []float64{value, value, value, value, value},
					PeakMemGB: new(9.1 - float64(rank)), MFUPercent: new(31.5),
					Conditions: llamaBenchSettings.With(receipts.Conditions{
						"test": test, "model": name, "quant": quant, "flash_attn": flash, "host": host, "gpu_uuid": "GPU-" + hash(host)[:36],
						"build": "night-1", "commit": "c4ca423", "build_hash": hash("night-1"),
						"model_hash": hash(name + quant), "model_size": fmt.Sprint(8540770304 - rank<<30),
					}),
					Observations: map[string]any{
						"launch": hash(name + quant + flash)[:10], "ref": "master", "full_commit": hash("night-1")[:40],
						"wall_seconds": 41.207, "cpu_seconds": 40.113, "other_cores": 0.042, "steal_pct": 0.0, "max_temperature_c": 67.0,
						"min_clock_mhz": 1785.0, "mean_clock_mhz": 1861.0, "energy_j": 12873.412, "tokens_per_joule": 13.418,
						"tflops": 63.9271, "gb_per_sec": 512.727, "ceiling_percent": 88.7949, "ceiling_tflops": 71.0, "bound": "compute",
						"intensity": value / 3.3, "ridge": 71e3 / 936, "peak_tflops": 71.0, "peak_gb_per_sec": 936.0, "peak_source": "table",
						"total_layers": 33, "bits_per_weight": 8.5 - float64(rank)/1.1,
					},
					Command: []string{"/var/lib/benchd/builds/night-1/build/bin/llama-bench", "-m", "/models/" + name + "-" + quant + ".gguf",
						"-p", "512,2048", "-n", "128", "-r", "5", "-b", "2048", "-ub", "512", "-t", "16", "-ngl", "99", "-fa", flash, "-o", "jsonl", "-v"},
					Env: []string{"CUDA_VISIBLE_DEVICES=GPU-" + hash(host)[:36]},
				}
				for _, part := range []string{"", "weights_", "context_", "compute_", "host_"} {
					r.Observations["estimated_"+part+"gb"], r.Observations["reported_"+part+"gb"] = 4.582137, 4.561208
				}
				if err := r.Seal(); err != nil {
					t.Fatal(err)
				}
				batch.Receipts = append(batch.Receipts, r)
			}
		}
	}
	return batch
}

var llamaBenchSettings = receipts.Conditions{
	"runner": "llama-bench", "backends": "CUDA", "cpu": "Made-up 16-Core Processor", "gpu": "Made-up GPU 24GB", "gpu_count": "1",
	"driver": "580.65.06", "cuda": "13.0", "power_limit_w": "350", "governor": "performance", "os": "Debian GNU/Linux 12 (bookworm) / Linux 6.1.0",
	"cpu_mask": "0x0", "cpu_strict": "off", "embeddings": "off", "fit_min_ctx": "0", "fit_target": "0", "main_gpu": "0",
	"n_batch": "2048", "n_cpu_moe": "0", "n_gpu_layers": "99", "n_threads": "16", "n_ubatch": "512", "no_host": "off",
	"no_kv_offload": "off", "no_op_offload": "off", "poll": "50", "repetitions": "5", "split_mode": "layer",
	"tensor_buft_overrides": "none", "tensor_split": "0", "type_k": "f16", "type_v": "f16", "use_direct_io": "off", "use_mmap": "on",
}

// copyRounds numbers the parts of night n as those of the first plus n-1 times
// their count. Checking the references at the end is far quicker than row by row.
const copyRounds = `
	set local search_path = benchd_private;
	select setseed(0.5);
	create temp table size on commit drop as select (select max(id) from runs) as runs, (select max(id) from contexts) as contexts,
		(select max(id) from commands) as commands;
	create temp table nights on commit drop as select night, (night - 1) * interval '24 hours' as later from generate_series(1, %d) night;
	insert into runs (name, kind, sweep, host, rounds, label_keys, started_at, finished_at)
	select sweep || '-' || night, kind, sweep, host, rounds, label_keys, started_at + later, finished_at + later
	from nights, runs where night > 1 order by night, id;
	insert into contexts (key, conditions)
	select gen_random_uuid(), conditions || jsonb_build_object('build', 'night-' || night, 'commit', left(md5(night::text), 7),
		'build_hash', encode(sha256(('night-' || night)::bytea), 'hex'))
	from nights, contexts where night > 1 order by night, id;
	insert into commands (key, argv, env, origin)
	select gen_random_uuid(), replace(argv[1], 'night-1', 'night-' || night) || argv[2:], env,
		origin || jsonb_build_object('full_commit', md5(night::text) || '00000000')
	from nights, commands where night > 1 order by night, id;

	create temp table reference on commit drop as
	select conname, pg_get_constraintdef(oid) as definition from pg_constraint where conrelid = 'receipts'::regclass and contype = 'f';
	do $$ begin execute (select 'alter table receipts ' || string_agg('drop constraint ' || conname, ', ') from reference); end $$;
	insert into receipts (id, digest, run_id, workload_id, context_id, command_id, form_id, round, measured_at, status, label,
		value, samples, peak_mem_gb, mfu_percent, figures)
	select left(md5(id || night || '/' || n), 16), md5(id || n || '/' || night)::uuid, run_id + (night - 1) * size.runs, workload_id,
		context_id + (night - 1) * size.contexts, command_id + (night - 1) * size.commands, form_id,
		n, measured_at + later + (n - 1) * interval '10 minutes', status, label,
		value * (1 + 0.02 * (random() + random() + random() - 1.5)), samples, peak_mem_gb, mfu_percent, figures
	from size, nights, generate_series(1, %d) n, receipts where night > 1 or n > 1 order by night, run_id, n, measured_at;
	do $$ begin execute (select 'alter table receipts ' || string_agg('add constraint ' || conname || ' ' || definition, ', ') from reference); end $$`
