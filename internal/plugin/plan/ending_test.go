package plan_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// allowing is a pool that consolidates at once, on demand, among some types.
func allowing(types string) object {
	return merged(teamPool, `{spec: {disruption: {consolidateAfter: 0s}, template: {spec: {requirements: [
		{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}, {key: node.kubernetes.io/instance-type, operator: In, values: [`+types+`]}]}}}}`)
}

func requesting(cpu string) string {
	return `{containers: [{name: web, image: v1, resources: {requests: {cpu: "` + cpu + `"}}}]}`
}

// onePerNode asks for one CPU, and for a node of its own.
var onePerNode = withPodSpec(withPodSpec(web, requesting("1")),
	`{affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}}`)

// runningOn has a node of the type for each subnet, with one replica of the Deployment on it.
func runningOn(pool, deployment object, instanceType string, subnets ...string) (*world, object) {
	w := newWorld(true, pool, idClass)
	deployment = merged(deployment, fmt.Sprintf(`{spec: {replicas: %d, template: {metadata: {labels: {app: web}}}}}`, len(subnets)))
	w.store(deployment, deployment)
	for i, subnet := range subnets {
		w.launch("main", instanceType, subnet, "")
		spec := deployment["spec"].(object)["template"].(object)["spec"]
		w.addPod(fmt.Sprint("web-1-", i), fmt.Sprint("main-", i), encoded(object{"spec": spec}))
		pod := w.others[len(w.others)-1].(*corev1.Pod)
		pod.Labels, pod.OwnerReferences[0].Name = map[string]string{"app": "web", "pod-template-hash": "1"}, "web-1"
	}
	return w, deployment
}

func (w *world) planChange(change plan.Change, others ...object) plan.Plan {
	for _, content := range others {
		change.Others = append(change.Others, plan.Manifest{File: "more.yaml", Line: 1, Content: content})
	}
	return lo.Must(plan.Make(ctx, w.cluster(), change))
}

var (
	threeSubnets = []string{"subnet-a1", "subnet-a2", "subnet-b1"}
	webWorkload  = diagnose.Object{Kind: "Deployment", Namespace: "ml", Name: "web"}
)

func hourly(want float64) OmegaMatcher { return HaveValue(BeNumerically("~", want, 1e-6)) }

func TestAPoolThatAllowsASmallerSizeIsConsolidated(t *testing.T) {
	g := NewWithT(t)
	w, _ := runningOn(allowing("c5.xlarge"), onePerNode, "c5.xlarge", threeSubnets...)
	p := w.plan(allowing("c5.xlarge, m5.large"))
	g.Expect(actions(p)).To(Equal("Replace Replace Replace"))
	g.Expect(p.Nodes).To(HaveEach(And(HaveField("Estimated", true), HaveField("Reasons", ConsistOf(HaveField("Object", diagnose.Pool("main")))))))
	g.Expect(p.NewNodes).To(And(HaveLen(3), HaveEach(And(HaveField("InstanceType", "m5.large"), HaveField("Hourly", hourly(0.096))))))
	g.Expect(p.Bill).To(And(HaveField("Before", hourly(3*0.17)), HaveField("After", hourly(3*0.096)), HaveField("Source", prices.Static)))
	g.Expect(p.Restarts).To(ConsistOf(plan.Restart{Object: webWorkload, Pods: 3, Replicas: 3}))
	g.Expect(p.DurationSeconds).To(BeNumerically(">", 0))
	g.Expect(p.Harmless(true)).To(BeFalse())
}

func TestWhatHappensAnywayIsNotCharged(t *testing.T) {
	g, pool := NewWithT(t), allowing("c5.xlarge, m5.large")
	w, _ := runningOn(pool, onePerNode, "c5.xlarge", threeSubnets...)
	w.addPod("stuck", "", `{spec: {nodeSelector: {team: none}}}`)
	p := w.plan(merged(pool, `{spec: {weight: 5}}`))
	g.Expect(actions(p)).To(Equal("Keep Keep Keep"))
	g.Expect(p).To(And(HaveField("NewNodes", BeEmpty()), HaveField("Restarts", BeEmpty()), HaveField("StrandedPods", BeEmpty()), HaveField("DurationSeconds", 0)))
	g.Expect(p.Bill).To(And(HaveField("Today", hourly(3*0.17)), HaveField("Before", hourly(3*0.096)), HaveField("After", hourly(3*0.096))))
	g.Expect(p.Harmless(false)).To(BeTrue())
}

func TestConsolidationIsAHarmOnlyIfAPoolsEditCausesIt(t *testing.T) {
	g, pool := NewWithT(t), allowing("c5.xlarge")
	w, deployment := runningOn(pool, onePerNode, "c5.xlarge", threeSubnets...)
	fewer := merged(deployment, `{spec: {replicas: 2}}`)
	for name, p := range map[string]plan.Plan{"alone": w.planChange(plan.Change{}, fewer), "beside an idle edit": w.planWith(merged(pool, `{spec: {weight: 5}}`), fewer)} {
		g.Expect(p.Summary).To(Equal(plan.Summary{Delete: 1, Keep: 2, Incidental: 1}), name)
		g.Expect(plan.Effects(p.Nodes)).To(ConsistOf(HaveField("Object", webWorkload)), name)
		g.Expect(p.Harmless(false)).To(BeTrue(), name)
	}
	g.Expect(w.planWith(allowing("c5.xlarge, m5.large"), fewer).Harmless(false)).To(BeFalse())
}

func TestWhatTurnsOnAnUnknownPriceIsUnknown(t *testing.T) {
	g, pool := NewWithT(t), allowing("c5.xlarge")
	w, _ := runningOn(pool, onePerNode, "c5.xlarge", threeSubnets...)
	w.unpriced = true
	for _, types := range []string{"c5.xlarge, m5.large", "c5.xlarge, g5.xlarge"} {
		p := w.plan(allowing(types))
		g.Expect(actions(p)).To(Equal("Unknown Unknown Unknown"), types)
		g.Expect(p.Bill).To(And(HaveField("After", BeNil()), HaveField("Change", BeNil()), HaveField("Unpriced", 3)), types)
	}
	g.Expect(actions(w.plan(merged(pool, `{spec: {weight: 5, limits: {cpu: 100}}}`)))).To(Equal("Keep Keep Keep"))
}

func TestANewDaemonSetIsStrandedOnFullNodes(t *testing.T) {
	g := NewWithT(t)
	w, _ := runningOn(teamPool, onePerNode, "m5.large", "subnet-a1", "subnet-b1")
	w.launch("main", "c5.xlarge", "subnet-a1", "")
	logs := diagnose.Object{Kind: "DaemonSet", Namespace: "ml", Name: "agent"}
	p := w.planChange(plan.Change{}, withPodSpec(withPodSpec(agent, requesting("1")), `{nodeSelector: null}`))
	g.Expect(p.StrandedPods).To(And(ConsistOf(HaveField("Node", "main-0"), HaveField("Node", "main-1")), HaveEach(And(
		HaveField("Workload", logs), HaveField("CausedBy", logs), HaveField("State", rehearsal.Pending), HaveField("Message", ContainSubstring("(cpu)"))))))
	g.Expect(p.Harmless(true)).To(BeFalse())
}

func TestAWorkloadThatNoPoolCanRunIsBlamedForItself(t *testing.T) {
	g := NewWithT(t)
	w, deployment := runningOn(teamPool, onePerNode, "m5.large", "subnet-a1", "subnet-b1")
	p := w.planWith(merged(teamPool, `{spec: {weight: 5}}`), withPodSpec(deployment, requesting("40")))
	g.Expect(p.StrandedPods).To(And(ConsistOf(HaveField("State", rehearsal.Pending), HaveField("State", rehearsal.Unmade)),
		HaveEach(And(HaveField("CausedBy", webWorkload), HaveField("Message", ContainSubstring("40"))))))
	g.Expect(p.Restarts).To(BeEmpty(), "the old pods stay")
	g.Expect(p.Harmless(true)).To(BeFalse())
}

func TestPodsShareAFallbacksLimit(t *testing.T) {
	g := NewWithT(t)
	w, _ := runningOn(allowing("m5.large"), onePerNode, "m5.large", threeSubnets...)
	w.apply(merged(allowing("m5.large"), `{metadata: {name: spare}, spec: {limits: {cpu: 2}}}`), merged(merged(teamPool, gainTaint), `{metadata: {name: gpu}}`))
	p := w.planChange(plan.Change{Deletions: []diagnose.Object{diagnose.Pool("main")}})
	g.Expect(p.NewNodes).To(ConsistOf(HaveField("NodePool", "spare")))
	g.Expect(p.StrandedPods).To(And(HaveLen(2), HaveEach(And(HaveField("CausedBy", diagnose.Pool("main")), HaveField("Message", ContainSubstring("spare has a cpu limit of 2"))))))
}

func TestAStaticPoolThatShrinksStrandsWhatNoLongerFits(t *testing.T) {
	static := merged(plainPool, `{spec: {replicas: 3}}`)
	w, _ := runningOn(static, onePerNode, "m5.large", threeSubnets...)
	NewWithT(t).Expect(w.plan(merged(static, `{spec: {replicas: 1}}`)).StrandedPods).To(And(HaveLen(2), HaveEach(And(
		HaveField("CausedBy", diagnose.Pool("main")), HaveField("Message", ContainSubstring("spec.replicas keeps it at 1 node"))))))
}

func TestAnotherPoolsTaintIsNeverTheCause(t *testing.T) {
	w, _ := runningOn(allowing("m5.large"), withPodSpec(onePerNode, `{nodeSelector: {karpenter.sh/capacity-type: on-demand}}`), "m5.large", "subnet-a1")
	w.apply(merged(merged(teamPool, gainTaint), `{metadata: {name: gpu}}`))
	p := w.plan(merged(teamPool, `{spec: {template: {spec: {requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]}}}}`))
	NewWithT(t).Expect(p.StrandedPods).To(ConsistOf(And(HaveField("CausedBy", diagnose.Pool("main")), HaveField("Message", And(ContainSubstring("spot"), Not(ContainSubstring("tolerat")))))))
	NewWithT(t).Expect(p.Fixes).To(ConsistOf(HaveField("Message",
		"Take back the edit of spec.template.spec.requirements in NodePool main. Rehearsed with the rest of the change, that places 1 stranded pod.")))
}

func TestTheFixIsThePartOfTheEditThatStrands(t *testing.T) {
	edit := merged(merged(teamPool, toResearch), `{spec: {limits: {cpu: 100}, weight: 5, template: {metadata: {labels: {floor: two}}}}}`)
	NewWithT(t).Expect(withPods(teamPool).plan(edit).Fixes).To(ConsistOf(And(HaveField("Fields", ConsistOf("spec.template.metadata.labels.team")), HaveField("Placed", 2))))
}

func TestTheFixForALimitIsEnough(t *testing.T) {
	g, limited := NewWithT(t), merged(allowing("m5.large"), `{spec: {limits: {cpu: 4, memory: 1Ti}}}`)
	w, _ := runningOn(limited, onePerNode, "m5.large", "subnet-a1", "subnet-b1")
	g.Expect(w.planChange(plan.Change{Scale: 2}).Fixes).To(ConsistOf(HaveField("Message",
		"In NodePool main, raise spec.limits.cpu to 8. Rehearsed with the rest of the change, that places 2 stranded pods.")))
	lowered := merged(merged(limited, toResearch), `{spec: {limits: {cpu: 3}}}`)
	g.Expect(w.plan(lowered).Fixes).To(ContainElement(HaveField("Fields", ConsistOf("spec.limits.cpu"))))
}

func TestAPodWithNoControllerIsNamed(t *testing.T) {
	w := threeNodes(true, teamPool, idClass)
	w.addPod("debug", "main-0", `{metadata: {ownerReferences: null}}`)
	NewWithT(t).Expect(w.plan(merged(teamPool, toResearch))).To(And(HaveField("StrandedPods", BeEmpty()),
		HaveField("Restarts", ConsistOf(plan.Restart{Kind: "Pod", Namespace: "ml", Name: "debug", Pods: 1, Replicas: 1}))))
}

func TestANodeUnderAClosedBudgetExpiresAllTheSame(t *testing.T) {
	for written, lifetime := range map[string]time.Duration{"3h": 3 * time.Hour, "720h": 720 * time.Hour} {
		pool := merged(teamPool, `{spec: {disruption: {budgets: [{nodes: "0"}]}, template: {spec: {expireAfter: `+written+`}}}}`)
		w, _ := runningOn(pool, onePerNode, "m5.large", "subnet-a1")
		w.claims[0].CreationTimestamp = metav1.NewTime(planTime.Add(-time.Hour))
		p := w.plan(merged(pool, `{spec: {template: {spec: {expireAfter: Never}}}}`))
		NewWithT(t).Expect(p.Stalls).To(ConsistOf(And(HaveField("Field", HavePrefix("spec.disruption.budgets[0]")), HaveField("ForGood", true),
			HaveField("FirstExpiry", BeTemporally("==", planTime.Add(lifetime-time.Hour))), HaveField("Message", ContainSubstring("It expires all the same on")))), written)
		NewWithT(t).Expect(p.EndsStalled()).To(Equal(lifetime > 24*time.Hour), written)
	}
}

func TestANewBudgetStallsTheRollThatComesWithIt(t *testing.T) {
	w, _ := runningOn(teamPool, onePerNode, "m5.large", "subnet-a1", "subnet-b1")
	p := w.planWith(merged(teamPool, toResearch), parse(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: ml},
		spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}}`))
	NewWithT(t).Expect(p.Stalls).To(ConsistOf(And(HaveField("Hold", rehearsal.ByBlocker), HaveField("Field", "spec.maxUnavailable"),
		HaveField("Message", HavePrefix("2 nodes of NodePool main, for good, by PodDisruptionBudget ml/web.")))))
}

func TestWhatTheRehearsalDoesNotFinishIsUnknown(t *testing.T) {
	w, _ := runningOn(allowing("c5.xlarge"), onePerNode, "c5.xlarge", threeSubnets...)
	cluster := w.cluster()
	cluster.Limit = -1
	p := lo.Must(plan.Make(ctx, cluster, plan.Change{Manifests: []plan.Manifest{{Content: allowing("c5.xlarge, m5.large")}}}))
	NewWithT(t).Expect(p).To(And(WithTransform(actions, Equal("Unknown Unknown Unknown")), HaveField("Bill.After", BeNil())))
}

func TestAPoolThatNeverSettlesIsNamed(t *testing.T) {
	w, _ := runningOn(teamPool, onePerNode, "m5.large", "subnet-a1")
	NewWithT(t).Expect(w.plan(merged(teamPool, `{spec: {template: {spec: {expireAfter: 10m}}}}`)).Restless).To(ConsistOf(HaveField("Message", HavePrefix("NodePool main never settles"))))
	aged := func(age string) []plan.Restless {
		return w.plan(merged(teamPool, `{metadata: {annotations: {plumbline/max-age: `+age+`}}}`)).Restless
	}
	NewWithT(t).Expect(aged("5m")).To(ConsistOf(HaveField("Message", ContainSubstring("drifts at an age of 5m"))))
	NewWithT(t).Expect(aged("90m")).To(BeEmpty())
}

func TestASingleReplicaThatIsScaledUpIsNotSaidToGoDown(t *testing.T) {
	for scale, down := range map[float64]bool{0: true, 3: false} {
		w, _ := runningOn(teamPool, onePerNode, "m5.large", "subnet-a1")
		p := w.planChange(plan.Change{Scale: scale, Manifests: []plan.Manifest{{Content: merged(idClass, `{spec: {tags: {a: b}}}`)}}})
		NewWithT(t).Expect(p.Restarts).To(ConsistOf(And(HaveField("Down", down), HaveField("SingleReplica", down))), "at %gx", scale)
	}
}

func TestALostZoneStrandsOnlyWhatIsTiedToIt(t *testing.T) {
	g := NewWithT(t)
	w, _ := runningOn(allowing("m5.large"), onePerNode, "m5.large", threeSubnets...)
	p := w.planChange(plan.Change{LoseZone: "use1-az1"})
	g.Expect(actions(p)).To(Equal("Delete Delete Keep"))
	g.Expect(p.NewNodes).To(And(HaveLen(2), HaveEach(HaveField("Zone", "us-east-1b"))))
	g.Expect(p.Harmless(false)).To(BeTrue())

	w.addPod("zonal", "main-0", `{spec: {nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}}`)
	p = w.planChange(plan.Change{LoseZone: "use1-az1"})
	g.Expect(p.StrandedPods).To(ConsistOf(And(HaveField("CausedBy.Kind", plan.KindLostZone), HaveField("Message", MatchRegexp("nodeSelector.*us-east-1a is lost")))))
	g.Expect(p.Harmless(false)).To(BeFalse())
}

func TestALostZoneStrandsWhatMustSpreadOverIt(t *testing.T) {
	w, _ := runningOn(allowing("m5.large"), onePerNode, "m5.large", threeSubnets...)
	for _, node := range []string{"main-0", "main-2"} {
		w.addPod("spread-"+node, node, `{spec: {containers: [{name: a, resources: {requests: {cpu: 1500m}}}],
  topologySpreadConstraints: [{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: spread}}}]}}`)
		w.others[len(w.others)-1].SetLabels(map[string]string{"app": "spread"})
	}
	NewWithT(t).Expect(w.planChange(plan.Change{LoseZone: "use1-az1"}).StrandedPods).To(ConsistOf(
		HaveField("Message", "Karpenter can launch no node: the pod must spread over zone with maxSkew 1, and us-east-1a is lost.")))
}

func TestGrowthReachesLimitsInOrder(t *testing.T) {
	g := NewWithT(t)
	w, _ := runningOn(merged(allowing("m5.large"), `{spec: {limits: {cpu: 100, memory: 32Gi}}}`), onePerNode, "m5.large", "subnet-a1", "subnet-b1")
	p := w.planChange(plan.Change{Scale: 3})
	g.Expect(p.Limits).To(HaveExactElements(
		And(HaveField("Resource", corev1.ResourceMemory), HaveField("Reached", true), HaveField("Factor", HaveValue(BeNumerically("~", 2.1, 0.15)))),
		And(HaveField("Resource", corev1.ResourceCPU), HaveField("Reached", false), HaveField("Factor", HaveValue(BeNumerically("~", 25, 0.1))))))
	g.Expect(p.StrandedPods).To(And(HaveLen(2), HaveEach(HaveField("CausedBy.Kind", plan.KindScale))))
	g.Expect(w.planChange(plan.Change{Scale: 1.5}).Harmless(false)).To(BeTrue())
}

func TestAbsentIsOnlyForAFolderThatLacksAPoolWithNodes(t *testing.T) {
	g, w := NewWithT(t), threeNodes(true, teamPool, idClass)
	spare := merged(teamPool, `{metadata: {name: spare}}`)
	w.apply(spare, otherClass)
	g.Expect(w.plan(spare, idClass).Absent).To(BeEmpty(), "one file")
	g.Expect(w.planChange(plan.Change{Manifests: []plan.Manifest{{File: "spare.yaml", Content: spare}, {File: "class.yaml", Content: idClass}}}).Absent).To(ConsistOf(diagnose.Pool("main")))
}
