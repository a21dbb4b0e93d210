package formats

import "strings"

var buildLine = pattern(`^[\s|*` + "`" + `]*build: ([0-9a-f]{6,}|unknown) \((\d+)\)`)

// A printedTable is a table of llama-bench that waits to learn its build. llama-bench
// names that below the table, and people move the line above it.
type printedTable struct {
	rows []printedRow
	// begun is set by its header.
	begun bool
	// log is what was known at its first row, and breaks the document's count at its last line.
	log    llamaLog
	breaks int
	// above and below are matches of buildLine.
	above, below []string
	// aboveIsOwn is false if above stands over earlier tables too.
	aboveIsOwn bool
	// apart is set if a heading, a command or a log came before below, and twice if another such line came after it.
	apart, twice bool
}

// printedTables are the open table, and those before it that have one build line on either side.
// Only the last table shows which side counts.
type printedTables struct {
	printedTable
	undecided []printedTable
	waiting   int
}

func (s *scanner) beginPrinted() {
	s.endPrinted(true)
	own := !s.doc.build.used
	s.printed.printedTable = printedTable{begun: true, breaks: s.doc.breaks, above: s.doc.build.take(), aboveIsOwn: own}
}

func (s *scanner) readBuildLine(l line) bool {
	if !strings.Contains(l.text, "build: ") {
		return false
	}
	parts, t := buildLine().FindStringSubmatch(l.text), &s.printed
	if parts == nil {
		return false
	}
	// It may end a table that is not read.
	if t.begun || !strings.Contains(s.doc.previous.text, "|") || strings.Contains(s.doc.previous.text, "ggml_") {
		s.doc.build = statement[[]string]{value: parts, made: true, depth: len(s.doc.sections)}
	}
	switch {
	case !t.begun:
	case t.below != nil:
		t.twice = true
	default:
		if t.below, t.apart = parts, s.doc.breaks != t.breaks; t.above == nil && !t.apart {
			s.endPrinted(false)
		}
	}
	return true
}

// endPrinted ends the open table. another is set if a table of llama-bench comes next.
func (s *scanner) endPrinted(another bool) {
	p := &s.printed
	t := p.printedTable
	if p.printedTable = (printedTable{}); !t.begun && (another || len(p.undecided) == 0) {
		return
	}
	if len(t.rows) > 0 {
		s.doc.log.spend(t.log)
	} else {
		s.readFailure()
	}
	s.doc.log.failure = ""
	isLast := !another || t.twice
	footers := t.below != nil && (t.apart && t.above == nil && isLast || !t.apart && (isLast || !t.aboveIsOwn))
	p.undecided = append(p.undecided, t)
	if t.below != nil && !t.apart && !footers && p.waiting < mostPrintedRows/2 && len(p.undecided) < mostPrintedRows {
		return
	}
	if footers && !t.twice {
		s.doc.build = statement[[]string]{}
	}
	tables := p.undecided
	p.undecided, p.waiting = nil, 0
	for _, t := range tables {
		if footers {
			t.above = t.below
		}
		s.emitPrinted(t, t.above)
	}
}
