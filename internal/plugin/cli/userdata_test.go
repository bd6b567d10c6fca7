package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
)

const classBeforeUserData = `apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: main}
spec:
  role: nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {a: b}}]
  securityGroupSelectorTerms: [{tags: {a: b}}]
`

var everyFormat = []string{
	"check -o json", "plan --controller plumbline -o json",
	"check -o text", "check -o sarif", "check -o github", "plan --controller plumbline -o text", "plan --controller plumbline -o markdown",
}

// JSON holds all that the other formats are made from.
var jsonFormats = everyFormat[:2]

func expectNoSecret(t *testing.T, file string, commands []string) (results []result) {
	t.Helper()
	path, cluster := filepath.Join(t.TempDir(), "class.yaml"), plannedCluster()
	lo.Must0(os.WriteFile(path, []byte(file), 0o600))
	for _, command := range commands {
		r := execute(t, cluster, "", append(strings.Fields(command), "-f", path)...)
		if strings.Contains(strings.ToUpper(r.Stdout+r.Stderr), "S3CR3T") {
			t.Errorf("%s of\n%s\nprints\n%s%s", command, file, r.Stdout, r.Stderr)
		}
		results = append(results, r)
	}
	return results
}

func TestAStrayLineOfUserDataGetsItsNumberAndNoQuote(t *testing.T) {
	for userData, line := range map[string]int{
		"  userData: |\n    #!/bin/bash\n  curl -u admin:S3CR3T -H \"Accept: application/json\" https://example.com\n": 11,
		"  userData: |\n    #!/bin/bash\ncurl $URL -H \"S3CR3T: a\"\n":                                                 11,
		"  userData: |\n    #cloud-config\n  role: S3CR3T\n":                                                           11,
		"  userData:\n    password: *S3CR3T\n":                                                                         10,
		"  userData: !!int S3CR3T\n":                                                                                   9,
		"  tags:\n    a: b\n    userData: |\n      a\n    S3CR3T: b\n":                                                 11,
	} {
		for i, r := range expectNoSecret(t, classBeforeUserData+userData, everyFormat) {
			g := NewWithT(t)
			g.Expect(r.Code).NotTo(Equal(exitClean), everyFormat[i]+userData)
			g.Expect(r.Stdout+r.Stderr).To(MatchRegexp(`(yaml:|[lL]ine": |line=)%d\b`, line), everyFormat[i]+userData)
		}
	}
}

func TestNoLineOfUserDataIsPrintedHoweverItIsDedented(t *testing.T) {
	lines := []string{
		`curl -u admin:S3CR3T -H "Accept: a/b"`, "S3CR3T", "S3CR3T: S3CR3T", "S3CR3T.a/b]: {labels: S3CR3T}", "[S3CR3T]: a", "'[S3CR3T]': a", "? S3CR3T", "- S3CR3T",
		"a: *S3CR3T", "a: &S3CR3T b", "a: !S3CR3T b", "a: !!float S3CR3T", "a: !S3CR3T!x b", "~: S3CR3T", "<<: S3CR3T", "a: $S3CR3T", "${S3CR3T}: a", "a: {S3CR3T: 1, S3CR3T: 2}",
		"kind: S3CR3T", "apiVersion: S3CR3T", "metadata: {name: S3CR3T}", "spec: S3CR3T", "role: S3CR3T", "amiFamily: S3CR3T", "context: <S3CR3T>",
		"tags: S3CR3T", "tags: {S3CR3T: [a]}", "kubelet: {flags: [S3CR3T]}", "blockDeviceMappings: [{S3CR3T: a}]",
		"--- S3CR3T", "-----BEGIN S3CR3T-----", "---\n    kind: S3CR3T", "...\n    S3CR3T", "%S3CR3T", `"\S3CR3T"`,
	}
	for _, line := range lines {
		for indent := range 4 {
			stray := strings.Repeat(" ", indent) + line + "\n"
			// It is the first line, the last, or one with more user data and a real field after it.
			for _, text := range []string{stray, "    #!/bin/bash\n" + stray, "    #!/bin/bash\n" + stray + "    echo S3CR3T\n  detailedMonitoring: true\n"} {
				expectNoSecret(t, classBeforeUserData+"  userData: |\n"+text, jsonFormats)
			}
		}
	}
}

func TestNoLineOfANodeConfigIsPrintedHoweverItIsDedented(t *testing.T) {
	lines := strings.SplitAfter(`    ---
    apiVersion: node.eks.aws/S3CR3T
    kind: S3CR3T
    spec:
      cluster:
        name: S3CR3T
      kubelet:
        flags: [--token=S3CR3T]
        config:
          token: S3CR3T
`, "\n")
	for _, header := range []string{"  userData: |\n", "  usrData: |\n"} {
		for i, line := range lines {
			for by := 1; strings.HasPrefix(line, strings.Repeat(" ", by)); by++ {
				// The lines after it lose as much, as when they are pasted.
				rest := lo.Map(lines[i:], func(line string, _ int) string { return strings.TrimPrefix(line, strings.Repeat(" ", by)) })
				expectNoSecret(t, classBeforeUserData+header+strings.Join(slices.Concat(lines[:i], rest), ""), jsonFormats)
			}
		}
	}
}

func TestUserDataOfTheWrongTypeIsNotQuoted(t *testing.T) {
	for _, value := range []string{"{S3CR3T: $S3CR3T}", "{S3CR3T: {taints: a}}", "[S3CR3T]", "${S3CR3T}", "{S3CR3T: 1, S3CR3T: 2}", "{{S3CR3T: a}: b}"} {
		expectNoSecret(t, classBeforeUserData+"  userData: "+value, everyFormat)
	}
	NewWithT(t).Expect(execute(t, nil, classBeforeUserData+"  userData: 86753", "check", "-f", "-").Stdout).To(And(
		ContainSubstring("<stdin>:9:"), Not(ContainSubstring("86753"))))
}

func TestAMistakeBesideUserDataIsStillExplained(t *testing.T) {
	g := NewWithT(t)
	file := classBeforeUserData + "  contxt: a\n  userData: |\n    #!/bin/bash\n  maxPods: 3\n  tgas: {}\n"
	g.Expect(execute(t, nil, file, "check", "-f", "-").Stdout).To(MatchRegexp(
		`(?s):9: .*spec.contxt is not a field.*:12: .*spec.maxPods is not a field.*:13: .*The key on this line is not a field.*Write tags\.`))
	g.Expect(execute(t, plannedCluster(), file, "plan", "-f", "-").Stdout).To(MatchRegexp(`:9: .*spec.contxt is not a field`))
}

func TestPlanAnswersForALargeMapOrRefusesItAtTheLimit(t *testing.T) {
	withTags := func(count int) result {
		var file strings.Builder
		file.WriteString(classBeforeUserData + "  tags:\n")
		for i := range count {
			fmt.Fprintf(&file, "    tag-%d: a\n", i)
		}
		return execute(t, plannedCluster(), file.String(), "plan", "--controller", "plumbline", "-f", "-")
	}
	g := NewWithT(t)
	g.Expect(withTags(3000)).To(And(HaveField("Code", exitFindings), HaveField("Stdout", ContainSubstring("spec.tags differs in 3000 entries"))))
	g.Expect(withTags(50_000)).To(And(HaveField("Code", exitFailed), HaveField("Stderr", ContainSubstring("more than 10000 cannot be planned"))))
}

func TestUserDataThatAnOpenQuoteSwallowsIsNotPrinted(t *testing.T) {
	const head = "apiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClass\nmetadata: {name: main}\nspec:\n"
	for _, field := range []string{
		`instanceStorePolicy: "RAID0`, `amiFamily: "AL2023`, `context: "a`, `role: "a`, `instanceProfile: "$NAME`, `detailedMonitoring: "true`, `unknown: "a`,
		"tags:\n    a: \"b", "tags:\n    karpenter.sh/nodepool: \"b", "kubelet:\n    maxPods: \"1", "kubelet:\n    kubeReserved:\n      cpu: \"1",
		"kubelet:\n    evictionHard:\n      memory.available: \"1", "kubelet:\n    clusterDNS:\n    - \"1", "blockDeviceMappings:\n  - deviceName: \"/dev/a",
		"amiSelectorTerms:\n  - alias: \"al2023@", "amiSelectorTerms:\n  - name: \"a", "amiSelectorTerms:\n  - id: \"ami-1", "amiSelectorTerms:\n  - ssmParameter: \"/a",
		"subnetSelectorTerms:\n  - id: \"subnet-1", "subnetSelectorTerms:\n  - tags:\n      a: \"b,", "securityGroupSelectorTerms:\n  - name: \"sg-1",
	} {
		key, _, _ := strings.Cut(field, ":")
		others := lo.Reject(strings.SplitAfter(strings.TrimPrefix(classBeforeUserData, head), "\n"), func(line string, _ int) bool { return strings.HasPrefix(line, "  "+key+":") })
		for _, userData := range []string{"echo S3CR3T", "a,S3CR3T@S3CR3T ${S3CR3T}"} {
			expectNoSecret(t, head+strings.Join(others, "")+"  "+field+"\n  userData: |\n    "+userData+"\"\n", jsonFormats)
		}
	}
	// On one line it is no slip of YAML's, so the object is read.
	for _, r := range expectNoSecret(t, classBeforeUserData+"  instanceStorePolicy: 'RAID0 userData: | S3CR3T'\n", jsonFormats) {
		NewWithT(t).Expect(r.Stdout).To(ContainSubstring("spec.instanceStorePolicy"))
	}
	spec := strings.TrimPrefix(classBeforeUserData, head)
	for _, field := range []string{`name: "main`, "name: main\n  annotations:\n    plumbline/zone-ids: \"use1-az1"} {
		expectNoSecret(t, "apiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClass\nspec:\n"+spec+"metadata:\n  "+field+"\n  userData: |\n    a,S3CR3T\"\n", jsonFormats)
	}
}
