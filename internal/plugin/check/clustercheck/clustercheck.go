// Package clustercheck checks the pools, classes and nodes of a cluster, from what its API server shows.
package clustercheck

import (
	"context"
	"sync"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/plugin/check/swap"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

// Run checks a cluster and fills in the report. recorded says that the catalogue may lack newer instance types.
// It also judges a swap of the controller's image, which rests on the same objects.
func Run(ctx context.Context, reader client.Reader, catalog *instancetypes.Provider, recorded bool, report *findings.Report) (*swap.Report, error) {
	view := snapshot.New(reader)
	fleet, err := view.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	claims, err := view.Claims(ctx)
	if err != nil {
		return nil, err
	}
	subjects := subjectsOf(fleet, claims)
	controller := running.Find(ctx, reader)
	costs := fixCosts{sync.OnceValues(func() (*plan.Estimator, error) { return plan.NewEstimator(ctx, view, controller) }), subjects}

	report.Objects = len(fleet.Classes) + len(fleet.Pools) + len(subjects)
	add := func(kind string, object client.Object, found []check.Finding) {
		for _, finding := range found {
			var cost diagnose.Cost
			if kind == diagnose.KindPool || kind == diagnose.KindClass {
				cost = costs.of(ctx, kind, object, finding)
			}
			report.Add(findings.Finding{Kind: kind, Name: object.GetName(), Finding: finding, Cost: &cost}, check.Ignored(object.GetAnnotations()))
		}
	}
	for _, class := range fleet.Classes {
		add(diagnose.KindClass, class, check.NodeClass(class, fleet.PoolsOf(class), nil))
	}
	for _, pool := range fleet.Pools {
		if provider := apis.OtherProvider(pool); provider != "" {
			report.NotChecked = append(report.NotChecked, findings.OtherPool{Name: pool.Name, Provider: provider})
			continue
		}
		facts := factsOf(ctx, pool, fleet, catalog)
		facts.Recorded, facts.IgnoreMinValues = recorded, controller.BestEffortMinValues
		add(diagnose.KindPool, pool, check.NodePool(ctx, pool, facts))
	}
	for _, subject := range subjects {
		for _, finding := range check.Node(subject) {
			report.Add(findings.Finding{Kind: "Node", Name: subject.Claim.Status.NodeName, Finding: finding, Cost: repairCost(subject)}, check.Ignored(subject.Pool.Annotations))
		}
	}
	// StorageClasses are not Karpenter's, so the check goes on for someone who may not list them.
	var storage storagev1.StorageClassList
	if view.List(ctx, &storage) == nil {
		known := fleet.Zones()
		for _, class := range lo.ToSlicePtr(storage.Items) {
			add("StorageClass", class, check.StorageClass(class, known))
		}
	}
	return swap.Judge(ctx, view, controller, fleet, subjects), nil
}

func factsOf(ctx context.Context, pool *karpv1.NodePool, fleet snapshot.Fleet, catalog *instancetypes.Provider) check.Facts {
	facts := check.Facts{Class: fleet.ClassOf(pool), ClassNames: lo.Map(fleet.Classes, func(class *awsv1.EC2NodeClass, _ int) string { return class.Name })}
	if facts.ClassMissing = facts.Class == nil; !facts.ClassMissing {
		// If the class has no subnets or cannot be resolved, its own findings and conditions say so.
		facts.InstanceTypes, _ = catalog.Suitable(ctx, facts.Class)
		facts.AllInstanceTypes = catalog.Anywhere(ctx, nil)
	}
	return facts
}

// subjectsOf pairs each claim of an EC2 pool with that pool and its node.
func subjectsOf(fleet snapshot.Fleet, claims []*karpv1.NodeClaim) []nodetemplate.Subject {
	return lo.FilterMap(claims, func(claim *karpv1.NodeClaim, _ int) (nodetemplate.Subject, bool) {
		pool := fleet.PoolOf(claim)
		return nodetemplate.Subject{Pool: pool, Claim: claim, Node: fleet.NodeOf(claim)}, pool != nil && apis.ClassName(pool) != ""
	})
}
