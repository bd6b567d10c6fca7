package awssim

import (
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
)

// AddReservation creates a targeted capacity reservation and returns its ID.
func (s *Simulator) AddReservation(instanceType string, zone Zone, count int32) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := s.newID("cr")
	s.reservations = append(s.reservations, &ec2types.CapacityReservation{
		CapacityReservationId: &id, InstanceType: &instanceType, AvailabilityZone: &zone.Name, AvailabilityZoneId: &zone.ID,
		AvailableInstanceCount: &count, OwnerId: new(accountID), State: ec2types.CapacityReservationStateActive,
		InstanceMatchCriteria: ec2types.InstanceMatchCriteriaTargeted, ReservationType: ec2types.CapacityReservationTypeDefault,
	})
	return id
}

// reservationOf returns the reservation that a template targets, or nil.
func (s *Simulator) reservationOf(template Template) *ec2types.CapacityReservation {
	target := lo.FromPtr(lo.FromPtr(template.Data.CapacityReservationSpecification).CapacityReservationTarget)
	reservation, _ := lo.Find(s.reservations, func(r *ec2types.CapacityReservation) bool {
		return *r.CapacityReservationId == lo.FromPtr(target.CapacityReservationId)
	})
	return reservation
}

func (s *Simulator) describeCapacityReservations(in *ec2.DescribeCapacityReservationsInput) (*ec2.DescribeCapacityReservationsOutput, *Error) {
	reservations := lo.Filter(lo.FromSlicePtr(s.reservations), func(r ec2types.CapacityReservation, _ int) bool {
		return len(in.CapacityReservationIds) == 0 || slices.Contains(in.CapacityReservationIds, *r.CapacityReservationId)
	})
	if len(reservations) < len(in.CapacityReservationIds) {
		return nil, errorf("InvalidCapacityReservationId.NotFound", "One of %v does not exist.", in.CapacityReservationIds)
	}
	reservations, err := filtered(reservations, in.Filters, func(r ec2types.CapacityReservation) attributes {
		return attributes{r.Tags, map[string][]string{
			"state": {string(r.State)}, "owner-id": {*r.OwnerId}, "instance-match-criteria": {string(r.InstanceMatchCriteria)},
		}}
	})
	return &ec2.DescribeCapacityReservationsOutput{CapacityReservations: reservations}, err
}
