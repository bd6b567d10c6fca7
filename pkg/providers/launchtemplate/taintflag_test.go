package launchtemplate

import (
	"context"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/aws/smithy-go"
	. "github.com/onsi/gomega"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

const ownFlag = "kind: NodeConfig\nspec: {kubelet: {flags: ['--register-with-taints=secret:NoSchedule']}}"

// stub refuses user data that contains a given text.
type stub struct {
	stock.Provider
	refuses string
	err     error
	seen    []string
}

func (s *stub) EnsureAll(_ context.Context, class *awsv1.EC2NodeClass, _ *karpv1.NodeClaim, _ []*cloudprovider.InstanceType, _ string, _ map[string]string, _ string) ([]*stock.LaunchTemplate, error) {
	s.seen = append(s.seen, *class.Spec.UserData)
	if s.err != nil && strings.Contains(*class.Spec.UserData, s.refuses) {
		return nil, s.err
	}
	return []*stock.LaunchTemplate{{}}, nil
}

func TestMergingTaints(t *testing.T) {
	merged := ContainSubstring("secret:NoSchedule,dedicated=a:NoSchedule")
	tooLarge := &smithy.GenericAPIError{Code: "InvalidUserData.Malformed", Message: "User data is limited to 16384 bytes."}
	quota := &smithy.GenericAPIError{Code: "LaunchTemplateLimitExceeded", Message: "secret"}
	for name, c := range map[string]struct {
		userData string
		inner    stub
		seen     []any
		event    string
		fails    bool
	}{
		"merges":               {userData: ownFlag, seen: []any{merged}},
		"nothing to merge":     {userData: "#!/bin/sh\ntrue", seen: []any{"#!/bin/sh\ntrue"}},
		"unreadable":           {userData: "spec: secret", seen: []any{"spec: secret"}, event: "not a valid NodeConfig"},
		"too large":            {userData: ownFlag, inner: stub{refuses: "dedicated", err: tooLarge}, seen: []any{merged, ownFlag}, event: "16 KB"},
		"another error":        {userData: ownFlag, inner: stub{refuses: "dedicated", err: quota}, seen: []any{merged, ownFlag}, event: quota.Code},
		"stock would fail too": {userData: ownFlag, inner: stub{err: quota}, seen: []any{merged, ownFlag}, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			class := templatetest.Class(awsv1.AMIFamilyAL2023, c.userData)
			claim, _ := templatetest.Launch(templatetest.Pool(apis.Report))
			recorder := &templatetest.Recorder{}

			templates, err := WithMergedTaints(&c.inner, recorder).EnsureAll(t.Context(), class, claim, nil, "", nil, "")
			g.Expect(err != nil).To(Equal(c.fails))
			g.Expect(templates == nil).To(Equal(c.fails))
			g.Expect(c.inner.seen).To(HaveExactElements(c.seen...))
			g.Expect(class).To(Equal(templatetest.Class(awsv1.AMIFamilyAL2023, c.userData)))
			if c.event == "" {
				g.Expect(recorder.Take()).To(BeEmpty())
			} else {
				g.Expect(recorder.Take()).To(ConsistOf(And(ContainSubstring(c.event), Not(ContainSubstring("secret")))))
			}
		})
	}
}
