package check_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/check"
)

// The order decides which five findings become events, and later rules read what earlier ones found.
func TestFindingsComeInTheOrderOfTheRules(t *testing.T) {
	g := NewWithT(t)
	codes := func(findings []check.Finding) []check.Code {
		return lo.Map(findings, func(f check.Finding, _ int) check.Code { return f.Code })
	}
	p := pool("@capacity In spot on-demand", "@arch In amd64 x86_64", "@zone In us-east-1a us-east-1f", "topology.kubernetes.io/zone-id In use1-az1")
	p.Labels, p.Annotations = map[string]string{"team": "a"}, map[string]string{apis.IgnoreChecksAnnotation: "Budgets"}
	p.Spec.Template.Labels = map[string]string{karpv1.CapacityTypeLabelKey: "spot"}
	p.Spec.Limits, p.Spec.Disruption.Budgets = karpv1.Limits{"cpus": resource.MustParse("1")}, []karpv1.Budget{}
	g.Expect(codes(check.NodePool(ctx, p, inCluster()))).To(HaveExactElements(
		check.MisspelledKey, check.ZoneWithoutSubnet, check.LabelNarrows, check.DeadValue, check.Limit, check.Budget, check.Annotation, check.Misplaced))

	class := readyClass()
	class.Annotations = p.Annotations
	class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{ID: "subnet-0z"}, {ID: " subnet-0a"}}
	class.Spec.UserData = new("#!/bin/bash\necho " + apis.ZoneIDStandIn + "\n/etc/eks/bootstrap.sh prod\n")
	g.Expect(codes(check.NodeClass(class, nil, nil))).To(HaveExactElements(
		check.TermMatchesNothing, check.MalformedID, check.StandIn, check.Bootstrap, check.Annotation))
}
