package whypod

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// Facts gives the explainer a picture's objects, instance types and time.
func Facts(ctx context.Context, picture *cluster.Picture, state *state.Cluster) (podcause.Cluster, error) {
	if _, err := picture.Types(ctx); err != nil {
		return podcause.Cluster{}, err
	}
	fleet, err := picture.Fleet(ctx)
	return podcause.Cluster{
		Client: picture.Snapshot, State: state, Recording: Recording(ctx, picture), Clock: picture.Clock, Stopwatch: clock.RealClock{},
		ZoneIDTopology: picture.Controller.AssumedZoneIDTopology(),
		InstanceTypes: func(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
			return picture.InStock(ctx, actual(fleet, pool), fleet.ClassOf(pool))
		},
		Obstacle: func(_ context.Context, _ *awsv1.EC2NodeClass, _ *cloudprovider.InstanceType, o *cloudprovider.Offering) podcause.Obstacle {
			switch {
			case picture.Refused(o):
				return podcause.Obstacle{Kind: podcause.ObstacleRefused}
			case picture.InClosedZone(o):
				return podcause.Obstacle{Kind: podcause.ObstacleZoneClosed}
			case o.Price == 0:
				return podcause.Obstacle{Kind: podcause.ObstacleNoPrice}
			}
			return podcause.Obstacle{Kind: podcause.ObstacleIncompatible}
		},
	}, err
}

// actual undoes the explainer's removal of a pool's labels, by which a NodeOverlay may select it.
func actual(fleet snapshot.Fleet, pool *karpv1.NodePool) *karpv1.NodePool {
	return lo.FindOrElse(fleet.Pools, pool, func(p *karpv1.NodePool) bool { return p.Name == pool.Name })
}

// Recording says which of EC2's instance types the picture may lack.
func Recording(ctx context.Context, picture *cluster.Picture) *podcause.Recording {
	missing, exact := picture.MissingTypes(ctx)
	return &podcause.Recording{Missing: missing, Exact: exact}
}
