package awssim

import (
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
)

// Instance is a machine that a fleet launched.
type Instance struct {
	ID string
	Offering
	ImageID  string
	Hardware ec2types.InstanceTypeInfo
	Template Template
	Tags     map[string]string
	Launched time.Time
	// Running is when it stops being pending.
	Running time.Time
	Reboots int
	// Terminated is set as soon as it is shutting down, which lasts until Gone.
	Terminated bool
	Gone       time.Time

	// known is when calls begin to see it.
	known time.Time
}

// ProviderID is the instance as its Node and NodeClaim name it.
func (i Instance) ProviderID() string { return "aws:///" + i.Zone.Name + "/" + i.ID }

func (i *Instance) state() *ec2types.InstanceState {
	if i.Terminated {
		return &ec2types.InstanceState{Name: lo.Ternary(reached(i.Gone), ec2types.InstanceStateNameTerminated, ec2types.InstanceStateNameShuttingDown)}
	}
	return &ec2types.InstanceState{Name: lo.Ternary(reached(i.Running), ec2types.InstanceStateNameRunning, ec2types.InstanceStateNamePending)}
}

// Instances returns the pending and running instances, oldest first.
func (s *Simulator) Instances() []Instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lo.FilterMap(s.instances, func(i *Instance, _ int) (Instance, bool) { return *i, !i.Terminated })
}

// lookUp returns the given instances, or all of them for no IDs, as far as they have become known.
func (s *Simulator) lookUp(ids []string) ([]*Instance, *Error) {
	instances := lo.Filter(s.instances, func(i *Instance, _ int) bool {
		return reached(i.known) && (len(ids) == 0 || slices.Contains(ids, i.ID))
	})
	if len(instances) < len(lo.Uniq(ids)) {
		return nil, errorf("InvalidInstanceID.NotFound", "One of the instance IDs %v does not exist", ids)
	}
	return instances, nil
}

func (s *Simulator) described(i *Instance) ec2types.Instance {
	out := ec2types.Instance{
		InstanceId: &i.ID, InstanceType: ec2types.InstanceType(i.InstanceType), ImageId: &i.ImageID, SubnetId: &i.Zone.SubnetID,
		LaunchTime: &i.Launched, State: i.state(), Tags: tagList(i.Tags),
		Placement: &ec2types.Placement{AvailabilityZone: &i.Zone.Name, AvailabilityZoneId: &i.Zone.ID, Tenancy: lo.FromPtr(i.Template.Data.Placement).Tenancy},
	}
	for _, id := range lo.FirstOrEmpty(i.Template.Data.NetworkInterfaces).Groups {
		out.SecurityGroups = append(out.SecurityGroups, ec2types.GroupIdentifier{GroupId: &id})
	}
	switch i.CapacityType {
	case spot:
		out.InstanceLifecycle, out.SpotInstanceRequestId = ec2types.InstanceLifecycleTypeSpot, new("sir-"+i.ID)
	case reserved:
		out.CapacityReservationId = s.reservationOf(i.Template).CapacityReservationId
		out.CapacityReservationSpecification = &ec2types.CapacityReservationSpecificationResponse{
			CapacityReservationPreference: ec2types.CapacityReservationPreferenceCapacityReservationsOnly,
		}
	}
	return out
}

func (s *Simulator) describeInstances(in *ec2.DescribeInstancesInput) (*ec2.DescribeInstancesOutput, *Error) {
	instances, err := s.lookUp(in.InstanceIds)
	if err != nil {
		return nil, err
	}
	instances, err = filtered(instances, in.Filters, func(i *Instance) attributes {
		return attributes{tagList(i.Tags), map[string][]string{"instance-state-name": {string(i.state().Name)}}}
	})
	instances, next := page(instances, in.NextToken, 50)
	return &ec2.DescribeInstancesOutput{NextToken: next, Reservations: lo.Map(instances, func(i *Instance, _ int) ec2types.Reservation {
		return ec2types.Reservation{Instances: []ec2types.Instance{s.described(i)}}
	})}, err
}

// describeInstanceStatus is asked only for impaired instances, and the simulator has none.
func (s *Simulator) describeInstanceStatus(*ec2.DescribeInstanceStatusInput) (*ec2.DescribeInstanceStatusOutput, *Error) {
	return &ec2.DescribeInstanceStatusOutput{}, nil
}

func (s *Simulator) terminateInstances(in *ec2.TerminateInstancesInput) (*ec2.TerminateInstancesOutput, *Error) {
	instances, err := s.lookUp(in.InstanceIds)
	out := &ec2.TerminateInstancesOutput{}
	for _, i := range instances {
		previous := i.state()
		s.terminate(i)
		out.TerminatingInstances = append(out.TerminatingInstances, ec2types.InstanceStateChange{InstanceId: &i.ID, PreviousState: previous, CurrentState: i.state()})
	}
	return out, err
}

func (s *Simulator) terminate(i *Instance) {
	if i.Terminated {
		return
	}
	i.Terminated, i.Gone = true, time.Now().Add(s.delays.ShuttingDown)
	s.publish("EC2 Instance State-change Notification", document{"instance-id": i.ID, "state": ec2types.InstanceStateNameShuttingDown})
	if reservation := s.reservationOf(i.Template); reservation != nil {
		*reservation.AvailableInstanceCount++
	}
	if s.options.OnTerminate != nil {
		s.options.OnTerminate(*i)
	}
}

func (s *Simulator) rebootInstances(in *ec2.RebootInstancesInput) (*ec2.RebootInstancesOutput, *Error) {
	instances, err := s.lookUp(in.InstanceIds)
	for _, i := range instances {
		i.Reboots++
		if s.options.OnReboot != nil {
			s.options.OnReboot(*i)
		}
	}
	return &ec2.RebootInstancesOutput{}, err
}

func (s *Simulator) createTags(in *ec2.CreateTagsInput) (*ec2.CreateTagsOutput, *Error) {
	tags := tagMap(in.Tags)
	if extra := lo.Without(lo.Keys(tags), "eks:eks-cluster-name", "karpenter.sh/nodeclaim", "Name"); len(extra) > 0 {
		return nil, denied("the tags %v are outside Karpenter's IAM policy", extra)
	}
	instances, err := s.lookUp(in.Resources)
	for _, i := range instances {
		i.Tags = lo.Assign(i.Tags, tags) // A new map: callers hold the old one.
	}
	return &ec2.CreateTagsOutput{}, err
}
