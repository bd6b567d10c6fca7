package operator

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
)

// upstreamUses returns the functions, methods, fields and variables of Karpenter that a package uses, each named by
// its own package and its type, so that a namesake from another package does not count.
func upstreamUses(t *testing.T, path string) []string {
	t.Helper()
	var listed struct {
		ImportPath, Export, Dir string
		GoFiles                 []string
	}
	compiled := map[string]string{}
	listing := lo.Must(exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-json=ImportPath,Export,Dir,GoFiles", path).Output())
	// The package itself is listed last.
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); compiled[listed.ImportPath] = listed.Export {
		lo.Must0(decoder.Decode(&listed))
	}
	positions, info := token.NewFileSet(), &types.Info{Uses: map[*ast.Ident]types.Object{}}
	files := lo.Map(listed.GoFiles, func(name string, _ int) *ast.File {
		return lo.Must(parser.ParseFile(positions, filepath.Join(listed.Dir, name), nil, 0))
	})
	config := types.Config{Importer: importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })}
	lo.Must(config.Check("checked", positions, files, info))
	return lo.Uniq(lo.FilterMap(lo.Values(info.Uses), func(used types.Object, _ int) (string, bool) {
		if used.Pkg() == nil || !strings.Contains(used.Pkg().Path(), "karpenter") {
			return "", false
		}
		return used.Pkg().Path() + ": " + types.ObjectString(used, nil), true
	}))
}

// An option or a hook that upstream adds to its main function compiles here without complaint, and would be lost.
func TestTheWiringUsesEverythingThatUpstreamsMainDoes(t *testing.T) {
	g := NewWithT(t)
	upstream := upstreamUses(t, "github.com/aws/karpenter-provider-aws/cmd/controller")
	g.Expect(upstream).To(ContainElements(ContainSubstring("overlay.Decorate("), ContainSubstring("metrics.Decorate(")))
	ours := append(upstreamUses(t, "."), upstreamUses(t, "../../internal/controller/wiring")...)
	g.Expect(lo.Without(upstream, ours...)).To(ConsistOf(ContainSubstring("field InstanceProvider ")), "only that is replaced by our own")
}
