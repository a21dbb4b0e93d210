package ptxtest

import (
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Module is the text of a PTX file, cut into kernels and variables.
type Module struct {
	entries   map[string]*entry
	variables map[string]*variable
}

type entry struct {
	params     []*variable
	maxThreads int // 0 if any number will do
	body       []statement
}

// statement is an instruction, a declaration, or a label with its colon.
type statement struct {
	line int
	text string
	// scope is the path of braces around it, as in "/3/4". A label holds only within its own.
	scope string
}

type variable struct {
	name, space string
	size, align int
	initial     []byte
}

func (v *variable) inGlobalMemory() bool { return v.space == "global" || v.space == "const" }

func (v *variable) contents() []byte {
	data := make([]byte, v.size)
	copy(data, v.initial)
	return data
}

var (
	comment     = regexp.MustCompile(`(?s)//[^\n]*|/\*.*?\*/`)
	label       = regexp.MustCompile(`^[\w$]+:`)
	lineOnly    = regexp.MustCompile(`^\.(version|target|address_size|file|loc)\s`)
	hasBody     = regexp.MustCompile(`^(\.(visible|weak|extern)\s+)?\.(entry|func|section)\b`)
	entryHeader = regexp.MustCompile(`\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?`)
	maxThreads  = regexp.MustCompile(`\.(?:maxntid|reqntid)\s+([\d, ]+)`)
	declaration = regexp.MustCompile(`(?s)^(?:\.(?:visible|weak|extern)\s+)?\.(param|shared|local|global|const)\s+` +
		`(?:\.align\s+(\d+)\s+)?\.([bsuf]\d+)\s+(?:\.ptr(?:\s+\.\w+)*\s+\d+\s+)?([\w$]+)(\[\d*\])?\s*(?:=\s*(.*))?$`)
)

// Parse reads PTX. Instructions are looked at later, by [Module.Kernel].
func Parse(text string) (m *Module, err error) {
	text = comment.ReplaceAllStringFunc(text, func(c string) string { return strings.Repeat("\n", strings.Count(c, "\n")) })
	s := &scanner{rest: strings.TrimRight(text, "\x00"), line: 1}
	defer catch(&err, func() string { return fmt.Sprintf("line %d", s.line) })
	m = &Module{map[string]*entry{}, map[string]*variable{}}
	for s.skipBlanks(); s.rest != ""; s.skipBlanks() {
		if !hasBody.MatchString(s.rest) {
			v := parseVariable(s.takeThrough(";"))
			m.variables[v.name] = v
			continue
		}
		end := strings.IndexAny(s.rest, "{;")
		if end < 0 {
			failf("a function has no body")
		}
		header := s.take(end + 1)
		if strings.HasSuffix(header, ";") {
			continue // a prototype
		}
		if match := entryHeader.FindStringSubmatch(header); match != nil {
			m.entries[match[1]] = parseEntry(header, match[2], s.body())
		} else if strings.HasPrefix(header, ".section") {
			s.takeThrough("}")
		} else {
			s.body() // a device function: calling it is the error, not defining it
		}
	}
	return m, nil
}

func parseEntry(header, params string, body []statement) *entry {
	e := &entry{body: body}
	for _, param := range splitOperands(params) {
		e.params = append(e.params, parseVariable(param))
	}
	if match := maxThreads.FindStringSubmatch(header); match != nil {
		e.maxThreads = 1
		for _, extent := range splitOperands(match[1]) {
			e.maxThreads *= int(parseNumber(extent))
		}
	}
	return e
}

func parseVariable(text string) *variable {
	const maxElements = 1 << 24
	match := declaration.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil || types[match[3]].bits == 0 {
		failf("cannot read the declaration %.80q", text)
	}
	space, align, size, name, length, values := match[1], match[2], types[match[3]].bits/8, match[4], match[5], match[6]
	v := &variable{name: name, space: space, size: size, align: size}
	if align != "" {
		v.align = max(1, int(parseNumber(align)%4096))
	}
	if length != "" {
		elements, _ := strconv.Atoi(strings.Trim(length, "[]")) // dynamic shared memory has none
		if elements > maxElements {
			failf("%s has more than %d elements", name, maxElements)
		}
		v.size *= elements
	}
	for _, value := range splitOperands(strings.Trim(values, "{} \n")) {
		v.initial = append(v.initial, binary.LittleEndian.AppendUint64(nil, parseNumber(value))[:size]...)
	}
	return v
}

// parseNumber returns the bits of an integer, or of a float written 0f… or 0d….
func parseNumber(text string) uint64 {
	digits, negative := strings.CutPrefix(strings.TrimSuffix(text, "U"), "-")
	if len(digits) > 2 && digits[0] == '0' && strings.ContainsRune("fFdD", rune(digits[1])) {
		digits = "0x" + digits[2:]
	}
	n, err := strconv.ParseUint(digits, 0, 64)
	if err != nil {
		failf("cannot read the number %q", text)
	}
	if negative {
		return math.MaxUint64 - n + 1
	}
	return n
}

// splitOperands cuts at the commas that are outside braces and brackets.
func splitOperands(text string) []string {
	var parts []string
	depth, start := 0, 0
	for i, c := range text + "," {
		switch {
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case c == ',' && depth == 0:
			if part := strings.TrimSpace(text[start:i]); part != "" {
				parts = append(parts, part)
			}
			start = i + 1
		}
	}
	return parts
}

type scanner struct {
	rest string
	line int
}

func (s *scanner) take(n int) string {
	taken := s.rest[:n]
	s.rest, s.line = s.rest[n:], s.line+strings.Count(taken, "\n")
	return taken
}

// takeThrough returns the text before a mark, and drops the mark.
func (s *scanner) takeThrough(mark string) string {
	end := strings.Index(s.rest, mark)
	if end < 0 {
		failf("the text ends where %q should come", mark)
	}
	return s.take(end + 1)[:end]
}

// skipBlanks passes white space, and the directives that end with their line.
func (s *scanner) skipBlanks() {
	for {
		s.take(len(s.rest) - len(strings.TrimLeft(s.rest, " \t\r\n")))
		if !lineOnly.MatchString(s.rest) {
			return
		}
		s.takeThrough("\n")
	}
}

func outerScope(scope string) string { return scope[:strings.LastIndex(scope, "/")] }

// body reads up to the brace that closes a function. Inner braces scope labels,
// and the temporary registers of inline assembly, which can safely share their names.
func (s *scanner) body() []statement {
	var body []statement
	for scope, opened := "/0", 0; scope != ""; {
		s.skipBlanks()
		line := s.line
		switch name := label.FindString(s.rest); {
		case strings.HasPrefix(s.rest, "{"):
			s.take(1)
			opened++
			scope += "/" + strconv.Itoa(opened)
		case strings.HasPrefix(s.rest, "}"):
			s.take(1)
			scope = outerScope(scope)
		case name != "":
			body = append(body, statement{line, s.take(len(name)), scope})
		default:
			if text := strings.Join(strings.Fields(s.takeThrough(";")), " "); text != "" {
				body = append(body, statement{line, text, scope})
			}
		}
	}
	return body
}
