package formats

import (
	"cmp"
	"maps"
	"strings"
)

// servingNames are the keys that the JSON has for the printed names. Latencies have the same in both.
var servingNames = map[string]string{
	"successful_requests": "completed", "failed_requests": "failed", "benchmark_duration_s": "duration", "total_generated_tokens": "total_output_tokens",
	"total_generated_tokens_retokenized": "total_output_tokens_retokenized", "maximum_request_concurrency": "max_concurrency",
	"max_request_concurrency": "max_concurrency", "max_reqeuest_concurrency": "max_concurrency", "traffic_request_rate": "request_rate",
	"request_rate_configured_rps": "request_rate", "request_throughput_req_s": "request_throughput", "output_token_throughput_tok_s": "output_throughput",
	"total_token_throughput_tok_s": "total_token_throughput", "peak_concurrent_requests": "max_concurrent_requests", "backend": "backend",
}

var (
	servingStart  = pattern(`^(.*?)={3,} *Serving Benchmark Result`)
	servingLine   = pattern(`^\s*([A-Za-z][^:=]{0,60}):\s+(\S+|not set)\s*$`)
	servingOption = pattern(`[( ](\w+)=(?:'([^']*)'|([\w.]+))`)
)

// servingOutput is what the load generator has printed before its result.
type servingOutput struct{ said servingRun }

// readServingText reads the block that vLLM and SGLang print. It names no model, but the lines above it may.
func (s *scanner) readServingText(l line) bool {
	if len(l.text) > longestRow/10 {
		return false
	}
	if !strings.Contains(l.text, "Serving Benchmark Result") || !servingStart().MatchString(l.text) {
		return s.serving.readPreamble(l.text)
	}
	// A comment's mark, or a pod's name, may stand before each line.
	prefix := servingStart().FindStringSubmatch(l.text)[1]
	here, run := s.doc.open(servingProgram), servingRun{}
	maps.Copy(run, here.settings())
	maps.Copy(run, s.serving.said)
	s.serving.said = nil
	for range mostColumns {
		next, more := s.lines.next()
		text := strings.TrimSpace(strings.TrimPrefix(next.text, strings.TrimRight(prefix, " ")))
		parts := servingLine().FindStringSubmatch(text)
		switch {
		case !more, strings.HasPrefix(text, "===") && isRule(text):
		case text == "" || strings.HasPrefix(text, "-") && strings.HasSuffix(text, "-"):
			continue
		case parts != nil && next.unended && !strings.Contains(parts[2][:max(len(parts[2])-2, 0)], "."):
			s.skip(next.number, "the line is cut short")
		case parts != nil:
			key := keyOf(parts[1])
			if name := servingNames[key]; name != "" || servingFigure().MatchString(key) {
				run[cmp.Or(name, key)] = parts[2]
			}
			continue
		default:
			s.lines.putBack(next)
		}
		break
	}
	if run["num_prompts"] == "" && run["failed"] == "0" {
		run["num_prompts"] = run["completed"]
	}
	s.readServingRun(run, result{line: l.number, place: here}, nil)
	return true
}

// readPreamble takes the arguments that the tools echo, and the load that vLLM announces.
func (o *servingOutput) readPreamble(text string) bool {
	switch {
	case strings.Contains(text, "Namespace(") && strings.Contains(text, "num_prompts="):
		o.said = servingRun{}
		for _, parts := range servingOption().FindAllStringSubmatch(text, -1) {
			if key := toldFlags[servingProgram][strings.ReplaceAll(parts[1], "_", "-")]; key != "" && parts[3] != "None" {
				o.said[key] = parts[2] + parts[3]
			}
		}
	case strings.HasPrefix(text, "Traffic request rate: "), strings.HasPrefix(text, "Maximum request concurrency: "):
		if o.said == nil {
			o.said = servingRun{}
		}
		name, value, _ := strings.Cut(text, ": ")
		o.said[servingNames[keyOf(name)]] = strings.TrimSpace(value)
	default:
		return false
	}
	return true
}
