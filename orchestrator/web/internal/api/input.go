package api

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

const (
	defaultPage = 100
	// LargestPage is the highest limit.
	LargestPage = 1000
	// longestValue bounds a selector, whose every term costs Postgres a look-up.
	longestValue = 4096
)

// parameters reads a query. It keeps the first fault, so that a handler checks once.
type parameters struct {
	values url.Values
	fault  error
}

// readParameters refuses a name that it does not know: a filter with a slip in
// it would otherwise let everything through.
func readParameters(query string, known []string) (p parameters, err error) {
	if p.values, err = url.ParseQuery(query); err != nil {
		return p, badRequestf("the query cannot be read (%s); percent-encode its values", err)
	}
	for _, name := range slices.Sorted(maps.Keys(p.values)) {
		switch all := strings.Join(p.values[name], ","); {
		case !slices.Contains(known, name):
			return p, badRequestf("this route has no parameter %q; %s", name, suggest.Hint(name, known))
		case len(all) > longestValue:
			return p, badRequestf("%s has more than %d bytes, which is the limit", name, longestValue)
		case !utf8.ValidString(all):
			return p, badRequestf("%s is not UTF-8", name)
		}
	}
	return p, nil
}

func (p *parameters) failf(format string, args ...any) {
	if p.fault == nil {
		p.fault = badRequestf(format, args...)
	}
}

func (p *parameters) text(name string) string {
	if len(p.values[name]) > 1 {
		p.failf("%s is given more than once", name)
	}
	return p.values.Get(name)
}

// words reads a list that is repeated, or separated by commas.
func (p *parameters) words(name string) []string {
	return strings.FieldsFunc(strings.Join(p.values[name], ","), func(r rune) bool { return r == ',' || r == ' ' })
}

func choices[T ~string](p *parameters, name string, known []T) (chosen []T) {
	var names []string
	for _, choice := range known {
		names = append(names, string(choice))
	}
	for _, word := range p.words(name) {
		if !slices.Contains(names, word) {
			p.failf("%s cannot be %q; %s", name, word, suggest.Hint(word, names))
		}
		chosen = append(chosen, T(word))
	}
	return chosen
}

func (p *parameters) selector(name string) receipts.Selector {
	selector, err := receipts.ParseSelector(p.text(name))
	if err != nil {
		p.failf("%s: %s", name, err)
	}
	return selector
}

func (p *parameters) count(name string, otherwise, least int) int {
	if p.text(name) == "" {
		return otherwise
	}
	count, err := strconv.Atoi(p.text(name))
	if err != nil || count < least || count > LargestPage {
		p.failf("%s has to be a whole number from %d to %d", name, least, LargestPage)
	}
	return count
}

func (p *parameters) isTrue(name string) bool {
	value, err := strconv.ParseBool(cmp.Or(p.text(name), "false"))
	if err != nil {
		p.failf("%s has to be true or false", name)
	}
	return value
}

func isPercentage(value float64) bool { return value >= 0 && value < 100 }

// margin is nil if none is given.
func (p *parameters) margin() *float64 {
	if p.text("margin") == "" {
		return nil
	}
	margin, err := strconv.ParseFloat(p.text("margin"), 64)
	if err != nil || !isPercentage(margin) {
		p.failf("margin has to be a percentage from 0 to below 100, such as 2")
	}
	return &margin
}

func (p *parameters) moment(name string) time.Time {
	// A "+" that was not percent-encoded arrives as a space.
	text := strings.ReplaceAll(p.text(name), " ", "+")
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if moment, err := time.Parse(layout, text); err == nil {
			return moment
		}
	}
	if text != "" {
		p.failf("%s has to be a date or a time, such as 2026-12-01 or 2026-12-01T02:30:00Z", name)
	}
	return time.Time{}
}

// A Page is part of a long list.
type Page[T any] struct {
	Items []T `json:"items"`
	// NextCursor is nil on the last page.
	NextCursor *string `json:"next_cursor"`
}

func pageOf[T any](items []T, next *store.Position) Page[T] {
	page := Page[T]{Items: lo.CoalesceSliceOrEmpty(items)}
	if next != nil {
		text := " " + next.ID
		if next.At != nil {
			text = strconv.FormatInt(next.At.UnixMicro(), 10) + text
		}
		page.NextCursor = new(base64.RawURLEncoding.EncodeToString([]byte(text)))
	}
	return page
}

func (p *parameters) cursor() (after store.Position) {
	if p.text("cursor") == "" {
		return after
	}
	text, err := base64.RawURLEncoding.DecodeString(p.text("cursor"))
	microseconds, id, _ := strings.Cut(string(text), " ")
	if after.ID = id; microseconds != "" && err == nil {
		var at int64
		at, err = strconv.ParseInt(microseconds, 10, 64)
		after.At = new(time.UnixMicro(at))
	}
	if err != nil || id == "" {
		p.failf("the cursor is none that this server gave; pass next_cursor as it is")
	}
	return after
}

// readBody reads one JSON object, and refuses fields that it does not know.
func readBody(body io.Reader, into any) error {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil {
		if _, err = decoder.Token(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = errors.New("more follows the object")
		}
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return err
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		err = fmt.Errorf("%q cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	return badRequestf("the body has to be one JSON object, as %s%s describes it: %s", Prefix, documentPath, strings.TrimPrefix(err.Error(), "json: "))
}
