package server

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/llamabench"
	"github.com/benchd-dev/benchd/runners/process"
)

const throughput = "output_tok_per_sec"

var metrics = report.ServingMetrics()

func directionOf(metric string) receipts.Direction {
	return lo.Ternary(metric == throughput, receipts.Higher, receipts.Lower)
}

const (
	// mostLagMS is how late the client may see an event before its receipts say so.
	mostLagMS = 4
	// leastDelivered is the share of the tokens asked for below which the load was another.
	leastDelivered = 0.99
	// leastTPOTMS is a time that no model takes for a token.
	leastTPOTMS = 0.02
	mostSamples = 1000
)

// A measurement is what one load gave.
type measurement struct {
	build receipts.Conditions
	load
	// unready says why the load never began.
	unready error
	began   time.Time
	replies []reply
	// lags are the client's own, in milliseconds.
	lags []float64
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// percentile interpolates, as vLLM's and SGLang's own tools do.
func percentile(values []float64, share float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	whole, part := math.Modf(share * float64(len(sorted)-1))
	return sorted[int(whole)] + part*(sorted[min(int(whole)+1, len(sorted)-1)]-sorted[int(whole)])
}

func (m measurement) counts() map[string]any {
	count := func(holds func(reply) bool) int { return lo.CountBy(m.replies, holds) }
	refused, cut := count(func(r reply) bool { return statusOf(r.err)/100 == 4 || statusOf(r.err) == 503 }), count(func(r reply) bool { return errors.Is(r.err, errCut) })
	return map[string]any{
		"requests": len(m.replies), "refused": refused, "cut": cut, "failed": count(func(r reply) bool { return r.err != nil }) - refused - cut,
		"short": count(func(r reply) bool { return r.err == nil && r.tokens < m.reply }),
	}
}

// fault is set if any request was lost: the rest then had an easier time, and would make the server look faster.
func (m measurement) fault() error {
	lost := lo.Filter(m.replies, func(r reply, _ int) bool { return r.err != nil })
	switch counts := m.counts(); {
	case m.unready != nil:
		return fmt.Errorf("the server never got ready: %w", m.unready)
	case len(m.replies) == 0:
		return errors.New("the server never got ready")
	case len(lost) > 0:
		return fmt.Errorf("%d of %d requests were lost (%d refused, %d cut, %d failed), the first because %w",
			len(lost), len(m.replies), counts["refused"], counts["cut"], counts["failed"], lost[0].err)
	}
	return nil
}

// withEnding adds to a fault how the server ended, if that was not at benchd's word.
func withEnding(fault error, outcome process.Outcome) error {
	switch {
	case fault == nil:
		return nil
	case outcome.TimedOut:
		return fmt.Errorf(`%w; it hung or is too slow: %w; if it needs longer, raise "timeout"`, fault, outcome.Err)
	case outcome.Err != nil:
		return fmt.Errorf("%w; %w", llamabench.Diagnose("the server", outcome), fault)
	}
	return fault
}

func (m measurement) results(rows []runners.Row, slo map[string]float64, outcome process.Outcome) (results []runners.Result) {
	fault := withEnding(m.fault(), outcome)
	for _, row := range rows {
		result := runners.Result{Receipt: receipts.Receipt{Status: receipts.Failed, Observations: map[string]any{}}}
		if fault == nil {
			result = m.result(row.Metric)
		} else {
			result.Reason = fault.Error()
		}
		if len(m.replies) > 0 {
			maps.Copy(result.Observations, m.counts())
		}
		if limit, ok := slo[row.Metric]; ok {
			result.Observations[receipts.ObservedSLO] = limit
		}
		result.Metric, result.Better, result.Conditions = row.Metric, row.Better, row.Conditions.With(m.build)
		results = append(results, result)
	}
	return results
}

func (m measurement) result(metric string) (r runners.Result) {
	var prompts, cached int
	for _, one := range m.replies {
		r.Tokens, prompts, cached = r.Tokens+one.tokens, prompts+one.promptTokens, cached+one.cachedTokens
		if one.ended.After(r.To) {
			r.To = one.ended
		}
		// A reply with no text to show was waited for all the same.
		if strings.HasPrefix(metric, "ttft") {
			r.Samples = append(r.Samples, milliseconds(cmp.Or(one.first, one.ended).Sub(one.due)))
		} else if strings.HasPrefix(metric, "tpot") && one.tokens > 1 && !one.first.IsZero() {
			r.Samples = append(r.Samples, milliseconds(one.last.Sub(one.first))/float64(one.tokens-1))
		}
	}
	prompt, lag := float64(prompts)/float64(len(m.replies)), percentile(append(m.lags, 0), 0.99)
	lag = max(lag, percentile(lo.Map(m.replies, func(one reply, _ int) float64 { return milliseconds(one.delay) }), 0.99))
	r.From, r.Observations = m.began, map[string]any{"api": m.api, "prompt_tokens": prompt, "output_tokens": r.Tokens, "client_lag_p99_ms": math.Round(lag*100) / 100}
	warn := func(holds bool, warning string) {
		if holds {
			r.Warnings = append(r.Warnings, warning)
		}
	}
	warn(lag > mostLagMS, "the client was the limit: it sent requests or saw events late, so the times are too long; give it a core of its own, or another host")
	warn(math.Abs(prompt-float64(m.prompt)) > max(2, 0.03*float64(m.prompt)), "the prompts could not be given the length asked for; prompt_tokens has theirs")
	warn(r.Tokens < m.reply*len(m.replies), "some replies were shorter than asked for, which lightens the load")
	warn(strings.Contains(metric, "p99") && len(r.Samples) < 100, `a p99 of fewer than 100 requests is about their slowest; raise "requests"`)
	switch {
	case metric == throughput:
		r.Value = new(float64(r.Tokens) / r.To.Sub(r.From).Seconds())
	case len(r.Samples) == 0:
		r.Status, r.Reason = receipts.Failed, "no reply had more than one token"
		return r
	default:
		r.Value = new(percentile(r.Samples, lo.Ternary(strings.Contains(metric, "p99"), 0.99, 0.5)))
		r.Samples = r.Samples[:min(len(r.Samples), mostSamples)]
	}
	warn(strings.HasPrefix(metric, "tpot") && *r.Value < leastTPOTMS, "the replies came all at once, so tpot says nothing; turn off the buffering of the server or its proxy")
	switch asked := m.reply * len(m.replies); {
	case float64(r.Tokens) < leastDelivered*float64(asked) && !m.allowShort:
		r.Status, r.Reason = receipts.Invalid, fmt.Sprintf(`the replies were short, with %d of %d tokens, which lightens the load; if the server cannot ignore the end of a text, set "allow_short: on"`, r.Tokens, asked)
	// Some servers count the token that ends a reply.
	case leastDelivered*float64(r.Tokens) > float64(asked+len(m.replies)):
		r.Status, r.Reason = receipts.Invalid, fmt.Sprintf("the replies were long, with %d tokens for %d, which is another load; the server has to heed max_tokens", r.Tokens, asked)
	case !m.cached && prompt > 0 && float64(m.prompt)-prompt > max(4, 0.05*float64(m.prompt)):
		r.Status, r.Reason = receipts.Invalid, fmt.Sprintf("the server read %.0f of each prompt's %d tokens, which lightens the load; give it a longer context", prompt, m.prompt)
	case !m.cached && cached > max(prompts/2, 32*len(m.replies)):
		r.Status, r.Reason = receipts.Invalid, "most of the prompts' tokens came from a cache; turn the server's off"
	}
	return r
}
