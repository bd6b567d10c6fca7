package cli

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
)

func reportOf(t *testing.T, r result) checkReport {
	t.Helper()
	var report checkReport
	NewWithT(t).Expect(json.Unmarshal([]byte(r.Stdout), &report)).To(Succeed(), r.Stderr)
	return report
}

func TestCheckFindsNothingInASoundPool(t *testing.T) {
	NewWithT(t).Expect(execute(t, nil, "", "check", "-f", "testdata/check/imagebuild.yaml")).To(Equal(result{exitClean, "Checked 1 Karpenter object: 0 errors, 0 notes.\n", ""}))
}

func TestCheckGivesEachMisplacedBlockItsLineAndHome(t *testing.T) {
	g := NewWithT(t)
	r := execute(t, nil, "", "check", "-f", "testdata/check/misplaced.yaml")
	g.Expect(r.Code).To(Equal(exitFindings))
	g.Expect(r.Stdout).To(MatchRegexp(`^testdata/check/misplaced.yaml:7: note: NodePool builds: metadata.labels has "type=ImageBuilder", .*
.* spec.template.metadata.labels.
testdata/check/misplaced.yaml:17: error: NodePool builds: spec.template.spec.labels .*
    Move it to spec.template.metadata.labels.
testdata/check/misplaced.yaml:19: error: NodePool builds: spec.taints .*
    Move it to spec.template.spec.taints.

Checked 1 Karpenter object: 2 errors, 1 note.
$`))
}

func TestCheckFindsTheLeadingSpaceWithNoCluster(t *testing.T) {
	NewWithT(t).Expect(execute(t, nil, "", "check", "-f", "testdata/check/monitoring.yaml").Stdout).To(HavePrefix(
		`testdata/check/monitoring.yaml:11: error: EC2NodeClass bottlerocket: spec.subnetSelectorTerms[1].id is " subnet-0d", which matches no subnet. [MalformedID]
    Remove the leading space.

Checked 2 `))
}

func TestCheckRaisesNoFalseAlarmInUpstreamsExamples(t *testing.T) {
	g := NewWithT(t)
	module := lo.Must(exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/aws/karpenter-provider-aws").Output())
	examples := filepath.Join(strings.TrimSpace(string(module)), "examples", "v1")
	found := reportOf(t, execute(t, nil, "", "check", "-o", "json", "-f", examples)).Findings
	g.Expect(lo.FilterMap(found, func(f findings.Finding, _ int) (string, bool) {
		return filepath.Base(f.File) + " " + string(f.Severity) + " " + string(f.Code), f.Code != check.UnexpandedVariable && f.Code != check.RetiredImage
	})).To(ConsistOf(
		"windows-custom-userdata.yaml error Invalid", // its nodeClassRef.group has a version
		"custom-family.yaml note UnregisteredTaintMissing",
		"custom-family-with-alias.yaml note UnregisteredTaintMissing",
		"custom-family-with-alias.yaml note UserDataFormat", // its image is Bottlerocket, and its user data a script
		"multiple-arch.yaml note DeadValue"))                // category a has only generation 1
	g.Expect(execute(t, nil, "", "check", "-f", filepath.Join(examples, "custom-family.yaml")).Code).To(Equal(exitClean))
}

func TestCheckGivesTheSameFindingsHoweverAFileWasSaved(t *testing.T) {
	plain := string(lo.Must(os.ReadFile("testdata/check/monitoring.yaml"))) + "---\n" + string(lo.Must(os.ReadFile("testdata/check/misplaced.yaml")))
	objects := lo.Map(strings.Split(plain, "---\n"), func(document string, _ int) string { return string(lo.Must(yaml.YAMLToJSON([]byte(document)))) })
	array := "[" + strings.Join(objects, ",") + "]"
	list := `{"apiVersion": "v1", "kind": "List", "items": ` + array + "}"
	crlf := strings.ReplaceAll(plain, "\n", "\r\n")
	found := func(content string) []check.Finding {
		return lo.Map(reportOf(t, execute(t, nil, content, "check", "-o", "json", "-f", "-")).Findings, func(f findings.Finding, _ int) check.Finding { return f.Finding })
	}
	want := found(plain)
	NewWithT(t).Expect(want).To(HaveLen(5))
	for name, content := range map[string]string{
		"CRLF":        crlf,
		"UTF-8 mark":  "\ufeff" + plain,
		"UTF-16":      lo.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
		"JSON List":   list,
		"JSON array":  array,
		"JSON stream": strings.Join(objects, "\n"),
		"YAML List":   string(lo.Must(yaml.JSONToYAML([]byte(list)))),
		"Helm":        "---\n# Source: a.yaml\n---\n\n---\n" + strings.ReplaceAll(plain, "---\n", "---\n# Source: b.yaml\n---\n") + "...\n",
		"directive":   "# pools\n%YAML 1.1\n---\n" + plain,
		"anchors": strings.NewReplacer("name: monitoring", "name: &name monitoring", "nodetype: monitoring}\n    spec", "nodetype: *name}\n    spec",
			"{key: builds, effect", "{<<: {key: builds}, effect").Replace(plain),
	} {
		NewWithT(t).Expect(found(content)).To(ConsistOf(want), name)
	}
}

func TestCheckSearchesADirectoryAndPairsAcrossFiles(t *testing.T) {
	g := NewWithT(t)
	dir := t.TempDir()
	documents := strings.Split(string(lo.Must(os.ReadFile("testdata/check/monitoring.yaml"))), "---\n")
	for name, content := range map[string]string{
		"classes/a.YML": strings.Replace(documents[0], `" subnet`, `"subnet`, 1),
		"pool.yaml":     strings.Replace(documents[1], "arch, operator: In, values: [arm64, amd64]", "os, operator: In, values: [windows]", 1),
		"values.yaml":   "replicas: 2",
		"README.md":     "a: b: c",
		".git/x.yaml":   "a: b: c",
	} {
		g.Expect(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700)).To(Succeed())
		g.Expect(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)).To(Succeed())
	}
	g.Expect(reportOf(t, execute(t, nil, "", "check", "-o", "json", "-f", dir, filepath.Join(dir, "pool.yaml"))).Findings).To(ConsistOf(
		And(HaveField("File", filepath.Join(dir, "pool.yaml")), HaveField("Code", check.NoInstanceType))))
}

func TestCheckEscapesWhatTheFileHolds(t *testing.T) {
	const file = `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: "a\e[2J"}, spec: {"\u009b\a": "\u202e", weight: "\e\r"}}`
	for _, output := range []string{"text", "json"} {
		NewWithT(t).Expect(execute(t, nil, file, "check", "-o", output, "-f", "-").Stdout).To(And(ContainSubstring("[2J"), MatchRegexp(`^[ -~\n]*$`)))
	}
}

func TestCheckExitsTwoWhenItCannotRun(t *testing.T) {
	for _, c := range []struct{ stdin, args, want string }{
		{"", "-f absent.yaml", "absent.yaml: no such file"},
		{"# nothing\n", "-f -", "no Kubernetes objects in <stdin>"},
		{"a: &a [*a]", "-f -", "<stdin>: refused: line 1 is nested"},
		{"", "pool.yaml", "pass it with -f"},
		{"", "-f - --instance-types testdata/check/imagebuild.yaml", "describe-instance-types --output json"},
	} {
		NewWithT(t).Expect(execute(t, nil, c.stdin, strings.Fields("check "+c.args)...)).To(And(
			HaveField("Code", exitFailed), HaveField("Stdout", ""), HaveField("Stderr", ContainSubstring(c.want))))
	}
}
