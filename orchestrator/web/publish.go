package web

import (
	"io"

	"github.com/benchd-dev/benchd/orchestrator/web/internal/pages"
	"github.com/benchd-dev/benchd/receipts/report"
)

// Publish writes a report with its charts as one HTML or SVG file, which needs no server.
func Publish(w io.Writer, r report.Report, format report.Format) error {
	return pages.Publish(w, r, format)
}
