package formats

import (
	"fmt"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

func drain(reader *Reader) (records []receipts.Record, _ error) {
	for record, err := range reader.Records() {
		if err != nil {
			return records, err
		}
		records = append(records, record)
	}
	return records, nil
}

func read(text string) ([]receipts.Record, Summary, error) {
	reader := NewReader(strings.NewReader(text), Options{Name: "in"})
	records, err := drain(reader)
	return records, reader.Summary(), err
}

func mustRead(t *testing.T, text string) []receipts.Record {
	t.Helper()
	records, _, err := read(text)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return records
}

// show gives each record's value, its status unless that is ok, and the named fields or conditions.
func show(records []receipts.Record, names ...string) string {
	var rows []string
	for _, r := range records {
		row := []string{report.Exact(r.Value)}
		if r.Status != receipts.OK {
			row = append(row, string(r.Status))
		}
		fields := map[string]string{
			"id": r.ID, "run": r.Run, "label": r.Label, "lane": r.Lane, "note": r.Note, "reason": r.Reason, "metric": r.Metric, "better": string(r.Better),
			"mem": report.Exact(r.PeakMemGB), "mfu": report.Exact(r.MFUPercent), "line": fmt.Sprint(r.Observations[receipts.ObservedSourceLine]),
		}
		if r.MeasuredAt != nil {
			fields["at"] = r.MeasuredAt.Format("2006-01-02T15:04:05")
		}
		for _, name := range names {
			row = append(row, fields[name]+r.Conditions[name])
		}
		rows = append(rows, strings.Join(strings.Fields(strings.Join(row, " ")), " "))
	}
	return strings.Join(rows, "; ")
}

// A reading is a text, and either the records that show gives for it or the start of its error.
type reading struct {
	name, text, fields, want string
	skipped                  int
}

func check(t *testing.T, readings []reading) {
	t.Helper()
	for _, r := range readings {
		records, summary, err := read(r.text)
		switch got := show(records, strings.Fields(r.fields)...); {
		case err != nil && (!strings.HasPrefix(r.want, "in:") || !strings.HasPrefix(err.Error(), r.want)):
			t.Errorf("%s: %v\nwant %s", r.name, err, r.want)
		case err == nil && (got != r.want || summary.Skipped != r.skipped):
			t.Errorf("%s: got %s, with %d skipped %q\nwant %s, with %d", r.name, got, summary.Skipped, summary.Remarks, r.want, r.skipped)
		}
	}
}

// upTo cuts a text short before the mark.
func upTo(text, mark string) string {
	before, _, _ := strings.Cut(text, mark)
	return before
}
