// Package clustercheck checks the pools, classes and nodes of a cluster, from what its API server shows.
package clustercheck

import (
	"context"
	"fmt"
	"sync"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster"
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

// Run checks a cluster and fills in the report. It also judges a swap of the controller's image, which rests on the same objects.
// stored is nil unless the picture is from a file, and then is what [FromPrivateFields] found before that was redacted.
func Run(ctx context.Context, picture *cluster.Picture, stored map[string][]check.Finding, report *findings.Report) (*swap.Report, error) {
	view, controller := picture.Snapshot, picture.Controller
	fleet, err := view.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	claims, err := view.Claims(ctx)
	if err != nil {
		return nil, err
	}
	if stored == nil {
		stored = FromPrivateFields(ctx, fleet)
	}
	subjects := subjectsOf(fleet, claims)
	catalog, err := picture.Types(ctx)
	if err != nil {
		return nil, err
	}
	missing, exact := picture.MissingTypes(ctx)
	costs := fixCosts{sync.OnceValues(func() (*plan.Estimator, error) { return plan.NewEstimator(ctx, view, controller) }), subjects}

	report.Objects = len(fleet.Classes) + len(fleet.Pools) + len(subjects)
	if problem := picture.Problem(); problem != "" {
		report.Add(findings.Finding{Kind: "Deployment", Name: controller.Deployment,
			Finding: check.Finding{Severity: check.Error, Code: check.ControllerDown, Problem: problem, Fix: running.Remedy}}, nil)
	}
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
		add(diagnose.KindClass, class, stored[diagnose.KindClass+"/"+class.Name])
	}
	for _, pool := range fleet.Pools {
		if provider := apis.OtherProvider(pool); provider != "" {
			report.NotChecked = append(report.NotChecked, findings.OtherPool{Name: pool.Name, Provider: provider})
			continue
		}
		facts := factsOf(ctx, pool, fleet, catalog)
		facts.Recorded, facts.IgnoreMinValues = !exact || len(missing) > 0, controller.BestEffortMinValues
		add(diagnose.KindPool, pool, append(lo.Reject(check.NodePool(ctx, pool, facts), isFromAnnotations), stored[diagnose.KindPool+"/"+pool.Name]...))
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
	for _, bad := range view.Unusable(&karpv1.NodePool{}, &awsv1.EC2NodeClass{}) {
		report.Add(findings.Finding{Kind: bad.Kind, Name: bad.Name, Finding: check.Finding{Severity: check.Error, Code: "Invalid",
			Problem: fmt.Sprintf("Karpenter cannot use it: %v.", bad.Cause), Fix: "Correct that value. Nothing else in the object was checked."}}, nil)
	}
	return swap.Judge(ctx, view, controller, fleet, subjects), nil
}

// FromPrivateFields runs the checks that read what a snapshot leaves out: user data, and others' annotations.
// The findings are by KIND/NAME.
func FromPrivateFields(ctx context.Context, fleet snapshot.Fleet) map[string][]check.Finding {
	found := map[string][]check.Finding{}
	for _, class := range fleet.Classes {
		found[diagnose.KindClass+"/"+class.Name] = check.NodeClass(class, fleet.PoolsOf(class), nil)
	}
	for _, pool := range fleet.Pools {
		found[diagnose.KindPool+"/"+pool.Name] = lo.Filter(check.NodePool(ctx, pool, check.Facts{}), isFromAnnotations)
	}
	return found
}

func isFromAnnotations(finding check.Finding, _ int) bool {
	return finding.Code == check.Annotation || finding.Code == check.Misplaced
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
