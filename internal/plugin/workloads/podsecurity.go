package workloads

import (
	"fmt"
	"strings"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

var (
	evaluator = sync.OnceValue(func() policy.Evaluator { return lo.Must(policy.NewEvaluator(policy.DefaultChecks(), nil)) })
	// oldestStandard stands for an old cluster, whose "latest" lacks the checks that have been added since.
	oldestStandard = api.MajorMinorVersion(1, 29)
)

// PodSecurity judges a workload's new pods by the level that their namespace's labels enforce. It returns a fault if
// they are sure to be refused, and a note if they may be. live is nil for a new workload.
func PodSecurity(namespaceLabels map[string]string, live, after client.Object) (*Fault, string) {
	open := api.LevelVersion{Level: api.LevelPrivileged, Version: api.LatestVersion()}
	// A label that does not parse is taken as admission takes it.
	levels, _ := api.PolicyToEvaluate(namespaceLabels, api.Policy{Enforce: open, Audit: open, Warn: open})
	enforced := levels.Enforce
	broken := violations(enforced, after)
	if len(broken) == 0 {
		return nil, ""
	}
	sure := broken
	if enforced.Latest() {
		sure = lo.Intersect(sure, violations(api.LevelVersion{Level: enforced.Level, Version: oldestStandard}, after))
	}
	// The baseline forbids what a template says, and "restricted" also what it leaves out. If today's leaves out the
	// same, then a webhook may fill it in, or a snapshot has dropped it.
	if live != nil {
		omitted := lo.Without(violations(enforced, live), violations(api.LevelVersion{Level: api.LevelBaseline, Version: enforced.Version}, after)...)
		sure = lo.Without(sure, omitted...)
	}
	cause := fmt.Sprintf("the namespace enforces Pod Security level %s, which forbids: %s.", enforced.Level, strings.Join(lo.CoalesceSliceOrEmpty(sure, broken), "; "))
	if len(sure) == 0 {
		return nil, "Its pods are taken to be admitted, and may not be: " + cause
	}
	return &Fault{podSpecField(after), "The API server would refuse its pods: " + cause}, ""
}

// violations are the library's reasons. Its details are left out, since they quote the template.
func violations(level api.LevelVersion, o client.Object) []string {
	template := new(podspec.Template(o)).DeepCopy()
	for _, volume := range lo.ToSlicePtr(template.Spec.Volumes) {
		if volume.VolumeSource == (corev1.VolumeSource{}) {
			volume.EmptyDir = &corev1.EmptyDirVolumeSource{} // The API server's default.
		}
	}
	return policy.AggregateCheckResults(evaluator().EvaluatePod(level, &template.ObjectMeta, &template.Spec)).ForbiddenReasons
}
