package llamabench

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// read makes a result for each test. One bad test ends llama-bench, so the
// tests after it go into new launches, unless they would fail the same way.
func (r *request) read(tests []test, outcome process.Outcome) (results []runners.Result, rest []runners.Launch) {
	missing, reported := slices.Clone(tests), r.reported(outcome.Stderr)
	unreadable := error(nil)
	placement := placementIn(outcome.Stderr)
	for i, object := range objects(outcome.Stdout) {
		row, err := formats.ParseLlamaBenchRow(object)
		if err != nil && !errors.Is(err, formats.ErrNotLlamaBench) {
			unreadable = err
		}
		if at := slices.Index(missing, row.Test); err == nil && at >= 0 {
			missing = slices.Delete(missing, at, at+1)
			result := r.result(row, outcome.Stderr, placement)
			maps.Copy(result.Observations, reported)
			if i < len(outcome.LineTimes) {
				timeTokens(&result, row, outcome.LineTimes[i])
			}
			results = append(results, result)
		}
	}
	if len(missing) == 0 {
		if outcome.Err != nil {
			for i := range results {
				results[i].Warnings = append(results[i].Warnings, "after printing its results, llama-bench failed: "+outcome.Err.Error())
			}
		}
		return results, nil
	}

	reason, ofOneTest := diagnose(outcome, len(r.cell.GPUs) > 0)
	if outcome.Err == nil && unreadable != nil {
		reason = unreadable.Error()
	}
	// After a first row, a hang too is known not to be the whole build's.
	if ofOneTest || outcome.TimedOut && len(results) > 0 {
		for _, tests := range group(missing[1:]) {
			rest = append(rest, r.launch(tests))
		}
		missing = missing[:1]
	}
	for i, t := range missing {
		if i == 1 && outcome.TimedOut {
			reason = "it was not reached: " + reason
		}
		failure := runners.Failure(t.String(), outcome, reason)
		failure.OutOfMemory = strings.HasPrefix(reason, outOfMemory)
		results = append(results, failure)
	}
	return results, rest
}

// objects yields each line, and each object that "-o json" spreads over lines,
// with the number of its last whole line. That array is left open by a failure,
// and a fork may print its log between the objects.
func objects(output string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		lines, start := strings.Split(output, "\n"), -1
		for i, line := range lines {
			more := true
			switch line = strings.TrimSpace(line); {
			case line == "{":
				start = i
			case start >= 0 && strings.HasPrefix(line, "}"):
				more, start = yield(i-1, strings.Join(lines[start:i], "\n")+"}"), -1
			case start < 0:
				more = yield(i, line)
			}
			if !more {
				return
			}
		}
	}
}

func (r *request) result(row formats.LlamaBenchRow, log string, placed placement) runners.Result {
	conditions := receipts.Conditions{"test": row.Test.String()}
	conditions.Set("commit", row.Commit)
	conditions.Set("backends", row.Backends)
	for key, value := range row.Settings {
		switch {
		case r.asked[key] != "", key == "devices", key == "load_mode":
		case receipts.LlamaBenchDefault(key) == value:
			conditions[key] = value
		default:
			conditions[receipts.DefaultPrefix+key] = value
		}
	}
	result := runners.Result{Receipt: receipts.Receipt{Status: receipts.OK, Value: &row.TokensPerSecond, Samples: row.Samples, Conditions: conditions}}
	result.Observations = map[string]any{}
	if len(placed.used) == 1 && placed.used[0].PCI != "" {
		result.Observations[runners.ObservedAddress] = placed.used[0].PCI
	}
	r.checkGraph(&result, placed)
	if reason := cmp.Or(r.checkDevice(row, placed), r.checkSettings(row, log)); reason != "" {
		result.Status, result.Reason = receipts.Invalid, reason
	}
	r.addShare(&result, row.Test)
	for _, match := range buildWarning.FindAllStringSubmatch(log, -1) {
		result.Warnings = append(result.Warnings, "llama-bench says: "+match[1])
	}
	return result
}

var (
	buildWarning   = regexp.MustCompile(`(?m)^warning: (.*performance may be affected)`)
	flashAttention = regexp.MustCompile(`(?m): flash_attn\s+= (\w+)$`)
	flashOverruled = regexp.MustCompile(`(?im)^.*flash_attn.*forcing off.*$`)
)

// checkSettings says which setting the row did not run with, if any.
func (r *request) checkSettings(row formats.LlamaBenchRow, log string) string {
	for _, key := range r.asked.Keys() {
		ran, asked := row.Settings[key], r.asked[key]
		// A fork may print one of its switches as a boolean and take it as 0|1.
		sameSwitch := (ran == "on" || ran == "off" || asked == "on" || asked == "off") &&
			formats.LlamaBenchSetting("flash_attn", ran) == formats.LlamaBenchSetting("flash_attn", asked)
		if ran != "" && ran != asked && !sameSwitch {
			return fmt.Sprintf("%s was set to %s, but it ran with %s", key, asked, ran)
		}
	}
	if ran := row.Settings["load_mode"]; ran != "" && ran != r.loadMode() {
		return fmt.Sprintf("load_mode was set to %s, but it ran with %s", r.loadMode(), ran)
	}
	// A row echoes the request. The log says what the context was made with.
	if asked := r.asked["flash_attn"]; asked == "on" || asked == "off" {
		if overruled := flashOverruled.FindString(log); overruled != "" && asked == "on" {
			return "flash_attn was set to on, but llama.cpp turned it off: " + overruled
		}
		for _, match := range flashAttention.FindAllStringSubmatch(log, -1) {
			if ran := formats.LlamaBenchSetting("flash_attn", match[1]); ran != asked {
				return fmt.Sprintf("flash_attn was set to %s, but it ran with %s", asked, ran)
			}
		}
	}
	if asked := r.asked["repetitions"]; row.Samples != nil && strconv.Itoa(len(row.Samples)) != asked {
		return fmt.Sprintf("repetitions was set to %s, but it took %d samples", asked, len(row.Samples))
	}
	if row.TokensPerSecond <= 0 {
		return "it reported no tokens a second"
	}
	return ""
}

// timeTokens finds when the samples ran: back to back, until the row was
// printed. At a depth the context is refilled between them, so only the last counts.
func timeTokens(result *runners.Result, row formats.LlamaBenchRow, printed time.Time) {
	nanos := row.SampleNanos
	if row.Test.Depth > 0 && len(nanos) > 0 {
		nanos = nanos[len(nanos)-1:]
	}
	result.From, result.To = printed, printed
	for _, sample := range nanos {
		result.From = result.From.Add(-time.Duration(sample))
		result.Tokens += row.Test.Prompt + row.Test.Generated
	}
}
