package orchestrator

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/models"
)

// A match is a launch of the base and its like of the candidate.
type match [2]*Launch

// matches plans both sides, and pairs the launches that differ in the treatment alone.
func (s *Session) matches(ctx context.Context, sides [2]*sweep.Sweep, ab ABOptions) (matches []match, alone []*Launch, err error) {
	var plans [2]*Plan
	if err := s.builds.CheckRefs(ctx, slices.Concat(sides[0].Builds, sides[1].Builds)); err != nil {
		return nil, nil, err
	}
	// Both sides' builds have a say in what "auto" is.
	for _, side := range sides {
		if _, _, err := s.findBuilds(ctx, side); err != nil {
			return nil, nil, err
		}
	}
	for i, side := range sides {
		if plans[i], err = s.Plan(ctx, side); err != nil {
			return nil, nil, err
		}
		plans[i].Launches = slices.DeleteFunc(plans[i].Launches, func(l *Launch) bool { return l.otherBackend })
	}
	swept := slices.Concat(plans[0].Swept, plans[1].Swept)
	byDevice := len(plans[0].Targets) > 1 || len(plans[1].Targets) > 1
	place := func(l *Launch) string {
		parts := slices.Clone(l.Tests())
		for _, key := range swept {
			parts = append(parts, l.Cell.Point[key])
		}
		return filehash.Text(parts...)
	}
	candidates := map[string][]*Launch{}
	for _, launch := range plans[1].Launches {
		candidates[place(launch)] = append(candidates[place(launch)], launch)
	}
	paired := map[*Launch]bool{}
	for _, base := range plans[0].Launches {
		free := slices.DeleteFunc(slices.Clone(candidates[place(base)]), func(l *Launch) bool { return paired[l] })
		at := slices.IndexFunc(free, func(l *Launch) bool { return !byDevice || l.Target.ID() == base.Target.ID() })
		if at < 0 {
			at = slices.IndexFunc(free, func(l *Launch) bool { return l.Target.SameCards(base.Target) })
		}
		if at >= 0 {
			matches = append(matches, match{base, free[at]})
			paired[base], paired[free[at]] = true, true
		}
	}
	if len(matches) == 0 {
		return nil, nil, &sweep.Error{Message: "no cell of the base has a partner in the candidate; name the same keys on both sides, with one device each"}
	}
	alone = slices.DeleteFunc(slices.Concat(plans[0].Launches, plans[1].Launches), func(l *Launch) bool { return paired[l] })
	for _, m := range matches {
		if err := s.tellApart(ctx, m, ab); err != nil {
			return nil, nil, err
		}
	}
	return matches, alone, nil
}

// tellApart labels the two launches, and makes sure that their receipts differ.
func (s *Session) tellApart(ctx context.Context, m match, ab ABOptions) error {
	base, candidate := m[0], m[1]
	sameWork := slices.Equal(base.Argv, candidate.Argv) && slices.Equal(base.Variables(), candidate.Variables()) &&
		(s.sweep.Runner.Metrics == nil || base.key == candidate.key)
	if a, b := base.Cell.Model, candidate.Cell.Model; a != nil && b != nil && a.Path != "" && a.Quant != b.Quant && a.Path == b.Path && !models.IsRemote(a.Path) {
		return &sweep.Error{Message: "quant does not choose the file " + a.Path + `; compare two files with model=A model=B, or write "model: {from: FILE}" in a sweep file`}
	}
	if sameWork && base.Cell.Build == candidate.Cell.Build && base.Fault == candidate.Fault && base.Skip == candidate.Skip && !ab.Self {
		return &sweep.Error{Message: "both sides would run the very same command; to measure the noise, use --self"}
	}
	if base.Cell.Build.Name != candidate.Cell.Build.Name {
		baseFiles, _, _ := s.identify(ctx, base)
		if files, _, _ := s.identify(ctx, candidate); files["build_hash"] != "" && files["build_hash"] == baseFiles["build_hash"] {
			s.noticeOnce("both builds are the same bytes")
		}
	}
	alike := base.key == candidate.key
	for i, selector := range []receipts.Selector{ab.Base, ab.Candidate} {
		var values []string
		for _, term := range selector {
			values = append(values, cmp.Or(term.Value(), "-"))
		}
		if side := []string{"base", "candidate"}[i]; alike {
			m[i].Cell.Conditions, m[i].key, values = m[i].Cell.Conditions.With(receipts.Conditions{"side": side}), m[i].key+side[:1], []string{side}
		}
		m[i].Label = strings.Join(slices.DeleteFunc(append(values, m[i].Label), func(part string) bool { return part == "" }), "/")
	}
	return nil
}
