package pod_test

import (
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

const gpu, capacityKey = "nvidia.com/gpu", karpv1.CapacityTypeLabelKey

func refusingAll(refused func(instanceType, capacityType string) bool) func(string, string, string) *podcause.Obstacle {
	return func(instanceType, _, capacityType string) *podcause.Obstacle {
		return lo.Ternary(refused(instanceType, capacityType), &podcause.Obstacle{Kind: podcause.ObstacleRefused, Code: "InsufficientInstanceCapacity"}, nil)
	}
}

// Each case lists every fix, in order, so that one which should not be there fails it.
func TestAFixKeepsWhatTheWorkloadIsFor(t *testing.T) {
	for name, c := range map[string]struct {
		given func(*world)
		fixes []string
	}{
		"a GPU, beside another team's GPU pool": {on("m5.large", func(w *world) {
			taint(w.addPool("research", isIn(awsv1.LabelInstanceCategory, "g")), "research")
			w.request(gpu, "1")
		}), []string{"named gpu, with the taint nvidia.com/gpu:NoSchedule"}},
		"a GPU, beside a pool that is tainted for GPUs": {on("m5.large", func(w *world) {
			taint(w.addPool("gpu", isIn(awsv1.LabelInstanceCategory, "g")), gpu)
			w.request(gpu, "1")
		}), []string{"Add the toleration {key: nvidia.com/gpu"}},
		"a label that every pool has": {on("m5.large", func(w *world) {
			taint(w.addPool("research"), "research")
			w.pod.Spec.NodeSelector["env"] = "prod"
			lo.ForEach(w.pools, func(p *karpv1.NodePool, _ int) { p.Spec.Template.Labels = map[string]string{"env": "prod"} })
			w.request("cpu", "4")
		}), []string{"Add m5.2xlarge"}},
		"another architecture": {func(w *world) { w.require(isIn(archKey, "amd64")); w.pod.Spec.NodeSelector[archKey] = "arm64" }, []string{"a NodePool of its own"}},
		"on-demand": {func(w *world) {
			w.require(isIn(capacityKey, "spot"))
			w.pod.Spec.NodeSelector[capacityKey] = "on-demand"
		}, []string{"Add on-demand"}},
		"spot, which the pool's other pods did not ask for": {func(w *world) {
			w.require(isIn(capacityKey, "on-demand"))
			w.pod.Spec.NodeSelector[capacityKey] = "spot"
		}, []string{"a NodePool of its own", "Remove karpenter.sh/capacity-type"}},
		"a dedicated pool": {on("m5.large", func(w *world) {
			w.pools[0].Spec.Template.Labels, w.pod.Spec.NodeSelector["team"] = map[string]string{"team": "payments"}, "payments"
			w.pools[0].Spec.Limits = karpv1.Limits(quantities("cpu", "0"))
			w.addPool("shared")
		}), []string{"Raise spec.limits.cpu to at least 2"}},
		"anti-affinity": {on("m5.large", func(w *world) {
			w.require(isIn(zoneKey, zoneA))
			w.ownedByDeployment()
			w.affinity().PodAntiAffinity = apartFrom("app")
			w.addFullNode(zoneA, "2").Spec.Affinity, w.combine = w.pod.Spec.Affinity, true
		}), []string{"Add us-east-1b", "fewer replicas"}},
		"a shortage of spot, under a limit": {func(w *world) {
			w.require(isIn(capacityKey, "spot"))
			w.require(isIn(typeKey, "m5.2xlarge", "m5.8xlarge"))
			w.pools[0].Spec.Limits = karpv1.Limits(quantities("cpu", "24"))
			w.obstacle = refusingAll(func(instanceType, capacityType string) bool {
				return instanceType == "m5.2xlarge" && capacityType == "spot"
			})
		}, []string{"Add on-demand", "Add m5.large", "Wait for capacity"}},
		"a shortage of on-demand": {on("m5.large", func(w *world) {
			w.require(isIn(capacityKey, "on-demand"))
			w.obstacle = refusingAll(func(instanceType, capacityType string) bool {
				return instanceType == "m5.large" && capacityType != "spot"
			})
		}), []string{"Add m5.2xlarge", "Wait for capacity"}},
		"a limit, for all the replicas": {on("m5.large", func(w *world) {
			w.pools[0].Spec.Limits, w.verdict.Alike = karpv1.Limits(quantities("cpu", "0")), 7
			w.request("cpu", "600m")
		}), []string{"to at least 6"}},
	} {
		t.Run(name, func(t *testing.T) {
			g, w := NewWithT(t), newWorld()
			w.catalog = smallCatalog
			c.given(w)
			e := w.explain(t)
			g.Expect(lo.Map(e.Candidates, func(c podcause.Candidate, _ int) string { return c.Text })).To(
				HaveExactElements(lo.Map(c.fixes, func(words string, _ int) OmegaMatcher { return ContainSubstring(words) })))
			g.Expect(w.patched(e.Fixes[0]).everSchedulable(t)).To(BeTrue())
		})
	}
}

func TestNoContainerLosesItsGPUUnlessThereAreTooFew(t *testing.T) {
	for _, c := range []struct{ has, asks, gets []string }{
		{has: []string{"g4dn.12xlarge"}, asks: []string{"7", "1"}, gets: []string{"3", "1"}},
		{has: []string{"g4dn.xlarge"}, asks: []string{"1", "1"}, gets: []string{"1", "0"}},
	} {
		g, w := NewWithT(t), newWorld()
		w.require(isIn(typeKey, c.has...))
		w.pod.Spec.Containers = []corev1.Container{container("a", gpu, c.asks[0]), container("b", gpu, c.asks[1])}
		fixes := w.explain(t).Fixes
		lowered := lo.Must(lo.Find(fixes, func(fix diagnose.Fix) bool { return fix.Patches[0].Kind == "Pod" }))
		g.Expect(fixes[0]).NotTo(Equal(lowered))
		g.Expect(lo.Map(w.patched(lowered).pod.Spec.Containers, func(c corev1.Container, _ int) string { return c.Resources.Requests.Name(gpu, "").String() })).To(Equal(c.gets))
	}
}

func TestAnEstimateIsCalledOne(t *testing.T) {
	for says, given := range map[string]func(*world){
		"VM overhead is an estimate":   on("m5.8xlarge", func(w *world) { w.request("memory", "117Gi") }),
		"kubelet.kubeReserved":         on("m5.large", func(w *world) { w.request("cpu", "2") }),
		"DaemonSets' part is an estim": on("m5.large", func(w *world) { w.addDaemonSet("logs", "cpu", "500m"); w.request("cpu", "1800m") }),
		"RESERVED_ENIS": on("m5.large", func(w *world) {
			lo.ForEach(lo.Range(29), func(i, _ int) { w.addDaemonSet(string(rune('A' + i))) })
		}),
		"has 20. A NodeOverlay": on("m5.large", func(w *world) {
			w.request("example.com/fuse", "1")
			node, _ := w.launch(2 * time.Hour)
			node.Status.Capacity, node.Spec.Taints = quantities("example.com/fuse", "20"), []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}}
		}),
	} {
		w := newWorld()
		given(w)
		NewWithT(t).Expect(w.explain(t).Estimate).To(ContainSubstring(says))
	}
	w := newWorld()
	on("m5.large", func(w *world) { w.request("memory", "64Gi") })(w)
	NewWithT(t).Expect(w.explain(t).Estimate).To(BeEmpty(), "no estimate is that far out")
}

func TestCombinedFixesSettleEveryConflict(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	on("m5.large", func(w *world) { taint(w.pools[0], "ci"); w.request("cpu", "4") })(w)
	w.combine, w.pod.Spec.NodeSelector[archKey] = true, "x86_64"
	e := w.explain(t)
	g.Expect(e.Fixes).NotTo(BeEmpty())
	for _, fix := range e.Fixes {
		g.Expect(w.patched(fix).everSchedulable(t)).To(BeTrue(), fix.Text)
	}
}

func TestAClassWhoseInstancesCannotJoin(t *testing.T) {
	custom := func(term awsv1.AMISelectorTerm, age time.Duration) func(*world) {
		return func(w *world) {
			w.class.Spec.AMIFamily, w.class.Spec.AMISelectorTerms = new(awsv1.AMIFamilyCustom), []awsv1.AMISelectorTerm{term}
			_, claim := w.launch(age)
			w.others, claim.Labels = w.others[:1], lo.OmitByKeys(claim.Labels, []string{karpv1.NodeRegisteredLabelKey, karpv1.NodeInitializedLabelKey})
		}
	}
	published, own := awsv1.AMISelectorTerm{Alias: "al2023@latest"}, awsv1.AMISelectorTerm{ID: "ami-1"}
	runObserved(t, map[string]observedCase{
		"AWS's image":                    {given: custom(published, time.Minute), cause: podcause.CauseUserData, says: []string{"no userData", "Set amiFamily: AL2023"}},
		"an image that may join unaided": {given: custom(own, time.Minute), cause: podcause.CauseNone},
		"that image, once it has not":    {given: custom(own, 6*time.Minute), cause: podcause.CauseNodeNotReady, says: []string{"The likely cause", "no userData"}},
		"an image of another family": {cause: podcause.CauseNodeNotReady, says: []string{"an image of Bottlerocket, but amiFamily is AL2023"}, given: func(w *world) {
			custom(awsv1.AMISelectorTerm{Name: "bottlerocket-aws-k8s-1.34-*"}, 6*time.Minute)(w)
			w.class.Spec.AMIFamily = new(awsv1.AMIFamilyAL2023)
		}},
	})
}

func TestRankWeighsEffectsBesideWhatIsGivenUp(t *testing.T) {
	with := func(name string, givesUp podcause.Harm, hourly float64, replaced int) podcause.Candidate {
		return podcause.Candidate{Text: name, GivesUp: givesUp, ReplacedNodes: &replaced, Rehearsed: &diagnose.Effect{Hourly: &hourly}}
	}
	candidates := []podcause.Candidate{{Text: "advice", Unrehearsed: "no"}, with("replaces the fleet", 10, 1, 100), with("costs double", 10, 2, 0), with("mild", 12, 1, 0),
		{Text: "correction", Unrehearsed: "no", Corrects: true}}
	podcause.Rank(candidates)
	NewWithT(t).Expect(lo.Map(candidates, func(c podcause.Candidate, _ int) string { return c.Text })).To(Equal([]string{"correction", "mild", "costs double", "replaces the fleet", "advice"}))
}
