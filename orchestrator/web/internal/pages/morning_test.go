package pages_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
)

// importResults reads receipts as "benchd import" would from a file of JSON lines.
func (s *site) importResults(file, sweep string, all ...receipts.Receipt) {
	s.Helper()
	var lines bytes.Buffer
	for _, r := range all {
		line := map[string]any{"conditions": r.Conditions, "status": cmp.Or(r.Status, receipts.OK), "value": r.Value, "measured_at": r.MeasuredAt, "run": r.Run, "reason": r.Reason}
		line["observations"] = r.Observations
		s.must(json.NewEncoder(&lines).Encode(line))
	}
	_, err := s.db.Import(s.Context(), formats.NewReader(&lines, formats.Options{Name: file, Sweep: sweep}).Records())
	s.must(err)
}

func TestImportedNightsCountInTheMorning(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.importResults("old.jsonl", "", receipts.Receipt{Value: new(7.0), Conditions: receipts.Conditions{"test": "old"}})
	s.get("/", http.StatusOK, "No sweep ran", "the latest import has no date")
	for _, path := range []string{"/runs", "/series", "/series/" + s.one(`select series::text from benchd.receipts`)} {
		if page := s.get(path, http.StatusOK, "undated"); strings.Contains(page, "just now") || strings.Contains(page, time.Now().Format("2006-01-02")) {
			t.Errorf("%s dates an undated import", path)
		}
	}

	for host, sweep := range map[string]string{"a": "", "b": "ci", "c": "ci"} {
		for ago := 8; ago >= 0; ago-- {
			at := time.Now().AddDate(0, 0, -ago).Add(-2 * time.Hour)
			for i, test := range []string{"pp512", "tg128"} {
				// Each file is a run, and the one that fails is not the night's last.
				r := receipts.Receipt{Value: new(100.0), MeasuredAt: new(at.Add(time.Duration(i) * time.Minute)), Conditions: receipts.Conditions{"host": host, "test": test}}
				if ago == 0 && host != "c" && i == 0 {
					r.Status, r.Reason, r.Value = receipts.Failed, "it crashed", nil
				}
				s.importResults(fmt.Sprint(host, ago, test, ".jsonl"), sweep, r)
			}
		}
	}
	home := s.get("/", http.StatusOK, "6 runs", "2 with trouble", "Imported results", ">ci<")
	if failed, ok := strings.Count(home, "</span> failed</span>"), strings.Count(home, "</span> ok</span>"); failed != 2 || ok != 1 {
		t.Errorf("%d sweeps are failed and %d ok, want 2 and 1", failed, ok)
	}
	if list := s.get("/series", http.StatusOK, "last good: 100"); strings.Count(list, "</span> failing</span>") != 2 {
		t.Errorf("two series should be failing:\n%s", list)
	}
}

func TestAnImportedNightThatOmitsATestIsNotOK(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// Each host has its nights, oldest first, and each letter is a test.
	hosts := []struct{ name, nights, state string }{
		{"whole", "ab ab ab", "ok"},
		{"tonight", "ab ab a", "tests missing"},
		{"thrice", "ab ab a a a", "tests missing"},
		{"alerted", "ab ab a a a a", "ok"},
		{"mended", "ab ab a ab", "ok"},
		{"once", "a ab a", "ok"},
		{"grown", "a a ab", "ok"},
		{"unrelated", "ab ab c", "ok"},
	}
	for _, host := range hosts {
		nights := strings.Fields(host.nights)
		for i, night := range nights {
			for j, test := range night {
				at := time.Now().AddDate(0, 0, i+1-len(nights)).Add(time.Duration(j-3) * time.Hour)
				s.importResults("night.jsonl", "ci", receipts.Receipt{Value: new(1.0), MeasuredAt: &at, Conditions: receipts.Conditions{"host": host.name, "test": string(test)}})
			}
		}
	}
	home := s.get("/?sweeps=all", http.StatusOK, "2 with trouble")
	for _, host := range hosts {
		before, _, found := strings.Cut(home, ">"+host.name+" · started")
		if row := before[strings.LastIndex(before, "<li>")+1:]; !found || !strings.Contains(row, "</span> "+host.state+"</span>") {
			t.Errorf("%s is not %s:\n%s", host.name, host.state, row)
		}
	}
}

func TestOneFileOfSeveralHostsIsJudgedHostByHost(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	now := time.Now()
	result := func(host, test string, daysAgo int, value float64) receipts.Receipt {
		return receipts.Receipt{Value: new(value), MeasuredAt: new(now.AddDate(0, 0, -daysAgo)), Conditions: receipts.Conditions{"host": host, "test": test}}
	}
	failure := func(host, test, observed string) receipts.Receipt {
		r := result(host, test, 0, 0)
		r.Status, r.Reason, r.Value, r.Observations = receipts.Failed, "it crashed", nil, map[string]any{observed: true}
		return r
	}
	all := []receipts.Receipt{
		failure("blind", "", "tests_unknown"), failure("retried", "tg1", "retried"), result("retried", "tg1", 0, 9), result("zero", "tg1", 0, 0), result("withdrawn", "tg1", 0, 9),
	}
	// A file is split by host unless it names its run.
	for i := range all {
		all[i].Run = "tonight"
	}
	for days := 3; days > 0; days-- {
		all = append(all, result("blind", "tg1", days, 8), result("zero", "tg1", days, 7))
	}
	s.importResults("nights.jsonl", "", all...)
	_, err := s.db.Retract(t.Context(), receipts.Selector{receipts.Is("host", "withdrawn")}, "the fan was off", "test")
	s.must(err)
	_, err = tracking.Check(t.Context(), s.db, tracking.Options{})
	s.must(err)

	home := s.get("/", http.StatusOK, "1 run<", "1 with trouble")
	for host, state := range map[string]string{"retried": "ok", "zero": "failed", "withdrawn": "retracted", "blind": "failed"} {
		before, _, found := strings.Cut(home, ">"+host+" · started")
		if row := before[strings.LastIndex(before, "<li>")+1:]; !found || !strings.Contains(row, "</span> "+state+"</span>") {
			t.Errorf("%s is not %s:\n%s", host, state, row)
		}
	}
	s.get("/series", http.StatusOK, "last good: 7", "last good: 8")
	s.get("/runs/"+s.one(`select run from benchd.receipts where value = 0`), http.StatusOK, "blind, retried and 2 more", "it measured 0")
}

func TestAnOldOKDoesNotStandForARunThatNeverBegan(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	source := sweepSource("nightly", "* * * * *")
	d := s.daemon(rig["host"], rig["gpu"], map[string]string{"nightly": source})
	d.report(nil)
	scribe := newScribe(t, s.db)
	scribe.save(scribe.run("before", "nightly", time.Now().Add(-36*time.Hour), 1), []receipts.Receipt{{Value: new(1.0), Conditions: rig}})
	d.schedule(source, time.Now().Add(-2*time.Minute))
	d.schedule(source, time.Now())
	tick := s.one(`select run from benchd.queue`)
	sweepIs := func(state string, texts ...string) {
		t.Helper()
		_, row, _ := strings.Cut(s.get("/", http.StatusOK, texts...), `id="sweeps"`)
		if row, _, _ = strings.Cut(row, `class="days"`); !strings.Contains(row, "</span> "+state+"</span>") {
			t.Errorf("the sweep is not %s:\n%s", state, row)
		}
	}
	sweepIs("queued", "No sweep ran", "1 not begun")
	s.one(`update benchd_private.jobs set submitted_at = now() - interval '12 hours' returning run`)
	sweepIs("overdue", "queued 12 hours ago")
	s.must(d.Cancel(t.Context(), tick, "laptop"))
	sweepIs("cancelled", "No sweep ran", "1 cancelled")

	begun := d.submit("nightly", true)
	run := scribe.run(begun, "nightly", time.Now(), 2)
	run.FinishedAt = nil
	scribe.save(run, []receipts.Receipt{{Value: new(2.0), Conditions: rig}})
	s.must(d.Cancel(t.Context(), begun, "desktop"))
	s.must(d.End(t.Context(), begun, queue.Cancelled, ""))
	sweepIs("cancelled", "1 run", "2 cancelled")
	for path, says := range map[string]string{"/": "cancelled", "/runs": "cancelled", "/runs/" + begun: "cancelled by desktop", "/queue": "cancelled by laptop"} {
		if page := s.get(path, http.StatusOK, says); strings.Contains(page, "interrupted") || strings.Contains(page, "trouble") {
			t.Errorf("%s takes a cancellation for a fault", path)
		}
	}
}
