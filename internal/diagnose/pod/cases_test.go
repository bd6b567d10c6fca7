package pod_test

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

type stuckCase struct {
	name  string
	given func(*world)
	cause podcause.Cause
	pool  string
	says  []string
	omits []string
	// cites are entries of the conflict, each as its kind, name and field.
	cites []string
	// scheduled is set if the scheduler finds a node, and the pod is stuck all the same.
	scheduled bool
}

func (c stuckCase) run(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	c.given(w)
	e := w.explain(t)
	t.Log(e.Message())
	g.Expect(e.Cause).To(Equal(c.cause))
	g.Expect(e.NodePool).To(Equal(lo.CoalesceOrEmpty(c.pool, "default")))
	expectWords(g, e, c.says, c.omits)
	g.Expect(lo.Map(e.Conflict, func(c podcause.Constraint, _ int) string { return c.Kind + " " + c.Name + " " + c.Field })).To(ContainElements(c.cites))
	// The judge takes a second or more on the whole catalogue with many pools.
	if len(w.pools) > 4 || len(w.pod.Spec.TopologySpreadConstraints) > 0 {
		w.catalog = smallCatalog
	}
	g.Expect(lo.Ternary(c.scheduled, w.everSchedulable, w.schedulable)(t)).To(Equal(c.scheduled))
	for _, fix := range e.Fixes {
		if len(fix.Patches)+len(fix.Creates)+len(fix.Settings) > 0 && len(e.Remaining) == 0 {
			g.Expect(w.patched(fix).everSchedulable(t)).To(BeTrue(), fix.Text)
		}
	}
}

func expectWords(g *WithT, e podcause.Explanation, says, omits []string) {
	g.Expect(len(e.Message())).To(BeNumerically("<=", podcause.MaxMessageLength))
	for _, words := range says {
		g.Expect(e.Message()).To(ContainSubstring(words))
	}
	for _, words := range omits {
		g.Expect(e.Message()).NotTo(ContainSubstring(words))
	}
}

func runAll(t *testing.T, cases []stuckCase) {
	for _, c := range cases {
		t.Run(c.name, c.run)
	}
}

func refusing(code string) func(*world) {
	return func(w *world) {
		w.pod.Spec.NodeSelector = map[string]string{typeKey: "p4d.24xlarge", zoneKey: zoneA}
		w.obstacle = func(name, _, _ string) *podcause.Obstacle {
			return lo.Ternary(name == "p4d.24xlarge", &podcause.Obstacle{Kind: podcause.ObstacleRefused, Code: code}, nil)
		}
	}
}

func monitoring(w *world) {
	w.pools = nil
	for document := range bytes.SplitSeq(lo.Must(os.ReadFile("testdata/monitoring.yaml")), []byte("\n---\n")) {
		switch object, _ := lo.Must2(scheme.Codecs.UniversalDeserializer().Decode(document, nil, nil)); object := object.(type) {
		case *awsv1.EC2NodeClass:
			w.class = object
		case *karpv1.NodePool:
			markReady(object)
			w.pools = append(w.pools, object)
		case *corev1.Pod:
			w.pod, object.Namespace = object, "default"
		case *corev1.PersistentVolumeClaim:
			bind(object)
			w.others = append(w.others, object)
		case client.Object:
			w.others = append(w.others, object)
		}
	}
	w.selectAMIs("amd64", "arm64")
	for _, name := range []string{"builds", "ingress", "search"} {
		taint(w.addPool(name), name)
	}
}

// startingNode adds a node that has room for the pod, and that registered some time ago.
func startingNode(age time.Duration, startupTaints ...corev1.Taint) func(*world) {
	return func(w *world) {
		meta := metav1.ObjectMeta{Name: "node-1", CreationTimestamp: metav1.NewTime(now.Add(-age)),
			Labels: map[string]string{karpv1.NodePoolLabelKey: "default", typeKey: "m5.large", karpv1.NodeRegisteredLabelKey: "true"}}
		claim := &karpv1.NodeClaim{ObjectMeta: meta, Status: karpv1.NodeClaimStatus{ProviderID: "aws:///i-1"}}
		claim.Spec.StartupTaints, claim.Spec.NodeClassRef = startupTaints, w.pools[0].Spec.Template.Spec.NodeClassRef
		w.others = append(w.others, claim, &corev1.Node{ObjectMeta: meta, Spec: corev1.NodeSpec{ProviderID: "aws:///i-1", Taints: startupTaints},
			Status: corev1.NodeStatus{Allocatable: quantities("cpu", "2", "pods", "10"), Capacity: quantities("cpu", "2"),
				Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
	}
}

var cilium = corev1.Taint{Key: "node.cilium.io/agent-not-ready", Value: "true", Effect: corev1.TaintEffectNoExecute}

func TestReportedZoneCases(t *testing.T) {
	runAll(t, []stuckCase{{
		name: "a space before a subnet ID", given: monitoring, cause: podcause.CauseZone, pool: "monitoring",
		says: []string{"volume data-alertmanager-0 is in zone us-east-1d", "EC2NodeClass bottlerocket",
			`subnetSelectorTerms[1], " subnet-0d", matches nothing: remove the leading space`, "Waiting will not help", "3 other NodePools"},
		omits: []string{"builds", "ingress", "search", "cpu"},
	}, {
		name: "the pool's zones have no subnet", cause: podcause.CauseZone,
		given: func(w *world) { w.selectSubnets("subnet-0a"); w.require(isIn(zoneKey, zoneB, zoneD)) },
		says:  []string{"NodePool default's requirements[0] allows only zone us-east-1b or us-east-1d", "EC2NodeClass main has subnets only in us-east-1a"},
	}, {
		name: "a zone with another's ID", cause: podcause.CauseZone,
		given: func(w *world) { w.pod.Spec.NodeSelector = map[string]string{zoneKey: zoneA, zoneIDKey: "use1-az2"} },
		says:  []string{"zone us-east-1a (use1-az1)", "zone ID use1-az2 (us-east-1b)"}, omits: []string{"subnet"},
	}, {
		name: "an unknown ID in the pod", cause: podcause.CauseZone,
		given: func(w *world) { w.pod.Spec.NodeSelector[zoneIDKey] = "use1-az9" },
		says:  []string{"zone ID use1-az9", "us-east-1a (use1-az1), us-east-1b (use1-az2) and us-east-1c (use1-az6)"},
	}, {
		name: "an unknown ID in the pool", cause: podcause.CauseZone,
		given: func(w *world) { w.require(isIn(zoneIDKey, "usw2-az1")) },
		says:  []string{"zone ID usw2-az1", "us-east-1a (use1-az1), us-east-1b (use1-az2) and us-east-1c (use1-az6)"},
	}, {
		name: "a name as an ID in the pod", cause: podcause.CauseZone,
		given: func(w *world) { w.pod.Spec.NodeSelector[zoneIDKey] = zoneB },
		says:  []string{`Write use1-az2 for "us-east-1b", which is a zone name`, "us-east-1a (use1-az1)"}, omits: []string{"a subnet in"},
	}, {
		name: "a name as an ID in the pool", cause: podcause.CauseZone,
		given: func(w *world) { w.require(isIn(zoneIDKey, zoneB)) },
		says:  []string{`Write use1-az2 for "us-east-1b"`, "us-east-1a (use1-az1)"}, omits: []string{"a subnet in"},
	}, {
		name: "volumes in different zones", cause: podcause.CauseVolume,
		given: func(w *world) { w.addVolume("data", zoneA); w.addVolume("logs", zoneB) },
		says:  []string{"volume data is in zone us-east-1a", "volume logs is in zone us-east-1b"},
	}, {
		name: "a second pool brings an unreachable zone into a spread", cause: podcause.CauseTopology,
		given: func(w *world) {
			taint(w.addPool("legacy", isIn(zoneKey, zoneA, zoneD)), "legacy")
			w.spread(zoneKey)
			for _, zone := range []string{zoneA, zoneB, zoneC} {
				w.addFullNode(zone, "2")
			}
		},
		says: []string{"zone us-east-1d counts as a domain because of NodePool legacy", "Remove us-east-1d from the requirements of legacy"},
	}})
}

func TestReportedPoolCases(t *testing.T) {
	fifteen := func(w *world) {
		w.pools = nil
		for i := range 15 {
			taint(w.addPool(fmt.Sprint("team-", i), isIn(awsv1.LabelInstanceFamily, lo.Ternary(i == 7, "t3", "m5"))), fmt.Sprint("team-", i))
		}
	}
	runAll(t, []stuckCase{{
		name: "too large for the one of fifteen that it is aimed at", cause: podcause.CauseResources, pool: "team-7",
		given: func(w *world) { fifteen(w); w.tolerate("team-7"); w.request("cpu", "12") },
		says:  []string{"requests 12 cpu", "largest allocatable cpu in NodePool team-7 is 7.91, on t3.2xlarge", "14 other NodePools"},
	}, {
		name: "tolerates no pool", cause: podcause.CauseTaint, pool: "team-7",
		given: func(w *world) { fifteen(w); w.pod.Spec.NodeSelector[awsv1.LabelInstanceCategory] = "t" },
		says:  []string{"Nothing shows that the pod is meant for that pool", "a NodePool of its own", "on EC2NodeClass main or a copy"}, omits: []string{"toleration {key: team-7"},
	}, {
		name: "selects a pool that it does not tolerate", cause: podcause.CauseTaint, pool: "team-7",
		given: func(w *world) { fifteen(w); w.pod.Spec.NodeSelector[karpv1.NodePoolLabelKey] = "team-7" },
		says:  []string{`Add the toleration {key: team-7, value: "true", effect: NoSchedule}`},
	}, {
		name: "a label on the pool's own metadata", cause: podcause.CauseSelector, pool: "builds",
		given: func(w *world) {
			w.addPool("builds").Labels = map[string]string{"type": "builder"}
			w.pod.Spec.NodeSelector["type"] = "builder"
		},
		says: []string{"type=builder", "its own metadata.labels", "Move the label to spec.template.metadata.labels"},
	}, {
		name: "a limit", cause: podcause.CauseLimit,
		given: func(w *world) {
			w.require(isIn(awsv1.LabelInstanceFamily, "m5"))
			w.pools[0].Spec.Limits = karpv1.Limits(quantities("cpu", "200"))
			w.addFullNode(zoneA, "196")
			w.request("cpu", "16")
		},
		says: []string{"cpu limit of 200 with 196 in use", "smallest type that fits, m5.8xlarge, has 32", "at least 228"},
	}, {
		name: "120Gi on 128 GiB", cause: podcause.CauseResources,
		given: func(w *world) {
			w.require(isIn(typeKey, "r5.4xlarge", "m5.8xlarge"))
			w.request("memory", "120Gi")
			w.addDaemonSet("proxy", "memory", "100Mi")
			w.addDaemonSet("logs", "memory", "1Gi")
			w.addDaemonSet("metrics", "memory", "512Mi")
		},
		says: []string{"has 128Gi, less 9.6Gi VM overhead, 2.86Gi reserved and 1.6Gi for DaemonSets (logs 1Gi, metrics 512Mi and 1 more): 6.06Gi short"},
	}, {
		name: "more storage than the root volume", cause: podcause.CauseResources,
		given: func(w *world) { w.require(isIn(typeKey, "m5d.4xlarge")); w.request("ephemeral-storage", "200Gi") },
		says:  []string{"largest allocatable ephemeral-storage in NodePool default is 17Gi", "instanceStorePolicy: RAID0", "blockDeviceMappings"},
	}, {
		name: "no AMI for the architecture", cause: podcause.CauseAMI,
		given: func(w *world) { w.selectAMIs("amd64"); w.pod.Spec.NodeSelector[archKey] = "arm64" },
		says:  []string{"EC2NodeClass main selects no AMI for architecture arm64"},
	}, {
		name: "a startup taint that stays", given: startingNode(7*time.Minute, cilium), cause: podcause.CauseNodeNotReady, scheduled: true,
		says: []string{"node node-1", "node.cilium.io/agent-not-ready=true:NoExecute for 7m"},
	}, {
		name: "no pool is Ready", cause: podcause.CauseNodePoolNotReady,
		given: func(w *world) {
			w.pools[0].StatusConditions().SetFalse(karpv1.ConditionTypeNodeClassReady, "UnhealthyDependents", "SecurityGroupsReady=False")
			w.class.StatusConditions().SetFalse(awsv1.ConditionTypeValidationSucceeded, "DependenciesNotReady", "Awaiting the rest")
			w.class.StatusConditions().SetFalse(awsv1.ConditionTypeSecurityGroupsReady, "NotFound", "SecurityGroupSelector did not match any SecurityGroups")
		},
		says: []string{"EC2NodeClass main has SecurityGroupsReady=False (SecurityGroupSelector did not match any", "securityGroupSelectorTerms"},
	}})
}

func TestReportedEC2Cases(t *testing.T) {
	runAll(t, []stuckCase{{
		name: "no capacity", given: refusing("InsufficientInstanceCapacity"), cause: podcause.CauseCapacity,
		says: []string{"no capacity for on-demand or spot p4d.24xlarge in us-east-1a (use1-az1) (InsufficientInstanceCapacity)", "Waiting may help"},
	}, {
		name: "a spent quota", given: refusing("VcpuLimitExceeded"), cause: podcause.CauseQuota,
		says: []string{"vCPU quota", "(VcpuLimitExceeded)", "Service Quotas", "Waiting helps only if"},
	}, {
		name: "a full subnet", given: refusing("InsufficientFreeAddressesInSubnet"), cause: podcause.CauseSubnetFull,
		says: []string{"subnet-0a", "no free addresses", "(InsufficientFreeAddressesInSubnet)", "Waiting helps only if"},
	}, {
		name: "no price", cause: podcause.CauseNoOffering,
		given: func(w *world) {
			w.require(isIn(typeKey, "m5.large"))
			w.obstacle = func(string, string, string) *podcause.Obstacle {
				return &podcause.Obstacle{Kind: podcause.ObstacleNoPrice}
			}
		},
		says: []string{"knows no price for on-demand or spot m5.large", "Waiting will not help"},
	}, {
		name: "no spot offer in the zone", cause: podcause.CauseNoOffering,
		given: func(w *world) {
			w.pod.Spec.NodeSelector = map[string]string{typeKey: "m5.large", zoneKey: zoneB, karpv1.CapacityTypeLabelKey: "spot"}
			w.obstacle = func(_, zone, capacityType string) *podcause.Obstacle {
				return lo.Ternary(zone == zoneB && capacityType == "spot", &podcause.Obstacle{Kind: podcause.ObstacleNoPrice}, nil)
			}
		},
		says: []string{"no price for spot m5.large in us-east-1b"},
	}, {
		name: "a zonal shift", cause: podcause.CauseCapacity,
		given: func(w *world) {
			w.addVolume("data", zoneB)
			w.obstacle = func(_, zone, _ string) *podcause.Obstacle {
				return lo.Ternary(zone == zoneB, &podcause.Obstacle{Kind: podcause.ObstacleZonalShift}, nil)
			}
		},
		says: []string{"a zonal shift", "volume data is in zone us-east-1b"},
	}})
}
