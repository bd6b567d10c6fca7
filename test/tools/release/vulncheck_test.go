package release_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/plumbline/plumbline/test/tools"
)

// The database is made up, with one entry. The program is small, as all of Karpenter takes minutes to analyse.
func TestVulncheckFailsOnlyForCodeThatIsCalled(t *testing.T) {
	tools.SkipUnlessRunBy(t, "test-release")
	p := openServers(t)
	vulncheck := func(symbol string) (string, int) {
		const id, library, date = "GO-0000-0001", "github.com/go-logr/logr", "2026-01-01T00:00:00Z"
		sh := p.shell(t)
		sh.write("index/db.json", fmt.Sprintf(`{"modified": %q}`, date))
		sh.write("index/modules.json", fmt.Sprintf(`[{"path": %q, "vulns": [{"id": %q, "modified": %q}]}]`, library, id, date))
		sh.write("ID/"+id+".json", fmt.Sprintf(`{"id": %q, "modified": %q, "summary": "Made up", "database_specific": {}, "affected": [{
			"package": {"name": %[3]q, "ecosystem": "Go"}, "ranges": [{"type": "SEMVER", "events": [{"introduced": "0"}]}],
			"ecosystem_specific": {"imports": [{"path": %[3]q, "symbols": [%q]}]}}]}`, id, date, library, symbol))
		return sh.try("make", "-C", p.paths.Root, "vulncheck", "GOTOOLCHAIN=local", "TOOLS="+tools.Folder(),
			"VULN_DB=file://"+sh.dir, "VULN_PACKAGES=./hack/release/testdata/standin")
	}
	g := NewWithT(t)
	output, code := vulncheck("Discard")
	g.Expect(output).To(And(ContainSubstring("GO-0000-0001"), ContainSubstring("calls logr.Discard")))
	g.Expect(code).NotTo(BeZero())
	output, code = vulncheck("ToSlogHandler")
	g.Expect(code).To(BeZero(), output)
}
