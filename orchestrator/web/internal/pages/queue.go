package pages

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

type jobView struct {
	Sweep, Link, About, Progress string
	Badge                        *badge
	RoundsDone, Rounds           int
	// CancelLink is set if the visitor may cancel the job.
	CancelLink string
}

type queueView struct {
	Open   []jobView
	Served []servedView
	Ended  table
	Broken []string
	Empty  empty
}

var nothingQueued = empty{"Nothing is running or waiting", "Schedules fill the queue. To run a served sweep now:", "benchd submit NAME"}

// work is what the daemons have and do.
type work struct {
	open, ended []queue.Job
	hosts       []queue.Host
	// unqueued is what commands are measuring beside the daemons. Only the table of devices needs it.
	unqueued []store.DeviceUse
}

func (v visit) work(ended int) (w work, err error) {
	q, err := queue.Open(v.db)
	if err != nil {
		return w, err
	}
	jobs, err := q.List(v.Context(), ended)
	if err != nil {
		return w, err
	}
	for _, job := range jobs {
		if job.FinishedAt == nil {
			w.open = append(w.open, job)
		} else {
			w.ended = append(w.ended, job)
		}
	}
	w.hosts, err = q.Hosts(v.Context())
	return w, err
}

// broken says what is wrong with the sweep files that do not load.
func (w work) broken() (faults []string) {
	for _, host := range w.hosts {
		for _, file := range slices.Sorted(maps.Keys(host.Broken)) {
			faults = append(faults, "a sweep file on "+host.Name+" is broken: "+host.Broken[file])
		}
	}
	return faults
}

func (v visit) queue() (page, error) {
	w, err := v.work(25)
	if err != nil {
		return page{}, err
	}
	served, err := v.servedSweeps()
	if err != nil {
		return page{}, err
	}
	view := queueView{Served: served, Open: mapped(w.open, v.jobViewOf), Broken: w.broken(), Empty: nothingQueued}
	view.Ended = table{Title: "Ended", Columns: columns([]string{"run", "sweep", "kind", "host", "by", "ended", "took", "state", "cause"}, "took")}
	for _, job := range w.ended {
		var length string
		if job.StartedAt != nil {
			length = took(receipts.SweepRun, *job.StartedAt, job.FinishedAt)
		}
		view.Ended.Rows = append(view.Ended.Rows, slices.Concat(
			[]cell{{Text: job.Run, Link: runLink(job.Run), Code: true}}, texts(job.Sweep, job.Kind, job.Host, job.SubmittedBy, clock(job.FinishedAt), length),
			[]cell{{Badge: badgeOf(string(job.State))}, {Detail: causeOf(job)}}))
	}
	view.Ended = view.Ended.withoutEmptyColumns()
	return page{template: "queue", Title: "Queue", Body: view, RefreshSeconds: 2}, nil
}

func (v visit) jobViewOf(job queue.Job) jobView {
	when := "queued " + ago(job.SubmittedAt)
	if job.StartedAt != nil {
		when = "started " + ago(*job.StartedAt)
	}
	view := jobView{
		Sweep: job.Sweep, Link: runLink(job.Run), Badge: badgeOf(string(job.State)), Progress: cmp.Or(causeOf(job), lo.FromPtr(job.Progress)),
		About: joined(" · ", job.Host, when, "by "+job.SubmittedBy),
	}
	if job.Kind == "ab" {
		view.Sweep += " A/B"
	}
	// The words are those of orchestrator.Progress. Any others have no bar.
	if _, err := fmt.Sscanf(view.Progress, "round %d/%d", &view.RoundsDone, &view.Rounds); err == nil {
		view.RoundsDone--
	}
	if v.writer != "" && job.FinishedAt == nil {
		view.CancelLink = "/queue/" + url.PathEscape(job.Run) + "/cancel"
	}
	return view
}

// causeOf says why a job ended early, or is about to.
func causeOf(job queue.Job) string {
	if job.State == queue.Finished {
		return "" // a cancellation came too late
	}
	return joined("; ", labelled("cancelled by", job.CancelledBy), lo.FromPtr(job.Error))
}

// jobOf returns nil for a run that no daemon was asked for.
func (v visit) jobOf(run string) (*queue.Job, error) {
	q, err := queue.Open(v.db)
	if err != nil {
		return nil, err
	}
	job, err := q.Get(v.Context(), run)
	if isAsked(err) {
		return nil, nil
	}
	return &job, err
}

func (v visit) cancel() (page, error) {
	q, err := queue.Open(v.db)
	if err != nil {
		return page{}, err
	}
	job, err := q.Get(v.Context(), v.named("run"))
	if err != nil {
		return page{}, orNotFound(err)
	}
	if err = q.Cancel(v.Context(), job.Run, v.writer); isAsked(err) {
		return problemPage(http.StatusConflict, err.Error()), nil
	}
	return page{seeOther: "/queue"}, err
}

// deviceTable has a row for each GPU, and for a CPU that is at work or is all that its host has.
func (w work) deviceTable() table {
	t := table{Title: "Devices", Columns: columns([]string{"device", "host", "memory", "driver", "state"}, "memory")}
	for _, host := range w.hosts {
		for _, device := range host.Devices {
			state := w.stateOfDevice(host, device)
			if device.Kind == "cpu" && len(host.Devices) > 1 && state.Link == "" {
				continue
			}
			name := cell{Text: cmp.Or(device.Name, "CPU")}
			if device.Index != nil {
				name.Text = fmt.Sprintf("%d · %s", *device.Index, device.Name)
			} else if device.Kind == "gpu" {
				name.Text = device.Device + " · " + device.Name
			}
			t.Rows = append(t.Rows, slices.Concat([]cell{name}, texts(host.Name, report.Size(device.MemoryGB), lo.FromPtr(device.Driver)), []cell{state}))
		}
	}
	return t.withoutEmptyColumns()
}

func (w work) stateOfDevice(host queue.Host, device devices.Device) cell {
	isNamed := func(id string) bool {
		return slices.ContainsFunc(strings.Split(id, "+"), func(name string) bool {
			return name == device.Kind || name == lo.FromPtr(device.UUID) || device.Kind == "gpu" && device.UUID == nil && (name == device.Device || name == device.Name)
		})
	}
	for _, job := range w.open {
		if host.Daemons > 0 && job.StartedAt != nil && job.Host == host.Name && slices.ContainsFunc(job.Devices, isNamed) {
			return cell{Badge: badgeOf("busy"), Text: job.Sweep, Link: runLink(job.Run)}
		}
	}
	for _, use := range w.unqueued {
		if use.Host == host.Name && isNamed(use.Device) {
			return cell{Badge: badgeOf("busy"), Text: cmp.Or(use.Sweep, use.Run), Link: runLink(use.Run), Detail: "outside the queue; measured " + ago(use.At)}
		}
	}
	if host.Daemons == 0 {
		return cell{Badge: badgeOf("offline"), Detail: "last heard from " + ago(host.LastHeartbeat)}
	}
	if !device.Granted {
		return cell{Badge: badgeOf("not granted")}
	}
	return cell{Badge: badgeOf("idle")}
}
