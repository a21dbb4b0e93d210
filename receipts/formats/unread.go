package formats

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// What looks like a result and is not read has to be counted, or an import would seem complete.

var (
	strayRow = pattern(`(?i)\b(?:pp|tg) ?\d+\b.*\d ?± ?\d|^\s*\|.*\| *\d[\d.]* ± [\d.]+ *\||^\s*\|(?:.*\|)?[\s*]*(?:pp|tg) ?\d+[\w@+*() ]*\|[\s*]*\d+\.\d|^\s*\|(?:\s*\d+\s*\|){3}(?:\s*[\d.]+\s*\|){4,}`)
	speedKey = pattern(`(?i)"[^"]*(?:tps|tok[^"]*_s(?:ec(?:ond)?)?|per_sec(?:ond)?|throughput|ttft[^"]*)"\s*:\s*(?:\d|null)`)
)

// passOverRow counts a line that no table has taken.
func (s *scanner) passOverRow(l line) bool {
	if !strings.ContainsAny(l.text, "|±") || len(l.text) > longestCondition || !strayRow().MatchString(l.text) {
		return false
	}
	const why = "the row is not under a header that benchd reads; paste the table with its header, as the program printed it"
	s.suspect(l.number, why)
	s.passOver(l.number, why)
	return true
}

// unreadTable returns a table that counts its rows, if the header names a speed, and else nil.
func (s *scanner) unreadTable(l line) *table {
	titles := splitPipes(l.text)
	why := unknownTable(titles)
	if !slices.ContainsFunc(titles, func(title string) bool { return tokenRate().MatchString(title) || testTitle().MatchString(title) }) {
		s.suspect(l.number, why)
		return nil
	}
	why = fmt.Sprintf(`the header %s does not say which test and side each speed is of; add a column "test", or title the columns as in "pp512 t/s master", or else name them label and tok_per_sec`,
		quoted(strings.Join(titles, ", ")))
	s.hint, s.hintLine = why, l.number
	return &table{separator: '|', ends: true, unread: true, row: func(t *table, cells []string, l line) bool {
		if !slices.ContainsFunc(cells, containsDigit) {
			return true
		}
		// One remark is enough for a table.
		if t.rows++; t.rows == 1 {
			s.passOver(l.number, "%s", why)
		} else {
			s.summary.Skipped++
		}
		return true
	}}
}

// passOverObject counts a JSON object of another tool.
func (s *scanner) passOverObject(o *object) {
	if key := speedKey().FindString(o.Raw); key != "" {
		name, _, _ := strings.Cut(key[1:], `"`)
		s.passOver(o.firstLine, `%s looks like a result, in JSON that benchd does not know; write it as {"value": 412.7, "conditions": {"test": "a"}}`, quoted(name))
	} else if status := o.Get("status"); status.Type == gjson.String && outcomes[status.Str] != "" {
		s.passOver(o.firstLine, `the object has a "status", and no "conditions" to say what it is of`)
	}
}
