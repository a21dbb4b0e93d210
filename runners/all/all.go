// Package all registers benchd's runners. A program imports it for that alone.
package all

import (
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/backendops"
	"github.com/benchd-dev/benchd/runners/batchedbench"
	"github.com/benchd-dev/benchd/runners/command"
	"github.com/benchd-dev/benchd/runners/cuda"
	"github.com/benchd-dev/benchd/runners/llamabench"
	"github.com/benchd-dev/benchd/runners/server"
)

func init() {
	bench := llamabench.Kind
	bench.NewResident = server.NewResident
	runners.Register(bench)
	runners.Register(cuda.Kind)
	runners.Register(command.Kind)
	runners.Register(batchedbench.Kind)
	runners.Register(backendops.Kind)
	runners.Register(server.Kind)
}
