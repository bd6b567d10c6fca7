package zoneids_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
	zonemap "github.com/plumbline/plumbline/internal/zones"
)

const cases = 600

func byName() bool { return false }

func mixed(seed uint64) func() bool {
	random := rand.New(rand.NewPCG(seed, 1))
	return func() bool { return random.IntN(2) == 0 }
}

// agree reports whether two schedulers reach one outcome. Upstream's chooses at random among equal zones, so each
// runs until they do.
func agree(runs int, a, b func() scheduler.Results) (_ bool, seen [2]sets.Set[string]) {
	seen = [2]sets.Set[string]{{}, {}}
	for range runs {
		seen[0].Insert(fmt.Sprintf("%q", places(a())))
		seen[1].Insert(fmt.Sprintf("%q", places(b())))
		if seen[0].Intersection(seen[1]).Len() > 0 {
			return true, seen
		}
	}
	return false, seen
}

func TestAnySpellingSchedulesAsNamesAloneDo(t *testing.T) {
	stockDiffers := 0
	for seed := range uint64(cases) {
		names, ids := generate(seed, byName).provisioner(t, stock), generate(seed, mixed(seed))
		if same, seen := agree(1000, names, ids.provisioner(t, respelled)); !same {
			t.Errorf("seed %d:\nby name  %v\nrespelled %v", seed, sets.List(seen[0])[0], sets.List(seen[1])[0])
		}
		if same, _ := agree(10, names, ids.provisioner(t, stock)); !same {
			stockDiffers++
		}
	}
	t.Logf("without respelling, %d of %d clusters schedule differently", stockDiffers, cases)
	NewWithT(t).Expect(stockDiffers).To(BeNumerically(">", cases/20), "the generator must make the clusters that stock gets wrong")
}

func TestNoPodIsPutOnANodeThatKubeSchedulerWouldRefuse(t *testing.T) {
	placed := 0
	for seed := range uint64(cases) {
		// Rules by name alone are stock's to get right, which it does not on a node with no name.
		nameless := seed%2 == 0
		g := generate(seed, lo.Ternary(nameless, func() bool { return true }, mixed(seed)))
		for range 1 + g.IntN(3) {
			zone := oneOf(g, g.zones...)
			g.addNode(oneOf(g, zone.Zone, lo.Ternary(nameless, "", zone.Zone)), oneOf(g, "", "", "", zone.ZoneID, g.zones[0].ZoneID), 16)
		}
		stored := lo.KeyBy(g.objects, func(o client.Object) string { return fmt.Sprintf("%T %s", o, o.GetName()) })
		for _, node := range g.provisioner(t, respelled)().ExistingNodes {
			for _, copied := range node.Pods {
				// To upstream, rules that exclude each other mean that the key must not exist. Such a pod runs nowhere.
				if rules := scheduling.NewStrictPodRequirements(copied); rules.Get(idKey).Len() == 0 || rules.Get(nameKey).Len() == 0 {
					continue
				}
				placed++
				if why := refusal(stored, stored["*v1.Pod "+copied.Name].(*corev1.Pod), node.Node); why != "" {
					t.Errorf("seed %d: %s is put on a node with %v, against its %s", seed, copied.Name, node.Node.Labels, why)
				}
			}
		}
	}
	NewWithT(t).Expect(placed).To(BeNumerically(">", cases))
}

// refusal applies kube-scheduler's checks of a node's own labels to the stored pod.
func refusal(stored map[string]client.Object, pod *corev1.Pod, node *corev1.Node) string {
	if !lo.Must(nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)) {
		return "node affinity"
	}
	for _, volume := range pod.Spec.Volumes {
		bound, exists := stored["*v1.PersistentVolume "+volume.PersistentVolumeClaim.ClaimName].(*corev1.PersistentVolume)
		if exists && !lo.Must(nodeaffinity.NewNodeSelector(bound.Spec.NodeAffinity.Required)).Match(node) {
			return "volume"
		}
	}
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		if spread.WhenUnsatisfiable == corev1.DoNotSchedule && spread.TopologyKey == idKey && node.Labels[idKey] == "" {
			return "spread"
		}
	}
	for _, term := range lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution {
		if term.TopologyKey == idKey && node.Labels[idKey] == "" {
			return "pod affinity"
		}
	}
	return ""
}

// read returns everything, as a controller of that name is shown it.
func read(t *testing.T, kube client.Client, caller string, objects []client.Object) []any {
	t.Helper()
	ctx := injection.WithControllerName(t.Context(), caller)
	var all []any
	for _, list := range []client.ObjectList{&corev1.PodList{}, &appsv1.DaemonSetList{}, &karpv1.NodePoolList{}} {
		lo.Must0(kube.List(ctx, list))
		all = append(all, list)
	}
	for _, object := range objects {
		into := object.DeepCopyObject().(client.Object)
		lo.Must0(kube.Get(ctx, client.ObjectKeyFromObject(object), into))
		all = append(all, into)
	}
	return all
}

func TestOnlyTheSchedulersCopiesOfObjectsWithIDsChange(t *testing.T) {
	for seed := range uint64(200) {
		check := func(byID func() bool, callers ...string) {
			objects := generate(seed, byID).objects
			pristine := lo.Map(objects, func(o client.Object, _ int) client.Object { return o.DeepCopyObject().(client.Object) })
			cache := aliasing{snapshot.Of(objects...)}
			kube := zoneids.NewClient(cache, zonemap.NewAccount().Map)
			read(t, kube, "provisioner", objects)
			for _, caller := range callers {
				if !equality.Semantic.DeepEqual(read(t, kube, caller, objects), read(t, snapshot.Of(pristine...), caller, pristine)) {
					t.Errorf("seed %d: %s does not see the stored objects", seed, caller)
				}
			}
		}
		check(byName, "provisioner", "disruption", "state.pod", "state.daemonset")
		check(mixed(seed), "nodeclaim.disruption", "nodepool.hash", "node.termination", "")
	}
}
