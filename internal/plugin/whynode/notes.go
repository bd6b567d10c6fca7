package whynode

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/holds"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// This file adds to an answer what matters about a node, though it has no part in Karpenter's next step.

// nearExpiry is how soon a node must expire for that to matter more than what it costs.
const nearExpiry = time.Hour

// noteExpiry puts an expiry that is near first, and drops the owner's choices, which are about a node that lasts.
func (c *cluster) noteExpiry(a *Answer) {
	if a.Expiry == nil || a.Verdict != Keep || a.State != nodecause.Running || a.Stuck || a.Expiry.Until.Sub(c.now) > nearExpiry {
		return
	}
	a.Summary = "It stays only until it expires, which is soon."
	a.Fixes = slices.DeleteFunc(a.Fixes, func(fix Fix) bool { return fix.Choice != "" })
	a.prepend(*a.Expiry)
}

func noteIdleGPU(m *fleetNode, a *Answer) {
	if a.State == nodecause.Running && a.Verdict == Keep && len(a.Workloads) > 0 && holds.IdleGPU(m.Subject) != "" {
		a.Summary += " No pod on it requests its GPU."
	}
}

func (m *fleetNode) workloads() []string {
	return slices.Sorted(slices.Values(lo.FilterMap(m.Pods, func(pod *corev1.Pod, _ int) (string, bool) {
		return fmt.Sprint(podspec.Workload(pod)), podutils.IsReschedulable(pod)
	})))
}
