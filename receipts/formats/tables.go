package formats

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/benchd-dev/benchd/receipts"
)

const (
	mostColumns = 300
	// longestRow bounds a row whose quoted cell goes on over lines.
	longestRow = 1 << 20
)

// A table is the header that the lines after it are read by.
type table struct {
	separator byte
	line      int
	// titles are the columns' names as they were written, and names the same as keys.
	titles, names []string
	// closed is set if the header ends in a pipe, so a row that does not is cut short.
	closed bool
	// row reads a line's cells, and reports whether they were a row of this table.
	row func(t *table, cells []string, l line) bool
	// handKept tables have rows that nothing else marks as such.
	handKept bool
	rows     int
	// ragged is set once a row has left out its last cells.
	ragged bool
	// ends is set if the first line that is no row ends it. A program's table may have its log among the rows.
	ends bool
	// unread tables only count their rows, and headerless ones were guessed from a row.
	unread, headerless bool

	program program
	place   *place
	// above is the last row, and seen holds the conditions of all so far.
	first, above []string
	seen         map[string]bool
}

func (t *table) has(names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(t.names, name) })
}

func (t *table) fields(cells []string) []field {
	fields := make([]field, min(len(cells), len(t.names)))
	for i := range fields {
		fields[i] = field{name: t.names[i], text: cells[i]}
	}
	return fields
}

// cell returns a row's cell in the named column, or "".
func (t *table) cell(cells []string, name string) string {
	if at := slices.Index(t.names, name); at >= 0 && at < len(cells) {
		return cells[at]
	}
	return ""
}

// repeats reports whether an earlier row had these cells.
func (t *table) repeats(cells []string) bool {
	key := strings.Join(cells, "|")
	if t.seen == nil {
		t.seen = map[string]bool{}
	}
	repeats := t.seen[key]
	if len(t.seen) < mostPrintedRows {
		t.seen[key] = true
	}
	return repeats
}

// isCut reports whether a Markdown row ends before its last cell does.
func (t *table) isCut(l line) bool {
	return t.closed && !strings.HasSuffix(strings.TrimRight(l.text, " \t`\\"), "|")
}

var markdownRule = pattern(`^[\s|+]*:?[-=]+:?\s*[|+][-=:|+\s]*\\?$`)

func isMarkdownRule(text string) bool {
	return strings.Contains(text, "|") && markdownRule().MatchString(text)
}

// readTable reads a line as a header, or as a row under the last one.
func (s *scanner) readTable(l line) bool {
	piped := strings.Contains(l.text, "|")
	if isMarkdownRule(l.text) {
		return true
	}
	if t := s.headerOf(l); t != nil {
		s.openTable(t, l)
		return true
	}
	t := s.table
	if piped && (t == nil || t.separator == '|' || t.ends) && isMarkdownRule(s.peek().text) && (t == nil || !containsDigit(l.text) || t.handKept || t.rows > 0 || t.ends) &&
		(!printedTest().MatchString(l.text) || !strayRow().MatchString(l.text) && (t == nil || t.ends || s.doc.previous.number != l.number-1)) {
		// SYCL prints a table of its devices between llama-bench's header and its rows.
		if other := s.unreadTable(l); other != nil || t == nil || t.program != llamaBenchProgram || t.rows > 0 {
			s.openTable(other, l)
		}
		return true
	}
	switch {
	case t == nil:
		s.suspectTable(l)
		return false
	case t.separator == '|' && !piped, strings.HasPrefix(l.text, "```"):
		if t.handKept || t.ends {
			s.table = nil
		}
		return false
	case t.separator == '|':
		cells := splitPipes(l.text)
		if !t.handKept && t.isCut(l) && len(cells) > len(t.names) {
			// It is a command with a pattern in it, or a row with words after its end.
			return strings.HasPrefix(strings.TrimSpace(l.text), "|") && t.row(t, cells[:len(cells)-1], line{text: l.text + "|", number: l.number})
		}
		return t.row(t, cells, l)
	}
	cells, open := splitQuoted(l.text, t.separator)
	if open && t.handKept {
		cells = s.continueRow(l, t.separator)
	} else if open {
		cells = cells[:len(cells)-1]
	}
	return s.err != nil || t.row(t, cells, l)
}

// peek returns the next line, which is empty at the end.
func (s *scanner) peek() line {
	next, ok := s.lines.next()
	if ok {
		s.lines.putBack(next)
	}
	return next
}

// firstRow returns the cells below a header that has just been read.
func (s *scanner) firstRow(t *table) []string {
	if t.separator != '|' {
		cells, _ := splitQuoted(s.peek().text, t.separator)
		return cells
	}
	rule, _ := s.lines.next()
	defer s.lines.putBack(rule)
	return splitPipes(s.peek().text)
}

// continueRow reads the further lines of a row that has a line break in a cell.
func (s *scanner) continueRow(first line, separator byte) []string {
	var text strings.Builder
	text.WriteString(first.text)
	for quotes := 0; text.Len() < longestRow; {
		next, ok := s.lines.next()
		if !ok {
			break
		}
		text.WriteString("\n" + next.text)
		if quotes += strings.Count(next.text, `"`); quotes%2 == 1 {
			// Two stray quotes would make one cell of the rows between them.
			strict := csv.NewReader(strings.NewReader(text.String()))
			strict.Comma, strict.TrimLeadingSpace = rune(separator), separator != '\t'
			if _, err := strict.Read(); err == nil {
				cells, _ := splitQuoted(text.String(), separator)
				return cells
			}
			break
		}
	}
	s.fail(first.number, `a cell opens with " and is never closed; close it, and write a " inside a cell as ""`)
	return nil
}

func (s *scanner) openTable(t *table, l line) {
	if t != nil && (t.program == llamaBenchProgram || t.program == benchyProgram) {
		s.beginPrinted()
	} else {
		s.endPrinted(false)
	}
	if s.table = t; t == nil || t.unread {
		return
	}
	if t.program != otherProgram || t.handKept || t.ends {
		t.place = s.doc.open(t.program, t.names...)
	}
	for i, name := range t.names {
		if name != "" && slices.Contains(t.names[:i], name) {
			s.fail(l.number, "two columns are named %s; rename one", quoted(name))
		}
	}
	if t.handKept {
		s.suspect(l.number, "the table has a header and no rows")
	}
}

// headerWords are in every header that is worth splitting.
var headerWords = []string{"tok", "t/s", "avg", "value", "tps", "throughput"}

var comparisonWords = []string{"pp", "tg", "test", "tk/s", "flops"}

// headerOf returns the table that a line is the header of, or nil.
func (s *scanner) headerOf(l line) *table {
	if len(l.text) > mostColumns*100 {
		return nil
	}
	lower := strings.ToLower(l.text)
	has := func(word string) bool { return strings.Contains(lower, word) }
	isWorthSplitting := slices.ContainsFunc(headerWords, has)
	// A comparison's titles are anybody's words.
	if has("|") {
		isWorthSplitting = isWorthSplitting || isMarkdownRule(s.peek().text)
	} else if s.doc.previous.number != l.number-1 || s.table == nil || s.table.separator == '|' {
		isWorthSplitting = isWorthSplitting || slices.ContainsFunc(comparisonWords, has)
	}
	if !isWorthSplitting {
		return nil
	}
	for _, separator := range []byte("|\t;,") {
		if strings.IndexByte(lower, separator) < 0 {
			continue
		}
		cells, _ := splitQuoted(l.text, separator)
		if separator == '|' {
			cells = splitPipes(l.text)
		}
		if len(cells) > mostColumns && slices.ContainsFunc(cells, func(cell string) bool { return cell == receipts.TokensPerSecond || cell == "avg_ts" }) {
			s.fail(l.number, "a table may have %d columns, and this one has more; delete those that are not needed", mostColumns)
		}
		if len(cells) < 2 || len(cells) > mostColumns {
			continue
		}
		t := &table{separator: separator, line: l.number, titles: cells, closed: separator == '|' && strings.HasSuffix(strings.TrimSpace(lower), "|")}
		for i, cell := range cells {
			t.names = append(t.names, columnKey(cell, i))
		}
		if slices.ContainsFunc(s.formats, func(f format) bool { return f.header != nil && f.header(s, t) }) {
			return t
		}
	}
	return nil
}

// suspectTable remembers a first line that looks like the header of a table that benchd cannot read.
func (s *scanner) suspectTable(l line) {
	if s.hint != "" || l.number > 1 {
		return
	}
	for _, separator := range []byte("\t;,") {
		if cells, _ := splitQuoted(l.text, separator); len(cells) > 1 && !slices.ContainsFunc(cells, func(cell string) bool { return strings.Count(cell, " ") > 3 }) {
			s.suspect(l.number, unknownTable(cells))
		}
	}
	if strings.Contains(strings.ToLower(l.text), "tok_per_sec") {
		s.suspect(l.number, "the columns have to be separated by commas, semicolons, tabs or pipes")
	}
}

func unknownTable(cells []string) string {
	return fmt.Sprintf("a table needs a header with the columns label and tok_per_sec, and this one begins %s", quoted(strings.Join(cells, ", ")))
}

// keyOf makes a condition's key of a column's name: "Peak mem (GB)" is peak_mem_gb.
func keyOf(name string) string {
	const longest = 90
	if len(name) <= longest && isPlainKey(name) {
		return name
	}
	key := make([]byte, 0, len(name))
	for _, c := range []byte(strings.ToLower(name)) {
		switch {
		case c >= 'a' && c <= 'z', c >= '0' && c <= '9', (c == '.' || c == '-') && len(key) > 0:
			key = append(key, c)
		case len(key) > 0 && key[len(key)-1] != '_':
			key = append(key, '_')
		}
	}
	return strings.TrimRight(string(key[:min(len(key), longest)]), "_.-")
}

// columnKey names a column by its place if its name is in another script. A
// data frame's row numbers have no name.
func columnKey(name string, index int) string {
	switch key := keyOf(name); {
	case key == "" && strings.ContainsFunc(name, unicode.IsLetter):
		return unnamedColumn(index)
	case key == "unnamed_0":
		return ""
	default:
		return key
	}
}

func unnamedColumn(index int) string { return "column_" + strconv.Itoa(index+1) }

// isPlainKey is true of words and digits with single underscores between them.
func isPlainKey(name string) bool {
	for i, c := range []byte(name) {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && (c != '_' || i == 0 || i == len(name)-1 || name[i-1] == '_') {
			return false
		}
	}
	return true
}

// conditionKey keeps a column's name clear of those that selectors use.
func conditionKey(key string) string {
	switch key {
	case "id", "run", "sweep", "label", "status", "metric":
		return "column." + key
	}
	return key
}

func containsDigit(text string) bool { return strings.ContainsAny(text, "0123456789") }

// splitQuoted splits a row of CSV. Unlike encoding/csv it needs no more than
// the line, which may be a log's, and says whether the last cell is left open.
func splitQuoted(text string, separator byte) (cells []string, open bool) {
	for len(cells) <= mostColumns {
		var cell strings.Builder
		if trimmed := strings.TrimLeft(text, " "); strings.HasPrefix(trimmed, `"`) {
			for text = trimmed[1:]; ; text = text[1:] {
				part, rest, closed := strings.Cut(text, `"`)
				if cell.WriteString(part); !closed {
					return append(cells, cell.String()), true
				}
				if text = rest; !strings.HasPrefix(text, `"`) {
					break
				}
				cell.WriteByte('"')
			}
		}
		part, rest, more := strings.Cut(text, string(separator))
		if cells, text = append(cells, strings.TrimSpace(cell.String()+part)), rest; !more {
			break
		}
	}
	return cells, false
}

var markdownEscape = pattern(`\\([_*|#<>~\[\]])`)

// splitPipes splits a row of a Markdown table, and takes emphasis off its cells.
func splitPipes(text string) []string {
	text = strings.TrimSpace(text)
	// The row may be set as code, or end in Markdown's line break.
	if bare := strings.TrimRight(text, "`\\"); strings.HasSuffix(bare, "|") {
		text = strings.TrimLeft(bare, "`")
	}
	text = strings.TrimSuffix(strings.TrimPrefix(strings.ReplaceAll(text, `\|`, "\x00"), "|"), "|")
	cells := strings.SplitN(text, "|", mostColumns+1)
	for i, cell := range cells {
		cell = strings.TrimSpace(strings.ReplaceAll(cell, "\x00", "|"))
		for _, mark := range []string{"**", "__", "*", "`"} {
			if len(cell) > 2*len(mark) && strings.HasPrefix(cell, mark) && strings.HasSuffix(cell, mark) {
				cell = cell[len(mark) : len(cell)-len(mark)]
			}
		}
		cells[i] = cell
	}
	return cells
}

// fitted drops the empty cells past a table's width.
func (t *table) fitted(cells []string) []string {
	for len(cells) > len(t.names) && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}
