package benchmarks_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/test/environment"
)

const (
	planPools, planNodes, planPods = 50, 1000, 30_000
	// Each workload has a pod on each of its pool's nodes.
	planWorkloads  = planPods / (planNodes / planPools)
	planRelabelled = 5
)

// BenchmarkPlan times the plugin, against a real API server, on a change that replaces every node and strands a tenth
// of the pods. The targets are 10 s and 1 GiB. Nodes and pods are written directly, as no controller need run.
func BenchmarkPlan(b *testing.B) {
	g, ctx, env := NewWithT(b), b.Context(), newEnvironment(b)
	createReadyPools(ctx, env, lo.Times(planPools, func(i int) *karpv1.NodePool {
		pool := environment.NodePool(fmt.Sprint("team-", i), "main")
		pool.Spec.Template.Labels = map[string]string{"team": pool.Name}
		return pool
	})...)
	class, pools := &awsv1.EC2NodeClass{}, &karpv1.NodePoolList{}
	lo.Must0(env.Client.Get(ctx, client.ObjectKey{Name: "main"}, class))
	lo.Must0(env.Client.List(ctx, pools))
	workqueue.ParallelizeUntil(ctx, 8, planNodes, func(i int) { createPlannedNode(ctx, env, class, &pools.Items[i%planPools], i) })
	workqueue.ParallelizeUntil(ctx, 8, planWorkloads, func(i int) { createPlannedWorkload(ctx, env, &pools.Items[i%planPools], i) })

	class.Spec.Tags = map[string]string{"owner": "platform"}
	objects := []client.Object{class}
	for i := range pools.Items {
		if objects = append(objects, &pools.Items[i]); i < planRelabelled {
			pools.Items[i].Spec.Template.Labels["team"] = "renamed"
		}
	}
	var manifests bytes.Buffer
	for _, object := range objects {
		object.SetResourceVersion("")
		lo.Must0(json.NewEncoder(&manifests).Encode(snapshot.Content(object)))
	}
	time.Sleep(5 * time.Second) // The controller manager is still taking in the pods.

	runs := lo.Times(3, func(int) figures {
		cmd := exec.CommandContext(ctx, filepath.Join(env.Paths.Root, "bin", "kubectl-plumbline"), "plan", "-f", "-", "-o", "json", "--controller", "plumbline")
		cmd.Env, cmd.Stdin, cmd.Stderr = []string{"HOME=" + env.Dir, "KUBECONFIG=" + env.ControlPlane.Kubeconfig}, bytes.NewReader(manifests.Bytes()), os.Stderr
		started := time.Now()
		output, _ := cmd.Output() // It exits 1.
		run := figures{"s": time.Since(started).Seconds(), "cpu-s": (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(),
			"MiB": float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / lo.Ternary[float64](runtime.GOOS == "darwin", 1<<20, 1<<10)}
		var planned plan.Plan
		g.Expect(json.Unmarshal(output, &planned)).To(Succeed())
		g.Expect(planned.Summary).To(Equal(plan.Summary{Replace: planNodes}))
		stranded := len(planned.StrandedPods) // HaveLen would print them all.
		g.Expect(stranded).To(Equal(planPods * planRelabelled / planPools))
		b.Log(run)
		return run
	})
	b.ReportMetric(0, "ns/op")
	for unit := range runs[0] {
		b.ReportMetric(median(runs, unit), unit)
	}
	g.Expect(median(runs, "s")).To(BeNumerically("<", 10))
	g.Expect(median(runs, "MiB")).To(BeNumerically("<", 1024))
}

func createPlannedNode(ctx context.Context, env *environment.Environment, class *awsv1.EC2NodeClass, pool *karpv1.NodePool, i int) {
	template := scheduler.NewNodeClaimTemplate(pool.DeepCopy())
	template.IsStaticNodeClaim = true // It then needs no instance types.
	claim, subnet := template.ToNodeClaim(), class.Status.Subnets[i%len(class.Status.Subnets)]
	claim.Name = fmt.Sprint("node-", i)
	claim.Labels = lo.Assign(claim.Labels, map[string]string{environment.ZoneLabel: subnet.Zone, environment.ZoneIDLabel: subnet.ZoneID,
		corev1.LabelInstanceTypeStable: "m5.4xlarge", corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux",
		karpv1.CapacityTypeLabelKey: "on-demand", awsv1.LabelInstanceCategory: "m", awsv1.LabelInstanceCPU: "16"})
	claim.Annotations = lo.Assign(claim.Annotations, class.Annotations)
	lo.Must0(env.Client.Create(ctx, claim))

	image, _ := lo.Find(class.Status.AMIs, func(image awsv1.AMI) bool {
		return lo.EveryBy(image.Requirements, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpDoesNotExist || lo.Contains(r.Values, "amd64")
		})
	})
	size := corev1.ResourceList{"cpu": resource.MustParse("16"), "memory": resource.MustParse("60Gi"), "pods": resource.MustParse("234")}
	claim.Status = karpv1.NodeClaimStatus{NodeName: claim.Name, ProviderID: fmt.Sprintf("aws:///%s/i-%d", subnet.Zone, i), ImageID: image.ID, Capacity: size, Allocatable: size}
	for _, condition := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized} {
		claim.StatusConditions().SetTrue(condition)
	}
	lo.Must0(env.Client.Status().Update(ctx, claim))
	lo.Must0(env.Client.Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: claim.Name, Labels: lo.Assign(claim.Labels, map[string]string{corev1.LabelHostname: claim.Name, karpv1.NodeRegisteredLabelKey: "true"})},
		Spec:       corev1.NodeSpec{ProviderID: claim.Status.ProviderID},
		Status:     corev1.NodeStatus{Capacity: size, Allocatable: size, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}))
}

// createPlannedWorkload gives each workload a request of its own, so that no two in a pool are alike. In each pool, of
// three workloads one spreads over zones, and one keeps its pods apart. The first has a PodDisruptionBudget.
func createPlannedWorkload(ctx context.Context, env *environment.Environment, pool *karpv1.NodePool, i int) {
	nth, options := i/planPools, []environment.PodOption{environment.Selecting("team", pool.Name), environment.CPU(fmt.Sprintf("%dm", 100+i/planPools))}
	options = append(options, [][]environment.PodOption{nil, {environment.SpreadBy(environment.ZoneLabel)}, {environment.OnePerNode()}}[nth%3]...)
	workload := environment.Pods(fmt.Sprint("app-", i), 1, options...)
	from := workload.Spec.Template
	from.Spec.Containers[0].Env = lo.Times(10, func(n int) corev1.EnvVar {
		return corev1.EnvVar{Name: fmt.Sprint("SETTING_", n), Value: "a value about as long as the address of a service"}
	})
	for node := i % planPools; node < planNodes; node += planPools {
		pod := &corev1.Pod{ObjectMeta: *from.ObjectMeta.DeepCopy(), Spec: *from.Spec.DeepCopy()}
		pod.Namespace, pod.Name, pod.Spec.NodeName = environment.Namespace, fmt.Sprintf("%s.%d", workload.Name, node), fmt.Sprint("node-", node)
		lo.Must0(env.Client.Create(ctx, pod))
	}
	if nth == 0 {
		lo.Must0(env.Client.Create(ctx, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: environment.Namespace, Name: workload.Name},
			Spec: policyv1.PodDisruptionBudgetSpec{Selector: workload.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(0))}}))
	}
}
