package web

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/api"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// walk reads every page, and calls between after each.
func walk[T any](v visitor, path string, between func()) (all []T) {
	v.t.Helper()
	for cursor := new(""); cursor != nil; between() {
		page := decode[api.Page[T]](v.ask(200, "GET "+path+"&cursor="+*cursor, ""))
		all, cursor = append(all, page.Items...), page.NextCursor
	}
	return all
}

func TestPagesHoldEachReceiptOnce(t *testing.T) {
	t.Parallel()
	v := serve(t, Config{})
	v.ask(200, "GET /api/v1/receipts", "").says(`{"items":[],"next_cursor":null}`)
	// Many share a time, and some have none.
	var lines strings.Builder
	for i := range 24 {
		at := fmt.Sprintf(`"2026-01-0%dT02:30:00.000001Z"`, 1+i%4)
		if i%4 == 3 {
			at = "null"
		}
		fmt.Fprintf(&lines, `{"value": %d, "run": "run%d", "measured_at": %s, "label": "l%d", "conditions": {"test": "t%d"}}`+"\n", i, i%5, at, i%2, i%3)
	}
	v.ask(200, "POST /api/v1/receipts", lines.String()).says(`"new":24`)

	ids := func(query string, between func()) (ids []string) {
		for _, r := range walk[receipts.Receipt](v, "/api/v1/receipts?"+query, between) {
			ids = append(ids, r.ID)
		}
		return ids
	}
	for query, want := range map[string]int{"": 24, "selector=l1": 12, "since=2026-01-02": 12} {
		whole := ids(query, func() {})
		for _, limit := range []int{1, 5, 6} {
			if paged := ids(fmt.Sprintf("%s&limit=%d", query, limit), func() {}); len(whole) != want || !slices.Equal(paged, whole) {
				t.Errorf("%q in pages of %d gives\n%v, and whole %d of %d:\n%v", query, limit, paged, len(whole), want, whole)
			}
		}
	}
	if runs := walk[store.RunSummary](v, "/api/v1/runs?limit=2", func() {}); len(runs) != 5 || runs[0].NReceipts < 4 {
		t.Errorf("the runs are %+v", runs)
	}
	whole, added := ids("", func() {}), 0
	paged := ids("limit=7", func() {
		added++
		v.ask(200, "POST /api/v1/receipts", fmt.Sprintf(`{"value": %d, "measured_at": "2026-02-01T00:00:00Z"}`, added))
	})
	if !slices.Equal(paged, whole) {
		t.Errorf("new receipts shift the pages:\n%v\n%v", paged, whole)
	}
}

func packed(t *testing.T, parts int, part string) []byte {
	var one bytes.Buffer
	packer := gzip.NewWriter(&one)
	if _, err := packer.Write([]byte(part)); err != nil || packer.Close() != nil {
		t.Fatal(err)
	}
	return bytes.Repeat(one.Bytes(), parts)
}

func TestAnUploadGoesInWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	v := serve(t, Config{})
	const upload, table = "POST /api/v1/receipts?name=claims.csv&tag=GPU=L4", "label,tok_per_sec\nbefore,1.2k\nafter,1500\n"
	v.ask(200, upload, table).says(`"new":2,"known":0`)
	zipped := v.with("Content-Encoding", "gzip")
	zipped.send(200, upload, bytes.NewReader(packed(t, 1, table))).says(`"new":0,"known":2`)
	v.ask(200, "GET /api/v1/delta?base=before&candidate=after&where=gpu=L4&margin=0", "").says(`"delta":300`, `"verdict":"unreplicated"`)

	v.ask(400, "POST /api/v1/receipts?name=a.jsonl", "{\"value\": 1}\n{\"value\": 2, \"status\": \"fine\"}\n").says("a.jsonl:2")
	v.ask(400, upload, "")
	v.ask(400, "POST /api/v1/receipts?tag=gpu", table).says("key=value")
	zipped.ask(400, upload, table).says("not gzip")
	many := packed(t, 2, `{"value": 3}`+"\n")
	zipped.send(400, upload, bytes.NewReader(many[:len(many)-9])).says("did not arrive whole")
	zipped.send(413, upload, bytes.NewReader(packed(t, api.LargestUpload>>20+1, strings.Repeat("\n", 1<<20))))
	v.with("Content-Encoding", "br").ask(415, upload, table)
	if stored := v.count("benchd.receipts"); stored != 2 {
		t.Errorf("%d receipts are stored, want 2", stored)
	}
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	t.Parallel()
	v := serve(t, Config{})
	v.ask(200, "POST /api/v1/receipts", `{"value": 1, "conditions": {"quant": "Q8_0"}}`)
	for _, c := range []struct {
		status           int
		line, body, says string
	}{
		{400, "GET /receipts?selecter=a", "", `did you mean \"selector\"`},
		{404, "GET /receipts?selector=quant=Q8", "", "nearest values are: Q8_0"},
		{400, "GET /receipts?selector=a&selector=b", "", "more than once"},
		{400, "GET /receipts?selector=%00", "", "control character"},
		{400, "GET /receipts?selector=%ff", "", "UTF-8"},
		{400, "GET /receipts?selector=%zz", "", "percent-encode"},
		{400, "GET /receipts?limit=1001", "", "from 1 to 1000"},
		{400, "GET /receipts?since=yesterday", "", "2026-12-01"},
		{400, "GET /receipts?cursor=x", "", "next_cursor"},
		{404, "GET /receipts/';--", "", "no receipt"},
		{404, "GET /runs/none", "", "no run"},
		{400, "GET /runs/%00", "", "cannot take a value"},
		{400, "GET /delta?base=a", "", "candidate"},
		{400, "GET /steps?margin=NaN", "", "percentage"},
		{400, "GET /alerts?state=opne", "", "open"},
		{404, "GET /alerts/x", "", "number"},
		{404, "POST /alerts/7", `{"state": "fixed"}`, "no alert 7"},
		{404, "POST /queue/none/cancel", "", "no run"},
		{400, "POST /submit", `{}`, `\"sweep\" is missing`},
		{400, "POST /submit", `{"sweep": "s"}`, "no daemon"},
		{400, "POST /submit", `{"sweep": "s"} {}`, "more follows"},
		{400, "POST /submit", `{"sweep": "s", "set": "a=b"}`, `\"set\" cannot be a JSON string`},
		{400, "POST /submit", `{"sweep": "s", "command": ["true"]}`, "unknown field"},
		{400, "POST /submit", `{"sweep": "s", "ab": {"base": "a=b"}}`, "candidate"},
		{400, "POST /submit", `{"sweep": "s", "ab": {"self": true, "margin_pct": -1}}`, "from 0"},
		{405, "GET /submit", "", "takes POST"},
		{404, "GET /sql", "", "openapi.json"},
	} {
		v.ask(c.status, strings.Replace(c.line, " ", " "+api.Prefix, 1), c.body).says(c.says)
	}
}

// nights stores a run of the sweep for each value, a day apart and up to yesterday. 0 is a failure.
func (v visitor) nights(sweep, label string, values ...float64) {
	v.t.Helper()
	for i, value := range values {
		at := time.Now().AddDate(0, 0, i-len(values))
		run := receipts.Run{ID: receipts.NewRunID(at), Kind: receipts.SweepRun, Sweep: sweep, StartedAt: at, FinishedAt: &at}
		r := receipts.Receipt{
			Run: run.ID, MeasuredAt: &at, Label: label, Note: label, Value: new(value + float64(i%3)/10), Stdout: label,
			Conditions: receipts.Conditions{"test": label, "build": fmt.Sprint("b", value)},
		}
		if value == 0 {
			r.Status, r.Value = receipts.Failed, nil
		}
		err := r.Seal()
		if err == nil {
			err = v.db.Save(v.t.Context(), receipts.Batch{Run: run, Receipts: []receipts.Receipt{r}})
		}
		if err != nil {
			v.t.Fatal(err)
		}
	}
}

func (v visitor) regression(sweep, label string) {
	v.t.Helper()
	v.nights(sweep, label, slices.Concat(slices.Repeat([]float64{100}, 20), slices.Repeat([]float64{80}, 6))...)
	if _, err := tracking.Check(v.t.Context(), v.db, tracking.Options{}); err != nil {
		v.t.Fatal(err)
	}
}

func TestFromAnAlertToItsReceiptWithALabelThatStaysText(t *testing.T) {
	t.Parallel()
	const label = "=cmd()<script>alert(1)</script>\x1b[31m\u009b31m\u202e"
	v := serve(t, Config{})
	v.regression(label, label)
	quoted, _ := json.Marshal(label)
	inert := func(status int, line, body string) answer {
		t.Helper()
		a := v.ask(status, line, body)
		if strings.ContainsAny(a.body, "<\x1b\u009b\u202e") || !strings.Contains(fmt.Sprint(decode[any](a)), label) {
			t.Errorf("%s does not give the label back, escaped:\n%.2000q", line, a.body)
		}
		return a
	}

	alerts := decode[[]receipts.Alert](inert(200, "GET /api/v1/alerts?state=open,confirmed&kind=slower", ""))
	steps := decode[[]receipts.Step](inert(200, "GET /api/v1/steps?selector="+url.QueryEscape("label==cmd*"), ""))
	if len(alerts) != 1 || len(steps) != 1 || alerts[0].Steps[0].Run != steps[0].Run {
		t.Fatalf("the alerts are %+v, and the steps %+v", alerts, steps)
	}
	v.ask(200, "GET /api/v1/steps?margin=50", "").says("[]")
	if r := decode[receipts.Receipt](inert(200, "GET /api/v1/receipts/"+steps[0].Receipt, "")); r.Label != label || r.Stdout != label {
		t.Errorf("the receipt is %+v", r)
	}
	for _, path := range []string{"/receipts", "/runs", "/runs/" + steps[0].Run, "/delta?base=build=b100&candidate=build=b80"} {
		inert(200, "GET "+api.Prefix+path, "")
	}
	inert(404, "GET /api/v1/receipts?selector=misspelt", "")

	alert := fmt.Sprint(" /api/v1/alerts/", alerts[0].ID)
	v.ask(400, "POST"+alert, `{"state": "closed"}`).says("choose from")
	v = v.holding(v.token("on-call", true, 0))
	inert(200, "POST"+alert, `{"state": "accepted", "note": `+string(quoted)+`}`)
	inert(200, "GET"+alert, "").says(`"state":"accepted"`, `"by":"on-call"`)
	if scraped := v.ask(200, "GET /metrics", ""); strings.ContainsAny(scraped.body, "\x1b\u009b\u202e") || !strings.HasPrefix(scraped.header.Get("Content-Type"), "text/plain") {
		t.Errorf("the metrics are %v: %q", scraped.header, scraped.body)
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	withoutDatabase(t, Config{Version: "v1"}).ask(200, "GET /metrics", "").says("benchd_database_up 0", `benchd_build_info{version="v1"} 1`)

	v := serve(t, Config{})
	v.regression("nightly", "a")
	v.nights("flaky", "b", 100, 0, 0)
	v.execute(`
		insert into benchd_private.daemons (id, host, home, pid, devices, sweeps, broken, schema_version) values ('d', 'rig', '/', 1, '[]', '{"served": {}}', '{}', 999);
		insert into benchd_private.jobs (run, sweep, request, submitted_by, daemon, submitted_at, state, finished_at) values
			('waits', 'served', '{}', 'ci', 'd', now() - interval '1 hour', 'queued', null),
			('never-began', 'served', '{}', 'ci', 'd', now() - interval '9 hours', 'failed', now())`)
	scraped := v.ask(200, "GET /metrics", "").says(
		"benchd_database_up 1\n", "benchd_sweeps_left_out 0\n", "benchd_queue_age_seconds 36",
		`benchd_runs_total{kind="run",outcome="ok",sweep="nightly"} 26`+"\n", `benchd_runs_total{kind="run",outcome="failed",sweep="nightly"} 0`,
		`benchd_runs_total{kind="run",outcome="failed",sweep="flaky"} 2`, `benchd_runs_total{kind="run",outcome="failed",sweep="served"} 1`,
		`benchd_runs_total{kind="run",outcome="ok",sweep="served"} 0`, `benchd_failed_receipts_total{status="failed",sweep="flaky"} 2`,
		`benchd_open_alerts{kind="slower",state="open"} 1`, `benchd_open_alerts{kind="memory",state="open"} 0`)
	var lastSuccess float64
	_, line, _ := strings.Cut(scraped.body, `benchd_last_success_timestamp_seconds{sweep="flaky"}`)
	if _, err := fmt.Sscan(line, &lastSuccess); err != nil || time.Since(time.Unix(int64(lastSuccess), 0)).Round(24*time.Hour) != 72*time.Hour {
		t.Errorf("the last success is %v, want three days ago: %v", lastSuccess, err)
	}
	if problems, err := promlint.New(strings.NewReader(scraped.body)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("%v %v", problems, err)
	}

	v.execute(`insert into benchd_private.runs (name, kind, sweep, label_keys, started_at) select i, 'run', 'one-off-' || i, '{}', now() from generate_series(1, 500) i`)
	crowded := v.ask(200, "GET /metrics", "").says("benchd_sweeps_left_out 403\n", `sweep="served"`)
	if series := strings.Count(crowded.body, "\nbenchd_"); series > 1020 {
		t.Errorf("500 more sweeps make %d series", series)
	}
}
