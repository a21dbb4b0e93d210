package receipts

import (
	"fmt"
	"strings"
	"unicode"
)

// A Selector picks receipts: key=value[,key=value…]. A bare word is a label,
// "*" in a value stands for any text, and an empty value asks for the key to
// be absent. A backslash makes the next ",", "*" or "\" literal.
type Selector []Term

// A Term is one key=value of a Selector.
type Term struct {
	// Name is the key as it was typed. The case matters in env.NAME.
	Name string
	// pieces are the literal runs of the value, between its wildcards.
	pieces []string
}

// Is returns the term that matches exactly this value.
func Is(key, value string) Term {
	return Term{Name: key, pieces: []string{value}}
}

// Control characters are refused in selectors, which frees three of them to
// hold the place of escapes while the text is split.
var (
	hideEscapes = strings.NewReplacer(`\\`, "\x01", `\,`, "\x02", `\*`, "\x03")
	showEscapes = strings.NewReplacer("\x01", `\`, "\x02", ",", "\x03", "*")
	escape      = strings.NewReplacer(`\`, `\\`, ",", `\,`, "*", `\*`)
)

// ParseSelector reads a selector. The empty one matches everything.
func ParseSelector(text string) (Selector, error) {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return nil, fmt.Errorf("selector %q holds a control character; write * in its place", text)
	}
	var selector Selector
	for part := range strings.SplitSeq(hideEscapes.Replace(text), ",") {
		if strings.Trim(part, " ") == "" {
			continue
		}
		name, value, hasKey := strings.Cut(part, "=")
		if !hasKey {
			name, value = "label", part
		}
		term := Term{Name: showEscapes.Replace(strings.Trim(name, " "))}
		if term.Name == "" {
			return nil, fmt.Errorf(`selector %q has "=" with no key before it; write key=value`, text)
		}
		for piece := range strings.SplitSeq(strings.Trim(value, " "), "*") {
			term.pieces = append(term.pieces, showEscapes.Replace(piece))
		}
		selector = append(selector, term)
	}
	return selector, nil
}

// Key returns the condition that the term is about.
func (t Term) Key() string { return strings.ToLower(t.Name) }

// Value returns the value without its escapes.
func (t Term) Value() string { return strings.Join(t.pieces, "*") }

// Matches reports whether value, "" for an absent one, satisfies the term. Unlike
// the database, it does not take a commit for the same as its shortened form.
func (t Term) Matches(value string) bool {
	if len(t.pieces) < 2 {
		return value == t.Value()
	}
	rest, ok := strings.CutPrefix(value, t.pieces[0])
	if !ok || value == "" {
		return false
	}
	last := len(t.pieces) - 1
	for _, piece := range t.pieces[1:last] {
		if _, rest, ok = strings.Cut(rest, piece); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, t.pieces[last])
}

// String writes the selector so that ParseSelector reads it back.
func (s Selector) String() string {
	terms := make([]string, len(s))
	for i, term := range s {
		pieces := make([]string, len(term.pieces))
		for j, piece := range term.pieces {
			pieces[j] = escape.Replace(piece)
		}
		terms[i] = escape.Replace(term.Name) + "=" + strings.Join(pieces, "*")
	}
	return strings.Join(terms, ",")
}
