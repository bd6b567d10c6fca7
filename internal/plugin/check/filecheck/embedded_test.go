package filecheck_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/plugin/check/filecheck"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
)

// In each file, a line that should have a finding ends with a comment such as "want Invalid".
func TestEmbeddedObjectsAreCheckedAtTheirOwnLines(t *testing.T) {
	for _, path := range lo.Must(filepath.Glob("testdata/*")) {
		plain := string(lo.Must(os.ReadFile(path)))
		var want []string
		for i, line := range strings.Split(plain, "\n") {
			if _, code, found := strings.Cut(line, "# want "); found {
				want = append(want, fmt.Sprint(i+1, " ", code))
			}
		}
		for ending, content := range map[string]string{"LF": plain, "CRLF": "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n")} {
			t.Run(filepath.Base(path)+" "+ending, func(t *testing.T) {
				g, dir := NewWithT(t), t.TempDir()
				lo.Must0(os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(content), 0o600))
				input, report := lo.Must(manifest.Load([]string{dir}, nil)), findings.NewReport([]string{"UnexpandedVariable"})
				filecheck.Run(instancetypes.WithDefaults(t.Context()), input, catalog, true, report)
				got := lo.Map(report.Findings, func(f findings.Finding, _ int) string { return fmt.Sprint(f.Line, " ", f.Code) })
				g.Expect(got).To(Equal(want), "%+v", report.Findings)
				g.Expect(fmt.Sprint(report.Findings)).NotTo(ContainSubstring("S3CR3T"))
				// A plan takes Objects, and refuses any Unread.
				g.Expect(input.Objects).To(BeEmpty())
				g.Expect(input.Unread).NotTo(BeEmpty())
			})
		}
	}
}

func TestTerraformPastALimitIsRefused(t *testing.T) {
	for _, expression := range []string{strings.Repeat("(", 200_000), strings.Repeat("!", 200_000) + "a", `"` + strings.Repeat("a", 2<<20) + `"`} {
		NewWithT(t).Expect(manifest.Load([]string{"-"}, strings.NewReader("locals {\n a = "+expression))).Error().To(MatchError(manifest.ErrTooLarge))
	}
}

func TestMistakesOfEachKind(t *testing.T) {
	const linux, generation = "kubernetes.io/os, operator: In, values: [linux]", `instance-generation, operator: Gt, values: ["2"]`
	requiring := func(requirement string) edit { return with(linux, requirement) }
	disks := func(family, mappings string) edit {
		return with("al2023", family, "kubelet: {maxPods: 110}", "blockDeviceMappings: ["+mappings+"]")
	}
	image := func(family, term string) edit {
		return with("[{alias: al2023@latest}]", "[{"+term+"}]\n  amiFamily: "+family)
	}
	run(t, map[string]edit{
		"GPUs as a resource":   requiring(`nvidia.com/gpu, operator: Exists`).gives(`18 MisspelledKey .*instance-gpu-count`),
		"memory with a unit":   requiring(`memory, operator: In, values: [32Gi]`).gives(`18 MisspelledKey .*instance-memory \(in MiB\)`),
		"a bare family":        requiring(`family, operator: In, values: [m5, c6i]`).gives(`18 MisspelledKey .*instance-family`),
		"a label named memory": requiring(`memory, operator: In, values: [high]`),
		"a label for GPUs":     requiring(`nvidia.com/gpu, operator: In, values: ["true"]`),
		"a key of one's own":   requiring(`example.com/cpu, operator: Gt, values: ["2"]`),
		"a GPU's type":         requiring(`karpenter.k8s.aws/instance-gpu-type, operator: Exists`).gives(`18 Invalid .*instance-gpu-name`),

		"bandwidth with a unit": with(generation, `instance-network-bandwidth, operator: Gt, values: [10Gbps]`).gives(`16 Invalid .*of Mbps. Write "10000"`),
		"two bounds":            with(`["2"]`, `["2", "3"]`).gives(`16 Invalid .*requirements\[0\] is invalid: .*single`),
		"no values":             with("[linux]", "[]").gives(`18 Invalid .*must have a value`),
		"a unit in a list":      with(generation, `instance-memory, operator: In, values: [32Gi]`).gives(`16 NoInstanceType .*Write 32768`),
		"a quoted number":       with("weight: 10", `weight: "10"`).gives(`6 Invalid .*type integer. Remove the quotes`),
		"no effect":             with(", effect: NoSchedule", "").gives(`14 Invalid .*Add effect: NoSchedule`),

		"swapped disks":     disks("bottlerocket", "{deviceName: /dev/xvda, ebs: {volumeSize: 100Gi}}, {deviceName: /dev/xvdb, ebs: {volumeSize: 4Gi}}").gives(`29 WrongDisk .*counts 4Gi`),
		"the right disks":   disks("bottlerocket", "{deviceName: /dev/xvda, ebs: {volumeSize: 4Gi}}, {deviceName: /dev/xvdb, ebs: {volumeSize: 100Gi}}"),
		"a disk not in use": disks("al2023", "{deviceName: /dev/xvdb, ebs: {volumeSize: 100Gi}}").gives(`29 WrongDisk .*Give the size to /dev/xvda`),
		"a second disk":     disks("al2023", "{deviceName: /dev/xvda, ebs: {volumeSize: 50Gi}}, {deviceName: /dev/xvdb, ebs: {volumeSize: 100Gi}}"),

		"AL2 for 1.34":       image("AL2", "ssmParameter: /aws/service/eks/optimized-ami/1.34/amazon-linux-2/recommended/image_id").gives(`26 RetiredImage`),
		"AL2 for 1.31":       image("AL2", "name: amazon-eks-node-1.31-*"),
		"the groups' tag":    image("Bottlerocket", "tags: {discovery: prod}").gives(`26 ImageByTag .*bottlerocket@latest`),
		"an image's own tag": image("AL2023", "tags: {golden: v3}"),

		"a command for Bottlerocket": with("al2023", "bottlerocket", "kubelet: {maxPods: 110}", "userData: yum install -y jq").gives(`29 UserDataFormat .*runs no scripts`),

		"parts to be inserted": with("role: nodes", "role: ${ROLE}\n  userData: |\n    MIME-Version: 1.0\n    ${parts}"),

		"a listed type":          requiring(`node.kubernetes.io/instance-type, operator: In, values: [m9g.large]`),
		"a listed type's arch":   with(generation, "instance-family, operator: In, values: [m9g]", linux, "kubernetes.io/arch, operator: In, values: [amd64]").gives(`16 NoInstanceType .*Widen`),
		"a generation to come":   with(`["2"]`, `["11"]`).gives(`16 NoInstanceType .*in the catalogue`),
		"no excuse for a typo":   with(`["2"]`, `["8"]`, linux, "kubernetes.io/arch, operator: In, values: [x86]").gives(`18 NoInstanceType .*Write amd64`),
		"no GPU in any category": with(generation, "instance-category, operator: In, values: [c]", linux, "karpenter.k8s.aws/instance-gpu-count, operator: Exists").gives(`16 NoInstanceType`),
	})
}
