package plan_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

const nextImage = `{containers: [{name: web, image: v2}]}`

var (
	shop = merged(web, `{spec: {template: {metadata: {labels: {app: web}}}}}`)
	db   = merged(shop, `{kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2}}`)
)

func (w *world) add(into client.Object, manifest object) {
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(manifest)), into))
	w.others = append(w.others, into)
}

// serving has a live Deployment and its pods, into each of which patch is merged.
func serving(live object, replicas int, patch string) *world {
	w := threeNodes(false, teamPool, idClass)
	w.store(live, live)
	for i := range replicas {
		w.addPod(fmt.Sprint("web-", i), "main-0", patch)
		pod := w.others[len(w.others)-1].(*corev1.Pod)
		pod.Labels["pod-template-hash"], pod.OwnerReferences[0].Name = "abc", "web-abc"
	}
	return w
}

func TestRecreateStopsEveryPod(t *testing.T) {
	for _, replicas := range []int{1, 3} {
		g, live := NewWithT(t), merged(shop, fmt.Sprintf(`{spec: {replicas: %d, strategy: {type: Recreate}}}`, replicas))
		p := serving(live, replicas, `{}`).planWith(teamPool, withPodSpec(live, nextImage))
		g.Expect(p.Restarts).To(ConsistOf(And(HaveField("Pods", replicas), HaveField("Down", true), HaveField("SingleReplica", replicas == 1))))
		g.Expect(p.DurationSeconds).To(BeNumerically(">", 0))
	}
}

func TestARolloutWaitsForMinReadySeconds(t *testing.T) {
	live := merged(shop, `{spec: {replicas: 2, minReadySeconds: 300}}`)
	p := serving(live, 2, `{}`).planWith(teamPool, withPodSpec(live, nextImage))
	NewWithT(t).Expect(p).To(And(HaveField("DurationSeconds", BeNumerically("~", 600, 60)), HaveField("Restarts", ConsistOf(And(HaveField("Pods", 2), HaveField("Down", false))))))
}

func TestAPodThatIsReplacedBlocksNothing(t *testing.T) {
	g, w := NewWithT(t), serving(shop, 1, `{metadata: {annotations: {karpenter.sh/do-not-disrupt: "true"}}}`)
	g.Expect(w.planWith(merged(teamPool, toResearch), shop).Blocked).To(HaveLen(1))
	g.Expect(w.planWith(merged(teamPool, toResearch), withPodSpec(shop, nextImage)).Blocked).To(BeEmpty())
}

func TestAClaimCanKeepAPodOffEveryNode(t *testing.T) {
	const mounts = `{volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}`
	bound := parse(`{metadata: {namespace: ml, name: data, annotations: {pv.kubernetes.io/bind-completed: "yes"}}, spec: {volumeName: disk}}`)
	sole, live := merged(bound, `{spec: {accessModes: [ReadWriteOncePod]}}`), withPodSpec(shop, mounts)
	next := withPodSpec(live, nextImage)
	for name, c := range map[string]struct {
		claim, input object
		want         string
	}{
		"bound":            {bound, next, ""},
		"missing":          {merged(bound, `{metadata: {name: other}}`), next, "data does not exist"},
		"being deleted":    {merged(bound, `{metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}}`), next, "is being deleted"},
		"lost":             {merged(bound, `{status: {phase: Lost}}`), next, "has lost its volume"},
		"held, and surged": {sole, next, "another pod holds it"},
		"held, and let go": {sole, merged(next, `{spec: {strategy: {type: Recreate}}}`), ""},
		"wanted by two":    {sole, merged(next, `{spec: {replicas: 2, strategy: {type: Recreate}}}`), "another pod holds it"},
	} {
		w := serving(live, 1, `{spec: `+mounts+`}`)
		w.add(&corev1.PersistentVolumeClaim{}, c.claim)
		w.add(&corev1.PersistentVolume{}, parse(`{metadata: {name: disk}}`))
		if p := w.planWith(teamPool, c.input); c.want == "" {
			NewWithT(t).Expect(p).To(And(HaveField("StrandedPods", BeEmpty()), HaveField("Restarts", HaveLen(1))), name)
		} else {
			NewWithT(t).Expect(p.StrandedPods).To(ConsistOf(HaveField("Message", ContainSubstring(c.want))), name)
		}
	}
}

func TestTheFirstMemberWaitsForABadStorageClass(t *testing.T) {
	p := threeNodes(false, teamPool, idClass).planWith(teamPool, merged(db, `{spec: {volumeClaimTemplates: [{metadata: {name: d},
		spec: {storageClassName: typo, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}`))
	NewWithT(t).Expect(p.StrandedPods).To(HaveExactElements(
		And(HaveField("State", rehearsal.Pending), HaveField("Message", ContainSubstring("d-db-0 names StorageClass typo"))), HaveField("State", rehearsal.Unmade)))
}

func TestAnOrderedStatefulSetWaitsForItsPendingPod(t *testing.T) {
	planFor := func(team string) plan.Plan {
		const member = `metadata: {ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]}`
		w := threeNodes(false, teamPool, idClass)
		w.add(&appsv1.StatefulSet{}, withPodSpec(db, `{nodeSelector: {team: `+team+`}}`))
		w.addPod("db-0", "main-0", `{`+member+`}`)
		w.addPod("db-1", "", `{`+member+`, spec: {nodeSelector: {team: `+team+`}}}`)
		return w.planWith(teamPool, withPodSpec(withPodSpec(db, nextImage), `{nodeSelector: {team: ml}}`))
	}
	g, stuck, passing := NewWithT(t), planFor("none"), planFor("ml")
	g.Expect(stuck.Restarts).To(BeEmpty())
	g.Expect(stuck.StrandedPods).To(HaveExactElements(HaveField("State", rehearsal.Unmade),
		And(HaveField("Name", "db-1"), HaveField("State", rehearsal.Pending), HaveField("Message", ContainSubstring("Delete it")))))
	g.Expect(passing.StrandedPods).To(BeEmpty())
	g.Expect(passing.Restarts).To(ConsistOf(HaveField("SingleReplica", false)))
}

func TestACronJobThatLosesItsPlaceIsStranded(t *testing.T) {
	g, w := NewWithT(t), threeNodes(false, teamPool, idClass)
	nightly := parse(`{metadata: {namespace: ml, name: nightly}, spec: {jobTemplate: {spec: {template: {spec: {nodeSelector: {team: ml}, containers: [{name: run}]}}}}}}`)
	w.add(&batchv1.CronJob{}, nightly)
	w.add(&batchv1.CronJob{}, merged(nightly, `{metadata: {name: suspended}, spec: {suspend: true}}`))
	w.add(&batchv1.CronJob{}, merged(nightly, `{metadata: {name: stuck-today}, spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: run, resources: {requests: {cpu: 99}}}]}}}}}}`))
	lost := ConsistOf(And(HaveField("Workload.Name", "nightly"), HaveField("CausedBy", diagnose.Pool("main"))))
	g.Expect(w.plan(merged(teamPool, toResearch)).StrandedPods).To(lost)
	g.Expect(plan.Make(ctx, w.cluster(), plan.Change{Deletions: []diagnose.Object{diagnose.Pool("main")}})).To(HaveField("StrandedPods", lost))
	g.Expect(w.plan(merged(teamPool, `{spec: {weight: 5}}`))).To(And(HaveField("StrandedPods", BeEmpty()), HaveField("NewNodes", BeEmpty())))
}
