package formats

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/benchd-dev/benchd/receipts"
)

const (
	longestName      = 200
	mostConditions   = 200
	longestCondition = 4096
	// mostUntimed bounds the results that have to be remembered, to tell equal ones apart.
	mostUntimed = 4_000_000
	// mostRuns is how many runs' details are remembered.
	mostRuns = 10_000
)

// idEncoding is that of the IDs of measured receipts.
var idEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// A sealer makes records of one text's results. A receipt's ID comes from what
// was measured, and not from the path, the encoding or the format that brought
// it, so importing it again adds nothing.
type sealer struct {
	scanner *scanner
	launch  *launchFiles
	now     time.Time
	// runs are named after their first receipt, so a file that has grown keeps its runs.
	runs    map[buildAndDay]string
	details map[string]*receipts.RunDetails
	// seen counts the results that are alike.
	seen      map[uint64]uint32
	overruled map[string]bool
	sections  sections

	keys    []string
	content []byte
}

type buildAndDay struct{ build, commit, day string }

func newSealer(s *scanner, launch *launchFiles) *sealer {
	runs := map[buildAndDay]string{}
	if launch != nil && launch.sweep != nil {
		runs = launch.sweep.runs
	}
	return &sealer{
		scanner: s, launch: launch, now: time.Now(), runs: runs,
		details: map[string]*receipts.RunDetails{}, seen: map[uint64]uint32{}, overruled: map[string]bool{},
		sections: sections{first: map[uint64]string{}},
	}
}

func (s *sealer) seal(r result) (receipts.Record, error) {
	if r.Conditions == nil {
		r.Conditions = receipts.Conditions{}
	}
	exported := r.RunDetails != nil
	s.launch.complete(&r)
	s.keepApart(&r)
	s.tag(&r)
	if err := checkSizes(r.Receipt, exported); err != nil {
		return r.Record, err
	}
	if exported {
		if sweep := s.scanner.options.Sweep; sweep != "" && sweep != r.RunDetails.Sweep && !s.overruled["sweep"] {
			s.overruled["sweep"] = true
			s.scanner.remark(r.line, "an export's runs keep their own sweep, so they are not named %s", quoted(sweep))
		}
		err := r.Seal()
		return r.Record, err
	}

	if commit := r.Conditions["commit"]; r.Conditions["build"] == "" {
		r.Conditions.Set("build", commit)
	}
	if r.ID == "" {
		if len(s.seen) >= mostUntimed {
			return r.Record, fmt.Errorf("a file may hold %d results that have no ID or time of their own; split it", mostUntimed)
		}
		r.ID = s.identify(r)
	}
	if r.Run == "" {
		r.Run = s.runOf(r.Receipt)
	}
	if r.format != formatReceipts && r.format != formatHandKept {
		r.Label = cmp.Or(r.Label, s.scanner.options.Label)
	}
	if r.Observations[receipts.ObservedSourceFile] == nil {
		r.observe(receipts.ObservedSourceFile, s.scanner.options.Name)
		r.observe(receipts.ObservedSourceLine, float64(r.line))
	}
	err := r.Seal()
	r.RunDetails = cmp.Or(r.joins, s.detailsOf(r.Receipt))
	return r.Record, err
}

func (r *result) observe(name string, value any) {
	if r.Observations == nil {
		r.Observations = map[string]any{}
	}
	r.Observations[name] = value
}

// tag supplies what the text does not say. Overruling it could merge rows that differ.
func (s *sealer) tag(r *result) {
	for key, value := range s.scanner.options.Tags {
		switch said := r.Conditions[key]; {
		case said == "" || key == "model" && r.describedModel:
			r.Conditions[key] = value
		case said != value && !s.overruled[key]:
			s.overruled[key] = true
			s.scanner.remark(r.line, "the file says %s=%s, which stands against the tag %s=%s", key, said, key, value)
		}
	}
	if r.describedModel && s.scanner.options.Tags["model"] == "" {
		r.Warnings = append(r.Warnings, "the source names no model file, so the model is llama-bench's description, which other models may share")
	}
}

func checkSizes(r receipts.Receipt, exported bool) error {
	for _, f := range []field{{name: "id", text: r.ID}, {name: "run", text: r.Run}} {
		if name := f.text; len(name) > longestName || strings.ContainsFunc(name, unicode.IsControl) {
			return fmt.Errorf("%q is %s; use up to %d bytes, and no control characters", f.name, quoted(name), longestName)
		}
	}
	switch {
	case r.MeasuredAt != nil && (r.MeasuredAt.UTC().Year() < 1 || r.MeasuredAt.UTC().Year() > 9999):
		return fmt.Errorf("the date is in the year %d", r.MeasuredAt.UTC().Year())
	case exported: // it was stored once
		return nil
	case len(r.Conditions) > mostConditions:
		return fmt.Errorf("a result may have %d conditions, and this one has %d", mostConditions, len(r.Conditions))
	}
	for key, value := range r.Conditions {
		if len(value) > longestCondition {
			return fmt.Errorf("the condition %s is longer than %d bytes; put long text in the note", key, longestCondition)
		}
	}
	return nil
}

// identify returns a result's ID. What goes into it can never change, or every
// file that was imported before would be new again.
func (s *sealer) identify(r result) string {
	content := s.content[:0]
	for _, part := range []string{
		r.block, r.Run, r.Label, r.Lane, string(cmp.Or(r.Status, receipts.OK)), cmp.Or(r.Metric, receipts.TokensPerSecond), string(r.Better),
	} {
		content = appendText(content, part)
	}
	for _, number := range []*float64{r.Value, r.PeakMemGB, r.MFUPercent} {
		if content = append(content, ';'); number != nil {
			content = binary.BigEndian.AppendUint64(content, math.Float64bits(*number))
		}
	}
	if content = append(content, ';'); r.Round != nil {
		content = strconv.AppendInt(content, int64(*r.Round), 10)
	}
	if content = append(content, ';'); r.MeasuredAt != nil {
		content = strconv.AppendInt(content, r.MeasuredAt.UnixMicro(), 10)
	}
	content = s.appendConditions(append(content, ';'), r.Conditions)
	s.content = content

	sum := sha256.Sum256(content)
	if !r.timed {
		short := binary.BigEndian.Uint64(sum[:])
		if s.seen[short]++; s.seen[short] > 1 {
			sum = sha256.Sum256(binary.BigEndian.AppendUint32(sum[:], s.seen[short]))
		}
	}
	return idEncoding.EncodeToString(sum[:10])
}

func appendText(content []byte, text string) []byte {
	return append(binary.AppendUvarint(content, uint64(len(text))), text...)
}

func (s *sealer) appendConditions(content []byte, conditions receipts.Conditions) []byte {
	s.keys = s.keys[:0]
	for key := range conditions {
		s.keys = append(s.keys, key)
	}
	slices.Sort(s.keys)
	for _, key := range s.keys {
		content = appendText(appendText(content, key), conditions[key])
	}
	return content
}

// runOf splits a text by build and day.
func (s *sealer) runOf(r receipts.Receipt) string {
	group := buildAndDay{r.Conditions["build"], r.Conditions["commit"], "undated"}
	if r.MeasuredAt != nil {
		group.day = r.MeasuredAt.UTC().Format("20060102")
	}
	run, known := s.runs[group]
	if !known {
		sum := sha256.Sum256([]byte(r.ID))
		run = group.day + "-" + idEncoding.EncodeToString(sum[:5])
		s.runs[buildAndDay{strings.Clone(group.build), strings.Clone(group.commit), group.day}] = run
	}
	return run
}

func (s *sealer) detailsOf(r receipts.Receipt) *receipts.RunDetails {
	details := s.details[r.Run]
	if details == nil {
		if len(s.details) >= mostRuns {
			clear(s.details)
		}
		details = &receipts.RunDetails{Run: receipts.ImportedRunOf(r, s.now)}
		if details.Sweep = s.scanner.options.Sweep; details.Sweep == "" && s.launch != nil && s.launch.sweep != nil {
			details.Sweep = s.launch.sweep.name
		}
		s.details[r.Run] = details
	}
	return details
}
