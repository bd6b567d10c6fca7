package cloudprovider

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
)

// WithTrueZoneIDs labels claims with the ID of their instance's zone. Upstream takes it from the EC2NodeClass: it is
// missing once the class has lost that zone, and another zone's if the instance type has just one left.
// idOf returns "" for a zone name that it does not know.
func WithTrueZoneIDs(inner cloudprovider.CloudProvider, idOf func(zoneName string) string) cloudprovider.CloudProvider {
	return trueZoneIDs{inner, idOf}
}

type trueZoneIDs struct {
	cloudprovider.CloudProvider
	idOf func(zoneName string) string
}

func (t trueZoneIDs) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	created, err := t.CloudProvider.Create(ctx, claim)
	t.label(ctx, created)
	return created, err
}

func (t trueZoneIDs) Get(ctx context.Context, providerID string) (*karpv1.NodeClaim, error) {
	claim, err := t.CloudProvider.Get(ctx, providerID)
	t.label(ctx, claim)
	return claim, err
}

func (t trueZoneIDs) List(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	claims, err := t.CloudProvider.List(ctx)
	for _, claim := range claims {
		t.label(ctx, claim)
	}
	return claims, err
}

func (t trueZoneIDs) label(ctx context.Context, claim *karpv1.NodeClaim) {
	if claim == nil {
		return
	}
	fallback.Try(ctx, fallback.ZoneIDs, func() {
		if id := t.idOf(claim.Labels[corev1.LabelTopologyZone]); id != "" {
			claim.Labels[awsv1.LabelTopologyZoneID] = id
		}
	})
}
