package plan

import (
	"context"
	"time"

	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// Cluster is where a plan gets its facts.
type Cluster struct {
	Snapshot   *snapshot.Snapshot
	Controller running.Controller
	// InstanceTypes returns what a pool can launch from a class with that status, and Recording what it may leave out.
	InstanceTypes rehearsal.Types
	Recording     func(context.Context) *podcause.Recording
	// Price returns "" for the source of a price that is not known.
	Price func(prices.Offering) (float64, prices.Source)
	// PriceDoubt says why the prices of some types may not be the controller's, or returns "". It may be nil.
	PriceDoubt func([]*cloudprovider.InstanceType) string
	// TypesUnder is InstanceTypes once the named NodeOverlays are stored, or deleted if nil. The notes say what it had to
	// assume. It returns no function if the controller heeds no overlay.
	TypesUnder func(ctx context.Context, changed map[string]*karpv1alpha1.NodeOverlay) (types cluster.TypesFor, notes []string, err error)
	// Limit bounds the real time of each rehearsal. Zero means its default.
	Limit time.Duration
	// Progress is told what a long run is at. It may be nil.
	Progress func(step string)
}

// Change is what is to be applied, what is to be deleted, and the drills.
type Change struct {
	Manifests []Manifest
	// Deletions of a namespaced kind have their namespace.
	Deletions []diagnose.Object
	// Others are the input's objects of OtherKinds. Namespace is for those that name none.
	Others    []Manifest
	Namespace string
	// Unread has a sentence for each document of those kinds that could not be read.
	Unread []string

	// Notes are sentences about the input, from whoever read it.
	Notes []string

	// LoseZone is the name or the ID of a zone that fails, as the user wrote it.
	LoseZone string
	// Scale multiplies the replicas of every Deployment and StatefulSet. Zero means that there is no such drill.
	Scale float64
}
