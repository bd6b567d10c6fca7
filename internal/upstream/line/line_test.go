package line

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

const (
	root     = "../../.."
	provider = "github.com/aws/karpenter-provider-aws"
)

func TestTheBuiltLineIsWhatIsCompiledIn(t *testing.T) {
	g := NewWithT(t)
	g.Expect(Built.ClassHashVersion).To(Equal(awsv1.EC2NodeClassHashVersion))
	g.Expect(Built.Provider()).To(HavePrefix(Built.Name + "."))
	g.Expect(filepath.Glob(filepath.Join(root, "go*.mod"))).To(ConsistOf(lo.Map(All, func(l Line, _ int) string { return filepath.Join(root, l.ModuleFile()) })))
}

func TestEachServedLineHasItsReleaseAndItsKinds(t *testing.T) {
	for _, l := range Served {
		g := NewWithT(t)
		g.Expect(os.ReadFile(filepath.Join(root, l.ModuleFile()))).To(ContainSubstring(provider+" v"+l.Provider()+"\n"), "run make lines")
		kinds := lo.Map(l.CRDs(), func(crd *apiextensionsv1.CustomResourceDefinition, _ int) string { return crd.Spec.Names.Kind })
		g.Expect(kinds).To(ContainElements("EC2NodeClass", "NodePool", "NodeClaim", "NodeOverlay"))
	}
}

func TestAnOlderLinesRecordedCRDsAreItsModules(t *testing.T) {
	if Built == Newest {
		t.Skip("only an older line has its module at hand")
	}
	dir := strings.TrimSpace(string(lo.Must(exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", provider).Output())))
	files := lo.Must(filepath.Glob(filepath.Join(dir, "pkg/apis/crds/karpenter.*.yaml")))
	NewWithT(t).Expect(files).NotTo(BeEmpty())
	for _, file := range files {
		NewWithT(t).Expect(recorded.ReadFile("crds/"+Built.Name+"/"+filepath.Base(file))).To(Equal(lo.Must(os.ReadFile(file))), "run make lines")
	}
}

func TestAVersionNamesItsLine(t *testing.T) {
	for version, want := range map[string]Line{"1.14": v1_14, "v1.14": v1_14, "1.14.0": v1_14, "1.1": {}, "1.140": {}, "2.14": {}, "latest": {}, "": {}} {
		found, served := Of(version)
		NewWithT(t).Expect([]any{found, served}).To(Equal([]any{want, want != Line{}}), version)
	}
}
