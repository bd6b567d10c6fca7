package drift_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
)

func hashes(pool, class string) map[string]string {
	return map[string]string{karpv1.NodePoolHashAnnotationKey: pool, karpv1.NodePoolHashVersionAnnotationKey: "v",
		awsv1.AnnotationEC2NodeClassHash: class, awsv1.AnnotationEC2NodeClassHashVersion: "v"}
}

func TestEveryCauseIsFoundWhereKarpenterRecordsTheFirst(t *testing.T) {
	g, ctx, oracle := NewWithT(t), instancetypes.WithDefaults(t.Context()), drift.NewOracle()
	pool, class, claim := &karpv1.NodePool{}, &awsv1.EC2NodeClass{}, &karpv1.NodeClaim{}
	pool.Annotations, class.Annotations, claim.Annotations = hashes("1", ""), hashes("", "1"), hashes("1", "1")
	claim.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "main"}
	pool.Spec.Template.Spec.NodeClassRef = claim.Spec.NodeClassRef
	claim.Labels = map[string]string{karpv1.NodePoolLabelKey: "main", corev1.LabelTopologyZone: "a", corev1.LabelArchStable: "arm64", awsv1.LabelCapacityReservationID: "cr-1"}
	claim.Status = karpv1.NodeClaimStatus{ProviderID: "aws:///a/i-1", ImageID: "ami-1"}
	class.Status = awsv1.EC2NodeClassStatus{Subnets: []awsv1.Subnet{{ID: "subnet-a", Zone: "a"}}, SecurityGroups: []awsv1.SecurityGroup{{ID: "sg-1"}},
		AMIs: []awsv1.AMI{{ID: "ami-1"}}, CapacityReservations: []awsv1.CapacityReservation{{ID: "cr-1"}}}
	g.Expect(oracle.Today(ctx, pool, class, claim)).To(BeEmpty())

	machine := drift.MachineOf(claim, class)
	pool.Annotations, class.Annotations = hashes("2", ""), hashes("", "2")
	pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
		{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{"a", "b"}},
		{Key: "beta.kubernetes.io/arch", Operator: corev1.NodeSelectorOpIn, Values: []string{"amd64"}},
		{Key: "team", Operator: corev1.NodeSelectorOpExists},
	}
	class.Status = awsv1.EC2NodeClassStatus{Subnets: []awsv1.Subnet{{ID: "subnet-b"}}, SecurityGroups: []awsv1.SecurityGroup{{ID: "sg-2"}}, AMIs: []awsv1.AMI{{ID: "ami-2"}}}
	given := []any{pool.DeepCopy(), class.DeepCopy(), claim.DeepCopy()}
	g.Expect(oracle.Causes(ctx, drift.Subject{Pool: pool, Class: class, Claim: claim, Machine: machine})).To(Equal([]drift.Finding{
		{Cause: drift.PoolHash}, {Cause: drift.Requirements, Label: corev1.LabelArchStable}, {Cause: drift.Requirements, Label: "team"},
		{Cause: drift.ClassHash}, {Cause: drift.Image}, {Cause: drift.SecurityGroups}, {Cause: drift.Subnet}, {Cause: drift.Reservation}}))
	g.Expect([]any{pool, class, claim}).To(Equal(given))
}

// This fails if upstream stops joining the parts of the hash with XOR.
func TestAClassHashIsForetoldWithoutTheCABundle(t *testing.T) {
	bundle := new("the cluster's own")
	before := &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{Role: "nodes"}}
	before.Annotations = map[string]string{awsv1.AnnotationEC2NodeClassHash: before.Hash(bundle)}
	after := before.DeepCopy()
	after.Spec.Tags, after.Spec.AMIFamily = map[string]string{"owner": "me"}, new("AL2023")
	NewWithT(t).Expect(drift.ClassHashAfter(before, after)).To(Equal(after.Hash(bundle)))
}
