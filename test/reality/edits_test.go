package reality_test

// This file draws a change to a world, and turns it into plan's input.

import (
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	. "github.com/plumbline/plumbline/test/environment"
)

// An edit changes a world and says how, or returns "" if the world has nothing of its kind.
type edit func(*world) string

var edits = []edit{
	(*world).widenSizes, (*world).tagClass, (*world).newDaemonSet, (*world).deletePool, (*world).growRequests,
	(*world).narrowSizes, (*world).scaleDeployment, (*world).scaleStaticPool, (*world).protectAndRoll, (*world).addCheaperPool,
	(*world).labelPool, (*world).changeSelector, (*world).dropZone, (*world).changePolicy, (*world).growDaemonSet,
	(*world).lowerLimitAndRoll, (*world).newWorkload, (*world).changeCapacityType, (*world).deleteWorkload, (*world).changeWeight,
	(*world).taintPool, (*world).changeCategories, (*world).changeLimit, (*world).dropSubnet, (*world).limitPods,
}

// A change is what plan is given, and what is then applied.
type change struct {
	Description string
	// Manifests are kept in a file of their own.
	Manifests string `json:"-"`
	// Deleted has KIND/NAME.
	Deleted []string
}

// change takes the edits in turn, so that 25 seeds in a row have them all, and gives one in three a second at random.
// Even seeds pass every manifest, as a pipeline does, and odd ones only those that differ.
func (w *world) change(seed uint64) change {
	before := w.manifests()
	said := []string{w.tryFrom(int(seed))}
	if w.chance(33) {
		said = append(said, w.tryFrom(w.IntN(len(edits))))
	}
	c, after := change{Description: strings.Join(said, "; ")}, w.manifests()
	for _, m := range after {
		if seed%2 == 0 || !slices.Contains(before, m) {
			c.Manifests += m.text
		}
	}
	for _, old := range before {
		if !slices.ContainsFunc(after, func(m manifest) bool { return m.name == old.name }) {
			c.Deleted = append(c.Deleted, old.name)
		}
	}
	return c
}

// tryFrom makes the nth edit, or the next that changes something.
func (w *world) tryFrom(nth int) string {
	for before := w.manifests(); ; nth++ {
		if said := edits[nth%len(edits)](w); !slices.Equal(before, w.manifests()) {
			return said
		}
	}
}

type manifest struct{ name, text string }

func (w *world) manifests() []manifest {
	return lo.Map(slices.Concat(w.infrastructure(), w.workloads()), func(object client.Object, _ int) manifest {
		return manifest{strings.ToLower(snapshot.KindOf(object).Kind) + "/" + object.GetName(), Manifest(object)}
	})
}

// somePool is a dynamic one, and more often the general one, which has most of the nodes.
func (w *world) somePool() *karpv1.NodePool {
	dynamic := lo.Filter(w.pools, func(pool *karpv1.NodePool, _ int) bool { return pool.Spec.Replicas == nil })
	if len(dynamic) == 0 {
		return NodePool("none", "main") // It is not in the world, so the edit changes nothing.
	}
	return pick(w, append(dynamic, dynamic[0])...)
}

func require(pool *karpv1.NodePool, key string, values ...string) string {
	spec := &pool.Spec.Template.Spec
	spec.Requirements = append(slices.DeleteFunc(spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool { return r.Key == key }), In(key, values...))
	return fmt.Sprintf("pool %s requires %s in %v", pool.Name, key[strings.Index(key, "/")+1:], values)
}

func (w *world) widenSizes() string {
	return require(w.somePool(), awsv1.LabelInstanceCPU, "2", "4", "8", "16")
}

func (w *world) narrowSizes() string {
	return require(w.somePool(), awsv1.LabelInstanceCPU, pick(w, "2", "8"))
}

func (w *world) changeCategories() string {
	return require(w.somePool(), awsv1.LabelInstanceCategory, pick(w, []string{"c"}, []string{"m", "r"}, []string{"c", "m", "r"})...)
}

func (w *world) changeCapacityType() string {
	return require(w.somePool(), karpv1.CapacityTypeLabelKey, pick(w, []string{spot}, []string{onDemand}, []string{onDemand, spot})...)
}

func (w *world) dropZone() string {
	return require(w.somePool(), ZoneLabel, lo.Without(zones, pick(w, zones...))...)
}

func (w *world) labelPool() string {
	pool := pick(w, w.pools...)
	pool.Spec.Template.Labels = lo.Assign(pool.Spec.Template.Labels, map[string]string{"cost-center": "42"})
	return "pool " + pool.Name + " gains a label"
}

func (w *world) taintPool() string {
	pool := w.somePool()
	pool.Spec.Template.Spec.Taints = append(pool.Spec.Template.Spec.Taints, corev1.Taint{Key: fmt.Sprint("reserved-", w.IntN(1000)), Effect: corev1.TaintEffectNoSchedule})
	return "pool " + pool.Name + " gains a taint"
}

func (w *world) tagClass() string {
	class := pick(w, w.classes...)
	class.Spec.Tags["owner"] = "finance"
	return "class " + class.Name + " changes a tag"
}

func (w *world) dropSubnet() string {
	class := pick(w, w.classes...)
	i := w.IntN(len(class.Spec.SubnetSelectorTerms))
	said := fmt.Sprintf("class %s loses %s", class.Name, class.Spec.SubnetSelectorTerms[i].ID)
	class.Spec.SubnetSelectorTerms = slices.Delete(class.Spec.SubnetSelectorTerms, i, i+1)
	return said
}

// limitPods goes by way of JSON, as the Go type of spec.kubelet differs between lines.
func (w *world) limitPods() string {
	most := w.between(5, 8)
	lo.Must0(yaml.Unmarshal(fmt.Appendf(nil, "kubelet: {maxPods: %d}", most), &w.classes[0].Spec))
	return fmt.Sprintf("class main sets maxPods to %d", most)
}

func (w *world) changeLimit() string {
	pool, cpus := w.somePool(), pick(w, "8", "200")
	limitCPU(pool, cpus)
	return fmt.Sprintf("pool %s is limited to %s CPUs", pool.Name, cpus)
}

func (w *world) lowerLimitAndRoll() string {
	pool, cpus := w.somePool(), pick(w, "8", "16")
	limitCPU(pool, cpus)
	pool.Spec.Template.Annotations = map[string]string{"revision": "2"}
	return fmt.Sprintf("pool %s rolls, limited to %s CPUs", pool.Name, cpus)
}

func (w *world) changePolicy() string {
	for _, pool := range w.pools {
		pool.Spec.Disruption = karpv1.Disruption{ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized,
			ConsolidateAfter: karpv1.MustParseNillableDuration("0s"), Budgets: []karpv1.Budget{{Nodes: "100%"}}}
	}
	return "every pool consolidates freely"
}

func (w *world) changeWeight() string {
	pool := w.somePool()
	pool.Spec.Weight = new(int32(90))
	return "pool " + pool.Name + " comes first"
}

func (w *world) deletePool() string {
	if len(w.pools) < 2 {
		return ""
	}
	pool := pick(w, w.pools...)
	w.pools = lo.Without(w.pools, pool)
	return "pool " + pool.Name + " is deleted"
}

func (w *world) addCheaperPool() string {
	pool := w.addPool(fmt.Sprint("cheap-", len(w.pools)), "main", In(karpv1.CapacityTypeLabelKey, pick(w, spot, onDemand)))
	pool.Spec.Weight = new(int32(80))
	return "pool " + pool.Name + " is new, and comes first"
}

func (w *world) scaleStaticPool() string {
	pool, found := lo.Find(w.pools, func(pool *karpv1.NodePool) bool { return pool.Spec.Replicas != nil })
	if !found {
		w.addStaticPool()
		return "a static pool is new"
	}
	*pool.Spec.Replicas = pick[int64](w, 0, 1, 1, 6)
	return fmt.Sprintf("the static pool has %d replicas", *pool.Spec.Replicas)
}

func (w *world) newDaemonSet() string {
	cpu := pick(w, "100m", "300m", "600m")
	set := w.addDaemonSet(fmt.Sprint("agent-", len(w.daemonSets)), cpu, "256Mi")
	return fmt.Sprintf("DaemonSet %s is new, with %s", set.Name, cpu)
}

func (w *world) growDaemonSet() string {
	set, cpu := pick(w, w.daemonSets...), pick(w, "300m", "600m")
	requesting(cpu, "512Mi")(&set.Spec.Template)
	return fmt.Sprintf("DaemonSet %s asks for %s", set.Name, cpu)
}

func (w *world) scaleDeployment() string {
	deployment := pick(w, w.deployments...)
	*deployment.Spec.Replicas = pick[int32](w, 0, 12, 20)
	return fmt.Sprintf("%s has %d replicas", deployment.Name, *deployment.Spec.Replicas)
}

func (w *world) growRequests() string {
	templates := slices.Concat(
		lo.Map(w.deployments, func(d *appsv1.Deployment, _ int) *corev1.PodTemplateSpec { return &d.Spec.Template }),
		lo.Map(w.statefulSets, func(s *appsv1.StatefulSet, _ int) *corev1.PodTemplateSpec { return &s.Spec.Template }))
	template, cpu := pick(w, templates...), pick(w, "3", "6", "40")
	requesting(cpu, "4Gi")(template)
	return fmt.Sprintf("%s asks for %s CPUs", template.Labels["app"], cpu)
}

func (w *world) changeSelector() string {
	deployment := pick(w, w.deployments...)
	label := pick(w, [2]string{karpv1.CapacityTypeLabelKey, spot}, [2]string{ZoneLabel, zones[1]}, [2]string{awsv1.LabelInstanceCategory, "r"}, [2]string{corev1.LabelArchStable, "arm64"})
	Selecting(label[0], label[1])(&deployment.Spec.Template)
	return fmt.Sprintf("%s selects %s", deployment.Name, label[1])
}

func (w *world) newWorkload() string {
	deployment := Pods(fmt.Sprint("new-", len(w.deployments)), w.between(4, 10), append(w.placement(), requesting(pick(w, "1", "3"), "2Gi"))...)
	w.deployments = append(w.deployments, deployment)
	return fmt.Sprintf("%s is new, with %d replicas", deployment.Name, *deployment.Spec.Replicas)
}

func (w *world) deleteWorkload() string {
	largest := lo.MaxBy(w.deployments, func(a, b *appsv1.Deployment) bool { return *a.Spec.Replicas > *b.Spec.Replicas })
	w.deployments = lo.Without(w.deployments, largest)
	return largest.Name + " is deleted"
}

func (w *world) protectAndRoll() string {
	name := pick(w, w.deployments...).Name
	w.budgets = slices.DeleteFunc(w.budgets, func(budget *policyv1.PodDisruptionBudget) bool { return budget.Name == name })
	w.protect(name, intstr.FromInt32(0))
	for _, class := range w.classes {
		class.Spec.Tags["revision"] = "2"
	}
	return "a PDB closes on " + name + ", and every class rolls"
}
