package pages_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

var screenshots = flag.String("screenshots", "", "a `folder` for pictures of every page: light, dark and on a phone")

var refusedByServer = regexp.MustCompile(`responded with a status of 40[019]`)

// A tab is real Chromium on a site. Anything that a page writes to its console fails the test.
type tab struct {
	*site
	ctx context.Context
}

func (s *site) browser() tab {
	s.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WindowSize(desktopWidth, 800),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	// This is Chromium without its window's own interface, which costs more than the pages do.
	// Debian's script for it does not exec, so killing that would leave the browser running.
	if shell, err := exec.LookPath("/usr/lib/chromium/chromium-headless-shell"); err == nil {
		options = append(options, chromedp.ExecPath(shell))
	}
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // as root it does not start otherwise
	}
	limited, stop := context.WithTimeout(context.Background(), 8*time.Minute)
	allocator, stopAllocator := chromedp.NewExecAllocator(limited, options...)
	ctx, stopTab := chromedp.NewContext(allocator)
	var listening sync.WaitGroup
	s.Cleanup(func() {
		stopTab()
		stopAllocator()
		stop()
		listening.Wait()
	})
	if err := chromedp.Do(ctx); err != nil {
		s.Fatalf(`Chromium does not start; "deployments/tools.sh test" installs it: %v`, err)
	}
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			// Chromium itself reports a status of 4xx, which the test that expects one checks.
			if message.Type != chromedp.ConsoleDebug && !refusedByServer.MatchString(message.String()) {
				s.Errorf("in the console of %s: %s", message.URL, message)
			}
		}
	})
	return tab{s, ctx}
}

func perform[T any](b tab, action chromedp.Action[T]) T {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	b.must(err)
	return result
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	perform(b, chromedp.Steps(steps...))
}

func (b tab) open(path string) {
	b.Helper()
	b.follow(chromedp.Navigate(b.url + strings.TrimPrefix(path, b.url)))
}

// follow does something that leads to another page, and waits for that page.
func (b tab) follow(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	b.followTo(http.StatusOK, steps...)
}

func (b tab) followTo(status int, steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	response, err := chromedp.RunResponse(ctx, steps...)
	b.must(err)
	if int(response.Status) != status {
		b.Fatalf("%s: status %d", response.URL, response.Status)
	}
}

func click(selector string) chromedp.Action[chromedp.Void] {
	return chromedp.Click(chromedp.CSS(selector))
}

func evaluate[T any](b tab, script string) T {
	b.Helper()
	return perform(b, chromedp.Evaluate[T](script))
}

// shows checks the text that a reader sees in an element.
func (b tab) shows(selector string, texts ...string) {
	b.Helper()
	seen := evaluate[string](b, fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector))
	for _, text := range texts {
		if !strings.Contains(seen, text) {
			b.Errorf("%s of %s lacks %q:\n%s", selector, b.path(), text, seen)
		}
	}
}

func (b tab) path() string {
	b.Helper()
	return strings.TrimPrefix(perform(b, chromedp.Location()), b.url)
}

func (b tab) signIn(next string) {
	b.Helper()
	b.open("/signin?next=" + next)
	b.follow(chromedp.SendKeys(chromedp.CSS("input[name=token]"), token+"\r"))
}

func (b tab) become(width int64, scheme string) {
	b.Helper()
	b.do(chromedp.EmulateViewport(width, 800))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	b.must(err)
}

const desktopWidth, phoneWidth, smallPhoneWidth = 1280, 390, 320

func (b tab) await(condition string) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); !evaluate[bool](b, condition); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("on %s, this never came true: %s", b.path(), condition)
		}
	}
}

// checkLayout looks for what would keep a page from a phone or a screen reader.
func (b tab) checkLayout() {
	b.Helper()
	faults := evaluate[[]string](b, `Object.entries({
		"it is wider than the screen": document.documentElement.scrollWidth > innerWidth,
		"a cell's text is cut": [...document.querySelectorAll("td")].some(td => td.scrollWidth > td.clientWidth + 1),
		"a value or a state is off the screen": [...document.querySelectorAll("td.number, td .badge")].some(e => e.getBoundingClientRect().right > innerWidth),
		"two rows read the same": [...document.querySelectorAll("tbody")].some(body => new Set([...body.rows].map(row => row.innerText)).size < body.rows.length),
		"it has no single h1": document.querySelectorAll("h1").length !== 1,
		"a field has no label": [...document.querySelectorAll("input:not([type=hidden]), select, textarea")].some(field => !field.labels.length),
		"a link has no name": [...document.querySelectorAll("a[href], button")].some(a => !a.textContent.trim() && !a.ariaLabel),
		"an axis has no title": [...document.querySelectorAll(".x-title, .y-title")].some(title => !title.textContent),
		"its colours ignore the scheme":
			matchMedia("(prefers-color-scheme: dark)").matches !== getComputedStyle(document.body).color.match(/\d+/)[0] > 128,
	}).filter(([, found]) => found).map(([fault]) => fault)`)
	if faults = append(faults, b.overlaps()...); len(faults) > 0 {
		b.Errorf("%s at %d px: %s", b.path(), evaluate[int](b, "innerWidth"), strings.Join(faults, "; "))
	}
}

// overlaps names the texts of charts that lie on one another.
func (b tab) overlaps() []string {
	b.Helper()
	return evaluate[[]string](b, `[...document.querySelectorAll("svg text")].map(e => [e.textContent, e.getBoundingClientRect()]).flatMap(([one, a], i, all) =>
		all.slice(0, i).filter(([, b]) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom).map(([other]) => one + " lies on " + other))`)
}

func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("it takes pictures only with -screenshots FOLDER")
	}
	y := newYear(t)
	for prefix, subject := range map[string]struct {
		*site
		paths map[string]string
	}{"year": {y.site, y.paths()}, "empty": {newSite(t), emptyPaths}, "long": {newSite(t).withLongNames(), longNamePaths}} {
		b := subject.browser()
		b.signIn("/")
		for name, path := range subject.paths {
			b.open(path)
			for _, look := range []struct {
				name, scheme string
				width        int64
			}{{"light", "light", desktopWidth}, {"dark", "dark", desktopWidth}, {"phone", "light", phoneWidth}, {"phone-dark", "dark", smallPhoneWidth}} {
				b.become(look.width, look.scheme)
				picture := perform(b, chromedp.FullScreenshot(100))
				b.must(os.WriteFile(filepath.Join(*screenshots, prefix+"-"+name+"-"+look.name+".png"), picture, 0o600))
			}
		}
	}
}
