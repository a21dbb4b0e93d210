package pages_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/benchd-dev/benchd/orchestrator/web/internal/pages"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// madeUp has three launches of a cell.
func madeUp(metric string, value float64, conditions receipts.Conditions) (all []receipts.Receipt) {
	for _, luck := range []float64{0.99, 1, 1.01} {
		all = append(all, receipts.Receipt{Run: "r", Status: receipts.OK, Metric: metric, Better: receipts.Higher, Value: new(value * luck), Conditions: conditions})
	}
	return all
}

func TestAPublishedReportOpensFromDisk(t *testing.T) {
	t.Parallel()
	var depths, ladder, loads []receipts.Receipt
	for i, quant := range []string{"F16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q4_K_M", "Q4_K_S", "IQ4_XS", "Q3_K_M", "IQ2_XXS"} {
		n := float64(i)
		ladder = append(ladder, madeUp(receipts.TokensPerSecond, 40+9*n, receipts.Conditions{"quant": quant, "test": "tg128", "model_size": fmt.Sprint(int(16e9 / (1 + n)))})...)
		ladder = append(ladder, madeUp(receipts.KLDivergence, n*n*n/1e3, receipts.Conditions{"quant": quant})...)
		depths = append(depths, madeUp(receipts.TokensPerSecond, []float64{100 - 7*n, 85 - 2*n}[i%2], receipts.Conditions{"test": fmt.Sprint("tg64@d", 8192*(i/2)), "build": []string{"master", "<b>&branch"}[i%2]})...)
		for _, metric := range report.ServingMetrics() {
			loads = append(loads, madeUp(metric, map[bool]float64{true: 900 - 800/(1+n), false: 20 + n*n}[metric == "output_tok_per_sec"], receipts.Conditions{"users": fmt.Sprint(1 << i)})...)
		}
	}
	b, folder := newSite(t).browser(), t.TempDir()
	if *screenshots != "" {
		folder = *screenshots
	}
	for name, r := range map[string]report.Report{
		"depths": report.OfRun(receipts.Run{ID: "r"}, depths), "ladder": report.OfRun(receipts.Run{ID: "r"}, ladder), "loads": report.OfRun(receipts.Run{ID: "r"}, loads),
		"verdicts": report.Comparisons(report.Question{Base: "a", Candidate: "b"}, []receipts.Comparison{{
			Conditions: receipts.Conditions{"test": "tg64"}, Metric: receipts.TokensPerSecond, Verdict: receipts.Faster, MarginPct: 2, DeltaPct: new(5.0), CILowPct: new(3.0), CIHighPct: new(7.0),
		}}),
	} {
		for _, format := range []report.Format{report.SVG, report.HTML} {
			var text bytes.Buffer
			path := filepath.Join(folder, name+"."+string(format))
			b.must(pages.Publish(&text, r, format))
			b.must(os.WriteFile(path, text.Bytes(), 0o600))
			b.do(chromedp.Navigate("file://" + path))
			for width, scheme := range map[int64]string{320: "light", phoneWidth: "dark", desktopWidth: "light"} {
				if b.become(width, scheme); format == report.HTML {
					b.checkLayout()
				}
				if overlaps := b.overlaps(); len(overlaps) > 0 || !evaluate[bool](b, `!!document.querySelector("use") && !document.querySelector("parsererror, b")`) {
					t.Errorf("%s at %d px has no chart, or overlaps: %v", path, width, overlaps)
				}
				if *screenshots != "" {
					b.must(os.WriteFile(fmt.Sprint(path, width, ".png"), perform(b, chromedp.FullScreenshot(100)), 0o600))
				}
			}
		}
	}
}

func TestAnSVGNamesAChartInWhichNothingWorked(t *testing.T) {
	t.Parallel()
	var all []receipts.Receipt
	for _, size := range []string{"1", "2", "4"} {
		all = append(all, madeUp(receipts.TokensPerSecond, 10, receipts.Conditions{"size": size, "test": "a"})...)
		all = append(all, receipts.Receipt{Run: "r", Status: receipts.Failed, Metric: receipts.TokensPerSecond, Conditions: receipts.Conditions{"size": size, "test": "b"}})
	}
	var text bytes.Buffer
	if err := pages.Publish(&text, report.OfRun(receipts.Run{ID: "r"}, all), report.SVG); err != nil || !bytes.Contains(text.Bytes(), []byte("no chart of t/s against size: test=b")) {
		t.Errorf("the failures are not named: %v", err)
	}
}
