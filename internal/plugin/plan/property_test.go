package plan_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/json"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

// The manifests that edits start from. One of each has next to nothing, and one has an item in every list.
var (
	plainPool = parse(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: main}, spec: {template: {spec: {
		nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: main}, requirements: []}}}}`)
	fullPool = merged(plainPool, `{spec: {limits: {cpu: 1000}, disruption: {consolidateAfter: 1h, budgets: [{nodes: "1", schedule: "@hourly", duration: 1h, reasons: [Empty]}]},
		template: {metadata: {labels: {team: ml}, annotations: {owner: me}}, spec: {terminationGracePeriod: 1h,
			taints: [{key: gpu, effect: NoSchedule}, {key: team, value: ml, effect: NoSchedule}], startupTaints: [{key: cni, effect: NoSchedule}],
			requirements: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}, {key: topology.kubernetes.io/zone, operator: NotIn, values: [us-east-1d]}]}}}}`)
	staticPool = merged(plainPool, `{spec: {replicas: 12}}`)

	plainClass = parse(`{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: main}, spec: {role: nodes,
		amiSelectorTerms: [{alias: al2023@latest}], subnetSelectorTerms: [{tags: {cluster: prod}}], securityGroupSelectorTerms: [{tags: {cluster: prod}}]}}`)
	fullClass = merged(plainClass, `{spec: {amiFamily: AL2023, amiSelectorTerms: [{id: ami-old}, {id: ami-arm}], userData: "a", tags: {owner: me}, kubelet: {maxPods: 20},
		subnetSelectorTerms: [{id: subnet-a1}, {id: subnet-a2}, {id: subnet-b1}], securityGroupSelectorTerms: [{id: sg-1}, {id: sg-2}],
		capacityReservationSelectorTerms: [{id: cr-1}, {id: cr-2}], networkInterfaces: [{networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}, {networkCardIndex: 0, deviceIndex: 1, interfaceType: efa-only}],
		blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 1024Gi, snapshotID: snap-1}}, {deviceName: /dev/xvdb, ebs: {volumeSize: 30Gi}}]}}`)
	mixedClass = merged(plainClass, `{metadata: {annotations: {plumbline/zone-ids: "use1-az1,use1-az2"}}, spec: {amiFamily: AL2023, amiSelectorTerms: [{name: "own-*"}, {id: ami-old}],
		subnetSelectorTerms: [{id: subnet-a2}, {tags: {tier: private}}], securityGroupSelectorTerms: [{name: nodes}, {tags: {cluster: dev}}],
		capacityReservationSelectorTerms: [{tags: {cluster: prod}}], placementGroupSelector: {name: racks}}}`)
	// otherClass has no nodes. Its status shows a plan more of the account.
	otherClass = merged(plainClass, `{metadata: {name: other}, spec: {amiSelectorTerms: [{alias: al2023@v20250101}],
		subnetSelectorTerms: [{tags: {tier: private}}], securityGroupSelectorTerms: [{name: shared}]}}`)

	immutable = []string{"NodePool spec.template.spec.nodeClassRef.kind", "NodePool spec.template.spec.nodeClassRef.group"}
)

// A trial is a cluster with nodes of every sort, and the manifests that made it.
type trial struct {
	*world
	random    *rand.Rand
	manifests map[string]object
}

func newTrial(random *rand.Rand, pool, class object) trial {
	t := trial{newWorld(random.IntN(2) == 0, pool, class, otherClass), random, map[string]object{diagnose.KindPool: pool, diagnose.KindClass: class}}
	t.launch("main", "m5.large", "subnet-a1", lo.Ternary(len(t.class("main").Status.CapacityReservations) > 0, "cr-1", ""))
	t.launch("main", "c5.xlarge", "subnet-a2", "")
	t.launch("main", "m6g.large", "subnet-b1", "")
	t.launch("main", "g5.xlarge", "subnet-c1", "")
	return t
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// validEdit returns nil if it finds no change to the field that the API server takes.
func (t trial) validEdit(l leaf) object {
	before := t.manifests[l.kind]
	for range 60 {
		after := editLeaf(t.random, before, l)
		if !reflect.DeepEqual(reach(before, l.path), reach(after, l.path)) && len(admission.Admit(ctx, after, before).Refusals) == 0 {
			return after
		}
	}
	return nil
}

// reach returns the values at a path.
func reach(within any, path []string) []any {
	if items, isList := within.([]any); isList && len(path) > 0 {
		return lo.FlatMap(items, func(v any, _ int) []any { return reach(v, path[1:]) })
	}
	if fields, isObject := within.(object); isObject && len(path) > 0 {
		return reach(fields[path[0]], path[1:])
	}
	return lo.Ternary(within == nil, []any{}, []any{within})
}

// check plans an edit, applies it, and compares. exact says that the cluster shows all that there is to know.
func (t trial) check(g *WithT, tally map[plan.Action]int, edited object, exact bool) []plan.Node {
	kind := edited["kind"].(string)
	story := fmt.Sprintf("under Plumbline: %t\nfrom %s\nto   %s", t.plumbline, lo.Must(json.Marshal(t.manifests[kind])), lo.Must(json.Marshal(edited)))
	wasDrifted := lo.Map(t.claims, func(c *karpv1.NodeClaim, _ int) bool { return driftOf(c) != "" })
	planned := t.plan(edited)
	t.manifests[kind] = edited
	t.apply(edited)

	g.Expect(planned.Refused).To(BeEmpty(), story)
	g.Expect(planned.Nodes).To(HaveLen(len(t.claims)))
	for i, node := range planned.Nodes {
		tally[node.Action]++
		cause, about := driftOf(t.claims[i]), fmt.Sprintf("%s\n%s", story, lo.Must(json.Marshal(node)))
		switch {
		// A node that only consolidation takes has not drifted.
		case node.Action == plan.Keep || node.Estimated:
			g.Expect(cause).To(BeEmpty(), about)
		case node.Action == plan.Replace:
			// With a selector that matches nothing, Karpenter stops at an error. It finds the drift once that is mended.
			if !t.failing {
				// After an hour, it reports a lost reservation as a lost offering.
				g.Expect(cause).NotTo(BeEmpty(), about)
				g.Expect(node.Reasons).To(ContainElement(HaveField("Cause", BeElementOf(cause, strings.Replace(cause, "InstanceTypeNotFound", "CapacityReservationDrift", 1)))), about)
			}
			g.Expect(node.Already && !wasDrifted[i] && exact).To(BeFalse(), about)
		default:
			g.Expect(node.Action).To(Equal(plan.Unknown), about)
			g.Expect(exact).To(BeFalse(), about)
		}
	}
	return planned.Nodes
}

func driftOf(claim *karpv1.NodeClaim) string {
	return lo.FromPtr(claim.StatusConditions().Get(karpv1.ConditionTypeDrifted)).Reason
}

func resolvedByEC2(l leaf) bool { return strings.HasSuffix(l.path[1], "SelectorTerms") }

func TestPlansAgreeWithUpstreamOn500Edits(t *testing.T) {
	const edits = 500
	g, random, tally := NewWithT(t), rand.New(rand.NewPCG(*seedFlag, 0)), map[plan.Action]int{}
	anyTrial := func() trial {
		return newTrial(random, pick(random, plainPool, fullPool, staticPool), pick(random, plainClass, fullClass, mixedClass))
	}
	// Replicas may be changed, but not below the number of nodes: that is no drift.
	editable := lo.Reject(leaves, func(l leaf, _ int) bool { return slices.Contains(immutable, l.String()) || l.path[1] == "replicas" })
	selectors := lo.Filter(editable, func(l leaf, _ int) bool { return resolvedByEC2(l) })
	made := 0

	for _, l := range editable {
		var edited object
		for try := 0; edited == nil; try++ {
			g.Expect(try).To(BeNumerically("<", 30), "found no valid edit of %s: add a value to the samples", l)
			trial := anyTrial()
			if edited = trial.validEdit(l); edited != nil {
				trial.check(g, tally, edited, !resolvedByEC2(l))
				made++
			}
		}
	}
	for range 50 {
		trial, kind := anyTrial(), pick(random, diagnose.KindPool, diagnose.KindClass)
		same := respell(random, trial.manifests[kind], defaulted(trial.manifests[kind]))
		g.Expect(trial.check(g, tally, same, true)).To(HaveEach(HaveField("Action", plan.Keep)))
		made++
	}
	// Each of these goes on from the last, with its nodes still there, and at the end all is put back.
	for made < edits {
		trial := anyTrial()
		first := lo.Assign(trial.manifests)
		for range 3 {
			edited := lo.Ternary(random.IntN(6) == 0, editZoneIDs(random, trial.manifests[diagnose.KindClass]), trial.validEdit(pick(random, pick(random, editable, selectors, selectors)...)))
			if edited != nil {
				trial.check(g, tally, edited, false)
				made++
			}
		}
		for _, kind := range []string{diagnose.KindPool, diagnose.KindClass} {
			if !reflect.DeepEqual(first[kind], trial.manifests[kind]) {
				trial.check(g, tally, first[kind], false)
				made++
			}
		}
	}
	t.Logf("%d edits of %d fields: %v", made, len(editable), tally)
	g.Expect(tally[plan.Keep]).To(BeNumerically(">", edits/2))
	g.Expect(tally[plan.Replace]).To(BeNumerically(">", edits/2))
	g.Expect(tally[plan.Unknown]).To(BeNumerically("<", (tally[plan.Keep]+tally[plan.Replace])/2))
}
