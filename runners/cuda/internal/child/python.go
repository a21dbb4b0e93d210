package child

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda/internal/python"
)

// inPython hands the problems to a .py build. Its times get this process's
// ceilings, once Python has ended and given the GPU back.
func (p *process) inPython(ctx context.Context, verb string, arguments []string, stdout, stderr io.Writer) error {
	out := json.NewEncoder(stdout)
	var timed []Report
	cmd := python.Command(ctx, p.kernel, verb, arguments)
	cmd.Stderr = stderr
	err := eachLine(cmd, func(line string) {
		switch report, ok := ParseReport(line); {
		case !ok:
			fmt.Fprint(stdout, line)
		case verb == Time:
			timed = append(timed, report)
		default:
			_ = out.Encode(report) // the parent says that it is missing
		}
	})
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return out.Encode(Report{Status: receipts.Skipped, Reason: "there is no python3 on PATH; put one there that has PyTorch 2.3 or later"})
	case err != nil:
		return out.Encode(Report{Status: receipts.Failed, Reason: "Python ended with " + err.Error()})
	}
	for i, report := range timed[max(0, len(timed)-len(arguments)):] {
		if report.Status == receipts.OK {
			// The ceilings go by the precision alone.
			problem, _ := parseProblem(strings.Replace(arguments[i], "attention="+CuDNN, "attention="+string(kernels.Flash), 1))
			p.addLimits(ctx, problem, &report)
		}
		if err := out.Encode(report); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// eachLine runs a command, and hands on what it prints. A very long line comes in pieces.
func eachLine(cmd *exec.Cmd, take func(line string)) error {
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for lines := bufio.NewReaderSize(pipe, 1<<20); err == nil || errors.Is(err, bufio.ErrBufferFull); {
		var line []byte
		line, err = lines.ReadSlice('\n')
		take(string(line))
	}
	return cmd.Wait()
}
