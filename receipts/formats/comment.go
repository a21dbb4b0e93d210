package formats

import (
	"cmp"
	"html"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

// formatComment is the Markdown of benchd's own ab and delta.
const formatComment = "benchd comment"

// commentFigures are the columns that follow from the two sides.
var commentFigures = []string{"difference", "change", "95% interval", "n", "memory", "verdict", "metric", "base is", "candidate is"}

// A postedComment waits for the table of conditions below it.
type postedComment struct {
	results []result
	// sides has the index of each result's column, and names the columns' names.
	sides []int
	names []string
}

func unescaped(cell string) string {
	return strings.ReplaceAll(html.UnescapeString(commentEscape().ReplaceAllString(cell, "$1")), "\u2060", "")
}

var commentEscape = pattern(`\\([[:punct:]])`)

// commentColumn reads "t/s master", or "base t/s" as the first release wrote it. No condition's key has a space.
func commentColumn(title string) (metric, side string) {
	first, rest, _ := strings.Cut(unescaped(title), " ")
	switch {
	case slices.Contains(commentFigures, title):
		return "", ""
	case first == "base" || first == "candidate":
		return rest, first
	}
	return first, rest
}

func (s *scanner) isComment(t *table) bool {
	if t.separator != '|' || s.strict {
		return false
	}
	if slices.Equal(t.titles, []string{"condition", "value"}) && len(s.comment.results) > 0 {
		t.row, t.ends = s.readCommentFact, true
		return true
	}
	isSide := func(title string) bool {
		_, side := commentColumn(title)
		return side != ""
	}
	if t.titles[len(t.titles)-1] != "verdict" || !slices.Contains(t.titles, "n") || !slices.ContainsFunc(t.titles, isSide) {
		return false
	}
	s.flushComment()
	t.row, t.ends = s.readCommentCells, true
	return true
}

func (s *scanner) readCommentCells(t *table, cells []string, l line) bool {
	if len(cells) != len(t.names) || t.isCut(l) {
		s.skip(l.number, "the row is cut short, or does not have its header's %d cells", len(t.names))
		return true
	}
	if t.cell(cells, "test") == "overall" {
		s.passOver(l.number, "the row is derived from the others")
		return true
	}
	conditions, c := receipts.Conditions{}, &s.comment
	for i, title := range t.titles {
		if _, side := commentColumn(title); side == "" && !slices.Contains(commentFigures, title) && t.names[i] != "" {
			conditions.Set(conditionKey(t.names[i]), unescaped(cells[i]))
		}
	}
	c.names = nil
	for i, title := range t.titles {
		metric, side := commentColumn(title)
		if side == "" {
			continue
		}
		r := result{format: formatComment, line: l.number, place: t.place, block: strings.Join(cells, " ")}
		r.Conditions, c.names = conditions.With(), append(c.names, side)
		if r.Metric = cmp.Or(unescaped(t.cell(cells, "metric")), metric); r.Metric == "t/s" {
			r.Metric = receipts.TokensPerSecond
		}
		r.Note = unescaped(t.cell(cells, []string{"base_is", "candidate_is"}[min(len(c.names)-1, 1)]))
		switch value, ok := leadingNumber(withoutThousands(cells[i])); {
		case ok:
			r.Value = &value
		case len(c.names) == 2 && t.cell(cells, "verdict") == string(receipts.CandidateFailed):
			r.Status, r.Reason = receipts.Failed, "the comment's verdict is failed"
		default:
			continue
		}
		c.results, c.sides = append(c.results, r), append(c.sides, len(c.names)-1)
	}
	if len(c.results) > mostPrintedRows {
		s.fail(l.number, "a comment may have %d results; import what benchd export writes", mostPrintedRows)
	}
	return true
}

// readCommentFact reads a condition that all rows share, or one such as "off → on" that the sides differ in.
func (s *scanner) readCommentFact(t *table, cells []string, _ line) bool {
	c := &s.comment
	if t.rows++; len(cells) != 2 || t.rows > mostConditions {
		return false
	}
	key, values := conditionKey(keyOf(cells[0])), strings.Split(unescaped(cells[1]), " → ")
	for i, r := range c.results {
		if value := values[min(c.sides[i], len(values)-1)]; key != "" && value != "unset" && r.Conditions[key] == "" && (len(values) == 1 || len(c.names) == 2) {
			r.Conditions.Set(key, value)
		}
	}
	return true
}

func (s *scanner) flushComment() {
	c := s.comment
	s.comment = postedComment{}
	for i, r := range c.results {
		name := c.names[c.sides[i]]
		if r.Lane = strings.TrimSpace(name + " " + r.Note); r.Conditions["build"] == "" {
			r.setSide(r.Lane)
		}
		r.Note = ""
		s.emit(r)
	}
}
