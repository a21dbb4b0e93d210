package formats

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
)

const formatHistory = "github-action-benchmark"

var historyStart = pattern(`^\s*window\.BENCHMARK_DATA\s*=`)

// readHistory streams github-action-benchmark's data.js, which grows with every commit.
func (s *scanner) readHistory(l line) bool {
	if !strings.Contains(l.text[:min(len(l.text), longestName)], "BENCHMARK_DATA") || !historyStart().MatchString(l.text) {
		return false
	}
	s.suspect(l.number, "the history has no entries")
	text := &restOfText{lines: s.lines, rest: l.text[len(historyStart().FindString(l.text)):] + "\n", number: l.number}
	decoder := json.NewDecoder(text)
	var raw json.RawMessage
	err := eachInside(decoder, func(key string) error {
		if key != "entries" {
			return decoder.Decode(&raw)
		}
		return eachInside(decoder, func(suite string) error {
			return eachInside(decoder, func(string) error {
				if err := decoder.Decode(&raw); err != nil {
					return err
				}
				entry := &object{Result: gjson.Parse(string(raw))}
				entry.firstLine, text.taken = max(l.number, text.number-strings.Count(entry.Raw, "\n")), 0
				s.readEntry(entry, suite, entry.Result)
				return s.err
			})
		})
	})
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), err != nil && text.unended:
		s.skip(text.number, "the history is cut short; the whole entries before it are kept")
	case err != nil:
		s.fail(text.number, "the history cannot be read (%v); take data.js as it is on the gh-pages branch", err)
	}
	return true
}

// eachInside calls read for each value of the next object or array, with its key if it has one.
func eachInside(decoder *json.Decoder, read func(key string) error) error {
	opening, err := decoder.Token()
	if _, opens := opening.(json.Delim); err == nil && !opens {
		return errors.New("a list or an object is missing")
	}
	for err == nil && decoder.More() {
		var token json.Token
		if opening == json.Delim('{') {
			token, err = decoder.Token()
		}
		if key, _ := token.(string); err == nil {
			err = read(key)
		}
	}
	if err == nil {
		_, err = decoder.Token()
	}
	return err
}

// A restOfText gives a decoder one line at a time, so that number is where the decoder is.
type restOfText struct {
	lines   *lineReader
	rest    string
	number  int
	unended bool
	// taken counts the bytes since the last whole entry.
	taken int
}

func (t *restOfText) Read(into []byte) (int, error) {
	if t.taken > longestValue {
		return 0, fmt.Errorf("an entry is larger than %d MB", longestValue>>20)
	}
	if t.rest == "" {
		l, more := t.lines.next()
		if !more {
			return 0, io.EOF
		}
		t.rest, t.number, t.unended = l.text+"\n", l.number, l.unended
	}
	n := copy(into, t.rest)
	t.rest, t.taken = t.rest[n:], t.taken+n
	return n, nil
}

// readHistoryObject reads the same history as plain JSON, which external-data-json-path writes.
func (s *scanner) readHistoryObject(n node) bool {
	if !n.get("entries").IsObject() || !strings.Contains(n.Raw, `"benches"`) {
		return false
	}
	n.get("entries").ForEach(func(suite, entries gjson.Result) bool {
		for _, entry := range entries.Array() {
			s.readEntry(n.in, suite.Str, entry)
		}
		return s.err == nil
	})
	return true
}

// readEntry reads one commit's results. Of the commit it takes the ID, and nothing about its authors.
func (s *scanner) readEntry(in *object, suite string, entry gjson.Result) {
	date, err := parseDate(textOf(entry.Get("date")), s.options.Dates)
	if err != nil {
		s.fail(in.lineOf(entry), "date: %s", err)
	}
	shared := receipts.Conditions{"runner": formatHistory}
	shared.Set("suite", suite)
	shared.Set("commit", entry.Get("commit.id").Str)
	tool, occurrences, previous := entry.Get("tool").Str, map[string]int{}, ""
	eachNamed(entry.Get("benches"), "name", func(name string, bench gjson.Result) {
		r := result{format: formatHistory, line: in.lineOf(bench)}
		// Go's unit goes on with the rest of its line.
		unit, _, _ := strings.Cut(bench.Get("unit").Str, "\t")
		unit = strings.TrimSpace(unit)
		value, err := strconv.ParseFloat(textOf(bench.Get("value")), 64)
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			s.skip(r.line, "%s has no value", quoted(name))
			return
		}
		r.Conditions, r.MeasuredAt = shared.With(), date
		r.Conditions.Set("test", name)
		r.Metric, r.Value = inSteadyUnit(unit, value)
		r.Better = cmp.Or(directionOfUnit(unit), toolDirections[tool])
		if stated := toolDirections[tool]; stated != "" && stated != r.Better {
			// A suite has one tool, so one of mixed units cannot help misstating some. Yet errors a second are no speed.
			r.Warnings = append(r.Warnings, fmt.Sprintf("the unit %s is taken to mean that %s is better, but the suite says %s", quoted(unit), r.Better, tool))
		}
		if r.Metric != unit && unit != "" {
			r.observe("printed_unit", unit)
		}
		// Repetitions follow each other. A name that comes back later is another package's.
		benchmark := strings.TrimSuffix(name, " - "+unit)
		if benchmark != previous {
			occurrences[benchmark]++
		}
		if previous = benchmark; occurrences[benchmark] > 1 {
			r.Conditions["occurrence"] = strconv.Itoa(occurrences[benchmark])
		}
		s.emit(r)
	})
}

// toolDirections are for a unit that does not tell.
var toolDirections = map[string]receipts.Direction{"customBiggerIsBetter": receipts.Higher, "customSmallerIsBetter": receipts.Lower}

var timeUnit = pattern(`(?i)^(?:(ns|nsec|nanoseconds?)|([uµμ]s|usec|microseconds?)|(ms|msec|milliseconds?)|(s|secs?|seconds?))(/.+)?$`)

// inSteadyUnit gives times in nanoseconds. Tools pick the unit by the value's size, which would end a series at the very step that matters.
func inSteadyUnit(unit string, value float64) (string, *float64) {
	parts := timeUnit().FindStringSubmatch(unit)
	for thousands := 0; parts != nil; thousands++ {
		if parts[thousands+1] != "" {
			// Shifting the exponent keeps 1.1 ms exact, where multiplying would not.
			value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'f', -1, 64)+"e"+strconv.Itoa(3*thousands), 64) // Seal refuses what overflows
			return "ns" + parts[5], &value
		}
	}
	return cmp.Or(unit, "value"), &value
}

func directionOfUnit(unit string) receipts.Direction {
	switch {
	case goRate().MatchString(unit):
		return receipts.Higher
	case timeUnit().MatchString(unit), goCost().MatchString(unit):
		return receipts.Lower
	}
	return ""
}
