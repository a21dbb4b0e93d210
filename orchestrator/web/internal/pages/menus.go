package pages

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A menu is the content of a select element.
type menu struct {
	Options []option
	Chosen  string
	// Cut says that there are more values, and how to get at them.
	Cut string
}

type option struct{ Value, Text string }

func menuOf(texts []string, valueOf func(text string) string, advice string) (m menu) {
	if len(texts) > store.MostChoices {
		texts, m.Cut = texts[:store.MostChoices], fmt.Sprintf("Only %d are listed; %s", store.MostChoices, advice)
	}
	m.Options = mapped(texts, func(text string) option { return option{valueOf(text), text} })
	return m
}

// choosing selects a value, and adds it if the menu lacks it.
func (m menu) choosing(value string) menu {
	if m.Chosen = value; !slices.ContainsFunc(m.Options, func(o option) bool { return o.Value == value }) {
		m.Options = append(slices.Clone(m.Options), option{value, value})
	}
	return m
}

// sideMenus offers at least two values of a key as selectors, the last at the top.
// Sides that are not yet chosen get the last two.
func sideMenus(key string, values []string, base, candidate string) (bases, candidates menu) {
	lastFirst := slices.Clone(values)
	slices.Reverse(lastFirst)
	m := menuOf(lastFirst, func(value string) string { return selectorOf(receipts.Conditions{key: value}) }, "type any other as a selector")
	return m.choosing(cmp.Or(base, m.Options[1].Value)), m.choosing(cmp.Or(candidate, m.Options[0].Value))
}

// oftenVaried are the keys that people compare most, in that order.
var oftenVaried = []string{"build", "quant", "flash_attn", "backends", "gpu", "model", "host", "driver", "attention", "precision", "n_batch"}

func keysInOrder(keys []string) []string {
	rank := func(key string) int {
		if i := slices.Index(oftenVaried, key); i >= 0 {
			return i
		}
		return len(oftenVaried)
	}
	return slices.SortedFunc(slices.Values(keys), func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b)) })
}

var (
	baseName      = regexp.MustCompile(`(?i)(^|[^a-z])(old|base|baseline|before|prev|previous|main|master|upstream|stable|control)($|[^a-z])`)
	candidateName = regexp.MustCompile(`(?i)(^|[^a-z])(new|candidate|after|next|patch|patched|pr)($|[^a-z])`)
	quantBits     = regexp.MustCompile(`\d+`)
)

// baseFirst puts a base before its candidates, since the wrong way round a regression shows as a gain.
// More bits come before fewer, and "old" before "new". Where the names do not tell, the order stays.
func baseFirst(key string, values []string) []string {
	rank := func(value string) int {
		if key == "quant" {
			bits, _ := strconv.Atoi(quantBits.FindString(value)) // one that has none comes last
			return -bits
		}
		switch base, candidate := baseName.MatchString(value), candidateName.MatchString(value); {
		case candidate:
			return 1
		case base:
			return -1
		}
		return 0
	}
	return slices.SortedStableFunc(slices.Values(values), func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
}

// oldestFirst orders stored values by when they appeared, and those of one run or of no date by their names.
func oldestFirst(key string, values []store.Value) []string {
	texts := baseFirst(key, slices.SortedFunc(slices.Values(mapped(values, func(v store.Value) string { return v.Text })), report.InNaturalOrder))
	since := map[string]time.Time{}
	for _, value := range values {
		since[value.Text] = lo.FromPtr(value.Since)
	}
	slices.SortStableFunc(texts, func(a, b string) int { return since[a].Compare(since[b]) })
	return texts
}
