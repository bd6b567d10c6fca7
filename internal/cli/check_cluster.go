package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/filecheck"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/offline"
	"github.com/plumbline/plumbline/pkg/check"
)

const nodeDiverged check.Code = "NodeDiverged"

func (a *app) checkCluster(ctx context.Context, catalog *offline.Provider, recorded bool) (checkReport, error) {
	reader, err := a.cluster()
	if err != nil {
		return checkReport{}, fmt.Errorf("%w; to check files with no cluster, pass -f", err)
	}
	in, err := readInventory(ctx, reader)
	if err != nil {
		return checkReport{}, err
	}
	var claims karpv1.NodeClaimList
	if err := reader.List(ctx, &claims); err != nil {
		return checkReport{}, listError("NodeClaims", err)
	}
	subjects := in.subjects(claims.Items)
	running := findController(ctx, reader)

	report := checkReport{Objects: len(in.classes) + len(in.pools) + len(subjects), Swap: judgeSwap(ctx, reader, running, in, subjects)}
	add := func(kind, name string, findings []check.Finding) {
		for _, finding := range findings {
			report.Findings = append(report.Findings, filecheck.Finding{Kind: kind, Name: name, Finding: finding})
		}
	}
	for _, class := range in.classes {
		add("EC2NodeClass", class.Name, check.NodeClass(class, in.poolsOf(class), nil))
	}
	for _, pool := range in.pools {
		facts := check.Facts{Class: in.classOf(pool), Recorded: recorded, IgnoreMinValues: running.bestEffortMinValues}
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

// subjects pairs each claim of an EC2 pool with that pool and its node.
func (in inventory) subjects(claims []karpv1.NodeClaim) []nodetemplate.Subject {
	pools := lo.KeyBy(in.pools, func(pool *karpv1.NodePool) string { return pool.Name })
	nodes := lo.KeyBy(in.nodes, func(node *corev1.Node) string { return node.Name })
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
