package running

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/upstream/line"
)

// Line finds the line of Karpenter that a cluster runs. The hash version that the controller stamps on its classes
// tells it, even to someone who may not list Deployments. Failing that the image's tag does, or it is the plugin's own.
func (c Controller) Line(ctx context.Context, reader client.Reader) line.Line {
	var classes awsv1.EC2NodeClassList
	_ = reader.List(ctx, &classes) // The command's own read reports an error.
	stamping := lo.Filter(line.Served, func(l line.Line, _ int) bool {
		return lo.SomeBy(classes.Items, func(class awsv1.EC2NodeClass) bool {
			return class.Annotations[awsv1.AnnotationEC2NodeClassHashVersion] == l.ClassHashVersion
		})
	})
	if len(stamping) == 1 {
		return stamping[0]
	}
	tagged, served := line.Of(c.Karpenter)
	return lo.Ternary(served, tagged, line.Built)
}
