// Package tools finds the programs that the tests below it need. Those tests are slow, so each has a make target of its
// own in hack/tools.mk, which installs the programs first.
package tools

import (
	"os"
	"path/filepath"
	"testing"
)

// Folder is where the programs are installed.
func Folder() string { return os.Getenv("PLUMBLINE_TEST_TOOLS") }

// SkipUnlessRunBy skips a test that was not started by its make target.
func SkipUnlessRunBy(t *testing.T, target string) {
	t.Helper()
	if Folder() == "" {
		t.Skipf("run it with `make %s`", target)
	}
}

// Path returns where a program from conda-forge is.
func Path(program string) string {
	return filepath.Join(Folder(), program, "bin", program)
}
