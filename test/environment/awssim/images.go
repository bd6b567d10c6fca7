package awssim

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/samber/lo"
)

// The account's own AMIs, for classes that select by ID. Every alias, at any version, resolves to further ones.
const (
	ImageAMD64 = "ami-0000000000000a64"
	ImageARM64 = "ami-0000000000000b64"
)

func ownImages() map[string]ec2types.Image {
	return map[string]ec2types.Image{ImageAMD64: newImage(ImageAMD64, "own-x86_64"), ImageARM64: newImage(ImageARM64, "own-arm64")}
}

func newImage(id, name string) ec2types.Image {
	return ec2types.Image{
		ImageId: new(id), Name: new(name), CreationDate: new("2025-01-01T00:00:00.000Z"), State: ec2types.ImageStateAvailable,
		Architecture: lo.Ternary(strings.Contains(name, "arm64"), ec2types.ArchitectureValuesArm64, ec2types.ArchitectureValuesX8664),
	}
}

func (s *Simulator) getParameter(in *ssm.GetParameterInput) (*document, *Error) {
	name := lo.FromPtr(in.Name)
	if !strings.HasPrefix(name, "/aws/service/") {
		return nil, errorf("AccessDeniedException", "%s is outside Karpenter's IAM policy", name)
	}
	id := fmt.Sprintf("ami-%.8x", sha256.Sum256([]byte(name)))
	s.images[id] = newImage(id, name)
	return &document{"Parameter": document{"Name": name, "Value": id}}, nil
}

func (s *Simulator) describeImages(in *ec2.DescribeImagesInput) (*ec2.DescribeImagesOutput, *Error) {
	images, err := filtered(sortedValues(s.images), in.Filters, func(image ec2types.Image) attributes {
		return attributes{image.Tags, map[string][]string{"image-id": {*image.ImageId}, "name": {*image.Name}, "state": {string(image.State)}}}
	})
	images, next := page(images, in.NextToken, 3)
	return &ec2.DescribeImagesOutput{Images: images, NextToken: next}, err
}
