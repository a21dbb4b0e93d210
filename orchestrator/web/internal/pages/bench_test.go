package pages_test

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
)

// BenchmarkPages serves 1M made-up receipts in 10,000 series, and the made-up
// year beside them. It gives each page's median and longest time over HTTP, and
// then has 50 readers ask for all of them at once.
func BenchmarkPages(b *testing.B) {
	s := newSite(b)
	storetest.Million.Fill(b, s.db)
	// Only the year is to be checked for alerts.
	s.one(`with checked as (delete from benchd_private.unchecked_runs) select ''`)
	y := s.withYear()
	newScribe(b, s.db).attention("attention-large", 13, 5)
	y.addWideAlerts()
	_, err := s.db.Pool().Exec(b.Context(), "vacuum analyze")
	s.must(err)
	timePages(b, s, y.pathsAtScale())
	// These are no part of the readers' round.
	for name, path := range map[string]string{"across-nights": "base=build=night-19&candidate=build=night-20", "within-runs": "base=flash_attn=off&candidate=flash_attn=on"} {
		b.Run("compare-10000-series-"+name, func(b *testing.B) { timePage(b, s, "/compare?"+path, "Only 300 of the") })
	}
}

// addWideAlerts gives each host of the million an alert on all its 1,000 series, as a bad driver would.
func (y year) addWideAlerts() {
	y.one(`
		with raised as (
			insert into benchd_private.alerts (kind, state, summary, host, at, changed, conditions, margin_pct)
			select distinct 'slower', 'open', 'All is slower', host, now(), '{}'::jsonb, '{}'::jsonb, 2 from benchd_private.workloads where model like 'model-%'
			returning id, host),
		members as (
			insert into benchd_private.alert_series (alert_id, series, step, earliest, latest, provisional)
			select raised.id, w.series, (select step from benchd_private.alert_series limit 1) || jsonb_build_object('series', w.series, 'conditions', w.conditions),
				now(), now(), false
			from raised join benchd_private.workloads w on w.host = raised.host and w.model like 'model-%')
		select ''`)
}

func (y year) pathsAtScale() map[string]string {
	paths := y.paths()
	last, err := y.db.OfRun(y.Context(), "model-125-3")
	y.must(err)
	old := last[slices.IndexFunc(last, func(r receipts.Receipt) bool { return r.Status == receipts.OK })].ID
	maps.Copy(paths, map[string]string{
		"alert-1000-series": "/alerts/" + y.one(`select max(id)::text from benchd.alerts`),
		"home-all-sweeps":   "/?sweeps=all", "series-last-page": "/series?after=" + y.one(`select series::text from benchd.receipts where run = 'model-98-1' limit 1`), "series-of-a-host": "/series?host=rig-3&q=test=tg*",
		"series-of-a-build": "/series?q=build=night-7", "series-of-a-driver": "/series?q=driver=580*", "series-failed": "/series?q=status=failed",
		"series-search": "/series?q=model-125", "runs-search-gpu": "/runs?q=GPU", "compare-words": "/compare?base=night-19&candidate=night-20&where=model=model-125",
		"receipts-of-a-series": "/receipts?q=series_id=" + y.one(`select series::text from benchd.receipts where id = $1`, old),
		"runs-last-page":       "/runs?page=100", "runs-search": "/runs?q=model-12", "run-200-receipts": "/runs/model-125-20",
		"run-1950-receipts":   "/runs/attention-large",
		"receipts-of-a-model": "/receipts?model=model-125", "receipts-of-a-quant": "/receipts?quant=Q6_K", "receipts-failed": "/receipts?status=failed",
		"receipts-of-an-old-build": "/receipts?q=build=night-2", "receipts-deep": "/receipts?after=" + old, "receipt-old": "/receipts/" + old,
		"compare-quants": "/compare?base=quant=Q8_0&candidate=quant=Q4_K_M&where=model=model-125",
		"compare-builds": "/compare?base=build=night-19&candidate=build=night-20&where=model=model-125",
		"compare-runs":   "/compare?base=run=model-125-19&candidate=run=model-125-20",
	})
	return paths
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func timePage(b *testing.B, s *site, path string, want ...string) {
	var times []time.Duration
	for range 11 * b.N {
		start := time.Now()
		s.in(b).get(path, http.StatusOK, want...)
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(times[len(times)/2]), "median-ms")
	b.ReportMetric(milliseconds(times[len(times)-1]), "longest-ms")
}

func timePages(b *testing.B, s *site, paths map[string]string) {
	names := slices.Sorted(maps.Keys(paths))
	for _, name := range names {
		b.Run(name, func(b *testing.B) { timePage(b, s, paths[name]) })
	}
	b.Run("50-readers", func(b *testing.B) {
		var readers sync.WaitGroup
		var failures atomic.Int64
		times := make([][]time.Duration, 50)
		for reader := range times {
			readers.Go(func() {
				for i := range len(names) * b.N {
					path, start := paths[names[(reader+i)%len(names)]], time.Now()
					if status, _, err := s.fetch(path, "", nil); err != nil || status != http.StatusOK {
						failures.Add(1)
						b.Errorf("%s: status %d (%v)", path, status, err)
					}
					times[reader] = append(times[reader], time.Since(start))
				}
			})
		}
		readers.Wait()
		all := slices.Sorted(slices.Values(slices.Concat(times...)))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(len(all)), "pages")
		b.ReportMetric(float64(failures.Load()), "errors")
		b.ReportMetric(float64(len(all))/b.Elapsed().Seconds(), "pages/s")
		b.ReportMetric(milliseconds(all[len(all)/2]), "median-ms")
		b.ReportMetric(milliseconds(all[len(all)-1]), "longest-ms")
	})
}
