package formats

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// goBlockLines is how many lines stand for one run of go test. One alone is too often the same in two runs.
const goBlockLines = 3

// goOutput is what go test has printed so far.
type goOutput struct {
	config map[string]string
	// cpuIsFresh is set if the CPU was named after the last result.
	cpuIsFresh bool
	better     map[string]receipts.Direction
	// name is of a benchmark whose own output came between it and its figures.
	name string
	// event is the part of a line that go test -json has given so far.
	event string

	// output is open from go test's first line to its last, and all else between them is the benchmarks' own.
	output table
	isOpen bool
	fences int
	// section is the innermost one where the machine was last named, and used the last such that had results.
	section, used caption

	opening []string
	waiting []result
	block   string
}

var (
	goName    = pattern(`^Benchmark[\p{Lu}\p{Lo}\d_/-]\S*$`)
	goConfig  = pattern(`^(\p{Ll}[^\s\p{Lu}:]*):(?:[ \t]+(.*))?$`)
	goFailure = pattern(`^\s*--- FAIL: (Benchmark\S*)`)
	// Units of time or memory, such as p99-ns and B/elem. They are costs, unless they are rates such as B/s.
	goCost = pattern(`/op$|(?:^|[-_])(?:[nuµm]?s|sec|[KMG]?i?B|bytes|allocs|cycles)(?:/|$)`)
	goRate = pattern(`/(?:[nuµm]?s|sec|second|min|cycle)$`)
	// These begin lines that only look like configuration.
	goChatter = pattern(`^(?:go|main|make.*|warning|error|fatal|panic|info|debug|coverage|testing|signal|build|exit|(?:ggml|llama|load|print)_.*)$|\.go$`)
)

// readGo reads the Go benchmark format.
func (s *scanner) readGo(l line) bool {
	g, text := &s.goBench, l.text
	first := strings.TrimLeft(text, " \t")
	switch {
	case first == "":
	case strings.HasPrefix(first, "Benchmark"):
		words := strings.Fields(text)
		if !goName().MatchString(words[0]) {
			return false
		}
		if g.name = words[0]; s.readGoFigures(words[1:], l) {
			return true
		}
		if l.unended && len(words) > 1 && s.emitted+len(g.waiting) > 0 || len(words) > 3 && words[3] == "ns/op" {
			s.skip(l.number, "the line is cut short, or has other text among its figures")
		}
	case g.name != "" && first[0] >= '0' && first[0] <= '9' && strings.Contains(text, "/op"):
		return s.readGoFigures(strings.Fields(text), l)
	case strings.HasPrefix(first, "--- FAIL: Benchmark"):
		s.placeGo(first)
		r := g.result(goFailure().FindStringSubmatch(text)[1], "ns/op", l.number)
		r.Status, r.Reason, g.name = receipts.Failed, "the benchmark failed", ""
		s.addGoResults(first, r)
		return true
	case strings.HasPrefix(text, "Unit "):
		g.readUnit(strings.Fields(text)[1:])
	case text == "PASS" || text == "FAIL" || strings.HasPrefix(text, "ok  "):
		s.flushGo()
		g.name, g.block, g.isOpen, g.output = "", "", false, table{}
	case strings.HasPrefix(text, "goarch: ") && strings.HasPrefix(s.doc.previous.text, "goos: "):
		// go test begins so, and names the CPU only where it knows it.
		delete(g.config, "cpu")
		g.isOpen, g.output = true, table{place: s.goPlace(nil, false)}
		fallthrough
	case strings.HasPrefix(text, "goos: "), strings.HasPrefix(text, "pkg: "):
		g.name = ""
		fallthrough
	case g.name == "" && strings.Contains(text, ":") && len(text) < longestCondition:
		if g.readConfig(text); strings.HasPrefix(text, "cpu: ") || strings.HasPrefix(text, "goarch: ") {
			g.section = lo.LastOrEmpty(s.doc.sections)
		}
	}
	return false
}

// goPlace returns the place of a line of results. Configuration is in its conditions, and is no caption.
func (s *scanner) goPlace(current *place, repeats bool) *place {
	s.doc.fresh = slices.DeleteFunc(s.doc.fresh, func(c caption) bool {
		return !c.isTitle() && strings.Contains(c.text, ": ") && goConfig().MatchString(c.text)
	})
	return s.doc.within(current, otherProgram, repeats)
}

// placeGo gives the line that comes next its place. A machine that was named in another section is not this one's.
func (s *scanner) placeGo(name string) {
	g := &s.goBench
	repeats := g.output.repeats([]string{name})
	g.output.place = s.goPlace(g.output.place, repeats && (!g.isOpen || g.fences != s.doc.fences))
	g.fences, g.cpuIsFresh = s.doc.fences, false
	if section := lo.LastOrEmpty(s.doc.sections); g.section.text != "" && !slices.Contains(s.doc.sections, g.section) && g.used == g.section && !section.namesBuild() && !section.isPackage() {
		for _, key := range []string{"cpu", "goos", "goarch"} {
			delete(g.config, key)
		}
	}
	if slices.Contains(s.doc.sections, g.section) {
		g.used = g.section
	}
}

func (g *goOutput) readConfig(text string) {
	parts := goConfig().FindStringSubmatch(text)
	if parts == nil || goChatter().MatchString(parts[1]) && (parts[1] != "build" || strings.Contains(parts[2], "(")) {
		return
	}
	key, value := keyOf(parts[1]), strings.TrimSpace(parts[2])
	if g.config == nil {
		g.config = map[string]string{}
	}
	if last := g.config[key]; (key == "goos" || key == "goarch") && last != "" && last != value && !g.cpuIsFresh {
		delete(g.config, "cpu")
	}
	g.cpuIsFresh = g.cpuIsFresh || key == "cpu"
	if _, known := g.config[key]; key != "" && (known || len(g.config) < mostConditions/2) && !mayBeSecret(key, value) {
		g.config[key] = value
	}
}

func (g *goOutput) readUnit(words []string) {
	for _, direction := range []receipts.Direction{receipts.Higher, receipts.Lower} {
		if len(words) > 1 && slices.Contains(words[1:], "better="+string(direction)) && len(g.better) < mostColumns {
			if g.better == nil {
				g.better = map[string]receipts.Direction{}
			}
			g.better[words[0]] = direction
		}
	}
}

// readGoFigures reads a count of iterations and then pairs of a value and its unit, each a receipt.
func (s *scanner) readGoFigures(words []string, l line) bool {
	g := &s.goBench
	if len(words) < 3 || len(words)%2 == 0 || len(words) > mostColumns {
		return false
	}
	iterations, err := strconv.ParseUint(words[0], 10, 63)
	if err != nil {
		return false
	}
	s.placeGo(g.name)
	var results []result
	for i := 1; i < len(words); i += 2 {
		value, err := strconv.ParseFloat(words[i], 64)
		unit := words[i+1]
		// A line that ends in the middle of a unit would make up a metric.
		isCut := l.unended && i+2 == len(words) && slices.ContainsFunc([]string{"ns/op", "MB/s", "B/op", "allocs/op"}, func(whole string) bool {
			return whole != unit && strings.HasPrefix(whole, unit)
		})
		if err != nil || isCut {
			return false
		}
		r := g.result(g.name, unit, l.number)
		if r.Value = &value; math.IsNaN(value) || math.IsInf(value, 0) {
			r.Value, r.Status, r.Reason = nil, receipts.Invalid, "it reported "+words[i]
		}
		r.observe("iterations", float64(iterations))
		results = append(results, r)
	}
	s.addGoResults(g.name+" "+strings.Join(words, " "), results...)
	g.name = ""
	return true
}

func (g *goOutput) result(name, unit string, line int) result {
	r := result{format: formatGo, line: line, place: g.output.place}
	r.Metric, r.Better, r.Conditions = unit, g.better[unit], receipts.Conditions{"runner": "go"}
	if unit == "ns/op" || goCost().MatchString(unit) && !goRate().MatchString(unit) {
		r.Better = cmp.Or(r.Better, receipts.Lower)
	}
	for key, value := range g.config {
		switch key {
		case "note":
			r.Note = value
		case "label":
			r.Label = value
		case "date", "runstamp", "measured_at":
			r.MeasuredAt, _ = parseDate(value, 0) // else it stays unknown
		case "commit-time":
			r.observe("commit_time", value)
		default:
			r.Conditions.Set(conditionKey(key), value)
		}
	}
	r.Conditions["test"] = name
	return r
}

func (s *scanner) addGoResults(text string, results ...result) {
	g := &s.goBench
	g.waiting, g.opening = append(g.waiting, results...), append(g.opening, text)
	if g.block != "" || len(g.opening) == goBlockLines {
		s.flushGo()
	}
}

func (s *scanner) flushGo() {
	g := &s.goBench
	if g.block == "" {
		g.block = strings.Join(g.opening, "\n")
	}
	for _, r := range g.waiting {
		r.block = g.block
		s.emit(r)
	}
	g.waiting, g.opening = g.waiting[:0], g.opening[:0]
}

// readGoEvent reads go test -json, whose events hold the text in pieces.
func (s *scanner) readGoEvent(n node) bool {
	if !n.has("action") || !n.has("output") {
		return false
	}
	g := &s.goBench
	if g.event += n.get("output").Str; strings.HasSuffix(g.event, "\n") || len(g.event) > longestCondition {
		text := strings.TrimRight(g.event, "\r\n")
		g.event = ""
		s.readGo(line{text: text, number: n.line()})
	}
	return true
}
