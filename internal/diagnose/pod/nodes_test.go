package pod_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

const ebsZoneKey = "topology.ebs.csi.aws.com/zone"

func ago(age time.Duration) metav1.Time { return metav1.NewTime(now.Add(-age)) }

// launch adds an idle, initialized m5.large of the first pool, just as its claim promised.
func (w *world) launch(age time.Duration) (*corev1.Node, *karpv1.NodeClaim) {
	name, template := fmt.Sprint("node-", len(w.others)), w.pools[0].Spec.Template
	meta := metav1.ObjectMeta{Name: name, CreationTimestamp: ago(age), Labels: lo.Assign(template.Labels, map[string]string{
		karpv1.NodePoolLabelKey: "default", typeKey: "m5.large", zoneKey: zoneA, karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true"})}
	size := quantities("cpu", "2", "memory", "7Gi", "pods", "29")
	claim := &karpv1.NodeClaim{ObjectMeta: *meta.DeepCopy(), Status: karpv1.NodeClaimStatus{ProviderID: name, Allocatable: size.DeepCopy(), Capacity: size.DeepCopy()},
		Spec: karpv1.NodeClaimSpec{NodeClassRef: template.Spec.NodeClassRef, Taints: template.Spec.Taints, Resources: karpv1.ResourceRequirements{Requests: w.pod.Spec.Containers[0].Resources.Requests}}}
	claim.Status.Conditions = []status.Condition{{Type: karpv1.ConditionTypeLaunched, Status: metav1.ConditionTrue}}
	node := &corev1.Node{ObjectMeta: meta, Spec: corev1.NodeSpec{ProviderID: name, Taints: slices.Clone(template.Spec.Taints)},
		Status: corev1.NodeStatus{Allocatable: size, Capacity: size.DeepCopy(), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
	w.others = append(w.others, claim, node)
	return node, claim
}

func (w *world) launchTainted(taint corev1.Taint, ages ...time.Duration) (newest *karpv1.NodeClaim) {
	for _, age := range ages {
		var node *corev1.Node
		node, newest = w.launch(age)
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
	return newest
}

// daemonPod makes a pod of the DaemonSet that was added last.
func (w *world) daemonPod(pod *corev1.Pod) *corev1.Pod {
	set, _, _ := lo.FindLastIndexOf(w.others, func(o client.Object) bool { _, ok := o.(*appsv1.DaemonSet); return ok })
	set.SetUID(types.UID(set.GetName()))
	pod.Namespace, pod.OwnerReferences = set.GetNamespace(), []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	return pod
}

func (w *world) addUnboundClaim(mode storagev1.VolumeBindingMode) (*corev1.PersistentVolumeClaim, *storagev1.StorageClass) {
	class := &storagev1.StorageClass{ObjectMeta: named("gp3"), Provisioner: "ebs.csi.aws.com", VolumeBindingMode: &mode}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: &class.Name}}
	w.others = append(w.others, class, claim)
	w.pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	return claim, class
}

// An observedCase has no judge: the scheduler's simulation is what it finds fault with.
type observedCase struct {
	given       func(*world)
	cause       podcause.Cause
	tooEarly    bool
	says, omits []string
}

func runObserved(t *testing.T, cases map[string]observedCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			g, w := NewWithT(t), newWorld()
			w.catalog, w.pod.CreationTimestamp = smallCatalog, ago(time.Hour)
			w.pod.Status.Conditions[0].LastTransitionTime, w.pod.Status.Conditions[0].Message = ago(time.Hour), "0/1 nodes are available: a plugin said no."
			c.given(w)
			e := w.explain(t)
			g.Expect(e).To(And(HaveField("Cause", c.cause), HaveField("TooEarly", c.tooEarly)), e.Message())
			expectWords(g, e, c.says, c.omits)
		})
	}
}

func TestNodesThatKarpenterGivesUpOn(t *testing.T) {
	runObserved(t, map[string]observedCase{
		"a loop that a limit holds back": {cause: podcause.CauseLaunchLoop, given: func(w *world) {
			w.pools[0].Spec.Limits, w.class.Spec.UserData = karpv1.Limits(quantities("cpu", "4")), new("--register-with-taints="+cilium.ToString())
			w.launchTainted(cilium, time.Minute, 50*time.Second)
		}, says: []string{cilium.Key, "2 stand idle", "userData of EC2NodeClass main", "startupTaints"}, omits: []string{"limit"}},
		"a fast loop": {cause: podcause.CauseLaunchLoop, given: func(w *world) { w.launchTainted(cilium, 7*time.Second, 4*time.Second, time.Second) }},
		"a slow loop": {cause: podcause.CauseLaunchLoop, given: func(w *world) { w.launchTainted(cilium, time.Minute); w.verdict.EarlierLaunches = 2 }},
		"a taint that is not one of startup": {cause: podcause.CauseNodeMismatch, omits: []string{"startupTaints"},
			given: func(w *world) {
				w.launchTainted(corev1.Taint{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}, time.Minute)
			}},
		"a taint that is seconds old": {cause: podcause.CauseNone, tooEarly: true, given: func(w *world) {
			w.pools[0].Spec.Limits = karpv1.Limits(quantities("cpu", "2"))
			w.launchTainted(cilium, 3*time.Second)
		}},
		"one old tainted node": {cause: podcause.CauseNone, given: func(w *world) { w.launchTainted(cilium, 24*time.Hour) }},
		"cordoned nodes": {cause: podcause.CauseNone, given: func(w *world) {
			w.launchTainted(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}, 2*time.Minute, time.Minute)
		}},
		"a loop that has been mended": {cause: podcause.CauseNone, given: func(w *world) {
			w.launchTainted(cilium, 2*time.Minute, time.Minute)
			w.pools[0].Spec.Template.Spec.StartupTaints = []corev1.Taint{cilium}
		}},
		"a label that user data overrides": {cause: podcause.CauseNodeMismatch, says: []string{"has the label team=ops", "userData"}, given: func(w *world) {
			w.pools[0].Spec.Template.Labels, w.pod.Spec.NodeSelector["team"], w.class.Spec.UserData = map[string]string{"team": "web"}, "web", new("--node-labels=team=ops")
			node, _ := w.launch(time.Minute)
			node.Labels["team"] = "ops"
		}},
		"less memory than promised": {cause: podcause.CauseNodeMismatch, says: []string{"6Gi allocatable memory, not the 7Gi", "sets kubeReserved"}, given: func(w *world) {
			w.request("memory", "6500Mi")
			w.class.Spec.UserData = new("kubeReserved: {memory: 2Gi}")
			node, _ := w.launch(time.Minute)
			node.Status.Allocatable["memory"] = resource.MustParse("6Gi")
		}},
		"fewer GPUs than an overlay promised": {cause: podcause.CauseNodeMismatch, says: []string{"not the 4", "NodeOverlay"}, omits: []string{"kubelet"}, given: func(w *world) {
			w.request("nvidia.com/gpu", "2")
			node, claim := w.launch(time.Minute)
			node.Status.Allocatable["nvidia.com/gpu"], claim.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse("1"), resource.MustParse("4")
		}},
		"a DaemonSet that is larger than its template": {cause: podcause.CauseNodeMismatch, says: []string{"only 1 cpu left", "the default of a LimitRange in kube-system"}, given: func(w *world) {
			w.request("cpu", "1500m")
			node, _ := w.launch(time.Minute)
			w.addDaemonSet("agent")
			pod := w.daemonPod(newPod("agent-x"))
			pod.Annotations = map[string]string{"kubernetes.io/limit-ranger": "LimitRanger plugin set: cpu, memory request for container main"}
			pod.Spec.NodeName, pod.Spec.Containers = node.Name, []corev1.Container{container("main", "cpu", "1")}
			w.others = append(w.others, pod)
		}},
		"a disk that the kubelet has yet to report": {cause: podcause.CauseNone, given: func(w *world) {
			w.request("ephemeral-storage", "1Gi")
			node, claim := w.launch(time.Second)
			claim.Status.Allocatable["ephemeral-storage"] = resource.MustParse("17Gi")
			delete(node.Labels, karpv1.NodeInitializedLabelKey)
		}},
		"nodes that look right": {cause: podcause.CauseLaunchLoop, says: []string{"3 nodes that look right", "a plugin said no"}, given: func(w *world) {
			w.launch(3 * time.Minute)
			w.launch(2 * time.Minute)
			w.launch(time.Minute)
			w.spread("rack")
			w.pools[0].Spec.Template.Spec.Requirements = append(w.pools[0].Spec.Template.Spec.Requirements, isIn("rack", "a"))
		}},
	})
}

func TestNodesThatKarpenterCountsOn(t *testing.T) {
	withDriver := func(age time.Duration) func(*world) {
		return func(w *world) {
			taint(w.pools[0], "ci")
			w.tolerate("ci")
			w.addVolume("data", zoneA)
			w.addDaemonSet("ebs-csi-node").Tolerations = nil
			w.launch(age)
		}
	}
	runObserved(t, map[string]observedCase{
		"a CSI driver that does not tolerate the pool": {cause: podcause.CauseNodeMismatch, given: withDriver(time.Minute),
			says: []string{"lacks the label " + ebsZoneKey, "kube-system/ebs-csi-node does not tolerate the taint ci", "Add the toleration", "will not help"}},
		"the same, seconds old": {cause: podcause.CauseNone, tooEarly: true, given: withDriver(3 * time.Second)},
		"a CSI driver that is on its way": {cause: podcause.CauseNone, tooEarly: true,
			given: func(w *world) { w.addVolume("data", zoneA); w.addDaemonSet("ebs-csi-node"); w.launch(time.Minute) }},
		"no device plugin": {cause: podcause.CauseNodeMismatch, says: []string{"advertises no nvidia.com/gpu", "No DaemonSet seems to run the device plugin"}, given: func(w *world) {
			w.request("nvidia.com/gpu", "1")
			node, claim := w.launch(time.Minute)
			claim.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse("1")
			delete(node.Labels, karpv1.NodeInitializedLabelKey)
		}},
		"a type that EKS gives no trunk interface": {cause: podcause.CauseNodeMismatch, says: []string{"does not support m5.large"}, omits: []string{"Set ENABLE"}, given: func(w *world) {
			w.request("vpc.amazonaws.com/pod-eni", "1")
			w.addDaemonSet("aws-node").Containers[0].Env = []corev1.EnvVar{{Name: "ENABLE_POD_ENI", Value: "true"}}
			node, claim := w.launch(time.Minute)
			claim.Status.Allocatable["vpc.amazonaws.com/pod-eni"] = resource.MustParse("9")
			delete(node.Labels, karpv1.NodeInitializedLabelKey)
		}},
		"a reason that only kube-scheduler has": {cause: podcause.CauseNodeMismatch, says: []string{"a plugin said no"}, given: func(w *world) { w.launch(time.Minute) }},
		"a node that has just become usable":    {cause: podcause.CauseNone, tooEarly: true, given: func(w *world) { w.launch(time.Second) }},
		"a DaemonSet's pod and a full node": {cause: podcause.CauseDaemonSet, says: []string{"0.05 cpu free", "In DaemonSet logs, set a higher priorityClassName", "replace the node"}, given: func(w *world) {
			node, _ := w.launch(time.Hour)
			filler := newPod("filler")
			filler.Spec.NodeName, filler.Spec.Containers = node.Name, []corev1.Container{container("main", "cpu", "1950m")}
			w.others = append(w.others, filler)
			w.addDaemonSet("logs")
			w.daemonPod(w.pod)
			w.affinity().NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{node.Name}}}}}}
		}},
	})
}

func TestVolumesAndNewObjects(t *testing.T) {
	unready := func(age time.Duration) func(*world) {
		return func(w *world) {
			w.pools[0].CreationTimestamp, w.pools[0].Spec.Template.Spec.NodeClassRef.Name = ago(age), "later"
		}
	}
	runObserved(t, map[string]observedCase{
		"a claim whose driver does not run": {cause: podcause.CauseVolume, says: []string{"claim data waits for ebs.csi.aws.com", "not registered"}, given: func(w *world) {
			claim, _ := w.addUnboundClaim(storagev1.VolumeBindingWaitForFirstConsumer)
			node, _ := w.launch(time.Minute)
			claim.Annotations, w.verdict.Unmarked = map[string]string{"volume.kubernetes.io/selected-node": node.Name}, true
		}},
		"a claim of Auto Mode's driver": {cause: podcause.CauseVolume, says: []string{"Only the nodes of EKS Auto Mode", "will not help"}, omits: []string{"Install it"}, given: func(w *world) {
			claim, class := w.addUnboundClaim(storagev1.VolumeBindingWaitForFirstConsumer)
			class.Provisioner = "ebs.csi.eks.amazonaws.com"
			node, _ := w.launch(time.Minute)
			claim.Annotations, w.verdict.Unmarked = map[string]string{"volume.kubernetes.io/selected-node": node.Name}, true
		}},
		"a StorageClass by AZ ID": {cause: podcause.CauseVolume, says: []string{"EBS driver cannot provision", "topology.kubernetes.io/zone with us-east-1b"}, given: func(w *world) {
			_, class := w.addUnboundClaim(storagev1.VolumeBindingWaitForFirstConsumer)
			class.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: zoneIDKey, Values: []string{"use1-az2"}}}}}
		}},
		"a StorageClass with no provisioner and no volume": {cause: podcause.CauseVolume, says: []string{"gp3 has no provisioner", "Create such a PersistentVolume"}, given: func(w *world) {
			_, class := w.addUnboundClaim(storagev1.VolumeBindingWaitForFirstConsumer)
			class.Provisioner = "kubernetes.io/no-provisioner"
			w.launch(time.Hour)
		}},
		"a Windows pod and a Linux class": {cause: podcause.CauseSelector, says: []string{"has a Windows AMI"}, omits: []string{"Remove", "allow linux"}, given: func(w *world) {
			w.pod.Spec.NodeSelector[corev1.LabelOSStable] = "windows"
		}},
		"a claim of three seconds": {cause: podcause.CauseNone, tooEarly: true, given: func(w *world) {
			claim, _ := w.addUnboundClaim(storagev1.VolumeBindingImmediate)
			claim.CreationTimestamp = ago(3 * time.Second)
		}},
		"an old claim":            {cause: podcause.CauseVolume, says: []string{"Check that ebs.csi.aws.com runs"}, given: func(w *world) { w.addUnboundClaim(storagev1.VolumeBindingImmediate) }},
		"a pool of three seconds": {cause: podcause.CauseNone, tooEarly: true, given: unready(3 * time.Second)},
		"a class that is being deleted": {cause: podcause.CauseNodePoolNotReady, says: []string{"EC2NodeClass main is being deleted", "another name"}, given: func(w *world) {
			w.class.DeletionTimestamp = new(ago(time.Minute))
			w.pools[0].StatusConditions().SetFalse(karpv1.ConditionTypeNodeClassReady, "NodeClassTerminating", "")
		}},
		"a pool of a minute": {cause: podcause.CauseNodePoolNotReady, given: unready(time.Minute)},
	})
}
