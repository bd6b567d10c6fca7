// Package clustercheck checks the pools, classes and nodes of a cluster, from what its API server shows.
package clustercheck

import (
	"context"
	"fmt"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/findings"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/offline"
	"github.com/plumbline/plumbline/internal/snapshot"
	"github.com/plumbline/plumbline/internal/storagecheck"
	"github.com/plumbline/plumbline/internal/swap"
	"github.com/plumbline/plumbline/internal/zones"
	"github.com/plumbline/plumbline/pkg/check"
)

const nodeDiverged check.Code = "NodeDiverged"

// Run checks a cluster and fills in the report. recorded says that the catalogue may lack newer instance types.
// It also judges a swap of the controller's image, which rests on the same objects.
func Run(ctx context.Context, reader client.Reader, catalog *offline.Provider, recorded bool, report *findings.Report) (*swap.Report, error) {
	view := snapshot.New(reader)
	fleet, err := view.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	var claims karpv1.NodeClaimList
	if err := view.List(ctx, &claims); err != nil {
		return nil, snapshot.ListError("NodeClaims", err)
	}
	subjects := subjectsOf(fleet, claims.Items)
	running := swap.FindController(ctx, reader)

	report.Objects = len(fleet.Classes) + len(fleet.Pools) + len(subjects)
	add := func(kind, name string, owner client.Object, found []check.Finding) {
		for _, finding := range found {
			report.Add(findings.Finding{Kind: kind, Name: name, Finding: finding}, apis.IgnoredChecks(owner.GetAnnotations()))
		}
	}
	for _, class := range fleet.Classes {
		add("EC2NodeClass", class.Name, class, check.NodeClass(class, fleet.PoolsOf(class), nil))
	}
	for _, pool := range fleet.Pools {
		if provider := apis.OtherProvider(pool); provider != "" {
			report.NotChecked = append(report.NotChecked, findings.OtherPool{Name: pool.Name, Provider: provider})
			continue
		}
		facts := factsOf(ctx, pool, fleet, catalog)
		facts.Recorded, facts.IgnoreMinValues = recorded, running.BestEffortMinValues
		add("NodePool", pool.Name, pool, check.NodePool(ctx, pool, facts))
	}
	for _, subject := range subjects {
		add("Node", subject.Claim.Status.NodeName, subject.Pool, divergence(subject))
	}
	// StorageClasses are not Karpenter's, so the check goes on for someone who may not list them.
	var storage storagev1.StorageClassList
	if view.List(ctx, &storage) == nil {
		known := zonesOf(fleet)
		for _, class := range lo.ToSlicePtr(storage.Items) {
			add("StorageClass", class.Name, class, storagecheck.StorageClass(class, known))
		}
	}
	return swap.Judge(ctx, reader, running, fleet, subjects), nil
}

func factsOf(ctx context.Context, pool *karpv1.NodePool, fleet snapshot.Fleet, catalog *offline.Provider) check.Facts {
	facts := check.Facts{Class: fleet.ClassOf(pool), ClassNames: lo.Map(fleet.Classes, func(class *awsv1.EC2NodeClass, _ int) string { return class.Name })}
	if facts.ClassMissing = facts.Class == nil; !facts.ClassMissing {
		// If the class has no subnets or cannot be resolved, its own findings and conditions say so.
		facts.InstanceTypes, _ = catalog.Suitable(ctx, facts.Class)
		facts.AllInstanceTypes = catalog.Anywhere(ctx, nil)
	}
	return facts
}

func zonesOf(fleet snapshot.Fleet) zones.Map {
	known := zones.Map{}
	for _, class := range fleet.Classes {
		known.LearnClass(class)
	}
	for _, node := range fleet.Nodes {
		known.LearnLabels(node.Labels)
	}
	return known
}

// subjectsOf pairs each claim of an EC2 pool with that pool and its node.
func subjectsOf(fleet snapshot.Fleet, claims []karpv1.NodeClaim) []nodetemplate.Subject {
	pools := lo.KeyBy(fleet.Pools, func(pool *karpv1.NodePool) string { return pool.Name })
	nodes := lo.KeyBy(fleet.Nodes, func(node *corev1.Node) string { return node.Name })
	return lo.FilterMap(lo.ToSlicePtr(claims), func(claim *karpv1.NodeClaim, _ int) (nodetemplate.Subject, bool) {
		pool := pools[claim.Labels[karpv1.NodePoolLabelKey]]
		return nodetemplate.Subject{Pool: pool, Claim: claim, Node: nodes[claim.Status.NodeName]}, pool != nil && check.ClassName(pool) != ""
	})
}

func divergence(s nodetemplate.Subject) []check.Finding {
	differences := nodetemplate.Divergence(s)
	if len(differences) == 0 {
		return nil
	}
	fix := "Put them back with kubectl label or kubectl taint, or replace the node."
	if mode, _ := apis.SyncModeOf(s.Pool); mode == apis.Report {
		fix += fmt.Sprintf(" Plumbline puts them back itself if the NodePool is annotated %s=%s.", apis.TemplateSyncAnnotation, apis.Repair)
	}
	if lo.SomeBy(differences, nodetemplate.Difference.Evicts) {
		fix = "Drain or replace the node: adding a NoExecute taint evicts pods regardless of their disruption budgets."
	}
	return []check.Finding{{
		Severity: check.Error, Code: nodeDiverged, Fix: fix,
		Problem: fmt.Sprintf("It differs from NodePool %s: %s.", s.Pool.Name,
			strings.Join(lo.Map(differences, func(d nodetemplate.Difference, _ int) string { return d.String() }), "; ")),
	}}
}
