package server

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// A mock serves only chats, with known delays. A word is two tokens, and a chunk holds two.
type mock struct {
	first, each time.Duration
	// oneAtATime has requests queue. spoil, if set, may take over the n-th full one.
	oneAtATime bool
	spoil      func(w http.ResponseWriter, n int64) bool

	mutex, turn sync.Mutex
	prompts     []string
	count       atomic.Int64
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	var asked struct {
		Messages  []struct{ Content string }
		MaxTokens int `json:"max_tokens"`
	}
	body, _ := io.ReadAll(r.Body)
	if json.Unmarshal(body, &asked) != nil || r.URL.Path != "/v1/chat/completions" {
		http.NotFound(w, r)
		return
	}
	isFull := asked.MaxTokens > 4
	if isFull && m.spoil != nil && m.spoil(w, m.count.Add(1)) {
		return
	}
	if m.oneAtATime {
		m.turn.Lock()
		defer m.turn.Unlock()
		began = time.Now()
	}
	send := func(event string) {
		fmt.Fprintf(w, ": alive\r\ndata: %s\r\n\r\n", event)
		w.(http.Flusher).Flush()
	}
	send(`{"choices": [{"delta": {"role": "assistant", "content": ""}}]}`)
	for token := 0; token < asked.MaxTokens; token += 2 {
		time.Sleep(time.Until(began.Add(m.first + time.Duration(token)*m.each)))
		if token == 0 && isFull {
			m.mutex.Lock()
			m.prompts = append(m.prompts, asked.Messages[0].Content)
			m.mutex.Unlock()
		}
		send(`{"choices": [{"delta": {"` + lo.Ternary(token < 4, "reasoning_content", "content") + `": "x"}}]}`)
	}
	send(fmt.Sprintf(`{"choices": [], "usage": {"prompt_tokens": %d, "completion_tokens": %d}}`, 2*len(strings.Fields(asked.Messages[0].Content))+6, asked.MaxTokens))
	send("[DONE]")
}

func (m *mock) measure(t testing.TB, launches int, settings receipts.Conditions) map[string]runners.Result {
	server := httptest.NewServer(m)
	defer server.Close()
	planned := Kind.New().Plan(t.Context(), runners.Cell{URL: server.URL + "/v1", Model: "m", Tests: []string{"pp100+tg9"}, Settings: settings})[0]
	var results []runners.Result
	for range launches {
		launch, err := planned.Prepare(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		results, _ = launch.Read(process.Run(t.Context(), process.Spec{Drive: launch.Drive, Timeout: time.Minute}))
	}
	return lo.KeyBy(results, func(r runners.Result) string { return r.Metric })
}

func TestPromptsAreFreshAndOfTheirLengthAndTokensAreTheServersCount(t *testing.T) {
	m := &mock{first: 20 * time.Millisecond, each: time.Millisecond}
	results := m.measure(t, 2, receipts.Conditions{"users": "2", "requests": "6"})
	observed := results[throughput].Observations
	if len(lo.Uniq(m.prompts)) != 12 || observed["prompt_tokens"] != 100.0 || observed["output_tokens"] != 54 || observed["api"] != "chat" {
		t.Errorf("%d prompts gave %v", len(lo.Uniq(m.prompts)), observed)
	}
	if first := results["ttft_p99_ms"]; slices.Min(first.Samples) < 20 || !strings.Contains(strings.Join(first.Warnings, ""), "fewer than 100") {
		t.Errorf("%+v", first)
	}
}

func TestAtARateTheWaitInAQueueCounts(t *testing.T) {
	// The last of these is due within 0.1 s, and has nine before it.
	results := (&mock{first: 50 * time.Millisecond, oneAtATime: true}).measure(t, 1, receipts.Conditions{"rate": "100", "requests": "10"})
	if longest := slices.Max(results["ttft_p50_ms"].Samples); longest < 400 {
		t.Errorf("the longest wait is %v ms", longest)
	}
}

func TestAServerThatLosesRequestsHasNoResult(t *testing.T) {
	const key = "a/key+of-the-test"
	t.Setenv("BENCHD_API_KEY", key)
	const token, usage = `data: {"choices": [{"delta": {"content": "x"}}]}` + "\n\n", `data: {"usage": {"completion_tokens": 2}}` + "\n\ndata: [DONE]\n\n"
	for want, answer := range map[string]string{
		"1 refused": "", "1 cut": token, "cannot be read": token + "data: {\"choi\n\n", "it sent an error": `data: {"error": "a\/key\u002Bof-the-test a%2Fkey%2Bof-the-test"}` + "\n\n",
		`no "usage"`: token + "data: [DONE]\n\n", "the replies were short": token + usage,
		"had no tokens": strings.Replace(usage, "2", "0", 1), "the replies were long": token + strings.Replace(usage, "2", "90", 1),
		"of each prompt's 100 tokens": token + strings.Replace(usage, "2", `9, "prompt_tokens": 50`, 1),
	} {
		m := &mock{each: time.Millisecond, spoil: func(w http.ResponseWriter, n int64) bool {
			if n == 2 && answer == "" {
				http.Error(w, "slow down, "+key, http.StatusTooManyRequests)
			} else if n == 2 {
				fmt.Fprint(w, answer)
			}
			return n == 2
		}}
		for _, r := range m.measure(t, 1, receipts.Conditions{"requests": "3"}) {
			if r.Status == "" || !strings.Contains(r.Reason, want) || strings.Contains(r.Reason, "of-the-test") {
				t.Errorf("%s: %s %s", want, r.Status, r.Reason)
			}
		}
	}
}

func TestTokensWithoutTextTakeTheirTime(t *testing.T) {
	m := &mock{spoil: func(w http.ResponseWriter, _ int64) bool {
		fmt.Fprint(w, `data: {"choices": [{"delta": {"content": "x"}}]}`+"\n\n")
		w.(http.Flusher).Flush()
		time.Sleep(400 * time.Millisecond)
		fmt.Fprint(w, `data: {"choices": [{"finish_reason": "length"}], "usage": {"completion_tokens": 9}}`+"\n\n")
		return true
	}}
	if r := m.measure(t, 1, receipts.Conditions{"requests": "1"})["tpot_p50_ms"]; *r.Value < 1 {
		t.Errorf("a token took %v ms", *r.Value)
	}
}

// BenchmarkClock gives how far the client's times are from a mock's, which shares its process.
func BenchmarkClock(b *testing.B) {
	for _, users := range []string{"1", "500"} {
		b.Run("users="+users, func(b *testing.B) {
			m := &mock{first: 200 * time.Millisecond, each: 20 * time.Millisecond}
			results := m.measure(b, 1, receipts.Conditions{"users": users, "requests": lo.Ternary(users == "1", "20", "2000")})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(*results["ttft_p50_ms"].Value-200, "ttft-p50-off-ms")
			b.ReportMetric(*results["ttft_p99_ms"].Value-200, "ttft-p99-off-ms")
			b.ReportMetric(math.Abs(*results["tpot_p50_ms"].Value-20), "tpot-p50-off-ms")
			b.ReportMetric(float64(lo.CountBy(results[throughput].Warnings, func(w string) bool { return strings.Contains(w, "client was the limit") })), "client-blamed")
		})
	}
}
