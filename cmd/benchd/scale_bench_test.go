package main

import (
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts/stats"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
)

// The queries by hand know that the data is tidy: they check no conditions for
// confounding, and give no verdicts or warnings.
const (
	pairedByHand = `
		with runs as (
			select workload_id, max(run_id) as newest, count(*) as runs from (
				select workload_id, run_id from benchd_private.receipts
				where status = 'ok' and id not in (select receipt_id from benchd_private.standing_retractions) group by 1, 2
			) in_runs group by 1
		), cells as materialized (
			select id, md5((significant - 'flash_attn')::text) as cell, conditions ->> 'flash_attn' as side from benchd_private.workloads
		), rounds as (
			select cell, min(workload_id) as workload_id, min(context_id) as context_id, max(runs) as runs,
				avg(ln(value)) filter (where side = 'off') as base, avg(ln(value)) filter (where side = 'on') as candidate
			from benchd_private.receipts r join runs using (workload_id) join cells on cells.id = workload_id
			where run_id = newest and status = 'ok' and r.id not in (select receipt_id from benchd_private.standing_retractions)
			group by cell, round
		)
		select (w.conditions || c.conditions) - 'flash_attn', pairs.* from (
			select min(workload_id) as workload_id, min(context_id) as context_id, exp(avg(base)), exp(avg(candidate)), count(*),
				stddev_samp(candidate - base) / sqrt(count(*)), max(runs) - 1
			from rounds group by cell
		) pairs join benchd_private.workloads w on w.id = workload_id join benchd_private.contexts c on c.id = context_id
		order by w.model, w.quant, w.test`
	acrossNightsByHand = `
		with levels as (
			select workload_id, context_id, avg(ln(value)) as level, max(measured_at) as at from benchd_private.receipts
			where status = 'ok' and id not in (select receipt_id from benchd_private.standing_retractions) group by workload_id, run_id, context_id
		), changes as (
			select workload_id, context_id, level, conditions ->> 'build' as build, level - lag(level) over (partition by workload_id order by at) as change
			from levels join benchd_private.contexts c on c.id = context_id
		)
		select w.conditions || c.conditions, pairs.* from (
			select workload_id, max(context_id) as context_id, exp(max(level) filter (where build = 'night-19')), exp(max(level) filter (where build = 'night-20')),
				sqrt(avg(change ^ 2) filter (where build <> 'night-20'))
			from changes group by workload_id
		) pairs join benchd_private.workloads w on w.id = workload_id join benchd_private.contexts c on c.id = context_id
		order by w.model, w.quant, w.test`
)

// inTurns returns the median milliseconds of each, timed alternately so that drift hits all alike.
func inTurns(turns int, work ...func()) []float64 {
	times := make([][]float64, len(work))
	for range turns {
		for i, do := range work {
			began := time.Now()
			do()
			times[i] = append(times[i], time.Since(began).Seconds()*1000)
		}
	}
	medians := make([]float64, len(work))
	for i := range work {
		medians[i] = stats.Median(times[i])
	}
	return medians
}

// BenchmarkScale asks the same of 100,000 receipts and of 1,000,000.
func BenchmarkScale(b *testing.B) {
	small, _ := storetest.Open(b)
	large, url := storetest.Open(b)
	storetest.HundredThousand.Fill(b, small)
	storetest.Million.Fill(b, large)
	asking := func(db *store.Store, wantRows int, sql string) func() {
		return func() {
			if read, err := db.Pool().Exec(b.Context(), "set search_path = benchd; set local work_mem = '64MB';"+sql); err != nil || read.RowsAffected() != int64(wantRows) {
				b.Fatalf("%s gives %d rows (%v), want %d", sql, read.RowsAffected(), err, wantRows)
			}
		}
	}

	for _, q := range []struct {
		name, sql string
		rows      int
	}{
		{"history", `select measured_at, build, value from receipts
			where model = 'model-7' and quant = 'Q4_K_M' and test = 'tg128' and flash_attn = 'on' and status = 'ok' order by measured_at`, 100},
		{"latest of a model", `select * from latest where model = 'model-7'`, storetest.SeriesPerModel},
		{"delta of a model", `select * from delta('flash_attn=off', 'flash_attn=on', 'model=model-7')`, storetest.SeriesPerModel / 2},
		{"delta of a model across nights", `select * from delta('build=night-19', 'build=night-20', 'model=model-7')`, storetest.SeriesPerModel},
	} {
		b.Run(q.name, func(b *testing.B) {
			ms := inTurns(21, asking(small, q.rows, q.sql), asking(large, q.rows, q.sql))
			b.ReportMetric(ms[1], "ms-at-1M")
			b.ReportMetric(ms[1]/ms[0], "x-100k")
		})
	}
	for _, q := range []struct {
		name, sql, byHand string
		rows              int
	}{
		{"delta of all", `select * from delta('flash_attn=off', 'flash_attn=on')`, pairedByHand, 5000},
		{"delta of all across nights", `select * from delta('build=night-19', 'build=night-20')`, acrossNightsByHand, 10_000},
	} {
		b.Run(q.name, func(b *testing.B) {
			ms := inTurns(9, asking(large, q.rows, q.sql), asking(large, q.rows, q.byHand))
			b.ReportMetric(ms[0], "ms")
			b.ReportMetric(ms[0]/ms[1], "x-by-hand")
		})
	}
	b.Run("size", func(b *testing.B) {
		var bytes float64
		err := large.Pool().QueryRow(b.Context(), `
			select sum(pg_total_relation_size(oid)) / (select count(*) from benchd.receipts)
			from pg_class where relnamespace = 'benchd_private'::regnamespace and relkind = 'r'`).Scan(&bytes)
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(bytes, "bytes/receipt")
	})
	b.Run("commands", func(b *testing.B) {
		d := newDesk(b).with("BENCHD_DB=" + url)
		id := d.ask("select min(id) from receipts")
		for unit, args := range map[string][]string{
			"ms-ls": {"ls"}, "ms-ls-model": {"ls", "model=model-7,test=tg128"}, "ms-show": {"show", id}, "ms-version": {"--version"},
			"ms-delta": {"delta", "flash_attn=off", "flash_attn=on", "--where", "model=model-7,quant=Q4_K_M"},
		} {
			b.ReportMetric(inTurns(21, func() { d.run(0, args...) })[0], unit)
		}
	})
}
