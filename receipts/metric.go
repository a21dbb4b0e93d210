package receipts

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// directionOf reads the direction from a metric's name, or returns "" if the name
// does not make it plain. Digests and series rest on its answers, which can
// therefore never change: KnownDirection corrects them when results are read.
func directionOf(metric string) Direction {
	name := strings.ToLower(metric)
	for _, suffix := range []string{"per_sec", "per_second", "per_joule", "/s", "/sec", "flops", "throughput"} {
		if strings.HasSuffix(name, suffix) {
			return Higher
		}
	}
	words := strings.FieldsFunc(name, func(c rune) bool { return c == '_' || c == '/' || c == ' ' })
	if len(words) == 0 || slices.Contains(words, "per") || strings.Contains(name, "/") && !strings.HasSuffix(name, "/op") {
		return ""
	}
	for _, cost := range []string{"latency", "time", "duration", "seconds", "ms", "us", "ns"} {
		if words[0] == cost || words[len(words)-1] == cost {
			return Lower
		}
	}
	return ""
}

func guessWarning(metric string) string {
	return fmt.Sprintf(`a higher %s is taken to be better; state it with "better": "higher" or "lower"`, metric)
}

// KnownDirection returns which way the metric really improves, though Better may be
// a wrong guess. It returns "" if nobody said, and the metric's name does not tell.
func (r *Receipt) KnownDirection() Direction {
	metric, stored := r.Metric, r.Better
	amount, per := partsOf(metric)
	switch {
	case stored != Higher:
		return stored
	case namesTrouble(amount) && directionOf(metric) == Higher:
		return ""
	case !slices.Contains(r.Warnings, guessWarning(metric)):
		return stored
	// Without a "per", a second may be either: tokens_s, elapsed_s.
	case per == nil && slices.ContainsFunc(amount, isAnyOf("s", "sec", "second")):
	case namesTime(amount) && !namesTime(per) && !slices.ContainsFunc(amount, isAnyOf("speedup", "saved", "ratio", "score", "factor")):
		return Lower
	}
	return ""
}

// StandingWarnings leaves out that of a guessed direction, where KnownDirection has settled it.
func (r *Receipt) StandingWarnings() []string {
	if r.Better != Higher || len(r.Warnings) == 0 || r.KnownDirection() != Lower {
		return r.Warnings
	}
	return slices.DeleteFunc(slices.Clone(r.Warnings), func(warning string) bool { return warning == guessWarning(r.Metric) })
}

// IsTimeOrRate reports whether a metric's name says so. No launch that worked gives 0 for those, as it may for a count.
func IsTimeOrRate(metric string) bool {
	amount, per := partsOf(metric)
	return !namesTrouble(amount) && (directionOf(metric) != "" || namesTime(amount) || namesTime(per) ||
		slices.ContainsFunc(amount, isAnyOf("tps", "fps", "qps", "rps", "gbps", "bandwidth", "throughput")))
}

// partsOf returns the words of a metric's name before "per" or a slash, and those after.
func partsOf(metric string) (amount, per []string) {
	words := strings.FieldsFunc(strings.ReplaceAll(strings.ToLower(metric), "/", " per "), func(c rune) bool { return !unicode.IsLetter(c) })
	if at := slices.Index(words, "per"); at >= 0 {
		return words[:at], words[at+1:]
	}
	return words, nil
}

func namesTime(words []string) bool {
	return slices.ContainsFunc(words, isAnyOf("latency", "time", "duration", "seconds", "second", "sec", "s", "ms", "us", "µs", "ns", "milliseconds", "microseconds", "nanoseconds"))
}

// namesTrouble knows what one wants less of, even by the second.
func namesTrouble(words []string) bool {
	return slices.ContainsFunc(words, isAnyOf("errors", "failures", "faults", "stalls", "misses", "drops", "retries", "timeouts"))
}

func isAnyOf(words ...string) func(string) bool {
	return func(word string) bool { return slices.Contains(words, word) }
}
