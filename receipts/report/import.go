package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// A FileOutcome says what became of a file.
type FileOutcome string

// The outcomes. A skipped file holds no results, and a refused one has a fault.
const (
	FileRead    FileOutcome = "read"
	FileSkipped FileOutcome = "skipped"
	FileRefused FileOutcome = "refused"
)

// An ImportedFile is one row of an import's summary.
type ImportedFile struct {
	File    string      `json:"file"`
	Outcome FileOutcome `json:"outcome"`
	// Reason says why the file was not read.
	Reason  string   `json:"reason"`
	Formats []string `json:"formats"`
	New     int      `json:"new"`
	Known   int      `json:"known"`
	// Misread counts the rows that were stored under other conditions.
	Misread int `json:"misread,omitempty"`
	// Skipped counts rows, whose reasons are among the Warnings.
	Skipped  int      `json:"skipped"`
	Warnings []string `json:"warnings"`
}

// Misread tells of a file's rows that are stored under other conditions. remedy is how to ask for their replacement, or "" if that was done.
func Misread(file string, rows int, difference, remedy string) string {
	said := fmt.Sprintf("%s: an earlier import misread %s (%s)", file, Count(rows, "row"), difference)
	if remedy == "" {
		return said + "; the old receipts are retracted, and the new ones take their place"
	}
	return said + "; nothing is stored twice. To retract the old receipts and store the right ones, import it again with " + remedy
}

// AddsNothing tells of a file whose rows are all stored, and cannot be found as its name suggests. Otherwise it is "".
func AddsNothing(file string, added, known, retracted int, otherLabel string) string {
	const anew = "a --tag, such as side=before, would store them anew"
	switch {
	case added > 0 || known == 0:
	case retracted == known:
		return fmt.Sprintf(`%s: its rows are stored already, and retracted; "benchd retract --undo" brings them back, and %s`, file, anew)
	case otherLabel != "":
		return fmt.Sprintf("%s: its rows are stored already, and keep the label %q; %s, and the old ones should then be retracted", file, otherLabel, anew)
	}
	return ""
}

// mostPreviewed bounds the receipts that a dry run shows, and shownRows those in its table.
const mostPreviewed, shownRows = 1000, 50

// An Import sums up the files of one import.
type Import struct {
	DryRun bool `json:"dry_run"`
	// RetractMisread is set if misread receipts were to be replaced.
	RetractMisread bool `json:"-"`
	// New and Known count receipts, Skipped rows, and the other two files.
	New          int            `json:"new"`
	Known        int            `json:"known"`
	Skipped      int            `json:"skipped"`
	SkippedFiles int            `json:"skipped_files"`
	Refused      int            `json:"refused_files"`
	Files        []ImportedFile `json:"files"`
	// Receipts are the first that a dry run read.
	Receipts []receipts.Receipt `json:"receipts,omitempty"`
	// settled counts the Receipts that belong to files already added.
	settled int
}

// Preview keeps a receipt of the file that is being read, if this is a dry run.
func (im *Import) Preview(r receipts.Receipt) {
	if im.DryRun && len(im.Receipts) < mostPreviewed {
		r.Stdout, r.Stderr, r.Telemetry = "", "", nil
		im.Receipts = append(im.Receipts, r)
	}
}

// Add counts a file.
func (im *Import) Add(file ImportedFile) {
	file.Formats, file.Warnings = append([]string{}, file.Formats...), append([]string{}, file.Warnings...)
	im.Files = append(im.Files, file)
	im.New, im.Known, im.Skipped = im.New+file.New, im.Known+file.Known, im.Skipped+file.Skipped
	switch file.Outcome {
	case FileRead:
		im.settled = len(im.Receipts)
	case FileSkipped:
		im.SkippedFiles++
	case FileRefused:
		im.Refused++
	}
	im.Receipts = im.Receipts[:im.settled]
}

// Report reports the import, a row for each file.
func (im Import) Report() Report {
	im.Files = append([]ImportedFile{}, im.Files...)
	r := Report{
		Headline: fmt.Sprintf("%d new, %d known, %d skipped", im.New, im.Known, im.Skipped),
		Records:  [][]string{{"file", "outcome", "reason", "formats", "new", "known", "skipped"}},
		Data:     im,
	}
	if misread := lo.SumBy(im.Files, func(file ImportedFile) int { return file.Misread }); misread > 0 {
		r.Headline += fmt.Sprintf("; %d stored before under other conditions, and %s", misread, lo.Ternary(im.RetractMisread, "retracted", "left as they are"))
	}
	if im.SkippedFiles > 0 {
		r.Headline += "; " + Count(im.SkippedFiles, "file") + " without results"
	}
	if im.Refused > 0 {
		r.Headline += "; " + Count(im.Refused, "file") + " refused"
	}
	table := Table{Columns: []string{"file", "format", "new", "known", "skipped"}, Numeric: []string{"new", "known", "skipped"}}
	// A folder's logs all have one reason, which is given once.
	var reasons []string
	files := map[string][]string{}
	for _, file := range im.Files {
		counts := mapped([]int{file.New, file.Known, file.Skipped}, strconv.Itoa)
		formats := strings.Join(file.Formats, ", ")
		r.Records = append(r.Records, append([]string{file.File, string(file.Outcome), file.Reason, formats}, counts...))
		if file.Outcome == FileRead {
			table.Rows = append(table.Rows, append([]string{file.File, formats}, counts...))
			continue
		}
		reason := string(file.Outcome) + "\x00" + file.Reason
		if files[reason] == nil {
			reasons = append(reasons, reason)
		}
		files[reason] = append(files[reason], file.File)
	}
	r.Table = table.withoutEmptyColumns()
	for _, reason := range reasons {
		const named = 3
		names := strings.Join(files[reason][:min(named, len(files[reason]))], ", ")
		if more := len(files[reason]) - named; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		r.Notes = append(r.Notes, strings.Replace(reason, "\x00", " "+names+": ", 1))
	}
	if im.DryRun {
		r.Headline = "dry run, nothing stored: " + r.Headline
		r.Listings = im.preview()
	}
	return r
}

func (im Import) preview() []Listing {
	if len(im.Receipts) == 0 {
		return nil
	}
	title, shown := "The receipts:", im.Receipts[:min(shownRows, len(im.Receipts))]
	if total := im.New + im.Known; total > len(shown) {
		title = fmt.Sprintf("The first %d of %d receipts:", len(shown), total)
	}
	list := List(shown)
	return []Listing{{title, strings.TrimSpace(list.Table.text() + "\n\n" + Plain(list.Context))}}
}
