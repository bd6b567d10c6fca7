package launchtemplate

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
)

const (
	// token is what users write in Custom user data where they want the AZ ID.
	token = apis.ZoneIDStandIn
	// placeholder stands for the ID in the other families, in whose user data the token is just text.
	placeholder = "plumbline-zone-id-5c1f0a7e93d24b68"

	maxUserData = 16384
)

var errTooLarge = errors.New("the user data is over 16 KB")

// mark returns a copy of the request whose user data will hold the marker wherever the AZ ID belongs. Resolving that
// once and filling in each zone costs what stock's one resolution does. Custom user data without the token has no
// place for the ID.
func mark(req request) (marked request, marker string, ok bool) {
	req.class = req.class.DeepCopy() // The resolver writes to it.
	if req.class.AMIFamily() == awsv1.AMIFamilyCustom {
		return req, token, strings.Contains(lo.FromPtr(req.class.Spec.UserData), token)
	}
	claim := *req.claim // The original's labels are stored.
	claim.Labels = lo.Assign(claim.Labels, map[string]string{awsv1.LabelTopologyZoneID: placeholder})
	req.claim = &claim
	return req, placeholder, true
}

func (p *ZonalProvider) specify(t zonalTemplate, marker string) specification {
	return specification{name: t.name, class: t.group.NodeClassName, build: func(ctx context.Context) (*ec2.CreateLaunchTemplateInput, error) {
		encoded, err := t.group.UserData.Script(ctx)
		if err != nil {
			return nil, err
		}
		userData, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, err
		}
		userData = bytes.ReplaceAll(userData, []byte(marker), []byte(t.zoneID))
		if len(userData) > maxUserData {
			return nil, errTooLarge
		}
		stock.UserDataBytes.Set(float64(len(userData)), map[string]string{"nodeclass": t.group.NodeClassName})
		input := stock.NewCreateLaunchTemplateInputBuilder(t.group, p.upstream.ClusterIPFamily, base64.StdEncoding.EncodeToString(userData)).
			WithLaunchModeProvider(p.upstream).Build(ctx)
		input.LaunchTemplateName = &t.name
		return input, nil
	}}
}
