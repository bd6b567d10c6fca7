package cloudprovider_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	core "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/pkg/cloudprovider"
)

// aws stands for the AWS provider. It has one instance, and one type in two zones.
type aws struct {
	core.CloudProvider
	launchError error
}

func (a aws) Create(context.Context, *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	instance := &karpv1.NodeClaim{Status: karpv1.NodeClaimStatus{ProviderID: "aws:///us-east-1a/i-1"}}
	instance.Labels = map[string]string{corev1.LabelTopologyZone: "us-east-1a"}
	return instance, a.launchError
}

func (a aws) List(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	return []*karpv1.NodeClaim{lo.Must(a.Create(ctx, nil))}, nil
}

func (aws) IsDrifted(context.Context, *karpv1.NodeClaim) (core.DriftReason, error) { return "", nil }

func (aws) GetInstanceTypes(context.Context, *karpv1.NodePool) ([]*core.InstanceType, error) {
	return []*core.InstanceType{{Name: "m5.large", Offerings: lo.Map([]string{"us-east-1a", "us-east-1b"}, func(zone string, _ int) *core.Offering {
		return &core.Offering{Available: true, Requirements: scheduling.NewLabelRequirements(map[string]string{
			corev1.LabelTopologyZone: zone, karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand,
		})}
	})}}, nil
}

func ExampleWithTrueZoneIDs() {
	ids := map[string]string{"us-east-1a": "use1-az4"}
	provider := cloudprovider.WithTrueZoneIDs(aws{}, func(zone string) string { return ids[zone] })

	claim, _ := provider.Create(context.Background(), &karpv1.NodeClaim{})
	fmt.Println(claim.Labels[awsv1.LabelTopologyZoneID])
	// Output: use1-az4
}

func ExampleWithCapacityErrorHook() {
	full := aws{launchError: core.NewInsufficientCapacityError(errors.New("no m5.large"))}
	provider := cloudprovider.WithCapacityErrorHook(full, func() { fmt.Println("time to schedule again") })

	_, _ = provider.Create(context.Background(), &karpv1.NodeClaim{})
	// Output: time to schedule again
}

func ExampleWithUsableOfferings() {
	ctx := options.ToContext(context.Background(), &options.Options{})
	provider, pool := cloudprovider.WithUsableOfferings(aws{}), &karpv1.NodePool{}
	pool.Spec.Template.Labels = map[string]string{corev1.LabelTopologyZone: "us-east-1a"}

	all, _ := provider.GetInstanceTypes(ctx, pool)
	usable, _ := provider.GetInstanceTypes(cloudprovider.StartSchedulingRound(ctx), pool)
	fmt.Println(len(all[0].Offerings), len(usable[0].Offerings))
	// Output: 2 1
}

func ExampleWithNewInstancesSpared() {
	ctx, claim := context.Background(), &karpv1.NodeClaim{}
	claim.Name = "default-abcde"
	launcher, collector := cloudprovider.WithNewInstancesSpared(aws{}, fake.NewFakeClient(claim))

	// The stored claim does not name its instance yet.
	_, _ = launcher.Create(ctx, claim)
	fmt.Println(len(lo.Must(launcher.List(ctx))), len(lo.Must(collector.List(ctx))))
	// Output: 1 0
}

func ExampleWithMaxAge() {
	pool, claim, clock := &karpv1.NodePool{}, &karpv1.NodeClaim{}, clocktesting.NewFakeClock(time.Now())
	pool.Name, pool.Annotations = "default", map[string]string{"plumbline/max-age": "720h"}
	claim.Labels, claim.CreationTimestamp = map[string]string{karpv1.NodePoolLabelKey: "default"}, metav1.NewTime(clock.Now())
	provider := cloudprovider.WithMaxAge(aws{}, fake.NewFakeClient(pool), clock)

	for _, wait := range []time.Duration{719 * time.Hour, time.Hour} {
		clock.Step(wait)
		fmt.Printf("%q\n", lo.Must(provider.IsDrifted(context.Background(), claim)))
	}
	// Output:
	// ""
	// "MaxAgeDrifted"
}
