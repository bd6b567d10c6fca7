// Package clustercheck checks the pools, classes and nodes of a cluster, from what its API server shows.
package clustercheck

import (
	"context"
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/findings"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/offline"
	"github.com/plumbline/plumbline/internal/snapshot"
	"github.com/plumbline/plumbline/internal/swap"
	"github.com/plumbline/plumbline/pkg/check"
)

const nodeDiverged check.Code = "NodeDiverged"

// Result is what was found in a cluster.
type Result struct {
	// Objects counts pools, classes and nodes.
	Objects  int
	Findings []findings.Finding
	Swap     *swap.Report
}

// Run checks a cluster. recorded says that the catalogue may lack newer instance types.
func Run(ctx context.Context, reader client.Reader, catalog *offline.Provider, recorded bool) (Result, error) {
	fleet, err := snapshot.New(reader).Fleet(ctx)
	if err != nil {
		return Result{}, err
	}
	var claims karpv1.NodeClaimList
	if err := reader.List(ctx, &claims); err != nil {
		return Result{}, snapshot.ListError("NodeClaims", err)
	}
	subjects := subjectsOf(fleet, claims.Items)
	running := swap.FindController(ctx, reader)

	report := Result{Objects: len(fleet.Classes) + len(fleet.Pools) + len(subjects), Swap: swap.Judge(ctx, reader, running, fleet, subjects)}
	add := func(kind, name string, found []check.Finding) {
		for _, finding := range found {
			report.Findings = append(report.Findings, findings.Finding{Kind: kind, Name: name, Finding: finding})
		}
	}
	for _, class := range fleet.Classes {
		add("EC2NodeClass", class.Name, check.NodeClass(class, fleet.PoolsOf(class), nil))
	}
	for _, pool := range fleet.Pools {
		facts := check.Facts{Class: fleet.ClassOf(pool), Recorded: recorded, IgnoreMinValues: running.BestEffortMinValues}
		facts.ClassMissing = facts.Class == nil
		if !facts.ClassMissing {
			// If the class has no subnets or cannot be resolved, its own findings and conditions say so.
			facts.InstanceTypes, _ = catalog.Suitable(ctx, facts.Class)
		}
		add("NodePool", pool.Name, check.NodePool(ctx, pool, facts))
	}
	for _, subject := range subjects {
		add("Node", subject.Claim.Status.NodeName, divergence(subject))
	}
	return report, nil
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
	differences := nodetemplate.Differences(s.Claim, s.Node)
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
