package awssim

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
)

const maxUserData = 16384

var templateName = regexp.MustCompile(`^[a-zA-Z0-9().\-/_]{3,128}$`)

// Template is a launch template.
type Template struct {
	ID, Name string
	// UserData is decoded.
	UserData string
	Tags     map[string]string
	Data     *ec2types.RequestLaunchTemplateData

	// known is when fleets and Describe calls begin to see it.
	known time.Time
}

func (t Template) described() ec2types.LaunchTemplate {
	return ec2types.LaunchTemplate{LaunchTemplateId: new(t.ID), LaunchTemplateName: new(t.Name), Tags: tagList(t.Tags)}
}

// Templates returns the launch templates that exist, by name.
func (s *Simulator) Templates() []Template {
	s.mu.Lock()
	defer s.mu.Unlock()
	return sortedValues(s.templates)
}

// DeleteTemplates deletes every launch template, behind the controller's back.
func (s *Simulator) DeleteTemplates() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.templates)
}

func (s *Simulator) newID(prefix string) string {
	s.serial++
	return fmt.Sprintf("%s-%017x", prefix, s.serial)
}

func templateNotFound(name *string) *Error {
	return errorf("InvalidLaunchTemplateName.NotFoundException", "The specified launch template, with template name %s, does not exist.", lo.FromPtr(name))
}

// template finds a template that has become known.
func (s *Simulator) template(name *string) (Template, *Error) {
	template, found := s.templates[lo.FromPtr(name)]
	if !found || !reached(template.known) {
		return Template{}, templateNotFound(name)
	}
	return template, nil
}

func (s *Simulator) createLaunchTemplate(in *ec2.CreateLaunchTemplateInput) (*ec2.CreateLaunchTemplateOutput, *Error) {
	tags, refusal := requestTags(in.TagSpecifications, ec2types.ResourceTypeLaunchTemplate)
	name := lo.FromPtr(in.LaunchTemplateName)
	_, exists := s.templates[name]
	userData, err := base64.StdEncoding.DecodeString(lo.FromPtr(in.LaunchTemplateData.UserData))
	switch {
	case refusal != nil:
		return nil, refusal
	case !templateName.MatchString(name):
		return nil, errorf("InvalidLaunchTemplateName.MalformedException", "The launch template name %q is not valid.", name)
	case err != nil:
		return nil, errorf("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.")
	case len(userData) > maxUserData:
		return nil, errorf("InvalidUserData.Malformed", "User data is limited to %d bytes.", maxUserData)
	case exists:
		return nil, errorf("InvalidLaunchTemplateName.AlreadyExistsException", "Launch template name already in use.")
	case len(s.templates) >= s.templateQuota:
		return nil, errorf("MaxTemplateLimitExceeded", "Account has already reached max permitted templates")
	}
	s.templates[name] = Template{ID: s.newID("lt"), Name: name, UserData: string(userData), Tags: tags, Data: in.LaunchTemplateData, known: s.nextTemplateKnown()}
	return &ec2.CreateLaunchTemplateOutput{LaunchTemplate: new(s.templates[name].described())}, nil
}

func (s *Simulator) describeLaunchTemplates(in *ec2.DescribeLaunchTemplatesInput) (*ec2.DescribeLaunchTemplatesOutput, *Error) {
	var templates []ec2types.LaunchTemplate
	for _, name := range in.LaunchTemplateNames {
		template, err := s.template(&name)
		if err != nil {
			return nil, err
		}
		templates = append(templates, template.described())
	}
	if len(in.LaunchTemplateNames) == 0 {
		templates = lo.FilterMap(sortedValues(s.templates), func(t Template, _ int) (ec2types.LaunchTemplate, bool) {
			return t.described(), reached(t.known)
		})
	}
	templates, err := filtered(templates, in.Filters, func(t ec2types.LaunchTemplate) attributes { return attributes{tags: t.Tags} })
	templates, next := page(templates, in.NextToken, 10)
	return &ec2.DescribeLaunchTemplatesOutput{LaunchTemplates: templates, NextToken: next}, err
}

func (s *Simulator) deleteLaunchTemplate(in *ec2.DeleteLaunchTemplateInput) (*ec2.DeleteLaunchTemplateOutput, *Error) {
	name := in.LaunchTemplateName
	if in.LaunchTemplateId != nil {
		key, found := lo.FindKeyBy(s.templates, func(_ string, t Template) bool { return t.ID == *in.LaunchTemplateId })
		if !found {
			return nil, errorf("InvalidLaunchTemplateId.NotFound", "The specified launch template, with template ID %s, does not exist.", *in.LaunchTemplateId)
		}
		name = &key
	}
	template, found := s.templates[lo.FromPtr(name)]
	if !found {
		return nil, templateNotFound(name)
	}
	delete(s.templates, template.Name)
	return &ec2.DeleteLaunchTemplateOutput{LaunchTemplate: new(template.described())}, nil
}
