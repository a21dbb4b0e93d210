package pages_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/receipts"
)

const withRepository = "name: refs\nrunner: command\ncommand: ['{build}']\nrepository: {path: ., build: make, makes: bench}\n"

func TestActing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b := s.browser()
	d := s.daemon(rig["host"], rig["gpu"], map[string]string{"review": twoBuilds("review"), "refs": withRepository})
	d.report(nil)
	scribe := newScribe(t, s.db)
	scribe.save(scribe.run("night", "nightly", scribe.lastNight, 1), []receipts.Receipt{{Value: new(1.0), Conditions: rig}})
	for range 5 {
		s.one(`
			with raised as (
				insert into benchd_private.alerts (kind, state, summary, host, at, changed, conditions, margin_pct)
				values ('silent', 'open', $1, 'rig-1', now(), '{}', '{}', 2) returning id)
			insert into benchd_private.alert_events (alert_id, state, set_by) select id, 'open', 'benchd' from raised returning state`,
			longName+" is 7% slower in 12 series; the build changed from b9398 to b9409")
	}
	for _, test := range []struct {
		name string
		run  func(tab, standIn)
	}{
		{"sweeps and alerts are above the fold", seeTheMorning}, {"notes and decisions", triageTogether}, {"starting a sweep", startASweep},
		{"live updates", stayLive}, {"tokens", loseAToken},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(tab{s.in(t), b.ctx}, standIn{s.in(t), d.Member}) })
	}
}

func (s *site) post(path string, form url.Values, want int) {
	s.Helper()
	if status, body, err := s.fetch(path, token, form); err != nil || status != want {
		s.Errorf("%s with %v: status %d (%v), want %d:\n%s", path, form, status, err, want, body)
	}
}

func (s *site) newToken(name string, mayWrite bool) string {
	s.Helper()
	secret, err := access.Create(s.Context(), s.db, name, mayWrite, 0)
	s.must(err)
	return secret
}

func typeInto(selector, text string) chromedp.Action[chromedp.Void] {
	return chromedp.SendKeys(chromedp.CSS(selector), text)
}

func seeTheMorning(b tab, _ standIn) {
	b.become(desktopWidth, "light")
	b.open("/")
	if !evaluate[bool](b, `["#sweeps li", "#alerts li"].every(first => document.querySelector(first).getBoundingClientRect().bottom < 800)`) {
		b.Error("the first sweep or the first alert is below the fold")
	}
}

func triageTogether(b tab, _ standIn) {
	history := func(want string) {
		b.Helper()
		if got := b.one(`select string_agg(concat_ws(':', state, note), ' ' order by id) from benchd_private.alert_events where alert_id = 1`); got != want {
			b.Errorf("the history is %q, want %q", got, want)
		}
	}
	b.signIn("/alerts/1")
	b.follow(typeInto("textarea", "looking"), click(`button[value=""]`))
	history("open open:looking")

	_, err := tracking.SetAlertState(b.Context(), b.db, 1, receipts.AlertConfirmed, "", "desktop")
	b.must(err)
	b.followTo(http.StatusConflict, typeInto("textarea", "noise"), click("button[value=dismissed]"))
	b.shows("main", "nothing was recorded", "desktop")
	history("open open:looking confirmed")
	b.follow(click("button[value=dismissed]"))
	history("open open:looking confirmed dismissed:noise")

	for range 2 {
		b.post("/alerts/1", url.Values{"state": {"open"}, "seen": {"4"}}, http.StatusOK)
		b.post("/alerts/1", url.Values{"note": {"again"}, "seen": {"4"}}, http.StatusOK)
	}
	b.post("/alerts/1", url.Values{"note": {" "}}, http.StatusBadRequest)
	history("open open:looking confirmed dismissed:noise open open:again")
}

func startASweep(b tab, d standIn) {
	b.signIn("/queue")
	b.follow(click(`#served a.button[href*="review"]`))
	b.follow(click(`.tabs a[href$="vary=threads"]`))
	b.shows("#ab", "4", "8")
	b.follow(click(`.tabs a[href$="vary=build"]`))
	b.follow(click("#ab button"))
	b.shows("main", "review A/B", "queued", "by BENCHD_TOKEN")
	if got := b.one(`select concat_ws(' ', request #>> '{ab,base}', request #>> '{ab,candidate}') from benchd.queue`); got != "build=old build=new" {
		b.Errorf("the A/B is of %s", got)
	}

	const start = "/queue/start?sweep=review&host=rig-1"
	b.open("/queue")
	b.follow(click(`#served form[action*="review"] button`))
	b.post(start, url.Values{}, http.StatusOK)
	b.post(start, url.Values{"base": {"build=old"}, "candidate": {"build=some-branch"}}, http.StatusBadRequest)
	b.post(start, url.Values{"base": {"build=old"}, "candidate": {"build=old"}}, http.StatusBadRequest)
	b.post("/queue/start?sweep=other&host=rig-1", url.Values{}, http.StatusNotFound)
	if kinds := b.one(`select string_agg(kind, ' ' order by kind) from benchd.queue`); kinds != "ab submission" {
		b.Errorf("the queue has: %s", kinds)
	}

	b.open("/queue/start?sweep=refs&host=rig-1")
	b.followTo(http.StatusBadRequest, typeInto("[name=base_ref]", "master"), typeInto("[name=candidate_ref]", "my-branch"), typeInto("[name=token]", "mistyped\r"))
	b.follow(typeInto("[name=token]", token+"\r"))
	if got := b.one(`select string_agg(request #>> '{ab,candidate}', ' ') from benchd.queue where sweep = 'refs'`); got != "build=my-branch" {
		b.Errorf("the A/Bs of refs are of %s", got)
	}
	for run := range strings.FieldsSeq(b.one(`select string_agg(run, ' ') from benchd.queue`)) {
		b.must(d.Cancel(b.Context(), run, "laptop"))
	}
}

func stayLive(b tab, d standIn) {
	b.open("/queue")
	b.do(click("td[data-name=host]"))
	running := d.submit("review", true)
	b.await(`document.querySelector("main .badge.busy") !== null && document.activeElement.matches(".scroll")`)

	evaluate[bool](b, `getSelection().selectAllChildren(document.querySelector("h1")) ?? true`)
	d.report(map[string]string{running: "round 2/5"})
	b.await(`document.querySelector(".stale").innerText.includes("text is selected")`)
	evaluate[bool](b, `getSelection().removeAllRanges() ?? true`)
	b.await(`document.querySelector("progress") !== null && document.querySelector(".stale").innerText === ""`)
}

func loseAToken(b tab, _ standIn) {
	enter := func(secret string) { b.follow(typeInto("input[name=token]", secret+"\r")) }
	b.open("/signin?next=/alerts/2")
	enter(b.newToken("first", true))
	b.must(access.Revoke(b.Context(), b.db, "first"))
	b.followTo(http.StatusUnauthorized, typeInto("textarea", "a long thought & more"), click("button[value=confirmed]"))
	b.followTo(http.StatusUnauthorized, typeInto("input[name=token]", "mistyped\r"))
	enter(token)
	b.follow(click("button[value=confirmed]"))
	b.shows("#history", "confirmed", "a long thought & more")

	b.site = serveTo(b.TB, b.db, access.Holders)
	b.open("/signin?next=/queue")
	enter(b.newToken("reader", false))
	b.shows("main", "The token reader may only read")
	if evaluate[bool](b, `document.body.innerText.includes("Sign in")`) {
		b.Error("one who has signed in is told to")
	}
	b.must(access.Revoke(b.Context(), b.db, "reader"))
	b.await(`document.querySelector(".stale").innerText.includes("revoked")`)

	b.open("/signin?next=/runs")
	enter(token)
	b.followTo(http.StatusUnauthorized, click(".account button"))
	b.followTo(http.StatusUnauthorized, chromedp.NavigateBack())
	b.shows("h1", "Sign in")
}
