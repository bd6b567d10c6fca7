package main

import (
	"context"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/samber/lo"
)

// binary is a built program. Its platform and modules are read from the file itself, so they cannot be mislabelled.
type binary struct {
	content      []byte
	goos, goarch string
	goVersion    string
	modules      []*debug.Module
}

func readBinary(file string) (binary, error) {
	info, err := buildinfo.ReadFile(file)
	if err != nil {
		return binary{}, err
	}
	settings := lo.SliceToMap(info.Settings, func(s debug.BuildSetting) (string, string) { return s.Key, s.Value })
	if settings["CGO_ENABLED"] != "0" {
		return binary{}, fmt.Errorf("%s may need a C library: build it with CGO_ENABLED=0", file)
	}
	content, err := os.ReadFile(file)
	return binary{content, settings["GOOS"], settings["GOARCH"], info.GoVersion, info.Deps}, err
}

var licenceName = regexp.MustCompile(`(?i)^(licen[sc]e|copying|notice|patents|third[-_]party[-_]licenses)([-.](txt|md|mit|bsd|apache|[0-9]+|libyaml))*$`)

// licences returns the licence files of Plumbline, of Go and of each module, under a folder named licenses.
func (r *release) licences(ctx context.Context, modules []*debug.Module) ([]file, error) {
	goroot, err := r.goOutput(ctx, "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	dirs := map[string]string{"plumbline": r.root, "go": goroot}
	if len(modules) > 0 {
		paths := lo.Map(modules, func(m *debug.Module, _ int) string { return m.Path })
		listed, err := r.goOutput(ctx, append([]string{"list", "-m", "-f", "{{.Path}} {{.Dir}}"}, paths...)...)
		if err != nil {
			return nil, err
		}
		for line := range strings.SplitSeq(listed, "\n") {
			module, dir, _ := strings.Cut(line, " ")
			dirs[module] = dir
		}
	}
	var files []file
	for module, dir := range dirs {
		found, err := licencesIn(dir, path.Join("licenses", module))
		if err != nil {
			return nil, fmt.Errorf("collecting the licence of %s: %w", module, err)
		}
		files = append(files, found...)
	}
	return files, nil
}

func licencesIn(dir, target string) ([]file, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, entry := range entries {
		if !entry.IsDir() && licenceName.MatchString(entry.Name()) {
			content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			files = append(files, file{name: path.Join(target, entry.Name()), content: content})
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s has no licence file", dir)
	}
	return files, nil
}

func (r *release) goOutput(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Stderr = r.root, os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return strings.TrimSpace(string(out)), nil
}
