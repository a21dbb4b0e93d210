// Package formats reads results that other programs and people wrote, and
// writes receipts in forms that other programs read. A format is told from the
// content, and one text may hold several among lines that are no results.
package formats

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

// The names of the formats, as a Summary gives them.
const (
	formatReceipts   = "benchd JSON"
	formatHandKept   = "table"
	formatLlamaCSV   = "llama-bench CSV"
	formatLlamaJSON  = "llama-bench JSON"
	formatLlamaSQL   = "llama-bench SQL"
	formatLlamaTable = "llama-bench Markdown"
	formatBatched    = "llama-batched-bench"
	formatNVBench    = "nvbench"
	formatGoogle     = "Google Benchmark"
	formatGo         = "Go benchmark"
	formatFailure    = "failed run"
)

// Options say what a text does not.
type Options struct {
	// Name is the text's path, or a word such as "stdin". Errors and receipts give it.
	Name string
	// Label is for the receipts that have none. It is no part of their identity.
	Label string
	// Tags supply conditions that the text lacks.
	Tags receipts.Conditions
	// Sweep names the runs that the text opens, in place of a folder's name. An export's runs keep their own.
	Sweep string
	// Decimal is '.' or ',', for a table whose numbers do not show which. 0 leaves it to the table.
	Decimal byte
	// Dates is for a table whose dates do not show whether the day comes first.
	Dates DateOrder
	// RetractMisread asks the store to replace the receipts that it has of these very rows under other conditions.
	RetractMisread bool
	// IsSecret picks the variables of an environment.txt that must not be stored.
	IsSecret func(name, value string) bool
}

// ErrNoResults is the cause of an Error about a text in which nothing is wrong but that it holds no results.
var ErrNoResults = errors.New("no results")

// An Error is a fault in a text.
type Error struct {
	File string
	// Line counts from 1, and is 0 for a fault of the whole text.
	Line    int
	Message string
	cause   error
}

func (e *Error) Error() string {
	switch {
	case e.Line == 0 && e.File == "":
		return e.Message
	case e.Line == 0:
		return e.File + ": " + e.Message
	case e.File == "":
		return fmt.Sprintf("line %d: %s", e.Line, e.Message)
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

func (e *Error) Unwrap() error { return e.cause }

// A Summary says what a Reader found.
type Summary struct {
	Formats []string `json:"formats"`
	// Read counts receipts, and Skipped the rows that gave none.
	Read    int `json:"read"`
	Skipped int `json:"skipped"`
	// Remarks give the reason for each skipped row, and other warnings.
	Remarks []string `json:"remarks"`
}

// A Reader reads the results in one text.
type Reader struct {
	text    io.Reader
	options Options
	summary Summary
	// launch is set for a file that has a log or an environment beside it.
	launch *launchFiles
	file   io.Closer
}

// NewReader returns a Reader of a text in UTF-8, UTF-16 or Windows-1252, which may be gzipped.
func NewReader(text io.Reader, options Options) *Reader {
	return &Reader{text: text, options: options}
}

// errStopped ends a scan whose consumer has had enough.
var errStopped = errors.New("stopped")

// Records yields the text's receipts, sealed and each with its run. It can be
// ranged over once. An error is the last thing that it yields, and means that
// the records before it are not to be kept.
func (r *Reader) Records() iter.Seq2[receipts.Record, error] {
	return func(yield func(receipts.Record, error) bool) {
		s := newScanner(r.options, &r.summary)
		sealer := newSealer(s, r.launch)
		sections := newSectioner(s, func(found result) error {
			record, err := sealer.seal(found)
			if err != nil {
				return s.errorAt(found.line, "%s", err)
			}
			if r.summary.Read++; !slices.Contains(r.summary.Formats, found.format) {
				r.summary.Formats = append(r.summary.Formats, found.format)
			}
			if !yield(record, nil) {
				return errStopped
			}
			return nil
		})
		s.deliver = sections.add
		r.launch.before(s)
		if s.scan(r.text); s.err == nil {
			s.err = sections.flush()
		}
		r.launch.after(s)
		if s.err == nil && r.summary.Read == 0 {
			s.err = s.noResults()
		}
		if s.err != nil && !errors.Is(s.err, errStopped) {
			yield(receipts.Record{}, s.err)
		}
	}
}

// Summary says what has been read so far.
func (r *Reader) Summary() Summary { return r.summary }

// A Printed is a result in a program's output.
type Printed struct {
	receipts.Receipt
	// Native is set if it was printed as receipt JSON. The conditions of any
	// other are in benchd's spelling and not the program's.
	Native bool
}

// ReadOutput finds the results in the output of a program that has just run.
// They are checked but not sealed. A row that is cut short is an error here.
func ReadOutput(output string) ([]Printed, error) {
	var found []Printed
	s := newScanner(Options{}, &Summary{})
	s.strict = true
	s.deliver = func(r result) error {
		trial := r.Receipt
		if err := trial.Seal(); err != nil {
			return s.errorAt(r.line, "%s", err)
		}
		if r.Observations[observedAggregate] == nil {
			found = append(found, Printed{r.Receipt, r.format == formatReceipts})
		}
		return nil
	}
	s.scan(strings.NewReader(output))
	if errors.Is(s.err, ErrNoResults) {
		return found, nil
	}
	return found, s.err
}
