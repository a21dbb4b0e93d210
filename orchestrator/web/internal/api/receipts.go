package api

import (
	"net/http"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

func listReceipts(c *call) (any, error) {
	filter := store.Filter{Selector: c.selector("selector"), Since: c.moment("since"), Limit: c.count("limit", defaultPage, 1)}
	after := c.cursor()
	if c.fault != nil {
		return nil, c.fault
	}
	found, next, err := c.db.Page(c.Context(), filter, after)
	return pageOf(found, next), askedAs(http.StatusNotFound, err)
}

func getReceipt(c *call) (any, error) {
	receipt, err := c.db.Get(c.Context(), c.PathValue("id"))
	return receipt, askedAs(http.StatusNotFound, err)
}

func listRuns(c *call) (any, error) {
	sweep, limit, after := c.text("sweep"), c.count("limit", defaultPage, 1), c.cursor()
	if c.fault != nil {
		return nil, c.fault
	}
	found, next, err := c.db.RunPage(c.Context(), sweep, limit, after)
	return pageOf(found, next), err
}

// A Run comes with its verdicts, if it was an A/B.
type Run struct {
	receipts.Run
	Verdicts []receipts.Comparison `json:"verdicts"`
}

func getRun(c *call) (any, error) {
	run, err := c.db.Run(c.Context(), c.PathValue("id"))
	if err != nil {
		return nil, askedAs(http.StatusNotFound, err)
	}
	verdicts, err := c.db.Findings(c.Context(), run.ID)
	return Run{run, lo.CoalesceSliceOrEmpty(verdicts)}, err
}

func getDelta(c *call) (any, error) {
	query := store.DeltaQuery{
		Base: c.selector("base"), Candidate: c.selector("candidate"), Where: c.selector("where"),
		Ignore: c.words("ignore"), MarginPct: c.margin(), Until: c.moment("until"),
	}
	if len(query.Base) == 0 || len(query.Candidate) == 0 {
		c.failf("give base and candidate, as in ?base=quant=Q8_0&candidate=quant=Q4_K_M")
	}
	if c.fault != nil {
		return nil, c.fault
	}
	rows, err := c.db.Delta(c.Context(), query)
	return lo.CoalesceSliceOrEmpty(rows), err
}
