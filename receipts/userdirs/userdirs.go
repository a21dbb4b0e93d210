// Package userdirs says where benchd keeps its files and finds its tools.
package userdirs

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

// Home returns the folder for the private database and the caches.
func Home() (string, error) {
	if home := os.Getenv("BENCHD_HOME"); home != "" {
		return filepath.Abs(home)
	}
	if data := dataDir(); data != "" {
		return data, nil
	}
	return "", errors.New("there is no home folder to keep benchd's files in; set BENCHD_HOME")
}

func dataDir() string {
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "benchd")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "share", "benchd")
	}
	return ""
}

// ToolDirs returns the folders in which `make demo` and `make test` may have
// put the programs of the named package.
func ToolDirs(name string) []string {
	if tools := os.Getenv("BENCHD_TOOLS"); tools != "" {
		return []string{filepath.Join(tools, name, "bin")}
	}
	var dirs []string
	if data := dataDir(); data != "" {
		dirs = append(dirs, filepath.Join(data, "tools", name, "bin"))
	}
	// Root's tools are outside its home, which Postgres's account cannot enter.
	return append(dirs, filepath.Join("/opt/benchd", name, "bin"))
}

// LlamaTool finds one of llama.cpp's programs on PATH or among the tools.
func LlamaTool(program string) (path string, ok bool) {
	candidates := []string{program}
	for _, dir := range ToolDirs("llama.cpp") {
		candidates = append(candidates, filepath.Join(dir, program))
	}
	for _, candidate := range candidates {
		if found, err := exec.LookPath(candidate); err == nil {
			return found, true
		}
	}
	return "", false
}
