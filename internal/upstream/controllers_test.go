package upstream

import (
	"testing"

	"github.com/awslabs/operatorpkg/controller"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
)

func TestReplaceWantsExactlyOne(t *testing.T) {
	g := NewWithT(t)
	wanted, other, wrapper := &provisioning.Provisioner{}, &provisioning.PodController{}, &provisioning.NodeController{}
	wrap := func(found *provisioning.Provisioner) controller.Controller {
		g.Expect(found).To(BeIdenticalTo(wanted))
		return wrapper
	}
	given := []controller.Controller{other, wanted}
	g.Expect(Replace(given, wrap)).To(HaveExactElements(BeIdenticalTo(other), BeIdenticalTo(wrapper)))
	g.Expect(given[1]).To(BeIdenticalTo(wanted))
	for _, controllers := range [][]controller.Controller{{other}, {wanted, wanted}} {
		g.Expect(Replace(controllers, wrap)).Error().To(MatchError(ContainSubstring("exactly one")))
	}
}
