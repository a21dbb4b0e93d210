package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/api"
)

const (
	largestBody = 64 << 10
	// answerTime is how long a slow client has to take an answer.
	answerTime = time.Minute
	// lookUpTime is short, so that a Postgres that hangs does not cost a scrape.
	lookUpTime = 5 * time.Second
)

func forPrograms(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/api/") || r.URL.Path == "/metrics"
}

func writes(r *http.Request) bool { return r.Method != http.MethodGet && r.Method != http.MethodHead }

// refuse answers in JSON or with a page, whichever is expected.
func (s *Server) refuse(w http.ResponseWriter, r *http.Request, status int, message string) {
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="benchd"`)
	}
	switch {
	case forPrograms(r):
		api.Refuse(w, status, message)
	case status == http.StatusUnauthorized && !writes(r):
		s.site.SignIn(w, r, status, r.URL.RequestURI(), "")
	case status == http.StatusUnauthorized:
		s.site.SignInToChange(w, r)
	default:
		s.site.Problem(w, r, status, message)
	}
}

// admit checks Host and Origin, and bounds the request's size and time.
func (s *Server) admit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		if forPrograms(r) {
			header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
			header.Set("Cache-Control", "no-store")
		}
		if err := s.config.Policy.Admit(r); err != nil {
			s.refuse(w, r, http.StatusForbidden, err.Error())
			return
		}
		if s.origins.Check(r) != nil {
			s.refuse(w, r, http.StatusForbidden, "a page of another site may not change anything here")
			return
		}
		size, patience := int64(largestBody), s.config.QueryTimeout
		if api.IsUpload(r) {
			size, patience = api.LargestUpload, api.UploadTime
		}
		if r.ContentLength > size {
			s.refuse(w, r, http.StatusRequestEntityTooLarge, fmt.Sprintf("the request has %d bytes, and the limit is %d", r.ContentLength, size))
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, size)
		// When the context ends, pgx has Postgres cancel the query.
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// authorize lets a request write if it shows a token that may, and read if the policy says so.
func (s *Server) authorize(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		session, fromCookie := credentials(r)
		token, err := access.Token{}, access.ErrUnknown
		if session != "" {
			ctx, cancel := context.WithTimeout(r.Context(), lookUpTime)
			token, err = s.keyring.Find(ctx, session)
			cancel()
		}
		r = r.WithContext(access.With(r.Context(), token))
		unknown := errors.Is(err, access.ErrUnknown)
		needed := writes(r) || s.config.Policy.Readers == access.Holders
		switch {
		case session == "" && needed:
			s.refuse(w, r, http.StatusUnauthorized, `this takes a token, which "benchd token create NAME" makes; set BENCHD_TOKEN, or send "Authorization: Bearer TOKEN"`)
		// A program is told of a bad token even where it needs none, and not only at its first write.
		case unknown && session != "" && (needed || !fromCookie):
			s.refuse(w, r, http.StatusUnauthorized, err.Error())
		case err != nil && needed && (writes(r) || token.Name == ""):
			s.refuse(w, r, http.StatusServiceUnavailable, "the token cannot be checked, since Postgres is not answering; try again")
		case writes(r) && !token.MayWrite:
			s.refuse(w, r, http.StatusForbidden, fmt.Sprintf("the token %s may only read", token.Name))
		default:
			deadline, _ := r.Context().Deadline() // admit has set one
			connection := http.NewResponseController(w)
			// Where these fail, the server's shorter limits stay.
			_ = connection.SetReadDeadline(deadline.Add(time.Second))
			_ = connection.SetWriteDeadline(deadline.Add(answerTime))
			next.ServeHTTP(w, r)
		}
	})
}

// inTurn is for the requests that may read a whole database, and take seconds.
func (s *Server) inTurn(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case s.analyses <- struct{}{}:
			defer func() { <-s.analyses }()
			next.ServeHTTP(w, r)
		case <-r.Context().Done():
			s.refuse(w, r, http.StatusServiceUnavailable, "other comparisons are taking long; try again")
		}
	})
}

// credentials returns "" if the request shows none. A cookie does not count for
// writing through the API, which can start programs.
func credentials(r *http.Request) (session access.Session, fromCookie bool) {
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return access.SessionOf(strings.TrimSpace(secret)), false
	}
	if cookie, err := r.Cookie(cookieName); err == nil && (!forPrograms(r) || !writes(r)) {
		return access.Session(cookie.Value), true
	}
	return "", false
}
