package api

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/receipts"
)

func listSteps(c *call) (any, error) {
	selector, margin := c.selector("selector"), cmp.Or(c.margin(), new(receipts.DefaultMarginPct))
	if c.fault != nil {
		return nil, c.fault
	}
	steps, err := tracking.Steps(c.Context(), c.db, selector, *margin)
	return lo.CoalesceSliceOrEmpty(steps), err
}

func listAlerts(c *call) (any, error) {
	filter := tracking.AlertFilter{
		States: choices(&c.parameters, "state", receipts.AlertStates()), Kinds: choices(&c.parameters, "kind", receipts.AlertKinds()),
		Limit: c.count("limit", 0, 1),
	}
	if c.fault != nil {
		return nil, c.fault
	}
	return tracking.Alerts(c.Context(), c.db, filter)
}

func (c *call) alert() (receipts.Alert, error) {
	id, err := strconv.ParseInt(c.PathValue("id"), 10, 64)
	if err != nil {
		return receipts.Alert{}, &refusal{http.StatusNotFound, fmt.Sprintf("an alert has a number, and %q is none", c.PathValue("id"))}
	}
	alert, err := tracking.Alert(c.Context(), c.db, id)
	return alert, askedAs(http.StatusNotFound, err)
}

func getAlert(c *call) (any, error) { return c.alert() }

type triage struct {
	State receipts.AlertState `json:"state"`
	Note  string              `json:"note"`
}

func triageAlert(c *call) (any, error) {
	var decision triage
	if err := readBody(c.Body, &decision); err != nil {
		return nil, err
	}
	alert, err := c.alert()
	if err != nil {
		return nil, err
	}
	return tracking.SetAlertState(c.Context(), c.db, alert.ID, decision.State, decision.Note, access.Writer(c.Context()))
}
