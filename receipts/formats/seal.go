package formats

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/internal/resultid"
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

// A sealer makes records of one text's results. A receipt's ID comes from what
// was measured, and not from the path, the encoding or the format that brought
// it, so importing it again adds nothing.
type sealer struct {
	scanner *scanner
	launch  *launchFiles
	now     time.Time
	// runs are named after their first receipt, so a file that has grown keeps its runs.
	runs    map[runKey]string
	details map[string]*receipts.RunDetails
	// seen counts the results that are alike.
	seen      map[uint64]uint32
	overruled map[string]bool

	hasher resultid.Hasher
}

type runKey struct{ host, build, commit, day string }

func newSealer(s *scanner, launch *launchFiles) *sealer {
	runs := map[runKey]string{}
	if launch != nil && launch.sweep != nil {
		runs = launch.sweep.runs
	}
	return &sealer{
		scanner: s, launch: launch, now: time.Now(), runs: runs,
		details: map[string]*receipts.RunDetails{}, seen: map[uint64]uint32{}, overruled: map[string]bool{},
	}
}

func (s *sealer) seal(r result) (receipts.Record, error) {
	if r.Conditions == nil {
		r.Conditions = receipts.Conditions{}
	}
	exported := r.RunDetails != nil
	s.launch.complete(&r)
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
		if r.ID = s.identify(r); r.place != nil || r.revised {
			options := s.scanner.options
			r.Origin = &receipts.Origin{
				Block: r.block, Run: r.Run, Label: r.Label, Better: r.Better, Tags: options.Tags, HandKept: r.format == formatHandKept, RetractMisread: options.RetractMisread,
			}
			r.observe(receipts.ObservedReader, receipts.CurrentReader)
		}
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
	if r.describedModel && r.format != formatBenchy && s.scanner.options.Tags["model"] == "" {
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

// identify returns a result's ID. Equal results that have no time of their own are numbered.
func (s *sealer) identify(r result) string {
	sum := s.hasher.Sum(r.block, r.Receipt)
	if r.timed {
		return resultid.Nth(sum, 1)
	}
	short := binary.BigEndian.Uint64(sum[:])
	s.seen[short]++
	return resultid.Nth(sum, s.seen[short])
}

// runOf splits a text by host, build and day.
func (s *sealer) runOf(r receipts.Receipt) string {
	group := runKey{r.Conditions["host"], r.Conditions["build"], r.Conditions["commit"], "undated"}
	if r.MeasuredAt != nil {
		group.day = r.MeasuredAt.UTC().Format("20060102")
	}
	run, known := s.runs[group]
	if !known {
		sum := sha256.Sum256([]byte(r.ID))
		run = group.day + "-" + resultid.Encoding.EncodeToString(sum[:5])
		s.runs[runKey{strings.Clone(group.host), strings.Clone(group.build), strings.Clone(group.commit), group.day}] = run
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
