package node_test

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
	"github.com/plumbline/plumbline/internal/upstream"
)

type scene struct {
	*Fleet
	Machine
	pool *karpv1.NodePool
}

func newScene() scene {
	s := scene{Fleet: New(Catalog())}
	s.EditClass(func(spec *awsv1.EC2NodeClassSpec) {
		spec.Tags, spec.UserData = map[string]string{"team": "a"}, new("password=s3cret")
	})
	s.pool = s.Pool("main")
	s.pool.Spec.Template.ObjectMeta = karpv1.ObjectMeta{Labels: map[string]string{"team": "a"}, Annotations: map[string]string{"owner": "ops"}}
	s.Machine = s.Fleet.Node(s.pool, "a", "m5.large", Zones[0])
	return s
}

func (s scene) record() {
	s.Claim.Annotations[apis.ClassRecordAnnotation] = nodecause.RecordOf(s.Class, s.Claim.Annotations[awsv1.AnnotationEC2NodeClassHash]).String()
}

func (s scene) subject(pods ...*corev1.Pod) nodecause.Subject {
	return nodecause.Subject{Claim: s.Claim, Pool: s.pool, Node: s.Machine.Node, Pods: pods, Now: time.Now()}
}

func retag(spec *awsv1.EC2NodeClassSpec) { spec.Tags["team"] = "b" }

func TestDrift(t *testing.T) {
	for name, c := range map[string]struct {
		marked cloudprovider.DriftReason
		change func(scene)
		want   string
	}{
		"two recorded fields": {drift.ClassHash, func(s scene) {
			s.record()
			s.EditClass(func(spec *awsv1.EC2NodeClassSpec) { retag(spec); spec.UserData = nil })
		}, `^EC2NodeClass main changed in spec.tags, spec.userData\.$`},
		"the family of an alias": {drift.ClassHash, func(s scene) {
			s.record()
			s.EditClass(func(spec *awsv1.EC2NodeClassSpec) { spec.AMISelectorTerms[0].Alias = "bottlerocket@latest" })
		}, `changed in spec.amiSelectorTerms\.$`},
		"a rotated CA": {drift.ClassHash, func(s scene) {
			s.record()
			s.Class.Annotations[awsv1.AnnotationEC2NodeClassHash] = s.Class.Hash(new("new"))
		}, "^No field .* CA bundle"},
		"a record of another hash": {drift.ClassHash, func(s scene) {
			s.Claim.Annotations[apis.ClassRecordAnnotation] = nodecause.RecordOf(s.Class, "1").String()
			s.EditClass(retag)
		}, "the field is not known"},
		"no record, a new tag":   {drift.ClassHash, func(s scene) { s.EditClass(func(spec *awsv1.EC2NodeClassSpec) { spec.Tags["cost"] = "1" }) }, `changed in spec.tags.cost\.$`},
		"no record, a new field": {drift.ClassHash, func(s scene) { s.EditClass(func(spec *awsv1.EC2NodeClassSpec) { spec.DetailedMonitoring = new(true) }) }, `changed in spec.detailedMonitoring\.$`},
		"no record, a late writer": {drift.ClassHash, func(s scene) {
			s.EditClass(retag)
			s.Class.ManagedFields = []metav1.ManagedFieldsEntry{
				{Time: new(metav1.Unix(0, 0)), FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:role":{}}}`)},
				{Time: new(metav1.Now()), FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:tags":{"f:team":{}},"f:subnetSelectorTerms":{}}}`)},
			}
		}, "writers since the launch own spec.tags: the change is among these"},
		"the template": {drift.PoolHash, func(s scene) {
			s.pool.Spec.Template.Labels, s.pool.Spec.Template.Spec.Taints = nil, templatetest.Taints("new:NoSchedule")
			s.pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("1h")
		}, `^NodePool main changed in spec.template.metadata.labels.team, spec.template.spec.taints\[new:NoSchedule], spec.template.spec.expireAfter\.$`},
		"a requirement": {drift.Requirements, func(s scene) { s.pool.Spec.Template.Spec.Requirements[1].Values = []string{"c5"} },
			`^spec.template.spec.requirements\[1] of NodePool main is karpenter.k8s.aws/instance-family In \[c5], and the node has m5\.$`},
		"the image": {drift.Image, func(s scene) {
			s.Class.Status.AMIs = []awsv1.AMI{
				{ID: "ami-arm", Requirements: []corev1.NodeSelectorRequirement{{Key: corev1.LabelArchStable, Operator: "In", Values: []string{"arm64"}}}}, {ID: "ami-new", Name: "v2"}}
		}, `image ami-old, .* now selects ami-new \(v2\)\.$`},
		"the subnet":      {drift.Subnet, func(s scene) { s.Class.Status.Subnets = s.Class.Status.Subnets[1:] }, `in us-east-1a, .*subnetSelectorTerms .* selects subnet-1`},
		"security groups": {drift.SecurityGroups, func(scene) {}, `securityGroupSelectorTerms .* selects sg-1\.$`},
		"two causes":      {drift.Image, func(s scene) { s.Class.Status.AMIs[0].ID = "ami-new"; s.record(); s.EditClass(retag) }, `^The node runs .*spec.tags\.$`},
		"taken back":      {drift.ClassHash, func(scene) {}, "marked the claim with NodeClassDrift, which .* do not show now"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			c.change(s)
			s.Drift(c.marked)
			reasons := nodecause.Drift(instancetypes.WithDefaults(t.Context()), drift.NewOracle(), templatetest.Rehash(s.pool), s.Class, s.Claim)
			NewWithT(t).Expect(nodecause.Sentences(reasons)).To(And(MatchRegexp(c.want), Not(ContainSubstring("s3cret"))))
		})
	}
}

func TestTheRecordIsSmallAndKeepsUserDataSecret(t *testing.T) {
	g, class := NewWithT(t), newScene().Class
	record := nodecause.RecordOf(class, "18446744073709551615")
	g.Expect(record.Fields).To(And(HaveLen(4), HaveKeyWithValue("userData", MatchRegexp(`^[0-9a-f]{4}$`))))
	for field := range reflect.TypeFor[awsv1.EC2NodeClassSpec]().Fields() {
		record.Fields[field.Name] = record.Fields["tags"]
	}
	g.Expect(len(record.String())).To(BeNumerically("<", 1024), "with every field set")
}

// Claims keep their digests for life, and the plugin reads those of every line. If this fails and upstream's hash version is the same, the record needs a new version.
func TestTheRecordIsStable(t *testing.T) {
	class := newScene().Class
	NewWithT(t).Expect(upstream.SetKubeletFields(class, map[string]any{"maxPods": 20, "evictionSoftGracePeriod": map[string]any{"memory.available": "1m"}})).To(Succeed())
	NewWithT(t).Expect(nodecause.RecordOf(class, "1").String()).To(Equal(
		`{"version":1,"hash":"1","fields":{"amiFamily":"091e62f9","kubelet":"34bb2e8d","role":"876d1ea6","tags":"e5743d63","userData":"cd82"}}`))
}

func TestDrain(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.Claim.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-time.Hour)))
	s.Machine.Node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
	pods := lo.Map([]string{"db", "job", "slow", "next", "done", "agent"}, func(name string, _ int) *corev1.Pod { return s.Pod(s.Machine, name) })
	s.Budget("db", "db", 0)
	pods[1].Annotations[karpv1.DoNotDisruptAnnotationKey], pods[2].DeletionTimestamp = "true", new(metav1.NewTime(time.Now().Add(10*time.Minute)))
	pods[4].Status.Phase, pods[5].Spec.Tolerations = corev1.PodSucceeded, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	budgets := lo.Must(pdb.NewLimits(t.Context(), snapshot.Of(s.Objects...)))
	volumes := []*storagev1.VolumeAttachment{{Spec: storagev1.VolumeAttachmentSpec{Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("data")}}}, {}}
	drain := func(volumes []*storagev1.VolumeAttachment, pods ...*corev1.Pod) []string {
		return lo.Map(nodecause.Drain(s.subject(pods...), budgets, volumes), func(r nodecause.Reason, _ int) string { return fmt.Sprint(r.Fault, " ", r.Message) })
	}
	g.Expect(drain(volumes, pods...)).To(HaveExactElements("true PodDisruptionBudget shop/db allows no eviction of pod shop/db.", "true Pod shop/job has karpenter.sh/do-not-disrupt.",
		HavePrefix("false Pod shop/slow is shutting down, and is killed in 9m"), HavePrefix("false Pod shop/next has yet to be evicted"), "false PersistentVolume data is still attached."))
	g.Expect(drain(volumes)).To(ConsistOf("true PersistentVolume data is still attached."))
	s.Machine.Node.DeletionTimestamp, s.Machine.Node.Finalizers = s.Claim.DeletionTimestamp, []string{"example.com/hold"}
	g.Expect(drain(nil)).To(ConsistOf("true Node a has the finalizer example.com/hold."))

	s.Claim.Spec.TerminationGracePeriod = &metav1.Duration{Duration: 90 * time.Minute}
	g.Expect(s.subject().GracePeriod()).To(HavePrefix("Its grace period ends in 29m"))
	g.Expect(drain(nil, pods[0])).To(ConsistOf(HavePrefix("false PodDisruptionBudget")), "waiting helps")
}

func TestStartupListsAllThatANodeWaitsFor(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.Claim.StatusConditions().SetUnknown(karpv1.ConditionTypeInitialized)
	s.Claim.Spec.StartupTaints, s.Claim.Spec.Resources.Requests = templatetest.Taints("gone:NoSchedule", "cni:NoSchedule"), templatetest.Resources("cpu=1", "nvidia.com/gpu=1")
	s.Machine.Node.Spec.Taints, s.Machine.Node.Status.Conditions = templatetest.Taints("cni:NoSchedule", "own:NoSchedule"), nil
	g.Expect(s.subject().State()).To(Equal(nodecause.Starting))
	g.Expect(nodecause.Startup(s.subject())).To(And(HaveEach(HaveField("Fault", true)), HaveExactElements(
		HaveField("Cause", nodecause.NotReady), HaveField("Field", "spec.startupTaints[1]"), HaveField("Field", "spec.resources.requests[nvidia.com/gpu]"))))
}

func TestWhyRemoved(t *testing.T) {
	by := func(controller, warning string) nodecause.Deletion {
		return nodecause.Deletion{Witnessed: true, ByKarpenter: true, Controller: controller, Warning: warning}
	}
	for _, c := range []struct {
		deletion               nodecause.Deletion
		chosenFor, expireAfter string
		want                   nodecause.Removal
	}{
		{by("disruption.queue", ""), "Underutilized", "1h", nodecause.RemovedConsolidated},
		{by("disruption.queue", ""), "Unhealthy", "Never", nodecause.RemovedRepaired},
		{by("interruption", "SpotInterrupted"), "Drifted", "Never", nodecause.RemovedSpotInterrupted},
		{by("interruption", "InstanceUnhealthy"), "", "Never", nodecause.RemovedInterrupted},
		{by("interruption.instancestatus", "InstanceUnhealthy"), "", "Never", nodecause.RemovedRepaired},
		{by("nodeclaim.garbagecollection", ""), "", "Never", nodecause.RemovedInstanceGone},
		{by("", ""), "", "Never", nodecause.RemovedManually},
		{nodecause.Deletion{Witnessed: true, ByKarpenter: true, NodeDown: true}, "", "Never", nodecause.RemovedUnknown},
		{by("a.new.controller", ""), "", "Never", nodecause.RemovedUnknown},
		{nodecause.Deletion{Witnessed: true}, "Drifted", "Never", nodecause.RemovedManually},
		{nodecause.Deletion{Witnessed: true, PoolGone: true}, "", "Never", nodecause.RemovedPoolDeleted},
		{nodecause.Deletion{}, "Empty", "Never", nodecause.RemovedEmpty},
		{nodecause.Deletion{}, "", "1h", nodecause.RemovedExpired},
		{nodecause.Deletion{}, "", "100h", nodecause.RemovedUnknown},
	} {
		claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(time.Now().Add(-2 * time.Hour))}}
		claim.Spec.ExpireAfter = karpv1.MustParseNillableDuration(c.expireAfter)
		if c.chosenFor != "" {
			claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, c.chosenFor, c.chosenFor)
		}
		removal, _ := nodecause.WhyRemoved(claim, c.deletion, time.Now())
		NewWithT(t).Expect(removal).To(Equal(c.want), "%+v", c)
	}
}
