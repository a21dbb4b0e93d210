// Package metrics serves /metrics for Prometheus. The figures come from the
// database, so they outlive a restart, and every daemon gives the same.
package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/benchd-dev/benchd/receipts/store"
)

// scrapeTime is less than Prometheus waits, so that it learns of a Postgres that hangs.
const scrapeTime = 4 * time.Second

// Config is what the metrics are made of.
type Config struct {
	// Store fails until the daemon has reached Postgres.
	Store   func(context.Context) (*store.Store, error)
	Version string
	Log     *slog.Logger
}

var (
	buildInfo  = prometheus.NewDesc("benchd_build_info", "Always 1. Its label is the daemon's version.", []string{"version"}, nil)
	databaseUp = prometheus.NewDesc("benchd_database_up", "Whether Postgres answered. If not, the metrics that come from it are left out.", nil, nil)
)

// New returns the handler of /metrics.
func New(config Config) http.Handler {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scraped := prometheus.NewRegistry()
		scraped.MustRegister(config.scrape(r.Context()))
		promhttp.HandlerFor(prometheus.Gatherers{process, scraped}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
}

// A snapshot is a collector of what has been read already.
type snapshot []prometheus.Metric

func (snapshot) Describe(chan<- *prometheus.Desc) {}

func (s snapshot) Collect(out chan<- prometheus.Metric) {
	for _, metric := range s {
		out <- metric
	}
}

func (config Config) scrape(ctx context.Context) (read snapshot) {
	ctx, cancel := context.WithTimeout(ctx, scrapeTime)
	defer cancel()
	up := 0.0
	if db, err := config.Store(ctx); err == nil {
		if read, err = fromDatabase(ctx, db); err == nil {
			up = 1
		} else {
			config.Log.Warn("the metrics could not be read", "error", err)
		}
	}
	return append(read,
		prometheus.MustNewConstMetric(buildInfo, prometheus.GaugeValue, 1, config.Version),
		prometheus.MustNewConstMetric(databaseUp, prometheus.GaugeValue, up))
}
