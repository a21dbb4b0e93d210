package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/models/cache"
	"github.com/benchd-dev/benchd/runners/perplexity"
	"github.com/benchd-dev/benchd/runners/process"
)

// lossTest is the test of the receipts that hold a model's loss.
const lossTest = "loss"

// observedScoring identifies a file, its reference, the text and how it was read.
const observedScoring = "scoring"

// A Scoring is the measuring of one file's loss, which no round repeats.
type Scoring struct {
	// Label is that of the file's launches if they have the same, and else its quant.
	Label            string
	Model, Reference models.Source
	// Fault, if set, says why it is bound to fail.
	Fault string

	text models.LoadedText
	// timed are the launches of the file, and launch stands for the scoring among the run's.
	timed  []*Launch
	launch *Launch
}

func (w *workshop) scorings(ctx context.Context, s *sweep.Sweep, launches []*Launch) (scorings []*Scoring, err error) {
	if s.Quality == nil || w.unprepared != "" {
		return nil, nil
	}
	var fault string
	text, err := s.Quality.Load()
	if err != nil {
		fault = err.Error()
	} else if len(w.llamaTools(perplexity.Name)) == 0 {
		fault = models.MissingTool(perplexity.Name).Error()
	}
	for _, launch := range launches {
		reference, err := s.Quality.Reference(launch.Cell)
		if err != nil {
			return nil, s.ErrorAt("quality", err)
		}
		// A file that is missing has its failure in its launches.
		if w.modelOf(ctx, *launch.Cell.Model).fault != "" {
			continue
		}
		at := slices.IndexFunc(scorings, func(o *Scoring) bool { return o.Model == *launch.Cell.Model && o.Reference == reference })
		if at < 0 {
			at, scorings = len(scorings), append(scorings, &Scoring{Label: launch.Label, Model: *launch.Cell.Model, Reference: reference, Fault: fault, text: text})
			if _, err := os.Stat(reference.Path); reference.Path != "" && err != nil {
				scorings[at].Fault = "the reference is missing: there is no " + reference.Path
			}
		}
		scoring := scorings[at]
		if scoring.timed = append(scoring.timed, launch); scoring.Label != launch.Label {
			_, scoring.Label = scoring.Model.Name()
		}
	}
	return scorings, nil
}

// score sees to it that each file has receipts of its loss, and has the file's
// launches name them. Its errors are as those of measure.
func (e *execution) score(ctx context.Context, scorings []*Scoring) error {
	// A reference whose logits could not be made is not tried again for each quant.
	broken := map[string]error{}
	for _, scoring := range scorings {
		scoring.launch = &Launch{Label: scoring.Label, Launch: runners.Launch{Tests: []string{lossTest}}}
		scoring.launch.key = filehash.Text(fmt.Sprintf("%q %q", scoring.Model, scoring.Reference))[:10]
		e.launches = append(e.launches, scoring.launch)
		scores := e.resultsOf(scoring.launch, 0)
		if len(scores) == 0 {
			var err error
			if scores, err = e.scoresOf(ctx, scoring, broken); err != nil {
				return err
			}
		}
		var ids []any
		for _, r := range scores {
			ids = append(ids, r.ID)
		}
		for _, launch := range scoring.timed {
			launch.observed[receipts.ObservedLossReceipts] = ids
		}
	}
	return nil
}

// scoresOf returns the receipts of an earlier run, or else makes and stores new ones.
func (e *execution) scoresOf(ctx context.Context, scoring *Scoring, broken map[string]error) ([]receipts.Receipt, error) {
	template, err := e.lossTemplate(ctx, scoring)
	if err == nil {
		if earlier := e.earlierScores(ctx, template); earlier != nil {
			return earlier, nil
		}
	}
	var score perplexity.Score
	if err == nil {
		score, err = e.measureLoss(ctx, scoring, &template, broken)
	}
	if ctx.Err() != nil && err != nil {
		return nil, context.Cause(ctx)
	}
	kl, ppl := template, template
	kl.Metric, ppl.Metric = receipts.KLDivergence, receipts.Perplexity
	made := []receipts.Receipt{kl, ppl}
	for i, value := range []float64{score.KL, score.Perplexity} {
		if err == nil {
			made[i].Value = &value
		} else {
			made[i].Status, made[i].Reason = cmp.Or(template.Status, receipts.Failed), "measuring the loss: "+err.Error()
		}
	}
	return made, e.keep(ctx, scoring.launch, made)
}

// lossTemplate leaves out the build: loss belongs to the file, and a comparison
// of builds has no use for it.
func (e *execution) lossTemplate(ctx context.Context, scoring *Scoring) (receipts.Receipt, error) {
	quality := e.sweep.Quality
	name, quant := scoring.Model.Name()
	own := receipts.Conditions{
		"runner": perplexity.Name, "test": lossTest, "model": name, "quant": quant,
		"text": filepath.Base(quality.File), "n_ctx": strconv.Itoa(quality.Context), "chunks": "all",
	}
	if quality.Chunks > 0 {
		own["chunks"] = strconv.Itoa(quality.Chunks)
	}
	r := receipts.Receipt{
		Run: e.run.ID, MeasuredAt: new(time.Now()), Label: scoring.Label, Note: e.options.Note, Better: receipts.Lower,
		Conditions: e.Host.Conditions(scoring.timed[0].Placement).With(e.sweep.Tags, own), Observations: map[string]any{observedLaunch: scoring.launch.key},
	}
	e.inPool(&r)
	path := e.modelOf(ctx, scoring.Model).path
	file, err := e.library.Describe(ctx, scoring.Model, path)
	if r.Conditions, r.Warnings = r.Conditions.With(file.Conditions), slices.Clip(file.Warnings); err != nil {
		return r, err
	}
	if scoring.Fault != "" {
		return r, errors.New(scoring.Fault)
	}
	// It is named by its source's content, and need not exist for that.
	folder, err := e.library.Folder(ctx, scoring.Reference)
	// Another text or reference gives other figures, so it starts another series.
	r.Conditions["text_hash"], r.Conditions["reference_hash"] = scoring.text.Hash[:16], filepath.Base(folder)
	r.Observations[observedScoring] = filehash.Text(r.Conditions["model_hash"], filepath.Base(folder), scoring.text.Key())[:16]
	if bits := e.modelOf(ctx, scoring.Model).bits; bits > 0 {
		r.Observations[receipts.ObservedBitsPerWeight] = bits
	}
	if r.Conditions["weights"] == "synthetic" {
		r.Warnings = append(r.Warnings, receipts.MeaninglessLoss)
	}
	if calibration, _ := e.library.CalibrationText(scoring.Model); models.IsCalibrated(path) && calibration.Hash == scoring.text.Hash {
		r.Warnings = append(r.Warnings, `it was calibrated on the text that scores it, which flatters its loss; give "calibration" another text`)
	}
	return r, err
}

// earlierScores returns nil unless both of a file's receipts stand in the
// database. Without the database, a file is only scored again.
func (e *execution) earlierScores(ctx context.Context, template receipts.Receipt) (scores []receipts.Receipt) {
	if e.Earlier == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	stored, _ := e.Earlier(ctx, receipts.Selector{receipts.Is("runner", perplexity.Name), receipts.Is("model_hash", template.Conditions["model_hash"])})
	for _, metric := range []string{receipts.KLDivergence, receipts.Perplexity} {
		at := slices.IndexFunc(stored, func(r receipts.Receipt) bool {
			return r.Metric == metric && r.Status == receipts.OK && r.Retracted == "" && r.Observations[observedScoring] == template.Observations[observedScoring]
		})
		if at < 0 {
			return nil
		}
		scores = append(scores, stored[at])
	}
	return scores
}

// measureLoss adds the launch's own facts to r.
func (e *execution) measureLoss(ctx context.Context, scoring *Scoring, r *receipts.Receipt, broken map[string]error) (score perplexity.Score, err error) {
	folder, err := e.library.Folder(ctx, scoring.Reference)
	if err != nil {
		return score, err
	}
	logits := filepath.Join(folder, "logits-"+scoring.text.Key()+".bin")
	job := perplexity.Job{Text: scoring.text}
	if job.Program, err = e.library.ToolFor(ctx, perplexity.Name, r.Conditions["quant"]); err != nil {
		return score, err
	}
	if broken[logits] == nil {
		broken[logits] = e.makeLogits(ctx, job, scoring.Reference, logits)
	}
	if broken[logits] != nil {
		return score, broken[logits]
	}
	lease, err := e.takeHost(ctx, "scoring "+r.Conditions["model"]+" "+r.Conditions["quant"])
	if err != nil {
		return score, err
	}
	defer lease.Release()
	job = e.placed(ctx, job, e.modelOf(ctx, scoring.Model).path, lease.Files())
	score, outcome, tries, err := job.Score(ctx, logits)
	r.MeasuredAt, r.Command, r.Env, r.Stdout, r.Stderr = &outcome.Started, job.ScoreArgv(logits), job.Env, outcome.Stdout, outcome.Stderr
	r.Observations["tries"], r.Observations[observedWall] = tries, outcome.Wall.Round(time.Millisecond).Seconds()
	if sum, err := e.hashes.Program(ctx, job.Program, process.Getenv(job.Env, "LD_LIBRARY_PATH")); err == nil {
		r.Observations["program_hash"] = sum
	}
	for name, value := range score.Details {
		r.Observations[name] = value
	}
	if outcome.TimedOut {
		r.Status = receipts.Timeout
	}
	return score, err
}

func (e *execution) makeLogits(ctx context.Context, job perplexity.Job, reference models.Source, path string) error {
	return e.library.Cache.Keep(ctx, path, func() (cache.Recipe, error) {
		original, err := e.library.Make(ctx, reference)
		name, _ := reference.Name()
		return cache.Recipe{
			What: "saving what " + name + " predicts for " + filepath.Base(job.Text.File),
			Size: perplexity.LogitsSize(ctx, original, job.Text),
			Write: func(partial string, locks []*os.File) error {
				return e.placed(ctx, job, original, locks).WriteLogits(ctx, partial)
			},
		}, err
	})
}

// placed has to be called with the locks held, since it goes by the free memory.
func (e *execution) placed(ctx context.Context, job perplexity.Job, model string, locks []*os.File) perplexity.Job {
	job.Model, job.Locks = model, locks
	job.Placing, job.Env = e.placing(ctx, job.Program, model, job.Text.Context)
	return job
}
