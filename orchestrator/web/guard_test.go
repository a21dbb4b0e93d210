package web

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/api"
)

// everyRoute lists the API's, as its document has them, and some of the pages.
func everyRoute(t *testing.T, method string) (lines []string) {
	doc, err := loadDocument()
	if err != nil {
		t.Fatal(err)
	}
	for path, item := range doc.Paths.Map() {
		if item.GetOperation(method) != nil {
			lines = append(lines, method+" "+api.Prefix+regexp.MustCompile(`\{\w+\}`).ReplaceAllString(path, "1"))
		}
	}
	return append(lines, method+" /", method+" /alerts/1", method+" /queue/1/cancel", method+" /metrics")
}

func TestEveryWriteNeedsATokenThatMayWrite(t *testing.T) {
	t.Parallel()
	v := serve(t, Config{Policy: access.Policy{Readers: access.Public}})
	reader, expired, revoked := v.token("reader", false, 0), v.token("expired", true, time.Microsecond), v.token("revoked", true, time.Hour)
	v.holding(revoked).ask(200, "POST /api/v1/receipts", `{"value": 1}`)
	if err := access.Revoke(t.Context(), v.db, "revoked"); err != nil {
		t.Fatal(err)
	}
	for _, line := range everyRoute(t, http.MethodPost) {
		v.anonymous().ask(401, line, `{"value": 2}`)
		v.holding(reader).ask(403, line, `{"value": 2}`).says("may only read")
		for _, token := range []string{expired, revoked, "mistyped", string(access.SessionOf(writeToken))} {
			v.holding(token).ask(401, line, `{"value": 2}`)
		}
	}
	v.anonymous().ask(401, "DELETE /api/v1/receipts/1", "")
	v.ask(405, "DELETE /api/v1/receipts/1", "")
	v.anonymous().ask(200, "GET /api/v1/receipts", "")
	v.holding("mistyped").ask(401, "GET /api/v1/receipts", "")
	if stored := v.count("benchd.receipts"); stored != 1 {
		t.Errorf("%d receipts are stored, want 1", stored)
	}
}

func TestProtectedReading(t *testing.T) {
	t.Parallel()
	v := serve(t, Config{Policy: access.Policy{Readers: access.Holders}, ReadToken: "a-token-that-may-read"})
	stranger := v.anonymous()
	for _, line := range everyRoute(t, http.MethodGet) {
		stranger.ask(401, line, "")
	}
	stranger.ask(200, "GET /healthz", "")
	stranger.ask(200, "GET /signin", "")
	v.holding("a-token-that-may-read").ask(200, "GET /metrics", "")
	v.holding("a-token-that-may-read").ask(403, "POST /api/v1/submit", "{}")

	secret := v.token("someone", true, 0)
	form := stranger.with("Content-Type", "application/x-www-form-urlencoded")
	form.ask(401, "POST /signin", "token=mistyped")
	for next, want := range map[string]string{
		"/alerts?state=open": "/alerts?state=open", "": "/", "//other.example": "/", `/\other.example`: "/", "/\t/other.example": "/", "https://other.example": "/",
	} {
		if got := form.ask(303, "POST /signin", url.Values{"token": {secret}, "next": {next}}.Encode()).header.Get("Location"); got != want {
			t.Errorf("signing in for %q leads to %q", next, got)
		}
	}
	cookie, err := http.ParseSetCookie(form.ask(303, "POST /signin", "token=+"+secret+"%0A").header.Get("Set-Cookie"))
	if err != nil || !cookie.HttpOnly || strings.Contains(cookie.Value, secret) {
		t.Fatalf("the cookie is %v: %v", cookie, err)
	}
	browser := stranger.with("Cookie", cookie.Name+"="+cookie.Value)
	browser.ask(200, "GET /api/v1/alerts", "")
	browser.ask(401, "POST /api/v1/submit", "{}")
	browser.with("Content-Type", "application/x-www-form-urlencoded").ask(404, "POST /alerts/1", "state=fixed").says("there is no alert 1")
	browser.ask(404, "POST /queue/none/cancel", "")

	reader := stranger.with("Cookie", cookieName+"="+string(access.SessionOf("a-token-that-may-read")))
	reader.ask(200, "GET /queue", "").says("BENCHD_READ_TOKEN (read-only)", "Sign out")
	reader.ask(403, "POST /alerts/1", "").says("Sign out")

	// A token that has been seen goes on reading while it cannot be looked up.
	v.execute("alter table benchd_private.tokens rename to away")
	v.holding(secret).ask(200, "GET /metrics", "")
	v.holding(secret).ask(503, "POST /api/v1/submit", "{}")
	v.holding("mistyped").ask(503, "GET /metrics", "")
	v.execute("alter table benchd_private.away rename to tokens")

	if err := access.Revoke(t.Context(), v.db, "someone"); err != nil {
		t.Fatal(err)
	}
	browser.ask(401, "GET /api/v1/alerts", "")
}

func TestHostAndOrigin(t *testing.T) {
	t.Parallel()
	const read, write = "GET /api/v1/openapi.json", "POST /api/v1/submit"
	local := withoutDatabase(t, Config{})
	for host, status := range map[string]int{
		"localhost:7878": 200, "LOCALHOST.": 200, "[::1]:7878": 200, "127.0.0.1": 200,
		"other.example": 403, "localhost.other.example": 403, "127.0.0.1.other.example:7878": 403,
	} {
		local.with("Host", host).ask(status, read, "")
	}
	local.with("Host", "other.example").ask(403, "GET /", "")
	local.with("Host", "other.example").ask(200, "GET /healthz", "")
	local.with("X-Forwarded-For", "192.0.2.1").ask(403, read, "").says("--read")

	local.with("Origin", local.url).ask(503, write, "{}")
	for _, line := range []string{write, "POST /alerts/1", "POST /signin", "POST /signout"} {
		local.with("Origin", "http://other.example").ask(403, line, "")
		local.with("Origin", "null").ask(403, line, "")
		local.with("Sec-Fetch-Site", "same-site").ask(403, line, "")
	}

	proxied := withoutDatabase(t, Config{Policy: access.Policy{Readers: access.Public, Hosts: []string{"*.Example.org"}}}).with("X-Forwarded-For", "192.0.2.1")
	proxied.with("Host", "bench.example.org").ask(200, read, "")
	proxied.with("Host", "example.org.other.example").ask(403, read, "").says("--allow-host")
}

// New does not listen yet.
func TestListeningElsewhereIsRefusedUnlessItIsMeant(t *testing.T) {
	for listen, allowed := range map[string]bool{"127.0.0.1:1": true, "localhost:1": true, "[::1]:1": true, ":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false} {
		if _, err := New(Config{Listen: listen, Policy: access.Policy{Readers: access.Local}, Probes: http.NotFoundHandler(), Log: quiet}); (err == nil) != allowed {
			t.Errorf("%s: %v", listen, err)
		}
		if _, err := New(Config{Listen: listen, Policy: access.Policy{Readers: access.Holders}, Probes: http.NotFoundHandler(), Log: quiet}); err != nil {
			t.Errorf("%s with --read token: %v", listen, err)
		}
	}
	for want, config := range map[string]Config{
		"--read":        {Policy: access.Policy{Readers: access.Local, Hosts: []string{"bench.example.org"}}},
		"no host name":  {Policy: access.Policy{Readers: access.Public, Hosts: []string{"https://bench.example.org"}}},
		"fewer than 16": {WriteToken: "short"},
		"are the same":  {WriteToken: writeToken, ReadToken: writeToken},
		"--tls-key":     {CertFile: "only.pem"},
	} {
		config.Listen, config.Probes, config.Log = "127.0.0.1:1", http.NotFoundHandler(), quiet
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSlowComparisonsLeaveRoomForOtherRequests(t *testing.T) {
	t.Parallel()
	v := serve(t, Config{})
	tx, err := v.db.Pool().Begin(t.Context())
	if err == nil {
		_, err = tx.Exec(t.Context(), "lock table benchd_private.receipts")
	}
	if err != nil {
		t.Fatal(err)
	}
	ctx, giveUp := context.WithCancel(t.Context())
	var askers sync.WaitGroup
	defer func() {
		giveUp()
		_ = tx.Rollback(t.Context())
		askers.Wait()
	}()
	for range connections {
		for _, path := range []string{"/compare", "/api/v1/delta"} {
			request := httptest.NewRequestWithContext(ctx, http.MethodGet, v.url+path+"?base=a&candidate=b", nil)
			askers.Go(func() { v.server.http.Handler.ServeHTTP(httptest.NewRecorder(), request) })
		}
	}
	for deadline := time.Now().Add(time.Minute); v.count(waitingForALock) < mostAnalyses; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the comparisons do not reach Postgres")
		}
	}
	v.ask(200, "GET /api/v1/devices", "")
	if waiting := v.count(waitingForALock); waiting != mostAnalyses {
		t.Errorf("%d comparisons hold a connection, want %d", waiting, mostAnalyses)
	}
}

const waitingForALock = "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"

func TestSizesAndTimesAreBounded(t *testing.T) {
	t.Parallel()
	v := serve(t, Config{QueryTimeout: time.Second})
	long := `{"note": "` + strings.Repeat("x", largestBody) + `"}`
	v.ask(413, "POST /api/v1/submit", long)
	v.send(413, "POST /api/v1/submit", io.MultiReader(strings.NewReader(long))) // with no Content-Length
	v.ask(400, "GET /api/v1/receipts?selector="+strings.Repeat("a,", 3000), "").says("4096 bytes")

	tx, err := v.db.Pool().Begin(t.Context())
	if err == nil {
		_, err = tx.Exec(t.Context(), "lock table benchd_private.runs")
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = tx.Rollback(t.Context()) }()
	v.ask(504, "GET /api/v1/runs", "").says("--query-timeout")
	v.ask(504, "GET /compare?base=run=old&candidate=run=new", "").says("Narrow it", `value="run=old"`)
	for deadline := time.Now().Add(time.Minute); v.count(waitingForALock) > 0; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("Postgres goes on with a query that nobody waits for")
		}
	}
}
