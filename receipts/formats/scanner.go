package formats

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

// mostRemarks bounds a Summary's remarks. Skipped rows are counted beyond it.
const mostRemarks = 20

// A result is a receipt with only what the text says filled in.
type result struct {
	receipts.Record
	format string
	line   int
	// timed is set if its own time tells it from every other result. A second
	// copy of such a result is the same one.
	timed bool
	// block stands for the table or the output that it is part of. It tells apart
	// the results of two launches that happen to have the same figure.
	block string
	// place is set if the lines around it may tell it from a result with the same conditions.
	place *place
	// derivedIn is the comparison that it is a cell of.
	derivedIn *comparison
	// revised is set if the first release read it under other conditions, though it has no place.
	revised bool
	// describedModel is set if the model is llama-bench's description and no file's name.
	describedModel bool
	// joins describes the run that it names, if another file began that.
	joins *receipts.RunDetails
}

// A scanner goes through a text once, and offers each line to every format.
type scanner struct {
	formats []format
	options Options
	summary *Summary
	deliver func(result) error
	// strict makes an error of a row that would be skipped.
	strict bool
	// err ends the scan.
	err     error
	emitted int

	lines *lineReader
	// depth counts the JSON strings that the text is inside of.
	depth int
	// hint is the best guess at why the text holds no results.
	hint     string
	hintLine int
	sawText  bool
	// sawLlamaHeader is set once llama-bench is known to have started.
	sawLlamaHeader bool

	// damaged counts the skipped rows that were a known format's.
	damaged int
	// hasLog is set if a file beside the text tells of a failure.
	hasLog bool

	doc document
	// sizes holds the one size for which a model's description is name enough.
	sizes map[string]string

	table      *table
	printed    printedTables
	hand       handRows
	comment    postedComment
	serving    servingOutput
	loss       lossOutput
	batched    batchedOutput
	sqlColumns []string
	goBench    goOutput
	ops        pastedOps
	details    parsedDetails
	// lastConditions is how many the last receipt had, and the next is likely to.
	lastConditions int
	models         modelNames
}

func newScanner(options Options, summary *Summary) *scanner {
	return &scanner{formats: allFormats(), options: options, summary: summary}
}

func (s *scanner) scan(text io.Reader) {
	text, err := decoded(text)
	if err != nil {
		fault := &Error{File: s.options.Name, Message: err.Error()}
		if _, binary := errors.AsType[notText](err); binary {
			fault.cause = ErrNoResults
		}
		s.err = fault
		return
	}
	s.lines = newLineReader(text)
	for s.err == nil {
		l, ok := s.lines.next()
		if !ok {
			break
		}
		if strings.TrimSpace(l.text) != "" {
			s.sawText = true
			if !s.readJSON(l) && !s.readSQL(l) && !s.readTable(l) && !s.readLine(l) && !s.readEmbeddedJSON(l) && !s.passOverRow(l) {
				s.readProse(l)
			}
			s.doc.previous = l
		}
	}
	if err := s.lines.fault(); err != nil && s.err == nil {
		s.err = &Error{File: s.options.Name, Line: s.lines.breaks + 1, Message: err.Error(), cause: err}
	}
	for _, f := range s.formats {
		if f.end != nil {
			f.end(s)
		}
	}
}

func (s *scanner) readLine(l line) bool {
	return slices.ContainsFunc(s.formats, func(f format) bool { return f.line != nil && f.line(s, l) })
}

func (s *scanner) emit(r result) {
	if s.err == nil {
		s.err = s.deliver(r)
		s.emitted++
	}
}

func (s *scanner) errorAt(line int, format string, args ...any) *Error {
	return &Error{File: s.options.Name, Line: line, Message: fmt.Sprintf(format, args...)}
}

// fail refuses the whole text.
func (s *scanner) fail(line int, format string, args ...any) {
	if s.err == nil {
		s.err = s.errorAt(line, format, args...)
	}
}

// skip leaves out one row.
func (s *scanner) skip(line int, format string, args ...any) {
	if s.strict {
		s.fail(line, format, args...)
	}
	s.damaged++
	s.passOver(line, format, args...)
}

// passOver counts a row that is whole, and not one to read. A program may print those beside its results.
func (s *scanner) passOver(line int, format string, args ...any) {
	s.summary.Skipped++
	s.remark(line, "skipped: "+format, args...)
}

func (s *scanner) remark(line int, format string, args ...any) {
	switch remarks := &s.summary.Remarks; {
	case len(*remarks) < mostRemarks:
		*remarks = append(*remarks, s.errorAt(line, format, args...).Error())
	case len(*remarks) == mostRemarks:
		*remarks = append(*remarks, s.errorAt(0, "further remarks are left out").Error())
	}
}

// suspect keeps the first guess at why there are no results.
func (s *scanner) suspect(line int, hint string) {
	if s.hint == "" {
		s.hint, s.hintLine = hint, line
	}
}

func (s *scanner) noResults() error {
	why := `it is not in a format that "benchd import --help" lists, such as llama-bench's, or a table with a tok_per_sec column`
	switch {
	case !s.sawText:
		why = "it is empty"
	case s.damaged > 0 || s.summary.Skipped > 0 && s.hint == "":
		why, s.hintLine = "every row was skipped", 0
	case s.sawLlamaHeader && s.summary.Skipped == 0:
		why, s.hintLine = "it has llama-bench's header and no rows, as when a run fails before its first test", 0
	case s.hint != "":
		why = s.hint
	}
	return &Error{File: s.options.Name, Line: s.hintLine, Message: "no results: " + why, cause: ErrNoResults}
}

// quoted shows a user's text in a message, cut to a readable length.
func quoted(text string) string {
	const longest = 60
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "…"
	}
	return fmt.Sprintf("%q", text)
}
