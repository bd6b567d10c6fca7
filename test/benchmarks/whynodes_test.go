package benchmarks_test

import (
	"context"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
	"github.com/plumbline/plumbline/test/environment"
)

const whyNodes = 1000

// BenchmarkWhyNodes times the plugin against an API server that holds 1,000 nodes and 30,000 pods, with no controller.
// The targets are 5 s for one node and 60 s for the fleet.
func BenchmarkWhyNodes(b *testing.B) {
	g, ctx, env := NewWithT(b), b.Context(), newEnvironment(b)
	// These nodes have no instances. Their pods stay bound and Pending.
	env.Agent.Stop()
	storeFleet(ctx, env, fleettest.Large(whyNodes))
	until(ctx, 5*time.Second, func() bool {
		var nodes corev1.NodeList
		lo.Must0(env.Client.List(ctx, &nodes))
		return lo.EveryBy(nodes.Items, func(node corev1.Node) bool { return len(node.Spec.Taints) == 1 })
	})

	timed := func(target string, nodes int) time.Duration {
		cmd := exec.CommandContext(ctx, filepath.Join(env.Paths.Root, "bin", "kubectl-plumbline"), "why", target, "-o", "json")
		cmd.Env = []string{"HOME=" + env.Dir, "KUBECONFIG=" + env.ControlPlane.Kubeconfig}
		started := time.Now()
		output, err := cmd.Output()
		took := time.Since(started)
		var report whynode.Report
		g.Expect(json.Unmarshal(output, &report)).To(Succeed(), "%v", err)
		verdicts := lo.CountValuesBy(report.Nodes, func(a whynode.Answer) string { return string(a.Verdict) + " " + string(a.Cause) })
		b.Logf("why %s took %s, on %s of CPU: %v", target, took, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime(), verdicts)
		g.Expect(lo.CountBy(report.Nodes, func(a whynode.Answer) bool {
			return a.State == "Running" && (a.Verdict != whynode.Undecided || a.Cause == nodecause.MayMerge)
		})).To(Equal(nodes))
		return took
	}
	median := func(target string, nodes int) time.Duration {
		return slices.Sorted(slices.Values(lo.Times(3, func(int) time.Duration { return timed(target, nodes) })))[1]
	}
	awaitQuiet(ctx)
	one, fleet := median("node/node-0-0", 1), median("nodes", whyNodes)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(one.Seconds(), "s/node")
	b.ReportMetric(fleet.Seconds(), "s/fleet")
	g.Expect(one).To(BeNumerically("<", 5*time.Second))
	g.Expect(fleet).To(BeNumerically("<", time.Minute))
}

// storeFleet creates the objects kind by kind, with the statuses that a controller would have given them.
func storeFleet(ctx context.Context, env *environment.Environment, fleet *fleettest.Fleet) {
	lo.Must0(env.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}))
	valid := environment.NodeClass(fleet.Class.Name).Spec
	fleet.Class.Spec.SubnetSelectorTerms, fleet.Class.Spec.SecurityGroupSelectorTerms = valid.SubnetSelectorTerms, valid.SecurityGroupSelectorTerms
	fleet.Class.Status.AMIs = nil
	// Pods come after their nodes, or they would be collected, and budgets last, or they would be counted at each pod.
	stages := lo.GroupBy(fleet.Objects, func(object client.Object) int {
		switch object.(type) {
		case *corev1.Pod:
			return 1
		case *policyv1.PodDisruptionBudget:
			return 2
		}
		return 0
	})
	for stage := range len(stages) {
		workqueue.ParallelizeUntil(ctx, 8, len(stages[stage]), func(i int) { store(ctx, env, stages[stage][i]) })
	}
}

func store(ctx context.Context, env *environment.Environment, object client.Object) {
	var status any
	switch object := object.(type) {
	case *awsv1.EC2NodeClass:
		status = object.Status
	case *karpv1.NodePool:
		status = object.Status
	case *karpv1.NodeClaim:
		// The pool gets another UID, and a claim with a missing owner would be collected.
		status, object.OwnerReferences = object.Status, nil
	}
	patch := lo.Must(json.Marshal(map[string]any{"status": status}))
	object = object.DeepCopyObject().(client.Object)
	object.SetUID("")
	lo.Must0(env.Client.Create(ctx, object))
	if status != nil {
		lo.Must0(env.Client.Status().Patch(ctx, object, client.RawPatch(types.MergePatchType, patch)))
	}
}
