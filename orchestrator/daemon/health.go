package daemon

import (
	"io"
	"net/http"
	"time"
)

// stuckAfter is longer than any one beat may take, a private Postgres's recovery included.
const stuckAfter = 6 * time.Minute

// Handler serves /healthz, which says that the daemon is not stuck, and
// /readyz, which says that it can also take work.
func (d *Daemon) Handler() http.Handler {
	probe := func(holds func() bool, otherwise string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if !holds() {
				http.Error(w, otherwise, http.StatusServiceUnavailable)
				return
			}
			_, _ = io.WriteString(w, "ok\n") // the client may have gone
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(func() bool { return time.Since(time.Unix(0, d.lastBeat.Load())) < stuckAfter }, "the daemon's loop is stuck"))
	mux.Handle("GET /readyz", probe(d.ready.Load, "Postgres is not answering, or the daemon is starting, stopping or has to be upgraded"))
	return mux
}
