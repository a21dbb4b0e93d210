package api

import (
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/runners/process"
)

const (
	// LargestUpload holds both as it is sent and unpacked.
	LargestUpload = 256 << 20
	// UploadTime is for sending it, waiting its turn and storing it.
	UploadTime = 5 * time.Minute
	// mostUploads bounds the disk and the connections that uploads take at one time.
	mostUploads = 2
)

// IsUpload reports whether those limits are the request's.
func IsUpload(r *http.Request) bool {
	return r.Method == http.MethodPost && r.URL.Path == Prefix+"/receipts"
}

// Uploaded says what became of an upload.
type Uploaded struct {
	store.Imported
	// Skipped counts the rows that were no result, and Remarks says why.
	Skipped int      `json:"skipped"`
	Remarks []string `json:"remarks"`
}

// uploads holds a place for each upload under way.
type uploads chan struct{}

func newUploads() uploads { return make(uploads, mostUploads) }

func (u uploads) take(c *call) (any, error) {
	options := formats.Options{Name: cmp.Or(c.text("name"), "upload"), Tags: c.tags(), Sweep: c.text("sweep"), IsSecret: process.IsSecret}
	options.RetractMisread = c.isTrue("retract_misread")
	if err := formats.CheckSweep(options.Sweep); err != nil {
		c.failf("%s", err)
	}
	into := c.db.Import
	if c.isTrue("dry_run") {
		into = c.db.Known
	}
	if c.fault != nil {
		return nil, c.fault
	}
	select {
	case u <- struct{}{}:
		defer func() { <-u }()
	case <-c.Context().Done():
		return nil, &refusal{http.StatusServiceUnavailable, "other uploads are taking long; try again"}
	}
	// Imports take turns, so a slow sender must not be waited for inside one.
	file, err := receive(c.Request)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	reader := formats.NewReader(file, options)
	imported, err := into(c.Context(), reader.Records())
	if _, unreadable := errors.AsType[*formats.Error](err); unreadable || errors.Is(err, formats.ErrNoResults) {
		return nil, badRequestf("%s", err)
	}
	summary := reader.Summary()
	if imported.Misread > 0 {
		summary.Remarks = append(summary.Remarks, report.Misread(options.Name, imported.Misread, imported.Difference, lo.Ternary(options.RetractMisread, "", "retract_misread=true")))
	}
	if remark := report.AddsNothing(options.Name, imported.New, imported.Known, imported.Retracted, imported.OtherLabel); remark != "" {
		summary.Remarks = append(summary.Remarks, remark)
	}
	return Uploaded{imported, summary.Skipped, lo.CoalesceSliceOrEmpty(summary.Remarks)}, err
}

func (p *parameters) tags() receipts.Conditions {
	tags, err := formats.ParseTags(p.values["tag"], process.IsCredential)
	if err != nil {
		p.failf("%s", err)
	}
	return tags
}

// receive returns the unpacked body in a file that has no name.
func receive(r *http.Request) (*os.File, error) {
	body := r.Body
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		unpacked, err := gzip.NewReader(body)
		if err != nil {
			return nil, badRequestf("the body is not gzip, as its Content-Encoding says")
		}
		body = http.MaxBytesReader(nil, unpacked, LargestUpload)
	default:
		return nil, &refusal{http.StatusUnsupportedMediaType, fmt.Sprintf("Content-Encoding may be gzip, and not %q", encoding)}
	}
	file, err := TempFile()
	if err != nil {
		return nil, err
	}
	if _, err = io.Copy(file, body); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err == nil {
		return file, nil
	}
	file.Close()
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	if _, ours := errors.AsType[*fs.PathError](err); ours || tooLarge {
		return nil, err
	}
	return nil, badRequestf("the upload did not arrive whole (%s), and nothing of it was stored; send it again", err)
}

// TempFile returns a file for an upload, which is gone once it is closed or the process ends.
func TempFile() (*os.File, error) {
	file, err := os.CreateTemp("", "benchd-upload-")
	if err == nil {
		err = os.Remove(file.Name())
	}
	return file, err
}
