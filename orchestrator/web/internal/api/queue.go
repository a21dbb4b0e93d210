package api

import (
	"net/http"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/web/access"
)

func submit(c *call) (any, error) {
	var asked Submission
	if err := readBody(c.Body, &asked); err != nil {
		return nil, err
	}
	submission, err := asked.ForQueue(access.Writer(c.Context()))
	if err != nil {
		return nil, err
	}
	q, err := queue.Open(c.db)
	if err != nil {
		return nil, err
	}
	run, err := q.Submit(c.Context(), submission)
	if err != nil {
		return nil, err
	}
	return q.Get(c.Context(), run)
}

func listJobs(c *call) (any, error) {
	ended := c.count("ended", 10, 0)
	if c.fault != nil {
		return nil, c.fault
	}
	q, err := queue.Open(c.db)
	if err != nil {
		return nil, err
	}
	jobs, err := q.List(c.Context(), ended)
	return lo.CoalesceSliceOrEmpty(jobs), err
}

func (c *call) job() (*queue.Queue, queue.Job, error) {
	q, err := queue.Open(c.db)
	if err != nil {
		return nil, queue.Job{}, err
	}
	job, err := q.Get(c.Context(), c.PathValue("run"))
	return q, job, askedAs(http.StatusNotFound, err)
}

func getJob(c *call) (any, error) {
	_, job, err := c.job()
	return job, err
}

func cancel(c *call) (any, error) {
	q, job, err := c.job()
	if err != nil {
		return nil, err
	}
	if err := q.Cancel(c.Context(), job.Run, access.Writer(c.Context())); err != nil {
		return nil, askedAs(http.StatusConflict, err)
	}
	return q.Get(c.Context(), job.Run)
}

// A Host has run a daemon.
type Host struct {
	Name          string            `json:"host"`
	LastHeartbeat time.Time         `json:"last_heartbeat"`
	Daemons       int               `json:"daemons"`
	Devices       []devices.Device  `json:"devices"`
	Sweeps        []string          `json:"sweeps"`
	Broken        map[string]string `json:"broken"`
}

func listDevices(c *call) (any, error) {
	var hosts []Host
	err := c.db.Pool().QueryRow(c.Context(), `select coalesce(json_agg(h order by host), '[]') from benchd.hosts h`).Scan(&hosts)
	return hosts, err
}
