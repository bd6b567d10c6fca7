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

	patchReason = "It is a Kustomize patch, and not a whole object."
)

// Input is what the arguments of -f hold.
type Input struct {
	// Objects are Karpenter's, of any kind or version, in the order read.
	Objects []Object
	// StorageClasses are those that restrict where their volumes go.
	StorageClasses []Object
	Broken         []Broken
	Unread         []Unread
	// Others are the objects of the other kinds that Load was asked for. OthersUnread are the documents that name such a
	// kind and are not whole objects: those that do not parse, templates, and Kustomize patches.
	Others       []Object
	OthersUnread []Unread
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
	otherKinds []string
	patches    patchIndex
	// values counts those that are kept.
	values int
	// sawObject says that there was a Kubernetes object of any kind. If there was none, clue may say why.
	sawObject bool
	clue      string
}

// Load reads files, the manifests under directories, and stdin for "-". It keeps Karpenter's objects, and those of otherKinds.
func Load(arguments []string, stdin io.Reader, otherKinds ...string) (Input, error) {
	sources, unread, err := findSources(arguments)
	if err != nil {
		return Input{}, err
	}
	l := &loader{Input: Input{Unread: unread}, otherKinds: otherKinds, patches: patchIndex{}}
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
	hasOthers := slices.ContainsFunc(l.otherKinds, func(kind string) bool { return strings.Contains(content, kind) })
	if named || hasOthers || worthParsing(content) {
		file, err := parse(content)
		if err == nil {
			return l.add(name, file)
		}
		if named || ourVersion.MatchString(content) {
			return err
		}
		if hasOthers {
			l.OthersUnread = append(l.OthersUnread, Unread{File: name, Reason: fmt.Sprintf("It was %v.", err)})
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
	kept := l.addOthers(name, objects, file.Broken)
	switch {
	case len(ours)+len(storage)+len(broken) == 0:
		l.PassedOver++
	case len(ours) > 0 && name != StdinName && l.patches.isPatch(name):
		l.Unread = append(l.Unread, Unread{
			File: name, Line: ours[0].Line, Reason: patchReason,
			Fix: "Build the overlay, and pass the result: kubectl kustomize DIR | kubectl plumbline check -f -",
		})
	default:
		l.Objects, l.StorageClasses = append(l.Objects, ours...), append(l.StorageClasses, storage...)
		kept = true
	}
	if kept {
		l.values += file.values
	}
	if l.values > maxValuesInAll {
		return fmt.Errorf("%w: with this file, the manifests have more than %d values; pass fewer at a time", ErrTooLarge, maxValuesInAll)
	}
	return nil
}

// addOthers reports whether it kept any of the objects.
func (l *loader) addOthers(name string, objects []Object, broken []*SyntaxError) bool {
	for _, document := range broken {
		if slices.Contains(l.otherKinds, document.kind) {
			l.OthersUnread = append(l.OthersUnread, Unread{
				File: name, Line: document.Line, Reason: fmt.Sprintf("It is a %s that cannot be read: %s.", document.kind, document.Cause),
			})
		}
	}
	others := lo.Filter(objects, func(o Object, _ int) bool { return slices.Contains(l.otherKinds, o.Kind()) && !isKarpenters(o.Node) })
	if len(others) > 0 && name != StdinName && l.patches.isPatch(name) {
		l.OthersUnread = append(l.OthersUnread, Unread{File: name, Line: others[0].Line, Reason: patchReason})
		return false
	}
	l.Others = append(l.Others, others...)
	return len(others) > 0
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
