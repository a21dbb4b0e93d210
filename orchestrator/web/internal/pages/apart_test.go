package pages_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/benchd-dev/benchd/receipts"
)

// These differ only at their ends, which is where an ellipsis would go.
const (
	longName  = "Madeup-K2-7B-A3B-Instruct-2507-Uncensored-Abliterated-Distill-Thinking-imatrix-v"
	longGPU   = "Made-up Workstation Graphics 6000 Max-Q Edition (MADEUP GFX1151), "
	withComma = "Vulkan,BLAS"
)

var longNamePaths = map[string]string{
	"home": "/", "series-list": "/series", "series-search": "/series?q=k2-7b", "runs": "/runs", "receipts": "/receipts", "run": "/runs/review",
	"compare-form": "/compare", "compare": "/compare?base=Q8_0&candidate=Q4_K_M&where=ROCm", "compare-builds": "/compare?base=build=old&candidate=build=new",
}

// withLongNames stores undated imports from three backends, and then a run of two builds of which "new" is slower.
func (s *site) withLongNames() *site {
	for i, backend := range []string{"CUDA", "ROCm", withComma} {
		var all []receipts.Receipt
		for _, cell := range []string{"1 Q8_0 pp512", "1 Q8_0 tg128", "1 Q4_K_M pp512", "1 Q4_K_M tg128", "2 Q8_0 tg128", "2 Q4_K_M tg128"} {
			parts := strings.Fields(cell)
			all = append(all, receipts.Receipt{Value: new(100.0), Conditions: receipts.Conditions{
				"model": longName + parts[0], "quant": parts[1], "test": parts[2], "gpu": fmt.Sprint(longGPU, i), "backends": backend, "build": fmt.Sprint("b", 999+i),
			}})
		}
		s.importResults(fmt.Sprintf("results/box-%d/bench.jsonl", i), "", all...)
	}
	scribe := newScribe(s.TB, s.db)
	var all []receipts.Receipt
	for round := 1; round <= 5; round++ {
		for _, model := range []string{"1", "2"} {
			for i, build := range []string{"new", "old"} {
				all = append(all, receipts.Receipt{
					Round: new(round), Lane: build, Value: scribe.noisy(80+20*float64(i), 0.002),
					Conditions: llama("Q6_K", "tg128", "on").With(receipts.Conditions{"model": longName + model, "build": build}),
				})
			}
		}
	}
	scribe.save(scribe.run("review", "review", time.Now().Add(-time.Hour), 5), all)
	return s
}

func TestLongNames(t *testing.T) {
	t.Parallel()
	s := newSite(t).withLongNames()
	b := s.browser()
	for name, test := range map[string]func(tab){"rows read differently": readRows, "words search": searchByWords, "choosing a comparison": chooseAComparison} {
		t.Run(name, func(t *testing.T) { test(tab{s.in(t), b.ctx}) })
	}
}

func readRows(b tab) {
	for _, path := range longNamePaths {
		b.open(path)
		for _, width := range []int64{smallPhoneWidth, phoneWidth, desktopWidth} {
			b.become(width, "light")
			b.checkLayout()
		}
	}
	b.open("/series")
	b.shows("table", longName+"1", longName+"2", longGPU+"2", "ROCm", withComma)
	b.open("/series?backends=ROCm")
	b.shows(".shared", longGPU+"1", "ROCm")
	b.follow(click(`.actions a[href^="/report"]`))
	b.shows("main", "Q4_K_M", "Q8_0")
	b.open("/runs")
	b.shows("table", "box-1/bench.jsonl", longName+"2", longGPU+"1", "ROCm")

	// The two builds' series have the same conditions.
	b.open("/series/" + b.one(`select series::text from benchd.receipts where lane = 'new' limit 1`))
	b.follow(click(`.actions a[href^="/receipts"]`))
	if rows := evaluate[int](b, `document.querySelectorAll("tbody tr").length`); rows != 5 {
		b.Errorf("the series' link lists %d receipts, want 5", rows)
	}
}

func searchByWords(b tab) {
	for path, want := range map[string]int{
		"/series?q=k2-7b": 22, "/series?q=rocm+q8_0": 3, "/series?q=backends=" + withComma: 6, "/series?q=" + withComma + ",test=pp*": 2,
		"/receipts?q=b999": 6, "/runs?q=box-2": 1, "/runs?q=gfx1151": 3, "/runs?q=K2-7B+rocm": 1, "/runs?q=k2-7b": 4,
	} {
		if got := strings.Count(b.get(path, http.StatusOK), "<tr><td"); got != want {
			b.Errorf("%s has %d rows, want %d", path, got, want)
		}
	}
	b.get("/series?q=k2-7b", http.StatusOK, "is read as model=*K2-7B*")
}

func chooseAComparison(b tab) {
	b.open("/compare")
	b.follow(click(`.examples a[href*="build"]`))
	b.shows("main h2", "build=new against build=old: slower")
	b.follow(click(".swap"), click(".sides .primary"))
	b.shows("main h2", "build=old against build=new: faster")

	b.open("/compare")
	const sides = `[...document.querySelectorAll(".sides select")].map(menu => menu.value).join(" ")`
	if got := evaluate[string](b, sides); got != "build=old build=new" {
		b.Errorf("the menus begin at %s", got)
	}
	b.follow(chromedp.SetValue(chromedp.CSS("select[name=vary]"), "backends"))
	b.follow(chromedp.SetValue(chromedp.CSS("select[name=base]"), "backends=ROCm"), chromedp.SetValue(chromedp.CSS("select[name=candidate]"), `backends=Vulkan\,BLAS`),
		click(".sides .primary"))
	b.shows("main h2", "Vulkan", "against backends=ROCm")

	for query, says := range map[string]string{
		"base=b999&candidate=b1000":                                                                  "build=b1000 against build=b999",
		"base=q8_0&candidate=Q4_K_M&margin=3%25":                                                     "margin is ±3%",
		"base=ROCm&candidate=" + withComma:                                                           `backends=Vulkan\,BLAS against backends=ROCm`,
		"base=backends=ROCm&candidate=backends=" + withComma:                                         `backends=Vulkan\,BLAS against backends=ROCm`,
		"base=" + url.QueryEscape(longGPU+"0") + "&candidate=" + url.QueryEscape("gpu="+longGPU+"1"): "1 against gpu=Made-up",
	} {
		b.get("/compare?"+query, http.StatusOK, says)
	}
	b.get("/compare?base=b999&candidate=b100", http.StatusBadRequest, "may mean", "candidate=build=b1000", "candidate=build=b1001")
}

func TestAMenuSaysThatItIsCut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	var all []receipts.Receipt
	for i := range 501 {
		all = append(all, receipts.Receipt{Value: new(1.0), Conditions: receipts.Conditions{"test": fmt.Sprintf("op%03d", i)}})
	}
	s.importResults("ops.jsonl", "", all...)
	s.get("/series", http.StatusOK, "Only 500 are listed; type test=")
	s.get("/series?test=op500", http.StatusOK, `<option value="op500" selected>`)
}
