package migrations

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"testing"
)

// A database learns of a change in the functions only through a reload that it has not had.
func TestAChangeOfTheFunctionsComesWithAReload(t *testing.T) {
	const version, hash = 15, "734e2bab3161d7cb"
	sum := sha256.New()
	for _, name := range functionFiles {
		text, err := functions.ReadFile("functions/" + name + ".sql")
		if err != nil {
			t.Fatal(err)
		}
		sum.Write(text)
	}
	if all, _ := fs.Glob(functions, "functions/*"); len(all) != len(functionFiles) {
		t.Errorf("the folder has %v, and only %v are loaded", all, functionFiles)
	}
	inGo := InGo(nil)
	if got := fmt.Sprintf("%.8x", sum.Sum(nil)); got != hash || inGo[len(inGo)-1].Version != version {
		t.Errorf("the functions now have the hash %s; note it here, and if reload %d has been released, add another", got, version)
	}
}
