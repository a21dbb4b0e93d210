// Package perplexity measures what a quantization loses, with llama.cpp's
// llama-perplexity. That program exits with 0 after most faults, and may drop
// the end of its output, so nothing of it is trusted before it is seen whole.
package perplexity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/process"
)

// Name is the program's, and the runner's in its receipts.
const Name = "llama-perplexity"

// Output is lost in a race with the program's exit, which a quick launch on a
// busy machine may lose many times in a row. So there are leastTries, and up to
// mostTries while they have taken less than patience.
const (
	leastTries = 4
	mostTries  = 40
	patience   = time.Minute
)

// leastScored is the fewest tokens for which llama-perplexity prints a summary.
const leastScored = 100

// Runner implements runners.Scorer. It serves one run.
type Runner struct {
	load func() (models.LoadedText, error)
	// broken holds, by their path, why logits could not be made. They are not tried again for each quant.
	broken map[string]error
}

// A scoring is one file's, against one reference.
type scoring struct {
	*runners.Quality
	Library *models.Library
	// cache holds the settings of a KV cache that is not the usual one.
	cache                  receipts.Conditions
	text                   models.LoadedText
	model, program, logits string
}

// Plan returns the one launch that scores the cell's model.
func (r *Runner) Plan(ctx context.Context, cell runners.Cell) []runners.Launch {
	s := &scoring{Quality: cell.Quality, Library: cell.Library, model: cell.Model, cache: lossySettings(cell.Settings)}
	name, quant := s.Model.Name()
	launch := runners.Launch{Once: "measuring the loss", OfModel: true, Timeout: s.Text.Timeout, Conditions: receipts.Conditions{
		"runner": Name, "model": name, "quant": quant, "text": filepath.Base(s.Text.File), "n_ctx": strconv.Itoa(s.Text.Context), "chunks": "all",
	}}
	if s.Text.Chunks > 0 {
		launch.Conditions["chunks"] = strconv.Itoa(s.Text.Chunks)
	}
	for _, metric := range []string{receipts.KLDivergence, receipts.Perplexity} {
		launch.Rows = append(launch.Rows, runners.Row{Metric: metric, Better: receipts.Lower, Conditions: receipts.Conditions{"test": "loss"}})
	}
	if r.load == nil {
		r.load, r.broken = sync.OnceValues(s.Text.Load), map[string]error{}
	}
	launch.Conditions = launch.Conditions.With(runners.ConditionsOf(s.cache))
	if err := r.describe(ctx, s, &launch); err != nil {
		launch.Fault = err.Error()
	} else if err := s.useBuild(ctx, cell, &launch); err != nil {
		launch.Skip = err.Error()
	}
	launch.Prepare = func(ctx context.Context) (runners.Launch, error) { return r.prepare(ctx, s, launch) }
	return []runners.Launch{launch}
}

// lossySettings returns those that change what a model predicts. A flag of a fork's own may.
func lossySettings(settings receipts.Conditions) receipts.Conditions {
	lossy := receipts.Conditions{}
	for key, value := range settings {
		if (key == "type_k" || key == "type_v") && value != receipts.LlamaBenchDefault(key) || strings.HasPrefix(key, "-") {
			lossy[key] = value
		}
	}
	if lossy["type_v"] != "" {
		lossy["flash_attn"] = "on"
	}
	return lossy
}

// useBuild has a cell that names its program scored by that build, and by no other.
func (s *scoring) useBuild(ctx context.Context, cell runners.Cell, launch *runners.Launch) (err error) {
	var hash string
	if cell.Program != "" && !s.Library.DryRun {
		if s.program, err = llama.Beside(cell.Program, Name); err == nil {
			hash, err = s.Library.Hashes.Program(ctx, s.program, process.Getenv(s.Library.Tools.Env, "LD_LIBRARY_PATH"))
		}
	}
	if launch.Identity != "" && (hash != "" || len(s.cache) > 0) {
		launch.Identity = filehash.Text(launch.Identity, hash, fmt.Sprint(s.cache))[:16]
	}
	return err
}

// describe adds what names the result. Another text or reference gives other figures, so it starts another series.
func (r *Runner) describe(ctx context.Context, s *scoring, launch *runners.Launch) (err error) {
	if _, err := os.Stat(s.Reference.Path); s.Reference.Path != "" && !models.IsRemote(s.Reference.Path) && err != nil {
		return errors.New("the reference is missing: there is no " + s.Reference.Path)
	}
	if s.text, err = r.load(); err != nil {
		return err
	}
	if len(s.Library.Tools.Find(Name)) == 0 {
		return models.MissingTool(Name)
	}
	if s.Library.DryRun {
		return nil // the rest would hash large files
	}
	file, err := s.Library.Describe(ctx, s.Model, s.model)
	if err != nil {
		return err
	}
	// It is named by its source's content, and need not exist for that.
	folder, err := s.Library.Folder(ctx, s.Reference)
	if err != nil {
		return err
	}
	s.logits = filepath.Join(folder, "logits-"+s.text.Key()+".bin")
	launch.Conditions = launch.Conditions.With(file.Conditions, receipts.Conditions{"text_hash": s.text.Hash[:16], "reference_hash": filepath.Base(folder)})
	launch.Identity = filehash.Text(file.Conditions["model_hash"], filepath.Base(folder), s.text.Key())[:16]
	if file.Conditions["weights"] == "synthetic" {
		launch.Warnings = append(launch.Warnings, receipts.MeaninglessLoss)
	}
	if calibration, _ := s.Library.CalibrationText(s.Model); models.IsCalibrated(s.model) && calibration.Hash == s.text.Hash {
		launch.Warnings = append(launch.Warnings, `it was calibrated on the text that scores it, which flatters its loss; give "calibration" another text`)
	}
	return nil
}

func (r *Runner) prepare(ctx context.Context, s *scoring, launch runners.Launch) (_ runners.Launch, err error) {
	if s.program == "" {
		if s.program, err = s.Library.ToolFor(ctx, Name, launch.Conditions["quant"]); err != nil {
			return launch, err
		}
	}
	var lossy []string
	if len(s.cache) > 0 {
		if lossy, err = (llama.Usages{}).Of(ctx, s.program, s.Library.Tools.Env).Arguments(s.cache); err != nil {
			launch.Skip = err.Error()
			return launch, nil
		}
	}
	if r.broken[s.logits] == nil {
		r.broken[s.logits] = s.keepLogits(ctx)
	}
	if err := r.broken[s.logits]; err != nil {
		return launch, err
	}
	// The layers go by the free memory, which another's launch would take from.
	_, done, err := s.Library.Cache.Working(ctx, "scoring "+launch.Conditions["model"]+" "+launch.Conditions["quant"])
	if err != nil {
		return launch, err
	}
	defer done()
	// The logits hold the text's tokens.
	launch.Argv, launch.Env = s.command(ctx, s.model, s.logits, append(lossy, "--kl-divergence")...)
	launch.Prepare = nil
	began, tries := time.Now(), 0
	launch.Read = func(outcome process.Outcome) ([]runners.Result, []runners.Launch) {
		tries++
		score, err := parse(outcome.Stdout)
		err = cmp.Or(failureOf(outcome), err)
		if errors.Is(err, errCutShort) {
			if tries < leastTries || tries < mostTries && time.Since(began) <= patience {
				return nil, []runners.Launch{launch}
			}
			err = fmt.Errorf("%w in each of %d tries", err, tries)
		}
		return resultsOf(launch.Rows, score, tries, outcome, err), nil
	}
	return launch, nil
}

func (s *scoring) command(ctx context.Context, model, logits string, more ...string) (argv, env []string) {
	placing, env := s.Library.Tools.Placing(ctx, s.program, model, s.text.Context)
	return slices.Concat([]string{s.program, "-m", model}, s.text.Arguments(), placing, []string{"--kl-divergence-base", logits}, more), env
}

func resultsOf(rows []runners.Row, score Score, tries int, outcome process.Outcome, err error) (results []runners.Result) {
	for i, value := range []float64{score.KL, score.Perplexity} {
		result := runners.Result{Receipt: receipts.Receipt{Value: &value}}
		if err != nil {
			result = runners.Failure("", outcome, err.Error())
		}
		result.Metric, result.Better, result.Conditions = rows[i].Metric, rows[i].Better, rows[i].Conditions
		result.Observations = map[string]any{"tries": tries}
		for name, figure := range score.Details {
			result.Observations[name] = figure
		}
		results = append(results, result)
	}
	return results
}
