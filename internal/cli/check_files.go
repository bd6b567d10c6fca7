package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/filecheck"
	"github.com/plumbline/plumbline/internal/manifest"
	"github.com/plumbline/plumbline/internal/offline"
)

const (
	stdinArgument = "-"
	stdinName     = "<stdin>"
)

func (a *app) checkFiles(ctx context.Context, arguments []string, catalog *offline.Provider, recorded bool) (checkReport, error) {
	var paths []string
	for _, argument := range arguments {
		found, err := manifestPaths(argument)
		if err != nil {
			return checkReport{}, err
		}
		paths = append(paths, found...)
	}
	var checker filecheck.Checker
	empty := true
	for _, path := range lo.Uniq(paths) {
		name := lo.Ternary(path == stdinArgument, stdinName, path)
		file, err := a.readManifest(path)
		if err != nil {
			return checkReport{}, fmt.Errorf("%s: %w", name, err)
		}
		empty = empty && len(file.Objects)+len(file.Broken) == 0
		checker.Add(name, file)
	}
	// Passing here would turn a failed `helm template` or a wrong path into a green build.
	if empty {
		return checkReport{}, fmt.Errorf("found no Kubernetes objects in %s", strings.Join(lo.Replace(arguments, stdinArgument, stdinName, -1), ", "))
	}
	return checkReport{Objects: checker.Len(), Findings: checker.Run(ctx, catalog, recorded)}, nil
}

func (a *app) readManifest(path string) (manifest.File, error) {
	if path == stdinArgument {
		return manifest.Read(a.In)
	}
	reader, err := os.Open(path)
	if err != nil {
		return manifest.File{}, err
	}
	file, err := manifest.Read(reader)
	return file, errors.Join(err, reader.Close())
}

// manifestPaths expands a directory to the manifests under it, leaving out hidden files and directories.
func manifestPaths(argument string) ([]string, error) {
	if argument == stdinArgument {
		return []string{argument}, nil
	}
	info, err := os.Stat(argument)
	if err != nil || !info.IsDir() {
		return []string{filepath.Clean(argument)}, err
	}
	var paths []string
	err = fs.WalkDir(os.DirFS(argument), ".", func(path string, entry fs.DirEntry, err error) error {
		hidden := path != "." && strings.HasPrefix(filepath.Base(path), ".")
		switch {
		case err != nil:
			return fmt.Errorf("reading %s: %w", argument, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			paths = append(paths, filepath.Join(argument, path))
		}
		return nil
	})
	return paths, err
}
