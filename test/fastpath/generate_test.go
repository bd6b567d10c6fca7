package fastpath

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/test/environment"
)

// generateFleet has upstream's scheduler pack random workloads, mostly on the cheapest type, so that the nodes are at
// the edge between staying and going. Then some pods end, some arrive, and some nodes change.
func generateFleet(t *testing.T, seed uint64) *fleet {
	f := newFleet(t, seed)
	f.options().MinValuesPolicy = oneOf(f.scenario, options.MinValuesPolicyStrict, options.MinValuesPolicyBestEffort)
	f.options().PreferencePolicy = oneOf(f.scenario, options.PreferencePolicyRespect, options.PreferencePolicyRespect, options.PreferencePolicyIgnore)
	f.options().FeatureGates.SpotToSpotConsolidation = f.IntN(2) == 0
	for i := range 1 + f.IntN(3) {
		f.randomPool(fmt.Sprint("pool-", i))
	}
	for range f.IntN(3) {
		f.daemons(environment.CPU("300m"), oneOf(f.scenario, tolerateAll, tolerateAll, nothing), oneOf(f.scenario, nothing, nothing, f.randomTerms()))
	}
	// Each wave is packed by itself, as workloads that came at different times are.
	for wave := range 3 {
		for i := range 1 + f.IntN(2) {
			f.randomWorkload(fmt.Sprint("app-", wave, "-", i), 1+f.IntN(3))
		}
		f.provision()
	}
	f.age()
	f.controller()
	for _, instanceType := range []string{"m5.xlarge", "c6g.2xlarge"}[:oneOf(f.scenario, 0, 0, 1, 2)] {
		f.reserve(instanceType, f.zone(), f.Int32N(2))
	}
	if f.IntN(4) == 0 {
		for _, pool := range ofType[*karpv1.NodePool](f) {
			lo.Must0(f.kube.Create(f.ctx, pool.DeepCopy()))
		}
		f.addOverlay()
	}
	return f
}

func (f *fleet) randomPool(name string) {
	pool := f.add(f.addPool(name))
	pool.Spec.Template.Labels = oneOf(f.scenario, nil, map[string]string{"team": "a"}, map[string]string{"team": "b"})
	if effect := oneOf(f.scenario, "", "", corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule); effect != "" {
		pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: name, Effect: effect}}
	}
	pool.Spec.Disruption.ConsolidationPolicy = oneOf(f.scenario, pool.Spec.Disruption.ConsolidationPolicy, pool.Spec.Disruption.ConsolidationPolicy,
		pool.Spec.Disruption.ConsolidationPolicy, karpv1.ConsolidationPolicyBalanced, karpv1.ConsolidationPolicyBalanced, karpv1.ConsolidationPolicyWhenEmpty)
}

func nothing(*corev1.PodTemplateSpec) {}

func tolerateAll(pod *corev1.PodTemplateSpec) {
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

func term(key string, operator corev1.NodeSelectorOperator, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
}

func affinityOf(pod *corev1.PodTemplateSpec) *corev1.Affinity {
	pod.Spec.Affinity = lo.CoalesceOrEmpty(pod.Spec.Affinity, &corev1.Affinity{})
	pod.Spec.Affinity.NodeAffinity = lo.CoalesceOrEmpty(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	return pod.Spec.Affinity
}

func requiring(terms ...corev1.NodeSelectorTerm) environment.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		affinityOf(pod).NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
	}
}

func preferring(term corev1.NodeSelectorTerm) environment.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		affinityOf(pod).NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{{Weight: 1, Preference: term}}
	}
}

func near(app, key string) environment.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		affinityOf(pod).PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		}}
	}
}

func onHostPort(pod *corev1.PodTemplateSpec) {
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80, Protocol: corev1.ProtocolTCP}}
}

func memory(quantity string) environment.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Requests[corev1.ResourceMemory] = resource.MustParse(quantity)
	}
}

// volume adds a bound volume that the terms confine.
func (f *fleet) volume(terms ...corev1.NodeSelectorTerm) environment.PodOption {
	name := fmt.Sprint("data-", len(f.objects))
	f.objects = append(f.objects,
		&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com"}},
			NodeAffinity:           &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}},
		}},
		&corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: environment.Namespace, Name: name, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name}, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
		})
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}})
	}
}

func (f *fleet) randomTerm() corev1.NodeSelectorTerm {
	return oneOf(f.scenario, term("team", "In", "a"), term("team", "NotIn", "a"), term("team", "Exists"), term("team", "DoesNotExist"),
		term(awsv1.LabelInstanceCategory, "In", "m", "r"), term(awsv1.LabelInstanceGeneration, "Gt", "5"), term(corev1.LabelArchStable, "In", "amd64"),
		term(awsv1.LabelInstanceGPUName, "DoesNotExist"), term(environment.ZoneLabel, "NotIn", f.zone().Name), term(environment.ZoneIDLabel, "In", f.zone().ID))
}

func (f *fleet) randomTerms() environment.PodOption {
	return requiring(lo.Times(1+f.IntN(2), func(int) corev1.NodeSelectorTerm { return f.randomTerm() })...)
}

func (f *fleet) randomWorkload(app string, replicas int) {
	s := f.scenario
	key := oneOf(s, environment.ZoneLabel, environment.ZoneLabel, environment.ZoneIDLabel, corev1.LabelHostname, capacityTypeKey, awsv1.LabelInstanceCategory)
	options := []environment.PodOption{
		environment.CPU(oneOf(s, "250m", "700m", "1500m", "3", "6")), memory(oneOf(s, "1Gi", "1Gi", "5Gi", "13Gi")),
		oneOf(s, tolerateAll, nothing, environment.Tolerating("pool-0"), environment.Tolerating("pool-1")),
		oneOf(s, nothing, f.selector(), f.randomTerms(), environment.Selecting("team", "a")),
		oneOf(s, nothing, nothing, nothing, preferring(f.randomTerm())),
		oneOf(s, nothing, environment.SpreadBy(key), environment.SpreadBy(key), environment.OnePerNode(), environment.ApartBy(key), near("app-0-0", key), onHostPort),
	}
	withVolumes := f.IntN(5) == 0
	for range replicas {
		volume := environment.PodOption(nothing)
		if withVolumes {
			volume = f.volume(oneOf(s, term(environment.ZoneLabel, "In", f.zone().Name), term(environment.ZoneIDLabel, "In", f.zone().ID)))
		}
		f.pod(nil, app, append(options, volume)...)
	}
}

// provision gives the pending pods nodes of their own, and drops those that get none.
func (f *fleet) provision() {
	pending := lo.Filter(ofType[*corev1.Pod](f), func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName == "" })
	r := f.open()
	copies := lo.Must(r.Provisioner.GetPendingPods(f.ctx))
	results := lo.Must(lo.Must(r.Provisioner.NewScheduler(f.ctx, copies, nil, nil, scheduler.MinValuesPolicy(f.options().MinValuesPolicy))).Solve(f.ctx, copies))
	slices.SortFunc(results.NewNodeClaims, func(a, b *scheduler.NodeClaim) int { return strings.Compare(a.Pods[0].Name, b.Pods[0].Name) })
	for _, planned := range results.NewNodeClaims {
		// Types of one price come in the order of a map, and a seed must always give the same fleet.
		slices.SortFunc(planned.InstanceTypeOptions, func(a, b *cloudprovider.InstanceType) int { return strings.Compare(a.Name, b.Name) })
		types := planned.InstanceTypeOptions.OrderByPrice(planned.Requirements)
		it := types[min(oneOf(f.scenario, 0, 0, 0, 0, 1, 20), len(types)-1)]
		offerings := it.Offerings.Available().Compatible(planned.Requirements)
		node := f.launch(&planned.NodeClaimTemplate, it, offerings.Cheapest())
		for _, placed := range planned.Pods {
			pod, _ := lo.Find(pending, func(pod *corev1.Pod) bool { return pod.UID == placed.UID })
			bind(pod, node)
		}
	}
	f.dropPods(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
}

func (f *fleet) dropPods(drop func(*corev1.Pod) bool) {
	for i, object := range f.objects {
		// Names come from positions, so the place stays taken.
		if pod, isPod := object.(*corev1.Pod); isPod && drop(pod) {
			f.objects[i] = &corev1.Secret{ObjectMeta: pod.ObjectMeta}
		}
	}
}

func (f *fleet) age() {
	f.dropPods(func(*corev1.Pod) bool { return f.IntN(8) == 0 })
	if f.IntN(3) == 0 {
		f.randomWorkload("late", 1+f.IntN(2))
	}
	for _, claim := range ofType[*karpv1.NodeClaim](f) {
		switch f.IntN(20) {
		case 0:
			delete(claim.Labels, karpv1.NodeInitializedLabelKey)
		case 1:
			claim.DeletionTimestamp = new(metav1.NewTime(f.clock.Now()))
		case 2:
			claim.Status.LastPodEventTime = metav1.NewTime(f.clock.Now())
		}
	}
	for _, pool := range ofType[*karpv1.NodePool](f) {
		if f.IntN(4) == 0 {
			pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse(oneOf(f.scenario, "0", "12", "30"))}
		}
	}
}
