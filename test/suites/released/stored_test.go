package released_test

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate"
)

func read[T any](release, name string) (content T) {
	lo.Must0(json.Unmarshal(lo.Must(os.ReadFile(filepath.Join(release, name))), &content))
	return content
}

func TestAnEditThatAReleaseRecordedIsStillRead(t *testing.T) {
	NewWithT(t).Expect(releases()).NotTo(BeEmpty())
	for _, release := range releases() {
		g, stored := NewWithT(t), read[storedEdit](release, "edit-in-place.json")
		finished := nodetemplate.Subject{Pool: stored.Pool, Claim: stored.Claim, Node: stored.Node}
		g.Expect(nodetemplate.Assess(finished).Action).To(Equal(nodetemplate.None))
		g.Expect(nodetemplate.Unfinished(finished)).To(BeFalse())
		g.Expect(nodetemplate.Differences(stored.Claim, stored.Node)).To(BeEmpty())

		// The release was stopped between its two writes.
		node, behind := nodetemplate.CatchUp(stored.Claim, stored.NodeBefore)
		g.Expect(behind).To(BeTrue())
		g.Expect(node.Labels).To(And(HaveKeyWithValue("team", "b"), Not(HaveKey("old"))))
		g.Expect(node.Annotations).To(And(HaveKeyWithValue("owner", "dev"), HaveKeyWithValue("plumbline/template-revision", "1")))
		g.Expect(node.Spec.Taints).To(And(ContainElement(HaveField("Key", "added")), Not(ContainElement(HaveField("Key", "dropped")))))

		stored.Pool.Spec.Template.Labels["team"] = "c"
		g.Expect(nodetemplate.Assess(finished).Action).To(Equal(nodetemplate.Edit))
	}
}

// A class that has not changed must have the digests that a release recorded, or its fields would be blamed for a drift.
func TestAClassThatAReleaseRecordedIsStillRead(t *testing.T) {
	g := NewWithT(t)
	g.Expect(releasesWith("class-record.json")).NotTo(BeEmpty())
	for _, release := range releasesWith("class-record.json") {
		stored := read[storedClass](release, "class-record.json")
		record, readable := apis.ClassRecordOf(stored.Claim)
		g.Expect(readable).To(BeTrue())
		g.Expect(record.Fields).To(HaveKey("role"))
		g.Expect(nodecause.RecordOf(stored.Class, record.Hash)).To(Equal(record))
	}
}

// No one cluster shows every event, cause and check, so their names are looked for among the product's constants.
func TestEveryReleasedNameIsStillAConstant(t *testing.T) {
	g := NewWithT(t)
	constants := stringConstants("../../../internal", "../../../pkg")
	for _, release := range releases() {
		for kind, released := range read[map[string]releasedNames](release, "names.json") {
			declared := lo.FilterMap(constants, func(c constant, _ int) (string, bool) { return c.value, strings.Contains(c.spelling, released.Marker) })
			g.Expect(released.Names).NotTo(BeEmpty())
			g.Expect(lo.Without(released.Names, declared...)).To(BeEmpty(), "%s lost since %s", kind, release)
		}
	}
}

type releasedNames struct {
	// Marker is a word in the name or the type of each such constant.
	Marker string
	Names  []string
}

type constant struct{ spelling, value string }

func stringConstants(roots ...string) (constants []constant) {
	for _, root := range roots {
		lo.Must0(filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
				return err
			}
			for node := range ast.Preorder(lo.Must(parser.ParseFile(token.NewFileSet(), path, nil, 0))) {
				spec, isSpec := node.(*ast.ValueSpec)
				if !isSpec || len(spec.Values) != 1 {
					continue
				}
				if literal, ok := spec.Values[0].(*ast.BasicLit); ok && literal.Kind == token.STRING {
					constants = append(constants, constant{spec.Names[0].Name + " " + types.ExprString(spec.Type), lo.Must(strconv.Unquote(literal.Value))})
				}
			}
			return nil
		}))
	}
	return constants
}
