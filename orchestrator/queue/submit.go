package queue

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

const (
	// mostWaiting bounds the submissions that have not ended.
	mostWaiting = 1000
	// placementLock makes two submissions at one moment see each other's load.
	placementLock = 0x62656e636865
)

// A Submission asks for a run of a sweep that a daemon serves.
type Submission struct {
	Sweep string
	// Host is "" for any that has the sweep.
	Host    string
	By      string
	Request Request
	// OncePer, if set, makes it the same run as an equal one that was submitted within that time and has not ended.
	OncePer time.Duration
}

// Submit queues a run on the least busy daemon that has the sweep, and returns
// its ID. If all of those are away, it waits for one.
func (q *Queue) Submit(ctx context.Context, submission Submission) (run string, err error) {
	err = pgx.BeginFunc(ctx, q.pool, func(tx pgx.Tx) (err error) {
		run, err = q.SubmitIn(ctx, tx, submission)
		return err
	})
	return run, err
}

// SubmitIn is Submit as part of a transaction, which a refusal leaves intact.
func (q *Queue) SubmitIn(ctx context.Context, tx pgx.Tx, submission Submission) (run string, err error) {
	request, err := json.Marshal(submission.Request)
	if err == nil {
		_, err = ParseRequest(request)
	}
	if err != nil {
		return "", userErrorf("%s", err)
	}
	var waiting int
	err = tx.QueryRow(ctx, `select pg_advisory_xact_lock($1), (select count(*) from benchd_private.jobs where finished_at is null)`, placementLock).Scan(nil, &waiting)
	if err != nil {
		return "", err
	}
	if submission.OncePer > 0 {
		err = tx.QueryRow(ctx, `
			select coalesce(max(run), '') from benchd_private.jobs
			where finished_at is null and (sweep, request, coalesce(wanted_host, ''), submitted_by) = ($1, $2::jsonb, $3, $4) and submitted_at > now() - $5::interval`,
			submission.Sweep, request, submission.Host, submission.By, submission.OncePer).Scan(&run)
		if err != nil || run != "" {
			return run, err
		}
	}
	if waiting >= mostWaiting {
		return "", userErrorf("%d runs are waiting, which is the limit; wait, or cancel some", waiting)
	}
	daemon, err := place(ctx, tx, submission)
	if err != nil {
		return "", err
	}
	run = receipts.NewRunID(time.Now())
	_, err = tx.Exec(ctx, `
		insert into benchd_private.jobs (run, sweep, request, wanted_host, submitted_by, daemon) values ($1, $2, $3, nullif($4, ''), $5, $6)`,
		run, submission.Sweep, request, submission.Host, submission.By, daemon)
	if err != nil {
		return "", err
	}
	return run, q.deliver(ctx, tx, run, daemon)
}

func place(ctx context.Context, tx pgx.Tx, submission Submission) (daemon string, err error) {
	rows, _ := tx.Query(ctx, `
		select d.id, d.sweeps -> $1::text from benchd_private.daemons d
		cross join lateral (
			select count(*) filter (where j.tick is null) as submissions, count(*) as jobs
			from benchd_private.jobs j join benchd_private.daemons owner on owner.id = j.daemon
			where owner.host = d.host and j.finished_at is null) load
		where d.sweeps ? $1::text and $2 in ('', d.host)
			-- One that is away counts only as its host's last word on what it serves.
			and (d.id in (select id from benchd_private.live_daemons)
				or not exists (select from benchd_private.daemons later where later.host = d.host and later.home = d.home and later.started_at > d.heartbeat_at))
		order by d.id in (select id from benchd_private.live_daemons) desc, load.submissions, load.jobs, d.heartbeat_at desc`, submission.Sweep, submission.Host)
	candidates, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		Daemon string
		Served Served
	}])
	if err != nil {
		return "", err
	}
	// Hosts may have different files under one name.
	for _, candidate := range candidates {
		if foresee(candidate.Served, submission.Request) == nil {
			return candidate.Daemon, nil
		}
	}
	if len(candidates) > 0 {
		return "", userErrorf("%s", foresee(candidates[0].Served, submission.Request))
	}
	var hosts, sweeps []string
	err = tx.QueryRow(ctx, `select array(select host from benchd.hosts), array(select unnest(sweeps) from benchd.hosts where $1 in ('', host))`,
		submission.Host).Scan(&hosts, &sweeps)
	switch {
	case err != nil:
	case len(hosts) == 0:
		err = userErrorf(`no daemon has used this database; start one with "benchd serve SWEEP"`)
	case submission.Host != "" && !slices.Contains(hosts, submission.Host):
		err = userErrorf("no daemon has run on the host %q; %s", submission.Host, suggest.Hint(submission.Host, hosts))
	default:
		err = userErrorf("no daemon there serves a sweep named %q (\"benchd queue\" shows broken ones); %s", submission.Sweep, suggest.Hint(submission.Sweep, sweeps))
	}
	return "", err
}

// foresee gives at once the refusal that the daemon would give. It is a
// courtesy and no guard. Which models a wildcard matches, only the host knows.
func foresee(served Served, request Request) error {
	s, err := sweep.Parse(served.File, []byte(served.Source))
	if err == nil && !s.HasModelWildcard() {
		_, _, err = request.Apply(s)
		return err
	}
	return nil
}

// A Host is a row of the view hosts.
type Host struct {
	Name          string            `json:"host"`
	LastHeartbeat time.Time         `json:"last_heartbeat"`
	Daemons       int               `json:"daemons"`
	Devices       []devices.Device  `json:"devices"`
	Broken        map[string]string `json:"broken"`
}

// Hosts returns every host that has run a daemon.
func (q *Queue) Hosts(ctx context.Context) ([]Host, error) {
	rows, _ := q.pool.Query(ctx, `select to_json(h) from benchd.hosts h`)
	return pgx.CollectRows(rows, pgx.RowTo[Host])
}

// A HostSweep is one that a host's living daemons, or else its last one, serve. A daemon with none has one without Served.
type HostSweep struct {
	Host, Sweep   string
	Served        *Served
	LastHeartbeat time.Time
	// ServingSince is nil if the host has no living daemon.
	ServingSince *time.Time
	// Live is set if the daemon is, and Running if the sweep has been started there within a day and has not ended.
	Live, Running bool
}

// HostSweeps returns those of all hosts.
func HostSweeps(ctx context.Context, db store.Querier) ([]HostSweep, error) {
	rows, _ := db.Query(ctx, `
		select d.host, coalesce(served.key, ''), served.value, host.last_heartbeat, host.started_at, d.id in (select id from benchd_private.live_daemons),
			exists (select from benchd_private.jobs j join benchd_private.live_daemons live on live.id = j.daemon
				where live.host = d.host and j.sweep = served.key and j.state = 'running' and j.started_at > now() - interval '1 day')
		from (
			select host, max(heartbeat_at) as last_heartbeat,
				min(started_at) filter (where id in (select id from benchd_private.live_daemons)) as started_at
			from benchd_private.daemons group by host) host
		join benchd_private.daemons d on d.host = host.host and (d.heartbeat_at = host.last_heartbeat or d.id in (select id from benchd_private.live_daemons))
		left join lateral jsonb_each(d.sweeps) served on true`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[HostSweep])
}
