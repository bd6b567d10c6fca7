package cli

import (
	"fmt"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/plugin/check/swap"
	"github.com/plumbline/plumbline/internal/upstream/line"
	"github.com/plumbline/plumbline/internal/upstream/upstreamtest"
)

func TestCheckJudgesFilesByTheChosenLine(t *testing.T) {
	upstreamtest.NeedsNewest(t)
	const class = `{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: main}, spec: {role: nodes, amiSelectorTerms: [{alias: al2023@latest}],
  subnetSelectorTerms: [{tags: {a: b}}], securityGroupSelectorTerms: [{tags: {a: b}}], %s}}`
	const pool = `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: main}, spec: {disruption: {%s},
  template: {spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: main}}}}}`
	for file, onOlder := range map[string]string{
		fmt.Sprintf(class, "enclaveOptions: {enabled: true}"):       "Karpenter v1.14 does not have it, and v1.15 does",
		fmt.Sprintf(class, "kubelet: {serializeImagePulls: false}"): "spec.kubelet.serializeImagePulls is not a field",
		fmt.Sprintf(pool, "consolidationPolicy: WhenEmpty"):         "spec.disruption.consolidateAfter is required",
	} {
		g := NewWithT(t)
		g.Expect(execute(t, nil, file, "check", "-f", "-")).To(HaveField("Code", exitClean))
		g.Expect(execute(t, nil, file, "check", "-f", "-", "--karpenter", "1.14")).To(And(HaveField("Code", exitFindings), HaveField("Stdout", ContainSubstring(onOlder))))
	}
	twice := execute(t, nil, fmt.Sprintf(class, "kubelet: {podsPerCore: -1}"), "check", "-f", "-", "--karpenter", "v1.14.4")
	NewWithT(t).Expect(twice.Stdout).To(ContainSubstring("1 error"), "the CRD's refusal is not repeated by the newer controller's")
}

func TestALineThatCannotBeChosenIsNamed(t *testing.T) {
	g := NewWithT(t)
	g.Expect(execute(t, nil, "", "check", "-f", "-", "--karpenter", "1.8")).To(Equal(result{exitFailed, "", `error: --karpenter is "1.8": use ` + line.Choices() + "\n"}))
	g.Expect(execute(t, nil, "", "check", "--karpenter", "1.14")).To(And(HaveField("Code", exitFailed), HaveField("Stderr", ContainSubstring("needs -f"))))
}

func TestEachLinesClusterIsRecognisedAndGivenItsImage(t *testing.T) {
	for _, l := range line.Served {
		g, cluster := NewWithT(t), newSoundCluster(apis.Report).running("karpenter/controller:"+l.Name+".0")
		delete(cluster.class.Annotations, awsv1.AnnotationEC2NodeClassHashVersion)
		g.Expect(running.Find(t.Context(), cluster.reader()).Line(t.Context(), cluster.reader())).To(Equal(l), "by the tag")
		g.Expect(reportOf(t, execute(t, cluster.reader(), "", "check", "--swap", "-o", "json")).Swap).To(And(
			HaveField("Verdict", swap.Safe), HaveField("ImageTag", "dev-karpenter-"+l.Provider())))
		g.Expect(execute(t, cluster.reader(), "", "check").Stdout).To(ContainSubstring("make push KARPENTER=" + l.Name))

		cluster.running("mirror/controller@sha256:00").class.Annotations = map[string]string{awsv1.AnnotationEC2NodeClassHashVersion: l.ClassHashVersion}
		g.Expect(running.Find(t.Context(), cluster.reader()).Line(t.Context(), cluster.reader())).To(Equal(l), "by the hash version")
	}
}
