package pages

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

type link struct {
	Text, Link string
	Current    bool
}

// readable spares a selector the escapes that a query does not need, since people paste these links.
var readable = strings.NewReplacer("%3D", "=", "%2C", ",", "%3A", ":", "%40", "@", "%2F", "/")

// address adds pairs of name and value to a path, leaving out the empty values.
func address(path string, pairs ...string) string {
	separator := "?"
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			path += separator + url.QueryEscape(pair[0]) + "=" + readable.Replace(url.QueryEscape(pair[1]))
			separator = "&"
		}
	}
	return path
}

// here returns the visit's own address with some parameters changed.
func (v visit) here(changes ...string) string {
	query := maps.Clone(v.query)
	for pair := range slices.Chunk(changes, 2) {
		query.Set(pair[0], pair[1])
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(query)) {
		pairs = append(pairs, name, query.Get(name))
	}
	return address(v.URL.EscapedPath(), pairs...)
}

func runLink(id string) string     { return "/runs/" + url.PathEscape(id) }
func receiptLink(id string) string { return "/receipts/" + url.PathEscape(id) }
func seriesLink(id string) string  { return "/series/" + id }

func compareLink(base, candidate, where receipts.Conditions) string {
	return address("/compare", "base", selectorOf(base), "candidate", selectorOf(candidate), "where", selectorOf(where))
}

func inSeries(id string) receipts.Conditions { return receipts.Conditions{"series_id": id} }

// cellOf returns the few conditions that pick out a point of a chart.
func cellOf(conditions receipts.Conditions) receipts.Conditions {
	cell := conditions.Of(receipts.Workload).Significant()
	delete(cell, "runner")
	// A chart has a curve for each of these, and flash attention is often swept at its default too.
	for _, key := range []string{"flash_attn", "gpu", "host", "backends", "build"} {
		cell.Set(key, conditions[key])
	}
	return cell
}

// stepLink compares the runs on either side of a step. What changed on the
// machine joins the treatment, or else it would confound every row.
func stepLink(step receipts.Step, where receipts.Conditions) string {
	base, candidate := receipts.Conditions{"run": step.BeforeRun}, receipts.Conditions{"run": step.Run}
	for key, values := range step.Changed.Of(receipts.Environment) {
		if step.Conditions[key] == lo.FromPtr(values[1]) {
			base[key], candidate[key] = lo.FromPtr(values[0]), lo.FromPtr(values[1])
		}
	}
	return compareLink(base, candidate, where)
}

func alertLink(id int64) string { return "/alerts/" + strconv.FormatInt(id, 10) }

// selectorOf matches the given conditions. A wildcard stands for what a
// selector cannot hold: a control character, or a space at either end.
func selectorOf(conditions receipts.Conditions) string {
	var terms []string
	for _, key := range conditions.Keys() {
		term := receipts.Selector{receipts.Is(key, conditions[key])}.String()
		if strings.HasPrefix(conditions[key], " ") {
			term = strings.Replace(term, "= ", "=*", 1)
		}
		if trimmed, cut := strings.CutSuffix(term, " "); cut {
			term = trimmed + "*"
		}
		terms = append(terms, strings.Map(func(r rune) rune {
			if unicode.IsControl(r) {
				return '*'
			}
			return r
		}, term))
	}
	return strings.Join(terms, ",")
}
