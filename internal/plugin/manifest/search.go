package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// source is one thing to read.
type source struct {
	path string
	// named is true of an argument, and false of a file that was found in a directory.
	named bool
}

// search turns arguments into sources. It finds each file once, however many arguments and links lead to it.
type search struct {
	sources []source
	unread  []Unread
	seen    sets.Set[string]
	// links wait until the rest is done, so that a file is known by its own path where it has one.
	links []string
}

func findSources(arguments []string) ([]source, []Unread, error) {
	s := &search{seen: sets.New[string]()}
	for _, argument := range arguments {
		if err := s.argument(argument); err != nil {
			return nil, nil, err
		}
	}
	for i := 0; i < len(s.links); i++ {
		if err := s.follow(s.links[i]); err != nil {
			return nil, nil, err
		}
	}
	return s.sources, s.unread, nil
}

// argument takes whatever is named, even a pipe: that is how a shell passes <(helm template .).
func (s *search) argument(path string) error {
	if path != stdinArgument {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if path = filepath.Clean(path); info.IsDir() {
			return s.directory(path)
		}
	}
	if s.isNew(path) {
		s.sources = append(s.sources, source{path, true})
	}
	return nil
}

// toolsOwn are the folders that a search leaves out: they hold a tool's copies of other projects, examples included.
// Any other hidden file or folder is read, as kubectl reads it.
var toolsOwn = sets.New(".git", ".terraform", ".terragrunt-cache")

func (s *search) directory(path string) error {
	if !s.isNew(path) {
		return nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if err == nil && !toolsOwn.Has(entry.Name()) {
			err = s.entry(filepath.Join(path, entry.Name()), entry.Type())
		}
	}
	return err
}

func (s *search) entry(path string, mode fs.FileMode) error {
	switch {
	case mode&fs.ModeSymlink != 0:
		s.links = append(s.links, path)
	case mode.IsDir():
		return s.directory(path)
	case !isManifestName(path):
	case !mode.IsRegular():
		// Opening a pipe that has no writer would wait for ever.
		s.skip(path, "It is a pipe (FIFO), a socket or a device, and not a regular file.", "To read from it, name it with -f.")
	case s.isNew(path):
		s.sources = append(s.sources, source{path, false})
	}
	return nil
}

func (s *search) follow(link string) error {
	info, err := os.Stat(link)
	if err != nil {
		// With no extension, it may have been a link to a folder of manifests.
		if isManifestName(link) || filepath.Ext(link) == "" {
			s.skip(link, fmt.Sprintf("It is a symbolic link that cannot be followed: %v.", errors.Unwrap(err)), "Correct the link or remove it.")
		}
		return nil
	}
	target := realPath(link)
	if below, err := filepath.Rel(target, realPath(filepath.Dir(link))); err == nil && filepath.IsLocal(below) && !s.seen.Has(target) {
		s.skip(link, "It is a symbolic link to a folder above the one being searched.", "To search that folder, name it with -f.")
		return nil
	}
	return s.entry(link, info.Mode())
}

func (s *search) skip(path, reason, fix string) {
	s.unread = append(s.unread, Unread{File: path, Reason: reason, Fix: fix})
}

func (s *search) isNew(path string) bool {
	path = realPath(path)
	known := s.seen.Has(path)
	s.seen.Insert(path)
	return !known
}

// realPath resolves links. A path that has no file behind it, such as a shell's pipe, is only made absolute.
func realPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// format is how a file is read.
type format int

const (
	plainFormat format = iota + 1
	terraformFormat
	templateFormat
)

var formats = map[string]format{
	".yaml": plainFormat, ".yml": plainFormat, ".json": plainFormat,
	".tf": terraformFormat, ".tofu": terraformFormat, ".tfvars": terraformFormat, ".hcl": terraformFormat,
	".tftpl": templateFormat, ".tpl": templateFormat, ".tmpl": templateFormat, ".gotmpl": templateFormat, ".template": templateFormat, ".j2": templateFormat,
}

func formatOf(path string) format { return formats[strings.ToLower(filepath.Ext(path))] }

func isManifestName(path string) bool { return formatOf(path) != 0 }
