// Package report writes results for people and for programs. Whatever the
// format, users' text stays text.
package report

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/mattn/go-runewidth"
)

// A Format is a value of -o. It can serve as a flag.
type Format string

// The formats.
const (
	Text     Format = "table"
	JSON     Format = "json"
	CSV      Format = "csv"
	Markdown Format = "md"
	// These have charts, so the pages write them, and Set does not take them.
	HTML Format = "html"
	SVG  Format = "svg"
)

func (f *Format) String() string { return string(*f) }

// Type names the flag's value in usage.
func (*Format) Type() string { return "format" }

// Set reads the flag.
func (f *Format) Set(name string) error {
	format := Format(strings.Replace(strings.ToLower(name), "markdown", "md", 1))
	if !slices.Contains([]Format{Text, JSON, CSV, Markdown}, format) {
		return fmt.Errorf("choose from %s, %s, %s and %s", Text, JSON, CSV, Markdown)
	}
	*f = format
	return nil
}

// A Table holds cells as they are to be shown.
type Table struct {
	Columns []string
	// Numeric names the columns that are aligned to the right.
	Numeric []string
	Rows    [][]string
}

// A Fact is a name and its value.
type Fact struct{ Name, Value string }

// A Listing is text whose lines matter, such as a command.
type Listing struct{ Title, Text string }

// A Report is one answer, in the forms that the four formats need.
type Report struct {
	// Headline is the answer in words.
	Headline string
	Table    Table
	// More come after it.
	More []Table
	// Context is one line of what all the rows share, and Details the whole of
	// it, which only Markdown has room for.
	Context  string
	Details  []Fact
	Warnings []string
	Notes    []string
	Listings []Listing

	// Records are the rows of the CSV, with its header first, and nothing rounded.
	Records [][]string
	// Data is the JSON.
	Data any
	// Drawn is what its charts show, where that is not Data.
	Drawn any
}

// Write writes the report in one format.
func (r Report) Write(w io.Writer, format Format) error {
	switch format {
	case JSON:
		encoder := json.NewEncoder(plainJSONWriter{w})
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r.Data)
	case CSV:
		writer := csv.NewWriter(w)
		for _, record := range r.Records {
			_ = writer.Write(mapped(record, cell)) // Error reports it
		}
		writer.Flush()
		return writer.Error()
	case Markdown:
		return writeBlocks(w, r.markdown())
	case Text, HTML, SVG:
	}
	return writeBlocks(w, r.text())
}

func writeBlocks(w io.Writer, blocks []string) error {
	if blocks = slices.DeleteFunc(blocks, func(block string) bool { return block == "" }); len(blocks) == 0 {
		return nil
	}
	_, err := io.WriteString(w, strings.Join(blocks, "\n\n")+"\n")
	return err
}

func (r Report) text() []string {
	remarks := slices.Concat(mapped(r.Warnings, func(warning string) string { return "warning: " + warning }), r.Notes)
	blocks := slices.Concat([]string{Plain(r.Headline), r.Table.text()}, mapped(r.More, Table.text), []string{Plain(r.Context), strings.Join(mapped(remarks, Plain), "\n")})
	for _, listing := range r.Listings {
		blocks = append(blocks, Plain(listing.Title)+"\n  "+strings.Join(mapped(lines(listing.Text), Plain), "\n  "))
	}
	return blocks
}

func (r Report) markdown() []string {
	var blocks []string
	if r.Headline != "" {
		blocks = append(blocks, "**"+markdownText(r.Headline)+"**")
	}
	bullets := slices.Concat(
		mapped(r.Warnings, func(warning string) string { return "- Warning: " + markdownText(warning) }),
		mapped(r.Notes, func(note string) string { return "- " + markdownText(note) }))
	blocks = slices.Concat(blocks, []string{r.Table.markdown()}, mapped(r.More, Table.markdown), []string{markdownText(r.Context), strings.Join(bullets, "\n")})
	if len(r.Details) > 0 {
		blocks = append(blocks, "<details><summary>Conditions</summary>", factTable("condition", r.Details).markdown(), "</details>")
	}
	for _, listing := range r.Listings {
		fence := "```"
		for strings.Contains(listing.Text, fence) {
			fence += "`"
		}
		blocks = append(blocks, markdownText(listing.Title), fence+"\n"+strings.Join(mapped(lines(listing.Text), Plain), "\n")+"\n"+fence)
	}
	return blocks
}

func factTable(heading string, facts []Fact) Table {
	table := Table{Columns: []string{heading, "value"}}
	for _, fact := range facts {
		table.Rows = append(table.Rows, []string{fact.Name, fact.Value})
	}
	return table
}

// withoutEmptyColumns drops the columns that no row fills.
func (t Table) withoutEmptyColumns() Table {
	kept := Table{Numeric: t.Numeric, Rows: make([][]string, len(t.Rows))}
	for column, name := range t.Columns {
		if slices.ContainsFunc(t.Rows, func(row []string) bool { return row[column] != "" }) {
			kept.Columns = append(kept.Columns, name)
			for i, row := range t.Rows {
				kept.Rows[i] = append(kept.Rows[i], row[column])
			}
		}
	}
	return kept
}

func (t Table) text() string {
	rows := mapped(append([][]string{t.Columns}, t.Rows...), func(row []string) []string { return mapped(row, Plain) })
	widths := make([]int, len(t.Columns))
	for _, row := range rows {
		for i, text := range row {
			widths[i] = max(widths[i], runewidth.StringWidth(text))
		}
	}
	return strings.Join(mapped(rows, func(row []string) string {
		for i, text := range row {
			if slices.Contains(t.Numeric, t.Columns[i]) {
				row[i] = runewidth.FillLeft(text, widths[i])
			} else {
				row[i] = runewidth.FillRight(text, widths[i])
			}
		}
		return strings.TrimRight(strings.Join(row, "  "), " ")
	}), "\n")
}

func (t Table) markdown() string {
	if len(t.Columns) == 0 {
		return ""
	}
	line := func(row []string) string { return "| " + strings.Join(mapped(row, markdownText), " | ") + " |" }
	rule := mapped(t.Columns, func(name string) string {
		if slices.Contains(t.Numeric, name) {
			return "--:|"
		}
		return "---|"
	})
	return strings.Join(append([]string{line(t.Columns), "|" + strings.Join(rule, "")}, mapped(t.Rows, line)...), "\n")
}

func lines(text string) []string {
	return strings.Split(strings.TrimRight(strings.NewReplacer("\r\n", "\n", "\t", "    ").Replace(text), "\n"), "\n")
}

func mapped[From, To any](items []From, convert func(From) To) []To {
	return lo.Map(items, func(item From, _ int) To { return convert(item) })
}
