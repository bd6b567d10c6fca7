package manifest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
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
	// Objects are Karpenter's, of any kind or version, in the order read. Those that another tool has yet to render are
	// among Unread, as drafts.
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
	// Draft is the object, if enough of it is known to check it.
	Draft *Draft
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
	if named || hasOthers || worthParsing(content) || formatOf(name) == plainFormat && respelled.MatchString(content) {
		err := l.add(name, content)
		if err == nil || named || ourVersion.MatchString(content) || namesOurVersion.MatchString(content) {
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

var (
	// terraformBlock tells Terraform that comes with no name, as from a pipe.
	terraformBlock = regexp.MustCompile(`\A(\s*(#|//).*\n)*\s*(resource|data|module|locals|terraform|provider|variable)( +"[\w-]+")* *\{`)
	kindField      = regexp.MustCompile(`\bkind["']?\s*[:=]\s*["']?(\w+)`)
	// hclOnly matches a directive, an escape, or an interpolation that is more than a name.
	hclOnly      = regexp.MustCompile(`%\{|\$\$\{|\$\{\w*[^\w}]`)
	hclDirective = regexp.MustCompile(`%\{~?\s*(if|for)\b`)
)

// needsRendering is false for a file that is a template in name only.
func needsRendering(content string) bool {
	return HasPlaceholder(content) || strings.Contains(content, "${") || statement.MatchString(content) || !startsAsManifest.MatchString(content)
}

func (l *loader) add(name, content string) error {
	x, format := &extractor{file: name}, formatOf(name)
	switch {
	case format == terraformFormat, format == 0 && terraformBlock.MatchString(content):
		x.searchTerraform(content)
	case format == templateFormat && needsRendering(content):
		isHCL := strings.EqualFold(filepath.Ext(name), ".tftpl") || !strings.Contains(content, "{{") && hclOnly.MatchString(content)
		if !isHCL || !x.searchTemplate(content) {
			x.searchText(excerptAt(content, 1), surroundings{tool: Templating})
		}
	// Terraform's templates are often named .yaml.
	case hclDirective.MatchString(content) && x.searchTemplate(content):
	default:
		file, err := parse(content)
		if err != nil {
			return err
		}
		return l.addManifest(x, file)
	}
	l.sawObject = l.sawObject || anyKind.MatchString(content)
	for _, match := range kindField.FindAllStringSubmatchIndex(content, -1) {
		if kind := content[match[2]:match[3]]; slices.Contains(l.otherKinds, kind) {
			line := 1 + strings.Count(content[:match[0]], "\n")
			l.OthersUnread = append(l.OthersUnread, Unread{File: name, Line: line, Reason: fmt.Sprintf("It is a %s in Terraform or a template.", kind)})
			break
		}
	}
	return l.addExtracted(x, false)
}

func (l *loader) addManifest(x *extractor, file File) error {
	objects := lo.Map(file.Objects, func(root *Node, _ int) Object { return Object{x.file, root} })
	ours := lo.Filter(objects, func(o Object, _ int) bool { return isKarpenters(o.Node) })
	storage := lo.Filter(objects, func(o Object, _ int) bool { return restrictsVolumes(o.Node) })
	l.sawObject = l.sawObject || len(objects) > 0 || slices.ContainsFunc(file.Broken, func(e *SyntaxError) bool { return e.owner != nobodys })
	if len(file.Broken) > 0 {
		l.clue = fmt.Sprintf("; %s is not valid YAML or JSON: %v", x.file, file.Broken[0])
	}
	for _, broken := range file.brokenOfKarpenter() {
		if broken.Templated {
			x.skip(broken.Line, draftReasons[Templating], Helm.Fix())
		} else {
			x.broken = append(x.broken, broken)
		}
	}
	x.searchDocuments(file, surroundings{})
	kept := l.addOthers(x.file, objects, file.Broken)
	if len(ours) > 0 && x.file != StdinName && l.patches.isPatch(x.file) {
		x.skip(ours[0].Line, patchReason, "Build the overlay, and pass the result: kubectl kustomize DIR | kubectl plumbline check -f -")
		ours, storage = nil, nil
	}
	l.StorageClasses = append(l.StorageClasses, storage...)
	for _, object := range ours {
		if isTemplate(object.Node) {
			x.draft(object.Node, surroundings{tool: Templating})
		} else {
			l.Objects = append(l.Objects, object)
		}
	}
	if kept || len(ours)+len(storage)+len(x.unread) > 0 {
		x.values += file.values
	}
	return l.addExtracted(x, len(ours)+len(storage) > 0)
}

// addExtracted ends a file. hasOurs says that objects of it have been kept already.
func (l *loader) addExtracted(x *extractor, hasOurs bool) error {
	if x.err != nil {
		return x.err
	}
	found := len(x.unread)+len(x.broken)+len(x.storage) > 0
	if !found && !hasOurs {
		l.PassedOver++
	}
	l.sawObject = l.sawObject || x.sawObject || found
	l.Unread, l.StorageClasses = append(l.Unread, x.unread...), append(l.StorageClasses, x.storage...)
	for _, broken := range x.broken {
		l.Broken = append(l.Broken, Broken{x.file, broken})
	}
	if l.values += x.values; l.values > maxValuesInAll {
		return fmt.Errorf("%w: with this file, the manifests have more than %d values; pass fewer at a time", ErrTooLarge, maxValuesInAll)
	}
	return nil
}

// addOthers reports whether it kept any of the objects.
func (l *loader) addOthers(name string, objects []Object, broken []*SyntaxError) bool {
	for _, document := range broken {
		if slices.Contains(l.otherKinds, strings.TrimSuffix(document.kind, "List")) {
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
