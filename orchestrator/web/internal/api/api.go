// Package api serves /api/v1, which openapi.yaml describes. The server around
// it has already decided who may read and write.
package api

import (
	"context"
	_ "embed" // for the OpenAPI document
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/benchd-dev/benchd/receipts/store"
)

// Prefix begins every route's path.
const Prefix = "/api/v1"

//go:embed openapi.yaml
var document []byte

// Config is what the API is made of.
type Config struct {
	// Store fails until the daemon has reached Postgres.
	Store func(context.Context) (*store.Store, error)
	Log   *slog.Logger
}

// A call is one request, with what its handler needs.
type call struct {
	*http.Request
	db *store.Store
	parameters
}

type route struct {
	method, path string
	// parameters are all that the query may hold.
	parameters []string
	status     int
	answer     func(*call) (any, error)
}

const documentPath = "/openapi.json"

func routes() []route {
	const get, post = http.MethodGet, http.MethodPost
	uploads := newUploads()
	return []route{
		{get, documentPath, nil, http.StatusOK, getDocument},
		{get, "/receipts", []string{"selector", "since", "limit", "cursor"}, http.StatusOK, listReceipts},
		{post, "/receipts", []string{"name", "tag", "sweep", "dry_run", "retract_misread"}, http.StatusOK, uploads.take},
		{get, "/receipts/{id}", nil, http.StatusOK, getReceipt},
		{get, "/runs", []string{"sweep", "limit", "cursor"}, http.StatusOK, listRuns},
		{get, "/runs/{id}", nil, http.StatusOK, getRun},
		{get, "/delta", []string{"base", "candidate", "where", "ignore", "margin", "until"}, http.StatusOK, getDelta},
		{get, "/steps", []string{"selector", "margin"}, http.StatusOK, listSteps},
		{get, "/alerts", []string{"state", "kind", "limit"}, http.StatusOK, listAlerts},
		{get, "/alerts/{id}", nil, http.StatusOK, getAlert},
		{post, "/alerts/{id}", nil, http.StatusOK, triageAlert},
		{post, "/submit", nil, http.StatusAccepted, submit},
		{get, "/queue", []string{"ended"}, http.StatusOK, listJobs},
		{get, "/queue/{run}", nil, http.StatusOK, getJob},
		{post, "/queue/{run}/cancel", nil, http.StatusOK, cancel},
		{get, "/devices", nil, http.StatusOK, listDevices},
	}
}

// New returns the handler of everything under /api/.
func New(config Config) http.Handler {
	mux := http.NewServeMux()
	methods := map[string][]string{}
	for _, route := range routes() {
		mux.Handle(route.method+" "+Prefix+route.path, config.handler(route))
		methods[route.path] = append(methods[route.path], route.method)
	}
	// The mux's own refusals are not JSON.
	for path, allowed := range methods {
		mux.HandleFunc(Prefix+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allow", strings.Join(allowed, ", "))
			Refuse(w, http.StatusMethodNotAllowed, fmt.Sprintf("this route takes %s, and not %s", strings.Join(allowed, " or "), r.Method))
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		Refuse(w, http.StatusNotFound, "there is no such route; "+Prefix+documentPath+" lists them")
	})
	return mux
}

func (config Config) handler(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		answer, err := config.answer(route, r)
		if err == nil {
			respond(w, route.status, answer)
			return
		}
		status, message := explain(r.Context(), err)
		if slices.Contains([]int{http.StatusInternalServerError, http.StatusGatewayTimeout}, status) {
			config.Log.Warn("a call of the API failed", "route", route.method+" "+route.path, "error", err)
		}
		Refuse(w, status, message)
	}
}

func (config Config) answer(route route, r *http.Request) (_ any, err error) {
	c := &call{Request: r}
	if c.parameters, err = readParameters(r.URL.RawQuery, route.parameters); err != nil {
		return nil, err
	}
	if c.db, err = config.Store(r.Context()); err != nil && route.path != documentPath {
		return nil, &refusal{http.StatusServiceUnavailable, err.Error()}
	}
	return route.answer(c)
}

func getDocument(*call) (any, error) {
	var parsed map[string]any
	err := yaml.Unmarshal(document, &parsed)
	return parsed, err
}
