// Package client does through a daemon's API what the commands otherwise do
// through Postgres.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/benchd-dev/benchd/orchestrator/web/internal/api"
	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	callTime      = time.Minute
	largestAnswer = 256 << 20
	// A call that can be repeated is tried so often, each pause twice the last: about 8 seconds in all.
	tries      = 6
	firstPause = 250 * time.Millisecond
)

// ErrDenied begins the error for a call that is not let in, whatever it asks.
var ErrDenied = errors.New("the daemon denies access")

// A Client talks to one daemon. A fault in what is asked is a *store.QueryError.
type Client struct {
	server *url.URL
	token  string
	http   http.Client
}

// New returns a client for the daemon at an address. The token may be "".
func New(address, token string) (*Client, error) {
	server, err := url.Parse(address)
	token = strings.TrimSpace(token)
	switch {
	case err != nil, server.Scheme != "http" && server.Scheme != "https", server.Host == "", server.RawQuery != "":
		return nil, &store.QueryError{Message: "the server's URL cannot be read; write it as https://bench.example.org or http://127.0.0.1:7878"}
	case server.User != nil:
		return nil, &store.QueryError{Message: "the server's URL may hold no user or password; put the token in BENCHD_TOKEN"}
	case strings.ContainsFunc(token, unicode.IsControl):
		return nil, &store.QueryError{Message: "BENCHD_TOKEN holds a line break or another control character"}
	}
	server.Path, server.Fragment = strings.TrimSuffix(strings.TrimRight(server.Path, "/"), api.Prefix), ""
	// A redirect would turn a POST into a GET, and may lead the token elsewhere.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{server, token, http.Client{CheckRedirect: stay}}, nil
}

// ExposesToken reports whether the token would cross a network unencrypted.
func (c *Client) ExposesToken() bool {
	address, _ := netip.ParseAddr(c.server.Hostname()) // a name is no loopback address
	return c.token != "" && c.server.Scheme == "http" && c.server.Hostname() != "localhost" && !address.IsLoopback()
}

// RunPage returns the address of a run's web page.
func (c *Client) RunPage(run string) string {
	return c.server.String() + "/runs/" + url.PathEscape(run)
}

// A request is a call of the API. Its path follows api.Prefix.
type request struct {
	method, path string
	body         *io.SectionReader
	packed       bool
	// once is set if repeating it could do its work twice.
	once bool
}

// An outage is a failure that may pass.
type outage struct{ error }

func (o outage) Unwrap() error { return o.error }

// notFound is the daemon's word that it has no such thing.
type notFound struct{ error }

func (n notFound) Unwrap() error { return n.error }

func (c *Client) get(ctx context.Context, path string, answer any) error {
	return c.call(ctx, request{method: http.MethodGet, path: path}, answer)
}

func (c *Client) call(ctx context.Context, r request, answer any) error {
	for try, pause := 1, firstPause; ; try, pause = try+1, 2*pause {
		err := c.try(ctx, r, answer)
		if _, mayPass := errors.AsType[outage](err); !mayPass || r.once || try == tries {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

func (c *Client) try(ctx context.Context, r request, answer any) error {
	patience := callTime
	if r.packed {
		patience += api.UploadTime
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	sent, err := http.NewRequestWithContext(ctx, r.method, c.server.String()+api.Prefix+r.path, nil)
	if err != nil {
		return err
	}
	if c.token != "" {
		sent.Header.Set("Authorization", "Bearer "+c.token)
	}
	if r.body != nil && r.body.Size() > 0 {
		sent.Body, sent.ContentLength = io.NopCloser(io.NewSectionReader(r.body, 0, r.body.Size())), r.body.Size()
		sent.Header.Set("Content-Type", "application/json")
	}
	if r.packed {
		sent.Header.Set("Content-Type", "application/x-ndjson")
		sent.Header.Set("Content-Encoding", "gzip")
		// A refusal then comes before the body is sent, and is not lost in a broken pipe.
		sent.Header.Set("Expect", "100-continue")
	}
	response, err := c.http.Do(sent)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w; if the certificate is your own, name it in SSL_CERT_FILE", err)
	}
	if err != nil {
		return outage{fmt.Errorf("the daemon at %s cannot be reached: %w; check --server or BENCHD_SERVER", c.server, errors.Unwrap(err))}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, largestAnswer))
	if err != nil {
		return outage{fmt.Errorf("the answer of %s was cut short: %w", c.server, err)}
	}
	if response.StatusCode/100 == 2 && json.Unmarshal(body, answer) == nil {
		return nil
	}
	return c.failure(response, body)
}

func (c *Client) failure(response *http.Response, body []byte) error {
	var problem api.Problem
	_ = json.Unmarshal(body, &problem) // a proxy's answer is no Problem
	message := cmp.Or(problem.Error, fmt.Sprintf("%s answers %q, and not as benchd does; check --server or BENCHD_SERVER", c.server, response.Status))
	switch status := response.StatusCode; {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests:
		return outage{errors.New(message)}
	case status/100 == 3:
		return fmt.Errorf("%s redirects to %s; if that is the daemon, give its address to --server", c.server, response.Header.Get("Location"))
	case problem.Error == "":
		return errors.New(message)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%w: %s", ErrDenied, message)
	case status == http.StatusNotFound:
		return notFound{&store.QueryError{Message: message}}
	}
	return &store.QueryError{Message: message}
}
