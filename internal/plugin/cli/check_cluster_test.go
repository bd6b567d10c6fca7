package cli

import (
	"context"
	"errors"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/check/swap"
	"github.com/plumbline/plumbline/internal/version"
)

// soundCluster has one pool, one node and the official controller, and nothing wrong.
type soundCluster struct {
	class      *awsv1.EC2NodeClass
	pool       *karpv1.NodePool
	claim      *karpv1.NodeClaim
	node       *corev1.Node
	deployment *appsv1.Deployment
}

func newSoundCluster(mode apis.SyncMode) soundCluster {
	c := soundCluster{class: templatetest.Class(awsv1.AMIFamilyAL2023, ""), pool: templatetest.Pool(mode), deployment: &appsv1.Deployment{}}
	c.class.Status.Subnets = []awsv1.Subnet{
		{ID: "subnet-0b", Zone: "us-east-1b", ZoneID: "use1-az1"},
		{ID: "subnet-1a", Zone: "us-east-1a", ZoneID: "use1-az4"},
		{ID: "subnet-0a", Zone: "us-east-1a", ZoneID: "use1-az4"},
	}
	c.class.Status.Conditions = []status.Condition{{Type: awsv1.ConditionTypeSubnetsReady, Status: "True"}}
	c.claim, c.node = templatetest.Launch(c.pool)
	c.claim.Status.NodeName = c.node.Name
	c.deployment.Namespace, c.deployment.Name = "kube-system", "renamed"
	c.deployment.Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "KARPENTER_SERVICE"}}}}
	return c.running("example.com:5000/karpenter/controller:" + version.Get().Provider[1:] + "@sha256:00")
}

func (c soundCluster) running(image string) soundCluster {
	c.deployment.Spec.Template.Spec.Containers[0].Image = image
	return c
}

func (c soundCluster) reader() client.WithWatch {
	return fake.NewClientBuilder().WithObjects(c.class, c.pool, c.claim, c.node, c.deployment).Build()
}

func (c soundCluster) require(key string, values ...string) {
	c.pool.Spec.Template.Spec.Requirements = append(c.pool.Spec.Template.Spec.Requirements,
		karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values})
}

func TestCheckPassesASoundCluster(t *testing.T) {
	NewWithT(t).Expect(execute(t, newSoundCluster(apis.Report).reader(), "", "check", "--swap")).To(And(HaveField("Code", exitClean), HaveField("Stdout", MatchRegexp(
		`^Checked 3 Karpenter objects: 0 errors, 0 notes.\n\nDeployment kube-system/renamed runs the official Karpenter .*\nSwapping the image: safe\n  The image for this cluster .*\n$`))))
}

func TestCheckReportsPoolsAndDivergedNodes(t *testing.T) {
	g := NewWithT(t)
	c := newSoundCluster(apis.Report)
	c.require(corev1.LabelTopologyZone, "us-east-1a", "us-east-1d")
	c.node.Labels["team"], c.node.Spec.Taints = "b", nil
	g.Expect(execute(t, c.reader(), "", "check")).To(And(HaveField("Code", exitFindings), HaveField("Stdout", And(
		ContainSubstring("error: NodePool main: spec.template.spec.requirements[1] allows us-east-1d,"),
		ContainSubstring(`It differs from NodePool main: label team=a has the value "b"; taint dedicated=a:NoSchedule is missing.`)))))
	g.Expect(execute(t, c.reader(), "", "check", "--swap").Code).To(Equal(exitClean), "they do not bear on a swap")
}

// The fixes that are planned node by node are tested end to end, against the claims that really drift.
func TestAFixWithNoSingleEditCostsNothingOrAtMostAllNodes(t *testing.T) {
	for _, c := range []struct {
		change func(soundCluster)
		code   check.Code
		cost   diagnose.Cost
	}{
		{func(c soundCluster) { c.pool.Spec.Limits = karpv1.Limits{"gpu": resource.MustParse("1")} }, check.Limit, diagnose.Cost{}},
		{func(c soundCluster) { c.class.Annotations = map[string]string{apis.ZoneIDsAnnotation: "us-east-1f"} }, check.Annotation, diagnose.Cost{Unknown: 1}},
	} {
		cluster := newSoundCluster(apis.InPlace)
		c.change(cluster)
		NewWithT(t).Expect(reportOf(t, execute(t, cluster.reader(), "", "check", "-o", "json")).Findings).To(ConsistOf(
			And(HaveField("Code", c.code), HaveField("Cost", &c.cost))))
	}
}

func TestCheckGivesTheZoneNamesForAStorageClassByAZID(t *testing.T) {
	class := &storagev1.StorageClass{Provisioner: "ebs.csi.aws.com", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}
	class.Name, class.AllowedTopologies = "fast", []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
		{Key: awsv1.LabelTopologyZoneID, Values: []string{"use1-az4", "use1-az1"}},
	}}}
	reader := newSoundCluster(apis.Report).reader()
	NewWithT(t).Expect(reader.Create(t.Context(), class)).To(Succeed())
	NewWithT(t).Expect(execute(t, reader, "", "check")).To(And(HaveField("Code", exitFindings), HaveField("Stdout", And(
		HavePrefix("error: StorageClass fast: "),
		ContainSubstring("Use the key topology.kubernetes.io/zone, with us-east-1a, us-east-1b.\n    This replaces no nodes.\n")))))
}

func TestCheckSaysWhenASwapIsNotSafe(t *testing.T) {
	const ownFlag = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {flags: [--register-with-taints=cni:NoSchedule]}}"
	ours := "mirror/controller:v0.1.0" + version.TagInfix + version.Get().Provider[1:]
	for _, c := range []struct {
		change  func(soundCluster)
		verdict swap.Verdict
		reason  string
	}{
		{func(c soundCluster) { c.running("karpenter/controller:1.8.2") }, swap.Unsafe, "Karpenter is 1.8.2"},
		{func(c soundCluster) { c.running("example.com:5000/controller@sha256:00") }, swap.Unknown, "no tag that names a version"},
		{func(c soundCluster) { c.deployment.Spec.Template.Spec.Containers = nil }, swap.Unknown, "found 0 Deployments"},
		{func(c soundCluster) { c.running(ours).pool.Spec.Template.Labels["team"] = "b" }, swap.Unsafe, "NodePool main has yet to reach 1 node"},
		{func(c soundCluster) { c.class.Spec.UserData = new(ownFlag) }, swap.Unsafe, "would gain the taints dedicated=a:NoSchedule, which"},
		{func(c soundCluster) { c.running(ours).class.Spec.UserData = new(ownFlag) }, swap.Unsafe, "would lose the taints dedicated=a:NoSchedule:"},
	} {
		g := NewWithT(t)
		cluster := newSoundCluster(apis.InPlace)
		c.change(cluster)
		r := execute(t, cluster.reader(), "", "check", "-o", "json")
		g.Expect(r.Code).To(Equal(exitClean))
		g.Expect(reportOf(t, r).Swap).To(And(HaveField("Verdict", c.verdict), HaveField("Reasons", ConsistOf(ContainSubstring(c.reason)))))
		g.Expect(execute(t, cluster.reader(), "", "check", "--swap").Code).To(Equal(exitFindings))
	}
}

func TestCheckDoesWithoutPermissionToListDeployments(t *testing.T) {
	reader := interceptor.NewClient(newSoundCluster(apis.Report).reader(), interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if _, ok := list.(*appsv1.DeploymentList); ok {
				return errors.New("forbidden")
			}
			return c.List(ctx, list, options...)
		},
	})
	NewWithT(t).Expect(execute(t, reader, "", "check")).To(And(HaveField("Code", exitClean),
		HaveField("Stdout", ContainSubstring("unknown\n  - The running version is not known: listing Deployments: forbidden."))))
}

func TestZonesListsSubnetsPoolsAndNodes(t *testing.T) {
	g := NewWithT(t)
	c := newSoundCluster(apis.Report)
	c.require(awsv1.LabelTopologyZoneID, "use1-az4")
	c.node.Labels = map[string]string{corev1.LabelTopologyZone: "us-east-1f"}
	g.Expect(execute(t, c.reader(), "", "zones").Stdout).To(Equal(`ZONE         ZONE-ID     NODES   SUBNETS               NODEPOOLS
us-east-1a   use1-az4    0       subnet-0a,subnet-1a   main
us-east-1b   use1-az1    0       subnet-0b             <none>
us-east-1f   <unknown>   1       <none>                <none>
`))
	g.Expect(execute(t, fake.NewFakeClient(), "", "zones", "-o", "json").Stdout).To(MatchJSON(`{"apiVersion": "plumbline/v1", "kind": "Zones", "zones": []}`))
}
