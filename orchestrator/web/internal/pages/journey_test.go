package pages_test

import (
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/google/go-cmp/cmp"

	"github.com/benchd-dev/benchd/receipts"
)

// TestAYear shares its database and its browser, which take most of its time.
func TestAYear(t *testing.T) {
	t.Parallel()
	y := newYear(t)
	b := y.browser()
	for _, test := range []struct {
		name string
		run  func(year, tab)
	}{
		{"from an alert to its series, its receipt and a comparison", followAnAlert},
		{"by keyboard", useTheKeyboard},
		{"every page fits a phone", fitAPhone},
		{"charts", drawCharts},
		{"filters", filterLists},
		{"every link leads to a page", followLinks},
		{"bad addresses", refuseBadAddresses},
		{"the queue is live", watchTheQueue},
		{"triage and cancelling need a token and no script", triageWithoutScripts},
		{"a lasting link", keepALastingLink},
	} {
		t.Run(test.name, func(t *testing.T) {
			y, b := y, b
			y.site, b.site = y.in(t), b.in(t)
			test.run(y, b)
		})
	}
}

func followAnAlert(y year, b tab) {
	b.open("/")
	b.shows("main", "1 active", "round 3/5", "busy", "idle")
	b.follow(click(`a[href="/alerts/` + y.alert + `"]`))
	b.shows("h1", "slower")
	b.shows("#series", "Q4_K_M\ttg128", "Q8_0\ttg128")

	b.follow(click(`#series a[href="/series/` + y.series + `"]`))
	b.shows("h1", "K2-8B Q4_K_M tg128")
	b.shows("#steps", "worse", "build b9398 → b9409", "driver 570.86 → 580.65")
	b.follow(click(`.tabs a[href$="days=30"]`))

	// A click near the first point at the new level is enough.
	point := evaluate[struct{ X, Y float64 }](b, fmt.Sprintf(`(() => {
		const mark = [...document.querySelectorAll("#history .plot .mark")].at(%d);
		mark.scrollIntoView({block: "center"});
		const at = mark.getBoundingClientRect();
		return {X: at.x + at.width / 2 - 8, Y: at.y + at.height / 2 + 12};
	})()`, -slowerBuildAgo-1))
	b.follow(chromedp.MouseClickXY(point.X, point.Y))
	b.shows("main", nightlyRun(slowerBuildAgo), "b9409", "Samples", "Temperature", "llama-bench -m /models/K2-8B-Q4_K_M.gguf")
	b.do(click("details summary"))
	b.shows("details", "avg_ts")

	b.follow(click(`.actions a[href^="/compare"]`))
	b.shows("main h2", "run="+nightlyRun(slowerBuildAgo)+" against run="+nightlyRun(slowerBuildAgo+1)+": slower")
	b.shows(".forest", "tg128", "slower")

	_, err := chromedp.CallBrowser(b.ctx, browser.SetPermission, browser.SetPermissionParams{
		Permission: &browser.PermissionDescriptor{Name: "clipboard-read"}, Setting: browser.PermissionSettingGranted,
	})
	b.must(err)
	b.do(click("#markdown .copy"))
	b.await(`document.querySelector("#markdown .copy").textContent === "Copied"`)
	copied := perform(b, chromedp.Evaluate[string](`navigator.clipboard.readText()`, chromedp.EvalAwaitPromise))
	if !strings.Contains(copied, "| slower |") || !strings.Contains(copied, "[See it in benchd](<"+b.url+"/compare?") {
		b.Errorf("the clipboard holds:\n%s", copied)
	}
}

func useTheKeyboard(y year, b tab) {
	b.open("/series/" + y.series)
	b.do(chromedp.KeyEvent(kb.Tab))
	b.shows(":focus", "Skip to the content")
	b.do(chromedp.KeyEvent(kb.Enter))
	for stops := 0; !evaluate[bool](b, `document.activeElement.matches("#history .plot")`); stops++ {
		if stops > 12 {
			b.Fatal("Tab does not reach the chart")
		}
		b.do(chromedp.KeyEvent(kb.Tab))
	}
	b.do(chromedp.KeyEvent(kb.ArrowLeft + kb.ArrowLeft))
	b.shows("#history .tip", "t/s", "build b9")
	b.follow(chromedp.KeyEvent(kb.Enter))
	b.shows("main", nightlyRun(1))
}

func fitAPhone(y year, b tab) {
	defer b.become(desktopWidth, "light")
	for _, path := range y.paths() {
		b.open(path)
		for _, width := range []int64{smallPhoneWidth, phoneWidth, desktopWidth} {
			b.become(width, "dark")
			b.checkLayout()
		}
	}
}

func drawCharts(y year, _ tab) {
	series := y.get("/series/"+y.series, http.StatusOK, "tokens per second (higher is better)", "driver 580.65", "365 runs")
	for class, want := range map[string]int{"mark\" href=\"/receipts/": 365, "event build\"><title>": 122, "event environment\"><title>": 1,
		"event worse\" href": 1, "event better\" href": 2} {
		if got := strings.Count(series, `class="`+class); got != want {
			y.Errorf("the series has %d of %s, want %d", got, class, want)
		}
	}
	if bands := strings.Count(series, `<rect class="band" x=`); bands != 4 {
		y.Errorf("the series has %d bands, want one for each of its 4 levels", bands)
	}
	// The step that came with a driver is judged, and not called confounded by it.
	driver := regexp.MustCompile(`href="(/compare\?base=driver=570[^"]*)"`).FindStringSubmatch(series)
	if driver == nil {
		y.Fatal("no comparison names the driver")
	}
	y.get(html.UnescapeString(driver[1]), http.StatusOK, ": faster (")

	y.get("/runs/ladder-1?group=flash_attn=on", http.StatusOK, "Generation speed against size", "Generation speed against loss", "file size (GB)", "beaten by Q4_K_M",
		`aria-current="true">flash_attn=on`)
	y.get("/runs/attention-1", http.StatusOK, "KV length (tokens)", "Roofline: Made-up GPU 24GB, fp16", "roof: 900 GB/s, 70 TFLOPS", "78% of the roof")
	if ab := y.get("/runs/ab-1", http.StatusOK, "build=b9409 against build=b9398: slower in 1 of 2 tests", `class="forest"`); strings.Contains(ab, "median") {
		y.Error("an A/B shows a median over both its sides")
	}
	y.get("/runs/ladder-1?o=csv", http.StatusOK, "flash_attn=on,K2-8B,Q8_0,")
}

var (
	hrefs       = regexp.MustCompile(`href="(/[^"]*)"`)
	receiptRows = regexp.MustCompile(`<a href="/receipts/(\w+)"`)
	seriesRows  = regexp.MustCompile(`<a href="/series/[^"]*"`)
	nextLink    = regexp.MustCompile(`href="([^"]*)">\w+ →`)
)

func nextPage(body string) string {
	if found := nextLink.FindStringSubmatch(body); found != nil {
		return html.UnescapeString(found[1])
	}
	return ""
}

func filterLists(y year, b tab) {
	b.open("/series")
	b.do(chromedp.SetValue(chromedp.CSS("select[name=quant]"), "Q4_K_M"))
	b.follow(chromedp.SendKeys(chromedp.CSS("input[name=q]"), "sweep=nightly\r"))
	b.open(b.path())
	if names := evaluate[[]string](b, `[...document.querySelectorAll("tbody a")].map(a => a.innerText)`); !cmp.Equal(names, []string{"pp512", "tg128"}) {
		y.Errorf("%s lists %q", b.path(), names)
	}

	seen := map[string]int{}
	for path := "/receipts?q=run=ladder-1"; path != ""; {
		body := y.get(path, http.StatusOK)
		for _, row := range receiptRows.FindAllStringSubmatch(body, -1) {
			seen[row[1]]++
		}
		path = nextPage(body)
	}
	if want := y.one(`select n_receipts::text from benchd.runs where run = 'ladder-1'`); fmt.Sprint(len(seen)) != want {
		y.Errorf("the pages list %d receipts of %s", len(seen), want)
	}
	if failed := receiptRows.FindAllString(y.get("/receipts?status=failed", http.StatusOK), -1); len(failed) != 4 {
		y.Errorf("%d receipts are listed as failed, want 4", len(failed))
	}
	series := map[string]int{}
	for path := "/series"; path != ""; {
		body := y.get(path, http.StatusOK)
		for _, row := range seriesRows.FindAllString(body, -1) {
			series[row]++
		}
		path = nextPage(body)
	}
	if want := y.one(`select count(distinct series)::text from benchd.receipts`); fmt.Sprint(len(series)) != want || slices.Max(slices.Collect(maps.Values(series))) > 1 {
		y.Errorf("the pages list %d series of %s, or one twice", len(series), want)
	}
	if old := seriesRows.FindAllString(y.get("/series?q=driver=570*", http.StatusOK), -1); len(old) != 4 {
		y.Errorf("%d series have the old driver, want 4", len(old))
	}
	if old := receiptRows.FindAllString(y.get("/receipts?q=build=b8100", http.StatusOK), -1); len(old) != 8 {
		y.Errorf("%d receipts have the oldest build, want 8", len(old))
	}
	y.get("/runs?sweep=nightly&kind=run&page=2", http.StatusOK, nightlyRun(50), nightlyRun(99), "Previous", "Next")
	y.get("/runs?q=LADDER", http.StatusOK, "ladder-1")
	y.get("/runs?q=nothing", http.StatusOK, "Nothing matches")
	y.get("/alerts?kind=silent", http.StatusOK, "No alert is like that")
}

// followLinks tries one link of each shape on every page.
func followLinks(y year, _ tab) {
	particulars := regexp.MustCompile(`^(/\w+/)[^?]*|=[^&]*`)
	tried := map[string]bool{}
	for name, path := range y.paths() {
		for _, found := range hrefs.FindAllStringSubmatch(y.get(path, http.StatusOK), -1) {
			target := html.UnescapeString(found[1])
			shape := particulars.ReplaceAllString(target, "$1")
			if strings.Contains(target, "q=") || strings.HasPrefix(target, "/compare") {
				shape += name // each page builds these in its own way
			}
			if !tried[shape] {
				tried[shape] = true
				y.get(target, http.StatusOK)
			}
		}
	}
	if len(tried) < 30 {
		y.Errorf("only %d links were tried", len(tried))
	}
}

func refuseBadAddresses(y year, _ tab) {
	for path, says := range map[string]string{
		"/series?q=qaunt=Q8_0": "the nearest keys are: quant", "/receipts?q==x": "no key before it", "/receipts?q=%1b": "control character",
		"/receipts?after=nothing": "no receipt has the ID", "/series?after=x": "no series has the ID", "/runs?page=0": "from 1 to", "/alerts?page=x": "from 1 to",
		"/series/" + y.series + "?days=-1": "how many days", "/runs/ladder-1?o=xml": "choose from",
		"/compare?base=quant=Q8_0": "a side is empty", "/compare?base=quant=Q8&candidate=quant=Q6_K": "the nearest values are",
		"/compare?base=Q8_0&candidate=Q6_K&margin=two": "not a number", "/compare?base=Q8_0&candidate=Q6_K&margin=NaN": "the margin is a percentage",
		"/compare?base=Q8_0&candidate=Q6_K&until=today": "write a time", "/compare?base=%ff&candidate=Q6_K": "no receipt has label",
	} {
		y.get(path, http.StatusBadRequest, says)
	}
	for _, path := range []string{"/nowhere", "/runs/none", "/runs/%00", "/receipts/%ff", "/series/none", "/alerts/999", "/alerts/x"} {
		y.get(path, http.StatusNotFound, "Go to the overview")
	}
}

func watchTheQueue(y year, b tab) {
	b.open("/queue")
	b.shows("main", "round 3/5", "queued", "cancelled", "Sign in to cancel")
	y.daemon.site = y.site
	y.daemon.report(map[string]string{y.running: "round 5/5 · 1m left · math decode 512"})
	b.await(`document.querySelector("progress").value === 4 && document.body.innerText.includes("1m left")`)
}

func triageWithoutScripts(y year, b tab) {
	for _, path := range []string{"/alerts/" + y.alert, "/queue/" + y.queued + "/cancel", "/queue/start?sweep=nightly&host=rig-1"} {
		if status, _, err := y.fetch(path, "", url.Values{"state": {"dismissed"}}); err != nil || status != http.StatusUnauthorized && status != http.StatusForbidden {
			y.Errorf("%s without a token: status %d (%v)", path, status, err)
		}
	}
	if status, body, err := y.fetch("/alerts/"+y.alert, token, url.Values{"state": {"gone"}}); err != nil || status != http.StatusBadRequest {
		y.Errorf("an unknown state: status %d (%v): %s", status, err, body)
	}

	scripts := func(off bool) {
		_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: off})
		b.must(err)
	}
	scripts(true)
	defer scripts(false)
	b.open("/alerts/" + y.alert)
	b.follow(click(`main a[href^="/signin"]`))
	b.follow(chromedp.SendKeys(chromedp.CSS("input[name=token]"), token+"\r"))
	b.follow(chromedp.SendKeys(chromedp.CSS("textarea"), "the price of a fix"), click("button[value=accepted]"))
	b.shows("#history", "accepted", "the price of a fix", "BENCHD_TOKEN")
	y.get("/alerts", http.StatusOK, "No alert is active")

	b.open("/queue")
	form := `form[action="/queue/` + y.queued + `/cancel"]`
	b.follow(click("details:has("+form+") summary"), click(form+" button"))
	if state := y.one(`select state from benchd.queue where run = $1`, y.queued); state != "cancelled" {
		y.Errorf("the job is %s", state)
	}
	if status, body, err := y.fetch("/queue/"+y.queued+"/cancel", token, url.Values{}); err != nil || status != http.StatusConflict {
		y.Errorf("cancelling twice: status %d (%v): %s", status, err, body)
	}
}

func keepALastingLink(y year, b tab) {
	const live = "/compare?base=quant=Q8_0&candidate=quant=Q4_K_M&where=sweep=nightly,test=tg128"
	b.open(live)
	lasting := evaluate[string](b, `document.querySelector("#lasting pre").textContent`)
	before := y.get(live+"&o=json", http.StatusOK, `"verdict": "faster"`)

	s := newScribe(y.TB, y.db)
	var later []receipts.Receipt
	for round := 1; round <= 5; round++ {
		for quant, speed := range map[string]float64{"Q8_0": 100, "Q4_K_M": 50} {
			later = append(later, receipts.Receipt{Round: &round, Value: s.noisy(speed, 0.001), Conditions: llama(quant, "tg128", "on")})
		}
	}
	s.save(s.run("tomorrow", "nightly", time.Now(), 5), later)
	y.get(live+"&o=json", http.StatusOK, `"verdict": "slower"`)
	if diff := cmp.Diff(before, y.get(lasting+"&o=json", http.StatusOK)); diff != "" {
		y.Errorf("the lasting link has changed:\n%s", diff)
	}
	y.get(lasting, http.StatusOK, "See today's answer")
}

func TestEmptyPagesSayWhatToDoNext(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, path := range emptyPaths {
		s.get(path, http.StatusOK, `<div class="empty">`, `<pre tabindex="0">benchd `)
	}
}

func TestHomeSaysWhatDidNotRun(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	nightly := sweepSource("nightly", "30 2 * * *")
	d := s.daemon("rig-1", rig["gpu"], map[string]string{"nightly": nightly, "review": sweepSource("review", "")})
	d.schedule(nightly, time.Now().AddDate(0, 0, -2))
	failed := d.submit("review", true)
	s.must(d.End(t.Context(), failed, "failed", "the build did not compile"))
	s.one(`update benchd_private.daemons set heartbeat_at = now() - interval '2 days' returning id`)

	s.get("/", http.StatusOK, "1 missed", "was due", "</span> failed</span>", "</span> offline</span>", "last heard from 2 days ago")
	s.get("/runs/"+failed, http.StatusOK, "the build did not compile", "This run has no results")

	// A command that measures beside the daemons is known by its receipts.
	scribe := newScribe(t, s.db)
	byHand := func(id string, ago time.Duration, finished bool, r receipts.Receipt) {
		run := scribe.run(id, id, time.Now().Add(-ago), 1)
		if r.Value = new(1.0); !finished {
			run.FinishedAt = nil
		}
		scribe.save(run, []receipts.Receipt{r})
	}
	busy := func(want int) {
		t.Helper()
		if got := strings.Count(s.get("/", http.StatusOK), "</span> busy</span>"); got != want {
			t.Errorf("%d devices are busy, want %d", got, want)
		}
	}
	byHand("killed", time.Hour, false, receipts.Receipt{Conditions: rig})
	byHand("ended", time.Minute, true, receipts.Receipt{Conditions: rig})
	busy(0)
	byHand("alone", time.Minute, false, receipts.Receipt{Conditions: rig})
	busy(1)
	byHand("pooled", time.Minute, false, receipts.Receipt{Conditions: receipts.Conditions{"pool": "a"}, Observations: map[string]any{"gpu_uuid": "GPU-0+GPU-1"}})
	busy(2)
}
