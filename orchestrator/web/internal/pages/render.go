package pages

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/receipts/report"
)

//go:embed templates static
var files embed.FS

// A page is the answer to a visit: a template with its Body, unless it is a
// redirection or a report to download.
type page struct {
	template string
	status   int
	Title    string
	Body     any
	// RefreshSeconds is how often a browser with scripts asks for the page again, or 0.
	RefreshSeconds int

	seeOther string
	download *report.Report
	format   report.Format
}

// A frame is a page with what the layout shows around it.
type frame struct {
	page
	Sections   []link
	Visitor    access.Token
	SignInLink string
	Zone       string
}

// To says what the visitor lacks for an action, or is nil for one who may write.
func (f frame) To(action string) *link {
	switch {
	case f.Visitor.MayWrite:
		return nil
	case f.Visitor.Name != "":
		return &link{Text: fmt.Sprintf("The token %s may only read. It takes one that may write to %s.", f.Visitor.Name, action)}
	}
	return &link{Text: "Sign in to " + action, Link: f.SignInLink}
}

// templates are parsed on first use, so that no other command pays for them.
var templates = sync.OnceValue(func() map[string]*template.Template {
	common := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		"asset": assetLink, "cut": lo.Ellipsis, "plus": func(a, b int) int { return a + b }, "times": func(a, b int) int { return a * b },
	}).ParseFS(files, "templates/*.html"))
	names, _ := fs.Glob(files, "templates/pages/*.html") // the pattern is sound
	parsed := map[string]*template.Template{}
	for _, name := range names {
		key := strings.TrimSuffix(strings.TrimPrefix(name, "templates/pages/"), ".html")
		parsed[key] = template.Must(template.Must(common.Clone()).ParseFS(files, name))
	}
	return parsed
})

func (s *Site) write(w http.ResponseWriter, r *http.Request, p page) {
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "private, no-cache")
	if access.Visitor(r.Context()).Name != "" {
		// Otherwise Back would show it after signing out.
		w.Header().Set("Cache-Control", "no-store")
	}
	if p.seeOther != "" {
		http.Redirect(w, r, p.seeOther, http.StatusSeeOther)
		return
	}
	if p.download != nil {
		mediaType := map[report.Format]string{report.JSON: "application/json", report.CSV: "text/csv; charset=utf-8"}[p.format]
		w.Header().Set("Content-Type", cmp.Or(mediaType, "text/plain; charset=utf-8"))
		_ = p.download.Write(w, p.format) // the client may have gone
		return
	}
	var drawn bytes.Buffer
	if err := templates()[p.template].Execute(&drawn, s.framed(r, p)); err != nil {
		s.config.Log.Error("a page could not be drawn", "path", r.URL.Path, "error", err)
		http.Error(w, "the page could not be drawn; the daemon's log says why", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(p.status, http.StatusOK))
	_, _ = w.Write(spelledOut(drawn.Bytes())) // the client may have gone
}

func (s *Site) framed(r *http.Request, p page) frame {
	f := frame{page: p, Visitor: access.Visitor(r.Context()), SignInLink: "/signin", Zone: time.Now().Format("MST")}
	if p.template == "signin" {
		f.SignInLink = "" // it would lead to a form that has forgotten where to go
	} else if r.Method == http.MethodGet {
		f.SignInLink = address("/signin", "next", r.URL.RequestURI())
	}
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	f.Sections = []link{{"Home", "/", first == ""}}
	for _, name := range []string{"Alerts", "Series", "Runs", "Receipts", "Compare", "Report", "Queue"} {
		f.Sections = append(f.Sections, link{name, "/" + strings.ToLower(name), first == strings.ToLower(name)})
	}
	return f
}

// spelledOut writes out, in a whole page at once so that no field is missed,
// what HTML's escaping lets through: terminal escapes, and the marks that
// would reorder the text around them.
func spelledOut(html []byte) []byte {
	hidden := func(r rune) bool {
		if r < unicode.MaxASCII {
			return r < ' ' && r != '\n' && r != '\t'
		}
		return report.Plain(string(r)) != string(r)
	}
	if !bytes.ContainsFunc(html, hidden) {
		return html
	}
	var spelled bytes.Buffer
	for _, r := range strings.ReplaceAll(string(html), "\r\n", "\n") {
		if hidden(r) {
			spelled.WriteString(report.Plain(string(r)))
		} else {
			spelled.WriteRune(r)
		}
	}
	return spelled.Bytes()
}

// downloadOf returns the report in the format that ?o= asks for, as -o would.
func (v visit) downloadOf(r report.Report) (page, error) {
	p := page{download: &r}
	if err := p.format.Set(v.param("o")); err != nil {
		return p, refuse("the format %q is not known; %v", v.param("o"), err)
	}
	return p, nil
}

func (v visit) downloads() []link {
	return []link{{Text: "Markdown", Link: v.here("o", "md")}, {Text: "CSV", Link: v.here("o", "csv")}, {Text: "JSON", Link: v.here("o", "json")}}
}

// assetVersion changes with any static file, so browsers may keep them for good.
var assetVersion = sync.OnceValue(func() string {
	hash := sha256.New()
	names, _ := fs.Glob(files, "static/*") // the pattern is sound
	for _, name := range names {
		content, _ := files.ReadFile(name) // it is embedded
		hash.Write(content)
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
})

func assetLink(name string) string { return address("/static/"+name, "v", assetVersion()) }

func serveAsset(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("v") == assetVersion() {
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	static, _ := fs.Sub(files, "static") // the name is sound
	http.ServeFileFS(w, r, static, r.PathValue("name"))
}
