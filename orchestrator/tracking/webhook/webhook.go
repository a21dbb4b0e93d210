// Package webhook sends alerts to URLs. A URL is a secret, so it is read from
// the environment alone, and no error or value of this package shows it.
package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// Timeout bounds one try.
const Timeout = 10 * time.Second

// mostSteps bounds the size of a message.
const mostSteps = 100

// A Hook is a URL and the form of message that it takes.
type Hook struct {
	// Channel is json or slack.
	Channel string
	// address is a function so that printing a Hook cannot show it.
	address func() string
	// site is where benchd's pages are, or "".
	site string
}

// FromEnvironment returns the hooks that are set. Children inherit no variable with WEBHOOK in its name.
func FromEnvironment() (hooks []Hook, err error) {
	for _, channel := range []struct{ name, variable string }{{"json", "BENCHD_WEBHOOK"}, {"slack", "BENCHD_SLACK_WEBHOOK"}} {
		variable := channel.variable
		address, file := os.Getenv(variable), os.Getenv(variable+"_FILE")
		switch {
		case address == "" && file == "":
			continue
		case address != "" && file != "":
			return nil, fmt.Errorf("both %s and %[1]s_FILE are set; keep one", variable)
		case file != "":
			variable += "_FILE"
			content, err := os.ReadFile(file)
			if err != nil {
				// The "path" may be the URL, set in the wrong variable.
				return nil, fmt.Errorf("the file that %s names cannot be read: %w", variable, errors.Unwrap(err))
			}
			address = strings.TrimPrefix(string(content), "\uFEFF")
		}
		address = strings.TrimSpace(address)
		if parsed, err := url.Parse(address); err != nil || parsed.Host == "" || parsed.Scheme != "https" && parsed.Scheme != "http" {
			return nil, fmt.Errorf("%s gives no URL; it has to be one line that begins with https:// or http://", variable)
		}
		hooks = append(hooks, Hook{channel.name, func() string { return address }, strings.TrimRight(os.Getenv("BENCHD_PUBLIC_URL"), "/")})
	}
	return hooks, nil
}

// A redirect would turn the POST into a GET, and might take it anywhere.
var client = &http.Client{Timeout: Timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// Send makes one try. With an error it returns how long the server asked to be left alone, if it did.
func (h Hook) Send(ctx context.Context, alert receipts.Alert) (pause time.Duration, err error) {
	body, err := json.Marshal(h.message(alert))
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.address(), bytes.NewReader(body))
	if err != nil {
		return 0, errors.New("its URL cannot be used")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "benchd")
	request.Header.Set("Benchd-Delivery", fmt.Sprintf("%d-%d", alert.ID, alert.RaisedAt.Unix()))
	response, err := client.Do(request)
	if err != nil {
		return 0, withoutAddress(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		return 0, nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16) // 0 for a date, or none
	return time.Duration(seconds) * time.Second, fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
}

// SendSample sends an alert that says it is none. Its ID is 0, and its event is "test".
func (h Hook) SendSample(ctx context.Context) error {
	now := time.Now().UTC()
	_, err := h.Send(ctx, receipts.Alert{
		Kind: receipts.AlertSlower, State: receipts.AlertOpen, Summary: "this is a test of the webhook, and nothing is slower", At: now, RaisedAt: now, UpdatedAt: now,
		Changed: receipts.Changes{}, Conditions: receipts.Conditions{}, Steps: []receipts.Step{}, Evidence: []receipts.Comparison{}, History: []receipts.AlertEvent{},
		Command: []string{"benchd", "alerts", "test"},
	})
	return err
}

// withoutAddress says what went wrong in words of our own, since net/http's quote the URL or its host.
func withoutAddress(err error) error {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("its host cannot be found")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("its certificate is not trusted")
	}
	if cause, ok := errors.AsType[syscall.Errno](err); ok {
		return cause
	}
	if cause, ok := errors.AsType[net.Error](err); ok && cause.Timeout() {
		return fmt.Errorf("it did not answer within %s", Timeout)
	}
	return errors.New("the connection failed")
}

func (h Hook) message(alert receipts.Alert) any {
	var page *string
	if h.site != "" && alert.ID != 0 {
		page = new(fmt.Sprintf("%s/alerts/%d", h.site, alert.ID))
	}
	if h.Channel == "slack" {
		return map[string]any{"text": report.AlertForSlack(alert, page), "unfurl_links": false}
	}
	series := len(alert.Steps)
	alert.Steps = alert.Steps[:min(series, mostSteps)]
	return struct {
		Event   string         `json:"event"`
		Text    string         `json:"text"`
		URL     *string        `json:"url"`
		NSeries int            `json:"n_series"`
		Alert   receipts.Alert `json:"alert"`
	}{lo.Ternary(alert.ID == 0, "test", "alert"), alert.Summary, page, series, alert}
}
