package formats

import (
	"strings"
)

// longestStatement bounds a statement's lines.
const longestStatement = mostColumns * 3

var (
	statementStart = pattern(`(?i)^\s*(INSERT\s+INTO|CREATE\s+TABLE)\s`)
	createdColumns = pattern(`(?is)^[^(]*\((.*)\)\s*;`)
	insertedValues = pattern(`(?is)^[^(]*?(?:\(([^)]*)\))?\s*VALUES\s*\((.*)\)\s*;`)
	sqlValue       = pattern(`\s*(?:'((?:[^']|'')*)'|([^,']+))\s*(?:,|$)`)
)

// readSQL reads llama-bench's SQL, or SQLite's dump of it. It is parsed and never run.
func (s *scanner) readSQL(l line) bool {
	if first := strings.TrimLeft(l.text, " \t"); first == "" || !strings.ContainsRune("IiCc", rune(first[0])) {
		return false
	}
	start := statementStart().FindStringSubmatch(l.text)
	if start == nil || s.table != nil && s.table.handKept {
		return false
	}
	text := s.restOfStatement(l)
	if strings.EqualFold(start[1][:1], "C") {
		s.sqlColumns = nil
		if parts := createdColumns().FindStringSubmatch(text); parts != nil && strings.Contains(text, "avg_ts") {
			s.sqlColumns, s.sawLlamaHeader = columnNames(parts[1]), true
		}
		return true
	}
	parts := insertedValues().FindStringSubmatch(text)
	switch {
	case parts == nil && (s.sqlColumns != nil || strings.Contains(text, "build_commit") || s.emitted > 0 && l.unended):
		s.skip(l.number, "the statement is cut short")
	case parts == nil:
	case strings.Contains(parts[1], "avg_ts"):
		s.readInserted(columnNames(parts[1]), parts[2], l.number)
	case parts[1] == "" && s.sqlColumns != nil:
		s.readInserted(s.sqlColumns, parts[2], l.number)
	}
	return true
}

func (s *scanner) restOfStatement(l line) string {
	lines := []string{l.text}
	for len(lines) < longestStatement && !strings.Contains(l.text, ");") && !strings.HasSuffix(strings.TrimSpace(l.text), ";") {
		var more bool
		if l, more = s.lines.next(); !more {
			break
		}
		// Prose may begin as a statement does.
		if statementStart().MatchString(l.text) || len(l.text) > longestRow/longestStatement*10 || !strings.Contains(lines[0]+l.text, "(") {
			s.lines.putBack(l)
			break
		}
		lines = append(lines, l.text)
	}
	return strings.Join(lines, "\n")
}

func columnNames(list string) (names []string) {
	for column := range strings.SplitSeq(list, ",") {
		name, _, _ := strings.Cut(strings.TrimSpace(column), " ")
		names = append(names, keyOf(name))
	}
	return names
}

func (s *scanner) readInserted(names []string, list string, line int) {
	// llama-bench quotes every value and escapes nothing, so a quote may be inside one.
	values := strings.Split(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(list), "'"), "'"), "', '")
	if len(values) != len(names) {
		values = nil
		for _, parts := range sqlValue().FindAllStringSubmatch(list, mostColumns+1) {
			if strings.EqualFold(strings.TrimSpace(parts[2]), "null") {
				parts[2] = ""
			}
			values = append(values, strings.ReplaceAll(parts[1], "''", "'")+parts[2])
		}
	}
	if len(values) != len(names) {
		s.fail(line, "the statement has %d values for %d columns; write one row in each INSERT", len(values), len(names))
		return
	}
	if r, ok := s.llamaResult(rowOf((&table{names: names}).fields(values)), s.doc.log, formatLlamaSQL, line); ok {
		s.emit(r)
	}
}
