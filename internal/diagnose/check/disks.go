package check

import (
	"fmt"
	"regexp"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/text"
)

const WrongDisk Code = "WrongDisk"

var diskRule = rule{class: wrongDisk, docs: docs{WrongDisk: "The large volume is not the one that holds images and pods' files"}}

const bottlerocketOSDevice = "/dev/xvda"

// usesDisks matches user data that may put a further volume to use.
var usesDisks = regexp.MustCompile(`(?i)mount|mkfs|mdadm|pvcreate|nvme|/dev/(xvd|sd)|-Disk\b|diskpart|bootstrap-(containers|commands)`)

// wrongDisk finds a size that was given to another device than the one on which the family keeps pods' files.
func wrongDisk(p *classPass) []Finding {
	mappings := p.class.Spec.BlockDeviceMappings
	unknown := slices.ContainsFunc(mappings, func(m *awsv1.BlockDeviceMapping) bool { return m == nil || m.DeviceName == nil || m.EBS == nil })
	if unknown || p.family == "" || p.family == awsv1.AMIFamilyCustom || p.class.Spec.InstanceStorePolicy != nil {
		return nil
	}
	family := amifamily.GetAMIFamily(p.family, nil)
	device := *family.EphemeralBlockDevice()
	isData := func(m *awsv1.BlockDeviceMapping) bool { return *m.DeviceName == device }
	data, mapped := lo.Find(mappings, isData)
	if !mapped {
		data, _ = lo.Find(family.DefaultBlockDeviceMappings(), isData)
	}
	size := data.EBS.VolumeSize
	if size == nil {
		return nil
	}
	for i, m := range mappings {
		given := m.EBS.VolumeSize
		if given == nil || given.Cmp(*size) <= 0 {
			continue
		}
		what := p.unusedDevice(m, mapped)
		if what == "" {
			continue
		}
		counted := size
		if m.RootVolume {
			counted = given
		}
		field := fmt.Sprintf("spec.blockDeviceMappings[%d]", i)
		return []Finding{{
			Severity: Note, Code: WrongDisk, Field: field,
			Problem: fmt.Sprintf("%s gives %s to %s, %s. %s keeps images and pods' files on %s, and Karpenter counts %s of ephemeral storage.",
				field, given, text.Quote(*m.DeviceName), what, p.family, device, counted),
			Fix: fmt.Sprintf("Give the size to %s.", device),
		}}
	}
	return nil
}

// unusedDevice says why pods get nothing of a volume, or returns "" if they may. dataMapped says that the family's own
// device has a size too, so that a further volume is deliberate.
func (p *classPass) unusedDevice(m *awsv1.BlockDeviceMapping, dataMapped bool) string {
	switch {
	case p.family == awsv1.AMIFamilyBottlerocket && *m.DeviceName == bottlerocketOSDevice:
		return "the read-only OS disk"
	// An image that is not AWS's may have another root device.
	case dataMapped, m.EBS.SnapshotID != nil, usesDisks.MatchString(p.userData), imageFamilyOf(p.class) != p.family:
		return ""
	}
	return "a further volume that nothing mounts"
}
