package tracking

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// update stores the members that changed, and closes the alerts whose series have all recovered.
func (c *checker) update(ctx context.Context, changed []member) error {
	if err := c.saveMembers(ctx, changed); err != nil {
		return err
	}
	lasted := map[int64]bool{}
	for _, m := range changed {
		lasted[m.alert] = lasted[m.alert] || m.recoveredAt == nil
	}
	for _, id := range slices.Sorted(maps.Keys(lasted)) {
		e, err := c.load(ctx, id)
		if err != nil {
			return err
		}
		// A decline that goes on takes in more commits, unless the search for its cause has begun.
		if lead := largestFirst(e.members)[0]; lead.step.Drift && e.Blame == nil && e.Bisection == nil && e.awaits == "" {
			e.Changed = lead.step.Changed
		}
		if err := c.save(ctx, e); err != nil {
			return err
		}
		all := func(holds func(member) bool) bool {
			return !slices.ContainsFunc(e.members, func(m member) bool { return !holds(m) })
		}
		switch recovered := all(func(m member) bool { return m.recoveredAt != nil }); {
		case e.State == stateSuspect && recovered:
			err = c.forget(ctx, e)
		case e.State == stateSuspect && !all(func(m member) bool { return m.provisional }):
			err = c.setState(ctx, e, receipts.AlertOpen, "")
		case !e.State.Active():
		case recovered && all(func(m member) bool { return m.retracted }):
			err = c.setState(ctx, e, receipts.AlertDismissed, "its receipts were retracted")
		case recovered:
			err = c.setState(ctx, e, receipts.AlertFixed, "recovered")
		case lasted[id] && e.Blame != nil && *e.Blame == receipts.BlameMachine && len(e.Changed) == 0:
			err = c.setState(ctx, e, e.State, "it has lasted")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reopen takes back a person's word that these alerts were fixed, and has them sent again.
func (c *checker) reopen(ctx context.Context, ids []int64) error {
	for _, id := range lo.Uniq(ids) {
		e := &entry{Alert: receipts.Alert{ID: id, State: stateSuspect}}
		if err := c.setState(ctx, e, receipts.AlertOpen, fmt.Sprintf("all or part of it is still there, %d runs after it was marked as fixed", runsOfALevel)); err != nil {
			return err
		}
		if _, err := c.tx.Exec(ctx, `delete from benchd_private.deliveries where alert_id = $1`, id); err != nil {
			return err
		}
	}
	return nil
}

// A group is the series that stepped together.
type group struct {
	// anchor is the member whose place in time is best known.
	anchor member
	// alert is 0 until the group has one, and earlier holds the series that it had.
	alert   int64
	earlier map[string]bool
	added   []finding
}

// raise gives each finding to the alert that it belongs with, or to a new one.
// None joins an alert that has been closed, where nobody would see it.
func (c *checker) raise(ctx context.Context, found []finding) error {
	if len(found) == 0 {
		return nil
	}
	slices.SortStableFunc(found, func(a, b finding) int { return cmp.Compare(a.span(), b.span()) })
	oldest := slices.MinFunc(found, func(a, b finding) int { return a.earliest.Compare(b.earliest) }).earliest
	members, err := c.members(ctx, `(a.state in ('suspect', 'open', 'confirmed') or a.kind = 'faster' and not (m.step ? 'guessed'))
		and a.id in (select alert_id from benchd_private.alert_series where latest >= $1 and recovered_at is null)`, oldest)
	if err != nil {
		return err
	}
	var groups []*group
	for _, m := range members {
		if len(groups) == 0 || groups[len(groups)-1].alert != m.alert {
			groups = append(groups, &group{anchor: m, alert: m.alert, earlier: map[string]bool{}})
		}
		groups[len(groups)-1].earlier[m.step.Series] = true
	}
	for _, f := range found {
		at := slices.IndexFunc(groups, func(g *group) bool { return together(g.anchor, f.member) && !g.earlier[f.step.Series] })
		if at < 0 {
			at, groups = len(groups), append(groups, &group{anchor: f.member, earlier: map[string]bool{}})
		}
		groups[at].added, groups[at].earlier[f.step.Series] = append(groups[at].added, f), true
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return a.anchor.step.At.Compare(b.anchor.step.At) })
	for _, g := range groups {
		if err := c.raiseGroup(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func (m member) span() time.Duration { return m.latest.Sub(m.earliest) }

func (c *checker) raiseGroup(ctx context.Context, g *group) (err error) {
	if len(g.added) == 0 {
		return nil
	}
	lasting := slices.ContainsFunc(g.added, func(f finding) bool { return !f.provisional })
	var e *entry
	if g.alert != 0 {
		e, err = c.load(ctx, g.alert)
	} else {
		e, err = c.begin(ctx, g)
	}
	if err != nil {
		return err
	}
	if e.State == stateSuspect && !lasting && e.awaits == "" {
		return c.forget(ctx, e)
	}
	added := make([]member, len(g.added))
	for i, f := range g.added {
		added[i] = f.member
		added[i].alert = e.ID
	}
	e.members = append(e.members, added...)
	if err := c.saveMembers(ctx, added); err != nil {
		return err
	}
	switch {
	case e.State != stateSuspect || !lasting:
	case e.Kind == receipts.AlertFaster && !g.anchor.step.Guessed:
		err = c.setState(ctx, e, receipts.AlertAccepted, "")
	default:
		err = c.setState(ctx, e, receipts.AlertOpen, "")
	}
	if err != nil {
		return err
	}
	return c.save(ctx, e)
}

// begin makes a group's alert, as a suspect, and has it measured again if that can be done.
func (c *checker) begin(ctx context.Context, g *group) (*entry, error) {
	largest := slices.SortedStableFunc(slices.Values(g.added), func(a, b finding) int { return cmp.Compare(b.size(), a.size()) })
	lead := largest[0]
	from, err := c.originOf(ctx, lead.newest.Run)
	if err != nil {
		return nil, err
	}
	e := &entry{marginPct: from.alerts.MarginPct, Alert: receipts.Alert{
		Kind: lead.kind, State: stateSuspect, At: lead.step.At, Changed: lead.step.Changed,
		Sweep: lo.EmptyableToPtr(lead.newest.Sweep), Host: lo.EmptyableToPtr(placeOf(lead.step.Conditions)), Command: commandFor(lead.member, from),
	}}
	// A new build may hide behind a new driver, and the other way round: only an A/B tells.
	if len(lead.step.Changed.Of(receipts.Build)) == 0 && len(lead.step.Changed) > 0 {
		e.blameSurroundings(lead.step.Changed)
	}
	if err := c.create(ctx, e); err != nil {
		return nil, err
	}
	return e, c.confirm(ctx, e, largest, from)
}

// blameSurroundings is for a step that the build did not make.
func (e *entry) blameSurroundings(changed receipts.Changes) {
	e.Blame, e.Changed = new(receipts.BlameMachine), changed.Of(receipts.Environment)
	if _, replaced := changed["model_hash"]; replaced {
		e.Blame = new(receipts.BlameModel)
	}
}

// commandFor returns what measures a step's cell again, or else shows the step.
func commandFor(m member, from *origin) []string {
	switch {
	case from.sweep != nil:
		return from.command("run", from.narrowing(m.step.Conditions))
	case m.kind == receipts.AlertFailed:
		return []string{"benchd", "show", m.step.Receipt}
	}
	return []string{"benchd", "steps", receipts.Selector{receipts.Is("id", m.step.Receipt)}.String()}
}
