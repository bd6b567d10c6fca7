package launchtemplate_test

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsoperator "github.com/aws/karpenter-provider-aws/pkg/operator"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	awsinstance "github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/patrickmn/go-cache"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/pkg/providers/instance"
	"github.com/plumbline/plumbline/pkg/providers/launchtemplate"
)

// kubeletFlags stands for the operator's LaunchTemplateProvider. It prints the last label or taint flag that it is given.
type kubeletFlags struct{ stock.Provider }

func (kubeletFlags) EnsureAll(_ context.Context, class *awsv1.EC2NodeClass, _ *karpv1.NodeClaim, _ []*cloudprovider.InstanceType,
	_ string, _ map[string]string, _ string,
) ([]*stock.LaunchTemplate, error) {
	flags := regexp.MustCompile(`--[\w=,:./-]+=[\w=,:./-]+`).FindAllString(*class.Spec.UserData, -1)
	fmt.Println(flags[len(flags)-1])
	return nil, nil
}

var recorder = events.NewRecorder(&record.FakeRecorder{})

func ExampleWithStandIns() {
	class := &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{AMIFamily: &awsv1.AMIFamilyCustom, UserData: new("kubelet --node-labels=plumbline/labels=pending")}}
	claim := &karpv1.NodeClaim{}
	claim.Labels = map[string]string{"team": "ml"}

	_, _ = launchtemplate.WithStandIns(kubeletFlags{}, recorder).EnsureAll(context.Background(), class, claim, nil, "spot", nil, "default")
	// Output: --node-labels=karpenter.sh/capacity-type=spot,team=ml
}

func ExampleWithMergedTaints() {
	class := &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{
		AMIFamily: &awsv1.AMIFamilyAL2023,
		UserData:  new("kind: NodeConfig\nspec: {kubelet: {flags: [--register-with-taints=cni:NoSchedule]}}"),
	}}
	claim := &karpv1.NodeClaim{Spec: karpv1.NodeClaimSpec{Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}}}

	_, _ = launchtemplate.WithMergedTaints(kubeletFlags{}, recorder).EnsureAll(context.Background(), class, claim, nil, "spot", nil, "default")
	// Output: --register-with-taints=cni:NoSchedule,gpu:NoSchedule,karpenter.sh/unregistered:NoExecute
}

// This is the wiring for a controller of your own. It needs a cluster and an AWS account, so it is only compiled here.
func ExampleNewZonalProvider() {
	// Build the operator on a manager whose Elected never fires, or its own provider will delete these templates.
	var (
		ctx context.Context
		op  *awsoperator.Operator
	)
	discovered := op.LaunchTemplateProvider.(*stock.DefaultProvider)
	templates := launchtemplate.NewZonalProvider(ctx, launchtemplate.ZonalOptions{
		EC2: op.EC2API, Resolver: op.AMIResolver, Recorder: op.EventRecorder, Clock: op.Clock, Budget: 500, Retention: time.Hour,
		NewStock: func(resolver amifamily.Resolver) *stock.DefaultProvider {
			return stock.NewDefaultProvider(ctx, cache.New(cache.NoExpiration, 0), op.EC2API, eks.NewFromConfig(op.Config), resolver,
				op.SecurityGroupProvider, op.SubnetProvider, op.PlacementGroupProvider, op.CABundle, nil, discovered.KubeDNSIP, discovered.ClusterEndpoint)
		},
	})
	op.LaunchTemplateProvider = templates
	op.InstanceProvider = instance.WithZonalTemplates(awsinstance.NewDefaultProvider(ctx, op.Config.Region, op.EventRecorder, op.EC2API,
		op.UnavailableOfferingsCache, op.SubnetProvider, templates, op.CapacityReservationProvider, op.PlacementGroupProvider,
		op.ZonalShiftProvider, cache.New(cache.NoExpiration, 0)), templates)
	op.WithControllers(ctx, templates)
}
