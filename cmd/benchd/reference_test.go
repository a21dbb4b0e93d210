package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var updateReference = flag.Bool("update", false, "write the command reference")

func referenceOf(command *cobra.Command) string {
	text := fmt.Sprintf("\n## %s\n\n%s.\n\n```text\n%s\n", command.CommandPath(), command.Short, command.UseLine())
	for _, part := range []string{command.Long, command.Example, command.LocalFlags().FlagUsagesWrapped(110)} {
		if part != "" {
			text += "\n" + strings.TrimRight(part, "\n") + "\n"
		}
	}
	text += "```\n"
	for _, below := range command.Commands() {
		if !below.Hidden {
			text += referenceOf(below)
		}
	}
	return text
}

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	const file, remake = "../../docs/commands.md", "go test ./cmd/benchd -run CommandReference -update"
	want := "# Commands\n\nThis page is generated from the commands' own help, by `" + remake + "`.\n" + referenceOf(new(app).root())
	if *updateReference {
		if err := os.WriteFile(file, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(file); string(have) != want {
		t.Error("the reference is out of date; run: " + remake)
	}
}
