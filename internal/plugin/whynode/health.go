package whynode

import (
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/history"
)

// This file is about nodes that do not join, or have stopped answering.

// blameClass is for an instance that has not joined, if its class shows why.
func (c *cluster) blameClass(m *fleetNode, a *Answer) {
	class := c.fleet.ClassOfClaim(m.Claim)
	if class == nil || m.Node != nil || a.Reasons[0].Cause != nodecause.Registration {
		return
	}
	fromClassAsItIs := func(other *fleetNode) bool {
		return other.Claim != nil && c.fleet.ClassOfClaim(other.Claim) == class &&
			other.Claim.Annotations[awsv1.AnnotationEC2NodeClassHash] == class.Annotations[awsv1.AnnotationEC2NodeClassHash]
	}
	if !fromClassAsItIs(m) || slices.ContainsFunc(c.fleetNodes, func(other *fleetNode) bool { return other.Node != nil && fromClassAsItIs(other) }) {
		return
	}
	// What is only likely can wait until the node is overdue.
	fault := podcause.BootFaultOf(class)
	if fault == nil || !fault.Certain && !a.Reasons[0].Fault {
		return
	}
	message := "The likely cause: " + fault.Statement + "."
	if fault.Certain {
		a.Summary, message = "It will not come up.", strings.ToUpper(fault.Statement[:1])+fault.Statement[1:]+". Its instances start and never join."
	}
	a.prepend(nodecause.Reason{Cause: nodecause.Registration, Source: fault.Source, Message: message, Fault: true})
	a.Fixes = []Fix{{Fix: fault.Fix, Reasons: []int{0}}}
}

// noteNotReady is for a node that stays, though it has stopped being Ready.
func (c *cluster) noteNotReady(m *fleetNode, a *Answer) {
	if a.Verdict != Keep || a.State != nodecause.Running || m.Node == nil || c.Problem() != "" {
		return
	}
	ready := nodeutils.GetCondition(m.Node, corev1.NodeReady)
	if ready.Status != corev1.ConditionFalse && ready.Status != corev1.ConditionUnknown {
		return
	}
	repair, fix := "Karpenter replaces a node for that only if its gate NodeRepair is on.", "Delete NodeClaim "+m.Claim.Name+", or turn the gate on."
	if on, _ := c.Controller.Gate("NodeRepair"); on {
		repair, fix = "Karpenter's node repair waits for a time first, and holds back while many nodes are unhealthy.", "To have it go now, delete NodeClaim "+m.Claim.Name+"."
	}
	a.Summary = "It is not Ready, and stays."
	a.prepend(nodecause.Reason{Cause: nodecause.NotReady, Source: diagnose.Node(m.Node.Name).At("status.conditions[Ready]"), Fix: fix,
		Message: strings.Join(strings.Fields(fmt.Sprintf("The Node stopped being Ready %s. %s %s Meanwhile it uses up part of its pool's budgets.",
			c.Ago(ready.LastTransitionTime.Time), history.Brief(ready.Message), repair)), " ")})
}
