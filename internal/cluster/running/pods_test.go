package running_test

import (
	"context"
	"errors"
	"reflect"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/settings"
)

var (
	official = container("public.ecr.aws/karpenter/controller:1.15.3")
	ours     = container("example.com/controller:v0.1.0-karpenter-1.15.3")
	oursOff  = container(ours.Image, settings.GatesVariable, "TemplateSync=false")

	chartLabels = map[string]string{"app.kubernetes.io/name": "karpenter"}
)

// container takes variables as name, value, name, value.
func container(image string, variables ...string) corev1.Container {
	c := corev1.Container{Name: "controller", Image: image, Env: []corev1.EnvVar{{Name: "KARPENTER_SERVICE"}}}
	for _, pair := range lo.Chunk(variables, 2) {
		c.Env = append(c.Env, corev1.EnvVar{Name: pair[0], Value: pair[1]})
	}
	return c
}

func settled(c corev1.Container, changes ...func(*appsv1.Deployment)) *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "karpenter", Labels: chartLabels, Generation: 2}}
	d.Spec.Selector, d.Spec.Template.Spec.Containers = &metav1.LabelSelector{MatchLabels: chartLabels}, []corev1.Container{c}
	d.Status = appsv1.DeploymentStatus{ObservedGeneration: 2, Replicas: 2, UpdatedReplicas: 2}
	for _, change := range changes {
		change(d)
	}
	return d
}

func rollingTo(c corev1.Container, changes ...func(*appsv1.Deployment)) *appsv1.Deployment {
	d := settled(c, changes...)
	d.Status.UpdatedReplicas = 1
	return d
}

func pod(name string, c corev1.Container, changes ...func(*corev1.Pod)) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name, Labels: chartLabels}}
	p.Spec.Containers, p.Status.Phase = []corev1.Container{{Name: "sidecar"}, c}, corev1.PodRunning
	for _, change := range changes {
		change(p)
	}
	return p
}

func waiting(phase corev1.PodPhase, reason string) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.Status.Phase = phase
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "controller", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
	}
}

func terminating(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }

func lease(name, holder string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new(holder + "_0b5f7c1e-52a3-4d0c-9f55-3a1c0e2d7b90")}}
}

func ledBy(holder string) *coordinationv1.Lease { return lease("karpenter-leader-election", holder) }

// denying refuses to list one kind.
type denying struct {
	client.Reader
	kind client.ObjectList
}

func (d denying) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if reflect.TypeOf(list) == reflect.TypeOf(d.kind) {
		return errors.New("forbidden")
	}
	return d.Reader.List(ctx, list, options...)
}

func editsInPlace(c running.Controller) []bool {
	return lo.Uniq(lo.Map(c.PossibleGates(), func(gates settings.Gates, _ int) bool { return gates.TemplateSync }))
}

func TestThePodsTellWhichControllerActs(t *testing.T) {
	type objects = []client.Object
	no, yes, either := []bool{false}, []bool{true}, []bool{false, true}
	pullFails, starting := waiting(corev1.PodPending, "ImagePullBackOff"), waiting(corev1.PodPending, "ContainerCreating")
	for name, c := range map[string]struct {
		objects                 objects
		withLease, withoutLease []bool
	}{
		"a failed pull of ours":           {objects{rollingTo(ours), pod("old", official), pod("new", ours, pullFails)}, no, no},
		"a failed pull of the official":   {objects{rollingTo(official), pod("old", ours), pod("new", official, pullFails)}, yes, yes},
		"a failed start with other gates": {objects{rollingTo(ours), pod("old", oursOff), pod("new", ours, waiting(corev1.PodRunning, "CrashLoopBackOff"))}, no, no},
		"a paused rollout":                {objects{rollingTo(ours, func(d *appsv1.Deployment) { d.Spec.Paused = true }), pod("old", official)}, no, no},
		"one past its deadline": {objects{pod("old", official), rollingTo(ours, func(d *appsv1.Deployment) {
			d.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionFalse}}
		})}, no, no},
		"a leader that the Deployment does not select": {objects{settled(ours), pod("new", ours), pod("old", official, func(p *corev1.Pod) { p.Labels = nil })}, either, yes},

		"an edit that has yet to be seen":  {objects{settled(ours, func(d *appsv1.Deployment) { d.Generation++ }), pod("old", official)}, either, either},
		"a new pod that is starting":       {objects{rollingTo(ours), pod("old", official), pod("new", ours, starting)}, either, either},
		"while an old one crashes":         {objects{rollingTo(ours), pod("old", official), pod("older", official, waiting(corev1.PodRunning, "CrashLoopBackOff"))}, either, either},
		"a new pod on standby":             {objects{rollingTo(official), pod("old", ours), pod("new", official)}, either, either},
		"a rollout of other gates":         {objects{rollingTo(oursOff), pod("old", ours), pod("new", oursOff)}, either, either},
		"a leader that is stopping":        {objects{settled(ours), pod("old", official, terminating), pod("new", ours)}, either, either},
		"and has no successor yet":         {objects{settled(ours), pod("old", official, terminating)}, either, either},
		"a stopping pod that has not led":  {objects{settled(ours), pod("old", ours), pod("older", official, terminating)}, yes, either},
		"a restart that changes nothing":   {objects{rollingTo(ours), pod("old", ours), pod("new", ours, starting)}, yes, yes},
		"an evicted pod of an older image": {objects{settled(ours), pod("old", official, func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }), pod("new", ours)}, yes, yes},
		"a pod that a webhook has changed": {objects{settled(ours), pod("old", oursOff)}, no, no},
		"no pod":                           {objects{settled(ours)}, yes, yes},
	} {
		t.Run(name, func(t *testing.T) {
			g, cluster := NewWithT(t), snapshot.Of(append(c.objects, ledBy("old"))...)
			g.Expect(editsInPlace(running.Find(t.Context(), cluster))).To(ConsistOf(c.withLease))
			g.Expect(editsInPlace(running.Find(t.Context(), denying{cluster, &coordinationv1.LeaseList{}}))).To(ConsistOf(c.withoutLease), "without the Lease")
		})
	}
}

func TestWithoutPodsARolloutLeavesTheControllerUnknown(t *testing.T) {
	find := func(d *appsv1.Deployment) running.Controller {
		return running.Find(t.Context(), denying{snapshot.Of(d), &corev1.PodList{}})
	}
	g := NewWithT(t)
	g.Expect(editsInPlace(find(settled(ours)))).To(ConsistOf(true))
	g.Expect(editsInPlace(find(rollingTo(ours)))).To(ConsistOf(false, true))
	g.Expect(editsInPlace(find(rollingTo(official)))).To(ConsistOf(false, true))
	g.Expect(editsInPlace(find(rollingTo(ours)).As(false))).To(ConsistOf(false), "the user's word")
}

func TestTheSettingsAreTheLeaders(t *testing.T) {
	leader := container(official.Image, "FEATURE_GATES", "NodeRepair=false", "RESERVED_ENIS", "1", "PREFERENCE_POLICY", "Ignore")
	leader.Args = []string{"--feature-gates=NodeRepair=true", "-min-values-policy", "BestEffort", "--ignore-dra-requests", "--leader-election-name", "own", "--preference-policy=$(POLICY)"}
	standby := container(ours.Image, "FEATURE_GATES", "NodeRepair=false", "RESERVED_ENIS", "1", "LEADER_ELECTION_NAME", "own", settings.GatesVariable, "Explain=false")
	cluster := snapshot.Of(rollingTo(standby), pod("a", standby), pod("b", leader), ledBy("a"), lease("own", "b"))

	g, found := NewWithT(t), running.Find(t.Context(), cluster)
	g.Expect(found).To(And(HaveField("Image", official.Image), HaveField("BestEffortMinValues", true), HaveField("ZoneIDTopology", false)))
	g.Expect(found.Variables).To(And(HaveKeyWithValue("FEATURE_GATES", "NodeRepair=true"), HaveKeyWithValue("IGNORE_DRA_REQUESTS", "true"), Not(HaveKey("PREFERENCE_POLICY"))))
	g.Expect(found.ConfiguredGates()).To(HaveField("Explain", false), "a swap would bring the Deployment's gates")
	g.Expect(found.String()).To(HaveSuffix("runs the official Karpenter (" + official.Image + "). A rollout is under way."))

	found = running.Find(t.Context(), denying{cluster, &coordinationv1.LeaseList{}})
	g.Expect(found.Variables).To(And(HaveKey("RESERVED_ENIS"), Not(HaveKey("FEATURE_GATES"))), "either pod may lead")
}
