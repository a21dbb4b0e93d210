// Package pages draws benchd's web pages on the server. They need no script,
// and load nothing from another host.
package pages

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A Config connects the pages to the server that mounts them at "/". That server
// checks Host and Origin, and puts the visitor's token in the request's context.
type Config struct {
	// Store fails while Postgres is away.
	Store func(context.Context) (*store.Store, error)
	// FindToken checks a token that a form holds.
	FindToken func(context.Context, access.Session) (access.Token, error)
	// Settle, if set, finds the commands that would decide a comparison's open rows.
	Settle Settle
	Log    *slog.Logger
}

// A Settle returns, for one report, what report.Question takes under that name.
type Settle func(context.Context, *store.Store) func(receipts.Comparison) (command []string, advice string)

// A Site serves the pages.
type Site struct {
	config Config
	mux    *http.ServeMux
}

// New returns the pages.
func New(config Config) *Site {
	s := &Site{config: config, mux: http.NewServeMux()}
	for pattern, answer := range map[string]func(visit) (page, error){
		"GET /{$}":                 visit.home,
		"GET /alerts":              visit.alertList,
		"GET /alerts/{id}":         visit.alert,
		"POST /alerts/{id}":        visit.triage,
		"GET /series":              visit.seriesList,
		"GET /series/{id}":         visit.series,
		"GET /runs":                visit.runList,
		"GET /runs/{id}":           visit.run,
		"GET /receipts":            visit.receiptList,
		"GET /receipts/{id}":       visit.receipt,
		"GET /report":              visit.report,
		"GET /compare":             visit.compare,
		"GET /queue":               visit.queue,
		"GET /queue/start":         visit.startForm,
		"POST /queue/start":        visit.start,
		"POST /queue/{run}/cancel": visit.cancel,
	} {
		s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, answer) })
	}
	s.mux.HandleFunc("GET /static/{name}", serveAsset)
	s.mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		s.Problem(w, r, http.StatusNotFound, "There is no page at this address.")
	})
	return s
}

const contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func (s *Site) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

// SignIn draws the form that posts the fields "token" and "next" to /signin.
func (s *Site) SignIn(w http.ResponseWriter, r *http.Request, status int, next, problem string) {
	s.write(w, r, page{template: "signin", Title: "Sign in", status: status, Body: struct{ Next, Problem string }{next, problem}})
}

// SignInToChange answers a form that came without a good token. Signing in leads back to that form, filled in as it was.
func (s *Site) SignInToChange(w http.ResponseWriter, r *http.Request) {
	next := "/queue"
	if !strings.HasSuffix(r.URL.Path, "/cancel") {
		var kept []string
		for _, name := range []string{"sweep", "host", "base", "candidate", "base_ref", "candidate_ref", "note"} {
			kept = append(kept, name, r.FormValue(name))
		}
		next = address(r.URL.EscapedPath(), kept...)
	}
	s.SignIn(w, r, http.StatusUnauthorized, next, "You are not signed in, or your token is revoked or expired, so nothing was changed. Sign in to go back to your form.")
}

// Problem draws a page that says why a request was not served.
func (s *Site) Problem(w http.ResponseWriter, r *http.Request, status int, message string) {
	s.write(w, r, problemPage(status, message))
}

func problemPage(status int, message string) page {
	return page{template: "problem", Title: http.StatusText(status), status: status, Body: message}
}

// A visit is one request for a page.
type visit struct {
	*http.Request
	db    *store.Store
	query url.Values
	// writer is "" unless the visitor may change something.
	writer    string
	settle    Settle
	findToken func(context.Context, access.Session) (access.Token, error)
}

// A notFound is a QueryError about the thing that a page's path names.
type notFound struct{ error }

func orNotFound(err error) error {
	if isAsked(err) {
		return notFound{err}
	}
	return err
}

// isAsked reports whether an error is a fault in the request.
func isAsked(err error) bool {
	_, asked := errors.AsType[*store.QueryError](err)
	return asked
}

func (v visit) param(name string) string { return receipts.Storable(v.query.Get(name)) }

// field reads a form's field, which after signing in has come back as a parameter.
func (v visit) field(name string) string { return receipts.Storable(v.FormValue(name)) }

func (v visit) named(wildcard string) string { return receipts.Storable(v.PathValue(wildcard)) }

func (s *Site) serve(w http.ResponseWriter, r *http.Request, answer func(visit) (page, error)) {
	v := visit{Request: r, query: r.URL.Query(), writer: access.Writer(r.Context()), settle: s.config.Settle, findToken: s.config.FindToken}
	if r.Method == http.MethodPost && v.writer == "" {
		s.Problem(w, r, http.StatusForbidden, "A change needs a token that may write. Sign in, and try again.")
		return
	}
	var err error
	if v.db, err = s.config.Store(r.Context()); err != nil {
		s.Problem(w, r, http.StatusServiceUnavailable, err.Error())
		return
	}
	p, err := answer(v)
	_, missing := errors.AsType[notFound](err)
	switch {
	case err == nil:
		s.write(w, r, p)
	case missing:
		s.Problem(w, r, http.StatusNotFound, err.Error())
	case isAsked(err):
		s.Problem(w, r, http.StatusBadRequest, err.Error())
	case r.Context().Err() != nil:
		s.Problem(w, r, http.StatusGatewayTimeout, "The answer took too long. Narrow the selector, or give benchd serve a longer --query-timeout.")
	default:
		s.config.Log.Error("a page failed", "path", r.URL.Path, "error", err)
		s.Problem(w, r, http.StatusServiceUnavailable, "Postgres did not answer. The daemon's log says why.")
	}
}
