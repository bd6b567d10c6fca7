package operator

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"
	"testing"

	"github.com/awslabs/operatorpkg/controller"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"

	"github.com/plumbline/plumbline/test/environment"
)

// selected returns the names that follow a dot in the Go files of a folder, tests aside.
func selected(dir string) (names []string) {
	for _, path := range lo.Must(filepath.Glob(filepath.Join(dir, "*.go"))) {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		for node := range ast.Preorder(lo.Must(parser.ParseFile(token.NewFileSet(), path, nil, 0))) {
			if selector, ok := node.(*ast.SelectorExpr); ok {
				names = append(names, selector.Sel.Name)
			}
		}
	}
	return names
}

// An option or a hook that upstream adds to its main function compiles here without complaint, and would be lost.
func TestTheWiringUsesEverythingThatUpstreamsMainDoes(t *testing.T) {
	g := NewWithT(t)
	upstream := selected(filepath.Join(lo.Must(environment.FindPaths(t.Context())).Provider, "cmd", "controller"))
	g.Expect(upstream).To(ContainElement("NewControllers"))
	g.Expect(lo.Without(upstream, append(selected("."), "Must")...)).To(BeEmpty())
}

func TestFindWantsExactlyOne(t *testing.T) {
	g := NewWithT(t)
	wanted, other := &provisioning.Provisioner{}, &provisioning.PodController{}
	found, index, err := find[*provisioning.Provisioner]([]controller.Controller{other, wanted})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(found).To(BeIdenticalTo(wanted))
	g.Expect(index).To(Equal(1))
	for _, controllers := range [][]controller.Controller{{other}, {wanted, wanted}} {
		_, _, err = find[*provisioning.Provisioner](controllers)
		g.Expect(err).To(MatchError(ContainSubstring("exactly one")))
	}
}
