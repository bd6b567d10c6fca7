package suite

import (
	"fmt"
	"strings"

	"github.com/onsi/ginkgo/v2"

	"github.com/plumbline/plumbline/test/environment"
)

// RefuseUpdates has the API server refuse the updates of core and Karpenter resources for which a CEL expression is
// false, until the spec ends or lift is called. It takes a moment to apply: wait for an error that has the name in it.
func RefuseUpdates(name, unless string, resources ...string) (lift func()) {
	ginkgo.GinkgoHelper()
	objects, err := environment.Decode(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]q}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: ["", karpenter.sh], apiVersions: [v1], operations: [UPDATE], resources: [%[2]s]}]
  validations: [{expression: %[3]q}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]q}
spec: {policyName: %[1]q, validationActions: [Deny]}`, name, strings.Join(resources, ", "), unless))
	succeed(err)
	for _, object := range objects {
		Create(object)
		ginkgo.DeferCleanup(Delete, object)
	}
	return func() { Delete(objects[1]) }
}
