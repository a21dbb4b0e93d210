package formats

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// deepestJSON bounds the nesting of an object.
const deepestJSON = 64

// An object is one JSON object of a text. The arrays around objects play no
// part, so that they stream, and may be appended to each other or left open.
type object struct {
	gjson.Result
	// line and counted are where the last call of lineOf got to.
	firstLine, line, counted int
}

// lineOf returns the line of a value inside the object.
func (o *object) lineOf(value gjson.Result) int {
	at := min(max(value.Index, 0), len(o.Raw))
	if at < o.counted || o.line == 0 {
		o.line, o.counted = o.firstLine, 0
	}
	o.line += strings.Count(o.Raw[o.counted:at], "\n")
	o.counted = at
	return o.line
}

// readJSON reads the objects that begin a line.
func (s *scanner) readJSON(l line) bool {
	rest := strings.TrimLeft(l.text, " \t[],")
	if !strings.HasPrefix(rest, "{") {
		return false
	}
	if inside := strings.TrimLeft(rest[1:], " \t"); inside != "" && inside[0] != '"' {
		if strings.Contains(inside, "value") || strings.Contains(inside, "tok_per_sec") || strings.Contains(inside, "avg_ts") {
			s.suspect(l.number, "it is not valid JSON; put each key in double quotes")
		}
		return false
	}
	l.text = rest
	g := s.gather(l)
	switch {
	case g.refusal != "":
		s.fail(l.number, "%s", g.refusal)
	case g.whole:
		s.readObject(g.text, l.number)
	default:
		s.readCutObject(g, l)
	}
	return true
}

var embeddedRow = pattern(`\{ ?"(?:build_commit|n_kv_max)"`)

// readEmbeddedJSON finds a row after the start of a line, where a log put it.
func (s *scanner) readEmbeddedJSON(l line) bool {
	if !strings.Contains(l.text, "{") {
		return false
	}
	at := embeddedRow().FindStringIndex(l.text)
	if at != nil {
		l.text = l.text[at[0]:]
		s.readJSON(l)
	}
	return at != nil
}

// A gathered is the text of an object, as far as it goes.
type gathered struct {
	text  string
	whole bool
	// salvage is the text up to the last whole item of an array, closed again.
	salvage string
	// atEnd is set if the text ended before the object did.
	atEnd   bool
	refusal string
}

// brackets follows the nesting of JSON that comes line by line.
type brackets struct {
	open     []byte
	previous byte
	// lastItem is where the last object inside an array ended, and closers would close the text there.
	lastItem int
	closers  []byte
}

// follow returns where in the text the object ends or stops making sense, or -1 if it goes on.
func (b *brackets) follow(text string, offset int) (end int, whole bool) {
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch c {
		case ' ', '\t':
			continue
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			if i >= len(text) {
				return len(text), false
			}
		case '{', '[':
			if depth := len(b.open); depth > deepestJSON || depth > 0 && b.previous != ':' && (b.open[depth-1] != ']' || b.previous != ',' && b.previous != '[') {
				return i, false
			}
			b.open = append(b.open, c+2) // its closer
		case '}', ']':
			if b.open = b.open[:len(b.open)-1]; len(b.open) == 0 {
				return i + 1, true
			}
			if c == '}' && b.open[len(b.open)-1] == ']' {
				b.lastItem, b.closers = offset+i+1, append(b.closers[:0], b.open...)
			}
		}
		b.previous = c
	}
	return -1, false
}

var continuesJSON = pattern(`^\s*(?:$|["{}\[\],:\d]|-\d|(?:true|false|null)\b)`)

// gather reads the object that l begins with, and puts back what follows it.
func (s *scanner) gather(l line) (g gathered) {
	var b brackets
	var text strings.Builder
	firstKey, _, _ := strings.Cut(l.text[:min(len(l.text), longestName)], ":")
	for number, interleaved := l.number, false; ; {
		if l.number > number {
			text.WriteString(strings.Repeat("\n", l.number-number))
			number = l.number
		}
		end, whole := b.follow(l.text, text.Len())
		if end >= 0 {
			if g.whole, g.atEnd = whole, l.unended; !whole {
				// A row that was cut short may have another appended to it.
				if again := embeddedRow().FindStringIndex(l.text[min(1, len(l.text)):min(end+longestName, len(l.text))]); again != nil && again[0] < end {
					end = again[0] + 1
				}
			}
			if end < len(l.text) {
				s.lines.putBack(line{l.text[end:], l.number, l.unended})
			}
			if g.text = l.text[:end]; text.Len() > 0 {
				g.text = text.String() + g.text
			}
			break
		}
		if text.WriteString(l.text); text.Len() > longestValue {
			g.refusal = fmt.Sprintf("a JSON object is larger than %d MB; make each result an object of its own, in an array or one a line", longestValue>>20)
			return g
		}
		// A benchmark's own output may come between the items that its library prints.
		interleaved = interleaved || len(b.open) == 2 && strings.Contains(l.text, `"benchmarks"`)
		var more bool
		for l, more = s.lines.next(); more && interleaved && !continuesJSON().MatchString(l.text); {
			l, more = s.lines.next()
		}
		if nextRow := len(firstKey) > 2 && strings.HasPrefix(l.text, firstKey); !more || nextRow || !continuesJSON().MatchString(l.text) {
			if g.text, g.atEnd = text.String(), !more; more {
				s.lines.putBack(l)
			}
			break
		}
	}
	if len(b.open) > deepestJSON {
		g.refusal = fmt.Sprintf("the JSON is nested more than %d deep", deepestJSON)
	}
	if !g.whole && b.lastItem > 0 && b.lastItem <= len(g.text) {
		slices.Reverse(b.closers)
		g.salvage = g.text[:b.lastItem] + string(b.closers)
	}
	return g
}

var (
	// A program's output may be cut short. What people and their scripts write has to be right.
	printedKeys = pattern(`"(?:build_commit|avg_ts|n_kv_max|benchmarks|output_throughput|exit_codes)"`)
	writtenKeys = pattern(`(?i)"(?:value|tok_per_sec|run_details)"|^\{\s*"(?:id|label)"`)
)

func (s *scanner) readCutObject(g gathered, l line) {
	printed, written := printedKeys().MatchString(g.text), writtenKeys().MatchString(g.text)
	switch {
	case !printed && written && !g.atEnd:
		s.failAsJSON(g.text, l.number)
	case printed || written || g.atEnd && s.emitted > 0:
		if g.salvage != "" && !strings.Contains(g.text, `"run_details"`) {
			s.readObject(g.salvage, l.number)
		}
		s.skip(l.number+strings.Count(g.text, "\n"), "the JSON is cut short; the whole rows before it are kept")
	}
}

func (s *scanner) failAsJSON(text string, firstLine int) {
	err := json.Unmarshal([]byte(text), new(any))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		firstLine += strings.Count(text[:syntax.Offset], "\n")
	}
	s.fail(firstLine, "it is not valid JSON (%v); look for a missing quote or comma, or one too many", err)
}

// C's printf and Python write these where JSON has no word.
var notFinite = pattern(`(?i)"(?:[^"\\]|\\.)*"|-?\b(?:nan(?:\(ind\))?|inf(?:inity)?)`)

// Old versions of Google Benchmark write a Windows path without escapes.
var executablePath = pattern(`"executable": "[^"\n]*"`)

func (s *scanner) readObject(text string, firstLine int) {
	if !gjson.Valid(text) {
		repaired := executablePath().ReplaceAllStringFunc(text, func(path string) string { return strings.ReplaceAll(path, `\`, "/") })
		repaired = notFinite().ReplaceAllStringFunc(repaired, func(token string) string {
			if token[0] == '"' {
				return token
			}
			return "null"
		})
		switch printed := printedKeys().MatchString(text); {
		case (printed || strings.Contains(text, `"tok_per_sec":`)) && gjson.Valid(repaired):
			text = repaired
		case printed:
			s.skip(firstLine, "the JSON is damaged, as when a log is written into the middle of it")
			return
		default:
			if writtenKeys().MatchString(text) {
				s.failAsJSON(text, firstLine)
			}
			return
		}
	}
	o := &object{Result: gjson.Parse(text), firstLine: firstLine}
	before := s.emitted + len(s.hand.waiting) + s.summary.Skipped + len(s.goBench.waiting)
	if s.readValue(o, o.Result, nil, true); s.emitted+len(s.hand.waiting)+s.summary.Skipped+len(s.goBench.waiting) == before {
		s.passOverObject(o)
	}
}

// A field is a named cell of a row in any format.
type field struct {
	name, text string
	// exact is set for a JSON number, which has no separators to interpret.
	exact bool
}

type member struct {
	name  string
	value gjson.Result
}

func membersOf(value gjson.Result) []member {
	const most = 64
	members := make([]member, 0, min(most, strings.Count(value.Raw, `":`)))
	value.ForEach(func(key, value gjson.Result) bool {
		members = append(members, member{strings.ToLower(key.Str), value})
		return true
	})
	return members
}

func find(members []member, name string) gjson.Result {
	for _, m := range members {
		if m.name == name {
			return m.value
		}
	}
	return gjson.Result{}
}

// textOf returns a string's text, "" for null, and anything else as it was
// written, so that 12.10 stays 12.10.
func textOf(value gjson.Result) string {
	switch value.Type {
	case gjson.String:
		return value.Str
	case gjson.Null:
		return ""
	default:
		return value.Raw
	}
}

func (m member) field() field { return field{m.name, textOf(m.value), m.value.Type == gjson.Number} }

// A node is a JSON object, at any depth, that is offered to the formats.
type node struct {
	gjson.Result
	in      *object
	members []member
	// harness holds the fields of the objects around it.
	harness []field
}

func (n node) get(name string) gjson.Result   { return find(n.members, name) }
func (n node) has(name string) bool           { return n.get(name).Exists() }
func (n node) line() int                      { return n.in.lineOf(n.Result) }
func (n node) lineOf(inside gjson.Result) int { return n.in.lineOf(inside) }

// samplesOf returns a list of numbers, or nothing if it is too long or holds anything else.
func samplesOf(list gjson.Result) (samples []float64) {
	if eachItem(list, gjson.Number, func(item gjson.Result) { samples = append(samples, item.Num) }) != nil || len(samples) > mostSamples {
		return nil
	}
	return samples
}

func (r *result) observeNumbers(object gjson.Result, keys ...string) {
	for _, key := range keys {
		if value := object.Get(key); value.Type == gjson.Number && !math.IsInf(value.Num, 0) {
			r.observe(key, value.Num)
		}
	}
}

// readValue tells an object's format from its keys, or else looks inside it.
// harness holds the fields of the objects around it. A mere "value" makes a
// receipt only where one is expected, since logs are full of them.
func (s *scanner) readValue(o *object, value gjson.Result, harness []field, expected bool) {
	if value.IsArray() {
		value.ForEach(func(_, item gjson.Result) bool {
			s.readValue(o, item, harness, expected)
			return s.err == nil
		})
	}
	if !value.IsObject() {
		return
	}
	n := node{value, o, membersOf(value), harness}
	if expected && n.has("run_details") {
		s.readReceipt(n.members, n.line())
		return
	}
	if slices.ContainsFunc(s.formats, func(f format) bool { return f.object != nil && f.object(s, n) }) {
		return
	}
	// A harness may have a "value" of its own beside the row, and a receipt a row in its raw output.
	members, wraps := n.members, !n.has("conditions") && wrapsLlamaBench(value.Raw)
	switch {
	case wraps && s.readInside(o, members, harness):
	case expected && s.isReceipt(members):
		s.readReceipt(members, o.lineOf(value))
	case s.readHandObject(members, harness, o.lineOf(value)):
	case wraps || !s.readInside(o, members, harness):
		s.suspect(o.firstLine, `it is JSON without "value", "tok_per_sec", or the keys of a benchmark that benchd knows`)
	}
}

func wrapsLlamaBench(text string) bool {
	return strings.Contains(text, `avg_ts`) || strings.Contains(text, `t/s |`)
}

// readInside reads the results that a harness has wrapped, as JSON or as the text of its
// output, and reports whether there were any.
func (s *scanner) readInside(o *object, members []member, harness []field) bool {
	before := s.emitted + len(s.hand.waiting)
	if len(harness) <= mostConditions {
		harness = slices.Concat(harness, harnessFields(members))
	}
	groups := groupsOf(members)
	for _, m := range members {
		harness := slices.Clip(harness)
		if len(groups) > 1 && groups[m.name] {
			// Their keys may be all that tells them apart, as in {"before": […], "after": […]}.
			harness = append(harness, field{name: sectionKey, text: sectionWithin(harness, m.name)})
		}
		switch {
		case s.err != nil:
		case m.value.Type == gjson.JSON:
			s.readValue(o, m.value, append(slices.Clip(harness), field{name: keyInParent, text: m.name, exact: m.value.IsObject()}), m.name == "receipts")
		case wrapsLlamaBench(m.value.Str) && s.depth == 0:
			inner, at := newScanner(s.options, s.summary), o.lineOf(m.value)
			inner.depth, inner.strict = s.depth+1, s.strict
			inner.deliver = func(r result) error {
				r.line = at
				r.addHarness(harness)
				s.emit(r)
				return s.err
			}
			inner.scan(strings.NewReader(m.value.Str))
			s.err = inner.err
		}
	}
	return s.emitted+len(s.hand.waiting) > before
}
