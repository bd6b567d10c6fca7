package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
)

const (
	stdinArgument = "-"
	stdinName     = "<stdin>"
)

// Input is what the arguments of -f hold.
type Input struct {
	// Objects are Karpenter's, of any kind or version, in the order read.
	Objects []Object
	Broken  []Broken
	Unread  []Unread
	// PassedOver counts the files that hold nothing of Karpenter's.
	PassedOver int
}

// Broken is a document that does not parse.
type Broken struct {
	File string
	*SyntaxError
}

// Unread is a file or a document that may hold Karpenter's objects, and is not a manifest as it stands.
type Unread struct {
	File string
	Line int
	// Reason and Fix are sentences.
	Reason, Fix string
}

// Load reads files, the manifests under directories, and stdin for "-".
func Load(arguments []string, stdin io.Reader) (Input, error) {
	var paths []string
	for _, argument := range arguments {
		found, err := manifestPaths(argument)
		if err != nil {
			return Input{}, err
		}
		paths = append(paths, found...)
	}
	var input Input
	empty := true
	for _, path := range lo.Uniq(paths) {
		name := lo.Ternary(path == stdinArgument, stdinName, path)
		file, err := readPath(path, stdin)
		if err != nil {
			return Input{}, fmt.Errorf("%s: %w", name, err)
		}
		empty = empty && len(file.Objects)+len(file.Broken) == 0
		input.add(name, file)
	}
	// Passing here would turn a failed `helm template` or a wrong path into a green build.
	if empty {
		return Input{}, fmt.Errorf("found no Kubernetes objects in %s", strings.Join(lo.Replace(arguments, stdinArgument, stdinName, -1), ", "))
	}
	return input, nil
}

func (in *Input) add(name string, file File) {
	before := len(in.Objects) + len(in.Broken)
	for _, broken := range file.Broken {
		in.Broken = append(in.Broken, Broken{name, broken})
	}
	for _, root := range file.Objects {
		if isKarpenters(root) {
			in.Objects = append(in.Objects, Object{name, root})
		}
	}
	if len(in.Objects)+len(in.Broken) == before {
		in.PassedOver++
	}
}

func readPath(path string, stdin io.Reader) (File, error) {
	if path == stdinArgument {
		return Read(stdin)
	}
	reader, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	file, err := Read(reader)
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
