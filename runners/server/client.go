package server

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/process"
)

// longestEvent bounds one line of a stream, and any other answer.
const longestEvent = 4 << 20

// A client talks to one server. Its fields are settled before the load begins.
type client struct {
	http             *http.Client
	base, model, key string
	// api is "" until it is known which the server has.
	api string
	// starting is set for a server that benchd has started, and plain for one that refuses the fields that OpenAI's API lacks.
	starting, plain bool
	// hasFile is set if benchd gave it a model's file.
	hasFile bool
}

func newClient(base, api string) *client {
	// Compression would hold chunks back, and a redirect might take the key elsewhere.
	return &client{base: base, api: api, http: &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: mostUsers, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// A refusal is an answer other than 200.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("it answered %d: %s", r.status, r.text), ": ")
}

func statusOf(err error) int {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.status
	}
	return 0
}

// quoted keeps a server that repeats the key from putting it in a receipt.
func (c *client) quoted(text []byte) string {
	if c.key != "" {
		// JSON and URLs may escape any of its characters.
		spellings := lo.Map([]rune(c.key), func(r rune, _ int) string {
			return fmt.Sprintf(`(?:\\*%s|\\+u%04x|%%%02[2]x)`, regexp.QuoteMeta(string(r)), r)
		})
		text = regexp.MustCompile("(?i)"+strings.Join(spellings, "")).ReplaceAll(text, []byte("…"))
	}
	return process.LastLine(strings.Join(strings.Fields(string(text)), " "))
}

// send makes a GET if there is no body.
func (c *client) send(ctx context.Context, path string, body []byte) (io.ReadCloser, error) {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request.Header.Set("Content-Type", "application/json"); c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	// This has it sent again, with its clock running, if the server had just closed the idle connection that it took.
	request.Header["Idempotency-Key"] = nil
	response, err := c.http.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return nil, errors.New(c.quoted([]byte(withURL.Err.Error())))
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<16)) // the status says enough
	return nil, &refusal{response.StatusCode, c.quoted(text)}
}

func (c *client) ask(ctx context.Context, path string, body []byte, answer any) error {
	stream, err := c.send(ctx, path, body)
	if err != nil {
		return err
	}
	defer stream.Close()
	text, err := io.ReadAll(io.LimitReader(stream, longestEvent))
	return cmp.Or(err, json.Unmarshal(text, answer))
}

// build returns the commit of a llama-server that benchd has started, which its log no longer names.
func (c *client) build(ctx context.Context) receipts.Conditions {
	var props struct {
		Build string `json:"build_info"`
	}
	if c.starting {
		root := *c
		root.base = strings.TrimSuffix(c.base, "/v1")
		_ = root.ask(ctx, "/props", nil, &props) // other servers have none
	}
	return llama.CommitIn("build_info: " + props.Build)
}

// A reply is what came of one request.
type reply struct {
	// due is when it was to be sent. first and last are when the first and the last token came.
	due, first, last, ended time.Time
	// delay is how long after it was due the client had sent it.
	delay                time.Duration
	promptTokens, tokens int
	cachedTokens         int
	err                  error
}

var errCut = errors.New("the stream ended before the reply did")

func (c *client) body(prompt string, tokens int, cached bool) []byte {
	// A greedy model soon repeats itself, which some servers take for a reason to stop.
	body := map[string]any{"model": c.model, "max_tokens": tokens, "temperature": 1, "seed": 1, "stream": true, "stream_options": map[string]bool{"include_usage": true}}
	if c.api == "chat" {
		body["messages"] = []map[string]string{{"role": "user", "content": prompt}}
	} else {
		body["prompt"] = prompt
	}
	if !c.plain {
		body["ignore_eos"], body["cache_prompt"] = true, cached
	}
	if c.hasFile && !c.plain {
		// llama-server fails a reply that is not UTF-8, as random weights write. These are the lone bytes of the usual vocabularies.
		body["logit_bias"] = lo.SliceToMap(lo.RangeFrom(94, 165), func(token int) (int, int) { return token, -100 })
	}
	encoded, _ := json.Marshal(body) // it holds only plain values
	return encoded
}

type event struct {
	Error   json.RawMessage
	Choices []struct {
		Text         string
		FinishReason string `json:"finish_reason"`
		Delta        struct {
			Content, Reasoning string
			ReasoningContent   string `json:"reasoning_content"`
		}
	}
	Usage *struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
		Details          struct {
			CachedTokens int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

// complete reads one reply as it streams in.
func (c *client) complete(ctx context.Context, body []byte, due time.Time) (r reply) {
	r.due = due
	defer func() { r.ended = time.Now() }()
	path := "/completions"
	if c.api == "chat" {
		path = "/chat/completions"
	}
	var written atomic.Int64
	stream, err := c.send(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { written.Store(int64(time.Since(due))) },
	}), path, body)
	r.delay = time.Duration(written.Load())
	if r.err = err; err != nil {
		return r
	}
	defer stream.Close()
	lines, finished, counted := bufio.NewScanner(stream), false, false
	for lines.Buffer(nil, longestEvent); lines.Scan(); {
		now := time.Now()
		field, data, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		var e event
		switch data = bytes.TrimSpace(data); {
		case string(field) != "data" && string(field) != "error":
			continue
		case string(data) == "[DONE]":
			finished = true
			continue
		case string(field) == "data" && json.Unmarshal(data, &e) != nil:
			r.err = errors.New("it sent an event that cannot be read: " + c.quoted(data))
			return r
		case string(field) == "error" || len(e.Error) > 0 && string(e.Error) != "null":
			r.err = errors.New("it sent an error: " + c.quoted(data))
			return r
		}
		for _, choice := range e.Choices {
			if choice.Text+choice.Delta.Content+choice.Delta.Reasoning+choice.Delta.ReasoningContent != "" {
				r.first = cmp.Or(r.first, now)
			}
			// A token without text is in the count, so its time has to be in too.
			r.last = now
			if finished = finished || choice.FinishReason != ""; choice.FinishReason == "abort" || choice.FinishReason == "error" {
				r.err = errors.New("it gave the reply up")
			}
		}
		if e.Usage != nil {
			r.promptTokens, r.tokens, r.cachedTokens, counted = e.Usage.PromptTokens, e.Usage.CompletionTokens, e.Usage.Details.CachedTokens, true
		}
	}
	switch {
	case lines.Err() != nil || !finished:
		r.err = errCut
	case !counted:
		r.err = errNoUsage
	case r.tokens <= 0:
		r.err = errors.New("its reply had no tokens")
	}
	return r
}

var errNoUsage = errors.New(`its stream has no "usage", so its tokens cannot be counted; it has to heed stream_options.include_usage`)

// until repeats a request while a server that is starting cannot answer it yet.
func (c *client) until(ctx context.Context, try func() error) (err error) {
	for began := time.Now(); ; {
		fault := try()
		if ctx.Err() != nil {
			return cmp.Or(err, fault)
		}
		// Another's server has no reason not to listen, but it may be loading its model.
		_, patient := errors.AsType[*refusal](fault)
		if err = fault; err == nil || patient && statusOf(err) != http.StatusServiceUnavailable || !patient && !isUnanswered(err) ||
			!c.starting && time.Since(began) > map[bool]time.Duration{false: 2 * time.Second, true: time.Minute}[patient] {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func isUnanswered(err error) bool { return strings.HasPrefix(err.Error(), "dial ") }

// awaitExit gives a server that has failed a moment to end by itself, so that its status tells why.
func awaitExit(ctx context.Context, isChild bool) {
	if isChild {
		select {
		case <-ctx.Done():
		case <-time.After(300 * time.Millisecond):
		}
	}
}
