//go:build !karpenter1_14

package upstream

import (
	"context"
	"fmt"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/cel"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	opmetrics "github.com/awslabs/operatorpkg/metrics"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	crmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
)

// Names that came with v1.15.
const (
	ConditionRebooting    = karpv1.ConditionTypeRebooting
	DoNotRepairAnnotation = karpv1.DoNotRepairAnnotationKey

	DisruptionReasonUnhealthy = karpv1.DisruptionReasonUnhealthy
)

// IsLaunchable tells whether an offering is available and, if it is a reservation, has room.
func IsLaunchable(offering *cloudprovider.Offering) bool { return offering.Launchable() }

// IsFullReservation tells whether an offering is a reservation that lacks only room.
func IsFullReservation(offering *cloudprovider.Offering) bool {
	return offering.Available && !offering.Launchable()
}

// MinValues returns a requirement's minValues, or nil.
func MinValues(requirement *scheduling.Requirement) *int { return requirement.MinValues() }

// VolumeLimits returns how many volumes a type can attach, by driver.
func VolumeLimits(it *cloudprovider.InstanceType) map[string]int { return it.VolumeAttachmentLimits }

// withVolumeLimitsOf gives a copy of a type the original's volume limits, and returns it.
func withVolumeLimitsOf(copied, original *cloudprovider.InstanceType) *cloudprovider.InstanceType {
	copied.VolumeAttachmentLimits = original.VolumeAttachmentLimits
	return copied
}

// TriggerProvisioning starts a scheduling round.
func TriggerProvisioning(provisioner *provisioning.Provisioner) { provisioner.TriggerReconcile() }

// NewHeldCandidate is disruption.NewCandidate, but looks past annotations and disruption budgets, as a repair does.
func NewHeldCandidate(ctx context.Context, kube client.Client, recorder events.Recorder, clk clock.Clock, node *state.StateNode, budgets pdb.Limits,
	pools map[string]*karpv1.NodePool, types map[string]map[string]*cloudprovider.InstanceType, queue *disruption.Queue,
) (*disruption.Candidate, error) {
	return disruption.NewCandidate(ctx, kube, recorder, clk, node, budgets, pools, types, queue, disruption.RepairDisruptionClass)
}

// KubeletSettings are the fields of spec.kubelet that Karpenter itself reads.
type KubeletSettings = awsv1.ParsedKubeletConfig

// ParseKubelet reads a class's spec.kubelet, which may be absent.
func ParseKubelet(class *awsv1.EC2NodeClass) (*KubeletSettings, error) {
	return awsv1.ParseKubeletConfig(class.Spec.Kubelet)
}

// MaxPods returns the setting as it is written, or "".
func MaxPods(kubelet *KubeletSettings) string {
	if kubelet.MaxPods == nil {
		return ""
	}
	return kubelet.MaxPods.String()
}

// ValidateKubelet returns what the controller finds wrong with a spec.kubelet that the CRD has accepted.
func ValidateKubelet(class *awsv1.EC2NodeClass) []error {
	return awsv1.ValidateKubeletConfig(class.Spec.Kubelet)
}

// RenderUserData merges a class's user data with the family's own, for a node with no settings.
func RenderUserData(ctx context.Context, family amifamily.AMIFamily, userData *string) (string, error) {
	return family.UserData(&KubeletSettings{}, nil, nil, map[string]string{}, nil, nil, userData, nil).Script(ctx)
}

// OfflineOptions returns the AWS provider's settings for work with no controller to ask, in which every gate that a
// class may need is on.
func OfflineOptions() *awsoptions.Options {
	gates := awsoptions.DefaultFeatureGates()
	// A class that uses kubelet expressions is Ready only where this gate is on.
	gates.NodeClassCEL = true
	return &awsoptions.Options{FeatureGates: gates}
}

// HardwareNeeds returns the fields of a class, other than its AMI family, that rule instance types out.
func HardwareNeeds(spec awsv1.EC2NodeClassSpec) awsv1.EC2NodeClassSpec {
	return awsv1.EC2NodeClassSpec{
		NetworkInterfaces: spec.NetworkInterfaces, CPUOptions: spec.CPUOptions, ConnectionTracking: spec.ConnectionTracking,
		EnclaveOptions: spec.EnclaveOptions,
	}
}

// NewTypeResolver returns upstream's resolver of instance types, for one class.
func NewTypeResolver(region string, class *awsv1.EC2NodeClass) (TypeResolver, error) {
	expressions, err := cel.NewEnvironment()
	if err != nil {
		return TypeResolver{}, err
	}
	kubelet, err := ParseKubelet(class)
	if err != nil {
		return TypeResolver{}, fmt.Errorf("parsing spec.kubelet of EC2NodeClass %s: %w", class.Name, err)
	}
	resolver := instancetype.NewDefaultResolver(region, expressions)
	return TypeResolver{resolver.CacheKey(class), func(ctx context.Context, info ec2types.InstanceTypeInfo, zones []string) (*cloudprovider.InstanceType, error) {
		return resolver.Resolve(ctx, info, zones, class, kubelet)
	}}, nil
}

// Resolve implements amifamily.Resolver.
func (intercept ResolverInterceptor) Resolve(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, types []*cloudprovider.InstanceType,
	capacityType, tenancy string, options *amifamily.Options, placementGroup string, partition int32,
) ([]*amifamily.LaunchTemplate, error) {
	return intercept(claim, func(resolver amifamily.Resolver) ([]*amifamily.LaunchTemplate, error) {
		return resolver.Resolve(ctx, class, claim, types, capacityType, tenancy, options, placementGroup, partition)
	})
}

// NewGauge registers a gauge of the kind that upstream's metric stores take.
func NewGauge(options prometheus.GaugeOpts, labels ...string) opmetrics.GaugeMetric {
	described := lo.Map(labels, func(name string, _ int) opmetrics.Label { return opmetrics.Label{Name: name} })
	return opmetrics.NewPrometheusGauge(crmetrics.Registry, options, described, opmetrics.Beta)
}

// AddDefaultSpreads gives a pod that has no spread of its own those that the scheduler would.
func AddDefaultSpreads(ctx context.Context, kube client.Client, pod *corev1.Pod) {
	scheduler.NewDefaultTopologySpreadInjector(kube).Inject(ctx, []*corev1.Pod{pod})
}

// SetSchedulerConfig takes the value of SCHEDULER_CONFIG, and tells whether the controller would.
func SetSchedulerConfig(settings *coreoptions.Options, value string) bool {
	config, err := coreoptions.ParseSchedulerConfiguration(value)
	settings.SchedulerConfig = config
	return err == nil
}
