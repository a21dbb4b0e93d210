package python

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFileIsRunAsWhatItIs(t *testing.T) {
	const main = "import sys\nprint(sys.argv)\n"
	for _, c := range []struct {
		name, text string
		mode       os.FileMode
		want       Kind
	}{
		{"copy.py", string(script), 0o644, PyTorch},
		{"edited.py", string(script) + "# mine\n", 0o755, Program},
		{"mine.PY", main, 0o644, Function},
		// On a Windows share, every file is executable.
		{"mine.py", "def attention(q, k, v, causal, scale):\r\n" + main, 0o755, Function},
		{"mine.py", "from other import fast as attention\n" + main, 0o755, Function},
		{"misspelt.py", "def atention(): pass\n", 0o755, Function},
		{"mine.cu", "", 0o644, None},
	} {
		path := filepath.Join(t.TempDir(), c.name)
		if err := os.WriteFile(path, []byte(c.text), c.mode); err != nil {
			t.Fatal(err)
		}
		if got := KindOf(path); got != c.want {
			t.Errorf("%s with %.40q is of kind %d, want %d", c.name, c.text, got, c.want)
		}
	}
}
