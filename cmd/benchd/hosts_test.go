package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// These hold the files to the rules of hosts that a test cannot set up.

// captured returns the first group of each line of a file that matches.
func captured(t *testing.T, path, pattern string) (found []string) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(string(content), -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheSlurmJobLeavesTheOtherGPUsFree(t *testing.T) {
	t.Parallel()
	options := strings.Join(captured(t, "../../deployments/slurm/benchd.sbatch", `^#SBATCH (.*)`), " ") + " "
	if strings.Contains(options, "--exclusive") {
		t.Error("--exclusive grants all of a node's GPUs, whatever --gpus says")
	}
	// By Slurm's defaults a job gets one CPU and all the memory, and --mem=0 is all of it too.
	for _, wanted := range []string{`--gpus=1 `, `--cpus-per-task=[1-9]`, `--mem=[1-9]`} {
		if !regexp.MustCompile(wanted).MatchString(options) {
			t.Errorf("the job lacks %s: %s", wanted, options)
		}
	}
}

func TestTheImageFindsTheDriverWhereGKEMountsIt(t *testing.T) {
	t.Parallel()
	// ENV expands its variables as a shell does. Only the last stage is the image.
	var script string
	for _, line := range captured(t, "../../deployments/docker/Dockerfile", `^((?:FROM|ENV) .*)`) {
		if variables, ok := strings.CutPrefix(line, "ENV "); ok {
			script += "export " + variables + "\n"
		} else {
			script = ""
		}
	}
	for base, want := range map[string]string{
		"PATH=/bin":                           "/usr/local/nvidia/lib64 /bin:/usr/local/nvidia/bin",
		"PATH=/bin LD_LIBRARY_PATH=/base/lib": "/usr/local/nvidia/lib64:/base/lib /bin:/usr/local/nvidia/bin",
	} {
		shell := exec.Command("sh", "-c", script+`printf '%s %s' "$LD_LIBRARY_PATH" "$PATH"`)
		shell.Env = strings.Fields(base)
		if got, err := shell.CombinedOutput(); err != nil || string(got) != want {
			t.Errorf("on a base with %s the paths are %q (%v), want %q", base, got, err, want)
		}
	}
	for _, file := range []string{"kubernetes/statefulset.yaml", "docker/compose.yaml", "docker/compose.gpu.yaml"} {
		if set := captured(t, "../../deployments/"+file, `^[^#\n]*\b(LD_LIBRARY_PATH|PATH)\b`); len(set) > 0 {
			t.Errorf("%s replaces the image's %v", file, set)
		}
	}
}

func TestTheUnitMayOpenEveryVendorsGPUs(t *testing.T) {
	t.Parallel()
	const unit = "../../deployments/systemd/benchd.service"
	groups := strings.Fields(strings.Join(captured(t, unit, `^SupplementaryGroups=(.*)`), " "))
	if !slices.Contains(groups, "render") || !slices.Contains(groups, "video") {
		t.Errorf("udev gives /dev/kfd and /dev/dri to render and video, and the unit has %v", groups)
	}
	if barriers := captured(t, unit, `^(PrivateDevices|DevicePolicy|DeviceAllow|ProtectClock)=`); len(barriers) > 0 {
		t.Errorf("%v would shut out the GPUs' device files", barriers)
	}
}

func TestEveryDocumentedBuildBoundsItsJobs(t *testing.T) {
	t.Parallel()
	var files []string
	for _, pattern := range []string{"*.md", "Makefile", "cmd/benchd/*.yaml"} {
		matches, _ := filepath.Glob("../../" + pattern) // well formed
		files = append(files, matches...)
	}
	for _, dir := range []string{"../../docs", "../../deployments"} {
		if err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				files = append(files, path)
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
	// Only a number will do: Make takes a bare -j as no limit, which is also what $(nproc) leaves on macOS.
	jobs := regexp.MustCompile(`\s(?:-j|--parallel|--jobs)[ =]?([1-9]?)`)
	builds := 0
	for _, file := range files {
		for _, command := range captured(t, file, "\\b((?:cmake --build|make) [^\n`&;|]*)") {
			if match := jobs.FindStringSubmatch(command); match != nil {
				builds++
				if match[1] == "" {
					t.Errorf("%s gives no number of jobs: %s", file, command)
				}
			}
		}
	}
	if builds == 0 {
		t.Error("no parallel build was found")
	}
}
