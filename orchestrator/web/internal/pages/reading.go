package pages

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A reading is a typed selector as it was probably meant: a word without a key gets the
// key that has it, and a comma that is part of a stored value stays in it.
type reading []phrase

// A phrase is one term of a reading.
type phrase struct {
	typed string
	// terms are what it may mean, the likeliest first. There is at least one.
	terms []string
	// unsure is set if the first is no better than the others.
	unsure bool
}

// A purpose decides what a part of a value stands for.
type purpose int

const (
	// searching takes every value that holds the word.
	searching purpose = iota
	// naming takes one value, since a side of a comparison must not mix several.
	naming
)

// These bound the queries for one selector, and the offers for one word.
const mostWords, mostOffers = 8, 8

// selectorPart is what stands between two commas that are not escaped.
var selectorPart = regexp.MustCompile(`(\\.?|[^,\\])+`)

func isBare(part string) bool { return !strings.Contains(part, "=") }

func (v visit) read(text string, aim purpose) (r reading, err error) {
	if _, err := parseSelector(text); err != nil {
		return nil, err
	}
	parts := slices.DeleteFunc(selectorPart.FindAllString(text, -1), func(part string) bool { return strings.TrimSpace(part) == "" })
	if lo.CountBy(parts, isBare) > mostWords {
		return nil, refuse("a selector may have %d words without a key; write key=value, and \\, for a comma in a value", mostWords)
	}
	for len(parts) > 0 {
		// A part may go on through the bare ones after it. The longest that is stored wins.
		length := 1
		for length < len(parts) && isBare(parts[length]) {
			length++
		}
		var found reading
		for ; len(found) == 0 && length > 0; length-- {
			if found, err = v.meaningOf(parts[:length], aim); err != nil {
				return nil, err
			}
		}
		if typed := strings.TrimSpace(parts[0]); len(found) == 0 {
			found = reading{{typed: typed, terms: []string{typed}}}
		}
		r, parts = append(r, found...), parts[length+1:]
	}
	return r, nil
}

// meaningOf reads parts as one term. It returns nothing if that is not stored, or if they need no reading.
func (v visit) meaningOf(parts []string, aim purpose) (reading, error) {
	typed := strings.TrimSpace(strings.Join(parts, `\,`))
	if len(parts) == 1 && (!isBare(typed) || strings.Contains(typed, "*")) {
		return nil, nil
	}
	selector, err := parseSelector(typed)
	if err != nil {
		return nil, err
	}
	stored, err := v.db.Has(v.Context(), selector)
	if err != nil || !isBare(typed) && !stored {
		return nil, err
	}
	if !isBare(typed) {
		return reading{{typed: typed, terms: []string{typed}}}, nil
	}
	word := selector[0].Value()
	var mentions []store.Mention
	if aim == naming {
		mentions, err = v.db.ExactMentions(v.Context(), word)
	}
	if err == nil && len(mentions) == 0 {
		mentions, err = v.db.Mentions(v.Context(), word)
	}
	if err != nil {
		return nil, err
	}
	p := phraseOf(word, mentions, aim)
	if stored {
		// As on the command line, it is a label first.
		p.terms, p.unsure = slices.Insert(p.terms, 0, selector.String()), false
	}
	if len(p.terms) > 0 {
		return reading{p}, nil
	}
	if words := strings.Fields(typed); len(parts) == 1 && len(words) > 1 {
		return v.read(strings.Join(words, ","), aim)
	}
	return nil, nil
}

func phraseOf(word string, mentions []store.Mention, aim purpose) phrase {
	p := phrase{typed: word}
	if whole := lo.Filter(mentions, func(m store.Mention, _ int) bool { return strings.EqualFold(m.Value, word) }); aim == naming && len(whole) > 0 {
		mentions = whole
	} else if aim == naming {
		p.unsure = len(mentions) > 1
	}
	inAnyCase := regexp.MustCompile("(?i)" + regexp.QuoteMeta(word))
	for _, mention := range mentions {
		term := selectorOf(receipts.Conditions{mention.Key: mention.Value})
		// A selector minds the case, so it gets the word as it is stored.
		if part := inAnyCase.FindString(mention.Value); aim == searching && part != "" {
			term = strings.Replace(selectorOf(receipts.Conditions{mention.Key: part}), "=", "=*", 1) + "*"
		}
		p.terms = append(p.terms, term)
	}
	p.terms = lo.Uniq(p.terms)
	return p
}

func (r reading) String() string {
	return strings.Join(mapped(r, func(p phrase) string { return p.terms[0] }), ",")
}

func (r reading) isUnsure() bool {
	return slices.ContainsFunc(r, func(p phrase) bool { return p.unsure })
}

func keyOf(term string) string {
	key, _, _ := strings.Cut(term, "=")
	return key
}

// agreeWith prefers, for each word, a key that the other side may have too.
func (r reading) agreeWith(other reading) {
	keys := mapped(lo.FlatMap(other, func(p phrase, _ int) []string { return p.terms }), keyOf)
	for i, p := range r {
		shared, rest := lo.FilterReject(p.terms, func(term string, _ int) bool { return slices.Contains(keys, keyOf(term)) })
		r[i].terms, r[i].unsure = slices.Concat(shared, rest), p.unsure && len(shared) != 1
	}
}

// A remark says how a word was read, and leads to its other meanings.
type remark struct {
	Text   string
	Others []link
}

func (r reading) remarks(linkTo func(selector string) string) (remarks []remark) {
	for i, p := range r {
		others, text := p.terms[1:], fmt.Sprintf("“%s” is read as %s.", p.typed, p.terms[0])
		switch {
		case p.unsure:
			others, text = p.terms, fmt.Sprintf("“%s” may mean:", p.typed)
		case len(others) > 0:
			text += " It may also mean:"
		case p.terms[0] == p.typed:
			continue
		}
		remarks = append(remarks, remark{text, mapped(others[:min(len(others), mostOffers)], func(term string) link {
			instead := slices.Clone(r)
			instead[i] = phrase{terms: []string{term}}
			// A word that is still in doubt stays as it was typed.
			return link{Text: term, Link: linkTo(strings.Join(mapped(instead, func(p phrase) string { return lo.Ternary(p.unsure, p.typed, p.terms[0]) }), ","))}
		})})
	}
	return remarks
}
