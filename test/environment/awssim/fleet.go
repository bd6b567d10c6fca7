package awssim

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
)

const (
	maxTemplateConfigs = 50

	onDemand = "on-demand"
	spot     = "spot"
	reserved = "reserved"
)

// candidate is one override of a fleet request.
type candidate struct {
	Offering
	template    Template
	imageID     string
	cost        float64
	reservation *ec2types.CapacityReservation
}

func (c candidate) described() *ec2types.LaunchTemplateAndOverridesResponse {
	return &ec2types.LaunchTemplateAndOverridesResponse{
		LaunchTemplateSpecification: &ec2types.FleetLaunchTemplateSpecification{LaunchTemplateId: new(c.template.ID), Version: new("1")},
		Overrides: &ec2types.FleetLaunchTemplateOverrides{
			InstanceType: ec2types.InstanceType(c.InstanceType), SubnetId: new(c.Zone.SubnetID), AvailabilityZone: new(c.Zone.Name), ImageId: new(c.imageID),
		},
	}
}

// createFleet launches each instance as the cheapest override that has capacity.
func (s *Simulator) createFleet(in *ec2.CreateFleetInput) (*ec2.CreateFleetOutput, *Error) {
	if reply, repeated := s.fleets[lo.FromPtr(in.ClientToken)]; repeated {
		return reply, nil
	}
	tags, err := requestTags(in.TagSpecifications, ec2types.ResourceTypeInstance)
	if err != nil {
		return nil, err
	}
	candidates, err := s.candidates(in)
	if err != nil {
		return nil, err
	}
	if lo.FromPtr(in.DryRun) {
		return nil, errDryRun
	}
	out := &ec2.CreateFleetOutput{FleetId: new(s.newID("fleet"))}
	for range lo.FromPtr(in.TargetCapacitySpecification.TotalTargetCapacity) {
		candidates = slices.DeleteFunc(candidates, func(c candidate) bool {
			code := s.fleetError(c)
			if code != "" {
				out.Errors = append(out.Errors, ec2types.CreateFleetError{
					ErrorCode: &code, ErrorMessage: new("Cannot launch " + c.InstanceType + " in " + c.Zone.Name + "."), LaunchTemplateAndOverrides: c.described(),
				})
			}
			return code != ""
		})
		if len(candidates) == 0 {
			break
		}
		chosen := s.choose(candidates)
		out.Instances = append(out.Instances, ec2types.CreateFleetInstance{
			InstanceIds: []string{s.launch(chosen, tags)}, InstanceType: ec2types.InstanceType(chosen.InstanceType), LaunchTemplateAndOverrides: chosen.described(),
		})
	}
	if in.ClientToken != nil {
		s.fleets[*in.ClientToken] = out
	}
	return out, nil
}

func (s *Simulator) candidates(in *ec2.CreateFleetInput) ([]candidate, *Error) {
	if len(in.LaunchTemplateConfigs) > maxTemplateConfigs {
		return nil, errorf("InvalidParameterValue", "A fleet can have at most %d launch template configs.", maxTemplateConfigs)
	}
	prioritized := lo.FromPtr(in.OnDemandOptions).AllocationStrategy == ec2types.FleetOnDemandAllocationStrategyPrioritized ||
		lo.FromPtr(in.SpotOptions).AllocationStrategy == ec2types.SpotAllocationStrategyCapacityOptimizedPrioritized
	var candidates []candidate
	for _, config := range in.LaunchTemplateConfigs {
		template, err := s.template(config.LaunchTemplateSpecification.LaunchTemplateName)
		if err != nil {
			return nil, err
		}
		for _, override := range config.Overrides {
			zone, found := lo.Find(s.zones, func(zone Zone) bool { return zone.SubnetID == lo.FromPtr(override.SubnetId) })
			if !found {
				return nil, errorf("InvalidSubnetID.NotFound", "The subnet ID '%s' does not exist", lo.FromPtr(override.SubnetId))
			}
			c := candidate{
				Offering:    Offering{string(override.InstanceType), zone, onDemand},
				template:    template,
				imageID:     cmp.Or(lo.FromPtr(override.ImageId), lo.FromPtr(template.Data.ImageId)),
				reservation: s.reservationOf(template),
			}
			if c.reservation != nil {
				c.CapacityType = reserved
			} else if in.TargetCapacitySpecification.DefaultTargetCapacityType == ec2types.DefaultTargetCapacityTypeSpot {
				c.CapacityType = spot
			}
			c.cost = lo.Ternary(prioritized, lo.FromPtr(override.Priority), s.price(c.Offering))
			candidates = append(candidates, c)
		}
	}
	if pools := lo.UniqBy(candidates, func(c candidate) [2]string { return [2]string{c.InstanceType, c.Zone.Name} }); len(pools) < len(candidates) {
		return nil, errorf("InvalidFleetConfig", "The fleet configuration contains duplicate instance pools.")
	}
	return candidates, nil
}

func (s *Simulator) fleetError(c candidate) string {
	hardware, _ := s.inventory.hardware(c.InstanceType)
	architectures := lo.FromPtr(hardware.ProcessorInfo).SupportedArchitectures
	switch {
	case !slices.Contains(s.inventory.offered[c.Zone.ID], c.InstanceType):
		return "InvalidFleetConfiguration"
	case !slices.Contains(architectures, ec2types.ArchitectureType(s.images[c.imageID].Architecture)):
		return "InvalidParameterValue"
	case c.reservation != nil && (*c.reservation.InstanceType != c.InstanceType || *c.reservation.AvailabilityZone != c.Zone.Name):
		return "InvalidParameterCombination"
	case c.reservation != nil && *c.reservation.AvailableInstanceCount == 0:
		return "ReservationCapacityExceeded"
	case s.capacity != nil:
		return s.capacity(c.Offering)
	default:
		return ""
	}
}

// choose gives a tie between zones to the one that the request lists first, so that a change of order shows.
func (s *Simulator) choose(candidates []candidate) candidate {
	if s.options.Kind {
		byZone := sortedValues(lo.GroupBy(candidates, func(c candidate) string { return c.Zone.Name }))
		candidates = byZone[s.random.IntN(len(byZone))]
	}
	return slices.MinFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.InstanceType, b.InstanceType))
	})
}

func (s *Simulator) launch(c candidate, tags map[string]string) string {
	now := time.Now()
	hardware, _ := s.inventory.hardware(c.InstanceType)
	instance := &Instance{
		ID: s.newID("i"), Offering: c.Offering, ImageID: c.imageID, Template: c.template, Tags: maps.Clone(tags),
		Hardware: hardware,
		Launched: now, Running: now.Add(s.delays.Pending), known: now.Add(s.delays.InstanceUnknown),
	}
	if c.reservation != nil {
		*c.reservation.AvailableInstanceCount--
	}
	s.instances = append(s.instances, instance)
	if s.options.OnLaunch != nil {
		s.options.OnLaunch(*instance)
	}
	return instance.ID
}

// runInstances serves only the dry run with which Karpenter validates an EC2NodeClass.
func (s *Simulator) runInstances(in *ec2.RunInstancesInput) (*ec2.RunInstancesOutput, *Error) {
	if _, err := s.template(lo.FromPtr(in.LaunchTemplate).LaunchTemplateName); err != nil {
		return nil, err
	}
	if !lo.FromPtr(in.DryRun) {
		return nil, errorf("UnsupportedOperation", "The simulator launches through CreateFleet only.")
	}
	return nil, errDryRun
}
