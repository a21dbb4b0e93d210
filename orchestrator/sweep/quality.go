package sweep

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/models"
)

// Defaults for reading a text. Logits take 2 bytes for each word of the
// vocabulary and every other token, so these 32 chunks come to 1 to 4 GB.
const (
	textContext       = 512
	qualityChunks     = 32
	calibrationChunks = 128
	textTimeout       = 4 * time.Hour
)

// Quality says how the loss of a sweep's models is measured.
type Quality struct {
	models.Text
	// reference is a path that may still hold {key}, or "" for each model's original.
	reference string
	sweepDir  string
}

// Reference returns the model that a cell's is scored against.
func (q *Quality) Reference(cell Cell) (models.Source, error) {
	switch {
	case q.reference != "":
		return models.Source{Path: absolute(q.sweepDir, fill(q.reference, cell.Point))}, nil
	case cell.Model.Path != "":
		return models.Source{}, errNoReference
	}
	return cell.Model.Original(), nil
}

var errNoReference = errors.New(`loss is measured against the model that a file was made from; add "reference: FILE" under quality, or write "model: {from: FILE}"`)

func (r *reader) quality(node *yaml.Node) *Quality {
	s := r.sweep
	quality := &Quality{Text: models.Text{Context: textContext, Chunks: qualityChunks, Timeout: textTimeout}, sweepDir: s.Dir}
	r.textToRead(node, "quality", &quality.Text,
		field{"reference", func(v *yaml.Node) {
			quality.reference = r.text(v, "reference")
			for _, key := range placeholders(quality.reference) {
				if key != "model" && (key == "quant" || s.axisNamed(key) < 0) {
					r.fail(v.Line, "the reference cannot hold {%s}; it may hold {model}, and keys of the matrix other than quant", key)
				}
			}
		}},
	)
	if s.Runner.NewScorer == nil {
		r.fail(node.Line, "the %s runner takes no quality; remove it", s.Runner.Name)
		return nil
	}
	r.check(node, s.Runner.NewScorer().CheckText(quality.Text))
	if quality.reference == "" && slices.ContainsFunc(s.models, func(m model) bool { return m.Path != "" }) {
		r.check(node, errNoReference)
	}
	return quality
}

func (r *reader) calibration(node *yaml.Node) *models.Calibration {
	calibration := &models.Calibration{Text: models.Text{Context: textContext, Chunks: calibrationChunks, Timeout: textTimeout}}
	r.textToRead(node, "calibration", &calibration.Text, field{"always", func(v *yaml.Node) { calibration.Always = r.yesOrNo(v, "always") }})
	return calibration
}

// textToRead reads a path, or a mapping with the path under "text".
func (r *reader) textToRead(node *yaml.Node, what string, text *models.Text, more ...field) {
	file := func(v *yaml.Node) { text.File = absolute(r.sweep.Dir, r.text(v, what+"'s text")) }
	if node.Kind != yaml.MappingNode {
		file(node)
		return
	}
	r.fields(node, what, append(more,
		field{"text", file},
		field{"timeout", func(v *yaml.Node) { text.Timeout = r.duration(v, "timeout", time.Millisecond) }},
		field{"context", func(v *yaml.Node) { text.Context = r.whole(v, "context", 32, 1<<20) }},
		field{"chunks", func(v *yaml.Node) {
			if text.Chunks = 0; !strings.EqualFold(r.text(v, "chunks"), "all") {
				text.Chunks = r.whole(v, "chunks", 1, 1_000_000)
			}
		}},
	)...)
	if text.File == "" {
		r.fail(node.Line, `%s needs a text to read; add "text: FILE"`, what)
	}
}

func (r *reader) headroom(node *yaml.Node) (bytes int64) {
	gb, err := strconv.ParseFloat(r.text(node, "headroom"), 64)
	if err != nil || !(gb >= 0 && gb <= 1024) {
		r.fail(node.Line, "headroom cannot be %q; write a number of gigabytes, such as 0.5", node.Value)
		return 0
	}
	return int64(gb * receipts.BytesPerGB)
}
