package fixes_test

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func TestAFixToAPoolWithNoNodesPlacesAPod(t *testing.T) {
	w := newWorld(t)
	pod := w.waiting("big", "cpu=6")
	r := w.try(allowing("main", "m5.xlarge, m5.2xlarge"))
	w.Expect([]bool{r.Places(pod), r.Harmless(), r.PlacedAnyway(pod)}).To(Equal([]bool{true, true, false}))
	w.Expect(fixes.Summary(r.Fix)).To(Equal("Rehearsed: it places 1 pod and adds 1 node. It costs $0.38 an hour, or $280 a month."))
	w.Expect(r.Fix.Commands).To(ConsistOf(HavePrefix(`kubectl patch nodepool main --type json -p '[{"op":"test",`)))
	w.Expect(w.try(allowing("main", "m5.xlarge, m5.large")).Places(pod)).To(BeFalse())
}

func TestAFixThatDriftsNodesSaysWhatPlanWould(t *testing.T) {
	w := newWorld(t)
	w.Pod(w.node("a"), "web", "cpu=3").Spec.NodeSelector = map[string]string{corev1.LabelArchStable: "amd64"}
	pod := w.waiting("arm", "cpu=1")
	pod.Spec.NodeSelector = map[string]string{corev1.LabelArchStable: "arm64"}

	r := w.try(allowing("main", "m6g.xlarge"))
	w.Expect([]bool{r.Places(pod), r.Harmless()}).To(Equal([]bool{true, false}))
	w.Expect(r.Stranded).To(ConsistOf(HaveField("Pod.Name", "web")))
	w.Expect(r.Stalls).To(HaveLen(1))

	r = w.try(allowing("main", "m6g.xlarge, m6i.xlarge"))
	w.Expect([]bool{r.Places(pod), r.Harmless(), r.Removes("a-claim")}).To(HaveEach(true))
	w.Expect(r.Fix.ReplacedNodes).To(Equal(new(1)))
	w.Expect(counts(r)).To(Equal(diagnose.Effect{PlacedPods: 1, RestartedPods: 1, RemovedNodes: 1, NewNodes: 2}))
}

func TestAPatchToAPodIsItsWorkloadsRollout(t *testing.T) {
	for _, redacted := range []bool{false, true} {
		w := newWorld(t)
		pods := []*corev1.Pod{w.waiting("x", "cpu=6"), w.waiting("y", "cpu=6")}
		w.own(&appsv1.Deployment{Name: "web"}, pods...)
		w.redacted = redacted
		r := w.try(patch(diagnose.Pod(pods[0]), `{spec: {containers: [{name: app, env: [{name: PASSWORD, value: hunter2}], resources: {requests: {cpu: 3}}}]}}`))
		w.Expect([]bool{r.Places(pods...), r.Harmless()}).To(HaveEach(true))
		w.Expect(counts(r)).To(Equal(diagnose.Effect{PlacedPods: 2, NewNodes: 2}))
		w.Expect(r.Fix.Commands).To(ConsistOf(
			`kubectl patch deployment web -n shop -p '{"spec":{"template":{"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":"3"}}}]}}}}'`))
		if redacted {
			w.Expect(r.Fix.Patches).To(BeEmpty())
		} else {
			w.Expect(r.Fix.Patches[0].Workload.Object).To(Equal(diagnose.Object{Kind: "Deployment", Namespace: "shop", Name: "web"}))
		}
	}
}

func TestAFixMustWorkForEveryReplica(t *testing.T) {
	w := newWorld(t)
	w.pool.Spec.Limits = karpv1.Limits(templatetest.Resources("cpu=4"))
	pods := []*corev1.Pod{w.waiting("x", "cpu=6"), w.waiting("y", "cpu=6")}
	w.own(&appsv1.Deployment{Name: "web"}, pods...)
	r := w.try(patch(diagnose.Pod(pods[0]), `{spec: {containers: [{name: app, resources: {requests: {cpu: 3}}}]}}`))
	w.Expect([]any{r.Places(pods[0]), r.Fix.Rehearsed.PlacedPods}).To(Equal([]any{false, 1}))
}

func TestAStatefulSetsWaitingPodIsDeleted(t *testing.T) {
	w := newWorld(t)
	w.pool.Spec.Template.Spec.Taints = templatetest.Taints("team:NoSchedule")
	pod := w.waiting("x", "cpu=1")
	w.own(&appsv1.StatefulSet{Name: "db"}, pod)
	r := w.try(patch(diagnose.Pod(pod), `{spec: {tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}, {key: team, operator: Exists}]}}`))
	w.Expect([]bool{r.Places(pod), r.Harmless()}).To(HaveEach(true))
	w.Expect(r.Fix.Commands).To(Equal([]string{
		`kubectl patch statefulset db -n shop -p '{"spec":{"template":{"spec":{"tolerations":[{"key":"team","operator":"Exists"}]}}}}'`, "kubectl delete pod db-0 -n shop"}))
}

func TestPodsWithNoTemplateToEditAreMadeAgain(t *testing.T) {
	w := newWorld(t)
	bare, workers := w.waiting("bare", "cpu=6"), []*corev1.Pod{w.waiting("x", "cpu=6"), w.waiting("y", "cpu=6")}
	w.own(&batchv1.Job{Name: "batch"}, workers...)
	const smaller = `{spec: {containers: [{name: app, resources: {requests: {cpu: 3}}}]}}`
	r := w.try(patch(diagnose.Pod(workers[0]), smaller))
	w.Expect([]bool{r.Places(workers...), r.Places(bare), r.Harmless()}).To(Equal([]bool{true, false, true}))
	w.Expect(fixes.Commands(r.Fix)).To(BeEmpty())
	r = w.try(patch(diagnose.Pod(bare), smaller))
	w.Expect([]bool{r.Places(workers...), r.Places(bare)}).To(Equal([]bool{false, true}))
	w.Expect(r.Fix.Commands).To(ConsistOf(HaveSuffix("| kubectl replace --force -f -")))
}

func TestLiftingWhatHoldsANode(t *testing.T) {
	const unguarded = `{metadata: {annotations: {karpenter.sh/do-not-disrupt: null}}}`
	for name, hold := range map[string]func(*world, fleettest.Machine, *corev1.Pod) diagnose.Fix{
		"the node's annotation": func(_ *world, m fleettest.Machine, _ *corev1.Pod) diagnose.Fix {
			m.Node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
			return patch(diagnose.Node("a"), unguarded)
		},
		"an annotation that only the pod has": func(w *world, _ fleettest.Machine, pod *corev1.Pod) diagnose.Fix {
			w.own(&appsv1.Deployment{Name: "web"}, pod)
			pod.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
			return patch(diagnose.Pod(pod), unguarded)
		},
		"the template's annotation": func(w *world, _ fleettest.Machine, pod *corev1.Pod) diagnose.Fix {
			pod.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
			w.own(&appsv1.Deployment{Name: "web"}, pod)
			return patch(diagnose.Pod(pod), unguarded)
		},
		"a PodDisruptionBudget, during a drain": func(w *world, m fleettest.Machine, _ *corev1.Pod) diagnose.Fix {
			m.Claim.DeletionTimestamp = new(metav1.Now())
			w.Budget("web", "web", 0)
			w.Objects[len(w.Objects)-1].(*policyv1.PodDisruptionBudget).Spec.MaxUnavailable = new(intstr.FromInt(0))
			return patch(diagnose.Object{Kind: "PodDisruptionBudget", Namespace: "shop", Name: "web"}, `{spec: {maxUnavailable: 1}}`)
		},
	} {
		w := newWorld(t)
		m := w.node("a")
		w.Pod(w.node("b"), "other", "cpu=1").Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
		r := w.try(hold(w, m, w.Pod(m, "web", "cpu=1")))
		w.Expect([]bool{r.Removes("a-claim"), r.Harmless()}).To(HaveEach(true), name)
		w.Expect(fixes.Summary(r.Fix)).To(Equal("Rehearsed: it restarts 1 running pod and removes 1 node. It saves $0.19 an hour, or $140 a month."), name)
	}
}

func TestSettingsHoldOnlyWithTheFix(t *testing.T) {
	w := newWorld(t)
	w.controller.Env = append(w.controller.Env, corev1.EnvVar{Name: "FEATURE_GATES", Value: "NodeRepair=true"})
	pod, device := w.waiting("tight", "memory=14600Mi"), w.waiting("device", "example.com/dongle=1")
	ctx, trial := w.trial()
	r := lo.Must(trial.Of(ctx, diagnose.Fix{Settings: map[string]string{"VM_MEMORY_OVERHEAD_PERCENT": "0.03"}}))
	w.Expect([]bool{r.Places(pod), r.PlacedAnyway(pod)}).To(Equal([]bool{true, false}))

	overlay := diagnose.Fix{Creates: []diagnose.Creation{{Object: diagnose.Object{Kind: "NodeOverlay", Name: "dongle"}, Manifest: lo.Must(yaml.YAMLToJSON([]byte(
		`{apiVersion: karpenter.sh/v1alpha1, kind: NodeOverlay, metadata: {name: dongle}, spec: {requirements: [], capacity: {example.com/dongle: 1}}}`)))}}}
	w.Expect(lo.Must(trial.Of(ctx, overlay)).Places(device)).To(BeFalse(), "the gate is off")
	overlay.Settings = map[string]string{"FEATURE_GATES": "NodeOverlay=true"}
	r = lo.Must(trial.Of(ctx, overlay))
	w.Expect([]bool{r.Places(device), r.Places(pod)}).To(Equal([]bool{true, false}))
	w.Expect(r.Fix.Commands).To(HaveExactElements("kubectl set env deployment karpenter -n kube-system FEATURE_GATES=NodeOverlay=true,NodeRepair=true", HaveSuffix("| kubectl create -f -")))
}

func TestPreferencesAreIgnoredOnlyWithTheFix(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"a", "b"} {
		pod, apart := w.Pod(w.node(name), name, "cpu=1"), fleettest.Apart("web", corev1.LabelHostname).PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
		pod.Labels["app"] = "web"
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 1, PodAffinityTerm: apart}}}}
	}
	r := w.try(diagnose.Fix{Settings: map[string]string{"PREFERENCE_POLICY": "Ignore"}})
	w.Expect(r.Without.Gone).To(BeEmpty())
	w.Expect(*r.Fix.Rehearsed.Hourly).To(BeNumerically("~", -0.192, 1e-6))
}

func TestANewPoolAndWhatEC2Refuses(t *testing.T) {
	w := newWorld(t)
	pod := w.waiting("big", "cpu=6")
	fix := diagnose.Fix{Creates: []diagnose.Creation{{Object: diagnose.Pool("large"), Manifest: lo.Must(yaml.YAMLToJSON([]byte(`{apiVersion: karpenter.sh/v1, kind: NodePool,
		metadata: {name: large}, spec: {template: {spec: {nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: main},
		requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [m5.2xlarge]}]}}}}`)))}}}
	ctx, trial := w.trial()
	w.Expect(lo.Must(trial.Of(ctx, fix)).Places(pod)).To(BeTrue())
	trial.Refuse(prices.Offering{Type: "m5.2xlarge"})
	w.Expect(lo.Must(trial.Of(ctx, fix)).Places(pod)).To(BeFalse())
}

func TestFixesThatAreNotPlayed(t *testing.T) {
	w := newWorld(t)
	pod := w.Pod(w.node("a"), "x", "cpu=3")
	w.own(&appsv1.Deployment{Name: "web"}, pod)
	ctx, trial := w.trial()
	for _, refused := range []diagnose.Fix{
		patch(diagnose.Pool("main"), `{spec: {weight: 101}}`), patch(diagnose.Pool("gone"), `{}`), patch(diagnose.Claim("a-claim"), `{spec: {expireAfter: 1h}}`),
		patch(diagnose.Pod(pod), `{spec: {containers: [{name: app, resources: {requests: {cpu: 3}, limits: {cpu: 2}}}]}}`),
	} {
		_, err := trial.Of(ctx, refused)
		w.Expect(err).To(MatchError(fixes.ErrRefused), string(refused.Patches[0].Merge))
	}
	late, cancel := context.WithDeadline(ctx, time.Now())
	defer cancel()
	for why, try := range map[string]func() (fixes.Result, error){
		"copy of the cluster. This replaces 1 node.": func() (fixes.Result, error) {
			return trial.Of(ctx, diagnose.Fix{Rehashes: new(diagnose.Class("main"))})
		},
		"Only IAM knows.": func() (fixes.Result, error) { return trial.Of(ctx, diagnose.Fix{Unrehearsed: "Only IAM knows."}) },
		"NodeRepair": func() (fixes.Result, error) {
			return trial.Of(ctx, diagnose.Fix{Settings: map[string]string{"FEATURE_GATES": "NodeRepair=true"}})
		},
		"the time ran out": func() (fixes.Result, error) { return trial.Of(late, allowing("main", "m5.2xlarge")) },
	} {
		r, err := try()
		w.Expect(err).To(MatchError(fixes.ErrUnrehearsable), why)
		w.Expect(fixes.Summary(r.Fix)).To(ContainSubstring(why))
		w.Expect([]bool{r.Places(pod), r.Harmless()}).To(HaveEach(false), why)
	}
	w.Expect(lo.Must(trial.Of(ctx, allowing("main", "m5.2xlarge"))).Removes("a-claim")).To(BeTrue(), "one deadline does not fail the next fix")
}

func TestATrialDoesNotBearOnTheNext(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"a", "b", "c"} {
		w.Pod(w.node(name), name, "cpu=1500m")
	}
	w.waiting("big", "cpu=6")
	all := []diagnose.Fix{allowing("main", "m5.xlarge, m5.2xlarge"), patch(diagnose.Pool("main"), `{spec: {limits: {cpu: 1}}}`), allowing("main", "c5.large"),
		patch(diagnose.Pool("main"), `{spec: {disruption: {consolidateAfter: Never}}}`), {Settings: map[string]string{"RESERVED_ENIS": "3"}}}
	alone := lo.Map(all, func(fix diagnose.Fix, _ int) diagnose.Fix { return w.try(fix).Fix })
	ctx, trial := w.trial()
	for i := range 2 * len(all) {
		w.Expect(lo.Must(trial.Of(ctx, all[i%len(all)])).Fix).To(Equal(alone[i%len(all)]))
	}
}

func TestConsolidationThatIsDueAnywayIsLeftOut(t *testing.T) {
	w := newWorld(t)
	w.Pod(w.node("a"), "a", "cpu=1")
	fix := allowing("main", "m5.xlarge, m5.large")
	r := w.try(fix)
	w.Expect([]any{r.Removes("a-claim"), r.Fix.Rehearsed.Unsettled}).To(HaveExactElements(true, BeEmpty()), "the pool is at rest")

	w.Pod(w.node("b"), "b", "cpu=100m")
	ctx, trial := w.trial()
	r = lo.Must(trial.Of(ctx, fix))
	w.Expect(counts(r)).To(Equal(diagnose.Effect{Unsettled: []string{"main"}}))
	w.Expect(*lo.Must(trial.About(ctx, fix, "main")).Fix.Rehearsed.Hourly).To(BeNumerically("~", -0.096, 1e-6))
}

func TestAStatefulSetNeedsRoomForThePodsThatItHasYetToMake(t *testing.T) {
	for limit, placed := range map[string]int{"cpu=100": 3, "cpu=8": 1} {
		w := newWorld(t)
		w.pool.Spec.Limits = karpv1.Limits(templatetest.Resources(limit))
		pod, other, set := w.waiting("x", "cpu=6"), w.waiting("other", "cpu=1", "example.com/dongle=1"), &appsv1.StatefulSet{Name: "db"}
		w.own(set, pod)
		set.Spec.Replicas = new(int32(3))
		r := w.try(allowing("main", "m5.2xlarge"))
		w.Expect([]any{r.Places(pod), r.Harmless(), counts(r)}).To(Equal([]any{placed == 3, true, diagnose.Effect{PlacedPods: placed, NewNodes: placed}}), limit)
		r = w.try(patch(diagnose.Pod(pod), `{spec: {containers: [{name: app, resources: {requests: {cpu: 3}}}]}}`))
		w.Expect(r.Places(pod)).To(Equal(placed == 3), limit)
		r = w.try(patch(diagnose.Pod(other), `{spec: {containers: [{name: app, resources: {requests: {cpu: 1}}}]}}`))
		w.Expect([]bool{r.Places(other), r.Places(pod), r.Harmless()}).To(Equal([]bool{true, false, true}), limit)
	}
}

// A snapshot lacks the annotations that no answer needs, and a fix must not take those away.
func TestTheLastAnnotationIsRemovedByName(t *testing.T) {
	w := newWorld(t)
	m := w.node("a")
	owned, bare := w.Pod(m, "x"), w.Pod(m, "bare")
	for _, annotations := range []map[string]string{m.Node.Annotations, owned.Annotations, bare.Annotations} {
		annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
	}
	w.own(&appsv1.Deployment{Name: "web"}, owned)
	for _, object := range []diagnose.Object{diagnose.Node("a"), diagnose.Pod(owned), diagnose.Pod(bare)} {
		fix := w.try(patch(object, `{metadata: {annotations: null}}`)).Fix
		w.Expect([]string{fix.Commands[0], string(fix.Patches[0].Merge), string(lo.CoalesceOrEmpty(fix.Patches[0].Workload, &fix.Patches[0]).Merge)}).To(
			HaveEach(ContainSubstring(`{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":null}}}`)), object.String())
	}
}
