package pages_test

import (
	"encoding/csv"
	"encoding/json"
	"html"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts"
)

// odd would be a formula in a spreadsheet, markup in HTML, SVG and an
// attribute, a colour in a terminal, and reversed text everywhere.
const (
	odd      = "=cmd()\"'></title></pre><script>console.error(1)</script><i id=odd>\x1b[31m\u202e,*"
	oddShown = `=cmd()"'></title></pre><script>console.error(1)</script><i id=odd>\x1b[31m\u202e,*`
)

// withOddText stores odd in every field that a user can fill, and returns the pages that show it.
func withOddText(s *site) (paths []string) {
	scribe := newScribe(s.TB, s.db)
	store := func(id string, ago int, fill func(add func(value float64, conditions receipts.Conditions))) {
		var all []receipts.Receipt
		fill(func(value float64, conditions receipts.Conditions) {
			all = append(all, receipts.Receipt{
				Round: new(1), Label: odd, Note: odd, Warnings: []string{odd}, Value: scribe.noisy(value, 0.002), Samples: []float64{value, value},
				Command: []string{odd}, Stdout: odd, Stderr: odd, Observations: map[string]any{odd: odd, "intensity": 1, "tflops": 1, "gb_per_sec": 1000},
				Conditions: receipts.Conditions{"test": odd, "model": odd, "host": odd, "gpu": odd, "tag": odd, "model_size": "1000"}.With(conditions),
			})
		})
		run := scribe.run(id, odd, scribe.lastNight.AddDate(0, 0, -ago), 1)
		run.Host, run.Note, run.Source, run.Command = odd, odd, odd, []string{odd}
		scribe.save(run, all)
	}
	store("attention", 40, func(add func(float64, receipts.Conditions)) {
		add(1, receipts.Conditions{"attention": odd, "kv_len": "512", "precision": odd})
		add(1, receipts.Conditions{"attention": odd, "kv_len": "512", "precision": "fp16"})
	})
	for ago := 29; ago >= 0; ago-- {
		store(nightlyRun(ago)+odd, ago, func(add func(float64, receipts.Conditions)) {
			level, build := 100.0, "old"
			if ago < 8 {
				level, build = 80, odd
			}
			for _, quant := range []string{odd, "Q8_0"} {
				add(level, receipts.Conditions{"quant": quant, "build": build})
			}
		})
	}
	alert := s.check()
	_, _, err := s.fetch("/alerts/"+alert, token, url.Values{"state": {"confirmed"}, "note": {odd}})
	s.must(err)

	d := s.daemon(odd, odd, map[string]string{"served": sweepSource("served", "")})
	ended, running := d.submit("served", true), d.submit("served", true)
	s.must(d.End(s.Context(), ended, "failed", odd))
	d.report(map[string]string{running: odd})

	newest := `from benchd.receipts where quant <> 'Q8_0' order by measured_at desc limit 1`
	return []string{
		"/", "/alerts", "/alerts/" + alert, "/series", "/series/" + s.one(`select series::text `+newest), "/runs", "/runs/attention",
		"/runs/" + url.PathEscape(nightlyRun(0)+odd), "/runs/" + ended, "/receipts", "/receipts/" + s.one(`select id `+newest), "/queue",
		"/compare", "/compare?base=quant=Q8_0&candidate=quant==cmd*",
	}
}

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	paths := withOddText(s)
	b := s.browser()
	b.become(phoneWidth, "light")
	tried := map[string]bool{}
	for _, path := range paths {
		b.open(path)
		b.checkLayout()
		if evaluate[bool](b, `document.scripts.length !== 1 || document.getElementById("odd") !== null`) {
			t.Errorf("%s took a label for markup", path)
		}
		// A selector has * for what it cannot hold.
		if start, _, _ := strings.Cut(oddShown, `\x1b`); !strings.Contains(evaluate[string](b, `document.body.textContent`), map[bool]string{true: start, false: oddShown}[path == "/compare"]) {
			t.Errorf("%s does not show the label", path)
		}
		body := s.get(path, http.StatusOK)
		if strings.ContainsAny(body, "\x1b\u202e") {
			t.Errorf("%s holds an escape", path)
		}
		// Links are made from the same text, and have to lead somewhere.
		for _, found := range hrefs.FindAllStringSubmatch(body, -1) {
			if target := html.UnescapeString(found[1]); !tried[target] && (strings.Contains(target, "q=") || strings.HasPrefix(target, "/compare?")) {
				tried[target] = true
				s.get(target, http.StatusOK)
			}
		}
	}

	// What a visitor types comes back in the form and in the complaint.
	typed, _, _ := strings.Cut(odd, "\x1b")
	for _, path := range []string{"/series?q=", "/receipts?model=", "/runs?q=", "/runs/", "/compare?candidate=x&base=", "/signin?next=/"} {
		_, body, err := s.fetch(path+url.QueryEscape(typed), "", nil)
		if err != nil || strings.Contains(body, "<i id=odd>") || strings.Contains(body, "<script>") || !strings.Contains(body, "cmd()") {
			t.Errorf("%s (%v):\n%s", path, err, body)
		}
	}

	comparison := paths[len(paths)-1]
	if markdown := s.get(comparison+"&o=md", http.StatusOK, "&lt;script&gt;"); strings.ContainsAny(markdown, "\x1b\u202e") || strings.Contains(markdown, "<script>") {
		t.Errorf("Markdown:\n%s", markdown)
	}
	records, err := csv.NewReader(strings.NewReader(s.get(comparison+"&o=csv", http.StatusOK, "'=cmd()"))).ReadAll()
	s.must(err)
	for _, field := range records[1] {
		if strings.HasPrefix(field, "=") || strings.Contains(field, "\x1b") {
			t.Errorf("a field of the CSV is %q", field)
		}
	}
	var rows []receipts.Comparison
	if s.must(json.Unmarshal([]byte(s.get(comparison+"&o=json", http.StatusOK)), &rows)); rows[0].Conditions["model"] != odd {
		t.Errorf("JSON has %q", rows[0].Conditions["model"])
	}
}

func TestTheLeastAndTheMostExtremeReceiptsAreDrawn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	scribe := newScribe(t, s.db)
	for i, value := range []float64{0, -1e60, 1e-60, 1e60} {
		run := receipts.Run{ID: nightlyRun(i), Kind: receipts.ImportedRun, StartedAt: time.Now()}
		r := receipts.Receipt{Run: run.ID, Value: &value, Samples: []float64{value}, Telemetry: []receipts.Reading{{}}}
		s.must(r.Seal())
		s.must(s.db.Save(t.Context(), receipts.Batch{Run: run, Receipts: []receipts.Receipt{r}}))
	}
	scribe.save(scribe.run("failed", "failed", time.Now(), 1), []receipts.Receipt{{Status: receipts.Failed, Conditions: receipts.Conditions{"test": "t"}}})

	seen := map[string]bool{}
	for paths := []string{"/"}; len(paths) > 0; paths = paths[1:] {
		status, body, err := s.fetch(paths[0], "", nil)
		if err != nil || status >= 500 || status == http.StatusNotFound || strings.Contains(body, "NaN") || strings.Contains(body, "Inf") {
			t.Errorf("%s: status %d (%v):\n%s", paths[0], status, err, body)
		}
		for _, found := range hrefs.FindAllStringSubmatch(body, -1) {
			if target := html.UnescapeString(found[1]); !seen[target] && !strings.HasPrefix(target, "/signin") && !strings.HasPrefix(target, "/alerts?") {
				seen[target], paths = true, append(paths, target)
			}
		}
	}
}
