package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

const (
	// longestComment leaves room, under GitHub's 65,536 characters, for what a workflow adds.
	longestComment = 60_000
	// A table of more rows than seenAtAGlance is sorted.
	seenAtAGlance, mostRemarks = 25, 20
)

// sideNames returns short names for the columns of the two sides.
func (q Question) sideNames() [2]string {
	const longest = 30
	var parts [2][]string
	for i, side := range []string{q.Base, q.Candidate} {
		selector, _ := receipts.ParseSelector(side) // then it has no name
		name := strings.Join(lo.Map(selector, func(term receipts.Term, _ int) string { return cmp.Or(term.Value(), "unset") }), ",")
		parts[i] = strings.Split(name, "/")
	}
	// Paths mostly begin and end alike.
	for min(len(parts[0]), len(parts[1])) > 1 && parts[0][0] == parts[1][0] {
		parts = [2][]string{parts[0][1:], parts[1][1:]}
	}
	for min(len(parts[0]), len(parts[1])) > 1 && lo.LastOrEmpty(parts[0]) == lo.LastOrEmpty(parts[1]) {
		parts = [2][]string{lo.DropRight(parts[0], 1), lo.DropRight(parts[1], 1)}
	}
	names := [2]string{strings.Join(parts[0], "/"), strings.Join(parts[1], "/")}
	for i, name := range names {
		if len(name) == 40 && strings.Trim(name, "0123456789abcdef") == "" {
			names[i] = name[:12]
		}
	}
	if q.Self || names[0] == names[1] || slices.ContainsFunc(names[:], func(name string) bool {
		return name == "" || len(name) > longest || strings.Contains(name, "*") || strings.HasPrefix(name, "the ")
	}) {
		return [2]string{"base", "candidate"}
	}
	return names
}

// movedFirst sorts a long report by what a reviewer has to see.
func movedFirst(rows []receipts.Comparison) []receipts.Comparison {
	if len(rows) <= seenAtAGlance {
		return rows
	}
	order := []receipts.Verdict{
		receipts.CandidateFailed, receipts.Slower, receipts.Faster, receipts.Confounded, receipts.Unmatched, receipts.Inconclusive, receipts.Unreplicated, receipts.Same,
	}
	return slices.SortedStableFunc(slices.Values(rows), func(a, b receipts.Comparison) int {
		return cmp.Or(slices.Index(order, a.Verdict)-slices.Index(order, b.Verdict), cmp.Compare(math.Abs(lo.FromPtr(b.DeltaPct)), math.Abs(lo.FromPtr(a.DeltaPct))))
	})
}

// asComment cuts a report down until it fits. The last rows of its table, so many of them, stay.
func (r Report) asComment(last int) Report {
	size := func(r Report) int { return len(strings.Join(r.markdown(), "\n\n")) }
	if size(r) <= longestComment {
		return r
	}
	cut := func(remarks []string) []string {
		if len(remarks) > mostRemarks {
			remarks = append(slices.Clip(remarks[:mostRemarks]), fmt.Sprintf("and %d more", len(remarks)-mostRemarks))
		}
		return mapped(remarks, func(remark string) string { return cutTo(remark, 400) })
	}
	r.Warnings, r.Notes = cut(r.Warnings), cut(r.Notes)
	r.Listings = mapped(r.Listings, func(l Listing) Listing { return Listing{l.Title, cutTo(l.Text, 2000)} })
	r.More = mapped(r.More, func(t Table) Table { t.Rows = t.Rows[:min(len(t.Rows), seenAtAGlance)]; return t })
	shorter, all := r, r.Table.Rows
	for kept := len(all) - last; size(shorter) > longestComment && kept > 0; {
		kept = min(kept-1, kept*longestComment/size(shorter))
		shorter.Table.Rows = slices.Concat(all[:kept], all[len(all)-last:])
		shorter.Notes = append(slices.Clip(r.Notes), fmt.Sprintf("the last %d rows do not fit a comment; -o csv has them all", len(all)-last-kept))
	}
	return shorter
}
