package pages

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

// compareMenus offer what to vary, and two of its stored values.
type compareMenus struct {
	Vary, Base, Candidate menu
	// Fit is set unless the comparison on the page is one that only selectors can ask for.
	Fit bool
}

func (v visit) offerMenus(view *compareView) error {
	keys, err := v.db.VaryingKeys(v.Context(), oftenVaried)
	// Series pair by their test, and a hash or a size only follows a name.
	keys = keysInOrder(slices.DeleteFunc(keys, func(key string) bool {
		return strings.HasSuffix(key, "_hash") || slices.Contains([]string{"test", "runner", "model_size"}, key)
	}))
	if len(keys) == 0 {
		return err
	}
	varied, base, candidate := v.param("vary"), view.Base, view.Candidate
	isOneOf := func(key, text string) bool {
		selector, _ := receipts.ParseSelector(text) // one that is at fault has no terms
		return len(selector) == 1 && selector[0].Key() == key
	}
	if key := keyOf(base); slices.Contains(keys, key) && isOneOf(key, base) && isOneOf(key, candidate) {
		varied = key
	} else {
		base, candidate = "", ""
	}
	if !slices.Contains(keys, varied) {
		varied = keys[0]
	}
	values, err := v.db.Values(v.Context(), varied)
	if len(values) < 2 {
		return err
	}
	view.Menus = &compareMenus{Vary: menuOf(keys, func(key string) string { return key }, "type a selector").choosing(varied), Fit: base == view.Base && candidate == view.Candidate}
	view.Menus.Base, view.Menus.Candidate = sideMenus(varied, oldestFirst(varied, values), base, candidate)
	return nil
}

// suggestComparisons offers what the newest run swept, and that run against the one before.
func (v visit) suggestComparisons(view *compareView) error {
	newest, err := v.db.List(v.Context(), store.Filter{Limit: 200})
	if len(newest) == 0 {
		view.Empty = noReceipts
		return err
	}
	view.Empty = empty{Title: "Was it really faster?", Advice: "Choose what differs between two sets of receipts. They pair when all their other conditions match."}
	own := lo.PartitionBy(newest, func(r receipts.Receipt) string { return r.Run })[0]
	run, err := v.db.Run(v.Context(), own[0].Run)
	if err != nil {
		return err
	}
	var written map[string][]string
	if s, err := sweep.Parse(cmp.Or(run.File, "sweep.yaml"), []byte(run.Source)); err == nil {
		written = s.Choices()
	}
	where := receipts.Conditions{"run": run.ID}
	for _, key := range oftenVaried {
		values := lo.Compact(lo.Uniq(mapped(own, func(r receipts.Receipt) string { return r.Conditions[key] })))
		if len(values) < 2 {
			continue
		}
		slices.SortFunc(values, report.InNaturalOrder)
		if key == "build" {
			// People write the base first.
			slices.SortStableFunc(values, func(a, b string) int {
				return cmp.Compare(slices.Index(written[key], a), slices.Index(written[key], b))
			})
		}
		values = baseFirst(key, values)
		base, candidate := receipts.Conditions{key: values[0]}, receipts.Conditions{key: values[1]}
		view.Examples = append(view.Examples, link{Text: selectorOf(candidate) + " against " + selectorOf(base), Link: compareLink(base, candidate, where)})
	}
	before, err := v.db.RunBefore(v.Context(), run.ID)
	if before != "" {
		view.Examples = append(view.Examples, link{Text: "The latest run against the one before", Link: compareLink(receipts.Conditions{"run": before}, where, nil)})
	}
	return err
}
