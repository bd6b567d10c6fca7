package plan_test

import (
	"flag"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/manifest/apply"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

var seedFlag = flag.Uint64("seed", 1, "the seed of the property test")

// merged returns the manifest after a merge patch in YAML.
func merged(manifest object, patch string) object {
	return lo.Must(apply.Patch(manifest, lo.Must(json.Marshal(parse(patch)))))
}

var (
	// teamPool is never consolidated, so that its empty nodes stay.
	teamPool = merged(plainPool, `{spec: {disruption: {consolidateAfter: Never}, template: {metadata: {labels: {team: ml}}}}}`)
	idClass  = merged(plainClass, `{spec: {userData: "echo secret\n", subnetSelectorTerms: [{id: subnet-a1}, {id: subnet-a2}, {id: subnet-b1}], securityGroupSelectorTerms: [{id: sg-1}]}}`)
)

const (
	toResearch = `{spec: {template: {metadata: {labels: {team: research}}}}}`
	optIn      = `{metadata: {annotations: {plumbline/template-sync: InPlace}}}`
)

// threeNodes has main-0 and main-1 in two subnets of zone a, and main-2, on arm64, in zone b.
func threeNodes(plumbline bool, pool, class object) *world {
	w := newWorld(plumbline, pool, class)
	w.launch("main", "m5.large", "subnet-a1", "")
	w.launch("main", "c5.xlarge", "subnet-a2", "")
	w.launch("main", "m6g.large", "subnet-b1", "")
	return w
}

// actions spells the nodes' actions, with * for those that have theirs without the change.
func actions(p plan.Plan) string {
	return strings.Join(lo.Map(p.Nodes, func(n plan.Node, _ int) string { return string(n.Action) + lo.Ternary(n.Already, "*", "") }), " ")
}

func encoded(value any) string { return string(lo.Must(json.Marshal(value))) }

func TestWhatTheClusterShowsIsExactAndTheRestUnknown(t *testing.T) {
	for _, c := range []struct {
		from               object
		patch, want, words string
	}{
		{idClass, `{spec: {tags: {owner: me}}}`, "Replace Replace Replace", `"field":"spec.tags.owner","message":"spec.tags is part of the class's hash."`},
		{idClass, `{spec: {subnetSelectorTerms: [{id: subnet-a1}, {id: subnet-a2}]}}`, "Keep Keep Replace", "loses subnet-b1 in us-east-1b"},
		{idClass, `{spec: {subnetSelectorTerms: [{id: subnet-a1}, {id: subnet-a2}, {id: "subnet-b1 "}]}}`, "Keep Keep Replace", "loses subnet-b1"},
		{idClass, `{spec: {subnetSelectorTerms: [{id: subnet-a1}, {id: subnet-b1}]}}`, "Unknown Unknown Keep", "one of its 2 subnets in us-east-1a"},
		{idClass, `{spec: {subnetSelectorTerms: [{id: subnet-a1}, {id: subnet-a2}, {id: subnet-b1}, {tags: {tier: public}}]}}`, "Keep Keep Keep", ""},
		{idClass, `{spec: {subnetSelectorTerms: [{id: subnet-b1}, {tags: {tier: private}}]}}`, "Unknown Unknown Keep", "Only EC2 knows whether the new spec.subnetSelectorTerms"},
		{plainClass, `{spec: {subnetSelectorTerms: [{tags: {cluster: "*"}}]}}`, "Keep Keep Keep", ""},
		{plainClass, `{spec: {subnetSelectorTerms: [{id: subnet-b1}]}}`, "Replace Replace Keep", "loses subnet-a1 and subnet-a2"},
		{idClass, `{metadata: {annotations: {plumbline/zone-ids: use1-az2}}}`, "Replace Replace Keep", "plumbline/zone-ids leaves out use1-az1 (us-east-1a)."},
		{idClass, `{metadata: {annotations: {plumbline/zone-ids: use1-az6}}}`, "Keep Keep Keep", "will be rejected"},
		{idClass, `{spec: {securityGroupSelectorTerms: [{id: sg-1}, {id: sg-2}]}}`, "Replace Replace Replace", "gain sg-2"},
		{plainClass, `{spec: {securityGroupSelectorTerms: [{id: sg-2}, {id: sg-1}]}}`, "Keep Keep Keep", ""},
		{idClass, `{spec: {securityGroupSelectorTerms: [{tags: {tier: private}}]}}`, "Unknown Unknown Unknown", "Only EC2 knows which security groups"},
		{idClass, `{spec: {amiSelectorTerms: [{alias: al2023@v20250201}]}}`, "Keep Keep Keep", ""},
		{idClass, `{spec: {amiSelectorTerms: [{alias: al2023@v20250101}]}}`, "Replace Replace Replace", "The node's image is v20250201"},
		{merged(idClass, `{spec: {amiSelectorTerms: [{alias: al2023@v20250101}]}}`), `{spec: {amiSelectorTerms: [{alias: al2023@latest}]}}`, "Unknown Unknown Unknown", "Only AWS knows"},
		{fullClass, `{spec: {amiSelectorTerms: [{id: ami-arm}]}}`, "Replace Replace Keep", "no longer lists the node's image, ami-old"},
		{teamPool, `{spec: {template: {spec: {requirements: [{key: kubernetes.io/os, operator: Exists}, {key: kubernetes.io/arch, operator: In, values: [amd64]}]}}}}`,
			"Keep Keep Replace", `"field":"spec.template.spec.requirements[1]","message":"spec.template.spec.requirements[1] of NodePool main is kubernetes.io/arch In [amd64], and the node has arm64."`},
		{teamPool, `{spec: {template: {spec: {taints: []}}}}`, "Replace Replace Replace", "is written out empty. Left as it is in the cluster, it would spare 3 nodes."},
		{idClass, `{spec: {userData: "echo secret"}}`, "Replace Replace Replace", "spec.userData differs only in whitespace. Left as it is in the cluster, it would spare 3 nodes."},
		{teamPool, toResearch, "Replace Replace Replace", "With plumbline/template-sync: InPlace, 3 would be edited instead."},
		{merged(teamPool, optIn), toResearch, "Edit Edit Edit", "in place"},
		{merged(teamPool, optIn), `{spec: {template: {spec: {expireAfter: 1h}}}}`, "Replace Replace Replace", "only a new node can take"},
		{teamPool, `{spec: {disruption: {consolidateAfter: 1m}}}`, "Delete Delete Delete", `"cause":"Empty","estimated":true`},
	} {
		ofPool := c.from["kind"] == diagnose.KindPool
		p := threeNodes(true, lo.Ternary(ofPool, c.from, teamPool), lo.Ternary(ofPool, idClass, c.from)).plan(merged(c.from, c.patch))
		g := NewWithT(t)
		g.Expect(actions(p)).To(Equal(c.want), c.patch)
		g.Expect(encoded(p)).To(And(ContainSubstring(c.words), Not(ContainSubstring("secret"))), c.patch)
		g.Expect(p.Harmless(false)).To(Equal(c.want == "Keep Keep Keep" || c.want == "Edit Edit Edit"))
	}
}

func TestAClassThatIsNotReadyMayKeepItsSubnets(t *testing.T) {
	w := threeNodes(false, teamPool, idClass)
	w.apply(merged(idClass, `{spec: {securityGroupSelectorTerms: [{name: misspelt}]}}`))
	NewWithT(t).Expect(actions(w.plan(merged(idClass, `{spec: {subnetSelectorTerms: [{tags: {cluster: prod}}]}}`)))).To(Equal("Unknown Unknown Unknown"))
}

func TestAnotherClassShowsWhatATermSelects(t *testing.T) {
	w := threeNodes(false, teamPool, idClass)
	w.apply(otherClass)
	NewWithT(t).Expect(actions(w.plan(merged(idClass, `{spec: {subnetSelectorTerms: [{tags: {tier: private}}, {id: subnet-a2}]}}`)))).To(Equal("Keep Keep Keep"))
}

func TestThePlanFollowsTheControllerThatIsRunning(t *testing.T) {
	g := NewWithT(t)
	relabelled, narrowed := merged(merged(teamPool, optIn), toResearch), merged(idClass, `{metadata: {annotations: {plumbline/zone-ids: use1-az2}}}`)
	w := threeNodes(false, teamPool, idClass)
	g.Expect(actions(w.plan(relabelled))).To(Equal("Replace Replace Replace"))
	g.Expect(actions(w.plan(narrowed))).To(Equal("Keep Keep Keep"))

	w.controller = running.Controller{}
	g.Expect(actions(w.plan(relabelled))).To(Equal("Unknown Unknown Unknown"))
	g.Expect(actions(w.plan(narrowed))).To(Equal("Unknown Unknown Keep"))
	g.Expect(actions(w.plan(merged(teamPool, toResearch)))).To(Equal("Replace Replace Replace"), "both controllers agree")
}

func TestNodesThatHaveDriftedAlready(t *testing.T) {
	g, w := NewWithT(t), threeNodes(false, teamPool, idClass)
	amd64Only := merged(teamPool, `{spec: {template: {spec: {requirements: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]}}}}`)
	w.apply(amd64Only)
	same := w.plan(amd64Only)
	g.Expect(actions(same)).To(Equal("Keep Keep Replace*"))
	g.Expect([]bool{same.Harmless(false), same.Harmless(true)}).To(Equal([]bool{false, true}))
	g.Expect(actions(w.plan(merged(amd64Only, toResearch)))).To(Equal("Replace Replace Replace*"))
	g.Expect(actions(w.plan(teamPool))).To(Equal("Keep Keep Keep"), "undoing the edit")

	// One apply changes a tag and a security group. Karpenter records the tag, and to undo that is not enough.
	regrouped := merged(idClass, `{spec: {securityGroupSelectorTerms: [{id: sg-2}]}}`)
	w.apply(teamPool, merged(regrouped, `{spec: {tags: {owner: me}}}`))
	g.Expect(actions(w.plan(merged(regrouped, `{spec: {tags: {owner: you}}}`)))).To(Equal("Replace* Replace* Replace*"))
	g.Expect(actions(w.plan(regrouped))).To(Equal("Unknown* Unknown* Unknown*"))
}

func TestWhatCannotBeForetoldIsNotKept(t *testing.T) {
	reweighted := merged(teamPool, `{spec: {weight: 5}}`)
	for name, c := range map[string]struct {
		change   func(*world)
		manifest object
		want     string
	}{
		"a claim that is being deleted": {func(w *world) { w.claims[0].DeletionTimestamp = &metav1.Time{Time: time.Now()} }, reweighted, "Delete* Keep Keep"},
		"a retired type": {func(w *world) {
			w.claims[0].StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDrifted, "InstanceTypeNotFound", "")
		}, reweighted, "Replace* Keep Keep"},
		"a claim that is launching": {func(w *world) { w.claims[0].Status = karpv1.NodeClaimStatus{} }, merged(idClass, `{spec: {tags: {a: b}}}`), "Unknown Replace Replace"},
		"a status that lags":        {func(w *world) { w.class("main").Generation++ }, reweighted, "Unknown Unknown Unknown"},
		"another hash formula": {func(w *world) { w.class("main").Annotations[awsv1.AnnotationEC2NodeClassHashVersion] = "v99" },
			merged(idClass, `{spec: {ipPrefixCount: 1}}`), "Unknown Unknown Unknown"},
		"an old hash in the manifest": {func(*world) {}, merged(teamPool, `{metadata: {annotations: {karpenter.sh/nodepool-hash: "1"}}}`), "Unknown Unknown Unknown"},
		"a field left out, with no record of who wrote it": {func(w *world) { delete(w.class("main").Annotations, corev1.LastAppliedConfigAnnotation) },
			without(idClass, "userData"), "Unknown Unknown Unknown"},
		"the same, with the record": {func(*world) {}, without(idClass, "userData"), "Replace Replace Replace"},
	} {
		w := threeNodes(false, teamPool, idClass)
		c.change(w)
		NewWithT(t).Expect(actions(w.plan(c.manifest))).To(Equal(c.want), name)
	}
}

func without(manifest object, field string) object {
	return merged(manifest, "{spec: {"+field+": null}}")
}

func TestRefusedObjectsChangeNothing(t *testing.T) {
	w := threeNodes(false, teamPool, merged(idClass, `{spec: {tags: {a: b}}}`))
	for _, c := range []struct {
		manifest    object
		field, want string
	}{
		{merged(teamPool, `{spec: {replicas: 1}}`), "spec", "Keep Keep Keep"},
		{merged(teamPool, `{apiVersion: karpenter.sh/v1beta1}`), "apiVersion", "Keep Keep Keep"},
		{merged(idClass, `{spec: {instanceProfile: both}}`), "spec", "Keep Keep Keep"},
		{merged(idClass, `{spec: {userData: {secret: 1}}}`), "spec.userData", "Keep Keep Keep"},
		{merged(idClass, `{spec: {amiSelectorTerms: [{alias: al2023@a@b}]}}`), "spec", "Keep Keep Keep"},
		{merged(idClass, `{spec: {userData: "", secret: 1}}`), "spec.userData", "Replace Replace Replace"},
		{merged(idClass, `{spec: {tag: {a: b}}}`), "spec.tag", "Replace Replace Replace"},
		{merged(teamPool, `{metadata: {resourceVersion: "7"}}`), "metadata.resourceVersion", "Keep Keep Keep"},
	} {
		g, p := NewWithT(t), w.plan(c.manifest)
		g.Expect(p.Refused).To(ConsistOf(HaveField("Field", c.field)))
		g.Expect(actions(p)).To(Equal(c.want), c.field)
		g.Expect(p.Harmless(true)).To(BeFalse())
		g.Expect(encoded(p)).NotTo(ContainSubstring("secret"))
	}
}

func TestDeletions(t *testing.T) {
	g, w := NewWithT(t), threeNodes(false, teamPool, idClass)
	deleting := func(kind, name string) (plan.Plan, error) {
		return plan.Make(ctx, w.cluster(), plan.Change{Deletions: []diagnose.Object{{Kind: kind, Name: name}}})
	}
	g.Expect(deleting(diagnose.KindPool, "main")).To(And(WithTransform(actions, Equal("Delete Delete Delete")), HaveField("Pace", BeEmpty())))
	g.Expect(deleting(diagnose.KindNode, "main-1")).To(WithTransform(actions, Equal("Keep Delete Keep")))
	g.Expect(deleting(diagnose.KindClass, "main")).To(And(WithTransform(actions, Equal("Keep Keep Keep")), HaveField("Notes", ContainElement(ContainSubstring("It stays, terminating")))))
	g.Expect(deleting(diagnose.KindPool, "mian")).Error().To(MatchError(ContainSubstring(`no NodePool "mian"`)))
	g.Expect(w.plan(teamPool).NotInInput).To(ConsistOf(diagnose.Object{Kind: diagnose.KindClass, Name: "main"}))
}

func TestAStaticPoolLosesItsEmptyNodesFirst(t *testing.T) {
	w := threeNodes(false, merged(teamPool, `{spec: {replicas: 3}}`), idClass)
	w.addPod("a", "main-0", `{}`)
	w.addPod("b", "main-2", `{}`)
	for replicas, want := range map[string]string{"4": "Keep Keep Keep", "2": "Keep Delete Keep", "1": "Unknown Delete Unknown", "0": "Delete Delete Delete"} {
		NewWithT(t).Expect(actions(w.plan(merged(teamPool, `{spec: {replicas: `+replicas+`}}`)))).To(Equal(want), replicas)
	}
}

func TestTheCostOfAFixLeavesOutNodesThatGoAnyway(t *testing.T) {
	g, w := NewWithT(t), threeNodes(true, teamPool, idClass)
	w.apply(merged(idClass, `{spec: {subnetSelectorTerms: [{id: subnet-a1}, {id: subnet-a2}]}}`))
	estimator := lo.Must(plan.NewEstimator(ctx, w.cluster().Snapshot, w.controller))
	costOf := func(patches ...diagnose.Patch) (diagnose.Cost, error) {
		return estimator.Of(ctx, diagnose.Fix{Patches: patches})
	}
	patch := func(kind, merge string) diagnose.Patch {
		return diagnose.Patch{Kind: kind, Name: "main", Merge: lo.Must(json.Marshal(parse(merge)))}
	}
	g.Expect(costOf(patch(diagnose.KindPool, toResearch))).To(Equal(diagnose.Cost{Replace: 2}))
	g.Expect(costOf(patch(diagnose.KindPool, toResearch), patch(diagnose.KindPool, optIn))).To(Equal(diagnose.Cost{Edit: 2}))
	g.Expect(costOf(patch(diagnose.KindPool, `{spec: {limits: {cpu: 5}}}`), patch("Pod", `{spec: {}}`))).To(BeZero())
	g.Expect(costOf(patch(diagnose.KindPool, `{spec: {weight: 101}}`))).Error().To(MatchError(ContainSubstring("would refuse")))
	g.Expect(costOf(patch(diagnose.KindClass, `{spec: {subnetSelectorTerms: [{id: subnet-a1}]}}`))).To(HaveField("Sentence()", "This may replace 2 nodes."))
}
