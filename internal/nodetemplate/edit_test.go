package nodetemplate_test

import (
	"reflect"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	. "github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

type spec = karpv1.NodeClaimTemplate

func launched(pool *karpv1.NodePool) nodetemplate.Subject {
	claim, node := Launch(pool)
	return nodetemplate.Subject{Pool: pool, Claim: claim, Node: node}
}

func stamped(s nodetemplate.Subject) nodetemplate.Subject {
	s.Claim = nodetemplate.Stamp(s.Claim, nodetemplate.Assess(s))
	return s
}

func converged(s nodetemplate.Subject) nodetemplate.Subject {
	s = stamped(s)
	s.Node, _ = nodetemplate.CatchUp(s.Claim, s.Node)
	return s
}

func TestEditsThatApplyInPlace(t *testing.T) {
	for name, edit := range map[string]func(*spec){
		"add a label":             func(s *spec) { s.Labels["cost"] = "1" },
		"add an empty label":      func(s *spec) { s.Labels["node-role.kubernetes.io/build"] = "" },
		"change a label":          func(s *spec) { s.Labels["team"] = "b" },
		"remove the last label":   func(s *spec) { s.Labels = map[string]string{} },
		"remove the labels":       func(s *spec) { s.Labels = nil },
		"add an annotation":       func(s *spec) { s.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true" },
		"remove the annotations":  func(s *spec) { s.Annotations = nil },
		"change a taint's value":  func(s *spec) { s.Spec.Taints[0].Value = "b" },
		"change a taint's effect": func(s *spec) { s.Spec.Taints[0].Effect = corev1.TaintEffectPreferNoSchedule },
		"add a second effect":     func(s *spec) { s.Spec.Taints = append(s.Spec.Taints, Taint("dedicated=a:PreferNoSchedule")) },
		"remove a NoExecute":      func(s *spec) { s.Spec.Taints = s.Spec.Taints[:1] },
	} {
		for kind, prepare := range map[string]func(nodetemplate.Subject) nodetemplate.Subject{
			"recorded": stamped, "unrecorded": func(s nodetemplate.Subject) nodetemplate.Subject { return s },
		} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				g := NewWithT(t)
				pool := Pool(apis.InPlace)
				pool.Spec.Template.Spec.Taints = append(pool.Spec.Template.Spec.Taints, Taint("evict:NoExecute"))
				s := prepare(launched(pool))
				edit(&pool.Spec.Template)
				g.Expect(nodetemplate.Assess(s)).To(HaveField("Action", nodetemplate.Edit))
				g.Expect(nodetemplate.Unfinished(s)).To(BeTrue())
				g.Expect(nodetemplate.Unfinished(stamped(s))).To(BeTrue(), "the node has yet to follow")
				g.Expect(nodetemplate.Differences(stamped(s).Claim, s.Node)).To(BeEmpty())

				s = converged(s)
				claim, node := Launch(pool)
				g.Expect(s.Claim.Labels).To(Equal(claim.Labels))
				g.Expect(s.Claim.Annotations).To(HaveKeyWithValue(karpv1.NodePoolHashAnnotationKey, pool.Hash()))
				g.Expect(s.Node.Labels).To(Equal(node.Labels))
				g.Expect(s.Node.Spec.Taints).To(ConsistOf(node.Spec.Taints))
				node.Annotations[apis.TemplateRevisionAnnotation] = "1"
				g.Expect(s.Node.Annotations).To(Equal(node.Annotations))
				g.Expect(nodetemplate.Unfinished(s)).To(BeFalse())
				g.Expect(nodetemplate.Differences(s.Claim, s.Node)).To(BeEmpty())
			})
		}
	}
}

func TestEditsThatGoByDrift(t *testing.T) {
	for reason, edit := range map[string]func(*spec){
		`taint "new:NoExecute" is new`:         func(s *spec) { s.Spec.Taints = append(s.Spec.Taints, Taint("new:NoExecute")) },
		`taint "dedicated=a:NoExecute" is new`: func(s *spec) { s.Spec.Taints[0].Effect = corev1.TaintEffectNoExecute },
		`taint "evict=2:NoExecute" is new or`:  func(s *spec) { s.Spec.Taints[1].Value = "2" },
		`"karpenter.sh/capacity-type" changed`: func(s *spec) { s.Labels[karpv1.CapacityTypeLabelKey] = "spot" },
		`"topology.k8s.aws/zone-id" changed`:   func(s *spec) { s.Labels["topology.k8s.aws/zone-id"] = "use1-az1" },
		`"beta.kubernetes.io/arch" changed`:    func(s *spec) { s.Labels["beta.kubernetes.io/arch"] = "arm64" },
		"requirements also name it":            func(s *spec) { s.Labels["tier"] = "gold" },
		"keeps that one for itself":            func(s *spec) { s.Annotations[apis.TemplateRecordAnnotation] = "{}" },
		"startupTaints changed":                func(s *spec) { s.Spec.StartupTaints = nil },
		"nodeClassRef changed":                 func(s *spec) { s.Spec.NodeClassRef.Name = "other" },
		"expireAfter changed":                  func(s *spec) { s.Spec.ExpireAfter = karpv1.MustParseNillableDuration("1h") },
		"terminationGracePeriod changed":       func(s *spec) { s.Spec.TerminationGracePeriod = &metav1.Duration{Duration: time.Hour} },
	} {
		t.Run(reason, func(t *testing.T) {
			g := NewWithT(t)
			pool := Pool(apis.InPlace)
			pool.Spec.Template.Spec.Taints = append(pool.Spec.Template.Spec.Taints, Taint("evict=1:NoExecute"))
			s := stamped(launched(pool))
			pool.Spec.Template.Labels["team"] = "b"
			edit(&pool.Spec.Template)
			g.Expect(nodetemplate.Assess(s)).To(And(HaveField("Action", nodetemplate.Replace), HaveField("Reason", ContainSubstring(reason))))
			g.Expect(converged(s)).To(Equal(s), "no part of the edit is applied")
			g.Expect(nodetemplate.Unfinished(s)).To(BeFalse())
		})
	}
}

func TestOnlyInPlacePoolsAreEdited(t *testing.T) {
	for _, mode := range []apis.SyncMode{apis.Report, apis.Repair, "inplace", ""} {
		g := NewWithT(t)
		s := stamped(launched(Pool(mode)))
		s.Pool.Spec.Template.Labels["team"] = "b"
		g.Expect(nodetemplate.Assess(s)).To(And(HaveField("Action", nodetemplate.Replace), HaveField("Reason", "")))
		s.Pool.Annotations[apis.TemplateSyncAnnotation] = string(apis.InPlace)
		g.Expect(nodetemplate.Assess(s)).To(HaveField("Action", nodetemplate.Edit))
	}
}

func TestModeOf(t *testing.T) {
	g := NewWithT(t)
	g.Expect(apis.SyncModeOf(&karpv1.NodePool{})).To(Equal(apis.Report))
	g.Expect(apis.SyncModeOf(Pool(apis.Repair))).To(Equal(apis.Repair))
	mode, err := apis.SyncModeOf(Pool("in-place\n"))
	g.Expect(mode).To(Equal(apis.Report))
	g.Expect(err).To(MatchError(`annotation plumbline/template-sync is "in-place\n", which is treated as Report: write Report, Repair or InPlace`))
}

func TestClaimsWithoutAUsableRecord(t *testing.T) {
	annotate := func(key, value string) func(*karpv1.NodeClaim) {
		return func(c *karpv1.NodeClaim) { c.Annotations[key] = value }
	}
	for name, c := range map[string]struct {
		change func(*karpv1.NodeClaim)
		action nodetemplate.Action
		reason string
	}{
		"already drifted":     {func(c *karpv1.NodeClaim) { c.StatusConditions().SetTrue(karpv1.ConditionTypeDrifted) }, nodetemplate.Replace, "already drifted"},
		"unknown origin":      {annotate(karpv1.NodePoolHashAnnotationKey, "7"), nodetemplate.Replace, "cannot reconstruct"},
		"corrupt record":      {annotate(apis.TemplateRecordAnnotation, "{"), nodetemplate.Replace, "not a valid record"},
		"newer record":        {annotate(apis.TemplateRecordAnnotation, `{"version":2}`), nodetemplate.Replace, "has version 2"},
		"other hash version":  {annotate(karpv1.NodePoolHashVersionAnnotationKey, "v0"), nodetemplate.None, ""},
		"annotated by others": {annotate("theirs", "x"), nodetemplate.Edit, ""},
		"labelled by others":  {func(c *karpv1.NodeClaim) { c.Labels["theirs"] = "x" }, nodetemplate.Edit, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := launched(Pool(apis.InPlace))
			c.change(s.Claim)
			s.Pool.Spec.Template.Labels["team"] = "b"
			NewWithT(t).Expect(nodetemplate.Assess(s)).To(And(HaveField("Action", c.action), HaveField("Reason", ContainSubstring(c.reason))))
		})
	}
}

func TestAnEditSurvivesARehash(t *testing.T) {
	s := stamped(launched(Pool(apis.InPlace)))
	s.Pool.Spec.Template.Labels["team"] = "b"
	s.Claim.Annotations[karpv1.NodePoolHashAnnotationKey] = s.Pool.Hash()
	NewWithT(t).Expect(converged(s).Node.Labels).To(HaveKeyWithValue("team", "b"))
}

func TestAnEditLeavesAnnotationsThatItDoesNotName(t *testing.T) {
	s := stamped(launched(Pool(apis.InPlace)))
	s.Node.Annotations["owner"] = "on-call"
	s.Pool.Spec.Template.Labels["team"] = "b"
	NewWithT(t).Expect(converged(s).Node.Annotations).To(HaveKeyWithValue("owner", "on-call"))
}

func TestAnEditReachesANodeWhateverRevisionItClaims(t *testing.T) {
	for _, revision := range []string{"1", "-1", "nonsense", "9223372036854775807"} {
		s := stamped(launched(Pool(apis.InPlace)))
		s.Node.Annotations[apis.TemplateRevisionAnnotation] = revision
		s.Pool.Spec.Template.Labels["team"] = "b"
		s = converged(s)
		NewWithT(t).Expect(s.Node.Labels).To(HaveKeyWithValue("team", "b"), revision)
		NewWithT(t).Expect(nodetemplate.Unfinished(s)).To(BeFalse(), revision)
	}
}

func TestDaemonSets(t *testing.T) {
	intolerant := DaemonSet("team", "a")
	intolerant.Spec.Template.Spec.Tolerations = nil
	itsPod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{UID: intolerant.UID, Controller: new(true)}}}}
	avoider := DaemonSet("tier", "gold")
	avoider.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "added", Operator: corev1.NodeSelectorOpDoesNotExist}},
		}}},
	}}
	for name, c := range map[string]struct {
		set    *appsv1.DaemonSet
		pods   []corev1.Pod
		action nodetemplate.Action
	}{
		"selects the old value":      {DaemonSet("team", "a"), nil, nodetemplate.Replace},
		"avoids the new label":       {avoider, nil, nodetemplate.Replace},
		"selects the new value":      {DaemonSet("team", "b"), nil, nodetemplate.Edit},
		"selects another label":      {DaemonSet("tier", "gold"), nil, nodetemplate.Edit},
		"is kept off by a taint":     {intolerant, nil, nodetemplate.Edit},
		"was there before the taint": {intolerant, []corev1.Pod{itsPod}, nodetemplate.Replace},
	} {
		t.Run(name, func(t *testing.T) {
			s := stamped(launched(Pool(apis.InPlace)))
			s.Pool.Spec.Template.Labels = map[string]string{"team": "b", "added": "yes"}
			s.DaemonSets, s.Pods = []appsv1.DaemonSet{*c.set}, c.pods
			plan := nodetemplate.Assess(s)
			NewWithT(t).Expect(plan.Action).To(Equal(c.action))
			if c.action == nodetemplate.Replace {
				NewWithT(t).Expect(plan.Reason).To(ContainSubstring("DaemonSet kube-system/agent"))
			}
		})
	}
}

// A new field is safe, because it fails the check of the hash and goes by drift. It still needs a name in fixedFieldsChanged.
func TestUpstreamTemplateHasNoNewField(t *testing.T) {
	var names []string
	for _, kind := range []reflect.Type{reflect.TypeFor[spec](), reflect.TypeFor[karpv1.ObjectMeta](), reflect.TypeFor[karpv1.NodeClaimTemplateSpec]()} {
		for field := range kind.Fields() {
			names = append(names, field.Name)
		}
	}
	NewWithT(t).Expect(names).To(ConsistOf("ObjectMeta", "Spec", "Labels", "Annotations",
		"Taints", "StartupTaints", "Requirements", "NodeClassRef", "TerminationGracePeriod", "ExpireAfter"))
}
