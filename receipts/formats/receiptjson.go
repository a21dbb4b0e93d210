package formats

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

var failures = []receipts.Status{receipts.Failed, receipts.Timeout, receipts.Skipped, receipts.Invalid}

// isReceipt is false for a line of a structured log, and for another tool's failure.
func (s *scanner) isReceipt(members []member) bool {
	has := func(name string) bool { return find(members, name).Exists() }
	if has("value") || !slices.Contains(failures, receipts.Status(find(members, "status").Str)) || has(receipts.TokensPerSecond) {
		return has("value")
	}
	// A sweep's command is known to be about its cell, and a row among others to be one of them.
	if s.strict || has("conditions") || has("metric") || s.emitted+len(s.hand.waiting) > 0 && (has("test") || has("label")) {
		return true
	}
	var trial result
	trial.Conditions = receipts.Conditions{}
	return !slices.ContainsFunc(members, func(m member) bool { return errors.Is(s.readField(&trial, m), errUnknownField) })
}

var commonFields = []string{
	"measured_at", "label", "status", "reason", "metric", "better", "value", "samples", "peak_mem_gb", "mfu_percent", "note", "warnings", "conditions",
}

// parsedDetails spares parsing a run's details again for each of its receipts.
type parsedDetails struct {
	text    string
	details *receipts.RunDetails
}

// readReceipt reads benchd's own JSON. It does without reflection, which would
// take most of the time of a large import.
func (s *scanner) readReceipt(members []member, line int) {
	s.flushHand()
	r := result{format: formatReceipts, line: line}
	r.Conditions = make(receipts.Conditions, s.lastConditions)
	var unread []string
	for _, m := range members {
		if m.value.Type == gjson.Null {
			continue
		}
		switch err := s.readField(&r, m); {
		case errors.Is(err, errUnknownField):
			if len(unread) < mostRemarks {
				unread = append(unread, fmt.Sprintf("the field %s was not read; %s", quoted(m.name), suggest.Hint(m.name, commonFields)))
			}
		case errors.Is(err, errWrongType):
			s.fail(line, `%q cannot be a JSON %s; follow {"value": 412.7, "samples": [411.9, 413.5], "conditions": {"test": "a"}}`, m.name, typeOf(m.value))
			return
		case err != nil:
			s.fail(line, "%q: %s", m.name, err)
			return
		}
	}
	slices.Sort(unread)
	r.Warnings = append(r.Warnings, unread...)
	if r.RunDetails != nil && (r.ID == "" || r.Run == "") {
		// It has been edited into a new receipt, and so is no part of that run.
		r.RunDetails, r.Run = nil, ""
	}
	s.lastConditions = len(r.Conditions)
	r.timed = r.MeasuredAt != nil && !r.MeasuredAt.Truncate(time.Minute).Equal(*r.MeasuredAt)
	s.emit(r)
}

var (
	errUnknownField = errors.New("unknown field")
	errWrongType    = errors.New("wrong type")
)

func (s *scanner) readField(r *result, m member) error {
	value := m.value
	switch m.name {
	case "id":
		return readScalar(value, &r.ID)
	case "run":
		return readScalar(value, &r.Run)
	case "label":
		return readScalar(value, &r.Label)
	case "status":
		return readString(value, &r.Status)
	case "reason":
		return readString(value, &r.Reason)
	case "metric":
		return readString(value, &r.Metric)
	case "better":
		return readString(value, &r.Better)
	case "note":
		return readString(value, &r.Note)
	case "lane":
		return readString(value, &r.Lane)
	case "stdout":
		return readString(value, &r.Stdout)
	case "stderr":
		return readString(value, &r.Stderr)
	case "retracted":
		return readString(value, &r.Retracted)
	case "value":
		return readNumber(value, &r.Value)
	case "peak_mem_gb":
		return readNumber(value, &r.PeakMemGB)
	case "mfu_percent":
		return readNumber(value, &r.MFUPercent)
	case "round":
		if value.Type != gjson.Number || value.Num != math.Trunc(value.Num) || math.Abs(value.Num) > math.MaxInt32 {
			return fmt.Errorf("%s is not a round; write a whole number, or null", quoted(value.Raw))
		}
		r.Round = new(int(value.Num))
	case "measured_at":
		moment, err := parseDate(textOf(value), s.options.Dates)
		r.MeasuredAt = moment
		return err
	case "samples":
		return eachItem(value, gjson.Number, func(item gjson.Result) { r.Samples = append(r.Samples, item.Num) })
	case "warnings":
		return eachItem(value, gjson.String, func(item gjson.Result) { r.Warnings = append(r.Warnings, item.Str) })
	case "command":
		return eachItem(value, gjson.String, func(item gjson.Result) { r.Command = append(r.Command, item.Str) })
	case "env":
		return eachItem(value, gjson.String, func(item gjson.Result) { r.Env = append(r.Env, item.Str) })
	case "test":
		if r.Conditions["test"] == "" {
			r.Conditions.Set("test", textOf(value))
		}
	case "conditions":
		if !value.IsObject() {
			return errWrongType
		}
		// Conditions are text, but people print numbers for them.
		value.ForEach(func(key, value gjson.Result) bool {
			r.Conditions.Set(strings.ToLower(key.Str), textOf(value))
			return true
		})
	case "observations":
		if !value.IsObject() {
			return errWrongType
		}
		r.Observations, _ = value.Value().(map[string]any)
	case "telemetry":
		return json.Unmarshal([]byte(value.Raw), &r.Telemetry)
	case "retractions":
		return readRetractions(value, r)
	case "benchd_origin":
		return json.Unmarshal([]byte(value.Raw), &r.Origin)
	case "run_details":
		return s.readDetails(value, r)
	default:
		return errUnknownField
	}
	return nil
}

func readRetractions(value gjson.Result, r *result) error {
	if err := json.Unmarshal([]byte(value.Raw), &r.Retractions); err != nil {
		return err
	}
	if slices.ContainsFunc(r.Retractions, func(x receipts.Retraction) bool { return x.Reason == "" || x.RetractedAt.IsZero() }) {
		return errors.New(`each needs a "reason" and a "retracted_at"`)
	}
	return nil
}

func (s *scanner) readDetails(value gjson.Result, r *result) error {
	if value.Raw != s.details.text {
		details := &receipts.RunDetails{}
		if err := json.Unmarshal([]byte(value.Raw), details); err != nil {
			return err
		}
		if details.Kind == "" || details.StartedAt.IsZero() {
			return errors.New(`it needs a "kind" and a "started_at"; leave it out unless "benchd export" wrote it`)
		}
		s.details = parsedDetails{value.Raw, details}
	}
	r.RunDetails = s.details.details
	return nil
}

func readString[T ~string](value gjson.Result, into *T) error {
	if value.Type != gjson.String {
		return errWrongType
	}
	*into = T(value.Str)
	return nil
}

// readScalar also takes a number for text.
func readScalar(value gjson.Result, into *string) error {
	if value.Type == gjson.JSON {
		return errWrongType
	}
	*into = strings.Clone(textOf(value))
	return nil
}

func readNumber(value gjson.Result, into **float64) error {
	if value.Type != gjson.Number {
		return errWrongType
	}
	*into = new(value.Num)
	return nil
}

func eachItem(list gjson.Result, want gjson.Type, visit func(gjson.Result)) (err error) {
	if !list.IsArray() {
		return errWrongType
	}
	list.ForEach(func(_, item gjson.Result) bool {
		if item.Type != want {
			err = fmt.Errorf("it holds a JSON %s, and each item has to be a %s", typeOf(item), strings.ToLower(want.String()))
		}
		visit(item)
		return err == nil
	})
	return err
}

func typeOf(value gjson.Result) string {
	switch {
	case value.IsArray():
		return "array"
	case value.IsObject():
		return "object"
	case value.IsBool():
		return "bool"
	}
	return strings.ToLower(value.Type.String())
}
