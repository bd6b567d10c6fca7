package cloudprovider

import (
	"context"
	"time"

	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// recordingTime is how long a claim has to record its instance: as long as upstream gives a node to register.
const recordingTime = 15 * time.Minute

// WithNewInstancesSpared returns two views of a provider. Launch through the first. The second does not list the
// instances that the first has launched while their claims have yet to record them. Give it only to the AWS provider's
// garbage collector: to any other caller, an unlisted instance is a lost one.
//
// That collector terminates an instance that no claim's status names after 30 seconds. Faster launches make a longer
// queue of those writes, so behind a slow API server they would lose instances that upstream's pace would have kept.
func WithNewInstancesSpared(inner cloudprovider.CloudProvider, claims client.Reader) (launcher, collector cloudprovider.CloudProvider) {
	recent := &recentInstances{inner, cache.New(recordingTime, time.Minute)}
	return recent, forCollector{recent, claims}
}

type recentInstances struct {
	cloudprovider.CloudProvider
	// recent holds a launch by its claim's name.
	recent *cache.Cache
}

type launch struct {
	claim      types.UID
	providerID string
}

func (r *recentInstances) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	created, err := r.CloudProvider.Create(ctx, claim)
	if err == nil {
		r.recent.SetDefault(claim.Name, launch{claim.UID, created.Status.ProviderID})
	}
	return created, err
}

type forCollector struct {
	*recentInstances
	claims client.Reader
}

func (f forCollector) List(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	instances, err := f.CloudProvider.List(ctx)
	if err != nil {
		return nil, err
	}
	unrecorded := sets.New[string]()
	for name, item := range f.recent.Items() {
		var claim karpv1.NodeClaim
		if err := f.claims.Get(ctx, client.ObjectKey{Name: name}, &claim); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if made := item.Object.(launch); claim.UID == made.claim && claim.DeletionTimestamp.IsZero() && claim.Status.ProviderID == "" {
			unrecorded.Insert(made.providerID)
		}
	}
	return lo.Reject(instances, func(i *karpv1.NodeClaim, _ int) bool { return unrecorded.Has(i.Status.ProviderID) }), nil
}
