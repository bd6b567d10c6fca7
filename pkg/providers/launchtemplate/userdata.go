package launchtemplate

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/plumbline/plumbline/internal/apis"
)

// EC2's limit on user data, in bytes before encoding, and where to warn of it.
const maxUserData, nearMaxUserData = 16384, 15360

var errTooLarge = errors.New("the user data is over 16 KB")

// specification is a template that a launch wants. Its name is a hash of its content.
type specification struct {
	name, class string
	rank        rank
	build       func(context.Context) (*ec2.CreateLaunchTemplateInput, error)
}

func (p *ZonalProvider) specifyStock(g group) specification {
	return specification{g.name, g.NodeClassName, required, func(ctx context.Context) (*ec2.CreateLaunchTemplateInput, error) {
		input, size, err := p.input(ctx, g, g.name, g.UserData)
		if err != nil {
			return nil, err
		}
		stock.UserDataBytes.Set(float64(size), map[string]string{"nodeclass": g.NodeClassName})
		if size >= nearMaxUserData {
			log.FromContext(ctx).Info("user data is close to EC2's limit", "userdata-bytes", size, "limit", maxUserData)
		}
		return input, nil
	}}
}

func (p *ZonalProvider) specifyZonal(g group, zone zoneOffer) specification {
	return specification{zone.template, g.NodeClassName, g.rank, func(ctx context.Context) (*ec2.CreateLaunchTemplateInput, error) {
		userData, err := withZone(ctx, g.UserData, labels.Set{
			awsv1.LabelTopologyZoneID:  zone.id,
			corev1.LabelTopologyZone:   zone.name,
			corev1.LabelTopologyRegion: zone.instanceTypes[0].Requirements.Get(corev1.LabelTopologyRegion).Any(),
		})
		if err != nil {
			return nil, err
		}
		input, size, err := p.input(ctx, g, zone.template, userData)
		if size > maxUserData {
			return nil, errTooLarge
		}
		return input, err
	}}
}

func (p *ZonalProvider) input(ctx context.Context, g group, name string, userData bootstrap.Bootstrapper) (_ *ec2.CreateLaunchTemplateInput, size int, _ error) {
	encoded, err := userData.Script(ctx)
	if err != nil {
		return nil, 0, err
	}
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	input := stock.NewCreateLaunchTemplateInputBuilder(g.LaunchTemplate, p.upstream.ClusterIPFamily, encoded).WithLaunchModeProvider(p.upstream).Build(ctx)
	input.LaunchTemplateName = &name
	return input, len(decoded), err
}

// withZone returns a copy of a family's user data that gives the kubelet a zone's labels. They cannot go through the
// claim: upstream drops every label under kubernetes.io, though a kubelet may set these.
func withZone(ctx context.Context, userData bootstrap.Bootstrapper, zone labels.Set) (bootstrap.Bootstrapper, error) {
	switch copied := userData.(type) {
	case bootstrap.Nodeadm:
		copied.Labels = lo.Assign(copied.Labels, zone)
		return copied, nil
	case bootstrap.EKS:
		copied.Labels = lo.Assign(copied.Labels, zone)
		return copied, nil
	case bootstrap.Bottlerocket:
		copied.Labels = lo.Assign(copied.Labels, zone)
		return copied, nil
	case bootstrap.Windows:
		copied.Labels = lo.Assign(copied.Labels, zone)
		return copied, nil
	case bootstrap.Custom:
		copied.CustomUserData = new(customWithZone(lo.FromPtr(copied.CustomUserData), labelListFrom(ctx), zone))
		return copied, nil
	}
	return nil, fmt.Errorf("cannot add labels to user data of type %T", userData)
}

// hasPlaceForZone is false for Custom user data with no stand-in that a zone's labels could go in.
func hasPlaceForZone(ctx context.Context, class *awsv1.EC2NodeClass) bool {
	return class.AMIFamily() != awsv1.AMIFamilyCustom || labelListFrom(ctx) != "" || strings.Contains(lo.FromPtr(class.Spec.UserData), apis.ZoneIDStandIn)
}

// zoneIDInFlag finds the AZ ID's stand-in in a kubelet's list of labels, where more labels can safely follow it.
var zoneIDInFlag = regexp.MustCompile(`(--node-labels[= ][\\"']*(?:[^\s"']*,)?)` + regexp.QuoteMeta(awsv1.LabelTopologyZoneID+"="+apis.ZoneIDStandIn) + `([\s,"'\\]|$)`)

// customWithZone fills in the AZ ID, and adds the zone's labels to labelList, which stood in for the pool's labels.
func customWithZone(userData, labelList string, zone labels.Set) string {
	if labelList != "" {
		userData = strings.ReplaceAll(userData, labelList, labelList+","+zone.String())
	}
	userData = zoneIDInFlag.ReplaceAllString(userData, "${1}"+zone.String()+"${2}")
	return strings.ReplaceAll(userData, apis.ZoneIDStandIn, zone[awsv1.LabelTopologyZoneID])
}
