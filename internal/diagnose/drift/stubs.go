package drift

import (
	"context"
	"errors"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/placementgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// The types here answer upstream's questions about Kubernetes and EC2 from one Subject. Their embedded interfaces are
// nil: if upstream's drift code comes to ask anything else, this package's tests panic.

type subjectClient struct {
	client.Client
	subject *Subject
}

func (c subjectClient) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	switch into := into.(type) {
	case *karpv1.NodePool:
		*into = *c.subject.Pool
		return nil
	case *awsv1.EC2NodeClass:
		if c.subject.Class != nil {
			*into = *c.subject.Class
			return nil
		}
	}
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

type subjectTypes struct {
	instancetype.Provider
	subject *Subject
}

// List returns the claim's own type. Its labels hold all that an image's requirements ask about, so this serves for
// types that no catalogue of ours has.
func (t subjectTypes) List(context.Context, instancetype.NodeClass) ([]*cloudprovider.InstanceType, error) {
	if len(t.subject.Class.Status.Subnets) == 0 {
		return nil, errors.New("no subnets found")
	}
	labels := t.subject.Claim.Labels
	return []*cloudprovider.InstanceType{{Name: labels[corev1.LabelInstanceTypeStable], Requirements: scheduling.NewLabelRequirements(labels)}}, nil
}

type subjectInstances struct {
	instance.Provider
	subject *Subject
}

func (i subjectInstances) Get(context.Context, string, ...instance.Options) (*instance.Instance, error) {
	found := &instance.Instance{SubnetID: i.subject.Machine.SubnetID, SecurityGroupIDs: i.subject.Machine.SecurityGroupIDs}
	if id := i.subject.Claim.Labels[awsv1.LabelCapacityReservationID]; id != "" {
		found.CapacityReservationDetails = &instance.CapacityReservationDetails{ID: id}
	}
	return found, nil
}

// subjectPlacement always agrees with the claim. The selector is part of the class's hash, so an edit of it is found.
type subjectPlacement struct{ subject *Subject }

func (p subjectPlacement) Get(context.Context, placementgroup.NodeClass) (*placementgroup.PlacementGroup, error) {
	return &placementgroup.PlacementGroup{ID: p.subject.Claim.Labels[awsv1.LabelPlacementGroupID]}, nil
}
