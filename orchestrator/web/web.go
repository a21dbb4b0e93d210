// Package web is the daemon's HTTP server: the pages, the API, the metrics and
// the probes, behind one check of who is asking.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/api"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/metrics"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/pages"
	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	// connections are the server's own, so that readers never hold up a run.
	connections = 8
	// mostAnalyses leaves connections for the other pages and for tokens, however many comparisons are asked for.
	mostAnalyses = connections / 2
	// DefaultQueryTimeout is how long a request may take, uploads apart.
	DefaultQueryTimeout = 15 * time.Second
	largestHeader       = 64 << 10
)

// Config is what a server is made of.
type Config struct {
	Listen string
	Policy access.Policy
	// WriteToken and ReadToken, if set, are good besides the database's tokens.
	WriteToken, ReadToken string
	// CertFile and KeyFile, if set, turn on TLS.
	CertFile, KeyFile string
	QueryTimeout      time.Duration
	// Probes serves /healthz and /readyz.
	Probes  http.Handler
	Version string
	Settle  pages.Settle
	Log     *slog.Logger
}

// A Server answers from the moment it listens, with or without a database.
type Server struct {
	config  Config
	db      atomic.Pointer[store.Store]
	keyring *access.Keyring
	origins http.CrossOriginProtection
	site    *pages.Site
	http    *http.Server
	// analyses holds a place for each comparison or search for steps under way.
	analyses chan struct{}
}

// New checks a configuration, and returns a server that is not yet listening.
func New(config Config) (s *Server, err error) {
	if config.Policy, err = config.Policy.ForAddress(config.Listen); err != nil {
		return nil, err
	}
	s = &Server{config: config, analyses: make(chan struct{}, mostAnalyses)}
	s.keyring = &access.Keyring{Store: s.store}
	if config.WriteToken != "" {
		err = s.keyring.Add("BENCHD_TOKEN", config.WriteToken, true)
	}
	if config.ReadToken != "" && err == nil {
		err = s.keyring.Add("BENCHD_READ_TOKEN", config.ReadToken, false)
	}
	if err != nil {
		return nil, err
	}
	s.site = pages.New(pages.Config{Store: s.store, FindToken: s.keyring.Find, Settle: config.Settle, Log: config.Log})
	s.http = &http.Server{
		Handler: s.routes(), MaxHeaderBytes: largestHeader, ErrorLog: slog.NewLogLogger(config.Log.Handler(), slog.LevelWarn),
		// A request that is let in gets deadlines of its own.
		ReadTimeout: 10 * time.Second, WriteTimeout: 20 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	if config.CertFile != "" || config.KeyFile != "" {
		// Reading them for each connection lets a renewed certificate take over.
		load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
			return &pair, err
		}
		if _, err := load(nil); err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key have to name a certificate and its key, in PEM: %w", err)
		}
		s.http.TLSConfig = &tls.Config{GetCertificate: load}
	}
	return s, nil
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	// A kubelet or a load balancer has no token, and knows no name.
	mux.Handle("/healthz", s.config.Probes)
	mux.Handle("/readyz", s.config.Probes)
	mux.Handle("/static/", s.admit(s.site))
	mux.Handle("GET /signin", s.admit(http.HandlerFunc(s.signInForm)))
	mux.Handle("POST /signin", s.admit(http.HandlerFunc(s.signIn)))
	mux.Handle("POST /signout", s.admit(http.HandlerFunc(s.signOut)))
	calls := api.New(api.Config{Store: s.store, Log: s.config.Log})
	mux.Handle("/api/", s.admit(s.authorize(calls)))
	for path, analysis := range map[string]http.Handler{"/compare": s.site, api.Prefix + "/delta": calls, api.Prefix + "/steps": calls} {
		mux.Handle(path, s.admit(s.authorize(s.inTurn(analysis))))
	}
	mux.Handle("GET /metrics", s.admit(s.authorize(metrics.New(metrics.Config{Store: s.store, Version: s.config.Version, Log: s.config.Log}))))
	mux.Handle("/", s.admit(s.authorize(s.site)))
	return gzhttp.GzipHandler(mux)
}

// Start listens, and serves until Close.
func (s *Server) Start() error {
	listener, err := net.Listen("tcp", s.config.Listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen, or 127.0.0.1:0 for any free port", err)
	}
	scheme := "http"
	if s.http.TLSConfig != nil {
		scheme, listener = "https", tls.NewListener(listener, s.http.TLSConfig)
	}
	go func() { _ = s.http.Serve(listener) }() // it ends with Close
	address := listener.Addr().String()
	s.config.Log.Info("listening", "address", address, "url", scheme+"://"+address, "read", s.config.Policy.Readers)
	return nil
}

// Use gives the server its database. Only the first call counts.
func (s *Server) Use(ctx context.Context, db *store.Store) error {
	if s.db.Load() != nil {
		return nil
	}
	own, err := db.Sibling(ctx, "benchd web", connections)
	s.db.Store(own)
	return err
}

var errNoDatabase = errors.New("the daemon has not reached Postgres yet; its log says why")

func (s *Server) store(context.Context) (*store.Store, error) {
	if db := s.db.Load(); db != nil {
		return db, nil
	}
	return nil, errNoDatabase
}

// Close gives the requests under way a moment, and ends them.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // nothing more can be done
	}
	if db := s.db.Load(); db != nil {
		db.Close()
	}
}
