// Package receipts defines what benchd stores: receipts, the conditions they
// were measured under, the selectors that find them and the verdicts drawn
// from them. It depends on the standard library alone.
package receipts

import (
	"encoding/base32"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Status says how a launch ended for one test.
type Status string

// Only OK receipts enter a statistic.
const (
	OK      Status = "ok"
	Failed  Status = "failed"
	Timeout Status = "timeout"
	Skipped Status = "skipped"
	// Invalid means that it ran, but not as asked. The value is kept.
	Invalid Status = "invalid"
)

// Direction says which way a metric improves.
type Direction string

// The two directions.
const (
	Higher Direction = "higher"
	Lower  Direction = "lower"
)

// TokensPerSecond is the default metric.
const TokensPerSecond = "tok_per_sec"

// BytesPerGB is the unit of every field whose name ends in _gb.
const BytesPerGB = 1 << 30

// A Receipt is what one launch measured for one test. A nil pointer is a
// value that is not known.
type Receipt struct {
	ID         string     `json:"id"`
	Run        string     `json:"run"`
	Round      *int       `json:"round"`
	MeasuredAt *time.Time `json:"measured_at"`
	Label      string     `json:"label"`
	Status     Status     `json:"status"`
	// Reason says why Status is not OK.
	Reason string    `json:"reason"`
	Metric string    `json:"metric"`
	Better Direction `json:"better"`
	Value  *float64  `json:"value"`
	// Samples are the repetitions inside the launch. They share its luck, so
	// they are never treated as replicates.
	Samples    []float64  `json:"samples"`
	PeakMemGB  *float64   `json:"peak_mem_gb"`
	MFUPercent *float64   `json:"mfu_percent"`
	Note       string     `json:"note"`
	Warnings   []string   `json:"warnings"`
	Conditions Conditions `json:"conditions"`
	// Lane keeps apart series whose workload and machine are the same, such
	// as builds that one sweep runs side by side.
	Lane string `json:"lane,omitempty"`
	// Observations describe the launch but take no part in pairing.
	Observations map[string]any `json:"observations,omitempty"`
	Command      []string       `json:"command,omitempty"`
	// Env holds the NAME=value pairs that benchd set for Command.
	Env    []string `json:"env,omitempty"`
	Stdout string   `json:"stdout,omitempty"`
	Stderr string   `json:"stderr,omitempty"`
	// Telemetry, like the raw output, is kept for as long as the retention says.
	Telemetry []Reading `json:"telemetry,omitempty"`
	// Retracted is the reason why the receipt is left out of statistics. It is
	// a remark about the receipt and no part of its digest.
	Retracted string `json:"retracted,omitempty"`
}

// A Reading is the state of one GPU at one moment of a launch. A nil pointer
// was not reported.
type Reading struct {
	// Seconds count from the launch's start.
	Seconds float64 `json:"seconds"`
	// GPU is NVML's index.
	GPU          int      `json:"gpu"`
	TemperatureC *float64 `json:"temperature_c,omitempty"`
	ClockMHz     *float64 `json:"clock_mhz,omitempty"`
	// PowerW is the mean over the moments before.
	PowerW *float64 `json:"power_w,omitempty"`
	// MemoryGB is what all processes use.
	MemoryGB *float64 `json:"memory_gb,omitempty"`
}

// Seal fills in the defaults, puts the receipt in the form in which it reads
// back from storage, checks it, and derives the ID from its content if it has
// none. Sealing a sealed receipt changes nothing.
func (r *Receipt) Seal() error {
	r.normalize()
	if err := r.validate(); err != nil {
		return err
	}
	digest, err := r.Digest()
	if err != nil {
		return err
	}
	if r.ID == "" {
		r.ID = idEncoding.EncodeToString(digest[:10])
	}
	return nil
}

// idEncoding leaves out the letters that are mistaken for digits.
var idEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

func (r *Receipt) normalize() {
	if r.Status == "" {
		r.Status = OK
	}
	if r.Metric == "" {
		r.Metric = TokensPerSecond
	}
	if r.Better == "" {
		r.Better = directionOf(r.Metric)
	}
	if r.Better == "" {
		r.Better = Higher
		r.Warnings = append(r.Warnings, guessWarning(r.Metric))
	}
	if r.MeasuredAt != nil {
		r.MeasuredAt = new(r.MeasuredAt.UTC().Truncate(time.Microsecond))
	}
	if r.Samples == nil {
		r.Samples = []float64{}
	}
	for _, text := range []*string{&r.Label, &r.Reason, &r.Metric, &r.Note, &r.Lane, &r.Stdout, &r.Stderr} {
		*text = Storable(*text)
	}
	r.Warnings, r.Command, r.Env = storableList(r.Warnings), storableList(r.Command), storableList(r.Env)
	conditions := maps.Clone(r.Conditions)
	if conditions == nil {
		conditions = Conditions{}
	}
	for key, value := range r.Conditions {
		if storable := Storable(value); storable != value || value == "" {
			conditions.Set(key, storable)
		}
	}
	r.Conditions = conditions
	if len(r.Observations) > 0 {
		r.Observations, _ = storableJSON(r.Observations).(map[string]any)
	}
}

func (r *Receipt) validate() error {
	if !slices.Contains([]Status{OK, Failed, Timeout, Skipped, Invalid}, r.Status) {
		return fmt.Errorf("status %q is not one of ok, failed, timeout, skipped and invalid", r.Status)
	}
	if r.Better != Higher && r.Better != Lower {
		return fmt.Errorf(`"better" is %q; write "higher" or "lower"`, r.Better)
	}
	if r.Status == OK && r.Value == nil {
		return errors.New(`"value" is missing; give a number, or a "status" other than ok`)
	}
	numbers := slices.Clone(r.Samples)
	for _, number := range []*float64{r.Value, r.PeakMemGB, r.MFUPercent} {
		if number != nil {
			numbers = append(numbers, *number)
		}
	}
	if slices.ContainsFunc(numbers, func(n float64) bool { return n != 0 && !(math.Abs(n) >= 1e-60 && math.Abs(n) <= 1e60) }) {
		// Beyond these, the ratio of two values or its interval would overflow.
		return errors.New("a number has to be 0, or from 1e-60 to 1e60 in size; use another unit, and leave out what is not known")
	}
	var bad []string
	for key := range r.Conditions {
		if CheckKey(key) != nil {
			bad = append(bad, key)
		}
	}
	if len(bad) > 0 {
		return CheckKey(slices.Min(bad))
	}
	return nil
}

// Storable replaces what Postgres cannot hold in text, NUL and invalid UTF-8,
// so that odd bytes from a child process never cost a receipt.
func Storable(text string) string {
	if utf8.ValidString(text) && strings.IndexByte(text, 0) < 0 {
		return text
	}
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

func storableList(texts []string) []string {
	clean := make([]string, len(texts))
	for i, text := range texts {
		clean[i] = Storable(text)
	}
	return clean
}

// storableJSON returns the value as it reads back from JSON, so that a stored
// receipt has the digest that it was sealed with.
func storableJSON(value any) any {
	switch v := value.(type) {
	case nil, bool:
		return v
	case int:
		return float64(v)
	case float64:
		if v == 0 {
			return 0.0 // Postgres' JSON has no negative zero
		}
		return v
	case string:
		return Storable(v)
	case []any:
		clean := make([]any, len(v))
		for i, item := range v {
			clean[i] = storableJSON(item)
		}
		return clean
	case map[string]any:
		clean := make(map[string]any, len(v))
		for key, item := range v {
			clean[Storable(key)] = storableJSON(item)
		}
		return clean
	}
	var plain any
	if encoded, err := json.Marshal(value); err != nil || json.Unmarshal(encoded, &plain) != nil {
		return value // for Digest to refuse
	}
	return storableJSON(plain)
}
