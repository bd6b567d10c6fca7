package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/plumbline/plumbline/internal/text"
)

const Limit Code = "Limit"

var limitRule = rule{pool: limits, docs: docs{Limit: "A limit has no effect, or leaves room for no node"}}

var (
	// plainResources are the only ones whose names have no domain, apart from huge pages.
	plainResources = []string{"cpu", "memory", "nodes", "pods", "ephemeral-storage"}
	usualResources = map[string]string{
		"cpus": "cpu", "vcpu": "cpu", "cores": "cpu", "mem": "memory", "ram": "memory",
		"gpu": string(awsv1.ResourceNVIDIAGPU), "gpus": string(awsv1.ResourceNVIDIAGPU),
	}
	// smallestMemory is less than any instance type has.
	smallestMemory = resource.MustParse("256Mi")
)

// limits finds limits on a resource that no node has, and a memory limit whose unit was left out.
func limits(p *poolPass) []Finding {
	var findings []Finding
	for _, name := range slices.Sorted(maps.Keys(p.pool.Spec.Limits)) {
		key, amount := string(name), p.pool.Spec.Limits[name]
		finding := Finding{Severity: Error, Code: Limit, Field: "spec.limits[" + key + "]"}
		switch {
		case name == corev1.ResourceMemory && amount.Sign() > 0 && amount.Cmp(smallestMemory) < 0:
			finding.Problem = fmt.Sprintf("%s is %s, which is less than any instance type has, so the pool can launch nothing.", finding.Field, &amount)
			finding.Fix = "Give it a unit, such as Gi: a bare number counts bytes. To stop launches on purpose, write 0."
		case !strings.Contains(key, "/") && !strings.HasPrefix(key, corev1.ResourceHugePagesPrefix) && !slices.Contains(plainResources, key):
			finding.Problem = fmt.Sprintf("%s limits nothing, since no node has a resource named %s.", finding.Field, text.Quote(key))
			finding.Fix = "Name a resource, such as cpu, memory, nodes or nvidia.com/gpu. If this is a field, check its indentation."
			if meant := cmp.Or(text.Nearest(key, plainResources), usualResources[strings.ToLower(key)]); meant != "" {
				finding.Fix = fmt.Sprintf("Write %s.", meant)
			}
		default:
			continue
		}
		findings = append(findings, finding)
	}
	return findings
}
