package manifest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"
)

const (
	stdinArgument = "-"
	// StdinName stands for a file's name where the input came from standard input.
	StdinName = "<stdin>"
)

// Input is what the arguments of -f hold.
type Input struct {
	// Objects are Karpenter's, of any kind or version, in the order read.
	Objects []Object
	// StorageClasses are those that restrict where their volumes go.
	StorageClasses []Object
	Broken         []Broken
	Unread         []Unread
	// PassedOver counts the files that hold nothing of Karpenter's, whether or not they parse.
	PassedOver int
}

// Broken is a document of Karpenter's that does not parse.
type Broken struct {
	File string
	*SyntaxError
}

// Unread is a file or a document that may hold Karpenter's objects, and is not a manifest as it stands.
type Unread struct {
	File string
	// Line is 0 for a whole file.
	Line int
	// Reason and Fix are sentences.
	Reason, Fix string
}

// loader builds an Input.
type loader struct {
	Input
	patches patchIndex
	// values counts those that are kept.
	values int
	// sawObject says that there was a Kubernetes object of any kind. If there was none, clue may say why.
	sawObject bool
	clue      string
}

// Load reads files, the manifests under directories, and stdin for "-".
func Load(arguments []string, stdin io.Reader) (Input, error) {
	sources, unread, err := findSources(arguments)
	if err != nil {
		return Input{}, err
	}
	l := &loader{Input: Input{Unread: unread}, patches: patchIndex{}}
	for _, s := range sources {
		name := lo.Ternary(s.path == stdinArgument, StdinName, s.path)
		content, err := s.read(stdin)
		if err == nil {
			err = l.load(name, content, s.named)
		}
		if err != nil {
			return Input{}, fmt.Errorf("%s: %w", name, err)
		}
	}
	// Passing here would turn a failed `helm template` or a wrong path into a green build.
	if !l.sawObject {
		if len(l.Unread) > 0 {
			l.clue = fmt.Sprintf("; %s was not read. %s", l.Unread[0].File, l.Unread[0].Reason)
		}
		return Input{}, fmt.Errorf("found no Kubernetes objects in %s%s", strings.Join(lo.Replace(arguments, stdinArgument, StdinName, -1), ", "), l.clue)
	}
	return l.Input, nil
}

func (s source) read(stdin io.Reader) (string, error) {
	if s.path == stdinArgument {
		return readText(stdin)
	}
	file, err := os.Open(s.path)
	if err != nil {
		return "", err
	}
	content, err := readText(file)
	return content, errors.Join(err, file.Close())
}

// load adds one file. One that was only found in a directory cannot fail the run unless it is Karpenter's.
func (l *loader) load(name, content string, named bool) error {
	if named || worthParsing(content) {
		file, err := parse(content)
		if err == nil {
			return l.add(name, file)
		}
		if named || ourVersion.MatchString(content) {
			return err
		}
	}
	l.sawObject = l.sawObject || anyKind.MatchString(content)
	if len(content) > maxBytes {
		l.Unread = append(l.Unread, Unread{
			File: name, Reason: fmt.Sprintf("It is larger than %d MiB, and has no Karpenter object up to there.", maxBytes>>20),
			Fix: "If it has one further on, split it into several files.",
		})
	} else {
		l.PassedOver++
	}
	return nil
}

func (l *loader) add(name string, file File) error {
	objects := lo.Map(file.Objects, func(root *Node, _ int) Object { return Object{name, root} })
	ours := lo.Filter(objects, func(o Object, _ int) bool { return isKarpenters(o.Node) })
	storage := lo.Filter(objects, func(o Object, _ int) bool { return o.Kind() == "StorageClass" && o.Field("allowedTopologies") != nil })
	// Between Karpenter's objects, a broken document with no kind is probably a piece of one of them.
	broken := lo.Filter(file.Broken, func(e *SyntaxError, _ int) bool {
		return e.owner == karpenters || e.owner == nobodys && len(ours) > 0 && !e.Templated
	})
	l.sawObject = l.sawObject || len(objects) > 0 || slices.ContainsFunc(file.Broken, func(e *SyntaxError) bool { return e.owner != nobodys })
	if len(file.Broken) > 0 {
		l.clue = fmt.Sprintf("; %s is not valid YAML or JSON: %v", name, file.Broken[0])
	}
	l.addBroken(name, broken)
	switch {
	case len(ours)+len(storage)+len(broken) == 0:
		l.PassedOver++
	case len(ours) > 0 && name != StdinName && l.patches.isPatch(name):
		l.Unread = append(l.Unread, Unread{
			File: name, Line: ours[0].Line, Reason: "It is a Kustomize patch, and not a whole object.",
			Fix: "Build the overlay, and pass the result: kubectl kustomize DIR | kubectl plumbline check -f -",
		})
	default:
		l.Objects, l.StorageClasses = append(l.Objects, ours...), append(l.StorageClasses, storage...)
		if l.values += file.values; l.values > maxValuesInAll {
			return fmt.Errorf("%w: with this file, Karpenter's manifests have more than %d values; pass fewer at a time", ErrTooLarge, maxValuesInAll)
		}
	}
	return nil
}

func (l *loader) addBroken(name string, broken []*SyntaxError) {
	templates, mistakes := lo.FilterReject(broken, func(e *SyntaxError, _ int) bool { return e.Templated })
	for _, mistake := range mistakes {
		l.Broken = append(l.Broken, Broken{name, mistake})
	}
	if len(templates) > 0 {
		l.Unread = append(l.Unread, Unread{
			File: name, Line: templates[0].Line, Reason: "It is a template of a Karpenter object, whose fields are not known until it is rendered.",
			Fix: "Render it, and pass the result: helm template DIR | kubectl plumbline check -f -",
		})
	}
}
