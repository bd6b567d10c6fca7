package launchtemplate

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"golang.org/x/time/rate"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

func TestTheFleetHasStocksOverrides(t *testing.T) {
	type requirements = []karpv1.NodeSelectorRequirementWithMinValues
	for name, test := range map[string]struct {
		zones        int
		types        []string
		requirements requirements
		configs      int
	}{
		"two of twelve groups in three zones": {3, twelveGroups, nil, 2*3 + 10},
		"spot, where any group can win":       {3, twelveGroups[:6], requirements{spot}, 6 * 3},
		"a zone that lacks a type":            {6, []string{"m4.large", "m7g.large"}, nil, 11},
		"pinned by name":                      {6, twoGroups, requirements{environment.In(environment.ZoneLabel, "us-east-1b")}, 2},
		"pinned by ID":                        {6, twoGroups, requirements{environment.In(environment.ZoneIDLabel, "use1-az4")}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			ours, stock := newAccount(t, test.zones, 500), newAccount(t, test.zones, noZonalTemplates)
			ours.launch("pool", test.types, test.requirements...)
			stock.launch("pool", test.types, test.requirements...)

			ours.Expect(ours.fleets()).To(ConsistOf(HaveField("LaunchTemplateConfigs", HaveLen(test.configs))))
			ours.Expect(overrides(ours.fleets()[0])).To(Equal(overrides(stock.fleets()[0])))
			templates := lo.KeyBy(ours.zonalTemplates(), func(t awssim.Template) string { return t.Name })
			for _, config := range ours.fleets()[0].LaunchTemplateConfigs {
				if template, zonal := templates[*config.LaunchTemplateSpecification.LaunchTemplateName]; zonal {
					for _, override := range config.Overrides {
						ours.Expect(template.UserData).To(ContainSubstring("topology.k8s.aws/zone-id=" + ours.ZoneID(*override.AvailabilityZone)))
					}
				}
			}
		})
	}
}

func TestZonesKeepTheOrderOfUpstreamsOverrides(t *testing.T) {
	ours, stock := newAccount(t, 6, 500), newAccount(t, 6, noZonalTemplates)
	// Upstream lists a type's offerings in a new order each time that it works them out.
	types := lo.Must(catalogue.InstanceTypes(ours.ctx, ours.class))
	order := func(a *account) (zones []string) {
		a.types = types
		a.launch("pool", twoGroups[:1])
		for _, config := range a.fleets()[0].LaunchTemplateConfigs {
			for _, override := range config.Overrides {
				zones = append(zones, *override.AvailabilityZone)
			}
		}
		return zones
	}
	ours.Expect(order(ours)).To(And(Equal(order(stock)), Not(BeEmpty())))
}

func TestPastFiftyConfigsTheDearestGroupsKeepStocksTemplates(t *testing.T) {
	ours, stock := newAccount(t, 6, 500), newAccount(t, 6, noZonalTemplates)
	// Both buckets are made bottomless.
	ours.ours.store.throttle.creations = rate.NewLimiter(refillRate, 1000)
	ours.Drain("CreateLaunchTemplate", -1e9)
	for _, a := range []*account{stock, ours} {
		a.launch("pool", twelveGroups, spot)
	}
	ours.Expect(len(ours.fleets()[0].LaunchTemplateConfigs)).To(BeNumerically("~", 48, 2))
	ours.Expect(overrides(ours.fleets()[0])).To(Equal(overrides(stock.fleets()[0])))

	ours.only("m5.4xlarge")
	_, reason := ours.launch("pool", twelveGroups, spot)
	ours.Expect(reason).To(Equal(apis.LaunchConfigLimit))
	ours.Expect(ours.events.Events).To(Receive(ContainSubstring("50 configs")))
}

func TestOnDemandOnlyTheTwoCheapestGroupsAreSplit(t *testing.T) {
	types := []string{"m5.large", "m5.xlarge", "m5.4xlarge"}
	for winner, want := range map[string]apis.LaunchReason{"m5.large": apis.LaunchZonal, "m5.xlarge": apis.LaunchZonal, "m5.4xlarge": apis.LaunchDearerType} {
		a := newAccount(t, 3, 500)
		a.only(winner)
		_, reason := a.launch("pool", types)
		a.Expect(reason).To(Equal(want), winner)
		// Upstream now knows which types have no capacity, so the winner is the cheapest.
		_, reason = a.launch("pool", []string{winner})
		a.Expect(reason).To(Equal(apis.LaunchZonal), winner)
	}
}

// The two controllers take over each other's templates by name, so name and content must both be stock's.
func TestStocksTemplatesAreMadeExactly(t *testing.T) {
	ours, stock := newAccount(t, 3, 0), newAccount(t, 3, noZonalTemplates)
	templates := func(a *account) []awssim.Template {
		a.launch("pool", twelveGroups[:6])
		return lo.Map(a.Templates(), func(t awssim.Template, _ int) awssim.Template { return normalised(t) })
	}
	ours.Expect(templates(ours)).To(And(HaveLen(6), Equal(templates(stock))))
}

// normalised drops a template's ID, and puts its tags in order.
func normalised(t awssim.Template) awssim.Template {
	for _, specification := range t.Data.TagSpecifications {
		slices.SortFunc(specification.Tags, func(a, b ec2types.Tag) int { return strings.Compare(*a.Key, *b.Key) })
	}
	t.ID = ""
	return t
}

func TestZonalTemplatesDifferFromStocksOnlyByTheLabels(t *testing.T) {
	ours, stock := newAccount(t, 1, 500), newAccount(t, 1, noZonalTemplates)
	// Outside the Custom family, the stand-ins are the user's text.
	ours.class.Spec.UserData = new("#!/bin/bash\necho " + apis.ZoneIDStandIn + " " + apis.LabelsStandIn + " " + apis.TaintsStandIn)
	stock.class.Spec.UserData = ours.class.Spec.UserData
	launched, _ := ours.launch("pool", twoGroups)
	official, _ := stock.launch("pool", twoGroups)
	got, want := normalised(launched.Template), normalised(official.Template)

	labels := ",topology.k8s.aws/zone-id=" + launched.Zone.ID + ",topology.kubernetes.io/region=us-east-1,topology.kubernetes.io/zone=us-east-1a"
	ours.Expect(got.UserData).To(ContainSubstring(labels))
	ours.Expect(strings.Replace(got.UserData, labels, "", 1)).To(Equal(want.UserData))
	ours.Expect(got.Tags).To(Equal(want.Tags))
	got.Data.UserData = want.Data.UserData
	ours.Expect(got.Data).To(Equal(want.Data))
}

func TestTheCustomFamily(t *testing.T) {
	const (
		zone   = "topology.k8s.aws/zone-id=ID,topology.kubernetes.io/region=us-east-1,topology.kubernetes.io/zone=us-east-1a"
		labels = "karpenter.sh/capacity-type=on-demand,karpenter.sh/nodepool=pool"
	)
	for userData, want := range map[string]string{
		"label=PLUMBLINE-ZONE-ID rack=PLUMBLINE-ZONE-ID":                          "label=ID rack=ID",
		"--node-labels=a=b,topology.k8s.aws/zone-id=PLUMBLINE-ZONE-ID,c=d --v=2":  "--node-labels=a=b," + zone + ",c=d --v=2",
		`--node-labels "topology.k8s.aws/zone-id=PLUMBLINE-ZONE-ID"`:              `--node-labels "` + zone + `"`,
		"kubectl label node a topology.k8s.aws/zone-id=PLUMBLINE-ZONE-ID":         "kubectl label node a topology.k8s.aws/zone-id=ID",
		"LABELS=plumbline/labels=pending; kubelet --node-labels=$LABELS,own=kept": "LABELS=" + labels + "," + zone + "; kubelet --node-labels=$LABELS,own=kept",
	} {
		a := newAccount(t, 1, 500)
		a.class.Spec.AMIFamily, a.class.Spec.UserData = &awsv1.AMIFamilyCustom, &userData
		launched, _ := a.launch("pool", twoGroups)
		a.Expect(launched.Template.UserData).To(Equal(strings.ReplaceAll(want, "=ID", "="+launched.Zone.ID)))
	}

	a := newAccount(t, 3, 500)
	a.class.Spec.AMIFamily, a.class.Spec.UserData = &awsv1.AMIFamilyCustom, new("no place for it")
	a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchNoToken))
	a.Expect(a.zonalTemplates()).To(BeEmpty())
	a.Expect(a.events.Events).To(BeEmpty())

	a.restart(0)
	a.class.Spec.UserData = new(apis.LabelsStandIn)
	launched, _ := a.launch("pool", twoGroups)
	a.Expect(launched.Template.UserData).To(Equal(labels), "on a fallback")

	a.class.Spec.UserData = new(apis.LabelsStandIn + strings.Repeat(" ", maxUserData-len(apis.LabelsStandIn)))
	launched, _ = a.launch("pool", twoGroups)
	a.Expect(launched.Template.UserData).To(Equal(*a.class.Spec.UserData), "with no room for the list")
}

func TestFallbacks(t *testing.T) {
	create := func(err *awssim.Error) func(*account) {
		return func(a *account) { a.Inject(failing("CreateLaunchTemplate", true, err)) }
	}
	for name, test := range map[string]struct {
		arrange func(*account)
		reason  apis.LaunchReason
		event   string
	}{
		"throttling":       {create(awssim.Throttled), apis.LaunchThrottled, "RequestLimitExceeded"},
		"any other error":  {create(&awssim.Error{Code: "InternalError", Status: 500}), apis.LaunchError, "InternalError"},
		"the budget":       {func(a *account) { a.restart(0) }, apis.LaunchBudget, "PLUMBLINE_LAUNCH_TEMPLATE_BUDGET"},
		"only stock's fit": {func(a *account) { a.SetTemplateQuota(2) }, apis.LaunchQuota, "MaxTemplateLimitExceeded"},
		"a rejected call": {func(a *account) {
			a.Inject(failing("CreateFleet", true, &awssim.Error{Code: "InvalidParameterValue", Message: "secret user data"}))
		}, apis.LaunchFleetRejected, "InvalidParameterValue"},
		"a fleet that answers with errors": {func(a *account) {
			remaining := 6
			a.SetFleetErrors(func(awssim.Offering) string {
				remaining--
				return lo.Ternary(remaining >= 0, "InvalidLaunchTemplateId.NotFound", "")
			})
		}, apis.LaunchFleetRejected, "rejected the fleet"},
		"user data that fits only without the label": {func(a *account) {
			stock := newAccount(t, 1, noZonalTemplates)
			stock.class.Spec.UserData = new("echo secret")
			launched, _ := stock.launch("pool", twoGroups)
			a.class.Spec.UserData = new("echo secret" + strings.Repeat("x", maxUserData-len(launched.Template.UserData)))
		}, apis.LaunchUserDataSize, "16 KB"},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, 3, 500)
			test.arrange(a)
			a.Expect(a.reasonFor("pool")).To(Equal(test.reason))
			a.Expect(a.Instances()).To(HaveLen(1))
			a.Expect(a.events.Events).To(Receive(And(HavePrefix("Warning ZoneIDFallback"), ContainSubstring(test.event), Not(ContainSubstring("secret")))))
		})
	}
}

func TestAFleetIsNotRepeated(t *testing.T) {
	t.Run("when it may have launched", func(t *testing.T) {
		a := newAccount(t, 3, 500)
		a.Inject(failing("CreateFleet", true, &awssim.Error{Code: "InternalError", Status: http.StatusInternalServerError}))
		a.Expect(a.tryLaunch("pool", twoGroups)).Error().To(HaveOccurred())
		a.Expect(a.fleets()).To(HaveLen(1))
	})
	t.Run("when there is no capacity", func(t *testing.T) {
		a := newAccount(t, 3, 500)
		a.SetFleetErrors(func(awssim.Offering) string { return "InsufficientInstanceCapacity" })
		a.Expect(a.tryLaunch("pool", twoGroups)).Error().To(MatchError(cloudprovider.IsInsufficientCapacityError, "no capacity"))
		a.Expect(a.fleets()).To(HaveLen(1))
	})
	t.Run("when EC2 throttles it, and no template is made again", func(t *testing.T) {
		a := newAccount(t, 3, 500)
		stop := a.Inject(failing("CreateFleet", false, awssim.Throttled))
		for range 3 {
			a.Expect(a.tryLaunch("pool", twoGroups)).Error().To(MatchError(ContainSubstring("RequestLimitExceeded")))
		}
		stop()
		a.Expect(a.reasonFor("pool")).To(Equal(apis.LaunchZonal))
		a.Expect(a.fleets()).To(HaveLen(4))
		a.Expect(a.created()).To(HaveLen(8))
	})
	for _, code := range []string{"RequestLimitExceeded", "InternalError", "InvalidFleetConfiguration"} {
		t.Run("when it answers with "+code, func(t *testing.T) {
			a := newAccount(t, 3, 500)
			a.SetFleetErrors(func(o awssim.Offering) string {
				return lo.Ternary(o.InstanceType == "m5.large", code, "InsufficientInstanceCapacity")
			})
			a.Expect(a.tryLaunch("pool", twoGroups)).Error().To(MatchError(ContainSubstring(code)))
			a.Expect(a.fleets()).To(HaveLen(1))
		})
	}
	t.Run("more than once", func(t *testing.T) {
		a := newAccount(t, 3, 500)
		a.Inject(failing("CreateFleet", false, &awssim.Error{Code: "InvalidParameterValue"}))
		a.Expect(a.tryLaunch("pool", twoGroups)).Error().To(MatchError(ContainSubstring("InvalidParameterValue")))
		a.Expect(a.fleets()).To(HaveLen(2))
	})
}
