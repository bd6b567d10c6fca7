//go:build karpenter1_14

package upstream

import (
	"context"
	"strconv"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	opmetrics "github.com/awslabs/operatorpkg/metrics"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
)

// Names that came with v1.15. Karpenter v1.14 neither writes nor reads them.
const (
	ConditionRebooting    = "Rebooting"
	DoNotRepairAnnotation = "karpenter.sh/do-not-repair"

	DisruptionReasonUnhealthy karpv1.DisruptionReason = "Unhealthy"
)

// IsLaunchable tells whether an offering is available. A full reservation is not.
func IsLaunchable(offering *cloudprovider.Offering) bool { return offering.Available }

// IsFullReservation tells whether an offering is a reservation with no room, whatever else it may lack.
func IsFullReservation(offering *cloudprovider.Offering) bool {
	return offering.CapacityType() == karpv1.CapacityTypeReserved && offering.ReservationCapacity == 0
}

// MinValues returns a requirement's minValues, or nil.
func MinValues(requirement *scheduling.Requirement) *int { return requirement.MinValues }

// VolumeLimits returns nil: only nodes have volume limits.
func VolumeLimits(*cloudprovider.InstanceType) map[string]int { return nil }

// withVolumeLimitsOf returns the copy as it is.
func withVolumeLimitsOf(copied, _ *cloudprovider.InstanceType) *cloudprovider.InstanceType {
	return copied
}

// TriggerProvisioning starts a scheduling round. The provisioner ignores a UID that it has seen in this batch.
func TriggerProvisioning(provisioner *provisioning.Provisioner) { provisioner.Trigger(uuid.NewUUID()) }

// NewHeldCandidate is disruption.NewCandidate, but looks past annotations and disruption budgets, as the drift of a
// node with a grace period does.
func NewHeldCandidate(ctx context.Context, kube client.Client, recorder events.Recorder, clk clock.Clock, node *state.StateNode, budgets pdb.Limits,
	pools map[string]*karpv1.NodePool, types map[string]map[string]*cloudprovider.InstanceType, queue *disruption.Queue,
) (*disruption.Candidate, error) {
	node = node.DeepCopy()
	delete(node.Annotations(), karpv1.DoNotDisruptAnnotationKey)
	if node.NodeClaim != nil {
		node.NodeClaim.Spec.TerminationGracePeriod = &metav1.Duration{}
	}
	return disruption.NewCandidate(ctx, kube, recorder, clk, node, budgets, pools, types, queue, disruption.EventualDisruptionClass)
}

// KubeletSettings are the fields of spec.kubelet that Karpenter itself reads.
type KubeletSettings = awsv1.KubeletConfiguration

// ParseKubelet reads a class's spec.kubelet, which may be absent.
func ParseKubelet(class *awsv1.EC2NodeClass) (*KubeletSettings, error) {
	return new(lo.FromPtr(class.Spec.Kubelet)), nil
}

// MaxPods returns the setting as it is written, or "".
func MaxPods(kubelet *KubeletSettings) string {
	if kubelet.MaxPods == nil {
		return ""
	}
	return strconv.Itoa(int(*kubelet.MaxPods))
}

// ValidateKubelet finds nothing: the CRD validates all of spec.kubelet.
func ValidateKubelet(*awsv1.EC2NodeClass) []error { return nil }

// RenderUserData merges a class's user data with the family's own, for a node with no settings.
func RenderUserData(ctx context.Context, family amifamily.AMIFamily, userData *string) (string, error) {
	return family.UserData(&KubeletSettings{}, nil, map[string]string{}, nil, nil, userData, nil).Script(ctx)
}

// OfflineOptions returns the AWS provider's settings for work with no controller to ask.
func OfflineOptions() *awsoptions.Options { return &awsoptions.Options{} }

// HardwareNeeds returns the fields of a class, other than its AMI family, that rule instance types out.
func HardwareNeeds(spec awsv1.EC2NodeClassSpec) awsv1.EC2NodeClassSpec {
	return awsv1.EC2NodeClassSpec{NetworkInterfaces: spec.NetworkInterfaces, CPUOptions: spec.CPUOptions, ConnectionTracking: spec.ConnectionTracking}
}

// NewTypeResolver returns upstream's resolver of instance types, for one class.
func NewTypeResolver(region string, class *awsv1.EC2NodeClass) (TypeResolver, error) {
	resolver := instancetype.NewDefaultResolver(region)
	return TypeResolver{resolver.CacheKey(class), func(ctx context.Context, info ec2types.InstanceTypeInfo, zones []string) (*cloudprovider.InstanceType, error) {
		return resolver.Resolve(ctx, info, zones, class), nil
	}}, nil
}

// Resolve implements amifamily.Resolver.
func (intercept ResolverInterceptor) Resolve(class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, types []*cloudprovider.InstanceType,
	capacityType, tenancy string, options *amifamily.Options, placementGroup string, partition int32,
) ([]*amifamily.LaunchTemplate, error) {
	return intercept(claim, func(resolver amifamily.Resolver) ([]*amifamily.LaunchTemplate, error) {
		return resolver.Resolve(class, claim, types, capacityType, tenancy, options, placementGroup, partition)
	})
}

// NewGauge registers a gauge of the kind that upstream's metric stores take.
func NewGauge(options prometheus.GaugeOpts, labels ...string) opmetrics.GaugeMetric {
	return opmetrics.NewPrometheusGauge(crmetrics.Registry, options, labels)
}

// AddDefaultSpreads does nothing: the scheduler has no default spreads.
func AddDefaultSpreads(context.Context, client.Client, *corev1.Pod) {}

// SetSchedulerConfig does nothing: this line has no SCHEDULER_CONFIG.
func SetSchedulerConfig(*coreoptions.Options, string) bool { return false }
