package models

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners/process"
)

var (
	listedType    = regexp.MustCompile(`(?m)^\s*\d+\s+or\s+(\S+)\s*:`)
	quantizeError = regexp.MustCompile(`(?m)failed to quantize: (.*)$`)
)

// quantizerFor returns the first llama-quantize that lists the type.
func quantizerFor(ctx context.Context, quant string, quantizers []string) (string, error) {
	var known []string
	for _, quantizer := range quantizers {
		// It exits with 1 after its usage.
		usage := process.Run(ctx, process.Spec{Argv: []string{quantizer, "--help"}, Timeout: time.Minute})
		for _, match := range listedType.FindAllStringSubmatch(usage.Stdout+usage.Stderr, -1) {
			known = append(known, match[1])
		}
		if slices.Contains(known, quant) {
			return quantizer, nil
		}
	}
	if len(known) == 0 {
		return "", errors.New("no llama-quantize was found beside llama-bench or on PATH; build that target of llama.cpp too")
	}
	return "", fmt.Errorf("llama-quantize has no type %s; %s", quant, suggest.Hint(quant, known))
}

func quantizeFailure(outcome process.Outcome) error {
	if outcome.Err == nil {
		return nil
	}
	log := outcome.Stdout + outcome.Stderr
	if strings.Contains(log, "importance matrix") || strings.Contains(log, "imatrix") {
		return errors.New("this type needs an importance matrix; make the file with llama-imatrix and llama-quantize, and name it in \"model\"")
	}
	if match := quantizeError.FindStringSubmatch(log); match != nil {
		return errors.New(match[1])
	}
	return outcome.Failure()
}
