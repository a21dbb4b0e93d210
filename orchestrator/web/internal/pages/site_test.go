package pages_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/web"
	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
	_ "github.com/benchd-dev/benchd/runners/all"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

const token = "a-token-for-the-tests"

// A site is the real server, on a database of its own.
type site struct {
	testing.TB
	db  *store.Store
	url string
}

// A serverLog takes the server's address from its log, and fails the test at any error there.
type serverLog struct{ *site }

func (l serverLog) Write(line []byte) (int, error) {
	var entry struct{ Level, URL string }
	if err := json.Unmarshal(line, &entry); err != nil || entry.Level == "ERROR" {
		l.Errorf("the server logged: %s", line)
	} else if entry.URL != "" {
		l.url = entry.URL
	}
	return len(line), nil
}

func newSite(t testing.TB) *site {
	db, _ := storetest.Open(t)
	return serveTo(t, db, access.Local)
}

func serveTo(t testing.TB, db *store.Store, readers access.Readers) *site {
	t.Helper()
	s := &site{TB: t, db: db}
	// Tests share the machine, but the benchmark has to keep to what users get.
	timeout := time.Minute
	if _, timed := t.(*testing.B); timed {
		timeout = web.DefaultQueryTimeout
	}
	server, err := web.New(web.Config{
		Listen: "127.0.0.1:0", Policy: access.Policy{Readers: readers}, WriteToken: token, QueryTimeout: timeout,
		Probes: http.NotFoundHandler(), Log: slog.New(slog.NewJSONHandler(serverLog{s}, nil)),
	})
	s.must(err)
	s.must(server.Start())
	t.Cleanup(server.Close)
	s.must(server.Use(t.Context(), db))
	return s
}

// in returns the site for use in a subtest.
func (s *site) in(t testing.TB) *site { return &site{t, s.db, s.url} }

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// fetch posts the form, if there is one, and follows redirections.
func (s *site) fetch(path, bearer string, form url.Values) (status int, body string, err error) {
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(s.Context(), method, s.url+strings.TrimPrefix(path, s.url), strings.NewReader(form.Encode()))
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if bearer != "" {
		request.Header.Set("Authorization", "Bearer "+bearer)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}

// get checks a page's status and that it holds some texts, and returns it.
func (s *site) get(path string, want int, texts ...string) string {
	s.Helper()
	status, body, err := s.fetch(path, "", nil)
	s.must(err)
	if status != want {
		s.Fatalf("%s: status %d, want %d:\n%s", path, status, want, body)
	}
	for _, text := range texts {
		if !strings.Contains(body, text) {
			s.Errorf("%s lacks %q", path, text)
		}
	}
	return body
}

// one returns the one text that a query selects.
func (s *site) one(sql string, args ...any) (text string) {
	s.Helper()
	s.must(s.db.Pool().QueryRow(s.Context(), sql, args...).Scan(&text))
	return text
}

// A standIn is a daemon's side of the real queue, with made-up GPUs and no executor.
type standIn struct {
	*site
	*queue.Member
}

func (s *site) daemon(host, gpu string, sources map[string]string) standIn {
	s.Helper()
	member, err := queue.Join(s.Context(), s.db, queue.Identity{ID: "d1", Host: host}, slog.New(slog.DiscardHandler), func(context.Context, string) {})
	s.must(err)
	s.Cleanup(func() { _ = member.Leave(context.Background()) })
	offer := queue.Offer{Sweeps: map[string]queue.Served{}, Broken: map[string]string{}}
	for i, uuid := range []string{"GPU-0", "GPU-1"} {
		offer.Devices = append(offer.Devices, devices.Device{Kind: "gpu", Host: host, Index: &i, Name: gpu, UUID: &uuid, MemoryGB: new(24.0), Driver: new("580.65"), Granted: true})
	}
	offer.Devices = append(offer.Devices, devices.Device{Kind: "cpu", Host: host, Name: rig["cpu"], Granted: true})
	for name, source := range sources {
		offer.Sweeps[name] = queue.Served{File: "served.yaml", Source: source}
	}
	s.must(member.Publish(s.Context(), offer))
	return standIn{s, member}
}

// report sends one heartbeat that lasts for the rest of the test.
func (d standIn) report(progress map[string]string) {
	d.Helper()
	_, err := d.Beat(d.Context(), progress)
	d.must(err)
	d.one(`update benchd_private.daemons set heartbeat_at = now() + interval '1 hour' where id = $1 returning id`, d.ID)
}

func (d standIn) submit(name string, start bool) (run string) {
	d.Helper()
	run, err := d.Submit(d.Context(), queue.Submission{Sweep: name, Host: d.Host, By: "ci"})
	d.must(err)
	if start {
		_, err = d.Claim(d.Context(), run, []string{"GPU-0"})
		d.must(err)
	}
	return run
}

// schedule serves a sweep's ticks up to a time.
func (d standIn) schedule(source string, until time.Time) {
	d.Helper()
	parsed, err := sweep.Parse("served.yaml", []byte(source))
	d.must(err)
	_, err = d.Fire(d.Context(), parsed, []string{"GPU-0"}, until, until)
	d.must(err)
}

func sweepSource(name, schedule string) string {
	quoted, _ := json.Marshal(name) // a string always encodes
	source := "name: " + string(quoted) + "\nrunner: command\ncommand: [bench]\n"
	if schedule != "" {
		source += `schedule: "` + schedule + "\"\n"
	}
	return source
}

func twoBuilds(name string) string {
	return "name: " + name + "\nrunner: command\ncommand: ['{build}', '{threads}']\nbuilds: {old: ./old, new: ./new}\nmatrix: {threads: [4, 8]}\n"
}

// A year is a site with the made-up year, its alerts and a busy daemon.
type year struct {
	*site
	daemon          standIn
	running, queued string
	// series is that of Q4_K_M and tg128, and alert the one about its slowdown.
	series, alert string
}

func newYear(t testing.TB) year { return newSite(t).withYear() }

func (s *site) withYear() year {
	y, t := year{site: s}, s.TB
	made := newScribe(t, y.db)
	made.nightly()
	made.ladder()
	made.attention("attention-1", 1, 1)
	y.series = y.one(`select series::text from benchd.receipts where run = $1 and quant = 'Q4_K_M' and test = 'tg128' limit 1`, nightlyRun(0))
	y.alert = y.check()
	y.addEvidence(made.ab())

	nightly := sweepSource("nightly", made.lastNight.Format("4 15 * * *"))
	y.daemon = y.site.daemon(rig["host"], rig["gpu"], map[string]string{
		"nightly": nightly, "quant-ladder": twoBuilds("quant-ladder"), "attention": sweepSource("attention", ""),
	})
	y.daemon.schedule(nightly, time.Now())
	y.must(y.daemon.Cancel(t.Context(), y.daemon.submit("attention", false), "laptop"))
	y.running, y.queued = y.daemon.submit("attention", true), y.daemon.submit("quant-ladder", false)
	y.daemon.report(map[string]string{y.running: "round 3/5 · 11m left · flash prefill 4096"})
	return y
}

// paths names a page of every kind.
func (y year) paths() map[string]string {
	receipt := func(where string) string {
		return "/receipts/" + y.one(`select id from benchd.receipts where sweep = 'nightly' and run_kind = 'run' and `+where+` order by measured_at desc limit 1`)
	}
	return map[string]string{
		"home": "/", "alerts": "/alerts?state=all", "alert": "/alerts/" + y.alert, "series-list": "/series", "series": "/series/" + y.series,
		"series-30-days": "/series/" + y.series + "?days=30", "runs": "/runs", "run": "/runs/" + nightlyRun(failedNightAgo), "run-ladder": "/runs/ladder-1",
		"run-attention": "/runs/attention-1?group=phase=prefill", "run-ab": "/runs/ab-1", "run-queued": "/runs/" + y.queued,
		"receipts": "/receipts", "receipt": receipt("status = 'ok'"), "receipt-failed": receipt("status = 'failed'"),
		"compare-form": "/compare", "compare": "/compare?base=flash_attn=off&candidate=flash_attn=on&where=run=ladder-1", "report": "/report?q=sweep=quant-ladder", "queue": "/queue", "start": "/queue/start?sweep=quant-ladder&host=rig-1", "signin": "/signin",
	}
}

// emptyPaths are the pages that an empty database has.
var emptyPaths = map[string]string{
	"home": "/", "alerts": "/alerts", "series-list": "/series", "runs": "/runs", "receipts": "/receipts", "compare-form": "/compare", "queue": "/queue",
}

// check raises the alerts, and returns the number of the newest about a slowdown.
func (s *site) check() string {
	s.Helper()
	_, err := tracking.Check(s.Context(), s.db, tracking.Options{})
	s.must(err)
	return s.one(`select id::text from benchd.alerts where kind = 'slower' order by at desc limit 1`)
}

// addEvidence stands in for the A/B and the bisection that a daemon would run.
func (y year) addEvidence(rows []receipts.Comparison) {
	y.Helper()
	good, bad := strings.Repeat("441b1d3a", 5), strings.Repeat("2792b84c", 5)
	y.one(`insert into benchd_private.bisections (id, search, finished_at, outcome) values ('b', '', now(), $1) returning id`, receipts.Bisection{
		Good: good, Bad: bad, Commit: &bad, Candidates: []receipts.Commit{{Hash: bad, Subject: "Change the tile size of the decode kernel"}},
		Probes: []receipts.Probe{{Run: "ab-1", Base: good, Candidate: bad, Outcome: "bad", Row: &rows[1]}},
	})
	y.one(`update benchd_private.alerts set confirmation = 'ab-1', evidence = $2, blame = 'build', bisection = 'b' where id::text = $1 returning state`, y.alert, rows)
}
