package zoneids_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/plumbline/plumbline/test/environment"
)

// A generator makes the same cluster from the same seed, however it spells the zones.
type generator struct {
	*world
	*rand.Rand
	// byID decides for each term in turn.
	byID  func() bool
	zones []awsv1.Subnet
}

func generate(seed uint64, byID func() bool) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), byID: byID}
	ids := []string{"use1-az1", "use1-az2", "use1-az6", "use1-bos1-az1"}
	g.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	for i, name := range []string{"us-east-1a", "us-east-1b", "us-east-1c", "us-east-1-bos-1a"}[:3+g.IntN(2)] {
		g.zones = append(g.zones, awsv1.Subnet{ID: fmt.Sprint("subnet-", i), Zone: name, ZoneID: ids[i]})
	}
	g.world = newWorld(g.zones...)
	for i := range 1 + g.IntN(2) {
		g.pool(fmt.Sprint("pool-", i))
	}
	for range g.IntN(4) {
		zone := oneOf(g, g.zones...)
		node := g.addNode(zone.Zone, zone.ZoneID, oneOf[int64](g, 1, 4))
		if g.chance(2) {
			g.addRunning(g.app(), node, g.some(3, g.podAffinity)...)
		}
	}
	if g.chance(5) {
		daemons := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: environment.Namespace, Name: "daemons"}}
		daemons.Spec.Template = environment.Pods("daemons", 1, g.nodeAffinity).Spec.Template
		g.add(daemons)
	}
	for i := range 1 + g.IntN(2) {
		options := slices.Concat(g.some(5, g.selector), g.some(3, g.nodeAffinity), g.some(5, g.preference),
			g.some(4, g.podAffinity), g.some(4, g.volume), lo.Ternary(g.chance(4), nil, []environment.PodOption{g.spread}))
		g.addPods(fmt.Sprint("app-", i), 1+g.IntN(5), options...)
	}
	return g
}

func oneOf[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) chance(oneIn int) bool { return g.IntN(oneIn) == 0 }

func (g *generator) some(oneIn int, option environment.PodOption) []environment.PodOption {
	return lo.Ternary(g.chance(oneIn), []environment.PodOption{option}, nil)
}

func (g *generator) app() string { return fmt.Sprint("app-", g.IntN(2)) }

// spell returns a key, and that many random zones in its spelling.
func (g *generator) spell(count int) (key string, values []string) {
	byID := g.byID()
	for _, i := range g.Perm(len(g.zones))[:count] {
		values = append(values, lo.Ternary(byID, g.zones[i].ZoneID, g.zones[i].Zone))
	}
	return lo.Ternary(byID, idKey, nameKey), values
}

func (g *generator) expression() corev1.NodeSelectorRequirement {
	operator := oneOf(g, corev1.NodeSelectorOpIn, "In", "In", "In", "In", "NotIn", "NotIn", "NotIn", "Exists", "DoesNotExist")
	key, values := g.spell(map[corev1.NodeSelectorOperator]int{"In": 2, "NotIn": 1}[operator])
	return corev1.NodeSelectorRequirement{Key: key, Operator: operator, Values: values}
}

func (g *generator) terms() *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: lo.Times(1+g.IntN(2), func(int) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{g.expression()}}
	})}
}

func (g *generator) pool(name string) {
	pool := g.addPool(name)
	template := &pool.Spec.Template
	for range g.IntN(3) {
		e := g.expression()
		template.Spec.Requirements = append(template.Spec.Requirements, environment.Requirement(e.Key, e.Operator, e.Values...))
	}
	if g.chance(6) {
		key, values := g.spell(1)
		template.Labels = map[string]string{key: values[0]}
	}
	if g.chance(8) {
		template.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	}
}

func (g *generator) selector(pod *corev1.PodTemplateSpec) {
	key, values := g.spell(1)
	environment.Selecting(key, values[0])(pod)
}

func affinityOf(pod *corev1.PodTemplateSpec) *corev1.Affinity {
	pod.Spec.Affinity = lo.CoalesceOrEmpty(pod.Spec.Affinity, &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{}})
	return pod.Spec.Affinity
}

func (g *generator) nodeAffinity(pod *corev1.PodTemplateSpec) {
	affinityOf(pod).NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = g.terms()
}

func (g *generator) preference(pod *corev1.PodTemplateSpec) {
	affinityOf(pod).NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{{Weight: 1, Preference: g.terms().NodeSelectorTerms[0]}}
}

func (g *generator) spread(pod *corev1.PodTemplateSpec) {
	key, _ := g.spell(0)
	environment.SpreadBy(key)(pod)
	spread := &pod.Spec.TopologySpreadConstraints[0]
	spread.MaxSkew = oneOf[int32](g, 1, 1, 2)
	policies := []*corev1.NodeInclusionPolicy{nil, new(corev1.NodeInclusionPolicyHonor), new(corev1.NodeInclusionPolicyIgnore)}
	spread.NodeAffinityPolicy, spread.NodeTaintsPolicy = oneOf(g, policies...), oneOf(g, policies...)
	switch g.IntN(6) {
	case 0:
		spread.WhenUnsatisfiable = corev1.ScheduleAnyway
	case 1:
		spread.MinDomains = new(int32(3))
	}
}

// podAffinity attracts or repels, and is required or preferred.
func (g *generator) podAffinity(pod *corev1.PodTemplateSpec) {
	key, _ := g.spell(0)
	term := corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": g.app()}}}
	rule := corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{term}}
	if g.chance(4) {
		rule = corev1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 1, PodAffinityTerm: term}}}
	}
	if g.chance(3) {
		affinityOf(pod).PodAffinity = &rule
	} else {
		affinityOf(pod).PodAntiAffinity = new(corev1.PodAntiAffinity(rule))
	}
}

// volume exists in some zones, or is yet to be made by a class that allows some.
func (g *generator) volume(pod *corev1.PodTemplateSpec) {
	meta := metav1.ObjectMeta{Name: fmt.Sprint("volume-", len(g.objects))}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: meta}
	claim.Namespace = environment.Namespace
	if g.chance(2) {
		g.add(&corev1.PersistentVolume{ObjectMeta: meta, Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: g.terms()}}})
		claim.Spec.VolumeName, claim.Annotations = meta.Name, map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	} else {
		key, values := g.spell(1 + g.IntN(2))
		g.add(&storagev1.StorageClass{ObjectMeta: meta, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
			AllowedTopologies: []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: key, Values: values}}}}})
		claim.Spec.StorageClassName = &meta.Name
	}
	g.add(claim)
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: meta.Name}}}}
}
