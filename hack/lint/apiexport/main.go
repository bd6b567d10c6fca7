// Command apiexport writes the exported API of each package under pkg/ to a folder, in the form that apidiff reads.
// apidiff -w does the same, but type-checks all of Karpenter from source, and records where the checkout is.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "apiexport:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: apiexport FOLDER")
	}
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes}, "./pkg/...")
	if err != nil {
		return err
	}
	if packages.PrintErrors(loaded) > 0 {
		return errors.New("pkg/ does not compile")
	}
	for _, pkg := range loaded {
		_, name, _ := strings.Cut(pkg.PkgPath, "/pkg/")
		path, content := filepath.Join(args[0], name+".export"), bytes.NewBufferString(pkg.PkgPath+"\n")
		if err := errors.Join(gcexportdata.Write(content, pkg.Fset, pkg.Types), os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
			return err
		}
		if err := os.WriteFile(path, content.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}
