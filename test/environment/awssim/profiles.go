package awssim

import (
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/samber/lo"
)

func (s *Simulator) profile(name *string) (*iamtypes.InstanceProfile, *Error) {
	if profile, found := s.profiles[lo.FromPtr(name)]; found {
		return profile, nil
	}
	return nil, &Error{Code: "NoSuchEntity", Message: "Instance Profile " + lo.FromPtr(name) + " cannot be found.", Status: http.StatusNotFound}
}

func (s *Simulator) getInstanceProfile(in *iam.GetInstanceProfileInput) (*iam.GetInstanceProfileOutput, *Error) {
	profile, err := s.profile(in.InstanceProfileName)
	return &iam.GetInstanceProfileOutput{InstanceProfile: profile}, err
}

func (s *Simulator) createInstanceProfile(in *iam.CreateInstanceProfileInput) (*iam.CreateInstanceProfileOutput, *Error) {
	name := lo.FromPtr(in.InstanceProfileName)
	if _, exists := s.profiles[name]; exists {
		return nil, &Error{Code: "EntityAlreadyExists", Message: "Instance Profile " + name + " already exists.", Status: http.StatusConflict}
	}
	s.profiles[name] = &iamtypes.InstanceProfile{InstanceProfileName: &name, Path: in.Path, Tags: in.Tags, CreateDate: new(time.Now())}
	return &iam.CreateInstanceProfileOutput{InstanceProfile: s.profiles[name]}, nil
}

func (s *Simulator) addRoleToInstanceProfile(in *iam.AddRoleToInstanceProfileInput) (*iam.AddRoleToInstanceProfileOutput, *Error) {
	profile, err := s.profile(in.InstanceProfileName)
	if err == nil {
		profile.Roles = []iamtypes.Role{{RoleName: in.RoleName}}
	}
	return &iam.AddRoleToInstanceProfileOutput{}, err
}

func (s *Simulator) removeRoleFromInstanceProfile(in *iam.RemoveRoleFromInstanceProfileInput) (*iam.RemoveRoleFromInstanceProfileOutput, *Error) {
	profile, err := s.profile(in.InstanceProfileName)
	if err == nil {
		profile.Roles = nil
	}
	return &iam.RemoveRoleFromInstanceProfileOutput{}, err
}

func (s *Simulator) deleteInstanceProfile(in *iam.DeleteInstanceProfileInput) (*iam.DeleteInstanceProfileOutput, *Error) {
	_, err := s.profile(in.InstanceProfileName)
	delete(s.profiles, lo.FromPtr(in.InstanceProfileName))
	return &iam.DeleteInstanceProfileOutput{}, err
}

func (s *Simulator) listInstanceProfiles(in *iam.ListInstanceProfilesInput) (*iam.ListInstanceProfilesOutput, *Error) {
	profiles, next := page(lo.Filter(lo.FromSlicePtr(sortedValues(s.profiles)), func(profile iamtypes.InstanceProfile, _ int) bool {
		return strings.HasPrefix(lo.FromPtr(profile.Path), lo.FromPtr(in.PathPrefix))
	}), in.Marker, 10)
	return &iam.ListInstanceProfilesOutput{InstanceProfiles: profiles, Marker: next, IsTruncated: next != nil}, nil
}
