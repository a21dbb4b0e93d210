package client

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/web/internal/api"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// These methods do what those of the same name do on a queue.Queue or a store.Store.

// Submit queues a run, in the name of the token.
func (c *Client) Submit(ctx context.Context, submission queue.Submission) (run string, err error) {
	body, err := json.Marshal(api.SubmissionOf(submission))
	if err != nil {
		return "", err
	}
	var job queue.Job
	err = c.call(ctx, request{method: http.MethodPost, path: "/submit", body: io.NewSectionReader(bytes.NewReader(body), 0, int64(len(body))), once: true}, &job)
	return job.Run, err
}

// Get returns one job.
func (c *Client) Get(ctx context.Context, run string) (job queue.Job, err error) {
	err = c.get(ctx, "/queue/"+url.PathEscape(run), &job)
	return job, err
}

// List returns the jobs that have not ended, and then the latest that have.
func (c *Client) List(ctx context.Context, ended int) (jobs []queue.Job, err error) {
	err = c.get(ctx, "/queue?ended="+strconv.Itoa(ended), &jobs)
	return jobs, err
}

// Cancel stops a job, in the name of the client's token.
func (c *Client) Cancel(ctx context.Context, run, _ string) error {
	return c.call(ctx, request{method: http.MethodPost, path: "/queue/" + url.PathEscape(run) + "/cancel", once: true}, new(queue.Job))
}

// Hosts returns every host that has run a daemon.
func (c *Client) Hosts(ctx context.Context) (hosts []queue.Host, err error) {
	err = c.get(ctx, "/devices", &hosts)
	return hosts, err
}

// Run returns a run.
func (c *Client) Run(ctx context.Context, id string) (run receipts.Run, err error) {
	err = c.get(ctx, "/runs/"+url.PathEscape(id), &run)
	return run, err
}

// Findings returns the rows of the report of a run of ab.
func (c *Client) Findings(ctx context.Context, id string) ([]receipts.Comparison, error) {
	var run api.Run
	err := c.get(ctx, "/runs/"+url.PathEscape(id), &run)
	return run.Verdicts, err
}

// OfRun returns a run's receipts, oldest first.
func (c *Client) OfRun(ctx context.Context, id string) (found []receipts.Receipt, err error) {
	query := url.Values{"selector": {receipts.Selector{receipts.Is("run", id)}.String()}, "limit": {strconv.Itoa(api.LargestPage)}}
	for more := true; more; {
		var page api.Page[receipts.Receipt]
		err := c.get(ctx, "/receipts?"+query.Encode(), &page)
		if _, none := errors.AsType[notFound](err); none {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		found = append(found, page.Items...)
		if more = page.NextCursor != nil; more {
			query.Set("cursor", *page.NextCursor)
		}
	}
	// The store's order, so that a report reads the same either way.
	slices.SortStableFunc(found, func(a, b receipts.Receipt) int {
		if a.MeasuredAt == nil || b.MeasuredAt == nil {
			return 0
		}
		return cmp.Or(b.MeasuredAt.Compare(*a.MeasuredAt), cmp.Compare(a.Conditions["test"], b.Conditions["test"]))
	})
	slices.Reverse(found)
	return found, nil
}

// Import stores records, all of them or none. Nothing is sent until all are read.
func (c *Client) Import(ctx context.Context, records iter.Seq2[receipts.Record, error]) (store.Imported, error) {
	return c.upload(ctx, "/receipts", records)
}

// Known counts as Import does, and stores nothing.
func (c *Client) Known(ctx context.Context, records iter.Seq2[receipts.Record, error]) (store.Imported, error) {
	return c.upload(ctx, "/receipts?dry_run=true", records)
}

func (c *Client) upload(ctx context.Context, path string, records iter.Seq2[receipts.Record, error]) (imported store.Imported, err error) {
	file, err := api.TempFile()
	if err != nil {
		return imported, err
	}
	defer file.Close()
	packer, unpacked := gzip.NewWriter(file), 0
	for record, err := range records {
		if err != nil {
			return imported, err
		}
		line, err := json.Marshal(record)
		if unpacked += len(line) + 1; unpacked > api.LargestUpload {
			return imported, &store.QueryError{Message: fmt.Sprintf("as receipts it takes more than %d MiB, the limit of an upload; split it, or import it with --db", api.LargestUpload>>20)}
		}
		if err == nil {
			_, err = packer.Write(append(line, '\n'))
		}
		if err != nil {
			return imported, err
		}
	}
	if err := packer.Close(); err != nil || unpacked == 0 {
		return imported, err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err == nil {
		// Storing twice adds nothing, so this may be repeated.
		err = c.call(ctx, request{method: http.MethodPost, path: path, body: io.NewSectionReader(file, 0, size), packed: true}, &imported)
	}
	return imported, err
}
