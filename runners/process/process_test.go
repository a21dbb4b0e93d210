package process

import (
	"strings"
	"testing"
	"time"
)

func shell(t *testing.T, script string, env ...string) Outcome {
	return Run(t.Context(), Spec{Argv: []string{"sh", "-c", script}, Env: env, Timeout: time.Minute})
}

func TestLongOutputKeepsItsStartAndEnd(t *testing.T) {
	outcome := shell(t, "echo first; yes | head -c 9000000; echo last")
	if out := outcome.Stdout; !outcome.StdoutCut || len(out) > OutputLimit+100 || !strings.HasPrefix(out, "first\n") || !strings.HasSuffix(out, "last\n") {
		t.Errorf("%d bytes, cut: %v, error: %v", len(out), outcome.StdoutCut, outcome.Err)
	}
}

func TestHowAChildEnded(t *testing.T) {
	for script, want := range map[string]string{
		"echo one >&2; echo two >&2; exit 3": "it exited with status 3; its last line was: two",
		"kill -SEGV $$":                      "it was killed by SIGSEGV",
		"trap '' TERM; cat /dev/zero":        "it printed more than 1024 MB and was stopped",
	} {
		if err := shell(t, script).Failure(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: %.200v", script, err)
		}
	}
	if err := Run(t.Context(), Spec{Argv: []string{"/no/such/program"}}).Err; err == nil || !strings.Contains(err.Error(), "could not be started") {
		t.Error(err)
	}
}

func TestADescendantThatHoldsThePipesDoesNotHoldUpTheRun(t *testing.T) {
	if outcome := shell(t, "sleep 600 & echo done"); outcome.Err != nil || outcome.Stdout != "done\n" {
		t.Errorf("%+v", outcome)
	}
}

func TestAPeakHiddenByTheParentsIsUnknown(t *testing.T) {
	small, large := shell(t, "true"), shell(t, "dd if=/dev/zero of=/dev/null bs=300000000 count=1")
	if small.PeakResident > 10e6 || large.PeakResident < 300e6 || large.PeakResident > 320e6 {
		t.Errorf("peaks are %d and %d", small.PeakResident, large.PeakResident)
	}
}

func TestVariablesAreSetRemovedAndKeptSecret(t *testing.T) {
	for _, name := range []string{"HF_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "BENCHD_DB", "MYSQL_PWD", "GONE"} {
		t.Setenv(name, "hunter2")
	}
	t.Setenv("MIRROR", "https://hunter2@example.invalid/x")
	t.Setenv("TOKENIZERS_PARALLELISM", "kept")
	t.Setenv("MAX_TOKENS", "old")
	env := shell(t, "env", "GONE", "MAX_TOKENS=new").Stdout
	if strings.Contains(env, "hunter2") || !strings.Contains(env, "TOKENIZERS_PARALLELISM=kept") || !strings.Contains(env, "MAX_TOKENS=new") {
		t.Error("the child's variables are not as they should be")
	}
}
