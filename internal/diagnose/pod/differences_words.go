package pod

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

// The statements about real nodes, and the advice that goes with each.

// A diagnosis is a difference in words.
type diagnosis struct {
	// predicate follows "node NAME", and gist is the same without figures that vary from node to node.
	predicate, gist string
	// field is the node's.
	field string
	// source is a sentence on where the difference comes from, and origins are the objects in it.
	source  string
	origins []Constraint
	fixes   []diagnose.Fix
	waiting Waiting
}

// startupLike matches the keys of taints that agents remove once they run.
var startupLike = regexp.MustCompile(`(?i)ready|startup|initiali|bootstrap`)

func (d strayTaint) diagnosis(q *inquiry, node *state.StateNode) diagnosis {
	p, taint := q.poolOf(node), d.taint
	out := diagnosis{predicate: fmt.Sprintf("has the taint %s, which the pool does not declare", taint.ToString()), field: "spec.taints", waiting: WaitingUnlikely}
	remove := diagnose.Fix{Text: "Stop whatever adds that taint, such as the AMI or an agent."}
	if d.fromUserData {
		out.source = fmt.Sprintf("It comes from the userData of EC2NodeClass %s.", p.class.Name)
		out.origins = []Constraint{newConstraint(p.classObject(), "spec.userData", "its userData sets the taint "+taint.Key)}
		remove = diagnose.Fix{Text: "Remove the taint from that userData.", Rehashes: new(p.classObject())}
	}
	taint.TimeAdded = nil
	declare := diagnose.Fix{Text: fmt.Sprintf("Add the taint to NodePool %s's startupTaints, and see that something removes it.", p.Name), Patches: []diagnose.Patch{
		q.patch(p.object(), p.NodePool, edited(p.NodePool, func(np *karpv1.NodePool) {
			np.Spec.Template.Spec.StartupTaints = append(np.Spec.Template.Spec.StartupTaints, taint)
		}))}}
	switch {
	case karpv1.GetLabelDomain(taint.Key) == "node.kubernetes.io":
		out.predicate = fmt.Sprintf("has the taint %s, which Kubernetes sets for a condition of the node", taint.ToString())
		out.fixes = []diagnose.Fix{{Text: fmt.Sprintf("Check the node's conditions, and the disk size and kubelet thresholds in EC2NodeClass %s.", p.classObject().Name)}}
	case d.returned:
		out.predicate = fmt.Sprintf("got the startup taint %s back after Karpenter saw it removed", taint.ToString())
		out.fixes = []diagnose.Fix{{Text: "Check the agent that sets and removes that taint: its pod on the node may be failing."}}
	case startupLike.MatchString(taint.Key):
		out.fixes = []diagnose.Fix{declare, remove}
	default:
		// Declaring a taint that stays would only stop the launches, and get the pod no node.
		_, written := tolerationFor(taint)
		out.fixes = []diagnose.Fix{remove, {Text: fmt.Sprintf("If it is meant, put it in the pool's taints and give the pod the toleration %s.", written)}}
	}
	return out
}

func (d unmetLabel) diagnosis(q *inquiry, node *state.StateNode) diagnosis {
	r := d.rule
	who := lo.Ternary(r.volume == "", "the pod", "volume "+r.volume)
	out := diagnosis{predicate: fmt.Sprintf("lacks the label %s, which %s needs", r.Key, who), field: "metadata.labels", waiting: WaitingWillNotHelp,
		origins: []Constraint{newConstraint(r.object, r.field, who+" needs the label "+r.Key)}}
	if value, has := node.Node.Labels[r.Key]; has {
		out.predicate, out.gist = fmt.Sprintf("has the label %s=%s, which %s rules out", r.Key, value, who), r.Key
	}
	switch p, standard := q.poolOf(node), karpv1.NormalizedLabels[r.Key]; {
	case r.volume != "" && r.Key == corev1.LabelHostname:
		out.predicate = fmt.Sprintf("cannot have volume %s, which is local to %s", r.volume, text.Series(r.Values, 2, "or"))
		out.fixes = []diagnose.Fix{{Text: fmt.Sprintf("Make room for the pod on that node. If the node is gone, so is the data: delete claim %s and the pod.", r.volume)}}
	case d.agent != nil:
		d.agent.complete(q, &out)
	case standard != "":
		out.source = "Karpenter takes that key to mean " + standard + ", but kube-scheduler does not."
		out.fixes = []diagnose.Fix{{Text: lo.Ternary(r.volume == "", q.inWorkload("Write "+standard+" for it."), "Recreate the "+r.object.Kind+" with "+standard+" for that key.")}}
	case p != nil && p.userDataMentions(r.Key):
		out.source = fmt.Sprintf("The userData of EC2NodeClass %s mentions that label.", p.class.Name)
		out.fixes = []diagnose.Fix{{Text: "Remove the label from that userData, and leave it to the pool.", Rehashes: new(p.classObject())}}
	default:
		out.fixes, out.waiting = []diagnose.Fix{{Text: "Find what sets or removes that label on new nodes: their managedFields name each writer."}}, WaitingUnlikely
	}
	return out
}

func (d absentResource) diagnosis(q *inquiry, node *state.StateNode) diagnosis {
	out := diagnosis{predicate: fmt.Sprintf("advertises no %s", d.name), field: "status.allocatable", waiting: WaitingUnlikely}
	switch {
	case d.agent != nil:
		d.agent.complete(q, &out)
	case d.name == awsv1.ResourceAWSPodENI && slices.ContainsFunc(q.daemonSets, enablesPodENI):
		out.source = "The VPC CNI has ENABLE_POD_ENI, so EKS has not given the node a trunk interface."
		out.fixes = []diagnose.Fix{{Text: fmt.Sprintf("If the node's events say that EKS does not support %s, exclude its family from the pool.", node.Labels()[corev1.LabelInstanceTypeStable])},
			{Text: "Check that the cluster's role has the policy AmazonEKSVPCResourceController."}}
	case d.name == awsv1.ResourceAWSPodENI:
		out.fixes = []diagnose.Fix{{Text: "Set ENABLE_POD_ENI=true in the VPC CNI, and give the cluster's role the policy AmazonEKSVPCResourceController."}}
	case d.name == awsv1.ResourcePrivateIPv4Address:
		out.fixes = []diagnose.Fix{{Text: "Set enable-windows-ipam in ConfigMap amazon-vpc-cni, and give the cluster's role the policy AmazonEKSVPCResourceController."}}
	default:
		out.fixes = []diagnose.Fix{{Text: "Set that resource up at boot, in the class's userData, or correct the NodeOverlay that promises it."}}
	}
	return out
}

// complete adds why the agent has not done its work, and what to do about that.
func (a *agent) complete(q *inquiry, out *diagnosis) {
	if a.state == agentNotInstalled && strings.HasSuffix(a.role, "."+apis.EKSGroup) {
		out.source, out.waiting = fmt.Sprintf("Only the nodes of EKS Auto Mode have %s, which cannot be installed.", a.role), WaitingWillNotHelp
		out.fixes = []diagnose.Fix{{Text: "Give the pod a volume from a StorageClass of ebs.csi.aws.com, or run it in a pool of Auto Mode."}}
		return
	}
	if a.state == agentNotInstalled {
		out.source, out.waiting = fmt.Sprintf("No DaemonSet seems to run %s.", a.role), WaitingUnlikely
		out.fixes = []diagnose.Fix{{Text: "Install it, with tolerations for the pool's taints."}}
		return
	}
	object := diagnose.Object{Kind: "DaemonSet", Namespace: a.set.Namespace, Name: a.set.Name}
	name, field := "DaemonSet "+a.set.Namespace+"/"+a.set.Name, "status"
	predicate, fix := "runs there, to no effect", diagnose.Fix{Text: "Read the log of its pod on that node."}
	out.waiting = WaitingUnlikely
	switch a.state {
	case agentIntolerant:
		toleration, written := tolerationFor(a.taint)
		predicate, field, out.waiting = "does not tolerate the taint "+a.taint.ToString(), "spec.template.spec.tolerations", WaitingWillNotHelp
		fix = diagnose.Fix{Text: fmt.Sprintf("Add the toleration %s to that DaemonSet.", written), Patches: []diagnose.Patch{q.patch(object, a.set, edited(a.set, func(set *appsv1.DaemonSet) {
			set.Spec.Template.Spec.Tolerations = append(set.Spec.Template.Spec.Tolerations, toleration)
		}))}}
	case agentSelectsOthers:
		predicate, field, fix.Text = "passes over the node for its label "+a.key, "spec.template.spec", "Widen that DaemonSet's nodeSelector or node affinity."
	case agentNotReady:
		predicate, fix.Text = "has no Ready pod there", "Describe its pod for that node, to see why."
	}
	out.source, out.fixes = name+" "+predicate+".", []diagnose.Fix{fix}
	out.origins = append(out.origins, newConstraint(object, field, name+" "+predicate))
}

func (d smallNode) diagnosis(q *inquiry, node *state.StateNode) diagnosis {
	p := q.poolOf(node)
	out := diagnosis{field: "status.allocatable", gist: "has less " + string(d.name), waiting: WaitingUnlikely,
		predicate: fmt.Sprintf("has %s allocatable %s, not the %s that Karpenter expected", amount(d.name, d.real), d.name, amount(d.name, d.expected))}
	settings := lo.Ternary(d.name == corev1.ResourcePods, settingsOfPods, settingsOfRoom)
	setting, mentioned := lo.Find(settings, p.userDataMentions)
	has, promised := node.Node.Status.Capacity[d.name], node.NodeClaim.Status.Capacity[d.name]
	reserved, foreseen := minus(has, d.real), minus(promised, d.expected)
	switch {
	case d.name == corev1.ResourceMemory && !has.IsZero() && resources.Cmp(minus(promised, has), minus(reserved, foreseen)) > 0:
		out.field, out.waiting = "status.capacity", WaitingWillNotHelp
		out.source = fmt.Sprintf("The gap is in its capacity: %s, where Karpenter's estimate by %s was %s.", amount(d.name, has), overheadVariable, amount(d.name, promised))
		out.fixes = d.overheadFixes(node, has)
	case isExtended(d.name):
		out.fixes = []diagnose.Fix{{Text: "Check the settings of the plugin that provides it, or lower the NodeOverlay that promises more."}}
	case mentioned:
		out.source = fmt.Sprintf("The userData of EC2NodeClass %s sets %s, and Karpenter does not read it.", p.class.Name, setting)
		out.origins = []Constraint{newConstraint(p.classObject(), "spec.userData", "its userData sets "+setting)}
		out.fixes = []diagnose.Fix{{Text: "Remove that setting from the userData. If it is needed, put it in the class's spec.kubelet, where Karpenter reads it.", Rehashes: new(p.classObject())}}
	case d.name == corev1.ResourceMemory:
		out.source = fmt.Sprintf("Its kubelet reserves %s, where Karpenter expected %s.", amount(d.name, reserved), amount(d.name, foreseen))
		out.fixes = []diagnose.Fix{{Text: "Declare the AMI's reservations in the class's spec.kubelet.", Rehashes: new(p.classObject())}}
	case d.name == corev1.ResourceEphemeralStorage:
		out.fixes = []diagnose.Fix{{Text: "Check that the disk which the class's blockDeviceMappings or instanceStorePolicy describe is the one that the kubelet uses."}}
	default:
		out.fixes = []diagnose.Fix{{Text: "Declare the AMI's own kubelet settings in the class's spec.kubelet.", Rehashes: new(p.classObject())}}
	}
	return out
}

// overheadFixes has the setting that is true of a node with this much memory, unless the controller already takes off as much.
func (d smallNode) overheadFixes(node *state.StateNode, has resource.Quantity) []diagnose.Fix {
	const thenFit = "the pod needs a lower request or a larger type."
	nominal, err := strconv.ParseFloat(node.NodeClaim.Labels[awsv1.LabelInstanceMemory], 64)
	if err != nil || nominal <= 0 {
		return []diagnose.Fix{{Text: fmt.Sprintf("Raise the controller's %s to stop the launches. Then %s", overheadVariable, thenFit)}}
	}
	share := math.Ceil(1000*(1-has.AsApproximateFloat64()/(nominal*mebibyte))) / 1000
	if share <= d.overhead {
		return []diagnose.Fix{{Text: fmt.Sprintf("%s is now %g, which covers that. So %s", overheadVariable, d.overhead, thenFit)}}
	}
	value := strconv.FormatFloat(share, 'f', -1, 64)
	return []diagnose.Fix{{Settings: map[string]string{overheadVariable: value},
		Text: fmt.Sprintf("To stop the launches, raise the controller's %s from %g to %s, which is what these nodes lose. Smaller types lose more. Then %s", overheadVariable, d.overhead, value, thenFit)}}
}

func (d largeDaemons) diagnosis(q *inquiry, _ *state.StateNode) diagnosis {
	first, need := d.daemons[0], resources.RequestsForPods(q.pod)[d.name]
	return diagnosis{field: "status.allocatable", gist: "has larger DaemonSets", waiting: WaitingUnlikely,
		predicate: fmt.Sprintf("has only %s %s left for the pod's %s", amount(d.name, d.free), d.name, amount(d.name, need)),
		source:    fmt.Sprintf("DaemonSets take more than Karpenter read in their templates (%s).", listDaemons(d.daemons, d.name)),
		origins:   q.zones.citeOrigins(append([]origin{{first.set, "spec.template.spec.containers[*].resources", daemonFact{first, d.name}}}, first.defaulted.origins()...)),
		fixes:     []diagnose.Fix{{Text: first.advice(d.name, minus(first.amount, minus(need, d.free)))}, {Text: "Allow a larger instance type in the pool."}}}
}
