package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

func testFile(name string) string { return string(lo.Must(os.ReadFile("testdata/check/" + name))) }

// Each of these files starts with its right answer.
func TestCheckAnswersEachReportedCase(t *testing.T) {
	for name, want := range map[string]struct {
		code    int
		phrases []string
	}{
		"al2-image.yaml":              {exitFindings, []string{":9: error:", "an image of AL2, but amiFamily is AL2023", "amazon-eks-node-al2023-..., or write amiFamily: AL2.", "1 error, 0 notes"}},
		"auto-mode.yaml":              {exitClean, []string{"0 errors, 0 notes", "(eks.amazonaws.com) was not checked beyond the schema: auto-mode."}},
		"bootstrap-al2.yaml":          {exitClean, []string{"runs bootstrap.sh before Karpenter's own call", "[RetiredImage]", "0 errors, 2 notes"}},
		"al2-alias.yaml":              {exitClean, []string{"Kubernetes 1.33 and later", "al2023@latest", "0 errors, 1 note"}},
		"class-not-here.yaml":         {exitClean, []string{"checked against no class", `No pool here uses "batch-spot"`, "0 errors, 1 note"}},
		"hint-add-it.yaml":            {exitFindings, []string{"Add kind: EC2NodeClass.", "Add amiSelectorTerms: [{alias: al2023@latest}].", "2 errors, 0 notes"}},
		"hint-gpu-key.yaml":           {exitFindings, []string{"Write karpenter.k8s.aws/instance-gpu-count", "instance-gpu-name", "1 error, 0 notes"}},
		"hint-image-arch.yaml":        {exitClean, []string{"only x86_64 images", "Add an arm64 image", "0 errors, 1 note"}},
		"hint-rule.yaml":              {exitFindings, []string{":12: error:", `"32Gi"`, "a whole number of MiB", `Write "32768".`, "1 error, 0 notes"}},
		"hint-script-as-toml.yaml":    {exitFindings, []string{"runs no scripts and joins the cluster by itself", "Remove it.", "1 error, 0 notes"}},
		"image-by-discovery-tag.yaml": {exitClean, []string{"AWS's images do not carry", "alias: al2023@latest", "0 errors, 1 note"}},
		"nested-in-values.yaml":       {exitFindings, []string{":13: error:", "WhenEmptyOrUnderutilized", "1 error, 0 notes"}},
		"newer-types.yaml":            {exitClean, []string{"0 errors, 0 notes"}},
		"placeholder-noise.yaml":      {exitClean, []string{"0 errors, 0 notes"}},
		"repo-with-terraform":         {exitFindings, []string{"pools.tf:9: error:", "Write karpenter.k8s.aws.", "1 error, 0 notes"}},
		"resource-as-key.yaml":        {exitClean, []string{"instance-cpu", "instance-memory (in MiB)", "0 errors, 2 notes"}},
		"wrong-disk.yaml":             {exitClean, []string{"read-only OS disk", "counts 20Gi", "Give the size to /dev/xvdb.", "0 errors, 1 note"}},
		"dead-values.yaml": {exitClean, []string{
			"m5, a1 are excluded by requirements[1] karpenter.k8s.aws/instance-generation Gt [5]; c7id is no instance family in the catalogue.", "0 errors, 1 note",
		}},
		"hint-kubelet.yaml":    {exitFindings, []string{"kubelet moved to the EC2NodeClass's spec.kubelet in v1.", "1 error, 0 notes"}},
		"label-narrows.yaml":   {exitClean, []string{"cancels on-demand", "no fallback", "0 errors, 1 note"}},
		"night-window.yaml":    {exitClean, []string{"for 20 hours a day, so disruption is then unlimited", "UTC", "0 errors, 1 note"}},
		"our-annotations.yaml": {exitFindings, []string{"a zone name and not an AZ ID", `"inplace", which counts as Report`, `"main" is very near`, "2 errors, 1 note"}},
		"placeholder.yaml":     {exitClean, []string{"(<<ZONE>>)", "0 errors, 1 note"}},
		"repo-with-chart":      {exitClean, []string{"Checked 2 Karpenter objects: 0 errors, 0 notes.\nPassed over 2 files"}},
	} {
		g, r := NewWithT(t), execute(t, nil, "", "check", "-f", "testdata/check/"+name)
		g.Expect(r.Code).To(Equal(want.code), name)
		for _, phrase := range want.phrases {
			g.Expect(r.Stdout).To(ContainSubstring(phrase))
		}
	}
}

func TestPlanRefusesWhatAnotherToolHasYetToRender(t *testing.T) {
	for name, place := range map[string]string{"repo-with-terraform": "pools.tf:3: ", "nested-in-values.yaml": ".yaml:4: ", "placeholder-noise.yaml": ".yaml:3: "} {
		NewWithT(t).Expect(execute(t, nil, "", "plan", "-f", "testdata/check/imagebuild.yaml", "-f", "testdata/check/"+name)).To(And(
			HaveField("Code", exitFailed), HaveField("Stderr", ContainSubstring(place+"It is a"))))
	}
}

func TestACheckIsSilencedForARunOrForAnObject(t *testing.T) {
	g := NewWithT(t)
	file := testFile("our-annotations.yaml")
	g.Expect(execute(t, nil, file, "check", "-f", "-", "--ignore", "annotation,NodeClassRef")).To(Equal(
		result{exitClean, "Checked 2 Karpenter objects: 0 errors, 0 notes.\nSilenced 3 findings.\n", ""}))

	silenced := strings.Replace(file, "inplace}", `inplace, plumbline/ignore-checks: "Annotation, Budget"}`, 1)
	g.Expect(reportOf(t, execute(t, nil, silenced, "check", "-f", "-", "-o", "json")).Report).To(And(HaveField("Silenced", 1),
		HaveField("Findings", ConsistOf(HaveField("Kind", "EC2NodeClass"), HaveField("Code", BeEquivalentTo("NodeClassRef"))))))

	g.Expect(execute(t, nil, file, "check", "-f", "-", "--ignore", "Budgets")).To(And(HaveField("Code", exitFailed), HaveField("Stderr", ContainSubstring("the nearest is Budget"))))
}

func TestEveryCheckCanBeSilencedAndIsDocumented(t *testing.T) {
	declared := func(glob string) (names []string) {
		for _, path := range lo.Must(filepath.Glob(glob)) {
			for _, match := range regexp.MustCompile(`Code = "(\w+)"`).FindAllStringSubmatch(string(lo.Must(os.ReadFile(path))), -1) {
				names = append(names, match[1])
			}
		}
		return names
	}
	documented := regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (error|note)").FindAllStringSubmatch(string(lo.Must(os.ReadFile("../../../docs/checks.md"))), -1)
	g := NewWithT(t)
	g.Expect(check.Names()).To(ConsistOf(declared("../../diagnose/check/*.go")))
	g.Expect(check.Names()).To(ConsistOf(lo.Map(documented, func(match []string, _ int) string { return match[1] })))
	g.Expect(lo.Without(declared("../check/*/*.go"), check.Names()...)).To(BeEmpty())
}

func TestSARIFIsValidAgainstTheSchema(t *testing.T) {
	g := NewWithT(t)
	read := func(r result) *sarif.Run {
		log := lo.Must(sarif.FromString(r.Stdout))
		// Validate encodes the log again, so it judges what was printed only if nothing was lost in reading it.
		var again strings.Builder
		g.Expect(log.Write(&again)).To(Succeed())
		g.Expect(again.String()).To(MatchJSON(r.Stdout))
		g.Expect(log.Validate()).To(Succeed())
		return log.Runs[0]
	}
	g.Expect(read(execute(t, nil, testFile("imagebuild.yaml"), "check", "-f", "-", "-o", "sarif")).Results).To(And(Not(BeNil()), BeEmpty()))
	g.Expect(read(execute(t, nil, testFile("night-window.yaml"), "check", "-f", "-", "-o", "sarif")).Results).To(HaveLen(1))

	file, dir := testFile("our-annotations.yaml"), t.TempDir()
	t.Chdir(dir)
	g.Expect(os.WriteFile("a:b #1.yaml", []byte(file), 0o600)).To(Succeed())
	r := execute(t, nil, "", "check", "-f", dir, "-o", "sarif")
	run := read(r)
	g.Expect(r.Code).To(Equal(exitFindings))
	g.Expect(lo.Map(run.Results, func(result *sarif.Result, _ int) string {
		place := result.Locations[0].PhysicalLocation
		return fmt.Sprint(*place.ArtifactLocation.URI, " ", *place.Region.StartLine, " ", result.Level, " ", *run.Tool.Driver.Rules[result.RuleIndex].ID)
	})).To(HaveExactElements("./a:b%20%231.yaml 7 error Annotation", "./a:b%20%231.yaml 18 error Annotation", "./a:b%20%231.yaml 22 note NodeClassRef"))
}

func TestGitHubAnnotationsKeepNamesAsText(t *testing.T) {
	g := NewWithT(t)
	file := strings.Replace(testFile("night-window.yaml"), "name: night-window", `name: "5%\n::stop-commands::x"`, 1)
	t.Chdir(t.TempDir())
	g.Expect(os.WriteFile("a,b.yaml", []byte(file), 0o600)).To(Succeed())
	g.Expect(strings.Split(execute(t, nil, "", "check", "-f", ".", "-o", "github").Stdout, "\n")).To(HaveExactElements(
		HavePrefix(`::error file=a%2Cb.yaml,line=5,title=Invalid::NodePool 5%25\n::stop-commands::x: metadata.name is`),
		HavePrefix("::notice file=a%2Cb.yaml,line=13,title=Budget::"),
		"Checked 1 Karpenter object: 1 error, 1 note.", ""))
	g.Expect(execute(t, nil, "", "check", "-o", "github").Stderr).To(ContainSubstring("needs -f"))
}
