package web

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/api"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
	_ "github.com/benchd-dev/benchd/runners/all"
)

func TestMain(m *testing.M) { os.Exit(storetest.Main(m)) }

const writeToken = "a-token-that-may-write"

var quiet = slog.New(slog.DiscardHandler)

// A visitor makes requests of one server, over loopback.
type visitor struct {
	t       testing.TB
	server  *Server
	db      *store.Store
	url     string
	headers []string
}

// withoutDatabase starts a server that has not reached Postgres. Its visitor has the write token.
func withoutDatabase(t testing.TB, config Config) visitor {
	t.Helper()
	config.Listen, config.WriteToken, config.Log = "127.0.0.1:0", writeToken, slog.New(slog.NewTextHandler(t.Output(), nil))
	config.Policy.Readers, config.QueryTimeout = cmp.Or(config.Policy.Readers, access.Local), cmp.Or(config.QueryTimeout, time.Minute)
	config.Probes = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	server, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	listening := httptest.NewServer(server.http.Handler)
	t.Cleanup(server.Close)
	t.Cleanup(listening.Close)
	return visitor{t: t, server: server, url: listening.URL}.holding(writeToken)
}

func serve(t testing.TB, config Config) visitor {
	t.Helper()
	v := withoutDatabase(t, config)
	v.db, _ = storetest.Open(t)
	if err := v.server.Use(t.Context(), v.db); err != nil {
		t.Fatal(err)
	}
	return v
}

// with returns a visitor that sends a header, or for the value "" leaves it out.
func (v visitor) with(name, value string) visitor {
	v.headers = append(v.headers[:len(v.headers):len(v.headers)], name, value)
	return v
}

func (v visitor) holding(token string) visitor { return v.with("Authorization", "Bearer "+token) }
func (v visitor) anonymous() visitor           { return v.with("Authorization", "") }

type answer struct {
	t      testing.TB
	header http.Header
	body   string
}

// ask makes a request such as "GET /path", and checks its status, and any answer of the API against the document.
func (v visitor) ask(status int, line, body string) answer {
	v.t.Helper()
	return v.send(status, line, strings.NewReader(body))
}

func (v visitor) send(status int, line string, body io.Reader) answer {
	v.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.url+path, body)
	if err != nil {
		v.t.Fatal(err)
	}
	for i := 0; i < len(v.headers); i += 2 {
		if request.Header.Set(v.headers[i], v.headers[i+1]); v.headers[i+1] == "" {
			request.Header.Del(v.headers[i])
		}
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		v.t.Fatal(err)
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		v.t.Fatalf("%s gives %d, want %d: %v\n%.2000s", line, response.StatusCode, status, err, content)
	}
	if strings.HasPrefix(path, "/api/") {
		if err := conforms(request, response, content); err != nil {
			v.t.Errorf("%s: %.1000v", line, err)
		}
	}
	return answer{v.t, response.Header, string(content)}
}

var loadDocument = sync.OnceValues(func() (*openapi3.T, error) { return openapi3.NewLoader().LoadFromFile("internal/api/openapi.yaml") })

func conforms(request *http.Request, response *http.Response, content []byte) error {
	doc, err := loadDocument()
	if err != nil {
		return err
	}
	described := doc.Components.Responses["Problem"]
	if response.StatusCode < http.StatusBadRequest {
		// The document's paths are patterns of net/http too.
		mux := http.NewServeMux()
		for path := range doc.Paths.Map() {
			mux.Handle(api.Prefix+path, http.NotFoundHandler())
		}
		_, pattern := mux.Handler(request)
		described = doc.Paths.Value(strings.TrimPrefix(pattern, api.Prefix)).GetOperation(request.Method).Responses.Status(response.StatusCode)
	}
	kind := response.Header.Get("Content-Type")
	if described == nil || described.Value.Content[kind] == nil || response.Header.Get("X-Content-Type-Options") != "nosniff" {
		return fmt.Errorf("the document has no answer %d in %s, or a browser may take it for something else", response.StatusCode, kind)
	}
	var value any
	if err := json.Unmarshal(content, &value); err != nil {
		return err
	}
	return described.Value.Content[kind].Schema.Value.VisitJSON(value)
}

func (a answer) says(parts ...string) answer {
	a.t.Helper()
	for _, part := range parts {
		if !strings.Contains(a.body, part) {
			a.t.Errorf("the answer does not say %q:\n%.3000s", part, a.body)
		}
	}
	return a
}

func decode[T any](a answer) (value T) {
	a.t.Helper()
	if err := json.Unmarshal([]byte(a.body), &value); err != nil {
		a.t.Fatal(err)
	}
	return value
}

func (v visitor) token(name string, mayWrite bool, lifetime time.Duration) string {
	v.t.Helper()
	secret, err := access.Create(v.t.Context(), v.db, name, mayWrite, lifetime)
	if err != nil {
		v.t.Fatal(err)
	}
	return secret
}

func (v visitor) execute(sql string) {
	v.t.Helper()
	if _, err := v.db.Pool().Exec(v.t.Context(), sql); err != nil {
		v.t.Fatal(err)
	}
}

func (v visitor) count(sql string) (count int) {
	v.t.Helper()
	if err := v.db.Pool().QueryRow(v.t.Context(), "select count(*) from "+sql).Scan(&count); err != nil {
		v.t.Fatal(err)
	}
	return count
}
