package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/tracking/webhook"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

// closedAreListedFor is how long an alert stays in the list once it needs nobody.
const closedAreListedFor = 7 * 24 * time.Hour

// alertFlags choose the alerts to list, and those that fail the command.
type alertFlags struct {
	all                   bool
	states, kinds, failOn []string
}

func (f *alertFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.all, "all", false, "list those that were closed more than a week ago too")
	cmd.Flags().StringSliceVar(&f.states, "state", nil, "list only these `states`: open, confirmed, dismissed, accepted, fixed")
	cmd.Flags().StringSliceVar(&f.kinds, "kind", nil, "list only these `kinds`: slower, memory, failed, silent, faster")
	cmd.Flags().StringSliceVar(&f.failOn, "fail-on", nil, "exit with 3 if an alert of one of these `kinds` needs attention; \"open\" is any, and \"confirmed\" any that is")
}

func (f *alertFlags) filter() (filter tracking.AlertFilter, err error) {
	if !f.all && len(f.states) == 0 {
		filter.ClosedSince = time.Now().Add(-closedAreListedFor)
	}
	var faults [4]error
	filter.States, faults[0] = among("--state", f.states, receipts.AlertStates())
	filter.Kinds, faults[1] = among("--kind", f.kinds, receipts.AlertKinds())
	f.failOn, faults[2] = among("--fail-on", f.failOn, []string{"open", "confirmed", "slower", "memory", "failed", "silent"})
	faults[3] = checkCanTrip(filter, f.failOn)
	return filter, cmp.Or(faults[:]...)
}

// checkCanTrip refuses a gate that the filter leaves no alert to.
func checkCanTrip(filter tracking.AlertFilter, failOn []string) error {
	if len(failOn) == 0 || canTrip(filter, failOn...) {
		return nil
	}
	return usageErrorf("--fail-on %s could never trip, since it sees only what --kind and --state list; leave those out", strings.Join(failOn, ","))
}

func canTrip(filter tracking.AlertFilter, failOn ...string) bool {
	for _, kind := range lo.CoalesceSliceOrEmpty(filter.Kinds, receipts.AlertKinds()) {
		for _, state := range lo.CoalesceSliceOrEmpty(filter.States, receipts.AlertStates()) {
			if trips(receipts.Alert{Kind: kind, State: state}, failOn) {
				return true
			}
		}
	}
	return false
}

func trips(alert receipts.Alert, failOn []string) bool {
	return alert.State.Active() && slices.ContainsFunc(failOn, func(word string) bool {
		// A gate for open alerts must not let one through for having been confirmed.
		return word == "open" || word == string(alert.State) || word == string(alert.Kind)
	})
}

// among checks that each word is a known one, in any case.
func among[Word ~string](what string, typed []string, known []Word) (words []Word, err error) {
	for _, text := range typed {
		word := Word(strings.ToLower(strings.TrimSpace(text)))
		if words = append(words, word); !slices.Contains(known, word) {
			var names []string
			for _, name := range known {
				names = append(names, string(name))
			}
			return nil, usageErrorf("%s cannot be %q; %s", what, text, suggest.Hint(string(word), names))
		}
	}
	return words, nil
}

// listAlerts prints them, and then applies the gate.
func (a *app) listAlerts(ctx context.Context, filter tracking.AlertFilter, failOn []string) error {
	db, err := a.store(ctx)
	if err != nil {
		return err
	}
	alerts, err := tracking.Alerts(ctx, db, filter)
	if err != nil {
		return err
	}
	for _, word := range failOn {
		if !canTrip(filter, word) {
			a.console.Notice("--fail-on " + word + " cannot trip, since it sees only what --kind and --state list")
		}
	}
	list := report.Alerts(alerts)
	if len(filter.Kinds)+len(filter.States) > 0 {
		list.Headline = "of those asked for, " + list.Headline
	}
	if a.format == report.Markdown {
		err = report.WriteDigest(a.stdout, list, alerts)
	} else {
		err = a.print(list)
	}
	if tripped := lo.CountBy(alerts, func(alert receipts.Alert) bool { return trips(alert, failOn) }); tripped > 0 {
		return &exitError{exitGate, fmt.Sprintf("--fail-on %s is tripped by %s", strings.Join(failOn, ","), report.Count(tripped, "alert"))}
	}
	return err
}

func (a *app) alertsCommand() *cobra.Command {
	var flags alertFlags
	cmd := &cobra.Command{
		Use:   "alerts",
		Short: "List slowdowns, rises in memory, new failures and silences; check for more; triage",
		Long: `Lists the alerts that need attention, and those closed in the last week.

The daemon raises them after each run. Without one, "benchd alerts check" does,
and so does --fail-on, though it sends none.
With -o md the list is a digest, with each active alert in full.`,
		Example: "  benchd alerts -o md\n  benchd alerts check --fail-on slower,failed,silent\n  benchd alerts set 7 accepted --note \"the price of the fix for NaNs\"",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := flags.filter()
			if err != nil {
				return err
			}
			if err := a.catchUp(cmd.Context(), len(flags.failOn) > 0); err != nil {
				return err
			}
			return a.listAlerts(cmd.Context(), filter, flags.failOn)
		},
	}
	flags.register(cmd)
	cmd.AddCommand(a.alertsCheckCommand(), a.alertsShowCommand(), a.alertsSetCommand(), a.alertsTestCommand())
	return cmd
}

// catchUp checks if there is a gate, which must not pass for want of a look. A silence brings no new run.
func (a *app) catchUp(ctx context.Context, gated bool) error {
	db, err := a.store(ctx)
	if err != nil {
		return err
	}
	due, unknown := tracking.Due(ctx, db)
	if !gated {
		if due {
			a.console.Notice(`some runs have not been checked yet; "benchd alerts check" does that`)
		}
		return nil
	}
	switch _, err := tracking.Check(ctx, db, tracking.Options{}); {
	case err == nil:
	case due || unknown != nil:
		return fmt.Errorf("--fail-on cannot judge the runs that have not been checked: %w", err)
	default: // as for a role that may only read
		a.console.Notice("--fail-on could not look for new silences: " + err.Error())
	}
	return nil
}

func (a *app) alertsCheckCommand() *cobra.Command {
	var flags alertFlags
	var options tracking.Options
	marginPct := receipts.DefaultMarginPct
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Raise and close alerts for the runs that are new, send them, and list them",
		Long: `Raises and closes alerts for the runs that are new since the last check, sends
them to $BENCHD_WEBHOOK and $BENCHD_SLACK_WEBHOOK, and lists them.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := flags.filter()
			if err != nil {
				return err
			}
			hooks, err := webhook.FromEnvironment()
			if err != nil {
				return usageErrorf("%s", err)
			}
			if cmd.Flags().Changed("margin") {
				options.MarginPct = &marginPct
			}
			db, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			result, err := tracking.Check(cmd.Context(), db, options)
			if err != nil {
				return err
			}
			a.console.say(fmt.Sprintf("checked %d series: %d raised, %d closed", result.Series, len(result.Raised), len(result.Closed)))
			for _, run := range result.Queued {
				a.console.say("a daemon is measuring again, in run " + run)
			}
			unsent := a.notify(cmd.Context(), db, hooks)
			return cmp.Or(a.listAlerts(cmd.Context(), filter, flags.failOn), unsent)
		},
	}
	flags.register(cmd)
	cmd.Flags().Var((*percentage)(&marginPct), "margin", "the largest change that counts as none, in place of each sweep's own")
	cmd.Flags().BoolVar(&options.All, "recheck", false, "check every series from its start, as after a change of margin")
	return cmd
}

// notify waits out the first few retries. The next check, or a daemon, makes the rest.
func (a *app) notify(ctx context.Context, db *store.Store, hooks []webhook.Hook) error {
	const mostTries, longestWait = 3, 5 * time.Second
	failures := map[string]error{}
	for try := 1; ; try++ {
		tried, err := tracking.Notify(ctx, db, hooks)
		if err != nil {
			return err
		}
		var wait time.Duration
		for _, delivery := range tried {
			which := fmt.Sprintf("alert %d was not sent to the %s webhook", delivery.Alert, delivery.Channel)
			if delete(failures, which); delivery.Err != nil {
				failures[which], wait = fmt.Errorf("%s: %w; the next check tries again", which, delivery.Err), max(wait, delivery.Pause)
			}
		}
		if wait == 0 || wait > longestWait || try == mostTries {
			return errors.Join(slices.Collect(maps.Values(failures))...)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(wait):
		}
	}
}

func alertID(text string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(text, "#"), 10, 64)
	if err != nil {
		return 0, usageErrorf(`%q is no alert's number; "benchd alerts" lists them`, text)
	}
	return id, nil
}

func (a *app) alertsShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Show an alert's series, its evidence and its history",
		Args:  takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withAlert(cmd.Context(), args[0], func(db *store.Store, id int64) (receipts.Alert, error) { return tracking.Alert(cmd.Context(), db, id) })
		},
	}
}

func (a *app) alertsSetCommand() *cobra.Command {
	var note string
	cmd := &cobra.Command{
		Use:   "set ID STATE",
		Short: "Set an alert to open, confirmed, dismissed (a false alarm), accepted (it stays) or fixed",
		Args:  takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			states, err := among("the state", args[1:], receipts.AlertStates())
			if err != nil {
				return err
			}
			return a.withAlert(cmd.Context(), args[0], func(db *store.Store, id int64) (receipts.Alert, error) {
				return tracking.SetAlertState(cmd.Context(), db, id, states[0], strings.TrimSpace(note), accountName())
			})
		},
	}
	cmd.Flags().StringVar(&note, "note", "", "why")
	return cmd
}

// withAlert prints the alert that get returns.
func (a *app) withAlert(ctx context.Context, typedID string, get func(*store.Store, int64) (receipts.Alert, error)) error {
	id, err := alertID(typedID)
	if err != nil {
		return err
	}
	db, err := a.store(ctx)
	if err != nil {
		return err
	}
	alert, err := get(db, id)
	if err != nil {
		return err
	}
	return a.print(report.Alert(alert))
}

func (a *app) alertsTestCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "test",
		Short: "Send a sample message to each webhook",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			hooks, err := webhook.FromEnvironment()
			if err == nil && len(hooks) == 0 {
				err = errors.New("there is no webhook; set BENCHD_WEBHOOK or BENCHD_SLACK_WEBHOOK")
			}
			if err != nil {
				return usageErrorf("%s", err)
			}
			type sending struct {
				Channel string  `json:"channel"`
				Error   *string `json:"error"`
			}
			table, sent := report.Table{Columns: []string{"channel", "result"}}, []sending{}
			for _, hook := range hooks {
				result := sending{Channel: hook.Channel}
				if fault := hook.SendSample(cmd.Context()); fault != nil {
					result.Error, err = new(fault.Error()), errors.Join(err, fmt.Errorf("the %s webhook did not take it: %w", hook.Channel, fault))
				}
				sent, table.Rows = append(sent, result), append(table.Rows, []string{hook.Channel, lo.FromPtrOr(result.Error, "sent")})
			}
			return errors.Join(err, a.print(report.OfTable(table, sent)))
		},
	}
}
