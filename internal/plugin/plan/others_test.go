package plan_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/plugin/plan"
)

var (
	// agent needs more than any of threeNodes has.
	agent = parse(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent, namespace: ml}, spec: {template: {spec: {
		nodeSelector: {team: research}, containers: [{name: agent, image: v1, resources: {requests: {cpu: 5}}}]}}}}`)
	web = parse(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: ml}, spec: {selector: {matchLabels: {app: web}},
		template: {spec: {containers: [{name: web, image: v1}]}}}}`)
	karpenter = merged(web, `{metadata: {name: karpenter}, spec: {template: {spec: {containers: [{name: controller, image: v1, env: [{name: KARPENTER_SERVICE}]}]}}}}`)
)

func withPodSpec(workload object, patch string) object {
	return merged(workload, `{spec: {template: {spec: `+patch+`}}}`)
}

// store adds a workload with some of the API server's defaults. A nil lastApplied is for one that Helm made.
func (w *world) store(manifest, lastApplied object) {
	stored := map[any]client.Object{"DaemonSet": &appsv1.DaemonSet{}, "Deployment": &appsv1.Deployment{}}[manifest["kind"]]
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(withPodSpec(manifest, `{dnsPolicy: ClusterFirst, restartPolicy: Always}`))), stored))
	if lastApplied != nil {
		stored.SetAnnotations(map[string]string{corev1.LastAppliedConfigAnnotation: string(lo.Must(json.Marshal(lastApplied)))})
	}
	w.others = append(w.others, stored)
}

func (w *world) planWith(pool object, others ...object) plan.Plan {
	return lo.Must(plan.Make(ctx, w.cluster(), plan.Change{Manifests: []plan.Manifest{{Content: pool}},
		Others: lo.Map(others, func(content object, _ int) plan.Manifest {
			return plan.Manifest{File: "more.yaml", Line: 1, Content: content}
		})}))
}

func TestTheRestOfTheInputCountsOrIsNamed(t *testing.T) {
	const edited, replaced, unknown = "Edit Edit Edit", "Replace Replace Replace", "Unknown Unknown Unknown"
	elsewhere := withPodSpec(agent, `{nodeSelector: {team: other}}`)
	fenced := withPodSpec(agent, `{nodeSelector: {fence: "on"}}`)
	onTeam := withPodSpec(web, `{nodeSelector: {team: ml}}`)
	for name, c := range map[string]struct {
		live, lastApplied, input object
		want, words              string
	}{
		"a new DaemonSet does not fit":         {nil, nil, agent, replaced, "a pod of DaemonSet ml/agent"},
		"a new DaemonSet goes elsewhere":       {nil, nil, elsewhere, edited, ""},
		"a DaemonSet comes to select it":       {elsewhere, elsewhere, agent, replaced, "a pod of DaemonSet ml/agent"},
		"a DaemonSet ceases to select it":      {agent, agent, elsewhere, unknown, "Apply those first"},
		"a DaemonSet is as it was":             {elsewhere, nil, elsewhere, edited, `"notes":[]`},
		"kubectl removes what it wrote":        {fenced, fenced, agent, replaced, ""},
		"kubectl keeps what another wrote":     {fenced, agent, agent, edited, ""},
		"who wrote it is not recorded":         {fenced, nil, agent, unknown, "leaves out a field"},
		"a DaemonSet does not decode":          {nil, nil, withPodSpec(agent, `{containers: secret}`), unknown, "Not counted: more.yaml:1: DaemonSet ml/agent"},
		"a new workload needs the old label":   {nil, nil, onTeam, unknown, "new pods may reach the node"},
		"a workload that needs it rolls":       {onTeam, nil, withPodSpec(onTeam, `{containers: [{name: web, image: v2}]}`), unknown, "new pods may reach the node"},
		"a workload that needs it is the same": {onTeam, nil, onTeam, edited, `"notes":[]`},
		"a new workload needs no label":        {nil, nil, web, edited, ""},
		"Karpenter is as it was":               {karpenter, nil, karpenter, edited, `"notes":[]`},
		"Karpenter gets another image": {karpenter, karpenter, withPodSpec(karpenter, `{containers: [{name: controller, image: v2, env: [{name: KARPENTER_SERVICE}]}]}`),
			unknown, "changes Karpenter's image or settings"},
		"a Node is applied":     {nil, nil, parse(`{apiVersion: v1, kind: Node, metadata: {name: main-1}}`), "Edit Unknown Edit", "which a plan does not apply"},
		"a LimitRange is there": {nil, nil, parse(`{apiVersion: v1, kind: LimitRange, metadata: {name: sizes}}`), edited, "Not counted: 1 object of kind LimitRange"},
	} {
		w := threeNodes(true, merged(teamPool, optIn), idClass)
		if c.live != nil {
			w.store(c.live, c.lastApplied)
		}
		p := w.planWith(merged(merged(teamPool, optIn), toResearch), c.input)
		NewWithT(t).Expect(actions(p)).To(Equal(c.want), name)
		NewWithT(t).Expect(encoded(p)).To(And(ContainSubstring(c.words), Not(ContainSubstring("secret"))), name)
	}
}

func TestKarpentersOtherKindsAreNamed(t *testing.T) {
	p := threeNodes(true, teamPool, idClass).plan(teamPool, parse(`{apiVersion: karpenter.sh/v1, kind: NodeClaim, metadata: {name: main-2}}`))
	NewWithT(t).Expect(actions(p)).To(Equal("Keep Keep Unknown"))
	NewWithT(t).Expect(p.Notes).To(ContainElement("Not counted: 1 object of kind NodeClaim."))
}

func TestASuccessorIsAimedAsTheInputHasIt(t *testing.T) {
	g := NewWithT(t)
	for _, pool := range []object{teamPool, merged(teamPool, optIn)} {
		w := threeNodes(true, pool, idClass)
		w.store(web, web)
		w.addPod("web", "main-0", `{metadata: {ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, controller: true}]}}`)
		w.others[len(w.others)-1].GetLabels()["pod-template-hash"] = "abc"
		g.Expect(strandedNames(w.planWith(merged(pool, gainTaint), web))).To(ConsistOf("web"))
		g.Expect(w.planWith(merged(pool, gainTaint), withPodSpec(web, `{tolerations: [{key: gpu, operator: Exists}]}`)).StrandedPods).To(BeEmpty())
	}
}

func TestADaemonSetOfTheInputTakesRoomOnNewNodes(t *testing.T) {
	w := threeNodes(false, teamPool, idClass)
	w.addPod("waiting", "", `{spec: {containers: [{name: app, resources: {requests: {cpu: 2}}}]}}`)
	everywhere := withPodSpec(agent, `{nodeSelector: null, containers: [{name: agent, resources: {requests: {cpu: 3}}}]}`)
	NewWithT(t).Expect(strandedNames(w.planWith(teamPool, everywhere))).To(ContainElement("waiting"))
}
