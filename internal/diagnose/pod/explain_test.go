package pod_test

import (
	"context"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

func TestCausesThatNoReportListed(t *testing.T) {
	runAll(t, []stuckCase{{
		name: "labels that no type combines", cause: podcause.CauseSelector,
		given: func(w *world) {
			w.require(isIn(karpv1.CapacityTypeLabelKey, "spot"))
			w.require(isIn(awsv1.LabelInstanceFamily, "m5", "c5"))
			w.pod.Spec.NodeSelector[archKey] = "arm64"
		},
		says: []string{"architecture arm64", "requirements[1]", "No instance type has all of that"}, omits: []string{"spot"},
	}, {
		name: "a pool that allows nothing", cause: podcause.CauseNodePoolRequirements,
		given: func(w *world) { w.require(isIn(typeKey, "m5.larg")) }, says: []string{"m5.larg.", "No instance type", "Correct or remove"},
	}, {
		name: "a pool name that does not exist", cause: podcause.CauseSelector,
		given: func(w *world) { w.pod.Spec.NodeSelector[karpv1.NodePoolLabelKey] = "defualt" }, says: []string{"=defualt", "=default"},
	}, {
		name: "minValues", cause: podcause.CauseNodePoolRequirements,
		given: func(w *world) {
			w.require(karpv1.NodeSelectorRequirementWithMinValues{Key: awsv1.LabelInstanceFamily, Operator: "In", Values: []string{"t3", "m5"}, MinValues: new(2)})
			w.request("cpu", "20")
		},
		says: []string{"requests 20 cpu", "a choice of 2", "to 1"},
	}, {
		name: "a host port", cause: podcause.CauseResources,
		given: func(w *world) {
			w.pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 9100, Protocol: "TCP"}}
			w.addDaemonSet("exporter").Containers[0].Ports = w.pod.Spec.Containers[0].Ports
		},
		says: []string{"host port 9100", "kube-system/exporter"},
	}, {
		name: "a GPU pod that forgot its toleration", cause: podcause.CauseTaint, pool: "gpu",
		given: func(w *world) {
			w.require(isIn(awsv1.LabelInstanceCategory, "m"))
			taint(w.addPool("gpu", isIn(awsv1.LabelInstanceCategory, "g")), "gpu")
			w.request("nvidia.com/gpu", "1")
		},
	}, {
		name: "a large pod is not sent to another team's pool", cause: podcause.CauseResources,
		given: func(w *world) {
			w.require(isIn(typeKey, "m5.large"))
			taint(w.addPool("other"), "other")
			w.request("cpu", "8")
		},
	}, {
		name: "a full pool is nearer than a small one", cause: podcause.CauseLimit, pool: "big",
		given: func(w *world) {
			w.require(isIn(typeKey, "m5.large"))
			w.addPool("big").Spec.Limits = karpv1.Limits(quantities("nodes", "0"))
			w.request("cpu", "8")
		},
		says: []string{"spec.limits.nodes to at least 1"},
	}, {
		name: "a spread is not blamed for a missing subnet", cause: podcause.CauseZone,
		given: func(w *world) { w.spread(zoneKey); w.addVolume("data", zoneD) },
		says:  []string{"a subnet in us-east-1d"}, omits: []string{"spread"},
	}, {
		name: "another pod's anti-affinity", cause: podcause.CauseTopology,
		given: func(w *world) {
			w.addVolume("data", zoneA)
			w.addFullNode(zoneA, "2").Spec.Affinity = &corev1.Affinity{PodAntiAffinity: apartFrom("app")}
		},
		says: []string{"podAntiAffinity of default/on-node-2 keeps this pod out of zone us-east-1a"},
	}, {
		name: "the nearer of two ORed terms", cause: podcause.CauseLimit,
		given: func(w *world) {
			w.anyOf(corev1.NodeSelectorRequirement{Key: "team", Operator: "Exists"}, corev1.NodeSelectorRequirement{Key: archKey, Operator: "In", Values: []string{"arm64"}})
			w.pools[0].Spec.Limits = karpv1.Limits(quantities("cpu", "0"))
		},
	}, {
		name: "two faults", cause: podcause.CauseResources,
		given: func(w *world) { taint(w.pools[0], "ci"); w.request("cpu", "5000") }, says: []string{"5000 cpu", "One more conflict", "taint ci"},
	}, {
		name: "a pool with no AMI takes the pod from one that has", cause: podcause.CauseAMI, pool: "arm",
		given: func(w *world) {
			w.selectAMIs("amd64")
			w.addPool("arm", isIn(archKey, "arm64")).Spec.Weight = new(int32(10))
		},
		omits: []string{"other NodePool"},
	}, {
		name: "a missing class", cause: podcause.CauseNodePoolNotReady,
		given: func(w *world) {
			w.pools[0].Spec.Template.Spec.NodeClassRef.Name = "mian"
			w.pools[0].StatusConditions().SetFalse(karpv1.ConditionTypeNodeClassReady, "NodeClassNotFound", "")
		},
		says: []string{"mian, does not exist"},
	}})
}

func TestPodsThatFitAndAreStuck(t *testing.T) {
	limited := func(w *world) {
		w.pools[0].Spec.Limits, w.verdict.Failure = karpv1.Limits(quantities("cpu", "2")), "exceeds limits"
		w.request("cpu", "1200m")
		rival := w.pod.DeepCopy()
		rival.Name, rival.UID = "rival", "rival"
		w.others = append(w.others, rival)
	}
	runAll(t, []stuckCase{{
		name: "alone but not in a batch", given: limited, cause: podcause.CauseContention, scheduled: true,
		says: []string{"alone it would fit", "the pool's limits"},
	}, {
		name: "the last node is spoken for", cause: podcause.CauseLimit, scheduled: true,
		given: func(w *world) { limited(w); startingNode(time.Second)(w) }, says: []string{"other pending pods take the room on node-1", "limit of 2"},
	}, {
		name: "launches are refused", cause: podcause.CauseQuota, scheduled: true,
		given: func(w *world) { w.verdict.LaunchError = "VcpuLimitExceeded" }, says: []string{"(VcpuLimitExceeded)", "still to be tried"},
	}, {
		name: "a claim fails to launch", cause: podcause.CauseLaunchFailed, scheduled: true,
		given: func(w *world) {
			claim := &karpv1.NodeClaim{ObjectMeta: named("default-x"), Spec: karpv1.NodeClaimSpec{NodeClassRef: w.pools[0].Spec.Template.Spec.NodeClassRef}}
			claim.Labels = map[string]string{karpv1.NodePoolLabelKey: "default"}
			claim.StatusConditions().SetUnknownWithReason(karpv1.ConditionTypeLaunched, "Unauthorized", "denied by a service control policy")
			w.others = append(w.others, claim)
		},
		says: []string{"default-x fails to launch (Unauthorized): denied by a service control policy"},
	}, {
		name: "a node that never initializes", given: startingNode(10 * time.Minute), cause: podcause.CauseNodeNotReady, scheduled: true,
		says: []string{"10m old", "Initialized=Unknown"},
	}})
}

func TestPodsThatCanBeScheduledAreNotBlamed(t *testing.T) {
	for name, given := range map[string]func(*world){
		"a new node":            func(*world) {},
		"a young startup taint": startingNode(time.Minute, cilium),
		"a starting node only":  func(w *world) { startingNode(time.Second)(w); taint(w.pools[0], "new") },
		"opted out": func(w *world) {
			w.anyOf(corev1.NodeSelectorRequirement{Key: karpv1.NodePoolLabelKey, Operator: "DoesNotExist"})
		},
		"a tie with an unreachable zone": func(w *world) {
			w.catalog = smallCatalog
			taint(w.addPool("legacy", isIn(zoneKey, zoneD)), "legacy")
			w.spread(zoneKey)
			w.addFullNode(zoneA, "2")
			w.addFullNode(zoneB, "2")
		},
	} {
		w := newWorld()
		given(w)
		for range lo.Ternary(w.catalog == smallCatalog, 30, 1) {
			NewWithT(t).Expect(w.explain(t).Cause).To(Equal(podcause.CauseNone), name)
		}
	}
}

func TestPodsThatKarpenterIgnores(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	w.pod.Spec.NodeSelector[corev1.LabelHostname] = "gone"
	g.Expect(w.explain(t)).To(And(HaveField("Cause", podcause.CauseUnsupported), HaveField("Message()", ContainSubstring("nodeSelector on kubernetes.io/hostname"))))

	w = newWorld()
	w.addVolume("data", zoneA)
	w.others = nil
	g.Expect(w.explain(t)).To(And(HaveField("Cause", podcause.CauseVolume), HaveField("Message()", ContainSubstring("volume data needs PersistentVolumeClaim data, which does not exist in namespace"))))
}

func TestWhenItCannotTellItPassesOnKarpentersMessage(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	w.verdict.Failure = "something \x1b[31mnew " + strings.Repeat("x", 900)
	g.Expect(w.explain(t).Message()).To(And(HaveSuffix("x..."), ContainSubstring(`cannot tell why. Karpenter says: something \x1b[31mnew`)))

	taint(w.pools[0], "ci")
	ctx, _, cluster := w.cluster(t)
	explainer := lo.Must(podcause.New(ctx, cluster))
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	e, err := explainer.Explain(ctx, w.pod, w.verdict)
	g.Expect(err).To(MatchError(context.Canceled))
	g.Expect(e.Cause).To(Equal(podcause.CauseUnknown))
}

func TestContentionIsNotGuessedAt(t *testing.T) {
	w := newWorld()
	w.pools[0].Spec.Limits, w.verdict.Failure = karpv1.Limits(quantities("cpu", "1000")), "no offering"
	w.others = append(w.others, newPod("rival"))
	NewWithT(t).Expect(w.explain(t)).To(And(HaveField("Cause", podcause.CauseUnknown), HaveField("FitsAlone", true)))
}

func TestTheKeyFollowsTheLimitAndNotTheUsage(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	w.pools[0].Spec.Limits = karpv1.Limits(quantities("cpu", "10"))
	w.addFullNode(zoneA, "10")
	first := w.explain(t)
	w.addFullNode(zoneA, "2")
	g.Expect(w.explain(t)).To(And(HaveField("Key()", first.Key()), Not(HaveField("Summary", first.Summary))))
	w.pools[0].Spec.Limits = karpv1.Limits(quantities("cpu", "11"))
	g.Expect(w.explain(t).Key()).NotTo(Equal(first.Key()))
}

// Events store the key, and a leader that works out another repeats its predecessor's events.
func TestStoredKeysStillMatch(t *testing.T) {
	for key, given := range map[string]func(*world){
		"66094ea6e089e991": func(w *world) {
			w.pools[0].Spec.Limits = karpv1.Limits(quantities("cpu", "10"))
			w.addFullNode(zoneA, "10")
		},
		"c5eb74a4b741b2e0": monitoring,
		"6caab7d8c89f2388": refusing("VcpuLimitExceeded"),
		"ce87dce7460af034": func(w *world) { taint(w.pools[0], "ci"); w.request("cpu", "4321") },
	} {
		w := newWorld()
		given(w)
		NewWithT(t).Expect(w.explain(t).Key()).To(Equal(key))
	}
}

func TestALongCauseGivesWayToTheFix(t *testing.T) {
	e := podcause.Explanation{Cause: podcause.CauseTaint, Summary: strings.Repeat("é", 400), Waiting: podcause.WaitingWillNotHelp,
		Fixes: []diagnose.Fix{{Text: "Do this."}, {Text: "Do that."}}, OtherNodePools: 3}
	NewWithT(t).Expect(e.Message()).To(And(HaveSuffix("é... Do this. Waiting will not help."), WithTransform(func(s string) int { return len(s) }, BeNumerically("<=", 500))))
}

func TestFunnelsCountWhatEachStepLeaves(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	w.require(isIn(awsv1.LabelInstanceFamily, "t3"))
	taint(w.addPool("ci"), "ci")
	w.addPool("big", isIn(typeKey, "m5.large", "m5.8xlarge"))
	w.request("cpu", "12")
	ctx, _, cluster := w.cluster(t)
	all := podcause.Step{Name: "all", Left: len(catalog.InstanceTypes())}
	g.Expect(lo.Must(podcause.New(ctx, cluster)).Funnels(ctx, w.pod)).To(ConsistOf(
		podcause.Funnel{NodePool: "default", RuledOutAt: "resources", Steps: []podcause.Step{all, {Name: "pool requirements", Left: 7}, {Name: "resources"}}},
		podcause.Funnel{NodePool: "ci", RuledOutAt: "taints", Steps: []podcause.Step{all, {Name: "taints"}}},
		podcause.Funnel{NodePool: "big", Steps: []podcause.Step{all, {Name: "pool requirements", Left: 2}, {Name: "resources", Left: 1}}},
	))
}

func TestShapeIgnoresWhatSchedulingIgnores(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	twin := newPod("twin")
	twin.Labels["statefulset.kubernetes.io/pod-name"] = "twin"
	twin.Spec.Volumes = []corev1.Volume{{Name: "kube-api-access-x7k2p"}}
	g.Expect(podcause.Shape(twin)).To(Equal(podcause.Shape(w.pod)))
	for _, change := range []func(){
		func() { w.request("cpu", "2") }, func() { w.tolerate("ci") }, func() { w.addVolume("data", zoneA) }, func() { w.spread(zoneKey) },
	} {
		before := podcause.Shape(w.pod)
		change()
		g.Expect(podcause.Shape(w.pod)).NotTo(Equal(before))
	}
}
