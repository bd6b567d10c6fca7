package drift

import (
	"context"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Unseen stands for a subnet, a security group or an image that the cluster does not show.
const Unseen = "unseen"

// Machine is what EC2 knows of an instance, and its claim does not record.
type Machine struct {
	SubnetID         string
	SecurityGroupIDs []string
}

// MachineOf works the machine out from its class: until Karpenter marks a claim, its instance is as the class's status
// says. The subnet is the first of PossibleSubnets. What cannot be in the status is Unseen.
func MachineOf(claim *karpv1.NodeClaim, class *awsv1.EC2NodeClass) Machine {
	machine := Machine{SubnetID: lo.FirstOr(PossibleSubnets(claim, class), Unseen), SecurityGroupIDs: []string{Unseen}}
	if class != nil && len(class.Status.SecurityGroups) > 0 && Recorded(claim) != SecurityGroups {
		machine.SecurityGroupIDs = securityGroupIDs(class)
	}
	return machine
}

// PossibleSubnets are those of the class's status that the instance may be in: the ones in its zone.
func PossibleSubnets(claim *karpv1.NodeClaim, class *awsv1.EC2NodeClass) []string {
	if class == nil || Recorded(claim) == Subnet {
		return nil
	}
	zone := claim.Labels[corev1.LabelTopologyZone]
	return slices.Sorted(slices.Values(lo.FilterMap(class.Status.Subnets, func(s awsv1.Subnet, _ int) (string, bool) {
		return s.ID, zone == "" || s.Zone == zone
	})))
}

func securityGroupIDs(class *awsv1.EC2NodeClass) []string {
	return lo.Map(class.Status.SecurityGroups, func(group awsv1.SecurityGroup, _ int) string { return group.ID })
}

// Today returns the causes of a launched claim's drift as the cluster stands. class may be nil.
// A cause that Karpenter has recorded and the oracle cannot find, such as InstanceTypeNotFound, is not among them.
func (o *Oracle) Today(ctx context.Context, pool *karpv1.NodePool, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) ([]Finding, error) {
	subject := Subject{Pool: pool, Class: class, Claim: claim, Machine: MachineOf(claim, class)}
	// Only the mark shows that the controller heeds max-age.
	if Recorded(claim) == MaxAge {
		subject.Now = time.Now()
	}
	return o.Causes(ctx, subject)
}
