package tracking

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
)

// An origin is where a run came from.
type origin struct {
	host string
	// sweep is the one that a daemon on the host serves now, else the one that
	// the run was made with. It is nil if there is neither.
	sweep  *sweep.Sweep
	served bool
	alerts sweep.Alerts
}

func (o *origin) confirms() bool { return o.served && o.alerts.Confirm }

func (c *checker) originOf(ctx context.Context, run string) (*origin, error) {
	if known := c.origins[run]; known != nil {
		return known, nil
	}
	o := &origin{alerts: sweep.DefaultAlerts()}
	var stored queue.Served
	var name string
	err := c.tx.QueryRow(ctx, `
		select coalesce(host, ''), coalesce(file, ''), coalesce(source, ''), case when run_kind = 'run' then coalesce(sweep, '') else '' end
		from benchd.runs where run = $1`, run).Scan(&o.host, &stored.File, &stored.Source, &name)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, err
	}
	var served *queue.Served
	for _, offer := range c.offers {
		if offer.Host == o.host && offer.Sweep == name && offer.Live {
			served = offer.Served
		}
	}
	if o.sweep = parse(*cmp.Or(served, &stored)); o.sweep != nil {
		o.served, o.alerts = served != nil, o.sweep.Alerts
	}
	if c.MarginPct != nil {
		o.alerts.MarginPct = *c.MarginPct
	}
	c.origins[run] = o
	return o, nil
}

// parse returns nil for a text that is no sweep to this benchd.
func parse(served queue.Served) *sweep.Sweep {
	if s, err := sweep.Parse(served.File, []byte(served.Source)); err == nil {
		return s
	}
	return nil
}

// buildOf names the build behind a run as ab takes it, or returns "" if it cannot be had again.
func (o *origin) buildOf(conditions receipts.Conditions) string {
	const shortHash = 12
	switch hash := conditions["build_hash"]; {
	case o.sweep == nil:
	case o.sweep.Repository != nil && !slices.ContainsFunc(o.sweep.Builds, func(b sweep.Build) bool { return b.Name == conditions["build"] && b.Path != "" }):
		return conditions["commit"]
	case len(hash) >= shortHash:
		return sweep.KeptPrefix + hash[:shortHash]
	}
	return ""
}

// narrowing returns the settings that measure little but these cells, on the first one's device.
func (o *origin) narrowing(cells ...receipts.Conditions) []string {
	settings := o.sweep.Narrowing(cells...)
	switch named := o.sweep.DevicesOf(cells[0]); {
	case named != "":
		settings = append(settings, "devices="+strings.ReplaceAll(named, ",", `\,`))
	case cells[0]["gpu_count"] == "0" && len(o.sweep.Devices) > 1:
		settings = append(settings, "devices=cpu")
	}
	return settings
}

// command returns a benchd command on the sweep's file.
func (o *origin) command(name string, settings []string, args ...string) []string {
	command := slices.Concat([]string{"benchd", name, o.sweep.File}, args)
	for _, setting := range settings {
		command = append(command, "--set", setting)
	}
	return command
}
